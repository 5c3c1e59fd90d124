"""What is handed out: the weights, what they are, and the privacy statement.

privacy.json holds the hash of each other file, and one of its own content.
"""

import contextlib
import dataclasses
import hashlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from jax_privacy import files
from jax_privacy.core import claims
from jax_privacy.core.claims import Claims, RunDetails, Statement
from jax_privacy.errors import UserError
from jax_privacy.release import prose
from jax_privacy.stored import releases as stored

# Its name in a run's folder.
FOLDER = "release"
_MODEL_VERSION = 1
WEIGHTS, MODEL, STATEMENT, PROSE = "model.safetensors", "model.json", "privacy.json", "privacy.md"
README = "README.md"
SCORES, SCORES_VERSION, CURVE = "scores.json", 1, "roc.svg"
# The key of each one's hash in the statement. A release may lack any of them.
_TEXTS = {README: "readme_sha256", SCORES: "scores_sha256", CURVE: "curve_sha256"}
# Digests of the public images that the weights, or their parent's, learned without noise.
PUBLIC_IMAGES = "public_images.digests"
# The hash cannot cover itself, nor that of privacy.md, which quotes it.
_OUTSIDE_THE_STATEMENTS_HASH = ("statement_sha256", "prose_sha256")


def write(
    folder: Path,
    weights: dict[str, np.ndarray],
    model: dict[str, Any],
    texts: Mapping[str, str],
    facts: Claims,
    public_images: np.ndarray,
) -> Statement:
    folder.mkdir(parents=True, exist_ok=True)
    for leftover in folder.glob(f"*{files.PARTIAL_SUFFIX}"):
        leftover.unlink()
    content = safetensors.numpy.save(
        {name: np.array(value, order="C") for name, value in weights.items()},
        metadata={"format_version": str(stored.VERSION)},
    )
    files.write_atomically(folder / WEIGHTS, content)
    files.write_json(folder / MODEL, model, _MODEL_VERSION)
    hashes: Any = {_TEXTS[name]: _sha256(files.as_bytes(text)) for name, text in texts.items()}
    for name, text in texts.items():
        files.write_atomically(folder / name, text)
    digests = public_images.tobytes()
    if digests:
        files.write_atomically(folder / PUBLIC_IMAGES, digests)
    statement: Statement = {
        **facts,
        "weights_sha256": _sha256(content),
        "model_sha256": files.json_sha256(model),
        **hashes,
        "public_images_sha256": _sha256(digests) if digests else None,
    }
    return write_statement(folder, statement)


def write_statement(folder: Path, facts: Statement) -> Statement:
    """privacy.json goes last: after a crash it is still the old one, so the write is redone."""
    facts = {**facts, "statement_sha256": statement_sha256(facts)}
    words = prose.as_markdown(facts)
    facts["prose_sha256"] = _sha256(files.as_bytes(words))
    files.write_atomically(folder / PROSE, words)
    files.write_json(folder / STATEMENT, facts, stored.VERSION)
    return facts


def restate(release: "Release", change: Callable[[RunDetails], RunDetails]) -> bool:
    """Writes the statement again if `change` alters it, as when a total has grown.

    One that cannot be shown to be unedited is left as it is, for `verify` to tell of.
    """
    written, stated = release.stated.written, release.statement()
    if not release.stated.is_sealed or written.get("statement_sha256") != statement_sha256(written):
        return False
    before = RunDetails.stated_in(stated)
    if (now := change(before)) == before:
        return False
    now = dataclasses.replace(now, particulars={**now.particulars, "date": files.today()})
    write_statement(release.folder, {**stated, **claims.claims(claims.receipt_in(stated), now)})
    return True


def statement_sha256(facts: Mapping[str, Any]) -> str:
    return files.json_sha256(
        {name: value for name, value in facts.items() if name not in _OUTSIDE_THE_STATEMENTS_HASH}
    )


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


@dataclasses.dataclass(frozen=True)
class Release:
    folder: Path

    @classmethod
    def at(cls, path: str | Path) -> "Release | None":
        """From a release/ folder, or the run's folder around it."""
        path = Path(path).expanduser()
        return next((cls(each) for each in (path, path / FOLDER) if (each / MODEL).is_file()), None)

    @staticmethod
    def is_whole(folder: Path) -> bool:
        return (folder / STATEMENT).exists()

    @staticmethod
    def lacks_a_file(folder: Path) -> bool:
        return not all((folder / name).exists() for name in (WEIGHTS, MODEL, STATEMENT, PROSE))

    @classmethod
    def open(cls, path: str | Path) -> "Release":
        found = cls.at(path)
        if found is None:
            raise UserError(f"{path} has no {MODEL}. Give the release/ folder of a finished run.")
        return found

    @property
    def stated(self) -> stored.Stated:
        return stored.Stated.at(self.folder / STATEMENT)

    def statement(self) -> Statement:
        """Only `verification` checks that it is whole and true."""
        with self.reading():
            found: Statement = self.stated.facts
        return found

    def run_folders(self) -> list[Path]:
        """Where its run's folder may be. A model from the middle of a run lies one deeper."""
        return list(self.folder.resolve().parents[:2])

    @property
    def run_ids(self) -> list[str]:
        """Its own run's, and then those of its ancestors whose budget is included."""
        return self.statement()["particulars"]["run_ids"]

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """In here, a missing or mistyped fact is reported as damage to the statement."""
        try:
            yield
        except UserError:
            raise
        except (LookupError, TypeError, AttributeError, ValueError, ArithmeticError) as error:
            raise UserError(
                f"{self.folder / STATEMENT} is incomplete or damaged: {error}"
            ) from None

    def model(self) -> dict[str, Any]:
        self._require_match(MODEL)
        return dict(files.read_json(self.folder / MODEL, _MODEL_VERSION))

    def weights(self) -> dict[str, np.ndarray]:
        self._require_match(WEIGHTS)
        return safetensors.numpy.load_file(self.folder / WEIGHTS)

    def scores(self) -> dict[str, Any] | None:
        if SCORES not in self.hashes():
            return None
        self._require_match(SCORES)
        return dict(files.read_json(self.folder / SCORES, SCORES_VERSION))

    def public_images(self) -> np.ndarray:
        if PUBLIC_IMAGES not in self.hashes():
            return np.zeros(0, "S16")
        self._require_match(PUBLIC_IMAGES)
        return np.fromfile(self.folder / PUBLIC_IMAGES, "S16")

    def prose(self, name: str = PROSE) -> str:
        """The text of a file, with plain line ends whatever a transfer made of them."""
        try:
            return (self.folder / name).read_text(encoding="utf-8")
        except (OSError, UnicodeError) as error:
            raise UserError(f"Cannot read {self.folder / name}: {error}") from None

    def hashes(self) -> dict[str, Any]:
        """What the statement says of each other file."""
        stated = self.statement()
        found: dict[str, Any] = {WEIGHTS: stated.get("weights_sha256")}
        if self.stated.is_sealed:
            found |= {MODEL: stated.get("model_sha256"), PROSE: stated.get("prose_sha256")}
        found |= {name: stated.get(key) for name, key in _TEXTS.items() if key in stated}
        if stated.get("public_images_sha256") is not None:
            found[PUBLIC_IMAGES] = stated["public_images_sha256"]
        return found

    def matches(self, name: str) -> bool:
        path = self.folder / name
        try:
            if name == MODEL:
                found = files.json_sha256(files.read_json(path, _MODEL_VERSION))
            elif name in (PROSE, *_TEXTS):
                found = _sha256(self.prose(name).encode())
            else:
                found = files.sha256(path)
        except OSError as error:
            raise UserError(f"Cannot read {path}: {error.strerror}.") from None
        return bool(found == self.hashes()[name])

    def _require_match(self, name: str) -> None:
        if name in self.hashes() and not self.matches(name):
            raise UserError(
                f"{self.folder / name} does not match the hash in {STATEMENT}. Copy it again."
            )
