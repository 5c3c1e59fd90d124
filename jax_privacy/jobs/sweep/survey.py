"""Reading a sweep's data before it runs: which runs are already there, and which share images."""

import collections
import copy
import dataclasses
import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from jax_privacy import console
from jax_privacy.core import account
from jax_privacy.core.plan import Plan
from jax_privacy.data import dataset, doubts, ids
from jax_privacy.data.people.records import EACH_IS_ANOTHER, Unit
from jax_privacy.data.settings import DataSettings
from jax_privacy.errors import UserError, choices, flag, listing
from jax_privacy.jobs import sameness
from jax_privacy.jobs.folder.run_folder import RunFolder
from jax_privacy.jobs.spending import Spending
from jax_privacy.jobs.sweep.definition import Experiment, Row, seeds_of
from jax_privacy.jobs.sweep.members import Store
from jax_privacy.runtime import devices
from jax_privacy.settings import identity, published
from jax_privacy.stages import planning, settling
from jax_privacy.stages.data import Asked, Data, loading_once
from jax_privacy.stages.lineage import Lineage
from jax_privacy.stages.network import Network
from jax_privacy.stored import sweeps as stored
from jax_privacy.stored.identities import Kept
from jax_privacy.stored.runs import RunRecord


@dataclasses.dataclass
class Survey:
    """By run. One whose data could not be read has only a plan, and its own job will say why."""

    experiment: Experiment
    store: Store
    plans: dict[str, Plan] = dataclasses.field(default_factory=dict)
    fingerprints: dict[str, str] = dataclasses.field(default_factory=dict)
    # What each run's statement and the totals must know of its data.
    facts: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    overviews: dict[str, dataset.Overview] = dataclasses.field(default_factory=dict)
    # For the runs of a row that had begun, or been planned, with settings that it must keep.
    kept: dict[str, Kept] = dataclasses.field(default_factory=dict)
    # What each was scored on, in words.
    splits: dict[str, str] = dataclasses.field(default_factory=dict)
    begun: frozenset[str] = frozenset()
    # What each would spend, by a plan that costs nothing to look at.
    spendings: dict[str, Spending] = dataclasses.field(default_factory=dict)
    # For each place of unnamed groups, the unit that lets this sweep's runs on it be added.
    unnamed_units: dict[str, str] = dataclasses.field(default_factory=dict)


def leave_the_gpus() -> None:
    """Tracing a user's model starts JAX, which must leave the GPUs to the runs."""
    jax.config.update("jax_platforms", "cpu")
    devices.start()


def take(experiment: Experiment, folder: Path | None) -> Survey:
    """With no folder it is a dry run, which downloads nothing."""
    leave_the_gpus()
    console.say(f"Planning {len(experiment.rows):,} row(s).")
    # One that was renamed, to set it aside, no longer ends in its seed.
    homes = sorted(folder.glob("runs/*")) if folder else []
    homes = [home for home in homes if home.name.rpartition("-")[2].isdecimal()]
    begun = {home.name: record for home in homes if (record := RunFolder(home).begun())}
    has_index = folder and (folder / stored.INDEX).exists()
    index = stored.index(folder) if folder and has_index else {"rows": [], "runs": {}}
    survey, load, rows = (
        Survey(experiment, Store(folder), begun=frozenset(begun)),
        loading_once(),
        [],
    )
    for facts in index["runs"].values():
        if facts["unit"].startswith(f"{ids.UNNAMED} "):
            survey.unnamed_units[facts["place"]] = facts["unit"]
    taken = {spec.name for row in experiment.rows for spec in row.runs}
    previews: list[tuple[Row, Plan]] = []
    for row in experiment.rows:
        elsewhere = {name: begun[name] for name in begun.keys() - taken}
        planned = index["rows"] if begun else []
        row, asked = _as_begun(
            row, Asked(row.config, load=load, doubts=row.doubts), begun, elsewhere, planned
        )
        taken.update(_names(row))
        if (network := _if_readable(asked, may_download=folder is not None)) is None:
            doubts.refuse(row.doubts)
            rows.append(row)
            _plan_unread(survey, row, is_dry_run=folder is None)
            continue
        network.refuse_doubts()
        differs = network.data.gate.for_the_owner().differs_from_benchmark
        rows.append(row.uncompared(published.obstacle((), differs)))
        for name in _names(row):
            if folder and name in begun:
                _require_same(folder / "runs" / name, begun[name], asked, row)
        preview = _plan(survey, row, network.data, begun, is_dry_run=folder is None)
        previews += [] if asked.kept else [(row, preview)]
    survey.plans |= {name: Plan.from_json(record["plan"]) for name, record in begun.items()}
    survey.experiment = dataclasses.replace(experiment, rows=tuple(rows))
    refuse_equal_rows(previews)
    _refuse_other_people(
        begun, [(row, survey.overviews[_names(row)[0]].unit) for row, _ in previews]
    )
    return survey


def _plan(
    survey: Survey, row: Row, data: Data, begun: dict[str, RunRecord], is_dry_run: bool
) -> Plan:
    """Notes all that the survey keeps of a row's runs, and returns the plan's preview."""
    plan = preview = data.preview()
    planning.warn_about(preview, data.config)
    if planning.hides_size(data.config) and not is_dry_run:
        plan = _stand_in(data.config, data.lineage)
    facts = _facts(survey, data.lineage, data.overview, data.merges_copies)
    for name in _names(row):
        survey.plans[name], survey.overviews[name] = plan, data.overview
        survey.facts[name], survey.fingerprints[name] = facts, data.fingerprint
        survey.splits[name] = data.gate.for_the_owner().evaluation_name
        if data.asked.kept:
            survey.kept[name] = data.asked.kept
        survey.spendings[name] = Spending(
            data.lineage,
            preview,
            data.is_public,
            data.merges_copies,
            id=begun[name]["id"] if name in begun else account.new_id(),
            record=begun.get(name),
            sweeps_unit=facts["unit"],
        )
    survey.store.add(_names(row), data, begun)
    return preview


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
        plan = _stand_in(config, Lineage(config, overview.unit.name))
    else:
        plan, config, overview = planning.outline(row.config)
    facts = _facts(survey, Lineage(config, overview.unit.name), overview, merges_copies=False)
    for name in _names(row):
        survey.plans[name], survey.overviews[name], survey.facts[name] = plan, overview, facts


def _facts(
    survey: Survey, lineage: Lineage, data: dataset.Overview, merges_copies: bool
) -> dict[str, Any]:
    """As sweep.json holds them."""
    config = lineage.config
    path, unit = config.data.path, lineage.unit
    place = hashlib.sha256(os.fsencode(Path(path).expanduser().resolve() if path else ""))
    place_hash = place.hexdigest()[:8]
    if unit == ids.UNNAMED != config.data.group_column:
        unit = survey.unnamed_units.setdefault(place_hash, account.unnamed_unit(account.new_id()))
    remarks = {
        "TAN trial: no guarantee": config.privacy.tan_batch_size,
        "shadow model": config.data.shadow,
        "privacy.seed set": config.privacy.seed is not None,
    }
    return {
        "data": config.data.name,
        "place": place_hash,
        "unit": unit,
        "ancestors": [{**each.as_json(), "folder": ""} for each in lineage.entries(unit)],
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


def _require_same(home: Path, begun: RunRecord, asked: Asked, row: Row) -> None:
    network = sameness.require(home, begun, asked, _settings(row, home.name))
    if sameness.scored_other_data(begun, network.data):
        raise UserError(
            f"{home} was scored on other evaluation data, which one table must not mix with this. "
            "Change it back, or give another --workdir."
        )


def _if_readable(asked: Asked, may_download: bool) -> Network | None:
    weights = Path(asked.config.model.weights).expanduser()
    is_at_hand = weights.exists() and dataset.is_at_hand(DataSettings.of(asked.config))
    try:
        return Network.of(asked) if may_download or is_at_hand else None
    except UserError:
        if asked.kept:
            raise
        return None


def _names(row: Row) -> list[str]:
    return [spec.name for spec in row.runs]


def _settings(row: Row, name: str) -> dict[str, object]:
    return identity.of(row.config) | seeds_of(name, row.config)


def _as_begun(
    row: Row,
    asked: Asked,
    begun: dict[str, RunRecord],
    elsewhere: dict[str, RunRecord],
    planned: list[dict[str, Any]],
) -> tuple[Row, Asked]:
    """The row under the names that it has in the folder, with the defaults that it began with.

    A name follows the spelling of its paths and the day's defaults, and neither must get a run
    trained twice. `elsewhere` has the runs that no row has claimed.
    """
    for name in _names(row):
        if name in begun:
            return row, asked.keeping(begun[name]["kept"])
    for name, record in sorted(elsewhere.items()):
        if sameness.matches(record, asked, _settings(row, name)):
            return row.named_like(name), asked.keeping(record["kept"])
    for each in planned:
        own = each["begun_as"]
        if own and not sameness.changed_settings(own, own["settings"] | row.as_json()["settings"]):
            return row.named_like(each["runs"][0]), asked.keeping(own["kept"])
    return row, asked
