"""Feeds the updater: this host's share of each batch, and the noise, both made ahead."""

import contextlib
import itertools
from collections.abc import Callable, Iterator

from jax_privacy import console
from jax_privacy.core import batches
from jax_privacy.core.noise_supply import NoiseSupply
from jax_privacy.core.recipe import State
from jax_privacy.core.records import Records
from jax_privacy.core.secret import Secret
from jax_privacy.core.updater import Total, Updater
from jax_privacy.data.batch import Batch
from jax_privacy.data.prefetch import prefetch
from jax_privacy.errors import RunError
from jax_privacy.runtime import hosts
from jax_privacy.runtime.devices import is_out_of_memory

_CALLS_READ_AHEAD = 3
# The calls' inputs: those read ahead, one being read, and those queued on the device.
CALLS_IN_MEMORY = _CALLS_READ_AHEAD + 4


class Trainer:
    """Takes the plan's updates in order. Use it in a `with` block, which ends its threads."""

    def __init__(self, updater: Updater, records: Records, secret: Secret, start: State) -> None:
        self.updater = updater
        self.step = int(start.step)
        self.state: State = updater.devices.replicate(start)
        self._records, self._secret = records, secret
        self._noise = NoiseSupply(updater.recipe.plan, secret, updater.recipe.noise_size)
        self._reading = contextlib.ExitStack()
        self._batches: Iterator[Batch | None] | None = None

    def __enter__(self) -> "Trainer":
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_reading()
        self._noise.close()

    def update(self, progress: Callable[[float], None] = lambda _: None) -> dict[str, float]:
        """One update, whose diagnostics are returned. If `progress` raises, none is made."""
        self.updater.recipe.plan.require_step(self.step)
        noise = self._noise.send(self.step, self.updater.devices)
        while (total := self._try_total(progress)) is None:
            self._use_less_memory()
        self.state, diagnostics = self.updater.apply(self.state, total, noise.result())
        self.step += 1
        return diagnostics

    def _try_total(self, progress: Callable[[float], None]) -> Total | None:
        """This update's clipped sum; or None, on every host, if any of them ran out of memory."""
        total = self._try_total_in_layout(progress)
        if total is None or self.updater.layout.per_device_batch_size == 1:
            return total
        # vmap does not keep a NaN to its own record: XLA separates the groups of a convolution by
        # multiplying with zeros. So an update that meets one is redone, one record to a step.
        if not any(hosts.highest(self.updater.met_non_finite(total))):
            return total
        usual, self.updater = self.updater, self.updater.one_at_a_time
        try:
            self._stop_reading()
            return self._try_total_in_layout(progress)
        finally:
            self._stop_reading()
            self.updater = usual

    def _try_total_in_layout(self, progress: Callable[[float], None]) -> Total | None:
        if self._batches is None:
            ahead = prefetch(
                batches.read_from(self.step, self.updater, self._records, self._secret),
                _CALLS_READ_AHEAD,
            )
            self._batches = self._reading.enter_context(ahead)
        calls = itertools.count(1)
        per_call = self.updater.layout.records_per_call * self.updater.devices.total
        share = per_call / self.updater.recipe.plan.batch_size_at(self.step)
        total = None
        try:
            inputs = iter(self._batches.__next__, None)
            total = self.updater.total(self.state, inputs, lambda: progress(next(calls) * share))
        except BaseException as error:
            self._stop_reading()
            if not is_out_of_memory(error):
                raise
        (any_failed,) = hosts.highest(total is None)
        return None if any_failed else total

    def _use_less_memory(self) -> None:
        self._stop_reading()
        recipe = self.updater.recipe
        layout = self.updater.layout.halved(recipe.views_per_record)
        if layout is None:
            raise RunError(
                "Out of memory even with one view at a time. Free the device's memory, and run "
                "the same command to go on from the last checkpoint."
            )
        console.warn(f"Out of memory. Compiling again, to redo this update with {layout}.")
        self.updater = Updater(recipe, layout)

    def _stop_reading(self) -> None:
        self._batches = None
        self._reading.close()
