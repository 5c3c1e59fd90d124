"""A paper's figure for a config, and whether a run of that config is still that experiment."""

import dataclasses
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from jax_privacy.errors import UserError
from jax_privacy.settings.flat import storable
from jax_privacy.settings.schema import MAY_CHANGE

# Where the data is, and how its files are laid out. Its content is checked by itself.
_PLACES = ("data.path", "data.image_folder", "privacy.ledger")
_SAME_EXPERIMENT = (
    *MAY_CHANGE,
    *_PLACES,
    *("data.path_column", "data.label_column", "data.split_column", "data.encoding"),
    *("data.public", "privacy.round_noise", "seed", "privacy.seed", "training.precision"),
)
# How far a figure that was read off a plot may be from the authors' own.
_READING_ERROR = 0.2


@dataclasses.dataclass(frozen=True)
class Published:
    """An accuracy in percent, as it was written. A tilde marks one that was read off a plot."""

    text: str
    source: str = ""

    @classmethod
    def of(cls, stated: Any) -> "Published | None":
        """From a percentage, or from a pair of that and its source."""
        figure, *source = stated if isinstance(stated, tuple) and stated else (stated,)
        if figure is None or figure == "":
            return None
        if not re.fullmatch(r"~?\d+(\.\d+)?", str(figure)):
            raise UserError(
                f"A published value is {figure!r}. Write a percentage: 86.0 or '~56.8'."
            )
        return cls(str(figure), " ".join(map(str, source)))

    @property
    def value(self) -> float:
        return float(self.text.lstrip("~"))

    def difference(self, ours: float) -> str:
        """In points, with its sign."""
        return f"{round(ours - self.value, 1) + 0.0:+.1f}"

    def is_within(self, scores: Sequence[float]) -> bool | None:
        """Whether it lies between the lowest and highest score, as far as its digits can tell.

        None for fewer than two scores, which have no spread.
        """
        rounding = 0.5 * 10 ** -len(self.text.partition(".")[2])
        slack = max(rounding, _READING_ERROR * self.text.startswith("~")) + 1e-9
        return min(scores) - slack <= self.value <= max(scores) + slack if scores[1:] else None


def overrides(before: dict[str, Any], config: ConfigDict) -> dict[str, str]:
    """The settings that differ from `before`, which is `storable`, as they may be shown.

    Paths and the statement's words are left out, and so is the value of privacy.seed.
    """
    shown = {}
    for name, value in storable(config).items():
        old = before.get(name)
        if name == "model.weights":  # The same file may be anywhere.
            old, value = Path(str(old)).name, Path(value).name
        if value != old and name not in _PLACES and not name.startswith("statement."):
            shown[name] = "set" if name == "privacy.seed" else str(value)
    return shown


def obstacle(overridden: Iterable[str], differs_from_benchmark: bool = False) -> str:
    """Why a run is not the paper's experiment; or nothing, if it is."""
    if altering := [name for name in overridden if name not in _SAME_EXPERIMENT]:
        return f"the experiment was changed by {', '.join(altering)}"
    return "the data is not the benchmark's own" if differs_from_benchmark else ""


def in_words(changed: dict[str, str]) -> str:
    return ", ".join(f"{name}={value}" for name, value in changed.items())
