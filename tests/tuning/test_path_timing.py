"""`conv=auto` on an accelerator, with the CPU playing one."""

import dataclasses

import jax
import jax.numpy as jnp
import pytest

from jax_privacy.core.updater import Updater
from jax_privacy.errors import RunError
from jax_privacy.models.kernels import BACKENDS, CUDNN, filter_gradients, reference
from jax_privacy.runtime import devices
from jax_privacy.training.layout import Layout
from jax_privacy.tuning import layer_timing, memory, path_timing
from jax_privacy.tuning.agreement import Reference
from tests import helpers
from tests.helpers import tiny_config

pytestmark = pytest.mark.slow

AUTO = Layout(1, 4, "auto")


def recipe_of(changes=None):
    stage = helpers.planned(tiny_config(changes))
    return stage.recipe


class Accelerator:
    """Records which paths are compiled and what is timed, and makes `quickest` win."""

    def __init__(self, platform, monkeypatch, cache):
        self.compiled, self.timed, self.quickest = [], [], "grouped"
        compile_, views_per_second = devices.Devices.compile, path_timing.views_per_second
        seconds = layer_timing._seconds

        def noted(cards, *arguments, backend=None, **options):
            self.compiled += [backend.name] if backend else []
            return compile_(cards, *arguments, backend=backend, **options)

        def rigged_step(updater):
            self.timed.append(updater.layout.conv)
            return views_per_second(updater) * (1e6 if updater.layout.conv == self.quickest else 1)

        def rigged_layer(layer, method, room):
            self.timed.append(method)
            return seconds(layer, method, room) / (1e6 if method == self.quickest else 1)

        monkeypatch.setenv("JAX_PRIVACY_CACHE", str(cache))
        monkeypatch.setattr(devices, "platform", lambda: platform)
        monkeypatch.setattr(devices, "compiler_options", devices.cpu_options)
        monkeypatch.setattr(devices.Devices, "compile", noted)
        monkeypatch.setattr(path_timing, "views_per_second", rigged_step)
        monkeypatch.setattr(layer_timing, "_seconds", rigged_layer)

    def choice(self, changes=None, requested=AUTO):
        """The path, and then each method that is not its layer's default."""
        self.compiled.clear()
        self.timed.clear()
        layout = path_timing.choose(recipe_of(changes), requested, 0)[0].layout
        return ", ".join([layout.conv, *layout.methods.values()])


@pytest.fixture
def gpu(monkeypatch, tmp_path):
    return Accelerator("gpu", monkeypatch, tmp_path)


@pytest.fixture
def tpu(monkeypatch, tmp_path):
    return Accelerator("tpu", monkeypatch, tmp_path)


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


def wrong_in_row(row):
    @jax.custom_batching.custom_vmap
    def spoiled(dw):
        return dw

    spoiled.def_vmap(lambda size, mapped, dw: (dw.at[row].multiply(-1), True))
    return spoiled


@pytest.mark.parametrize(
    ("quickest", "choice"), [("grouped", "cudnn"), ("product", "cudnn, product, product")]
)
def test_each_layers_quickest_method_wins_and_is_remembered(gpu, quickest, choice, capsys):
    gpu.quickest = quickest
    assert gpu.choice({"training.batch_size": 2}, Layout(1, 0, "auto")) == choice
    assert (gpu.timed, gpu.compiled) == (["grouped", "product"] * 2, ["cudnn"])
    assert "Warning" not in capsys.readouterr().err
    assert gpu.choice({"training.batch_size": 2}, Layout(1, 0, "auto")) == choice
    assert (gpu.timed, gpu.compiled) == ([], ["cudnn"])


def test_the_winners_are_what_the_step_runs(gpu, monkeypatch):
    gpu.quickest = "product"
    updater, _ = path_timing.choose(recipe_of(), AUTO, 0)
    monkeypatch.setitem(filter_gradients.METHODS, "grouped", refused)
    Updater(updater.recipe, updater.layout).compile()
    with pytest.raises(jax.errors.JaxRuntimeError):
        Updater(updater.recipe, dataclasses.replace(updater.layout, methods={})).compile()


def test_a_wide_layer_has_three_candidates_and_is_tiled_where_none_is_timed(gpu, monkeypatch):
    recipe = recipe_of({"model.name": "wrn", "model.width": 3})
    layers = layer_timing.trained_layers(recipe, Layout(1, 4, "cudnn"))
    assert (str(layers[0].geometry), layers[0].records) == ("3×3, 192 to 192 channels at 4×4", 4)
    assert list(layer_timing.timings(layers[0], 1e12)) == ["tiled", "product", "grouped"]
    monkeypatch.setattr(layer_timing, "_MOST_SECONDS", 0)
    assert (gpu.choice(), gpu.timed) == ("cudnn", [])


def test_a_rival_must_win_by_more_than_timings_vary():
    assert layer_timing.quickest({"tiled": 1.0, "product": 0.97}) == "tiled"
    assert layer_timing.quickest({"tiled": 1.0, "product": 0.9}) == "product"
    assert layer_timing.quickest({"tiled": "refused", "product": 9.0}) == "product"
    assert layer_timing.quickest({"tiled": "refused"}) is None


def test_another_precision_size_or_cudnn_or_a_damaged_memo_is_timed_afresh(
    gpu, tmp_path, monkeypatch
):
    gpu.choice()
    gpu.choice({"training.precision": "bfloat16"})
    assert gpu.timed
    gpu.choice(requested=Layout(1, 3, "auto"))
    assert gpu.timed
    with monkeypatch.context() as patch:
        patch.setattr(devices, "library_versions", lambda: ["cuDNN 91400"])
        gpu.choice()
        assert gpu.timed
    for memo in (tmp_path / "paths").iterdir():
        memo.write_text("{")
    gpu.quickest = "product"
    assert gpu.choice() == "cudnn, product, product"


def test_nothing_is_timed_where_no_filter_is_trained(gpu):
    assert gpu.choice({"model.trainable": "head"}) == "cudnn"
    assert gpu.timed == []


def test_a_method_that_fails_leaves_the_layer_to_another(gpu, monkeypatch):
    monkeypatch.setitem(filter_gradients.METHODS, "product", refused)
    gpu.quickest = "product"
    assert gpu.choice() == "cudnn"


def test_a_winning_method_with_wrong_gradients_is_dropped_and_not_remembered(
    gpu, monkeypatch, capsys
):
    gpu.quickest = "product"
    with monkeypatch.context() as patch:
        patch.setitem(filter_gradients.METHODS, "product", lambda *x: -filter_gradients.product(*x))
        assert gpu.choice() == "cudnn"
    assert "Skipping the timed cudnn path" in capsys.readouterr().err
    assert (gpu.choice(), len(gpu.timed)) == ("cudnn, product, product", 4)


def test_a_path_that_fails_is_skipped_and_tried_again_next_time(gpu, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        replace_convolution(patch, "cudnn", refused)
        assert gpu.choice() == "xla"
    assert "Skipping the cudnn path, which failed on this device: INTERNAL: no " in (
        capsys.readouterr().err
    )
    assert gpu.choice() == "cudnn"


FAULTS = {
    "mirrored": lambda dw: dw[::-1],
    "not a number": lambda dw: dw * jnp.nan,
    "another record's": from_the_next_record,
    **{f"in row {row}": wrong_in_row(row) for row in (0, 2, 3, 6)},
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_remembered_path_with_wrong_gradients_is_dropped(gpu, fault, monkeypatch, capsys):
    seven = Layout(1, 7, "auto")
    assert gpu.choice(requested=seven) == "cudnn"
    replace_convolution(monkeypatch, "cudnn", with_filter_gradient(FAULTS[fault]))
    assert (gpu.choice(requested=seven), gpu.timed) == ("xla", [])
    assert "differs from the reference" in capsys.readouterr().err
    gpu.choice(requested=seven)
    assert gpu.timed, "after a failure, the winners are forgotten"


def test_a_path_that_is_asked_for_is_checked_but_not_timed(gpu, monkeypatch):
    given = Layout(1, 4, "cudnn")
    assert (gpu.choice(requested=given), gpu.timed) == ("cudnn", [])
    replace_convolution(monkeypatch, "cudnn", with_filter_gradient(wrong_in_row(-1)))
    with pytest.raises(RunError, match=r"training.conv is 'cudnn', but its gradient .* differs"):
        gpu.choice(requested=given)


@pytest.mark.parametrize("quickest", ["xla", "patches"])
def test_on_a_tpu_the_quickest_path_wins_and_is_remembered(tpu, quickest):
    tpu.quickest = quickest
    assert tpu.choice() == quickest
    assert (tpu.timed, tpu.compiled) == (["xla", "patches"], ["xla", "patches"])
    assert tpu.choice() == quickest
    assert (tpu.timed, tpu.compiled) == ([], [quickest])


def test_a_rival_that_does_not_fit_is_not_run(tpu, monkeypatch):
    estimate = memory.estimate

    def hungry(updater):
        found = estimate(updater)
        return found if found.layout.conv == "xla" else dataclasses.replace(found, working=1e18)

    monkeypatch.setattr(memory, "estimate", hungry)
    assert (tpu.choice(), tpu.timed) == ("xla", [])


@pytest.mark.parametrize("fault", [refused, with_filter_gradient(jnp.zeros_like)])
def test_a_remembered_path_that_now_fails_is_skipped(tpu, fault, monkeypatch):
    tpu.quickest = "patches"
    assert tpu.choice() == "patches"
    replace_convolution(monkeypatch, "patches", fault)
    assert tpu.choice() == "xla"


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
