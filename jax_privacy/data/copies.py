"""Identical images within the training split."""

from collections.abc import Callable

import numpy as np

from jax_privacy import console
from jax_privacy.errors import UserError, listing

Namer = Callable[[int], str]
_SHOWN = 5


def distinct(digests: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The position of each image's first copy, in order.

    An image whose copies disagree on the label is left out. Were one of them kept, adding a file
    could swap one record for another, which moves the sum twice as far as ε allows for.
    """
    _, firsts, owners = np.unique(digests, return_index=True, return_inverse=True)
    disputed = owners[(labels != labels[firsts][owners]).reshape(len(labels), -1).any(axis=1)]
    if not len(kept := np.sort(np.delete(firsts, disputed))):
        raise UserError("Every training image is identical to one that has another label.")
    return kept


def report_merged(digests: np.ndarray, kept: np.ndarray, name: Namer) -> None:
    dropped = np.setdiff1d(np.arange(len(digests)), kept)
    is_merged = np.isin(digests[dropped], digests[kept])
    if len(merged := dropped[is_merged]):
        console.say(
            f"Merged {len(merged):,} copies of training images, since identical images are one "
            f"record. Copies such as:{_names(merged, name)}"
        )
    if len(disputed := dropped[~is_merged]):
        disputed = disputed[np.argsort(digests[disputed], kind="stable")]
        console.warn(
            f"Leaving out {len(disputed):,} training images that are identical to one with another "
            f"label. Give each one label to train on it. Such as:{_names(disputed, name)}"
        )


def _names(positions: np.ndarray, name: Namer) -> str:
    return listing([name(position) for position in positions[:_SHOWN]])
