"""What is handed out: the weights, what they are, and the privacy statement."""

import dataclasses
import hashlib
import math
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from jax_privacy import files
from jax_privacy.errors import UserError
from jax_privacy.privacy import prose, statement

WEIGHTS, MODEL, STATEMENT, PROSE = "model.safetensors", "model.json", "privacy.json", "privacy.md"


def write(
    folder: Path, weights: dict[str, np.ndarray], model: dict[str, Any], facts: dict[str, Any]
) -> dict[str, Any]:
    """Returns the statement, which is `facts` and the hash of the weights."""
    folder.mkdir(exist_ok=True)
    content = safetensors.numpy.save(
        {name: np.array(value, order="C") for name, value in weights.items()},
        metadata={"format_version": str(files.FORMAT_VERSION)},
    )
    facts = {**facts, "weights_sha256": hashlib.sha256(content).hexdigest()}
    files.write_atomically(folder / WEIGHTS, content)
    files.write_json(folder / MODEL, model)
    files.write_json(folder / STATEMENT, facts)
    files.write_atomically(folder / PROSE, prose.as_markdown(facts))
    return facts


@dataclasses.dataclass(frozen=True)
class Release:
    folder: Path

    @classmethod
    def at(cls, path: str | Path) -> "Release | None":
        """From a release/ folder, or the run's folder around it."""
        path = Path(path).expanduser()
        return next(
            (cls(each) for each in (path, path / "release") if (each / MODEL).is_file()), None
        )

    @classmethod
    def open(cls, path: str | Path) -> "Release":
        found = cls.at(path)
        if found is None:
            raise UserError(f"{path} has no {MODEL}. Give the release/ folder of a finished run.")
        return found

    def model(self) -> dict[str, Any]:
        return files.read_json(self.folder / MODEL)

    def statement(self) -> dict[str, Any]:
        return files.read_json(self.folder / STATEMENT)

    def weights(self) -> dict[str, np.ndarray]:
        if not self.weights_match():
            raise UserError(
                f"{self.folder / WEIGHTS} does not match the hash in {STATEMENT}. Copy it again."
            )
        return safetensors.numpy.load_file(self.folder / WEIGHTS)

    def weights_match(self) -> bool:
        try:
            return files.sha256(self.folder / WEIGHTS) == self.statement().get("weights_sha256")
        except OSError as error:
            raise UserError(f"Cannot read {self.folder / WEIGHTS}: {error.strerror}.") from None

    def faults(self) -> list[str]:
        """Every way in which the release is not what its statement says."""
        stated = self.statement()
        try:
            found = statement.discrepancies(stated)
            words = (self.folder / PROSE).read_text(encoding="utf-8")
            claim = statement.guarantee_in(stated)
        except (KeyError, TypeError, AttributeError) as error:
            raise UserError(
                f"{self.folder / STATEMENT} is incomplete or damaged: {error}"
            ) from None
        except (OSError, UnicodeError) as error:
            raise UserError(f"Cannot read {self.folder / PROSE}: {error}") from None
        if not found and math.isfinite(claim.epsilon) and f"**{claim}**" not in words:
            found.append(f"{PROSE} does not state {claim}, as {STATEMENT} does")
        if not self.weights_match():
            found.append(f"{WEIGHTS} does not match the stated hash")
        return found
