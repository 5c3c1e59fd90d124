"""Telling by their looks that many images are edited copies, or neighbouring slices."""

import numpy as np
from PIL import Image

SIDE = 16
_IMAGES_ASKED_ABOUT = 400
# A twin is this much nearer than an image's 20th neighbour, which is only of its kind.
_NEARER_BY, _NEIGHBOUR = 4, 20
_LEAST_SHARE, _FEWEST = 0.05, 10
# A thumbnail whose grey levels have no more spread than this shows nobody.
_BLANK = 1.0


def thumbnail(pixels: np.ndarray) -> np.ndarray:
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    return np.asarray(image.convert("L").resize((SIDE, SIDE), Image.Resampling.BOX))


def twins(thumbnails: np.ndarray) -> tuple[int, int] | None:
    """The positions of one pair, if one image in twenty has a twin. None may be an exact copy.

    A twin may be mirrored, turned by right angles, brighter, or a little noisier.
    """
    shown = np.flatnonzero(thumbnails.std(axis=(1, 2)) > _BLANK)
    if len(shown) <= 2 * _NEIGHBOUR:
        return None
    flat = thumbnails[shown].reshape(len(shown), -1).astype(np.float32)
    flat -= flat.mean(axis=1, keepdims=True)
    flat /= np.linalg.norm(flat, axis=1, keepdims=True)
    asked = np.unique(np.linspace(0, len(flat) - 1, _IMAGES_ASKED_ABOUT).astype(int))
    pairs: list[tuple[int, int]] = []
    for some in np.array_split(asked, 16):
        square = flat[some].reshape(-1, SIDE, SIDE)
        poses = [np.rot90(x, k, (1, 2)) for x in (square, square[:, ::-1]) for k in range(4)]
        alike = np.max([pose.reshape(len(some), -1) @ flat.T for pose in poses], axis=0)
        alike[np.arange(len(some)), some] = -1
        squares = 2 - 2 * alike
        usual = np.partition(squares, _NEIGHBOUR, axis=1)[:, _NEIGHBOUR]
        has_twin = _NEARER_BY**2 * np.maximum(squares.min(axis=1), 1e-5) < usual
        pairs += zip(some[has_twin], squares.argmin(axis=1)[has_twin], strict=True)
    if len(pairs) < max(_FEWEST, _LEAST_SHARE * len(asked)):
        return None
    return int(shown[pairs[0][0]]), int(shown[pairs[0][1]])
