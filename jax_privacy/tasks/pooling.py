"""One set of logits, and one label, for all the images of a patient."""

import dataclasses

import numpy as np


@dataclasses.dataclass(frozen=True)
class Pooling:
    """Each class's evidence lies between its mean over the images and its maximum.

    A calibration, which scales and shifts the logits, can be applied before this or after.
    """

    # The class that means that nothing was found, against which the others are measured.
    negative: int | None = None
    # A mean suits a finding that every image shows, and a maximum one that only some do.
    share_of_maximum: float = 0.75

    def logits(self, logits: np.ndarray, owners: np.ndarray, is_single: bool) -> np.ndarray:
        """A row for each owner, which are numbered from 0."""
        with np.errstate(invalid="ignore"):
            if is_single:
                usual = logits.mean(axis=1) if self.negative is None else logits[:, self.negative]
                logits = logits - usual[:, None]
            mean = _reduced(np.add, logits, owners) / np.bincount(owners)[:, None]
            most = _reduced(np.maximum, logits, owners)
            return np.asarray(mean + self.share_of_maximum * (most - mean), logits.dtype)

    def labels(self, labels: np.ndarray, owners: np.ndarray) -> np.ndarray:
        """An owner has a finding if any of their images has."""
        if labels.ndim > 1:
            has = _reduced(np.maximum, labels, owners) == 1
            return np.where(has, 1, _reduced(np.minimum, labels, owners))
        finding = _reduced(np.maximum, np.where(labels == self.negative, -1, labels), owners)
        return np.where(finding < 0, self.negative or 0, finding)

    def is_at_odds(self, labels: np.ndarray, owners: np.ndarray) -> np.ndarray:
        """For each image, whether its owner has another finding, where there can be only one."""
        if labels.ndim > 1:
            return np.zeros(len(labels), bool)
        return np.asarray(
            (labels != self.labels(labels, owners)[owners]) & (labels != self.negative)
        )


def in_order_of_appearance(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The position where each id first appears, and each position's number among those."""
    _, firsts, numbers = np.unique(ids, return_index=True, return_inverse=True)
    return np.sort(firsts), np.argsort(np.argsort(firsts))[numbers]


def _reduced(operation: np.ufunc, rows: np.ndarray, owners: np.ndarray) -> np.ndarray:
    sizes = np.bincount(owners)
    return operation.reduceat(rows[np.argsort(owners, kind="stable")], np.cumsum(sizes) - sizes)
