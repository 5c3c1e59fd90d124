"""The facts of a privacy statement, as privacy.json holds them."""

import dataclasses
import math
from typing import Any, NotRequired, TypedDict

import numpy as np

from jax_privacy.core import accounting, tradeoff
from jax_privacy.core.accounting import Guarantee, GuaranteeJson, Spend
from jax_privacy.core.plan import Plan, PlanJson

FALSE_POSITIVE_RATES = (0.001, 0.01, 0.1)
_NO_NOISE = "It was trained without noise, so it has no privacy guarantee."
_SEEDED = "privacy.seed was set: the guarantee fails against anyone who knows it."
_ANY_TUNING = (
    "Tuning: other runs on the same data spend budget of their own, and choosing among them leaks."
)
_UNCOUNTED_TUNING = (
    "Tuning, and any other run on the same data, that this statement does not count."
)
_NEVER_COVERED = (
    "How the training split was selected: the guarantee is for the records that are in it.",
    "The size of the images, and any setting that was chosen by looking at the data.",
    "Evaluation data, and every figure measured on it.",
    _ANY_TUNING,
    "The run's private/ folder: checkpoints, cached features, diagnostics and the secret.",
    "The run's warnings and errors, which may name files, labels and counts.",
    "Running time and memory use, which depend on the batches that were drawn.",
    "Whatever pretrained weights reveal of the data that they were trained on.",
)


class TotalJson(GuaranteeJson):
    """What a run spends together with the others of its sweep or its ledger."""

    runs: int
    other_mechanisms: list[dict[str, Any]]
    counts_records: bool
    has_other_guarantees: bool


class Origin(TypedDict):
    source: str
    sha256: str


class Particulars(TypedDict):
    """What the owner says of a release, when it was stated, and how a ledger knows its run."""

    owner: str
    dataset: str
    purpose: str
    # What a group is, such as "patient".
    person: str
    date: str
    # The run's own, and then those of its ancestors whose budget is included.
    run_ids: list[str]


class Search(TypedDict):
    metric: str
    # How many settings there were to choose from.
    candidates: int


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
    copies: str
    num_examples_source: str
    classes_source: str
    has_unknown_ancestor: bool
    sweep: TotalJson | None
    particulars: Particulars
    ledger: TotalJson | None
    search: Search | None
    # The rule before the bound: one of privacy.clipping's, or "custom".
    clipping: str
    mu: float | None
    mu_gap: float | None
    # The largest of its own ε, its sweep's and its ledger's, and a test's rate at 1% under that.
    total_epsilon: float | None
    total_true_positive_rate: float


class Statement(Facts):
    """privacy.json: the facts, and the hashes that tie them to the release's files."""

    weights_sha256: str
    model_sha256: NotRequired[str]
    readme_sha256: NotRequired[str]
    public_images_sha256: NotRequired[str | None]
    statement_sha256: NotRequired[str]
    prose_sha256: NotRequired[str]


@dataclasses.dataclass(frozen=True)
class OtherRuns:
    """The rest of a run's sweep or ledger. `runs` counts it too; `others` are the rest's events.

    They are composed whatever their data, since whether two share an image is itself private.
    """

    runs: int
    others: tuple[Spend, ...]
    # Some of the rest counted N, which their sampling rates give away.
    counts_records: bool
    # Some of the rest are seeded, are TAN trials, or mean something else by a record.
    has_other_guarantees: bool

    def with_plan(self, plan: Plan) -> list[Spend]:
        return accounting.pooled([*self.others, *plan.events], "all the runs")

    def as_json(self, plan: Plan) -> TotalJson:
        return {
            **accounting.account(self.with_plan(plan), plan.delta, "pld").as_json(),
            "runs": self.runs,
            "other_mechanisms": list(map(accounting.spend_as_json, self.others)),
            "counts_records": self.counts_records,
            "has_other_guarantees": self.has_other_guarantees,
        }

    @classmethod
    def from_json(cls, record: TotalJson) -> "OtherRuns":
        return cls(
            int(record["runs"]),
            tuple(map(accounting.spend_from_json, record["other_mechanisms"])),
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
    # What is neither declared nor hidden was read from the data, with no noise.
    size_is_hidden: bool
    classes_are_declared: bool
    merges_copies: bool
    # An ancestor may have learned, without noise, images that could not be compared.
    has_unknown_ancestor: bool
    sweep: OtherRuns | None
    particulars: Particulars
    ledger: OtherRuns | None = None
    search: Search | None = None
    clipping: str = "flat"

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
            size_is_hidden=stated["num_examples_source"] in ("declared", "noised"),
            classes_are_declared=stated["classes_source"] == "declared",
            merges_copies=stated["copies"] == "merged",
            has_unknown_ancestor=bool(stated["has_unknown_ancestor"]),
            sweep=OtherRuns.from_json(sweep) if (sweep := stated["sweep"]) else None,
            ledger=OtherRuns.from_json(ledger) if (ledger := stated["ledger"]) else None,
            search=Search(metric=str(search["metric"]), candidates=int(search["candidates"]))
            if (search := stated["search"])
            else None,
            clipping=str(stated["clipping"]),
            particulars=_coerced(stated["particulars"]),
        )


def _coerced(given: Particulars) -> Particulars:
    return Particulars(
        owner=str(given["owner"]),
        dataset=str(given["dataset"]),
        purpose=str(given["purpose"]),
        person=str(given["person"]),
        date=str(given["date"]),
        run_ids=list(map(str, given["run_ids"])),
    )


def total(stated: Facts) -> Guarantee:
    """The figure to quote."""
    totals = filter(None, (stated, stated["sweep"], stated["ledger"]))
    return max(map(Guarantee.from_json, totals), key=lambda each: each.epsilon)


def total_if_larger(stated: Facts) -> Guarantee | None:
    """The figure to quote, where other runs on the data raise it above the run's own."""
    quoted = total(stated)
    return quoted if quoted.epsilon > Guarantee.from_json(stated).epsilon else None


def facts(plan: Plan, circumstances: Circumstances) -> Facts:
    reasons = list(circumstances.caveats)
    if not math.isfinite(plan.epsilon):
        reasons.insert(0, _NO_NOISE)
    if circumstances.seeded:
        reasons.append(_SEEDED)
    grouped = bool(circumstances.group_column)
    if any(each and each.counts_records for each in (circumstances.sweep, circumstances.ledger)):
        circumstances = dataclasses.replace(circumstances, size_is_hidden=False)
    rates = tradeoff.best_true_positive_rates(plan, np.array(FALSE_POSITIVE_RATES)).tolist()
    hidden = "noised" if plan.hides_size else "declared"
    mu, mu_gap = tradeoff.gaussian_dp(plan.events) or (None, None)
    found: Facts = {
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
        "num_examples_source": hidden if circumstances.size_is_hidden else "counted",
        "classes_source": "declared" if circumstances.classes_are_declared else "counted",
        "neighbours": "add or remove one record",
        "sampling": plan.mechanism.name,
        "randomness": "privacy.seed" if circumstances.seeded else "operating system",
        "data": circumstances.data,
        "data_is_public": circumstances.data_is_public,
        "pretrained": circumstances.pretrained,
        "has_unknown_ancestor": circumstances.has_unknown_ancestor,
        "sweep": circumstances.sweep.as_json(plan) if circumstances.sweep else None,
        "not_covered": _not_covered(plan, circumstances),
        "versions": circumstances.versions,
        "particulars": circumstances.particulars,
        "search": circumstances.search,
        "clipping": circumstances.clipping,
        "mu": mu,
        "mu_gap": mu_gap,
        "ledger": circumstances.ledger.as_json(plan) if circumstances.ledger else None,
        "total_epsilon": None,
        "total_true_positive_rate": _best_rate_in_all(plan, circumstances),
    }
    return {**found, "total_epsilon": total(found).as_json()["epsilon"]}


def _best_rate_in_all(plan: Plan, circumstances: Circumstances) -> float:
    companies = [
        each.with_plan(plan) for each in (circumstances.sweep, circumstances.ledger) if each
    ]
    profiles = (tradeoff.Profile.of(each, plan.delta) for each in companies or [list(plan.events)])
    return max(float(each.best_true_positive_rates(np.array([0.01]))[0]) for each in profiles)


def _not_covered(plan: Plan, circumstances: Circumstances) -> list[str]:
    counted = []
    if not circumstances.size_is_hidden:
        counted.append("The number of records N, which was counted and is given exactly.")
    if not circumstances.classes_are_declared:
        counted.append(
            "The list of classes, which was read from the labels. A class that few records have "
            "shows that one of them is in the data."
        )
    counts_tuning = circumstances.ledger or circumstances.search
    always = [
        _UNCOUNTED_TUNING if counts_tuning and x == _ANY_TUNING else x for x in _NEVER_COVERED
    ]
    always.append(
        "Floating-point error: the proof is for real numbers. Each noisy sum was rounded to about "
        "σ/1024, so that its last bits show nothing."
        if plan.rounds_noise
        else "Floating-point attacks: the proof is for real numbers, and the last bits of the "
        "weights can show more than it allows."
    )
    if not circumstances.has_unknown_ancestor:
        return [*counted, *always]
    unknown = (
        "Any training image that an earlier model behind the initial weights learned without "
        "noise. That model's release does not list its images, so they could not be compared."
    )
    return [*counted, *always, unknown]


def _own_figure(plan: Plan, accountant: str) -> float | None:
    found = accounting.account(plan.events, plan.delta, accountant)
    return found.as_json()["epsilon"] if found.accountant == accountant else None
