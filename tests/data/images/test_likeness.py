import numpy as np
import pytest

from jax_privacy.data.images import likeness


@pytest.mark.parametrize("at_a_time", [1, 7, 100, 1000])
def test_twins_are_found_however_the_thumbnails_are_parted(at_a_time, monkeypatch):
    monkeypatch.setattr(likeness, "_AT_A_TIME", at_a_time)
    blanks = np.zeros((3, likeness.SIDE, likeness.SIDE), np.uint8)
    others = np.random.default_rng(0).integers(0, 200, (200, *blanks.shape[1:]), np.uint8)
    edited = np.rot90(others[50:70, ::-1], 1, (1, 2)) + 30

    assert likeness.twins(np.concatenate([blanks, others])) is None
    assert likeness.twins(np.concatenate([blanks, others, edited])) == (53, 203)
