"""The counts that scores are released from: where each answer goes, and how it is read back.

A question is a yes or no about one class. Its cases are counted by their true answer, at three
levels: by what the model said, by 16 bins of its score, and by 256. The first gives the rates with
little noise, and the last gives the AUC at any scale of the scores.
"""

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import scipy.sparse
import scipy.special

from jax_privacy.tasks import Scores, subgroups
from jax_privacy.tasks.single_label import MOST_CLASSES_KEPT

BINS, _COARSE = 256, 16
# Distances from the threshold, in log-odds. Each is 6% beyond the last.
_EDGES = np.geomspace(0.01, 20, BINS // 2 - 1)
BIN_CENTRES = np.concatenate([-np.append(0.005, _EDGES)[::-1], np.append(0.005, _EDGES)])
_MOST_CLASSES_ASKED, _MOST_ASKED_OF_A_SUBGROUP = 200, 10
# Shares of a vector's squared length, which is 1 in all.
_SHARE_FOR_ACCURACY, _SHARE_FOR_SUBGROUPS = 0.15, 0.5


class Estimate(NamedTuple):
    """Counts, as a linear function of independent noise with a deviation of 1."""

    counts: np.ndarray
    by_noise: np.ndarray

    @property
    def covariance(self) -> np.ndarray:
        return np.asarray(self.by_noise @ self.by_noise.T)


class Answered(NamedTuple):
    """Those of one question with one true answer."""

    # By whether the model said no or yes.
    said: Estimate
    # By the bin of its score; or None, with too many classes.
    scored: Estimate | None


class Table(NamedTuple):
    # Wrong and right answers; or None for two classes, whose one question tells.
    answers: Estimate | None
    # The noes and the yeses of each question.
    questions: list[tuple[Answered, Answered]]


@dataclasses.dataclass(frozen=True)
class Tally:
    """All of it is public. An image's vector has a length of at most 1."""

    is_single: bool
    # The probability of each class around which its bins lie.
    thresholds: tuple[float, ...]
    # The names of the groups, for each column of data.report_by.
    subgroups: Mapping[str, list[str]]

    @property
    def is_binary(self) -> bool:
        return self.is_single and len(self.thresholds) == 2

    @property
    def size(self) -> int:
        return sum(layout.size * count for _, layout, count, _ in self._parts())

    def vectors(
        self, scores: Scores, attributes: Mapping[str, np.ndarray]
    ) -> scipy.sparse.csr_array:
        blocks = []
        for column, layout, count, scale in self._parts():
            places, values = layout.entries(scores, self.thresholds)
            if column is not None:
                own = subgroups.numbered(attributes[column], self.subgroups[column])
                places = places + layout.size * own[:, None]
            rows = np.repeat(np.arange(scores.count), places.shape[1])
            entries = scale * values.ravel(), (rows, places.ravel())
            blocks.append(scipy.sparse.csr_array(entries, (scores.count, layout.size * count)))
        return scipy.sparse.hstack(blocks, format="csr")

    def tables(self, total: np.ndarray, deviation: float) -> dict[str | None, list[Table]]:
        """Under None, that of all the cases. Under a column, one for each group and the others."""
        found = {}
        for column, layout, count, scale in self._parts():
            own, total = np.split(total, [layout.size * count])
            found[column] = [
                layout.read(x / scale, deviation / scale) for x in np.split(own, count)
            ]
        return found

    def _parts(self) -> Iterator[tuple[str | None, "_Layout", int, float]]:
        classes, share = len(self.thresholds), _SHARE_FOR_SUBGROUPS * bool(self.subgroups)
        asked = 1 if self.is_binary else classes
        whole = _Layout(self.is_single, classes, asked * (asked <= _MOST_CLASSES_ASKED))
        yield None, whole, 1, (1 - share) ** 0.5
        each = _Layout(self.is_single, classes, asked * (asked <= _MOST_ASKED_OF_A_SUBGROUP))
        for column, names in sorted(self.subgroups.items()):
            yield column, each, len(names) + 1, (share / len(self.subgroups)) ** 0.5


@dataclasses.dataclass(frozen=True)
class _Layout:
    """One table: two cells for the accuracy, and then a row for each question and true answer."""

    is_single: bool
    classes: int
    questions: int

    @property
    def size(self) -> int:
        return 2 + 2 * self.questions * self._width

    def entries(
        self, scores: Scores, thresholds: tuple[float, ...]
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each image, the places of its entries and their values."""
        asked, labels = np.arange(self.classes)[self.classes - self.questions :], scores.labels
        if self.is_single:
            truth, said = (1 * (each[:, None] == asked) for each in (labels, scores.predicted))
            answers = np.stack([labels != scores.predicted, labels == scores.predicted], axis=1)
        else:
            truth, said, is_right = (
                labels[:, asked],
                scores.predicted[:, asked],
                labels == scores.predicted,
            )
            answers = np.stack([(labels >= 0) & ~is_right, is_right], axis=1).mean(axis=2)
        cells = [said]
        if self._has_bins:
            assert scores.probabilities is not None
            margins = np.subtract(
                *map(
                    scipy.special.logit,
                    (scores.probabilities[:, asked], np.take(thresholds, asked)),
                )
            )
            distances = np.digitize(np.abs(margins), _EDGES)
            is_above = said == 1 if self._says_by_threshold else margins > 0
            bins = np.where(is_above, BINS // 2 + distances, BINS // 2 - 1 - distances)
            cells += [2 + bins // (BINS // _COARSE), 2 + _COARSE + bins]
        starts = 2 + (2 * np.arange(self.questions) + (truth == 1)) * self._width
        values = np.where(truth >= 0, self._scales[1 * (truth == 1)], 0)
        return (
            np.hstack([np.tile([0, 1], (len(labels), 1)), *(starts + each for each in cells)]),
            np.hstack([self._share_for_accuracy**0.5 * answers, *[values] * len(cells)]),
        )

    def read(self, total: np.ndarray, deviation: float) -> Table:
        def cases(row: np.ndarray, scale: float) -> Answered:
            said, scored = (
                Estimate(each @ row / scale, each * (deviation / scale))
                for each in _least_squares(self._has_bins, self._says_by_threshold)
            )
            return Answered(said, scored if self._has_bins else None)

        scale = self._share_for_accuracy**0.5
        answers = Estimate(total[:2] / scale, deviation / scale * np.eye(2)) if scale else None
        rows = total[2:].reshape(self.questions, 2, self._width)
        return Table(
            answers, [(cases(no, self._scales[0]), cases(yes, self._scales[1])) for no, yes in rows]
        )

    @property
    def _has_bins(self) -> bool:
        return 0 < self.questions <= MOST_CLASSES_KEPT

    @property
    def _says_by_threshold(self) -> bool:
        return not self.is_single or self.classes == 2

    @property
    def _width(self) -> int:
        return 2 + (_COARSE + BINS) * self._has_bins

    @property
    def _share_for_accuracy(self) -> float:
        if self.is_single and self.classes == 2:
            return 0.0
        return _SHARE_FOR_ACCURACY if self.questions else 1.0

    @property
    def _scales(self) -> np.ndarray:
        """Of a no and of a yes. Of classes that exclude each other, a case has only one yes."""
        shares = np.full(2, 1 / max(self.questions, 1))
        if not self._says_by_threshold:
            shares = np.array([0.5 / (self.classes - 1), 0.5])
        return np.sqrt(shares * (1 - self._share_for_accuracy) / (3 if self._has_bins else 1))


@functools.cache
def _least_squares(has_bins: bool, says_by_threshold: bool) -> tuple[np.ndarray, np.ndarray]:
    """From a row's three levels to the best estimates of its first and its last."""
    if not has_bins:
        return np.eye(2), np.zeros((0, 2))
    said, bins = np.divmod(np.arange(2 * BINS), BINS)
    occurs = (said == (bins >= BINS // 2)) | (not says_by_threshold)
    first, last = np.eye(2)[:, said[occurs]], np.eye(BINS)[:, bins[occurs]]
    levels = np.vstack([first, last.reshape(_COARSE, -1, occurs.sum()).sum(axis=1), last])
    inverse = np.linalg.pinv(levels, rtol=1e-9)
    return first @ inverse, last @ inverse
