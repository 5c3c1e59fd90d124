"""From noisy histograms of scores, one for each true answer, to the chance of yes at a score.

With few records most bins are noise. So two bells are fitted first, which takes only three numbers,
and they then guide a logistic curve, which follows the bins as far as those can be trusted.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np
import scipy.optimize
import scipy.special

# The edges of a histogram's bins: fine near 0, and wide far out, so that they suit any model.
EDGES = 0.5 * np.sinh(np.linspace(-4.5, 4.5, 37))
BINS = len(EDGES) - 1
_CENTRES = (EDGES[:-1] + EDGES[1:]) / 2
# The bells that are tried: their width; and in widths, their distance and their midpoint.
_WIDTHS, _GAPS, _MIDDLES = (
    each.ravel()
    for each in np.meshgrid(
        np.geomspace(0.03, 12, 28), np.geomspace(0.15, 14, 18), np.sinh(np.linspace(-3.4, 3.4, 55))
    )
)
# Real scores are no exact bells, so a bin may miss theirs by this share.
_MISFIT = 0.25
# With fewer of an answer than this many times the noise in their count, there may be none at all.
_LEAST_SIGNIFICANCE = 2.0


class Estimate(NamedTuple):
    value: float
    deviation: float

    def with_also(self, other: "Estimate | None") -> "Estimate":
        """Both together, each weighed by its precision."""
        if other is None or not self.deviation:
            return self
        variances = self.deviation**2 + other.deviation**2
        value = self.value + (other.value - self.value) * self.deviation**2 / variances
        return Estimate(value, self.deviation * other.deviation / variances**0.5)


@dataclasses.dataclass(frozen=True)
class Curve:
    """Platt's logistic curve from a score to the chance of yes, and the records under it."""

    slope: float
    intercept: float
    # The share of the records that say yes.
    prevalence: float
    edges: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(
        cls,
        no: np.ndarray,
        yes: np.ndarray,
        deviation: float,
        known_no: Estimate | None,
        known_yes: Estimate | None,
    ) -> "Curve":
        """The last two are the answers' totals, where something else has counted them."""
        # Over every bin, since to pick bins by their noisy counts would bias a total.
        totals = [
            Estimate(float(bins.sum()), deviation * BINS**0.5).with_also(known)
            for bins, known in ((no, known_no), (yes, known_yes))
        ]
        sizes = np.array([max(each.value, each.deviation / 2, 0.5) for each in totals])
        odds = float(np.log(sizes[1] / sizes[0]))
        boundary, log_slope, smooth = _bells(np.stack([no, yes]), sizes, deviation)
        # A bin's own count is used as far as it stands out of the noise.
        error = (_MISFIT * smooth + deviation / 4) ** 2 + 1e-9
        counts = np.maximum(smooth + error / (error + 2 * deviation**2) * (no + yes - smooth), 1e-9)
        if min(each.value - _LEAST_SIGNIFICANCE * each.deviation for each in totals) <= 0:
            boundary = Estimate(0.0, 1e-6)  # The model's own decisions then stand.

        def residuals(line: np.ndarray) -> np.ndarray:
            chance = scipy.special.expit(np.exp(line[1]) * (_CENTRES - line[0]) + odds)
            # Of the noise in both counts, and of which records happened to be in the data.
            variance = deviation**2 * (chance**2 + (1 - chance) ** 2) + counts * chance * (
                1 - chance
            )
            trust = counts / np.hypot(counts, 3 * deviation)
            misfit = trust * (yes * (1 - chance) - no * chance) / np.sqrt(variance + 0.25)
            priors = [(x - own.value) / own.deviation for x, own in zip(line, guides, strict=True)]
            return np.array([*misfit, *priors])

        guides = boundary, log_slope
        line = scipy.optimize.least_squares(residuals, [each.value for each in guides]).x
        slope = float(np.exp(line[1]))
        return cls(slope, float(odds - slope * line[0]), sizes[1] / sizes.sum(), EDGES, counts)

    def of_the_other_class(self) -> "Curve":
        mirrored = -self.edges[::-1], self.counts[::-1]
        return Curve(self.slope, -self.intercept, 1 - self.prevalence, *mirrored)

    def threshold(self, sensitivity: float) -> float:
        """For that sensitivity; or with 0, for the best balanced accuracy."""
        found = self.prevalence  # Whatever is likelier than usual is called positive.
        if sensitivity:
            # By the curve, which is far less noisy than their own counts where they are few.
            positives = self.counts * self._chance((self.edges[:-1] + self.edges[1:]) / 2) + 1e-12
            missed = np.cumsum([0, *positives]) / positives.sum()
            found = self._chance(np.interp(1 - sensitivity, missed, self.edges))
        return float(np.clip(found, 1e-9, 1 - 1e-9))

    def _chance(self, scores: Any) -> Any:
        return scipy.special.expit(self.slope * scores + self.intercept)


def _bells(
    bins: np.ndarray, sizes: np.ndarray, deviation: float
) -> tuple[Estimate, Estimate, np.ndarray]:
    """Posterior means, for two normal curves of one width, with `sizes` records under them.

    They are the score between the two, the log of the slope there, and the records in each bin.
    """
    expected = sizes[:, None].astype(np.float32) * _shapes()
    variance = deviation**2 + expected + (_MISFIT * expected) ** 2 + 0.25
    # Student's t, so that one bin which no bell explains does not decide.
    fit = (
        -3 * np.log1p((bins.astype(np.float32) - expected) ** 2 / (5 * variance))
        - np.log(variance) / 2
    )
    # A model's own boundary is at 0, and most often near the right one.
    prior = -np.log1p(_MIDDLES**2) / 2 - np.log(_GAPS / 2.5) ** 2 / 2
    chances = scipy.special.softmax(fit.sum(axis=(1, 2)) + prior)
    width = float(chances @ _WIDTHS)

    def estimate(values: np.ndarray, slack: float) -> Estimate:
        mean = float(chances @ values)
        return Estimate(mean, float(np.sqrt(chances @ (values - mean) ** 2 + slack**2)))

    boundary, slope = (
        estimate(_MIDDLES * _WIDTHS, width / 4),
        estimate(np.log(_GAPS / _WIDTHS), 0.3),
    )
    return boundary, slope, chances @ expected.sum(axis=1)


@functools.cache
def _shapes() -> np.ndarray:
    """For each pair of bells, each one's share in each bin."""
    means = _MIDDLES[:, None] + _GAPS[:, None] * [-0.5, 0.5]
    below = scipy.special.ndtr(EDGES[1:-1] / _WIDTHS[:, None, None] - means[..., None])
    return np.diff(below, prepend=0, append=1).astype(np.float32)
