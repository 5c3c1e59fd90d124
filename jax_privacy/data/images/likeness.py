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
# Thumbnails are compared in pieces, since a large folder's would take hundreds of MB as floats.
_AT_A_TIME = 1024


def thumbnail(pixels: np.ndarray) -> np.ndarray:
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    return np.asarray(image.convert("L").resize((SIDE, SIDE), Image.Resampling.BOX))


def twins(thumbnails: np.ndarray) -> tuple[int, int] | None:
    """The positions of one pair, if one image in twenty has a twin. None may be an exact copy.

    A twin may be mirrored, turned by right angles, brighter, or a little noisier.
    """
    spreads = [each.std(axis=(1, 2)) for each in _pieces(thumbnails)]
    shown = np.flatnonzero(np.concatenate(spreads) > _BLANK)
    if len(shown) <= 2 * _NEIGHBOUR:
        return None
    asked = shown[np.unique(np.linspace(0, len(shown) - 1, _IMAGES_ASKED_ABOUT).astype(int))]
    nearest, squares = _neighbours(thumbnails, asked, shown)
    has_twin = _NEARER_BY**2 * np.maximum(squares[:, 0], 1e-5) < squares[:, _NEIGHBOUR]
    if has_twin.sum() < max(_FEWEST, _LEAST_SHARE * len(asked)):
        return None
    return int(asked[has_twin][0]), int(nearest[has_twin][0])


def _neighbours(
    thumbnails: np.ndarray, asked: np.ndarray, among: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each one asked about, the nearest other in any pose, and the least squared distances."""
    square = _normalised(thumbnails[asked]).reshape(-1, SIDE, SIDE)
    turned = [np.rot90(x, k, (1, 2)) for x in (square, square[:, ::-1]) for k in range(4)]
    poses = np.reshape(turned, (len(turned), len(asked), -1))
    nearest, least = asked, np.full((len(asked), _NEIGHBOUR + 1), np.inf, np.float32)
    for some in _pieces(among):
        squares = 2 - 2 * (poses @ _normalised(thumbnails[some]).T).max(axis=0)
        squares[asked[:, None] == some] = np.inf
        nearest = np.where(squares.min(axis=1) < least[:, 0], some[squares.argmin(axis=1)], nearest)
        least = np.sort(np.hstack([least, squares]), axis=1)[:, : _NEIGHBOUR + 1]
    return nearest, least


def _normalised(thumbnails: np.ndarray) -> np.ndarray:
    """Flat, with a mean of 0 and a norm of 1."""
    flat = thumbnails.reshape(len(thumbnails), -1).astype(np.float32)
    flat -= flat.mean(axis=1, keepdims=True)
    return np.asarray(flat / np.linalg.norm(flat, axis=1, keepdims=True))


def _pieces(rows: np.ndarray) -> list[np.ndarray]:
    return np.split(rows, range(_AT_A_TIME, len(rows), _AT_A_TIME))
