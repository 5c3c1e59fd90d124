"""The errors that reach a person as a message, not as a traceback."""

import shlex
from collections.abc import Sequence


class UserError(ValueError):
    """A wrong setting or an unreadable file. The message names it, its value and the fix."""


class RunError(RuntimeError):
    """A run cannot go on. Its last checkpoint is intact."""


class Stopped(RunError):  # noqa: N818
    """A signal ended the run after a checkpoint. The same command resumes it."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


class Diverged(RunError):  # noqa: N818
    """The weights are no longer finite. Running it again would give the same."""


class LostContact(RunError):  # noqa: N818
    """Another host of the run has stopped answering."""


def listing(items: Sequence[str], most: int = 20) -> str:
    """Indented lines for the end of a message, cut off after `most`."""
    lines = list(items[:most])
    if len(items) > most:
        lines.append(f"and {len(items) - most:,} more")
    return "".join(f"\n  {line}" for line in lines)


def first_line(error: BaseException) -> str:
    """The start of a library's message, which may run to pages."""
    return str(error).strip().partition("\n")[0][:200] or type(error).__name__


def flag(setting: str, value: object) -> str:
    """As it is typed in a shell."""
    return f"--config.{setting}={shlex.quote(str(value))}"


def choices(problem: str, *answers: tuple[str, str]) -> str:
    """A problem, and for each case the flags that settle it, on a line that can be pasted."""
    return problem + "".join(f"\n  {case}:\n    {flags}" for case, flags in answers)
