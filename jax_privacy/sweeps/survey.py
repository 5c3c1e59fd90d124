"""Reading a sweep's data before it runs: which runs are already there, and which share images."""

import collections
import copy
import dataclasses
import functools
import json
from collections.abc import Sequence
from pathlib import Path

import jax

from jax_privacy import console
from jax_privacy.config import identity, published
from jax_privacy.data import dataset
from jax_privacy.data.settings import DataSettings
from jax_privacy.errors import UserError, listing
from jax_privacy.privacy.ledger import Entry
from jax_privacy.privacy.plan import Plan
from jax_privacy.runs import sameness
from jax_privacy.runs.assembly import planning
from jax_privacy.runs.assembly.setup import Setup
from jax_privacy.runs.folder.formats import RunRecord
from jax_privacy.runs.folder.run_folder import RunFolder
from jax_privacy.runs.spending import Spending
from jax_privacy.runtime import devices
from jax_privacy.sweeps.definition import Experiment, Row, seeds_of
from jax_privacy.sweeps.members import Store


@dataclasses.dataclass
class Survey:
    """By run. One whose data could not be read has only a plan, and its own job will say why."""

    experiment: Experiment
    store: Store
    plans: dict[str, Plan] = dataclasses.field(default_factory=dict)
    fingerprints: dict[str, str] = dataclasses.field(default_factory=dict)
    merges_copies: dict[str, bool] = dataclasses.field(default_factory=dict)
    # What each was scored on, in words.
    splits: dict[str, str] = dataclasses.field(default_factory=dict)
    begun: frozenset[str] = frozenset()
    # For each run that names a ledger and is in none yet.
    entries: dict[str, list[Entry]] = dataclasses.field(default_factory=dict)


def leave_the_gpus() -> None:
    """Tracing a user's model starts JAX, which must leave the GPUs to the runs."""
    jax.config.update("jax_platforms", "cpu")
    devices.start()


def take(experiment: Experiment, folder: Path | None) -> Survey:
    """With no folder it is a dry run, which downloads nothing."""
    leave_the_gpus()
    console.say(f"Planning {len(experiment.rows):,} row(s).")
    homes = sorted(folder.glob("runs/*")) if folder else []
    begun = {home.name: record for home in homes if (record := RunFolder(home).begun())}
    store, load = Store(folder), functools.lru_cache(maxsize=2)(dataset.load)
    survey, rows = Survey(experiment, store, begun=frozenset(begun)), []
    taken = {spec.name for row in experiment.rows for spec in row.runs}
    for row in experiment.rows:
        setup = Setup(row.config, load_data=load)
        is_begun = any(spec.name in begun for spec in row.runs)
        if not _is_readable(setup, is_begun, may_download=folder is not None):
            rows.append(row)
            is_hidden = folder and planning.hides_size(row.config)
            plan = _stand_in(setup) if is_hidden else planning.plan(row.config)
            survey.plans |= dict.fromkeys(_names(row), plan)
            continue
        if not is_begun:
            row = _as_begun_elsewhere(row, setup, {n: begun[n] for n in begun.keys() - taken})
            taken.update(_names(row))
        if not any(name in begun for name in _names(row)):
            dataset.refuse_doubts(setup.data.doubts)
        rows.append(row.uncompared(published.obstacle((), setup.data.differs_from_benchmark)))
        for name in _names(row):
            if folder and name in begun:
                _require_same(folder / "runs" / name, begun[name], setup, row)
        if folder and planning.hides_size(row.config):
            plan = _stand_in(setup)
        else:
            plan = planning.preview(row.config, setup.record_count, setup.lineage)
        survey.plans |= dict.fromkeys(_names(row), plan)
        survey.entries |= {
            name: Spending(setup, plan, "run", Path(), name, None).entries()
            for name in _names(row)
            if row.config.privacy.ledger and not (name in begun and begun[name].get("ledger"))
        }
        survey.splits |= dict.fromkeys(_names(row), setup.data.evaluation_name)
        survey.fingerprints |= dict.fromkeys(_names(row), setup.data.listed.fingerprint)
        survey.merges_copies |= {
            name: begun[name].get("merges_copies", False)
            if name in begun
            else setup.data.merges_copies
            for name in _names(row)
        }
        store.add(_names(row), setup, begun)
    survey.plans |= {name: Plan.from_json(record["plan"]) for name, record in begun.items()}
    survey.experiment = dataclasses.replace(experiment, rows=tuple(rows))
    warn_of_equal_rows(rows, [survey.plans[row.runs[0].name] for row in rows])
    return survey


def warn_of_equal_rows(rows: Sequence[Row], plans: Sequence[Plan]) -> None:
    """Rates that optimizer.max_noise_step caps alike are one experiment, paid for many times."""
    labels = collections.defaultdict(list)
    for row, plan in zip(rows, plans, strict=True):
        rate = planning.learning_rate(row.config, plan)
        settings = {**identity.of(row.config), "optimizer.learning_rate": rate}
        labels[json.dumps(settings, sort_keys=True), rate].append(row.label)
    for (_, rate), alike in labels.items():
        if len(alike) > 1:
            console.warn(
                "These rows are the same, since optimizer.max_noise_step caps each one's learning "
                f"rate at {rate:.4g}. Each spends budget, so keep one, or set it to 0:"
                + listing(alike)
            )


def _stand_in(setup: Setup) -> Plan:
    """For a run that has yet to count its records: the same ε, from the settings alone."""
    prior = planning.prior_events(setup.config, setup.lineage)
    config = copy.deepcopy(setup.config)
    config.privacy.bands, config.training.batch_schedule = 1, ""
    return planning.solution(config, config.training.batch_size, prior)


def _require_same(home: Path, begun: RunRecord, setup: Setup, row: Row) -> None:
    sameness.require(home, begun, setup, _settings(row, home.name))
    if sameness.scored_other_data(begun, setup):
        raise UserError(
            f"{home} was scored on other evaluation data, which one table must not mix with this. "
            "Change it back, or give another --workdir."
        )


def _is_readable(setup: Setup, is_begun: bool, may_download: bool) -> bool:
    weights = Path(setup.config.model.weights).expanduser()
    is_at_hand = weights.exists() and dataset.is_at_hand(DataSettings.of(setup.config))
    if not (may_download or is_at_hand):
        return False
    try:
        _ = setup.data
    except UserError:
        if is_begun:
            raise
        return False
    return True


def _names(row: Row) -> list[str]:
    return [spec.name for spec in row.runs]


def _settings(row: Row, name: str) -> dict[str, object]:
    return identity.of(row.config) | seeds_of(name, row.config)


def _as_begun_elsewhere(row: Row, setup: Setup, begun: dict[str, RunRecord]) -> Row:
    """A run's name follows the spelling of its paths, which must not get it trained twice."""
    for name, record in sorted(begun.items()):
        if sameness.holds(record, setup, _settings(row, name)):
            return row.named_like(name)
    return row
