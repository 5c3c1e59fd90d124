"""The claims of a privacy statement, as privacy.json holds them, and how each is worked out."""

import dataclasses
import math
from typing import Any, NamedTuple, NotRequired, TypedDict

import numpy as np

from jax_privacy import files
from jax_privacy.core import accounting, tradeoff
from jax_privacy.core.account import Account, Entry, Total
from jax_privacy.core.accounting import GuaranteeJson
from jax_privacy.core.limit import Limit
from jax_privacy.core.plan import Plan, PlanJson

FALSE_POSITIVE_RATES = (0.001, 0.01, 0.1)
_NO_NOISE = "It was trained without noise, so it has no privacy guarantee."
_NOTES = ("owner", "dataset", "purpose", "person", "date")
SEEDED = "privacy.seed was set: the guarantee fails against anyone who knows it."
_ANY_TUNING = (
    "Tuning: other runs on the same data spend budget of their own, and choosing among them leaks."
)
_UNCOUNTED_TUNING = (
    "Tuning, and any other run on the same data, that this statement does not count."
)
_NEVER_COVERED = (
    "How the training split was selected: the guarantee is for the records that are in it.",
    "The size of the images, and any setting that was chosen by looking at the data.",
    "Exact figures on held-out records, as in report.html, and any choice that was made by them.",
    _ANY_TUNING,
    "The run's private/ folder: checkpoints, cached features, diagnostics and the secret.",
    "The run's warnings and errors, which may name files, labels and counts.",
    "Running time and memory use, which depend on the batches that were drawn.",
    "Whatever pretrained weights reveal of the data that they were trained on.",
)


@dataclasses.dataclass(frozen=True)
class Receipt:
    """What the gate has really drawn for a model. A statement is made from nothing else."""

    plan: Plan
    is_seeded: bool


class TotalJson(GuaranteeJson):
    runs: int


class Listing(TypedDict):
    """Which runs a sweep or a ledger had, on that date."""

    run_ids: list[str]
    date: str
    # Its other runs, which are not releasable or mean something else by a record.
    left_out: int
    is_automatic: bool
    # The fields of a `Limit`.
    limit: dict[str, Any] | None


class ListedTotal(Listing, TotalJson):
    """The same, with what they spend together."""


class Counted(NamedTuple):
    """A `Listing` with its entries."""

    listing: Listing
    entries: tuple[Entry, ...]

    @classmethod
    def of(cls, counted: Account, left_out: int) -> "Counted":
        listing = Listing(
            run_ids=[each.id for each in counted.entries],
            date=files.today(),
            left_out=left_out,
            is_automatic=counted.is_automatic,
            limit=dataclasses.asdict(counted.limit) if counted.limit else None,
        )
        return cls(listing, counted.entries)


class Origin(TypedDict):
    source: str
    sha256: str


class OwnerNotes(TypedDict):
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


class Claims(PlanJson):
    """All that follows from a run's plan and its `RunDetails`."""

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
    sweep: ListedTotal | None
    particulars: OwnerNotes
    ledger: ListedTotal | None
    search: Search | None
    # The rule before the bound: one of privacy.clipping's, or "custom".
    clipping: str
    mu: float | None
    mu_gap: float | None
    # Its own entry, and those of its ancestors, its sweep and its ledger.
    runs_counted: list[dict[str, Any]]
    # What they all spend, its ε once more, and a test's rate at 1% false positives under that.
    total: TotalJson
    total_epsilon: float | None
    total_true_positive_rate: float


class Statement(Claims):
    """privacy.json: the claims, and the hashes that tie them to the release's files."""

    weights_sha256: str
    model_sha256: NotRequired[str]
    readme_sha256: NotRequired[str]
    public_images_sha256: NotRequired[str | None]
    scores_sha256: NotRequired[str]
    curve_sha256: NotRequired[str]
    statement_sha256: NotRequired[str]
    prose_sha256: NotRequired[str]


@dataclasses.dataclass(frozen=True)
class RunDetails:
    """What a reviewer needs to know of a run, beyond what was drawn for it."""

    group_column: str
    images_per_group: int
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
    particulars: OwnerNotes
    # Runs count whatever their data, since whether two share an image is itself private.
    runs: tuple[Entry, ...]
    sweep: Listing | None = None
    ledger: Listing | None = None
    search: Search | None = None
    clipping: str = "flat"

    @classmethod
    def stated_in(cls, stated: Claims) -> "RunDetails":
        """Values are coerced, so one of the wrong type differs from what `claims` makes of it."""
        start, reasons = stated["pretrained"], map(str, stated["not_releasable_because"])
        notes: Any = {name: str(stated["particulars"].get(name)) for name in _NOTES}
        notes["run_ids"] = list(map(str, stated["particulars"]["run_ids"]))
        return cls(
            group_column=str(stated["group_column"] or ""),
            images_per_group=max(int(stated["images_per_group"] or 1), 1),
            data=str(stated["data"]),
            data_is_public=bool(stated["data_is_public"]),
            pretrained=start and Origin(source=str(start["source"]), sha256=str(start["sha256"])),
            caveats=tuple(reason for reason in reasons if reason not in (_NO_NOISE, SEEDED)),
            versions={name: str(version) for name, version in stated["versions"].items()},
            size_is_hidden=stated["num_examples_source"] in ("declared", "noised"),
            classes_are_declared=stated["classes_source"] == "declared",
            merges_copies=stated["copies"] == "merged",
            has_unknown_ancestor=bool(stated["has_unknown_ancestor"]),
            particulars=notes,
            runs=tuple(map(Entry.from_json, stated["runs_counted"])),
            sweep=_listing(stated["sweep"]),
            ledger=_listing(stated["ledger"]),
            search=Search(metric=str(search["metric"]), candidates=int(search["candidates"]))
            if (search := stated["search"])
            else None,
            clipping=str(stated["clipping"]),
        )

    def counting(self, name: str, counted: Counted | None) -> "RunDetails":
        """With these runs as its "sweep" or its "ledger", in place of those that it had."""
        if counted is None:
            return self
        before, own_id = Account(self.runs), self.particulars["run_ids"][0]
        other = self.ledger if name == "sweep" else self.sweep
        kept = before.total([own_id, *(other["run_ids"] if other else ())]).entries
        # Each source has chosen the runs of this one's unit, which it may spell in its own way.
        alike = (
            dataclasses.replace(each, unit=kept[0].unit, folder="") for each in counted.entries
        )
        runs = Account(kept).adding(alike).entries
        listed = getattr(self, name)
        if (
            {*runs} == {*self.runs}
            and listed
            and listed | {"date": ""} == counted.listing | {"date": ""}
        ):
            return self
        changes: dict[str, Any] = {name: counted.listing}
        return dataclasses.replace(self, runs=runs, **changes)


def _listing(stated: ListedTotal | None) -> Listing | None:
    return stated and Listing(
        run_ids=list(map(str, stated["run_ids"])),
        date=str(stated["date"]),
        left_out=int(stated["left_out"]),
        is_automatic=bool(stated["is_automatic"]),
        limit=stated["limit"] and dataclasses.asdict(Limit(**stated["limit"])),
    )


def receipt_in(stated: Claims) -> Receipt:
    return Receipt(Plan.from_json(stated), stated["randomness"] != "operating system")


def claims(receipt: Receipt, details: RunDetails) -> Claims:
    plan, account, reasons = receipt.plan, Account(details.runs), list(details.caveats)
    if not math.isfinite(plan.epsilon):
        reasons.insert(0, _NO_NOISE)
    if receipt.is_seeded:
        reasons.append(SEEDED)
    if any(each.counts_records for each in details.runs):
        details = dataclasses.replace(details, size_is_hidden=False)
    grouped, total = bool(details.group_column), account.total()
    quoted = max(total.guarantee, plan.guarantee, key=lambda each: each.epsilon)
    in_all = tradeoff.Profile.of(total.events, quoted.delta)
    rates = tradeoff.best_true_positive_rates(plan, np.array(FALSE_POSITIVE_RATES)).tolist()
    hidden = "noised" if plan.hides_size else "declared"
    mu, mu_gap = tradeoff.gaussian_dp(plan.events) or (None, None)

    def with_total(listing: Listing | None) -> ListedTotal | None:
        return {**listing, **_as_json(account.total(listing["run_ids"]))} if listing else None

    return {
        **plan.as_json(),
        "epsilon_pld": _own_figure(plan, "pld"),
        "epsilon_rdp": _own_figure(plan, "rdp"),
        "best_true_positive_rates": dict(zip(map(str, FALSE_POSITIVE_RATES), rates, strict=True)),
        "releasable": not reasons,
        "not_releasable_because": reasons,
        "unit": "group" if grouped else "image",
        "group_column": details.group_column or None,
        "images_per_group": details.images_per_group if grouped else None,
        "copies": "merged" if details.merges_copies else "kept",
        "num_examples_source": hidden if details.size_is_hidden else "counted",
        "classes_source": "declared" if details.classes_are_declared else "counted",
        "neighbours": "add or remove one record",
        "sampling": plan.mechanism.name,
        "randomness": "privacy.seed" if receipt.is_seeded else "operating system",
        "data": details.data,
        "data_is_public": details.data_is_public,
        "pretrained": details.pretrained,
        "has_unknown_ancestor": details.has_unknown_ancestor,
        "not_covered": _not_covered(plan, details),
        "versions": details.versions,
        "particulars": details.particulars,
        "search": details.search,
        "clipping": details.clipping,
        "mu": mu,
        "mu_gap": mu_gap,
        "sweep": with_total(details.sweep),
        "ledger": with_total(details.ledger),
        "runs_counted": [each.as_json() for each in details.runs],
        "total": {**quoted.as_json(), "runs": total.runs},
        "total_epsilon": quoted.as_json()["epsilon"],
        "total_true_positive_rate": float(in_all.best_true_positive_rates(np.array([0.01]))[0]),
    }


def _as_json(total: Total) -> TotalJson:
    return {**total.guarantee.as_json(), "runs": total.runs}


def _not_covered(plan: Plan, details: RunDetails) -> list[str]:
    counted = []
    if not details.size_is_hidden:
        counted.append("The number of records N, which was counted and is given exactly.")
    if not details.classes_are_declared:
        counted.append(
            "The list of classes, which was read from the labels. A class that few records have "
            "shows that one of them is in the data."
        )
    counts_tuning = details.ledger or details.search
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
    if not details.has_unknown_ancestor:
        return [*counted, *always]
    unknown = (
        "Any training image that an earlier model behind the initial weights learned without "
        "noise. That model's release does not list its images, so they could not be compared."
    )
    return [*counted, *always, unknown]


def _own_figure(plan: Plan, accountant: str) -> float | None:
    found = accounting.account(plan.events, plan.delta, accountant)
    return found.as_json()["epsilon"] if found.accountant == accountant else None
