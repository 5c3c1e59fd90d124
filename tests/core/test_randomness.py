import numpy as np
import pytest
import scipy.stats

from jax_privacy.core.plan import Plan
from jax_privacy.core.secret import Secret

SECRET = Secret(bytes(range(32)))
PLAN = Plan(1000, 100, 200, 3.0, 1.0, 1e-5)


def test_every_bit_of_the_secret_the_purpose_and_the_step_matter():
    flipped = [Secret((int.from_bytes(SECRET.key) ^ 1 << bit).to_bytes(32)) for bit in range(256)]
    streams = [each.generator("noise", 0) for each in (SECRET, *flipped)]
    streams += [SECRET.generator(*each) for each in (("noise", 1), ("noise", 2**32), ("views", 0))]
    assert len({stream.bytes(16) for stream in streams}) == len(streams)


def test_the_generator_is_chacha20():
    state = SECRET.generator("noise", 0).bit_generator.state
    assert (state["bit_generator"].rpartition(".")[2], state["state"]["rounds"]) == ("ChaCha", 20)


def test_secrets_are_fresh_and_never_shown():
    assert Secret.fresh() != Secret.fresh()
    assert repr(SECRET) == str(SECRET) == "Secret()"


def test_noise_is_gaussian_and_finer_than_float32_sampling():
    noise = PLAN.noise(SECRET, 0, 2_000_000)
    assert scipy.stats.kstest(noise[:200_000] / 3, "norm").pvalue > 0.001
    # 2²³ possible values would repeat in 11% of this many draws.
    assert len(np.unique(noise)) > 0.97 * noise.size


def test_records_join_independently():
    joined = np.zeros((200, 1000))
    for step in range(200):
        joined[step, PLAN.sample(SECRET, step, 1000)] = 1
    assert joined.mean() == pytest.approx(0.1, abs=0.003)
    assert (joined[:, 1:] * joined[:, :-1]).mean() == pytest.approx(0.01, abs=0.001)
    assert (joined[1:] * joined[:-1]).mean() == pytest.approx(0.01, abs=0.001)


def test_a_declared_count_fixes_the_rate_whatever_the_data_holds():
    assert len(PLAN.sample(SECRET, 0, 100_000)) == pytest.approx(10_000, abs=400)


def test_a_records_key_does_not_depend_on_the_rest_of_the_batch():
    together = SECRET.record_keys(3, np.array([2, 5, 900]))
    assert (SECRET.record_keys(3, np.array([5])) == together[1]).all()
    assert len(np.unique([together, SECRET.record_keys(4, np.array([2, 5, 900]))])) == 12


@pytest.mark.parametrize("step", [-1, 200])
@pytest.mark.parametrize("draw", [Plan.sample, Plan.noise])
def test_there_is_no_randomness_outside_the_plan(draw, step):
    with pytest.raises(IndexError):
        draw(PLAN, SECRET, step, 10)
