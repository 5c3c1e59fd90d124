"""What a run's JSON files hold, and the version of each."""

from typing import Any, NotRequired, TypedDict

from jax_privacy.privacy.plan import PlanJson
from jax_privacy.tasks import Metrics
from jax_privacy.tasks.quality import Quality

RECORD_VERSION = 2
RESULT_VERSION = 1
CONFIG_VERSION = 1
CALIBRATION_VERSION = 1


class Identity(TypedDict):
    """What makes a run, or an audit, the one that it is. Both parts are private."""

    settings: dict[str, Any]
    fingerprints: dict[str, Any]


class RunRecord(Identity):
    """private/run.json: how the run began, which a resume must keep to."""

    format_version: int
    # Unlike a statement's, its accountant is the one that was asked for.
    plan: PlanJson
    caveats: list[str]
    cached_features: bool
    # Format 1 lacks these. The first is the evaluation split's fingerprint.
    evaluation: NotRequired[str | None]
    merges_copies: NotRequired[bool]
    # How a ledger knows the run, and the path of the one that it has been entered in.
    id: NotRequired[str]
    ledger: NotRequired[str | None]


class Result(Metrics, Quality, PlanJson):
    """result.json. Plain metrics are the released weights'; `_last` ones, the last update's.

    One that was written by version 0.1.0 lacks the keys of `Quality`.
    """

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
