"""How much memory an update needs, and how much there is.

On an accelerator both are for one device. On a CPU they are for the whole process, less what it
took when idle, since its devices share the host's memory.
"""

import contextlib
import ctypes
import dataclasses
import gc
import math
from pathlib import Path
from typing import Any

import jax
import psutil

from jax_privacy.core.recipe import Recipe, State
from jax_privacy.core.trainer import CALLS_IN_MEMORY
from jax_privacy.core.updater import Updater
from jax_privacy.data.batch import Batch
from jax_privacy.models.model import Weights
from jax_privacy.runtime import devices, traffic
from jax_privacy.runtime.gpu_pool import GB
from jax_privacy.training.layout import Layout

# Fragmentation and libraries' workspaces take the rest.
USABLE_SHARE = 0.9
# What a CPU run gains after the step is compiled: the other programs, Orbax and threads.
_LATER_OVERHEAD = 200 * 2**20
# With fewer trainable weights, an update frees too little to be worth the time of handing it back.
_MANY_WEIGHTS = 10_000_000
_IDLE = psutil.Process().memory_info().rss


@dataclasses.dataclass(frozen=True)
class Estimate:
    """Bytes. Evaluation is covered: it takes no more views at once, and keeps none of them."""

    layout: Layout
    overhead: int
    state: int
    working: float

    @property
    def total(self) -> float:
        return self.overhead + self.state + self.working

    def __str__(self) -> str:
        runtime = f", {gigabytes(self.overhead)} for the data and runtime" if self.overhead else ""
        return (
            f"{gigabytes(self.total)} ({gigabytes(self.state)} for weights, optimiser and noise, "
            f"{gigabytes(self.working)} for a step{runtime})"
        )


def gigabytes(count: float) -> str:
    return f"{math.ceil(count / GB * 100) / 100:.2f} GB" if count < math.inf else "too much"


def size_of(tree: Any) -> int:
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(tree))


def state_bytes(recipe: Recipe, device_count: int) -> int:
    """The weights, their average and the optimiser's state, the running sum and the noise."""
    per_device = size_of(recipe.state_shapes) + 2 * size_of(recipe.state_shapes.weights)
    on_the_host = bytes_of_noise(recipe) * devices.on_cpu()
    return per_device * sharing(device_count) + on_the_host


def sharing(device_count: int) -> int:
    """How many devices draw on the same memory."""
    return device_count if devices.on_cpu() else 1


def estimate(updater: Updater) -> Estimate:
    """Compiles the updater's step, and reads XLA's analysis of it."""
    recipe, layout = updater.recipe, updater.layout
    try:
        temporary = updater.step.memory_analysis().temp_size_in_bytes
        if devices.platform() == "gpu":
            temporary += traffic.uncounted_scratch(updater.step.as_text())
    except Exception as error:  # Tuning a kernel can itself run out of memory.
        if not devices.is_out_of_memory(error):
            raise
        temporary = math.inf
    inputs = CALLS_IN_MEMORY * layout.records_per_call * size_of(recipe.record)
    applying = 2 * size_of(recipe.state_shapes.weights)
    working = (max(temporary, applying) + inputs) * sharing(layout.devices)
    return Estimate(layout, overhead(), state_bytes(recipe, layout.devices), working)


def guess_for_record(recipe: Recipe, layout: Layout) -> int:
    """Without compiling: what the backward pass is handed, and the gradient with a copy of it.

    It errs high, since XLA recomputes many of those values instead of keeping them.
    """

    def saved(state: State, record: Batch) -> Any:
        def loss(weights: Weights) -> jax.Array:
            return recipe.objective.loss({**state.frozen, **weights}, record, layout)

        return jax.vjp(loss, state.weights)[1]

    kept = size_of(jax.eval_shape(saved, recipe.state_shapes, recipe.record))
    return kept + 2 * size_of(recipe.state_shapes.weights)


def activations_of_record(recipe: Recipe, layout: Layout) -> int:
    """What one more record adds to the values that a batched backward pass is handed.

    Frozen layers count as well, since their activations pass through memory too.
    """

    def saved(state: State, batch: Batch) -> Any:
        def losses(weights: Weights) -> jax.Array:
            return recipe.objective.batched_losses(weights, batch, layout)

        return jax.vjp(losses, state.last)[1]

    def size(count: int) -> int:
        batch = jax.tree.map(lambda x: x.update(shape=(count, *x.shape)), recipe.record)
        return size_of(jax.eval_shape(saved, recipe.state_shapes, batch))

    return max(size(3) - size(2), 1)


def overhead() -> int:
    if not devices.on_cpu():
        return 0
    release_unused()
    return max(int(psutil.Process().memory_info().rss - _IDLE), 0) + _LATER_OVERHEAD


def release_unused() -> None:
    """Hands back the hundreds of megabytes that glibc keeps after a compilation."""
    gc.collect()
    with contextlib.suppress(AttributeError, OSError):
        ctypes.CDLL(None).malloc_trim(0)


def release_after_update(recipe: Recipe) -> None:
    """Hands back what a large model's update has freed, lest it add to the next step's peak."""
    if devices.on_cpu() and recipe.noise_size >= _MANY_WEIGHTS:
        release_unused()


def available(limit_gb: float) -> float:
    """The limit if one is set, but never more than is free."""
    if devices.on_cpu():
        free = min(psutil.virtual_memory().available, _free_in_container())
        room = overhead() + USABLE_SHARE * free
    else:
        statistics = [device.memory_stats() or {} for device in jax.local_devices()]
        free = min(s.get("bytes_limit", math.inf) - s.get("bytes_in_use", 0) for s in statistics)
        room = USABLE_SHARE * free
    return float(min(room, limit_gb * GB or math.inf))


def _free_in_container(root: Path = Path("/sys/fs/cgroup"), own: str | None = None) -> float:
    """The tightest limit of this process's control groups, which Docker and Slurm both use."""
    free = math.inf
    with contextlib.suppress(OSError):
        lines = (own or Path("/proc/self/cgroup").read_text()).splitlines()
        for _, controllers, place in (line.split(":", 2) for line in lines):
            if controllers not in ("", "memory"):
                continue
            limit, used = (
                ("memory.limit_in_bytes", "total_rss") if controllers else ("memory.max", "anon")
            )
            for group in (Path(place), *Path(place).parents):
                folder = root / controllers / group.relative_to("/")
                with contextlib.suppress(OSError, ValueError, KeyError):
                    usage = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                    free = min(free, int((folder / limit).read_text()) - int(usage[used]))
    return free


def bytes_of_noise(recipe: Recipe) -> int:
    """On the host, for correlated noise: the earlier updates', the new one and a product."""
    return 8 * recipe.noise_size * (recipe.plan.bands + 1) if recipe.plan.bands > 1 else 0
