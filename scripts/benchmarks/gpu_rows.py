"""The rows of scripts/gpu_check. Each yields lines, which are a name and its figures."""

import contextlib
import copy
import dataclasses
import functools
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import ours
import protocol
import safetensors.numpy
import stretch
from ml_collections import ConfigDict

import jax_privacy
from jax_privacy.core.updater import Updater
from jax_privacy.models.kernels import CUDNN, XLA
from jax_privacy.runtime import devices
from jax_privacy.settings import override
from jax_privacy.stages.data import Asked
from jax_privacy.stages.planned import Planned
from jax_privacy.training.layout import Layout
from jax_privacy.tuning import layer_timing, made_up, memory, path_timing, size_search
from jax_privacy.tuning.agreement import Reference
from jax_privacy.tuning.memo import Memo

MAIN_WORKLOAD = "wrn-16-4-k16"
# Of the clipped sum's length. Rounding flips some ReLUs, so the error is about its square root.
TOLERANCES = {"float32": 0.02, "bfloat16": 0.25}
# Of the weights' length. cuDNN may add in another order each time, so it is not zero.
RESUME_TOLERANCE = 0.01


@dataclasses.dataclass(frozen=True)
class Job:
    """What every row is given."""

    config: ConfigDict
    folder: Path
    seconds: float
    limit_gb: float
    is_main: bool

    @classmethod
    def prepared(cls, workload, folder, seconds, limit_gb):
        if is_main := workload == MAIN_WORKLOAD:
            config = stretch.eps1_config(folder)
        else:
            config = ours.config_for(protocol.WORKLOADS[workload], folder)
        config.data.public, config.training.precision = True, "bfloat16"
        return cls(config, Path(folder), seconds, limit_gb, is_main)

    def changed(self, changes):
        config = copy.deepcopy(self.config)
        override(config, changes)
        return config

    def opened(self, precision="bfloat16"):
        """The recipe, and the gate to train through."""
        stage = Planned.of(Asked(self.changed({"training.precision": precision})))
        return stage.recipe, stage.network.data.gate.opened(stage.plan)


def run(row, job):
    devices.start_for_training(0)
    if row == next(iter(ROWS)):
        found = {
            "devices": devices.describe(jax.local_device_count()),
            "libraries": ", ".join(devices.library_versions()),
        }
        yield "hardware", found | failure_if(devices.gpu_is_left_idle(), "JAX leaves the GPU idle")
    # All rows but one are compiled alike, and quickly. That one shows what XLA's tuning adds.
    with contextlib.nullcontext() if row == "tuned" else devices.compiling_quickly():
        for name, figures in ROWS[row](job):
            yield name or row, figures


def failure_if(is_wrong, reason):
    return {"failure": reason} if is_wrong else {}


def usual_layout(conv=None):
    """With nothing timed. A CPU checks the GPU's path too, in steps small enough to finish."""
    conv = conv or (XLA.name if devices.platform() == "tpu" else CUDNN.name)
    return Layout(0, 3 if devices.on_cpu() else 0, conv)


def training(job, precision, conv=None):
    """The real trainer at its real step size, and then its step against the CPU's reference."""
    recipe, gate = job.opened(precision)
    requested, started = usual_layout(conv), time.monotonic()
    updater, needed = size_search.search(recipe, requested, path_timing.room_under(0))
    yield "", timed(job, updater, needed, gate, started)
    reference = Reference(recipe, updater.layout)
    error, wrong = reference.difference(updater)
    if precision == "float32" and not devices.on_cpu():
        # Accelerators round float32 products to ten bits or fewer, which could hide a fault.
        with jax.default_matmul_precision("highest"):
            error = reference.difference(Updater(recipe, Layout(1, 3, requested.conv))).relative
    differs = wrong or not error < TOLERANCES[precision]
    yield "", {"difference_from_the_cpu": f"{error:.1e}"} | failure_if(differs, "it differs")


def tuned(job):
    """As `train` does it. That fills the caches, so the real run then starts at once."""
    (recipe, gate), started = job.opened(), time.monotonic()
    updater, needed = path_timing.choose(recipe, Layout(0, 0, "auto"), 0)
    yield "", timed(job, updater, needed, gate, started)


def timed(job, updater, needed, gate, started):
    recipe = updater.recipe
    updater.compile()
    seconds_to_start = time.monotonic() - started
    with gate.trainer(updater, made_up.state(recipe)) as trainer:
        rate = stretch.views_per_second(trainer, job.seconds)
    views = recipe.plan.examples * recipe.views_per_record
    return {
        "views_per_second": rate,
        "projected_minutes": views / rate / 60 if job.is_main else None,
        "layout": str(trainer.updater.layout),
        "seconds_to_start": seconds_to_start,
        "estimate_gb": needed.total / memory.GB,
        "peak_gb": peak_bytes() / memory.GB or None,
    }


def layers(job):
    """Each method's time for each shape of layer. The winners are remembered for `conv=auto`."""
    (recipe, _), room, memo = job.opened(), path_timing.room_under(0), Memo()
    layout = size_search.first_guess(recipe, usual_layout(CUDNN.name), room)
    for layer in layer_timing.trained_layers(recipe, layout):
        found = layer_timing.timings(layer, room)
        if winner := layer_timing.quickest(found):
            memo.note(layer.facts, winner)
            memo.save()
        figures = {f"{k}_ms": 1e3 * x if isinstance(x, float) else x for k, x in found.items()}
        verdict = {"winner": winner} if winner else {"failure": "no method works"}
        yield f"layer {layer.geometry}", figures | verdict


class InterruptedRunError(Exception):
    pass


def resume(job):
    """A whole run of three updates, against one that is stopped after two and resumed."""
    changes = {"training.steps": 3, "training.eval_every": 2, "data.eval_split": "train[:200]"}
    config = job.changed({**changes, "privacy.seed": 0})

    def interrupt(_):
        raise InterruptedRunError

    def weights(name):
        jax_privacy.train(config, job.folder / name)
        found = safetensors.numpy.load_file(job.folder / name / "release" / "model.safetensors")
        return np.concatenate([found[key].ravel() for key in sorted(found)])

    with contextlib.suppress(InterruptedRunError):
        jax_privacy.train(config, job.folder / "stopped", callbacks=[interrupt])
    resumed, whole = weights("stopped"), weights("whole")
    error = float(np.linalg.norm(resumed - whole) / np.linalg.norm(whole))
    differs = failure_if(not error < RESUME_TOLERANCE, "the resumed run differs")
    yield "", {"difference_from_an_unbroken_run": f"{error:.1e}"} | differs


def baseline(job, per_record):
    """Plain JAX on XLA's convolution, at our step size and precision, with no clipping or noise."""
    recipe, _ = job.opened()
    layout = size_search.first_guess(recipe, usual_layout(XLA.name), path_timing.room_under(0))
    loss = functools.partial(recipe.objective.loss, layout=layout)

    def step(weights, batch):
        if not per_record:
            return jax.grad(lambda w: jax.vmap(loss, (None, 0))(w, batch).sum())(weights)
        gradients = jax.vmap(jax.grad(loss), (None, 0))(weights, batch)
        return jax.tree.map(lambda x: jnp.sum(x * x, axis=0), gradients)

    cards, size = devices.Devices(layout.devices), layout.per_device_batch_size
    inputs = made_up.state(recipe).weights, made_up.records(recipe, size)
    compiled, inputs = cards.compile(step, *inputs, backend=XLA), cards.replicate(inputs)
    jax.block_until_ready(compiled(*inputs))
    started = time.perf_counter()
    jax.block_until_ready([compiled(*inputs) for _ in range(3)])
    views = 3 * cards.count * size * recipe.views_per_record
    yield "", {"views_per_second": views / (time.perf_counter() - started), "records": size}


def under_a_limit(job):
    """One update in the layout that is chosen for a small memory limit."""
    recipe, gate = job.opened()
    room = path_timing.room_under(job.limit_gb)
    requested = path_timing.with_likeliest_path(Layout(0, 0, "auto"))
    updater, needed = size_search.search(recipe, requested, room)
    after_tuning = peak_bytes()  # Tuning kernels draws on the same pool.
    with gate.trainer(updater, made_up.state(recipe)) as trainer:
        trainer.update()
    peak = peak_bytes()
    figures = {
        "limit_gb": job.limit_gb,
        "layout": str(updater.layout),
        "estimate_gb": needed.total / memory.GB,
        "peak_gb": peak / memory.GB or None,
        "peak_while_compiling_gb": after_tuning / memory.GB or None,
    }
    is_over = peak > max(job.limit_gb * memory.GB, after_tuning)
    figures |= failure_if(is_over, "the peak was over the limit")
    yield "", figures | failure_if(trainer.updater is not updater, "the layout ran out of memory")


def peak_bytes():
    return (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use", 0)


ROWS = {
    "bfloat16": functools.partial(training, precision="bfloat16"),
    "float32": functools.partial(training, precision="float32"),
    "layers": layers,
    "resume": resume,
    "vmap_grad": functools.partial(baseline, per_record=True),
    "tuned": tuned,
    "not_private": functools.partial(baseline, per_record=False),
    "xla": functools.partial(training, precision="bfloat16", conv=XLA.name),
    "memory": under_a_limit,
}
