"""Choosing a layout that fits in memory, with at most three compilations."""

import dataclasses
import math
from collections.abc import Callable

import jax
import numpy as np

from jax_privacy.core.recipe import Recipe
from jax_privacy.core.updater import Updater
from jax_privacy.errors import UserError
from jax_privacy.runtime import devices
from jax_privacy.training.layout import Layout
from jax_privacy.tuning import memory
from jax_privacy.tuning.memory import Estimate, gigabytes

MOST_COMPILATIONS = 3
_STEPS_PER_CALL_ON_CPU = 32
# A CPU is quickest when a step's activations and per-record gradients stay near its caches.
_PIXELS_PER_CPU_STEP = 16_384
_GRADIENT_BYTES_PER_CPU_STEP = 48 * 2**20
_UNCLIPPED_ACTIVATION_BYTES_PER_CPU_STEP = 128 * 2**20
_HEAD_BYTES_PER_CPU_STEP = 2**20
# For a head whose step is two matrix products. Larger blocks cost page faults at every read.
_FEATURE_BYTES_PER_CPU_STEP = 8 * 2**20
_MOST_RECORDS_PER_CPU_STEP = 64
# More views than this in a step make an accelerator no quicker.
_MOST_VIEWS_PER_STEP = 2048
# A step must grow by this factor to repay the time that an accelerator takes to compile it.
_WORTH_A_COMPILATION = 1.1


def search(
    recipe: Recipe,
    requested: Layout,
    room: float,
    measure: Callable[[Updater], Estimate] = memory.estimate,
) -> tuple[Updater, Estimate]:
    """In `requested`, 0 devices and a per-device size of 0 are to be chosen."""
    searching = _Search(recipe, requested, room, measure)
    first = searching.attempt(searching.first_layout())
    if first.total > room:
        if requested.per_device_batch_size > 1:
            raise searching.refusal_of_size(first)
        searching.shrink()
    elif not requested.per_device_batch_size and not devices.on_cpu():
        searching.grow()
    assert searching.best is not None
    return searching.best


def first_guess(recipe: Recipe, requested: Layout, room: float) -> Layout:
    """The layout that `search` compiles first, which on a large card is also its last."""
    return _Search(recipe, requested, room, memory.estimate).first_layout()


@dataclasses.dataclass
class _Search:
    recipe: Recipe
    requested: Layout
    room: float
    measure: Callable[[Updater], Estimate]
    tried: list[Estimate] = dataclasses.field(default_factory=list)
    best: tuple[Updater, Estimate] | None = None

    def attempt(self, layout: Layout) -> Estimate:
        updater = Updater(self.recipe, layout)
        self.tried.append(found := self.measure(updater))
        if found.total <= self.room:
            self.best = updater, found
        return found

    def first_layout(self) -> Layout:
        count = self.requested.devices or len(devices.local())
        # Each CPU device holds its own state, so a tight limit is better spent on fewer.
        while self._can_drop_devices(count) and self._state(count) > self.room / 3:
            count -= 1
        size = self.requested.per_device_batch_size
        if not size:
            most = self._quickest_on_cpu() if devices.on_cpu() else self._guessed_size(count)
            size = self._least_padded(most, count)
        # XLA's own CPU convolution is many times slower inside a loop.
        loops = devices.on_cpu() and not self.requested.backend.uses_xla_convolution
        loops &= not self.recipe.has_outer_product_gradients
        # Steps that no batch would fill are only padding for the host to write.
        largest = self._drawn_sizes(4).max() * max([1, *(x for _, x in self.recipe.plan.schedule)])
        filled = math.ceil(largest / (size * count * jax.process_count()))
        return dataclasses.replace(
            self.requested,
            devices=count,
            per_device_batch_size=size,
            steps_per_call=min(_STEPS_PER_CALL_ON_CPU, filled) if loops else 1,
        )

    def grow(self) -> None:
        while len(self.tried) < MOST_COMPILATIONS and self.best:
            layout = self.best[1].layout
            size = self._least_padded(self._capped(self._predicted_size()), layout.devices)
            if size <= _WORTH_A_COMPILATION * layout.per_device_batch_size:
                return
            self.attempt(dataclasses.replace(layout, per_device_batch_size=size))

    def shrink(self) -> None:
        while self.best is None:
            smaller = self._smaller(self.tried[-1])
            if smaller is None or len(self.tried) == MOST_COMPILATIONS:
                raise self._nothing_fits(self.tried[-1], is_smallest=smaller is None)
            self.attempt(smaller)

    def refusal_of_size(self, asked: Estimate) -> UserError:
        size = asked.layout.per_device_batch_size
        self.attempt(dataclasses.replace(asked.layout, per_device_batch_size=1))
        if self.best and (guess := min(self._predicted_size(), size - 1)) > 1:
            found = self.attempt(dataclasses.replace(asked.layout, per_device_batch_size=guess))
            largest = guess if found.total <= self.room else min(self._predicted_size(), guess - 1)
        else:
            largest = 1 if self.best else 0
        fix = f"The largest that fits is {max(largest, 1)}" if self.best else "Not even 1 fits"
        return UserError(
            f"training.per_device_batch_size is {size}, which needs {asked}, but there is "
            f"{gigabytes(self.room)}. {fix}; set it to 0 to have a layout chosen."
        )

    def _smaller(self, last: Estimate) -> Layout | None:
        layout, views = last.layout, self.recipe.views_per_record
        # The last try aims lower, since no other can follow it.
        caution = 0.95 if len(self.tried) < MOST_COMPILATIONS - 1 else 0.6
        per_record = last.working / memory.sharing(layout.devices) / layout.per_device_batch_size
        for count in range(layout.devices, 0, -1):
            spare = (self.room - last.overhead - self._state(count)) / memory.sharing(count)
            size = int(caution * spare / per_record) if spare > 0 else 0
            if size >= 1 and (count < layout.devices or size < layout.per_device_batch_size):
                size = self._least_padded(min(size, layout.per_device_batch_size), count)
                return dataclasses.replace(layout, devices=count, per_device_batch_size=size)
            if not self._can_drop_devices(count):
                break
        # However few views are taken at once, a step holds the record's gradient and a copy of it.
        floor = 2 * memory.size_of(self.recipe.state_shapes.weights)
        share = max(spare - floor, 0) / max(per_record - floor, 1)
        chunk = layout.views_per_chunk or views
        if layout.remat or share < 0.15 or caution < 0.9:
            chunk = max(min(int(chunk * share * caution), chunk - 1), 1)
            chunk = math.ceil(views / math.ceil(views / chunk))
        smaller = dataclasses.replace(
            layout,
            devices=count,
            per_device_batch_size=1,
            remat=True,
            views_per_chunk=chunk if chunk < views else 0,
        )
        return None if smaller == layout else smaller

    def _guessed_size(self, device_count: int) -> int:
        """A size that is likely to fit, so that on a large card one compilation is enough."""
        spare = self.room - self._state(device_count)
        return self._capped(int(spare / memory.guess_for_record(self.recipe, self.requested)))

    def _capped(self, size: int) -> int:
        return max(min(size, _MOST_VIEWS_PER_STEP // self.recipe.views_per_record), 1)

    def _predicted_size(self) -> int:
        """The largest size that fits, along the line through the first and the latest try."""
        points = [(each.layout.per_device_batch_size, each.working) for each in self.tried]
        points = [point for point in points if point[1] < math.inf]
        low, at_low = min(points)
        high, at_high = points[-1] if points[-1] > min(points) else max(points)
        slope = (at_high - at_low) / (high - low) if at_high > at_low else at_low / low
        spare = self.room - self.tried[-1].overhead - self.tried[-1].state
        size = low + math.floor(min((spare - at_low) / slope, 1e9))
        failed = [
            each.layout.per_device_batch_size for each in self.tried if each.working == math.inf
        ]
        return min([size, *(each // 2 for each in failed)])

    def _least_padded(self, most: int, device_count: int) -> int:
        """The size that wastes least, over the batch sizes that Poisson sampling will draw."""
        drawn, sizes = self._drawn_sizes(2), np.arange(1, most + 1)
        steps = np.ceil(drawn[:, None] / (sizes * device_count * jax.process_count())).mean(axis=0)
        # Each step also has a fixed cost, taken here as a quarter of the largest.
        return int(sizes[np.argmin(steps * (sizes + most / 4))])

    def _drawn_sizes(self, deviations: float) -> np.ndarray:
        plan = self.recipe.plan
        spread = deviations * math.sqrt(plan.batch_size * (1 - plan.sampling_rate))
        return np.asarray(np.maximum(plan.batch_size + spread * np.linspace(-1, 1, 41), 1))

    def _quickest_on_cpu(self) -> int:
        if self.recipe.has_outer_product_gradients:
            return self._capped(_FEATURE_BYTES_PER_CPU_STEP // (4 * self.recipe.record.inputs.size))
        if self.recipe.is_unclipped:
            activations = memory.activations_of_record(self.recipe, self.requested)
            return self._capped(_UNCLIPPED_ACTIVATION_BYTES_PER_CPU_STEP // activations)
        pixels = math.prod(self.recipe.objective.model.input_shape[:-1])
        by_activations = _PIXELS_PER_CPU_STEP // (pixels * self.recipe.views_per_record)
        by_gradients = _GRADIENT_BYTES_PER_CPU_STEP // (4 * self.recipe.trainable_size)
        if self.recipe.record.inputs.dtype != np.uint8:  # Cached features: the gradient is all.
            by_gradients = _HEAD_BYTES_PER_CPU_STEP // (4 * self.recipe.trainable_size)
        return max(min(by_activations, by_gradients, _MOST_RECORDS_PER_CPU_STEP), 1)

    def _can_drop_devices(self, count: int) -> bool:
        alone = devices.on_cpu() and jax.process_count() == 1
        return alone and not self.requested.devices and count > 1

    def _state(self, device_count: int) -> int:
        return memory.state_bytes(self.recipe, device_count)

    def _nothing_fits(self, last: Estimate, is_smallest: bool) -> UserError:
        chunks = "" if is_smallest else "set training.views_per_chunk=1, "
        return UserError(
            f"With {last.layout}, training needs {last}, but there is {gigabytes(self.room)}. "
            f"Raise training.memory_limit_gb or free some memory; or {chunks}lower model.width, "
            "model.depth or data.image_size, narrow model.trainable, set training.ema_decay=0, "
            "or use sgd without momentum."
        )
