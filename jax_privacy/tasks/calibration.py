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

from jax_privacy.tasks.score_curve import BINS, EDGES, Curve, Estimate

_SCALES = np.geomspace(0.25, 64, 12)
# Where their names do not tell, the first of two classes is the positive one below this share.
RARE_SHARE = 0.4
# With several labels, about this share of the records may have no answer for one.
_SHARE_UNKNOWN = 0.1
# Not all, since clipping makes a model favour common classes more than their numbers warrant.
_SHARE_PUT_BACK = 0.75
_NOTHING_FOUND = re.compile(
    r"normal|healthy|benign|neg(ative)?|controls?|no|none|absent|false|(no|non|not)[-_ ].+"
)


def negative_by_name(classes: Sequence[str]) -> int | None:
    """The one class, if there is just one, with a name such as "normal" or "no finding"."""
    found = [at for at, name in enumerate(classes) if _NOTHING_FOUND.fullmatch(name.casefold())]
    return found[0] if len(found) == 1 else None


def positive_by_name(classes: Sequence[str]) -> int | None:
    """Of two classes, the one that is not that."""
    negative = negative_by_name(classes)
    return 1 - negative if negative is not None and len(classes) == 2 else None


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


class Counts(NamedTuple):
    """The records of each class, with noise of this standard deviation."""

    noisy: np.ndarray
    deviation: float

    @property
    def at_least_their_noise(self) -> np.ndarray:
        """A count that is smaller says only that the class is rare."""
        return np.asarray(np.maximum(self.noisy, max(self.deviation, 1)))


class Aims(NamedTuple):
    """The first two are None unless training was balanced."""

    class_counts: Counts | None
    class_weights: np.ndarray | None
    sensitivity: float
    positive: int | None
    # The plan's N.
    records: int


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
        cells = 1 + np.digitize(logits, EDGES[1:-1]) + BINS * labels
        return np.where((labels >= 0) & np.isfinite(logits), cells, 0).astype(np.float32)

    def rows(self, evidence: np.ndarray) -> np.ndarray:
        return np.asarray(evidence[..., None] == np.arange(1, 2 * BINS + 1)).reshape(
            len(evidence), -1
        )

    def calibration(self, total: np.ndarray, deviation: float) -> Calibration:
        curves = [
            Curve.of(no, yes, deviation, *self._known_totals(answer))
            for answer, (no, yes) in enumerate(total.reshape(-1, 2, BINS))
        ]
        if not self.is_binary:
            return Calibration(
                tuple(curve.slope for curve in curves),
                tuple(curve.intercept for curve in curves),
                tuple(curve.threshold(self.aims.sensitivity) for curve in curves),
            )
        (curve,), positive = curves, self.aims.positive
        if positive is None:
            positive = int(1 - curve.prevalence >= RARE_SHARE)
        threshold = (curve if positive else curve.of_the_other_class()).threshold(
            self.aims.sensitivity
        )
        thresholds = (1 - threshold, threshold) if positive else (threshold, 1 - threshold)
        return Calibration((curve.slope,) * 2, (0.0, curve.intercept), thresholds, positive)

    def _known_totals(self, answer: int) -> tuple[Estimate | None, Estimate | None]:
        """How many records say no and how many yes, by the class counts."""
        if (counts := self.aims.class_counts) is None:
            return None, None
        if self.is_binary:
            no, yes = (Estimate(each, counts.deviation) for each in counts.noisy)
            return no, yes
        # The rest say no, but for those whose answer is unknown.
        rest = self.aims.records - counts.noisy[answer]
        no = Estimate(rest, float(np.hypot(counts.deviation, _SHARE_UNKNOWN * self.aims.records)))
        return no, Estimate(counts.noisy[answer], counts.deviation)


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
            # Only the largest probability is needed, and with many classes the rest take minutes.
            scaled = np.float32(scale) * logits + self._shift(scale).astype(np.float32)
            likeliest = scaled.argmax(axis=1)
            scaled -= np.take_along_axis(scaled, likeliest[:, None], axis=1)
            # NumPy is many times slower where a result underflows.
            total = np.exp(scaled.clip(min=-60, out=scaled), out=scaled).sum(axis=1)
            return np.asarray(1 / total - (likeliest == labels))

        with np.errstate(invalid="ignore", over="ignore"):
            return np.stack([overconfidence(scale) for scale in _SCALES], axis=1).astype(np.float32)

    def rows(self, evidence: np.ndarray) -> np.ndarray:
        return evidence

    def calibration(self, total: np.ndarray, deviation: float) -> Calibration:
        # At the smallest scales the shift alone decides, and can err either way. So look only from
        # the last scale that is plainly too timid.
        start = max([int(total.argmin()), *np.flatnonzero(total < -4 * deviation)])
        rising = scipy.optimize.isotonic_regression(total[start:]).x
        # Of the scales that the noise leaves possible, the one that changes the model least.
        least, most = np.interp([-deviation, deviation], rising, np.log(_SCALES[start:]))
        scale = float(np.exp(np.clip(0, least, most)))
        # The class that most exceeds its usual share gives the best balanced accuracy.
        shift, thresholds = self._shift(scale).tolist(), self._shares.tolist()
        return Calibration((scale,) * self.classes, tuple(shift), tuple(thresholds))

    @property
    def _shares(self) -> np.ndarray:
        """Of each class. Counts that differ only by noise are drawn together (James and Stein)."""
        if (counts := self.aims.class_counts) is None:
            return np.full(self.classes, 1 / self.classes)
        own = counts.at_least_their_noise
        noise = (self.classes - 2) * counts.deviation**2 / max(own.var() * self.classes, 1e-9)
        drawn_together = own + min(noise, 1) * (own.mean() - own)
        return np.asarray(drawn_together / drawn_together.sum())

    def _shift(self, scale: float) -> np.ndarray:
        """A class that training weighed at w was learned as if it were w times as common.

        A scale below 1 softens how common each class was learned to be, too. Unless that is put
        back, a rare class seems likelier than usual in every image.
        """
        weights = (
            np.ones(self.classes) if self.aims.class_weights is None else self.aims.class_weights
        )
        put_back = _SHARE_PUT_BACK * max(1 - scale, 0) * np.log(weights * self._shares)
        return np.asarray(put_back - np.log(weights))


Calibrator = Histograms | Temperatures
