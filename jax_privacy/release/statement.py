"""The facts of a privacy statement, as privacy.json holds them."""

import dataclasses
import math
from typing import Any

import numpy as np

from jax_privacy.privacy import accounting, tradeoff
from jax_privacy.privacy.accounting import Event
from jax_privacy.privacy.plan import Plan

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


@dataclasses.dataclass(frozen=True)
class Sweep:
    """The sweep that a run is part of. `runs` counts it too; `others` are the rest's mechanisms.

    They are composed whatever their data, since whether two share an image is itself private.
    """

    runs: int
    others: tuple[Event, ...]
    # Some of the rest counted N, which their sampling rates give away.
    counts_records: bool
    # Some of the rest are seeded, are TAN trials, or mean something else by a record.
    has_other_guarantees: bool

    def as_json(self, plan: Plan) -> dict[str, Any]:
        everything = accounting.pooled([*self.others, *plan.events], "the sweep")
        return {
            **accounting.account(everything, plan.delta, "pld").as_json(),
            "runs": self.runs,
            "other_mechanisms": [dataclasses.asdict(each) for each in self.others],
            "counts_records": self.counts_records,
            "has_other_guarantees": self.has_other_guarantees,
        }

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "Sweep":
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
    pretrained: dict[str, str] | None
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
    def stated_in(cls, stated: dict[str, Any]) -> "Circumstances":
        """Values are coerced, so one of the wrong type differs from what `facts` makes of it."""
        start, reasons = stated["pretrained"], map(str, stated["not_releasable_because"])
        return cls(
            group_column=str(stated["group_column"] or ""),
            images_per_group=max(int(stated["images_per_group"] or 1), 1),
            seeded=stated["randomness"] != "operating system",
            data=str(stated["data"]),
            data_is_public=bool(stated["data_is_public"]),
            pretrained={key: str(start[key]) for key in ("source", "sha256")} if start else None,
            caveats=tuple(reason for reason in reasons if reason not in (_NO_NOISE, _SEEDED)),
            versions={name: str(version) for name, version in stated["versions"].items()},
            size_is_declared=stated.get("num_examples_source") == "declared",
            classes_are_declared=stated.get("classes_source") == "declared",
            merges_copies=stated.get("copies") == "merged",
            has_unknown_ancestor=bool(stated.get("has_unknown_ancestor")),
            sweep=Sweep.from_json(stated["sweep"]) if stated.get("sweep") else None,
        )


def facts(plan: Plan, circumstances: Circumstances) -> dict[str, Any]:
    reasons = list(circumstances.caveats)
    if not math.isfinite(plan.epsilon):
        reasons.insert(0, _NO_NOISE)
    if circumstances.seeded:
        reasons.append(_SEEDED)
    grouped = bool(circumstances.group_column)
    if circumstances.sweep and circumstances.sweep.counts_records:
        circumstances = dataclasses.replace(circumstances, size_is_declared=False)
    return {
        **plan.as_json(),
        **_derived(plan),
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
        "sweep": circumstances.sweep and circumstances.sweep.as_json(plan),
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


def _derived(plan: Plan) -> dict[str, Any]:
    rates = tradeoff.best_true_positive_rates(plan, np.array(FALSE_POSITIVE_RATES))
    by_name = {
        name: accounting.account(plan.events, plan.delta, name) for name in accounting.ACCOUNTANTS
    }
    return {
        # Null where an accountant has no figure of its own.
        **{
            f"epsilon_{name}": found.as_json()["epsilon"] if found.accountant == name else None
            for name, found in by_name.items()
        },
        "best_true_positive_rates": dict(
            zip(map(str, FALSE_POSITIVE_RATES), rates.tolist(), strict=True)
        ),
    }
