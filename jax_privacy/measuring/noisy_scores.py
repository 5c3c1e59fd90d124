"""The scores that a release may give. Each follows from the noisy tally, and from nothing else."""

import base64
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.optimize
import scipy.special

from jax_privacy.core.held_out import Noise
from jax_privacy.measuring import intervals
from jax_privacy.measuring.intervals import Figure
from jax_privacy.measuring.tally import BIN_CENTRES, Answered, Table, Tally
from jax_privacy.tasks import subgroups
from jax_privacy.tasks.calibration import RARE_SHARE
from jax_privacy.tasks.quality import TOO_FEW

_RATES = ("auc", "sensitivity", "specificity", "precision")
_FALSE_POSITIVE_RATES = (0, 0.01, 0.025, *np.linspace(0.05, 1, 20).round(2).tolist())
_MOST_LOSS = 4
_UNKNOWN = Figure(0.5, 0, 1)


@dataclasses.dataclass(frozen=True)
class NoisyScores:
    tally: Tally
    total: np.ndarray
    noise: Noise
    classes: tuple[str, ...]
    # Of two classes; or None, to go by their noisy shares.
    positive: int | None
    # What a record is, and whether a case is an "image" or a "group".
    unit: str
    level: str

    @classmethod
    def from_json(cls, stored: dict[str, Any], noise: Noise) -> "NoisyScores":
        kept = stored["noisy_counts"]
        return cls(
            Tally(bool(kept["is_single"]), tuple(kept["thresholds"]), kept["subgroups"]),
            np.frombuffer(base64.b64decode(kept["float32"]), "<f4"),
            noise,
            tuple(map(str, kept["classes"])),
            kept["positive"],
            str(stored["unit"]),
            str(stored["level"]),
        )

    def as_json(self) -> dict[str, Any]:
        """scores.json, with the keys of result.json. A figure that is mostly noise is None."""
        tables = self._tables()
        (whole,), positive = tables[None], self._positive(tables[None][0])
        asked = dict(zip(self.classes, self._questions(whole), strict=False))
        rates = {name: self._rates(*answered) for name, answered in asked.items()}
        return {
            **_shown(self._figures(whole, positive)),
            "unit": self.unit,
            "level": self.level,
            "records": self._records(whole),
            "positive_class": None if positive is None else self.classes[positive],
            "per_class": {
                name: {"records": _count(yes), **_shown(rates[name])}
                for name, (_, yes) in asked.items()
            },
            "roc": {
                name: _roc(no, yes)
                for name, (no, yes) in asked.items()
                if not rates[name]["auc"].is_mostly_noise
                and (positive is None or name == self.classes[positive])
            },
            "by": {
                column: self._breakdown(names, tables[column], positive)
                for column, names in self.tally.subgroups.items()
            },
            "noise_deviation": self.noise.deviation,
            "noisy_counts": {
                **dataclasses.asdict(self.tally),
                "thresholds": list(self.tally.thresholds),
                "classes": list(self.classes),
                "positive": self.positive,
                "float32": base64.b64encode(self.total.astype("<f4").tobytes()).decode(),
            },
        }

    def estimate(self, metric: str) -> float:
        """For a search to choose by, however noisy it is."""
        (whole,) = self._tables()[None]
        if metric != "loss":
            return self._figures(whole, self._positive(whole), keeps_all=True)[metric].value
        total, centres = 0.0, scipy.special.logit(self.tally.thresholds)
        for centre, (no, yes) in zip(centres, self._questions(whole), strict=True):
            # Of several labels, a no has a loss too.
            for sign, cases in [(-1, yes), (1, no)][: 1 if self.tally.is_single else 2]:
                assert cases.scored
                losses = np.logaddexp(0, sign * (centre + BIN_CENTRES))
                total += cases.scored.counts @ np.minimum(losses, _MOST_LOSS)
        answers = self._answers(whole)[0].sum() * (1 if self.tally.is_single else len(centres))
        return float(total / max(answers, 1))

    def _tables(self) -> dict[str | None, list[Table]]:
        return self.tally.tables(self.total.astype(np.float32).astype(float), self.noise.deviation)

    def _questions(self, table: Table) -> list[tuple[Answered, Answered]]:
        """One for each class. That about the first of two is the other's, turned round."""
        if not self.tally.is_binary:
            return table.questions
        ((no, yes),) = table.questions
        return [(_turned(yes), _turned(no)), (no, yes)]

    def _positive(self, whole: Table) -> int | None:
        if not self.tally.is_binary or self.positive is not None:
            return self.positive
        first, second = map(_count, whole.questions[0])
        return int(first >= RARE_SHARE * (first + second))

    def _answers(self, table: Table) -> tuple[np.ndarray, np.ndarray]:
        if table.answers:
            return table.answers.counts, table.answers.covariance
        first, second = (yes.said for _, yes in self._questions(table))
        return first.counts + second.counts, first.covariance + second.covariance

    def _records(self, table: Table) -> int:
        return max(round(self._answers(table)[0].sum()), 0)

    def _rates(self, no: Answered, yes: Answered) -> dict[str, Figure]:
        spread, right_about_no = self.noise.weight_variance, _turned(no).said
        called = np.array([no.said.counts[1], yes.said.counts[1]])
        noise = np.diag([no.said.covariance[1, 1], yes.said.covariance[1, 1]])
        return {
            "auc": intervals.auc(no.scored, yes.scored, spread)
            if no.scored and yes.scored
            else _UNKNOWN,
            "sensitivity": intervals.share(yes.said.counts, yes.said.covariance, spread),
            "specificity": intervals.share(
                right_about_no.counts, right_about_no.covariance, spread
            ),
            "precision": intervals.share(called, noise, spread),
        }

    def _figures(
        self, table: Table, positive: int | None, keeps_all: bool = False
    ) -> dict[str, Figure]:
        """A mean over the classes leaves out those with too few cases, if they are not most."""

        def mean(names: Sequence[str], are_independent: bool = False) -> Figure:
            figures = [each[name] for each in rates for name in names]
            kept = [each for each in figures if keeps_all or not each.is_mostly_noise]
            return (
                intervals.mean(kept, are_independent) if 2 * len(kept) > len(figures) else _UNKNOWN
            )

        rates, is_single = [self._rates(*x) for x in self._questions(table)], self.tally.is_single
        balanced = ["sensitivity"] if is_single else ["sensitivity", "specificity"]
        return {
            "accuracy": intervals.share(*self._answers(table), self.noise.weight_variance),
            "balanced_accuracy": mean(balanced, is_single),
            **(
                {name: mean([name], is_single and name == "sensitivity") for name in _RATES}
                if positive is None
                else rates[positive]
            ),
        }

    def _breakdown(
        self, names: list[str], tables: list[Table], positive: int | None
    ) -> dict[str, dict[str, Any]]:
        """Most bands are empty, so only those with a figure are listed."""
        found = {
            name: {"records": self._records(table), **_shown(self._figures(table, positive))}
            for name, table in zip([*names, subgroups.OTHERS], tables, strict=True)
        }
        optional = (*subgroups.BANDS, subgroups.OTHERS)
        return {name: x for name, x in found.items() if x["intervals"] or name not in optional}


def _turned(cases: Answered) -> Answered:
    said, scored = (x and type(x)(x.counts[::-1], x.by_noise[::-1]) for x in cases)
    assert said
    return Answered(said, scored)


def _count(cases: Answered) -> int:
    return max(round(cases.said.counts.sum()), 0)


def _shown(figures: dict[str, Figure]) -> dict[str, Any]:
    known = {name: np.round(x, 4).tolist() for name, x in figures.items() if not x.is_mostly_noise}
    return {
        **{name: known[name][0] if name in known else None for name in figures},
        "intervals": {name: each[1:] for name, each in known.items()},
        "left_out": {name: TOO_FEW for name in figures if name not in known},
    }


def _roc(no: Answered, yes: Answered) -> dict[str, list[float]]:
    def rates(cases: Answered) -> np.ndarray:
        assert cases.scored
        above = np.cumsum(cases.scored.counts[::-1]) / cases.scored.counts.sum()
        return np.concatenate([[0], scipy.optimize.isotonic_regression(above).x.clip(0, 1), [1]])

    found = np.interp(_FALSE_POSITIVE_RATES, rates(no), rates(yes))
    return {
        "false_positive_rates": list(_FALSE_POSITIVE_RATES),
        "true_positive_rates": found.round(4).tolist(),
    }
