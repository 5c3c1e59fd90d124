"""The files in examples/, and the model libraries that they show."""

import subprocess
import sys

import equinox as eqx
import flax.linen as nn
import haiku as hk
import numpy as np
import pytest
from flax import nnx

import jax_privacy
from jax_privacy import UserError, from_equinox, from_flax_linen, from_flax_nnx
from jax_privacy.settings import override
from tests import helpers

EXAMPLES = sorted((helpers.ROOT / "examples").glob("*.py"))
BRIEF = {**helpers.TINY, "training.steps": 20, "privacy.noise_multiplier": 0.3, "privacy.seed": 0}


@pytest.mark.slow
@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_learns_and_its_model_loads(path, tmp_path, command):
    config = jax_privacy.load_config(path)
    own_rate = {"optimizer.learning_rate": min(config.optimizer.learning_rate, 0.5)}
    override(config, BRIEF | own_rate)
    result = jax_privacy.train(config, tmp_path / "run")
    assert result["accuracy"] > 0.2
    model = jax_privacy.load_model(tmp_path / "run", config)
    assert model.evaluate(config)["loss"] == pytest.approx(result["loss"], rel=1e-4)
    assert command("verify", tmp_path / "run" / "release").status == 0


@pytest.mark.slow
def test_another_process_knows_each_example_for_the_same_run():
    program = """
import sys, jax_privacy
from jax_privacy.settings import identity
from jax_privacy.stages.data import Asked
from jax_privacy.stages.network import Network
for path in sys.argv[1:]:
    config = jax_privacy.load_config(path)
    print(identity.short_hash(config), Network.of(Asked(config)).fingerprints)
"""
    words = [sys.executable, "-c", program, *EXAMPLES]
    processes = [subprocess.Popen(words, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    first, second = (each.communicate()[0].splitlines() for each in processes)
    assert first == second
    assert len(set(first)) == len(EXAMPLES)


class LinenNorm(nn.Module):
    classes: int

    @nn.compact
    def __call__(self, images, train):
        return nn.Dense(self.classes)(nn.BatchNorm(not train)(images.mean((1, 2))))


@pytest.mark.parametrize(
    "function",
    [
        from_flax_linen(LinenNorm),
        from_flax_nnx(lambda classes, rngs: nnx.BatchNorm(1, rngs=rngs)),
        from_equinox(lambda classes, key: eqx.nn.BatchNorm(1, "batch", mode="ema")),
    ],
    ids=["linen", "nnx", "equinox"],
)
def test_state_is_refused_in_every_library(function, tmp_path):
    with pytest.raises(UserError, match="mutable state"):
        jax_privacy.train(helpers.tiny_config({"model.function": function}), tmp_path)


@pytest.mark.slow
def test_a_flax_module_lifted_into_haiku_trains(tmp_path):
    def lifted(images, classes):
        dense = hk.experimental.flax.lift(nn.Dense(classes), name="dense")
        return dense(images.reshape(len(images), -1))

    config = helpers.tiny_config({**BRIEF, "model.function": lifted})
    assert jax_privacy.train(config, tmp_path)["accuracy"] > 0.2


@pytest.mark.slow
def test_the_wrapped_wrn_is_our_own(tmp_path):
    def wrapped(images, classes, mode):
        return jax_privacy.wide_resnet(images, classes, mode, depth=10, width=1)

    shared = {"privacy.seed": 0, "data.image_size": 8, "training.steps": 1}
    for name, model in (("a", {"model.name": "wrn"}), ("b", {"model.function": wrapped})):
        jax_privacy.train(helpers.tiny_config({**shared, **model}), tmp_path / name)
    first, second = (helpers.flat(helpers.weights(tmp_path / name)) for name in "ab")
    np.testing.assert_allclose(first, second, atol=1e-5)
