"""Turning a trained model's logits into probabilities and thresholds, from one noisy sum.

Clipped gradients, and class weights, both leave logits that rank well but are not log-odds.
Nothing here sees the data except through `evidence` and `rows`, whose sum is given noise.
"""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.optimize
import scipy.special

# The edges of a histogram's bins: fine near 0, and wide far out, so that they suit any model.
_EDGES = 0.5 * np.sinh(np.linspace(-4.5, 4.5, 37))
_BINS = len(_EDGES) - 1
_CENTRES = (_EDGES[:-1] + _EDGES[1:]) / 2
_SCALES = np.geomspace(0.25, 64, 12)
# Where their names do not tell, the first of two classes is the positive one below this share.
RARE_SHARE = 0.4
_NOTHING_FOUND = re.compile(
    r"normal|healthy|benign|neg(ative)?|controls?|no|none|absent|false|(no|non|not)[-_ ].+"
)


def positive_by_name(classes: Sequence[str]) -> int | None:
    """Of two classes, the other one, if just one has a name such as "normal" or "no finding"."""
    is_negative = [bool(_NOTHING_FOUND.fullmatch(name.casefold())) for name in classes]
    return is_negative.index(False) if sorted(is_negative) == [False, True] else None


@dataclasses.dataclass(frozen=True)
class Calibration:
    """For each class. Probabilities are those of `scale` × logit + `shift`."""

    scale: tuple[float, ...]
    shift: tuple[float, ...]
    thresholds: tuple[float, ...]
    # Of two classes, the one whose sensitivity is meant.
    positive: int | None = None

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Calibration":
        scale, shift, thresholds = (
            tuple(map(float, fields[x])) for x in ("scale", "shift", "thresholds")
        )
        return cls(scale, shift, thresholds, fields["positive"])


class Aims(NamedTuple):
    """The first two are None unless training was balanced."""

    class_counts: np.ndarray | None
    class_weights: np.ndarray | None
    sensitivity: float
    positive: int | None


@dataclasses.dataclass(frozen=True)
class Histograms:
    """For answers of yes or no: each one's scores are counted by bin, and by the true answer."""

    classes: int
    aims: Aims
    # Two classes that exclude each other are one answer, whose score is their logits' difference.
    is_binary: bool

    @property
    def bound(self) -> float:
        return 1.0 if self.is_binary else float(np.sqrt(self.classes))

    def evidence(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """For each image and answer, the number of its cell from 1; or 0 for none."""
        if self.is_binary:
            with np.errstate(invalid="ignore", over="ignore"):
                logits, labels = logits[:, 1:] - logits[:, :1], labels[:, None]
        cells = 1 + np.digitize(logits, _EDGES[1:-1]) + _BINS * labels
        return np.where((labels >= 0) & np.isfinite(logits), cells, 0).astype(np.float32)

    def rows(self, evidence: np.ndarray) -> np.ndarray:
        return np.asarray(evidence[..., None] == np.arange(1, 2 * _BINS + 1)).reshape(
            len(evidence), -1
        )

    def calibration(self, total: np.ndarray, deviation: float) -> Calibration:
        curves = [_Curve.of(no, yes, deviation) for no, yes in total.reshape(-1, 2, _BINS)]
        if not self.is_binary:
            return Calibration(
                tuple(curve.slope for curve in curves),
                tuple(curve.intercept for curve in curves),
                tuple(curve.threshold(self.aims) for curve in curves),
            )
        (curve,), positive = curves, self.aims.positive
        if positive is None:
            positive = int(1 - curve.prevalence >= RARE_SHARE)
        threshold = (curve if positive else curve.of_the_other_class()).threshold(self.aims)
        thresholds = (1 - threshold, threshold) if positive else (threshold, 1 - threshold)
        return Calibration((curve.slope,) * 2, (0.0, curve.intercept), thresholds, positive)


@dataclasses.dataclass(frozen=True)
class Temperatures:
    """For more than two classes: at each of a few scales, the confidence less the accuracy."""

    classes: int
    aims: Aims

    @property
    def bound(self) -> float:
        return float(np.sqrt(len(_SCALES)))

    def evidence(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        def overconfidence(scale: float) -> np.ndarray:
            chances = scipy.special.softmax(scale * logits.astype(np.float64) + self._shift, axis=1)
            return np.asarray(chances.max(axis=1) - (chances.argmax(axis=1) == labels))

        with np.errstate(invalid="ignore"):
            return np.stack([overconfidence(scale) for scale in _SCALES], axis=1).astype(np.float32)

    def rows(self, evidence: np.ndarray) -> np.ndarray:
        return evidence

    def calibration(self, total: np.ndarray, deviation: float) -> Calibration:
        # At the smallest scales the shift alone decides, which can be overconfident too.
        start = int(total.argmin())
        rising = scipy.optimize.isotonic_regression(total[start:]).x
        scale = float(np.exp(np.interp(0, rising, np.log(_SCALES[start:]))))
        # The class that most exceeds its usual share gives the best balanced accuracy.
        counts = np.ones(self.classes) if self.aims.class_counts is None else self.aims.class_counts
        thresholds = counts / counts.sum()
        return Calibration(
            (scale,) * self.classes, (*self._shift.tolist(),), (*thresholds.tolist(),)
        )

    @property
    def _shift(self) -> np.ndarray:
        """A class that training weighed at w was learned as if it were w times as common."""
        weights = self.aims.class_weights
        return np.zeros(self.classes) if weights is None else np.log(1 / weights)


Calibrator = Histograms | Temperatures


@dataclasses.dataclass(frozen=True)
class _Curve:
    """Platt's logistic curve from a score to the chance of yes, and the noisy counts under it."""

    slope: float
    intercept: float
    edges: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, no: np.ndarray, yes: np.ndarray, deviation: float) -> "_Curve":
        kept = _occupied(no + yes, np.sqrt(2) * deviation)
        no, yes, scores = no[kept], yes[kept], _CENTRES[kept]
        counts = np.maximum(no + yes, 1e-9)
        centre = np.average(scores, weights=counts)
        spread = max(np.sqrt(np.average((scores - centre) ** 2, weights=counts)), 0.1)

        def residuals(line: np.ndarray) -> np.ndarray:
            chance = scipy.special.expit(np.exp(line[0]) * (scores - centre) / spread + line[1])
            # Of the noise in both counts, and of which images happened to be in the data.
            variance = deviation**2 * (chance**2 + (1 - chance) ** 2) + counts * chance * (
                1 - chance
            )
            misfit = (yes * (1 - chance) - no * chance) / np.sqrt(variance + 0.25)
            # Weak priors decide where the counts say nothing.
            return np.array([*misfit, (line[0] - 1) / 2, line[1] / 10])

        start = [0, scipy.special.logit(np.clip(yes.sum() / counts.sum(), 0.01, 0.99))]
        log_slope, height = scipy.optimize.least_squares(residuals, start, bounds=(-20, 20)).x
        slope = float(np.exp(log_slope) / spread)
        # Where the curve expects only one answer, the other's count is nothing but noise.
        chance = scipy.special.expit(slope * (scores - centre) + height)
        counts = np.maximum(
            (chance * yes + (1 - chance) * no) / (chance**2 + (1 - chance) ** 2), 1e-9
        )
        return cls(
            slope, float(height - slope * centre), _EDGES[kept.start : kept.stop + 1], counts
        )

    def of_the_other_class(self) -> "_Curve":
        return _Curve(self.slope, -self.intercept, -self.edges[::-1], self.counts[::-1])

    @property
    def prevalence(self) -> float:
        return float(self._positives.sum() / self.counts.sum())

    def threshold(self, aims: Aims) -> float:
        if aims.sensitivity:
            missed = np.cumsum([0, *self._positives]) / self._positives.sum()
            found = self._chance(np.interp(1 - aims.sensitivity, missed, self.edges))
        else:
            # Calling positive whatever is likelier than usual gives the best balanced accuracy.
            found = self.prevalence
        return float(np.clip(found, 1e-9, 1 - 1e-9))

    @property
    def _positives(self) -> np.ndarray:
        """By the curve, which is far less noisy than their own counts where they are few."""
        return np.asarray(
            self.counts * self._chance((self.edges[:-1] + self.edges[1:]) / 2) + 1e-12
        )

    def _chance(self, scores: Any) -> Any:
        return scipy.special.expit(self.slope * scores + self.intercept)


def _occupied(counts: np.ndarray, deviation: float) -> slice:
    """The run of bins that hold more than noise does. The rest would only add their noise."""
    excess = np.cumsum([0, *(counts - max(0.75 * deviation, 1e-6))])
    peak = int(counts.argmax())
    return slice(int(excess[: peak + 1].argmin()), peak + 1 + int(excess[peak + 1 :].argmax()))
