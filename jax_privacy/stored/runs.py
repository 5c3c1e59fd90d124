"""A run's JSON files, and an audit's."""

import contextlib
from pathlib import Path
from typing import Any, NotRequired, cast

from jax_privacy import files
from jax_privacy.core import statistics
from jax_privacy.core.plan import PlanJson
from jax_privacy.errors import UserError
from jax_privacy.stored import identities, sweeps
from jax_privacy.stored.identities import Identity
from jax_privacy.stored.ledger import Entered
from jax_privacy.tasks import Metrics
from jax_privacy.tasks.quality import UNMEASURED, Quality

RECORD, RECORD_VERSION = "private/run.json", 4
CONFIG, CONFIG_VERSION = "config.json", 1
RESULT, RESULT_VERSION = "result.json", 1
CALIBRATION, CALIBRATION_VERSION = "private/calibration.json", 1
AUDIT_RECORD_VERSION, AUDIT_RESULT_VERSION = 4, 1


class RunRecord(Identity, Entered):
    """private/run.json: how the run began, which a resume must keep to."""

    # Unlike a statement's, its accountant is the one that was asked for.
    plan: PlanJson
    caveats: list[str]
    cached_features: bool
    # The evaluation split's fingerprint; None if there is no such split, and "" if it is not known.
    evaluation: str | None
    # The statistics that were drawn before their answers were stored.
    drawn: list[str]
    # The names of the groups that its scores are released by, for each column of data.report_by.
    subgroups: dict[str, list[str]]
    # For `resuming`, in a record that it has yet to pass.
    unchecked: NotRequired[bool]


class Result(Metrics, Quality, PlanJson):
    """result.json. Plain metrics are the released weights'; `_last` ones, the last update's."""

    format_version: int
    accuracy_last: float | None
    accuracy_top5_last: float | None
    loss_last: float | None
    evaluation_examples: int
    # The rows of metrics.jsonl.
    learning_curve: list[dict[str, Any]]
    seconds: float
    examples_per_second: float
    releasable: bool
    not_releasable_because: list[str]
    # In the result of a search: its method, and the winner's label and validation score.
    selected: NotRequired[dict[str, Any]]


def record(folder: Path) -> RunRecord | None:
    if not (folder / RECORD).exists():
        return None
    version, found = files.read_versioned(folder / RECORD, RECORD_VERSION)
    if version == RECORD_VERSION:
        return cast(RunRecord, identities.current(found))
    found |= {"automatic_ledger": None, "drawn": _drawn_by(folder), "subgroups": {}}
    if version == 3:
        return cast(RunRecord, identities.current(found))
    found = {"evaluation": "", "id": "", "ledger": None, "merges_copies": False, **found}
    found = identities.up_to_0_2(found, found.pop("merges_copies"))
    settings, settled = found["settings"], found["kept"]["settled"]
    # Format 1 ignored model.feature_statistics for pretrained weights.
    if all(each["name"] != statistics.MEANS for each in found["plan"]["other_mechanisms"]):
        settled["model.feature_statistics"] = "none"
    if version == 1:
        found["unchecked"] = True
        # It took any files of a benchmark's size for the benchmark, whose copies are kept.
        found["was_public"] = bool(
            (config(folder) or {"data": {"public": False}})["data"]["public"]
        )
        if settings["data.name"] == "npz":
            found["hint"] = (
                "Version 0.1.0 read no groups and no valid arrays: remove any to resume."
            )
    return cast(RunRecord, found)


def _drawn_by(folder: Path) -> list[str]:
    """Up to format 3, only a checkpoint or a calibration shows what has been measured."""
    has_updates = any(x.name.isdigit() for x in (folder / "private" / "checkpoints").glob("*"))
    before = [statistics.MEANS, statistics.COVARIANCE, statistics.CLASS_COUNTS] * has_updates
    return before + [statistics.CALIBRATION] * (folder / CALIBRATION).exists()


def named_ledger(folder: Path, run_id: str) -> str | None:
    """The ledger of the run or search in that folder, if it has this id."""
    with contextlib.suppress(UserError, OSError):
        found = sweeps.search(folder) if (folder / sweeps.SEARCH).exists() else record(folder)
        if found and found["id"] == run_id:
            return found["ledger"]
    return None


def hint(begun: Identity) -> list[str]:
    """Why its data might be read differently today, if there is a known cause."""
    return [f"({found})"] if (found := cast(Any, begun).get("hint")) else []


def config(folder: Path) -> dict[str, Any] | None:
    if not (folder / CONFIG).exists():
        return None
    return dict(files.read_json(folder / CONFIG, CONFIG_VERSION))


def result(folder: Path, curve: Any) -> Result | None:
    """`curve` gives the rows of metrics.jsonl, which release 0.1.0 did not repeat here."""
    if not (folder / RESULT).exists():
        return None
    version, found = files.read_versioned(folder / RESULT, RESULT_VERSION)
    if "learning_curve" not in found:
        found = {**UNMEASURED, "learning_curve": curve(), **found}
    # Up to release 0.2.0, no class had intervals, and the worst one was not named.
    per_class = {name: {"intervals": {}, **own} for name, own in found["per_class"].items()}
    unstated = {"format_version": version, "worst_class_accuracy": None}
    return cast(Result, {**unstated, **found, "per_class": per_class})


def audit_record(path: Path) -> Any:
    """An `Identity` with an `id`, which is "" for an audit from before there were ledgers."""
    version, found = files.read_versioned(path, AUDIT_RECORD_VERSION)
    unstated = {"id": "", "ledger": None, "automatic_ledger": None}
    if version >= 3:
        return identities.current(unstated | found)
    return identities.up_to_0_2(
        {**unstated, **(found if version > 1 else {"settings": found, "fingerprints": {}})}
    )


def audit_result(path: Path) -> Any:
    """Release 0.1.0 measured no `epsilon_empirical`."""
    return {"epsilon_empirical": None, **files.read_json(path, AUDIT_RESULT_VERSION)}
