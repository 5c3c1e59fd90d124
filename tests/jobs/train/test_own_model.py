import haiku as hk
import numpy as np
import optax
import pytest

import jax_privacy
from jax_privacy import UserError
from jax_privacy.settings import identity, override
from tests.helpers import TINY, tiny_config


def perceptron(hidden):
    def function(images, num_classes, training):
        x = hk.Linear(hidden)(images.reshape(len(images), -1))
        return hk.Linear(num_classes)(hk.dropout(hk.next_rng_key(), 0.5, x) if training else x)

    return function


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["euler", "rk4"])
def test_the_ode_net_trains_and_loads_with_its_config(solver, tmp_path):
    config = jax_privacy.load_config("ode_net")
    override(
        config,
        {**TINY, "model.options.solver": solver, "model.options.steps": "2", "training.steps": 10},
    )
    result = jax_privacy.train(config, tmp_path)
    assert result["accuracy"] > 0.25
    with pytest.raises(UserError, match="config too"):
        jax_privacy.load_model(tmp_path)
    assert (
        jax_privacy.load_model(tmp_path, config).evaluate(config)["accuracy"] == result["accuracy"]
    )


@pytest.mark.slow
def test_dropout_is_the_same_in_every_layout(tmp_path):
    found = []
    for name, layout in (("a", {}), ("b", {"training.views_per_chunk": 2, "training.devices": 2})):
        changes = {"model.function": perceptron(8), "augment.multiplicity": 4, "privacy.seed": 0}
        found.append(jax_privacy.train(tiny_config({**changes, **layout}), tmp_path / name)["loss"])
    assert found[0] == pytest.approx(found[1], rel=1e-5)
    with pytest.raises(UserError, match=r"shape: linear/b is \(8,\), not \(9,\)"):
        jax_privacy.load_model(tmp_path / "a", tiny_config({"model.function": perceptron(9)}))


def test_code_is_recognised_by_its_source_and_constants():
    def digest(setting, value):
        return identity.short_hash(tiny_config({setting: value}))

    assert digest("model.function", perceptron(8)) == digest("model.function", perceptron(8))
    assert digest("model.function", perceptron(8)) != digest("model.function", perceptron(9))
    transforms = [
        optax.adam(0.1),
        optax.adam(0.1),
        optax.adam(0.2),
        optax.adam(0.1, b1=0.5),
        optax.yogi(0.1),
    ]
    first, *others = (digest("optimizer.transform", each) for each in transforms)
    assert [first == other for other in others] == [True, False, False, False]


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (
            lambda x, n: hk.Linear(n)(hk.BatchNorm(True, True, 0.9)(x, True).mean((1, 2))),
            "mutable state",
        ),
        (lambda x, n: hk.Linear(n + 1)(x.mean((1, 2))), "logits of shape"),
        (lambda x: x, "model.function failed"),
        (lambda x, n: np.zeros((len(x), n)), "no weight"),
    ],
)
def test_models_that_cannot_be_trained_are_refused(function, words, tmp_path):
    with pytest.raises(UserError, match=words):
        jax_privacy.train(tiny_config({"model.function": function}), tmp_path)


def test_an_edit_to_a_class_or_a_constant_in_the_config_file_is_noticed(tmp_path):
    source = """
import haiku as hk
from jax_privacy import base_config
SCALE = 2
class Net(hk.Module):
    def __call__(self, x):
        return (lambda: x * SCALE + 1)()
def get_config():
    config = base_config()
    config.model.function = lambda x, n: Net()(x)
    return config
"""
    digests = []
    for number, text in enumerate(
        [source, source, source.replace("+ 1", "+ 3"), source.replace("= 2", "= 5")]
    ):
        (tmp_path / f"{number}.py").write_text(text)
        digests.append(identity.short_hash(jax_privacy.load_config(tmp_path / f"{number}.py")))
    assert [digests[0] == each for each in digests[1:]] == [True, False, False]
