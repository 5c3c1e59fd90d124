import jax
import numpy as np
import pytest

from jax_privacy.data.augment import Augmentation, Preprocessing
from jax_privacy.data.prefetch import prefetch

IMAGE = np.arange(36, dtype=np.uint8).reshape(6, 6, 1)
WORDS = np.random.default_rng(0).integers(2**32, size=(2000, 3), dtype=np.uint32)


def views(size=6, words=WORDS, **options):
    unscaled = Preprocessing((size, size), (6, 6), 1, (0.0,), (1 / 255,))
    return np.rint(jax.jit(Augmentation(unscaled, len(words), **options))(IMAGE, words)).astype(
        "u1"
    )


def test_crops_cover_every_offset_of_the_symmetric_padding_evenly():
    padded = np.pad(IMAGE, ((2, 2), (2, 2), (0, 0)), mode="symmetric")
    expected = {padded[i : i + 6, j : j + 6].tobytes() for i in range(5) for j in range(5)}
    found, counts = np.unique(views(crop_padding=2), axis=0, return_counts=True)
    assert {view.tobytes() for view in found} == expected
    assert 50 < counts.min() <= counts.max() < 115


def test_a_larger_image_is_cropped_at_random_but_scored_at_its_centre():
    assert set(views(size=4)[:, 0, 0, 0]) == set(IMAGE[:3, :3].ravel())
    centre = Preprocessing((4, 4), (6, 6), 1, (0.0,), (1 / 255,)).centre(IMAGE[None])
    assert np.allclose(centre[0], IMAGE[1:5, 1:5])


def test_two_views_are_the_image_and_its_mirror_image_in_either_order():
    pairs = {tuple(views(words=WORDS[i : i + 2], flip=True)[:, 0, 0, 0]) for i in range(0, 24, 2)}
    assert pairs == {(0, 5), (5, 0)}


def test_prefetch_is_bounded_ordered_and_passes_errors_on():
    made = []

    def items():
        for number in range(20):
            made.append(number)
            yield number
        raise OSError("gone")

    with prefetch(items(), depth=3) as ahead:
        for number in range(20):
            assert next(ahead) == number
            assert len(made) <= number + 4
        with pytest.raises(OSError, match="gone"):
            next(ahead)
