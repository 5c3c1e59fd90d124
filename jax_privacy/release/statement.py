"""The facts of a privacy statement, as privacy.json holds them."""

import dataclasses
import math
from typing import Any, NotRequired, TypedDict

import numpy as np

from jax_privacy.privacy import accounting, tradeoff
from jax_privacy.privacy.accounting import Event, GuaranteeJson
from jax_privacy.privacy.plan import Plan, PlanJson

FALSE_POSITIVE_RATES = (0.001, 0.01, 0.1)
_NO_NOISE = "It was trained without noise, so it has no privacy guarantee."
_SEEDED = "privacy.seed was set: the guarantee fails against anyone who knows it."
_NEVER_COVERED = (
    "How the training split was selected: the guarantee is for the records that are in it.",
    "The size of the images, and any setting that was chosen by looking at the data.",
    "Evaluation data, and every figure measured on it.",
    "Tuning: other runs on the same data spend budget of their own, and choosing among them leaks.",
    "The run's private/ folder: checkpoints, cached features, diagnostics and the secret.",
    "The run's warnings and errors, which may name files, labels and counts.",
    "Running time and memory use, which depend on the batches that were drawn.",
    "Floating-point attacks: the proof is for real numbers, and the noise is rounded to float32.",
    "Whatever pretrained weights reveal of the data that they were trained on.",
)


class SweepJson(GuaranteeJson):
    runs: int
    other_mechanisms: list[dict[str, Any]]
    counts_records: bool
    has_other_guarantees: bool


class Origin(TypedDict):
    source: str
    sha256: str


class Facts(PlanJson):
    """All that follows from a run's plan and its `Circumstances`."""

    # None where that accountant has no figure of its own.
    epsilon_pld: float | None
    epsilon_rdp: float | None
    # By the rate of false positives, as text.
    best_true_positive_rates: dict[str, float]
    releasable: bool
    not_releasable_because: list[str]
    unit: str
    group_column: str | None
    images_per_group: int | None
    neighbours: str
    sampling: str
    randomness: str
    data: str
    data_is_public: bool
    pretrained: Origin | None
    not_covered: list[str]
    versions: dict[str, str]
    # Format 1 lacks these.
    copies: NotRequired[str]
    num_examples_source: NotRequired[str]
    classes_source: NotRequired[str]
    has_unknown_ancestor: NotRequired[bool]
    sweep: NotRequired[SweepJson | None]


class Statement(Facts):
    """privacy.json: the facts, and the hashes that tie them to the release's files."""

    weights_sha256: str
    # Format 1 lacks these.
    model_sha256: NotRequired[str]
    readme_sha256: NotRequired[str]
    public_images_sha256: NotRequired[str | None]
    statement_sha256: NotRequired[str]
    prose_sha256: NotRequired[str]


@dataclasses.dataclass(frozen=True)
class Sweep:
    """The sweep that a run is part of. `runs` counts it too; `others` are the rest's events.

    They are composed whatever their data, since whether two share an image is itself private.
    """

    runs: int
    others: tuple[Event, ...]
    # Some of the rest counted N, which their sampling rates give away.
    counts_records: bool
    # Some of the rest are seeded, are TAN trials, or mean something else by a record.
    has_other_guarantees: bool

    def as_json(self, plan: Plan) -> SweepJson:
        everything = accounting.pooled([*self.others, *plan.events], "the sweep")
        return {
            **accounting.account(everything, plan.delta, "pld").as_json(),
            "runs": self.runs,
            "other_mechanisms": [dataclasses.asdict(each) for each in self.others],
            "counts_records": self.counts_records,
            "has_other_guarantees": self.has_other_guarantees,
        }

    @classmethod
    def from_json(cls, record: SweepJson) -> "Sweep":
        return cls(
            int(record["runs"]),
            tuple(Event(**each) for each in record["other_mechanisms"]),
            bool(record["counts_records"]),
            bool(record["has_other_guarantees"]),
        )


@dataclasses.dataclass(frozen=True)
class Circumstances:
    """What a reviewer needs to know of a run, beyond its plan."""

    group_column: str
    images_per_group: int
    seeded: bool
    data: str
    data_is_public: bool
    pretrained: Origin | None
    caveats: tuple[str, ...]
    versions: dict[str, str]
    # These three are true only if they are also true of each parent whose budget is included.
    # What is not declared was read from the data, with no noise.
    size_is_declared: bool
    classes_are_declared: bool
    merges_copies: bool
    # A format 1 ancestor may have learned, without noise, images that could not be compared.
    has_unknown_ancestor: bool
    sweep: Sweep | None

    @classmethod
    def stated_in(cls, stated: Facts) -> "Circumstances":
        """Values are coerced, so one of the wrong type differs from what `facts` makes of it."""
        start, reasons = stated["pretrained"], map(str, stated["not_releasable_because"])
        return cls(
            group_column=str(stated["group_column"] or ""),
            images_per_group=max(int(stated["images_per_group"] or 1), 1),
            seeded=stated["randomness"] != "operating system",
            data=str(stated["data"]),
            data_is_public=bool(stated["data_is_public"]),
            pretrained=Origin(source=str(start["source"]), sha256=str(start["sha256"]))
            if start
            else None,
            caveats=tuple(reason for reason in reasons if reason not in (_NO_NOISE, _SEEDED)),
            versions={name: str(version) for name, version in stated["versions"].items()},
            size_is_declared=stated.get("num_examples_source") == "declared",
            classes_are_declared=stated.get("classes_source") == "declared",
            merges_copies=stated.get("copies") == "merged",
            has_unknown_ancestor=bool(stated.get("has_unknown_ancestor")),
            sweep=Sweep.from_json(sweep) if (sweep := stated.get("sweep")) else None,
        )


def facts(plan: Plan, circumstances: Circumstances) -> Facts:
    reasons = list(circumstances.caveats)
    if not math.isfinite(plan.epsilon):
        reasons.insert(0, _NO_NOISE)
    if circumstances.seeded:
        reasons.append(_SEEDED)
    grouped = bool(circumstances.group_column)
    if circumstances.sweep and circumstances.sweep.counts_records:
        circumstances = dataclasses.replace(circumstances, size_is_declared=False)
    rates = tradeoff.best_true_positive_rates(plan, np.array(FALSE_POSITIVE_RATES)).tolist()
    return {
        **plan.as_json(),
        "epsilon_pld": _own_figure(plan, "pld"),
        "epsilon_rdp": _own_figure(plan, "rdp"),
        "best_true_positive_rates": dict(zip(map(str, FALSE_POSITIVE_RATES), rates, strict=True)),
        "releasable": not reasons,
        "not_releasable_because": reasons,
        "unit": "group" if grouped else "image",
        "group_column": circumstances.group_column or None,
        "images_per_group": circumstances.images_per_group if grouped else None,
        "copies": "merged" if circumstances.merges_copies else "kept",
        "num_examples_source": "declared" if circumstances.size_is_declared else "counted",
        "classes_source": "declared" if circumstances.classes_are_declared else "counted",
        "neighbours": "add or remove one record",
        "sampling": plan.mechanism.name,
        "randomness": "privacy.seed" if circumstances.seeded else "operating system",
        "data": circumstances.data,
        "data_is_public": circumstances.data_is_public,
        "pretrained": circumstances.pretrained,
        "has_unknown_ancestor": circumstances.has_unknown_ancestor,
        "sweep": circumstances.sweep.as_json(plan) if circumstances.sweep else None,
        "not_covered": _not_covered(circumstances),
        "versions": circumstances.versions,
    }


def _not_covered(circumstances: Circumstances) -> list[str]:
    counted = []
    if not circumstances.size_is_declared:
        counted.append("The number of records N, which was counted and is given exactly.")
    if not circumstances.classes_are_declared:
        counted.append(
            "The list of classes, which was read from the labels. A class that few records have "
            "shows that one of them is in the data."
        )
    unknown = (
        "Any training image that an earlier model behind the initial weights learned without "
        "noise. That model's release does not list its images, so they could not be compared."
    )
    return [*counted, *_NEVER_COVERED, *[unknown] * circumstances.has_unknown_ancestor]


def _own_figure(plan: Plan, accountant: str) -> float | None:
    found = accounting.account(plan.events, plan.delta, accountant)
    return found.as_json()["epsilon"] if found.accountant == accountant else None
