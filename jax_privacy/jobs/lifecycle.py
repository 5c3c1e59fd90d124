"""The steps that every job goes through, however often it is stopped and started again."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol, TypeVar

from jax_privacy import files, locks
from jax_privacy.errors import UserError

Admitted = TypeVar("Admitted")
Done = TypeVar("Done")
Outcome_co = TypeVar("Outcome_co", covariant=True)
LOCK, FEATURES = "lock", "features"


class Job(Protocol[Admitted, Done, Outcome_co]):
    def claim(self) -> contextlib.AbstractContextManager[None]:
        """Locks its folder."""

    def compare(self) -> Outcome_co | None:
        """Refuses a folder that holds another job. If this one is finished, gives its outcome."""

    def admit(self) -> Admitted:
        """Makes every check that can refuse it, and then pays. A refusal leaves nothing behind."""

    def work(self, admitted: Admitted, /) -> Done:
        """Takes up from wherever the folder shows that it had got to."""

    def publish(self, done: Done, /) -> Outcome_co:
        """Writes what it made, and last the file that marks it as finished."""


def complete(job: Job[Admitted, Done, Outcome_co]) -> Outcome_co:
    with job.claim():
        outcome = job.compare()
        return job.publish(job.work(job.admit())) if outcome is None else outcome


@contextlib.contextmanager
def claim(path: Path, marker: str) -> Iterator[None]:
    """Locks a folder that is new, empty, or ours by its `marker` file in private/."""
    private = path / "private"
    if_taken = f"Another process is using {path}. Wait, or use another --workdir."
    with contextlib.ExitStack() as stack:
        try:
            if not (private / marker).exists():
                _require_unused(path, private)
            made = [folder for folder in (private, *private.parents) if not folder.exists()]
            private.mkdir(mode=0o700, parents=True, exist_ok=True)
            private.chmod(0o700)
            stack.enter_context(locks.held(private / LOCK, str(path), if_taken))
        except OSError as error:
            raise UserError(f"Cannot use {path} as --workdir: {error.strerror}.") from None
        try:
            for folder in (path, private, path / "release"):
                for leftover in folder.glob(f"*{files.PARTIAL_SUFFIX}"):
                    leftover.unlink()
            yield
        finally:
            if not (private / marker).exists():  # Refused before it began, so it leaves nothing.
                with contextlib.suppress(OSError):
                    (private / LOCK).unlink()
                    for folder in made:
                        folder.rmdir()


def _require_unused(path: Path, private: Path) -> None:
    found = [each for each in path.iterdir() if each != private] if path.exists() else []
    if private.exists():
        ours = (LOCK, FEATURES)
        found += [
            each
            for each in private.iterdir()
            if each.name not in ours and not each.name.endswith(files.PARTIAL_SUFFIX)
        ]
    if found:
        raise UserError(
            f"{path} holds something else, such as {found[0].relative_to(path)}. "
            "Give a new or empty folder as --workdir."
        )
