"""A release's privacy.json, and what can be checked of one in an earlier format."""

import dataclasses
import math
from pathlib import Path
from typing import Any

from jax_privacy import files
from jax_privacy.core.accounting import Guarantee, for_the_grid, gaussian_sigma
from jax_privacy.core.plan import PARENT, Plan
from jax_privacy.core.tradeoff import as_percent

# Of the release as a whole. It is stored in the statement and in the weights.
VERSION = 4
_SINCE_2 = {
    "copies": "kept",
    "num_examples_source": "counted",
    "classes_source": "counted",
    "has_unknown_ancestor": False,
    "sweep": None,
}
_SINCE_3 = {"ledger": None, "search": None, "clipping": "flat", "mu": None, "mu_gap": None}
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
        if self._version > 2:
            return dict(written)
        ancestors = max((x["name"].count(PARENT) for x in written["other_mechanisms"]), default=0)
        # It had no id, so its weights stand for its run.
        run_ids = [written["weights_sha256"] + "/parent" * n for n in range(1 + ancestors)]
        blank = dict.fromkeys(("owner", "dataset", "purpose", "person", "date"), "")
        return {**_SINCE_2, **_SINCE_3, "particulars": {**blank, "run_ids": run_ids}, **written}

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
