"""A release's privacy.json, and what can be checked of one in an earlier format."""

import dataclasses
import math
from pathlib import Path
from typing import Any, cast

import numpy as np

from jax_privacy import files
from jax_privacy.core.account import Entry
from jax_privacy.core.accounting import (
    Guarantee,
    account,
    for_the_grid,
    gaussian_sigma,
    spend_from_json,
)
from jax_privacy.core.plan import PARENT, Plan
from jax_privacy.core.tradeoff import Profile, as_percent

# Of the release as a whole. It is stored in the statement and in the weights.
VERSION = 5
_SINCE_2 = {
    "copies": "kept",
    "num_examples_source": "counted",
    "classes_source": "counted",
    "has_unknown_ancestor": False,
    "sweep": None,
}
_SINCE_3 = {"ledger": None, "search": None, "clipping": "flat", "mu": None, "mu_gap": None}
_SINCE_5 = ("runs_counted", "total")
_TOTALS = ("total_epsilon", "total_true_positive_rate")
_UNCHECKED_IN_1 = (
    "the names and order of the classes, and the preprocessing, in model.json",
    "the data's name, and whether it is public",
    "whether N and the classes were counted: if so, they can answer its membership test",
    "whether copies of an image were several records, or the run was one of a sweep",
)


@dataclasses.dataclass(frozen=True)
class Stated:
    """privacy.json as it was `written`."""

    written: dict[str, Any]
    _version: int

    @classmethod
    def at(cls, path: Path) -> "Stated":
        version, written = files.read_versioned(path, VERSION)
        return cls(written, version)

    @property
    def facts(self) -> Any:
        """With today's keys. What it did not state is at the value that claims least."""
        written = self.written
        if self._version < 3:
            names = (each["name"] for each in written["other_mechanisms"])
            ancestors = max((name.count(PARENT) for name in names), default=0)
            # It had no id, so its weights stand for its run.
            run_ids = [written["weights_sha256"] + "/parent" * n for n in range(1 + ancestors)]
            blank = dict.fromkeys(("owner", "dataset", "purpose", "person", "date"), "")
            notes = {"particulars": {**blank, "run_ids": run_ids}}
            written = {**_SINCE_2, **_SINCE_3, **notes, **written}
        return dict(written) if self._version > 4 else {**written, **_as_entries(written)}

    def in_its_own_terms(self, claims: Any, plan: Plan) -> Any:
        """Today's claims, with the totals as its format worked them out: each from one pool."""
        if self._version > 4:
            return claims
        found, pools = dict.fromkeys(("sweep", "ledger")), []
        for name in found:
            if stated := self.written.get(name):
                pools.append([*map(spend_from_json, stated["other_mechanisms"]), *plan.events])
                found[name] = {**stated, **account(pools[-1], plan.delta, "pld").as_json()}
        totals = [account(each, plan.delta, "pld") for each in pools]
        largest = max([plan.guarantee, *totals], key=lambda each: each.epsilon)
        profiles = (Profile.of(each, plan.delta) for each in pools or [list(plan.events)])
        rate = max(float(each.best_true_positive_rates(np.array([0.01]))[0]) for each in profiles)
        found |= {"total_epsilon": largest.as_json()["epsilon"], "total_true_positive_rate": rate}
        return {name: x for name, x in (claims | found).items() if name not in _SINCE_5}

    @property
    def is_sealed(self) -> bool:
        """Whether it has a hash of itself and of every file, and the folder may hold nothing else.

        It then also lists any public images that it learned without noise.
        """
        return self._version > 1

    @property
    def has_todays_wording(self) -> bool:
        return self._version == VERSION

    def suits_weights(self, their_version: str | None) -> bool:
        """A statement may be written again for old weights, but never in an earlier format."""
        earliest = 2 if self.has_todays_wording else self._version
        return their_version in [str(each) for each in range(earliest, self._version + 1)]

    def unstated_claims(self, plan: Plan) -> set[str]:
        """Those of today's that its format lacks, words differently, or cannot be held to."""
        return {
            *(() if self.has_todays_wording else ["not_covered"]),
            *((*_SINCE_3, *_TOTALS, "particulars") if self._version < 3 else ()),
            *((*_SINCE_2, *self._unsound_figures(plan)) if self._version < 2 else ()),
        }

    def foreign_claims(self) -> set[str]:
        """Claims that it makes, though its format had none such."""
        later = {*_SINCE_3, *_TOTALS, "particulars"} if self._version < 3 else set()
        return self.written.keys() & (later | (_SINCE_2.keys() if self._version < 2 else set()))

    def guarantee(self) -> Guarantee:
        """The stated one; or where format 1's can be too low, one that is worked out again."""
        plan = Plan.from_json(self.facts)
        is_unsound = "epsilon" in self._unsound_figures(plan)
        return plan.guarantee if is_unsound else Guarantee.from_json(self.facts)

    def unchecked(self) -> list[str]:
        """In words, what its format gives no means to check."""
        if self.has_todays_wording:
            return []
        found = ["the wording of privacy.md, apart from its figures and its unit"]
        if self._unsound_figures(Plan.from_json(self.facts)):
            found.insert(0, "its PLD figures, which can be too low at this δ: quote the ε above")
        return [*found, *(() if self.is_sealed else _UNCHECKED_IN_1)]

    def passages(self) -> list[str]:
        """Where the privacy.md of an earlier format repeats its privacy.json."""
        facts, column = self.facts, self.written["group_column"]
        lines = [*facts["not_releasable_because"], *facts["not_covered"]]
        lines += [
            f"Records, N: {facts['num_examples']:,}",
            f"Expected batch size, B: {facts['batch_size']:,}\n",
            f"Noise multiplier, σ: {facts['noise_multiplier']}\n",
            f"Clip norm, C: {facts['clip_norm'] or 'no clipping'}\n",
            f"Updates taken: {facts['steps']:,}\n",
            f"SHA-256 of model.safetensors: {facts['weights_sha256']}\n",
            *(f"{name}: {version}\n" for name, version in facts["versions"].items()),
        ]
        found = [f"over up to {facts['images_per_group']} of its images"] if column else []
        if math.isfinite((guarantee := Guarantee.from_json(facts)).epsilon):
            unit = f"one group: all the images that share a {column}," if column else "one image"
            found += [f"with {guarantee}. A record is {unit}"]
            lines += [
                f"By the {name.upper()} accountant: {Guarantee(epsilon, facts['delta'], name)}"
                for name in ("pld", "rdp")
                if (epsilon := facts[f"epsilon_{name}"]) is not None
            ]
            lines += [
                f"At {float(rate):.1%} false positives: at most {as_percent(best)} true positives"
                for rate, best in facts["best_true_positive_rates"].items()
            ]
            totals = [Guarantee.from_json(x) for x in (facts["sweep"], facts["ledger"]) if x]
            found += [f"they spend at most {each}." for each in totals]
            quoted = max([guarantee, *totals], key=lambda each: each.epsilon)
            if self._version > 2 and math.isfinite(quoted.epsilon):
                found += [f"The figure to quote is {quoted} per"]
        found += [facts["statement_sha256"]] if self.is_sealed else []
        return found + [f"- {line}" for line in lines]

    def _unsound_figures(self, plan: Plan) -> list[str]:
        """Format 1 used the PLD's grid at a δ too small for it. A closed form can still check ε."""
        written = self.written
        if self.is_sealed or for_the_grid(plan.events, plan.delta) or not written["epsilon_pld"]:
            return []
        figures = ["epsilon_pld", "best_true_positive_rates"]
        if written["accountant"] == "pld" and gaussian_sigma(plan.events) is None:
            figures += ["epsilon", "accountant"]
        return figures


def _as_entries(written: Any) -> dict[str, Any]:
    """Up to format 4, the names of events told their generation, and other runs were one pool."""
    ids, own = written["particulars"]["run_ids"], Guarantee.from_json(written)
    events = [(min(x.name.count(PARENT), len(ids) - 1), x) for x in Plan.from_json(written).events]
    run = Entry(
        ids[0],
        written["group_column"] or "image",
        (),
        own,
        caveats=tuple(written["not_releasable_because"]) if math.isfinite(own.epsilon) else (),
        counts_records=written["num_examples_source"] == "counted",
        merges_copies=written["copies"] == "merged",
        date=written["particulars"]["date"],
    )
    entries = [
        dataclasses.replace(
            run,
            id=each,
            events=tuple(x for at, x in events if at == generation),
            parents=tuple(ids[generation + 1 :]),
        )
        for generation, each in enumerate(ids)
    ][::-1]
    found: dict[str, Any] = {}
    totals = [{**own.as_json(), "runs": len(ids)}]
    for name in ("sweep", "ledger"):
        if stated := written[name]:
            rest = dataclasses.replace(
                run,
                id=f"{ids[0]}/{name}",
                kind=f"the rest of a {name}",
                events=tuple(map(spend_from_json, stated["other_mechanisms"])),
                guarantee=Guarantee.from_json(stated),
                caveats=("Some have no guarantee.",) * bool(stated["has_other_guarantees"]),
                counts_records=bool(stated["counts_records"]),
                runs=max(stated["runs"] - (len(ids) if name == "ledger" else 1), 0),
            )
            entries.append(rest)
            totals.append({**rest.guarantee.as_json(), "runs": stated["runs"]})
            listing = {"run_ids": [*ids, rest.id], "date": run.date, "left_out": 0}
            found[name] = {**totals[-1], **listing, "is_automatic": False, "limit": None}
    total = max(totals, key=lambda each: Guarantee.from_json(cast(Any, each)).epsilon)
    return {**found, "runs_counted": [each.as_json() for each in entries], "total": total}
