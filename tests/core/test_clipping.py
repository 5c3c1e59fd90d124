import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose

from jax_privacy.core.clipping import clipped_sum

# Few records are summed one way, and many another.
SHAPES = st.sampled_from([(4, 5), (9, 5)])
_compiled = jax.jit(clipped_sum)


def total(rows, clip_norm, present=None):
    present = np.ones(len(rows), bool) if present is None else present
    found, _ = _compiled({"a": rows[:, :1], "b": rows[:, 1:]}, present, clip_norm)
    assert found["a"].dtype == jnp.float32
    return np.concatenate([found["a"], found["b"]]).astype(np.float64)


@settings(max_examples=300)
@given(arrays(np.float32, SHAPES, elements=st.floats(width=32)), st.floats(-9, 9))
def test_no_record_moves_the_sum_by_more_than_one(rows, log_clip_norm):
    with_it = total(rows, 10**log_clip_norm)
    without = total(rows, 10**log_clip_norm, np.arange(len(rows)) > 0)
    assert np.linalg.norm(with_it - without) <= 1 + 1e-5


@settings(max_examples=100)
@given(arrays(np.float32, SHAPES, elements=st.floats(-1e3, 1e3, width=32)), st.floats(1e-3, 1e3))
def test_matches_the_definition(rows, clip_norm):
    wide = rows.astype(np.float64)
    expected = sum(row / max(clip_norm, np.linalg.norm(row)) for row in wide)
    assert_allclose(total(rows, clip_norm), expected, atol=1e-5)


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
def test_half_precision_neither_underflows_nor_overflows(dtype):
    tiny = total(jnp.full((1, 10_000), 1e-4, dtype), 1e-3)
    assert 0.999 < np.linalg.norm(tiny) <= 1 + 1e-6
    assert_allclose(total(jnp.array([[300, 400]], dtype), 1.0), [0.6, 0.8], rtol=1e-6)


@pytest.mark.slow
def test_the_norm_of_a_large_layer_loses_nothing_to_rounding():
    rows = np.full((1, 30_000_000), 1e-3, np.float32)
    rows[0, 1] = 10
    assert np.linalg.norm(total(rows, 1.0)) == pytest.approx(1, abs=1e-5)
