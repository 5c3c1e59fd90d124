"""`conv=auto` on an accelerator, with the CPU playing one."""

import dataclasses

import jax
import jax.numpy as jnp
import pytest

from jax_privacy.models.kernels import BACKENDS, CUDNN, reference
from jax_privacy.runs.assembly.setup import Setup
from jax_privacy.runtime import devices
from jax_privacy.training.layout import memory, path_timing
from jax_privacy.training.layout.agreement import Reference
from jax_privacy.training.layout.layout import Layout
from jax_privacy.training.updater import Updater
from tests.helpers import tiny_config

pytestmark = pytest.mark.slow

AUTO = Layout(1, 4, "auto")


def recipe_of(changes=None):
    setup = Setup(tiny_config(changes))
    return setup.recipe(setup.solve())


class Gpu:
    """Records which paths are compiled and timed, and makes `quickest` win."""

    def __init__(self, monkeypatch, cache):
        self.compiled, self.timed, self.quickest = [], [], "cudnn"
        compile_, views_per_second = devices.Devices.compile, path_timing.views_per_second

        def noted(cards, *arguments, backend=None, **options):
            self.compiled += [backend.name] if backend else []
            return compile_(cards, *arguments, backend=backend, **options)

        def rigged(updater):
            self.timed.append(updater.layout.conv)
            return views_per_second(updater) * (1e6 if updater.layout.conv == self.quickest else 1)

        monkeypatch.setenv("JAX_PRIVACY_CACHE", str(cache))
        monkeypatch.setattr(devices, "platform", lambda: "gpu")
        monkeypatch.setattr(devices, "compiler_options", devices.cpu_options)
        monkeypatch.setattr(devices.Devices, "compile", noted)
        monkeypatch.setattr(path_timing, "views_per_second", rigged)

    def choice(self, changes=None, requested=AUTO):
        self.compiled.clear()
        self.timed.clear()
        return path_timing.choose(recipe_of(changes), requested, 0)[0].layout.conv


@pytest.fixture
def gpu(monkeypatch, tmp_path):
    return Gpu(monkeypatch, tmp_path)


def replace_convolution(monkeypatch, path, convolve):
    monkeypatch.setitem(BACKENDS, path, dataclasses.replace(BACKENDS[path], convolve=convolve))


def refused(*_):
    raise jax.errors.JaxRuntimeError("INTERNAL: no algorithm worked\nand much more")


def with_filter_gradient(change):
    """A convolution that is right in all but its filters' gradient."""

    @jax.custom_vjp
    def filters(w):
        return w

    filters.defvjp(lambda w: (w, None), lambda _, dw: (change(dw),))
    return lambda x, w, *geometry: reference.convolve(x, filters(w), *geometry)


@jax.custom_batching.custom_vmap
def from_the_next_record(dw):
    return dw


from_the_next_record.def_vmap(lambda size, mapped, dw: (jnp.roll(dw, -1, axis=0), True))


@pytest.mark.parametrize("quickest", ["cudnn", "patches"])
def test_the_quickest_wins_and_is_remembered(gpu, quickest, capsys):
    gpu.quickest = quickest
    assert gpu.choice(requested=Layout(1, 0, "auto")) == quickest
    assert (gpu.timed, gpu.compiled) == (["cudnn", "patches"], ["cudnn", "patches", "xla"])
    assert "Warning" not in capsys.readouterr().err
    assert gpu.choice(requested=Layout(1, 0, "auto")) == quickest
    assert (gpu.timed, gpu.compiled) == ([], [quickest])


def test_another_precision_or_a_damaged_memo_is_timed_afresh(gpu, tmp_path):
    gpu.choice()
    gpu.choice({"training.precision": "bfloat16"})
    assert gpu.timed
    for memo in (tmp_path / "paths").iterdir():
        memo.write_text("{")
    gpu.quickest = "patches"
    assert gpu.choice() == "patches"


def test_nothing_is_timed_where_no_filter_is_trained(gpu):
    assert gpu.choice({"model.trainable": "head"}) == "cudnn"
    assert gpu.timed == []


def test_a_rival_that_does_not_fit_is_not_run(gpu, monkeypatch):
    estimate = memory.estimate

    def hungry(updater):
        found = estimate(updater)
        return found if found.layout.conv == "cudnn" else dataclasses.replace(found, working=1e18)

    monkeypatch.setattr(memory, "estimate", hungry)
    assert (gpu.choice(), gpu.timed) == ("cudnn", [])


@pytest.mark.parametrize(("failing", "other"), [("cudnn", "patches"), ("patches", "cudnn")])
def test_a_path_that_fails_is_skipped_and_tried_again_next_time(
    gpu, failing, other, monkeypatch, capsys
):
    gpu.quickest = failing
    with monkeypatch.context() as patch:
        replace_convolution(patch, failing, refused)
        assert gpu.choice() == other
    assert f"Skipping the {failing} path, which failed on this device: INTERNAL: no " in (
        capsys.readouterr().err
    )
    assert gpu.choice() == failing


def test_a_remembered_path_that_now_fails_is_skipped(gpu, monkeypatch):
    assert gpu.choice() == "cudnn"
    replace_convolution(monkeypatch, "cudnn", refused)
    assert gpu.choice() == "patches"


@pytest.mark.parametrize(
    "fault",
    [lambda dw: dw[::-1], lambda dw: dw * jnp.nan, from_the_next_record],
    ids=["mirrored", "not a number", "another record's"],
)
def test_a_winner_with_wrong_gradients_is_dropped(gpu, fault, monkeypatch, capsys):
    replace_convolution(monkeypatch, "cudnn", with_filter_gradient(fault))
    assert gpu.choice() == "patches"
    assert "differs from the reference" in capsys.readouterr().err


def test_if_every_path_fails_the_reference_itself_trains(gpu, monkeypatch):
    replace_convolution(monkeypatch, "cudnn", refused)
    replace_convolution(monkeypatch, "patches", with_filter_gradient(jnp.zeros_like))
    assert gpu.choice() == "xla"


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_the_check_allows_for_rounding_but_not_for_one_wrong_layer(precision, monkeypatch):
    changes = {"model.name": "wrn", "model.depth": 16, "training.precision": precision}
    recipe, layout = recipe_of(changes), Layout(1, 3, "cudnn")
    expected = Reference(recipe, layout)
    assert expected.difference(Updater(recipe, layout)).wrong == []

    def wrong_in_the_first_layer(x, *rest):
        faulty = with_filter_gradient(lambda dw: dw.swapaxes(0, 1))
        return (faulty if x.shape[-1] == 1 else CUDNN.convolve)(x, *rest)

    replace_convolution(monkeypatch, "cudnn", wrong_in_the_first_layer)
    assert "wide_res_net/First_conv/w" in expected.difference(Updater(recipe, layout)).wrong


def test_a_run_without_clipping_gets_the_quick_path_too(gpu, capsys):
    assert gpu.choice({"privacy.mode": "none"}) == "cudnn"
    assert "Warning" not in capsys.readouterr().err
