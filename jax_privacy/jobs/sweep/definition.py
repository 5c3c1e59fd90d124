"""An experiment: the rows of a table, each a config with overrides, run with several seeds."""

import contextlib
import copy
import dataclasses
import hashlib
import itertools
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from jax_privacy.errors import UserError
from jax_privacy.settings import effects, identity, override, published, validate
from jax_privacy.settings.flat import storable
from jax_privacy.settings.loading import call_file, load_with_published
from jax_privacy.settings.published import Published
from jax_privacy.settings.schema import OPTIONS, SETTINGS
from jax_privacy.settings.suggestions import suggestion

_KEYS = ("title", "note", "config", "cells", "grid", "seeds", "published", "x", "metric")
_CELL_KEYS = ("config", "label", "published")
# What places a row along a curve, and so does not set one curve apart from another.
EPSILON = "privacy.epsilon"
# What each of result.json's figures is multiplied by in a table.
METRICS = {
    **dict.fromkeys(("accuracy", "accuracy_top5", "accuracy_last", "balanced_accuracy"), 100),
    **dict.fromkeys(("sensitivity", "specificity", "precision", "worst_class_accuracy"), 100),
    **dict.fromkeys(("auc", "loss", "calibration_error"), 1),
}


@dataclasses.dataclass(frozen=True)
class RunSpec:
    """One run, as plain data that a job can carry."""

    name: str
    config: str
    overrides: dict[str, Any]
    digest: str


@dataclasses.dataclass(frozen=True)
class Row:
    label: str
    published: str
    config: ConfigDict
    runs: tuple[RunSpec, ...]
    # Its own label, or else its config's name; and the settings that its cell gives.
    name: str = ""
    cell: tuple[str, ...] = ()
    # What the command's flags changed, as it may be shown.
    overrides: dict[str, str] = dataclasses.field(default_factory=dict)
    # Why its published figure was dropped.
    not_compared: str = ""
    # The settings that its cell or the flags change; and of those, the ones that spoil the table.
    changed: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()

    def uncompared(self, reason: str) -> "Row":
        """Without its published figure, if there is a reason."""
        if not (reason and self.published):
            return self
        return dataclasses.replace(self, published="", not_compared=reason)

    def as_json(self) -> dict[str, Any]:
        """What the tables need. privacy.seed is left out, and so is a path that no cell gives."""
        settings = identity.without_places(identity.of(self.config))
        del settings["privacy.seed"]
        shown = storable(self.config)
        settings |= {
            k: shown[k] for k in self.cell if k != "privacy.seed" and settings.get(k) is None
        }
        return {
            "label": self.label,
            "published": self.published,
            "not_compared": self.not_compared,
            "name": self.name,
            "cell": list(self.cell),
            "settings": settings,
        }

    def with_settings(self, changes: Mapping[str, Any]) -> "Row":
        config = copy.deepcopy(self.config)
        override(config, changes)
        runs = (_run(x.name, x.config, {**x.overrides, **changes}, config) for x in self.runs)
        return dataclasses.replace(self, config=config, runs=tuple(runs))

    def drawn(self, number: int) -> RunSpec:
        """A run for random stopping. All start from one seed, so none shows which draw it was."""
        first = self.runs[0]
        name = f"{first.name.rpartition('-')[0]}-{number}"
        seeds = {**seeds_of(name, self.config), "seed": self.config.seed}
        return dataclasses.replace(first, name=name, overrides={**first.overrides, **seeds})

    def named_like(self, other_run: str) -> "Row":
        prefix = other_run.rpartition("-")[0]
        runs = (
            _run(f"{prefix}-{repeat}", spec.config, spec.overrides, self.config)
            for repeat, spec in enumerate(self.runs)
        )
        return dataclasses.replace(self, runs=tuple(runs))


@dataclasses.dataclass(frozen=True)
class Experiment:
    title: str
    note: str
    rows: tuple[Row, ...]
    # What the paper's table and the plot show.
    x: str = EPSILON
    metric: str = "accuracy"

    def __post_init__(self) -> None:
        require_axes(self.x, self.metric)

    @property
    def overrides(self) -> str:
        """What the command's flags changed, in words."""
        return published.in_words({k: x for row in self.rows for k, x in row.overrides.items()})


def require_axes(x: str, metric: str) -> None:
    known = [name for name in SETTINGS if name != "privacy.seed"]
    if x not in known and not x.startswith(OPTIONS):
        raise UserError(f"x is {x!r}, which is not a setting.{suggestion(x, known)}")
    if metric not in METRICS:
        raise UserError(f"metric is {metric!r}. Choose one of {', '.join(METRICS)}.")


def from_file(name_or_path: str, overrides: Mapping[str, Any], seeds: int | None) -> Experiment:
    stated, _ = call_file(name_or_path, "experiments", "get_experiment")
    if not isinstance(stated, dict):
        raise UserError(
            f"get_experiment() in {name_or_path} must return a dict of {', '.join(_KEYS)}."
        )
    stated = {"title": Path(name_or_path).stem, **stated}
    return build(stated, overrides, seeds, Path(name_or_path).parent)


def build(
    stated: dict[str, Any], overrides: Mapping[str, Any], seeds: int | None, home: Path = Path()
) -> Experiment:
    """Every cell is crossed with the grid. `overrides` come last, and apply to all."""
    for key in stated.keys() - {*_KEYS}:
        raise UserError(f"An experiment has no {key!r}.{suggestion(key, _KEYS)}")
    seeds = stated.get("seeds", 1) if seeds is None else seeds
    if not isinstance(seeds, int) or seeds < 1:
        raise UserError(f"seeds is {seeds!r}. It is the number of runs for each cell: 1 or more.")
    cells = _crossed(stated.get("cells", [{}]), stated.get("grid", {}))
    figures = stated.get("published", [None] * len(cells))
    if not isinstance(figures, list | tuple) or len(figures) != len(cells):
        raise UserError(f"published must list a value, or None, for each of the {len(cells)} rows.")
    rows = [
        _row({"config": stated.get("config"), "published": value, **cell}, overrides, seeds, home)
        for cell, value in zip(cells, figures, strict=True)
    ]
    names = [row.runs[0].name for row in rows]
    if len({name.split("-")[-2] for name in names}) < len(names):
        raise UserError("Two rows of the experiment have the same settings. Remove one.")
    axes = {key: str(stated[key]) for key in ("x", "metric") if key in stated}
    title, note = (str(stated.get(key, "")) for key in ("title", "note"))
    return Experiment(title, note, tuple(_with_doubts(rows)), **axes)


def _with_doubts(rows: list[Row]) -> Iterator[Row]:
    """A setting may be idle in a row, unless it is in all, or is all that tells two rows apart."""
    idle = [effects.idle(row.config) for row in rows]
    settings = [identity.of(row.config) for row in rows]
    acting = [
        {k: x for k, x in own.items() if k not in unused}
        for own, unused in zip(settings, idle, strict=True)
    ]
    for at, row in enumerate(rows):
        twins = [other for other, its in zip(settings, acting, strict=True) if its == acting[at]]
        names = [
            name
            for name in row.changed
            if name in idle[at]
            and (all(name in each for each in idle) or len({repr(x[name]) for x in twins}) > 1)
        ]
        yield dataclasses.replace(row, doubts=tuple(effects.doubt(x, idle[at][x]) for x in names))


def _crossed(cells: Any, grid: Any) -> list[dict[str, Any]]:
    if not (cells and isinstance(cells, list | tuple) and all(isinstance(c, dict) for c in cells)):
        raise UserError("cells must be a list of dicts, each from setting names to values.")
    is_list = (list, tuple, range)
    if not (isinstance(grid, dict) and all(isinstance(v, is_list) and v for v in grid.values())):
        raise UserError("grid must be a dict from setting names to lists of values.")
    points = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    return [{**cell, **point} for cell in cells for point in points]


def _row(cell: dict[str, Any], overrides: Mapping[str, Any], seeds: int, home: Path) -> Row:
    source = cell["config"]
    if not isinstance(source, str):
        raise UserError("An experiment's config must be the name or the path of a config file.")
    stem = Path(source).stem
    source = str((home / source).resolve()) if (home / source).is_file() else source
    own = {name: value for name, value in cell.items() if name not in _CELL_KEYS}
    if str(own.get(EPSILON)).strip().casefold() in ("inf", "infinity"):
        # Still clipped, so that the config's learning rate suits it.
        own = {name: x for name, x in own.items() if name != EPSILON} | {
            "privacy.mode": "clip_only"
        }
    changes = {**own, **overrides}
    try:
        json.dumps(changes)
    except TypeError as error:
        raise UserError(
            f"{error}. Such a setting belongs in a config file. To vary a hook's constant, put "
            "it in config.options."
        ) from None
    config, of_the_config = load_with_published(source)
    as_loaded, as_in_the_cell = storable(config), copy.deepcopy(config)
    override(config, changes)
    validate(config)
    # Only for comparing. A flag may be what makes the cell's own settings valid.
    with contextlib.suppress(UserError):
        override(as_in_the_cell, own)
    flagged = published.overrides(storable(as_in_the_cell), config)
    paper = Published.of(cell["published"])
    if not paper and not published.obstacle(published.overrides(as_loaded, as_in_the_cell)):
        paper = of_the_config

    shown = {name: changes[name] for name in own if name not in (EPSILON, "privacy.seed")}
    label = cell.get("label") or ", ".join(f"{name}={x}" for name, x in shown.items()) or stem
    prefix = f"{re.sub(r'[^A-Za-z0-9_.]+', '_', stem)}-{identity.short_hash(config)}"
    runs = tuple(_run(f"{prefix}-{repeat}", source, changes, config) for repeat in range(seeds))
    name = str(cell.get("label") or stem)
    row = Row(str(label), paper.text if paper else "", config, runs, name, tuple(own), flagged)
    row = dataclasses.replace(row, changed=tuple(effects.changed(as_loaded, config)))
    return row.uncompared(published.obstacle(flagged))


def _run(name: str, source: str, changes: dict[str, Any], config: ConfigDict) -> RunSpec:
    seeded, seeds = copy.deepcopy(config), seeds_of(name, config)
    override(seeded, seeds)
    return RunSpec(name, source, {**changes, **seeds}, identity.short_hash(seeded))


def seeds_of(name: str, config: ConfigDict) -> dict[str, int]:
    """The seeds of one run of a row. Its name ends in its number within the row."""
    seeds = {"seed": config.seed + int(name.rpartition("-")[2])}
    if config.privacy.seed is not None:
        # Two runs with the same noise would give away the difference of their gradients.
        digest = hashlib.sha256(f"{config.privacy.seed}/{name}".encode()).digest()
        seeds["privacy.seed"] = int.from_bytes(digest[:16])
    return seeds
