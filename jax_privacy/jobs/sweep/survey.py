"""Reading a sweep's data before it runs: which runs are already there, and which share images."""

import collections
import copy
import dataclasses
import functools
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from jax_privacy import console
from jax_privacy.settings import identity, published
from jax_privacy.data import dataset
from jax_privacy.data.people import ids
from jax_privacy.data.people.records import EACH_IS_ANOTHER, Unit
from jax_privacy.data.settings import DataSettings
from jax_privacy.errors import UserError, choices, flag, listing
from jax_privacy.stored.ledger import Entry
from jax_privacy.core.plan import Plan
from jax_privacy.jobs import sameness
from jax_privacy.stages import planning, settling
from jax_privacy.stages.lineage import Lineage
from jax_privacy.stages.setup import Setup
from jax_privacy.jobs.folder.run_folder import RunFolder
from jax_privacy.jobs.spending import Spending
from jax_privacy.runtime import devices
from jax_privacy.stored import sweeps as stored
from jax_privacy.stored.identities import Kept
from jax_privacy.stored.runs import RunRecord
from jax_privacy.jobs.sweep.definition import Experiment, Row, seeds_of
from jax_privacy.jobs.sweep.members import Store


@dataclasses.dataclass
class Survey:
    """By run. One whose data could not be read has only a plan, and its own job will say why."""

    experiment: Experiment
    store: Store
    plans: dict[str, Plan] = dataclasses.field(default_factory=dict)
    fingerprints: dict[str, str] = dataclasses.field(default_factory=dict)
    # What each run's statement and the totals must know of its data.
    facts: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    units: dict[str, Unit] = dataclasses.field(default_factory=dict)
    # For the runs of a row that had begun, or been planned, with settings that it must keep.
    kept: dict[str, Kept] = dataclasses.field(default_factory=dict)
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
    planned = (
        stored.index(folder)["rows"]
        if folder and begun and (folder / stored.INDEX).exists()
        else []
    )
    previews: list[tuple[Row, Plan]] = []
    for row in experiment.rows:
        elsewhere = {name: begun[name] for name in begun.keys() - taken}
        row, setup = _as_begun(row, Setup(row.config, load_data=load), begun, elsewhere, planned)
        taken.update(_names(row))
        if not _is_readable(setup, may_download=folder is not None):
            rows.append(row)
            _plan_unread(survey, row, is_dry_run=folder is None)
            continue
        setup.refuse_doubts()
        rows.append(row.uncompared(published.obstacle((), setup.data.differs_from_benchmark)))
        for name in _names(row):
            if folder and name in begun:
                _require_same(folder / "runs" / name, begun[name], setup, row)
        plan = preview = planning.preview(setup.config, setup.record_count, setup.lineage)
        if folder and planning.hides_size(setup.config):
            plan = _stand_in(setup.config, setup.lineage)
        previews += [] if setup.kept else [(row, preview)]
        for name in _names(row):
            survey.plans[name], survey.units[name] = plan, setup.data.unit
            survey.facts[name] = _facts(setup.config, setup.data.overview, setup.data.merges_copies)
            survey.splits[name] = setup.data.evaluation_name
            survey.fingerprints[name] = setup.data.listed.fingerprint
            if setup.kept:
                survey.kept[name] = setup.kept
            if row.config.privacy.ledger and not (name in begun and begun[name]["ledger"]):
                survey.entries[name] = Spending(setup, plan, "run", Path(), name, None).entries()
        store.add(_names(row), setup, begun)
    survey.plans |= {name: Plan.from_json(record["plan"]) for name, record in begun.items()}
    survey.experiment = dataclasses.replace(experiment, rows=tuple(rows))
    refuse_equal_rows(previews)
    _refuse_other_people(begun, [(row, survey.units[_names(row)[0]]) for row, _ in previews])
    return survey


def _refuse_other_people(begun: dict[str, RunRecord], new: Sequence[tuple[Row, Unit]]) -> None:
    """New rows must not find people where the sweep's earlier runs took each image for one."""
    were_images = any(
        each["kept"]["has_earlier_defaults"] and not each["settings"]["data.group_column"]
        for each in begun.values()
    )
    for row, unit in new:
        if were_images and unit.name not in ("", ids.UNNAMED, row.config.data.group_column):
            problem = (
                f"This sweep began with each image as a record. For a new row, a record is {unit}. "
                "No total would cover both, and each would score records that the other trained "
                "on. Give another --workdir."
            )
            raise UserError(choices(problem, EACH_IS_ANOTHER))


def _plan_unread(survey: Survey, row: Row, is_dry_run: bool) -> None:
    overview = dataset.as_stated(DataSettings.of(row.config))
    config = settling.with_values(row.config, settling.chosen(row.config, overview))
    if planning.hides_size(config) and not is_dry_run:
        plan, unit = _stand_in(config, Lineage(config, overview.unit.name)), overview.unit
    else:
        plan, config, unit = planning.outline(row.config)
    for name in _names(row):
        survey.plans[name], survey.units[name] = plan, unit
        survey.facts[name] = _facts(config, dataclasses.replace(overview, unit=unit), False)


def _facts(config: ConfigDict, data: dataset.Overview, merges_copies: bool) -> dict[str, Any]:
    """As sweep.json holds them."""
    path, unit = config.data.path, data.unit.name or "image"
    place = hashlib.sha256(str(Path(path).expanduser().resolve() if path else "").encode())
    place_hash = place.hexdigest()[:8]
    if unit == ids.UNNAMED != config.data.group_column:
        # Nothing says that the groups of two files are the same people.
        unit = f"{unit} of {Path(path).name} ({place_hash})"
    remarks = {
        "TAN trial: no guarantee": config.privacy.tan_batch_size,
        "privacy.seed set": config.privacy.seed is not None,
    }
    return {
        "data": config.data.name,
        "place": place_hash,
        "unit": unit,
        "public": data.public,
        "merges_copies": merges_copies,
        "counts_records": not (config.data.num_examples or planning.hides_size(config)),
        "remarks": [remark for remark, applies in remarks.items() if applies],
    }


def refuse_equal_rows(rows: Sequence[tuple[Row, Plan]]) -> None:
    """Rates that optimizer.max_noise_step caps alike would be one experiment, shown as several."""
    labels = collections.defaultdict(list)
    for row, plan in rows:
        rate = planning.learning_rate(row.config, plan)
        settings = {**identity.of(row.config), "optimizer.learning_rate": rate}
        labels[json.dumps(settings, sort_keys=True), rate].append(row.label)
    for (_, rate), alike in labels.items():
        if len(alike) > 1:
            problem = (
                "These rows are the same, since optimizer.max_noise_step caps each one's learning "
                f"rate at {rate:.4g}. Each would spend budget, so keep one:{listing(alike)}"
            )
            raise UserError(
                choices(problem, ("Or lift the cap", flag("optimizer.max_noise_step", 0)))
            )


def _stand_in(config: ConfigDict, lineage: Lineage) -> Plan:
    """For a run that has yet to count its records: the same ε, from the settings alone."""
    prior = planning.prior_events(config, lineage)
    config = copy.deepcopy(config)
    config.privacy.bands, config.training.batch_schedule = 1, ""
    return planning.solution(config, config.training.batch_size, prior)


def _require_same(home: Path, begun: RunRecord, setup: Setup, row: Row) -> None:
    setup = sameness.require(home, begun, setup, _settings(row, home.name))
    if sameness.scored_other_data(begun, setup):
        raise UserError(
            f"{home} was scored on other evaluation data, which one table must not mix with this. "
            "Change it back, or give another --workdir."
        )


def _is_readable(setup: Setup, may_download: bool) -> bool:
    weights = Path(setup.asked.model.weights).expanduser()
    is_at_hand = weights.exists() and dataset.is_at_hand(DataSettings.of(setup.asked))
    if not (may_download or is_at_hand):
        return False
    try:
        _ = setup.data
    except UserError:
        if setup.kept:
            raise
        return False
    return True


def _names(row: Row) -> list[str]:
    return [spec.name for spec in row.runs]


def _settings(row: Row, name: str) -> dict[str, object]:
    return identity.of(row.config) | seeds_of(name, row.config)


def _as_begun(
    row: Row,
    setup: Setup,
    begun: dict[str, RunRecord],
    elsewhere: dict[str, RunRecord],
    planned: list[dict[str, Any]],
) -> tuple[Row, Setup]:
    """The row under the names that it has in the folder, with the setup that it began with.

    A name follows the spelling of its paths and the day's defaults, and neither must get a run
    trained twice. `elsewhere` has the runs that no row has claimed.
    """
    for name in _names(row):
        if name in begun:
            return row, setup.keeping(begun[name]["kept"])
    for name, record in sorted(elsewhere.items()):
        if same := sameness.matching(record, setup, _settings(row, name)):
            return row.named_like(name), same
    for each in planned:
        own = each["begun_as"]
        if own and not sameness.changed_settings(own, own["settings"] | row.as_json()["settings"]):
            return row.named_like(each["runs"][0]), setup.keeping(own["kept"])
    return row, setup
