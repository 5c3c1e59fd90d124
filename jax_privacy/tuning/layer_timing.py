"""Timing the cudnn path's methods for filter gradients, one shape of layer at a time."""

import dataclasses
import functools
import time
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jax_privacy import console
from jax_privacy.core.recipe import Recipe
from jax_privacy.core.updater import total_shapes, way_to_accumulate
from jax_privacy.errors import first_line
from jax_privacy.models.kernels import CUDNN, Backend, filter_gradients
from jax_privacy.models.kernels.filter_gradients import Geometry
from jax_privacy.models.kernels.gpu import cudnn_with
from jax_privacy.runtime import devices
from jax_privacy.training.layout import Layout
from jax_privacy.tuning.memo import Memo

# No layer's timing starts after this. The heaviest go first, and a later run times the rest.
_MOST_SECONDS = 45
# A rival must save this share of the default's time, which is more than timings vary by.
_MARGIN = 0.05
# A method that needs more of the device's memory than this would make the whole step smaller.
_LARGEST_SHARE_OF_MEMORY = 0.25
_ROUNDS, _CALLS = 3, 4


class Layer(NamedTuple):
    """A shape of layer, as one step meets it."""

    geometry: Geometry
    records: int
    precision: str

    @property
    def facts(self) -> list[Any]:
        return [self.geometry.key, self.records, self.precision]

    @property
    def arrays(self) -> list[jax.ShapeDtypeStruct]:
        """Its input, and its output's gradient, on the first device."""
        place = jax.sharding.SingleDeviceSharding(devices.local()[0])
        return [
            jax.ShapeDtypeStruct((*x[:3], self.records, x[3]), self.precision, sharding=place)
            for x in (self.geometry.images, self.geometry.outputs)
        ]


def winners(recipe: Recipe, layout: Layout, room: float, memo: Memo) -> dict[str, str]:
    """`Layout.methods` for this step. What the memo lacks is timed, and noted in it."""
    try:
        layers = trained_layers(recipe, layout)
    except Exception:  # Compiling the step meets the same error, and reports it.
        return {}
    found = {layer: memo.recall(layer.facts) for layer in layers}
    untimed = [x for x in layers if found[x] not in filter_gradients.candidates(x.geometry)]
    if untimed:
        console.say(f"Timing {len(untimed)} shape(s) of layer, once for this device.")
    deadline = time.monotonic() + _MOST_SECONDS
    for layer in untimed:
        found[layer] = None
        if time.monotonic() < deadline and (best := quickest(timings(layer, room))):
            memo.note(layer.facts, best)
            found[layer] = best
    return {
        layer.geometry.key: method
        for layer, method in found.items()
        if method not in (None, filter_gradients.default_method(layer.geometry))
    }


def trained_layers(recipe: Recipe, layout: Layout) -> list[Layer]:
    """Each shape of convolution whose filters are trained, from the most arithmetic down."""
    met: list[Geometry] = []

    def noting(geometry: Geometry) -> str:
        met.append(geometry)
        return filter_gradients.default_method(geometry)

    class Noting(Layout):
        @property
        def backend(self) -> Backend:
            return cudnn_with(noting)

    size = layout.per_device_batch_size
    step = functools.partial(
        way_to_accumulate(recipe, layout), recipe, Noting(**dataclasses.asdict(layout))
    )
    batch = jax.tree.map(lambda x: x.update(shape=(size, *x.shape)), recipe.record)
    jax.eval_shape(step, total_shapes(recipe), recipe.state_shapes, batch)
    # A frozen layer's filter gradient is traced too, and then dropped by the compiler.
    trained = {like.shape[:3] for like in recipe.state_shapes.weights.values() if like.ndim == 4}
    views = size * min(layout.views_per_chunk or recipe.views_per_record, recipe.views_per_record)
    return [
        Layer(each, max(views // each.images[0], 1), recipe.objective.precision)
        for each in sorted({*met}, key=lambda x: (-met.count(x) * x.multiplications, x))
        if each.filters[:3] in trained
    ]


def timings(layer: Layer, room: float) -> dict[str, float | str]:
    """For each candidate, its seconds; or why it has none."""
    found: dict[str, float | str] = {}
    for method in filter_gradients.candidates(layer.geometry):
        try:
            found[method] = _seconds(layer, method, room)
        except Exception as error:  # A library may refuse a shape, and the others still count.
            found[method] = first_line(error)
    return found


def quickest(found: dict[str, float | str]) -> str | None:
    """The winner of `timings`, whose first entry is the default."""
    default = next(iter(found))
    seconds = {
        method: each * (1 - _MARGIN * (method == default))
        for method, each in found.items()
        if isinstance(each, float)
    }
    return min(seconds, key=seconds.__getitem__, default=None)


def compiled(layer: Layer, method: str) -> Any:
    """The method as a step uses it: the records lie beside the channels, and each is read twice."""

    def norms_and_sum(x: jax.Array, dy: jax.Array) -> tuple[jax.Array, jax.Array]:
        x, dy = jnp.moveaxis(x, 3, 0), jnp.moveaxis(dy, 3, 0)
        dw = filter_gradients.METHODS[method](layer.geometry, x, dy).astype(jnp.float32)
        return jnp.square(dw).sum(axis=(1, 2, 3, 4)), dw.sum(axis=0)

    with devices.compiling_quickly():
        options = devices.compiler_options(CUDNN, 1)
    return jax.jit(norms_and_sum).lower(*layer.arrays).compile(options)


def _seconds(layer: Layer, method: str, room: float) -> float:
    program = compiled(layer, method)
    if program.memory_analysis().temp_size_in_bytes > _LARGEST_SHARE_OF_MEMORY * room:
        raise MemoryError("it needs too much memory")
    arrays = [jnp.ones(like.shape, like.dtype, device=like.sharding) for like in layer.arrays]

    def one_round() -> float:
        started = time.perf_counter()
        jax.block_until_ready([program(*arrays) for _ in range(_CALLS)])
        return (time.perf_counter() - started) / _CALLS

    return min(one_round() for _ in range(_ROUNDS))
