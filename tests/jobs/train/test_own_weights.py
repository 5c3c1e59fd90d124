"""A user's own starting weights, and when a pretrained head is kept."""

import shutil

import numpy as np
import pytest
import safetensors.numpy

import jax_privacy
from jax_privacy import UserError
from tests import helpers, own
from tests.defaults import cohorts


def saved(path, weights):
    if path.suffix == ".npz":
        np.savez(path, **weights)
    else:
        safetensors.numpy.save_file(weights, path)
    return {"model.weights": str(path), "model.weights_are_public": True}


def other_weights(config):
    return {k: x + 1 for k, x in helpers.network(config).starting_weights().items()}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mine.npz", "mine.safetensors"])
def test_they_are_declared_public_loaded_and_stated(name, here, command):
    given = other_weights(own.config())
    changes = {**saved(here / name, given), "optimizer.learning_rate": 0.0}
    undeclared = own.flags({k: x for k, x in changes.items() if k != "model.weights_are_public"})
    (flags,) = cohorts.suggestions(command("train", *undeclared).err)
    outcome = command("train", *undeclared, *flags, "--workdir=run")
    assert f"{name}, which is public on the owner's word alone, with its head" in outcome.err
    np.testing.assert_allclose(helpers.flat(helpers.weights(here / "run")), helpers.flat(given))
    assert "nothing has checked that" in (here / "run/release/privacy.md").read_text()
    assert command("verify", "run").status == 0


def test_loading_is_strict_but_for_a_named_part_or_a_new_head(tmp_path):
    def started(weights, **more):
        changes = saved(tmp_path / "w.npz", weights) | {f"model.{k}": x for k, x in more.items()}
        return helpers.network(helpers.tiny_config(changes)).starting_weights()

    network = helpers.network(helpers.tiny_config())
    given, head, first = (
        other_weights(network.config),
        network.model.head_names,
        min(network.model.shapes),
    )
    body = {name: x for name, x in given.items() if name not in head}
    for wrong, words in (
        (body, "missing"),
        (given | {"x/w": np.ones(1)}, "surplus"),
        (given | {first: np.ones(1)}, "shape"),
    ):
        with pytest.raises(UserError, match=f"{words}: "):
            started(wrong)
    found = started(body | {head[0]: np.ones(77)}, new_head=True)
    assert (np.array_equal(found[first], given[first]), found[head[0]].any()) == (True, False)
    found = started(given | {"x/w": np.ones(1)}, load=first)
    assert [name for name in given if np.array_equal(found[name], given[name])] == [first]
    with pytest.raises(UserError, match="not all finite"):
        started(given | {first: np.nan * given[first]})


@pytest.mark.slow
def test_a_release_cannot_be_passed_off_and_numbers_are_not_names(here):
    def config(path, changes=None):
        return own.config(
            {**helpers.save_npz(here / path, size=8, seed=len(path)), **(changes or {})}
        )

    jax_privacy.train(config("digits.npz"), "parent")
    shutil.copy("parent/release/model.safetensors", "public.safetensors")
    passed_off = {"model.weights": "public.safetensors", "model.weights_are_public": True}
    with pytest.raises(UserError, match="one of our releases"):
        helpers.network(config("shoes.npz", passed_off))
    for new_head, is_kept in ((None, False), (False, True)):
        child = helpers.network(
            config("shoes.npz", {"model.weights": "parent", "model.new_head": new_head})
        )
        assert child.starting_weights()["net/linear/w"].any() == is_kept
        assert ("only numbered" in child.origin) != is_kept
