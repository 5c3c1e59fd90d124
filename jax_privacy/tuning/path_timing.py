"""Choosing the convolution path, and settling on one layout for all hosts."""

import dataclasses
import math
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import numpy as np

from jax_privacy import console
from jax_privacy.core.recipe import Recipe
from jax_privacy.core.updater import Updater
from jax_privacy.errors import RunError, UserError, first_line
from jax_privacy.models.kernels import CANDIDATES, CUDNN, XLA
from jax_privacy.runtime import devices, hosts
from jax_privacy.training.layout import Layout
from jax_privacy.tuning import layer_timing, made_up, memory, size_search
from jax_privacy.tuning.agreement import Reference
from jax_privacy.tuning.memo import Memo
from jax_privacy.tuning.memory import Estimate

Compiled = tuple[Updater, Estimate]
Value = TypeVar("Value")


def choose(recipe: Recipe, requested: Layout, limit_gb: float) -> Compiled:
    """On an accelerator, a step is returned only once it has matched the reference."""
    tuner = _Autotuner(recipe, requested, room_under(limit_gb))
    if devices.on_cpu():
        return tuner.as_on_leader(tuner.fitted(with_likeliest_path(requested)))
    if requested.conv == "auto":
        return tuner.quickest_that_agrees()
    compiled = tuner.as_on_leader(tuner.fitted(requested))
    wrong = tuner.disagreement(compiled[0])
    if any(hosts.highest(bool(wrong))):
        raise RunError(
            f"training.conv is {requested.conv!r}, but {wrong or 'it fails on another host.'} "
            "Set it to auto, which takes a path that is right on this device."
        )
    return compiled


def room_under(limit_gb: float) -> float:
    """The bytes that every host has."""
    megabytes = min(memory.available(limit_gb) / 2**20, 2**31 - 1)
    return float(hosts.gather(np.array(megabytes, np.int32)).min()) * 2**20


def with_likeliest_path(requested: Layout) -> Layout:
    """What `auto` means where nothing is timed."""
    if requested.conv != "auto":
        return requested
    return dataclasses.replace(requested, conv=_candidates()[0])


def views_per_second(updater: Updater) -> float:
    recipe, layout, calls = updater.recipe, updater.layout, 3
    rows = (layout.steps_per_call, layout.per_device_batch_size)
    records = made_up.records(recipe, math.prod(rows))
    batch = updater.devices.replicate(
        jax.tree.map(lambda x: x.reshape(rows + x.shape[1:]), records)
    )
    state = updater.devices.replicate(made_up.state(recipe))
    updater.total(state, [batch])
    started = time.perf_counter()
    updater.total(state, [batch] * calls)
    views = calls * layout.devices * math.prod(rows) * recipe.views_per_record
    return views / (time.perf_counter() - started)


def _candidates() -> list[str]:
    return [backend.name for backend in CANDIDATES.get(devices.platform(), (XLA,))]


@dataclasses.dataclass
class _Autotuner:
    """All hosts take part, and the leader's timings decide."""

    recipe: Recipe
    requested: Layout
    room: float
    memo: Memo = dataclasses.field(default_factory=Memo)
    has_failed: bool = False
    reference: Reference | None = None

    def fitted(self, requested: Layout) -> Compiled:
        return size_search.search(self.recipe, requested, self.room)

    def as_on_leader(self, compiled: Compiled) -> Compiled:
        updater, needed = compiled
        layout = Layout(**hosts.from_leader(lambda: dataclasses.asdict(updater.layout)))
        return updater if layout == updater.layout else Updater(self.recipe, layout), needed

    def disagreement(self, updater: Updater) -> str:
        """How the step differs from the reference; or nothing, if it does not."""
        if updater.layout.conv == XLA.name:
            return ""
        self.reference = self.reference or Reference(self.recipe, updater.layout)
        wrong = self.reference.difference(updater).wrong
        return f"its gradient for {wrong[0]} differs from the reference." if wrong else ""

    def quickest_that_agrees(self) -> Compiled:
        is_cudnn = _candidates() == [CUDNN.name]
        for compiled in self._by_layer_timings() if is_cudnn else self._by_step_timings():
            if compiled and self._agrees((compiled := self.as_on_leader(compiled))[0]):
                break
        else:
            compiled = self.as_on_leader(
                self.fitted(dataclasses.replace(self.requested, conv=XLA.name))
            )
        # After a failure, which may be a passing one, the next run should time them again.
        if self.has_failed:
            self.memo.forget()
        else:
            self.memo.save()
        return compiled

    def _by_layer_timings(self) -> Iterator[Compiled | None]:
        """The cudnn path with each layer's quickest method, and then with the default ones."""
        default = dataclasses.replace(self.requested, conv=CUDNN.name)
        guess = size_search.first_guess(self.recipe, default, self.room)
        if methods := hosts.from_leader(
            lambda: layer_timing.winners(self.recipe, guess, self.room, self.memo)
        ):
            tuned = dataclasses.replace(default, methods=methods)
            try:
                yield self._attempt("timed cudnn", lambda: self.fitted(tuned))
            except UserError:  # It does not fit, where the default methods may.
                self.has_failed = True
        yield self._attempt(CUDNN.name, lambda: self.fitted(default))

    def _by_step_timings(self) -> Iterator[Compiled | None]:
        """Each candidate path, from the one that is remembered to be quickest or is timed so."""
        remembered = hosts.from_leader(lambda: self.memo.recall(self._facts))
        if remembered in _candidates():
            yield self._attempt_path(remembered)
        fitting = self._paths_that_fit([path for path in _candidates() if path != remembered])
        for path in self._quickest_first(fitting):
            self.memo.note(self._facts, path)
            yield fitting[path]

    def _paths_that_fit(self, paths: list[str]) -> dict[str, Compiled]:
        """The first path that compiles sets the layout, and each other must fit in the same one."""
        fitting: dict[str, Compiled] = {}
        # The paths differ little but in how they make a record's gradient for a filter.
        trains_filters = any(like.ndim == 4 for like in self.recipe.state_shapes.weights.values())
        for path in paths:
            if not fitting:
                compiled = self._attempt_path(path)
            elif trains_filters:
                layout = dataclasses.replace(next(iter(fitting.values()))[0].layout, conv=path)
                compiled = self._attempt(path, _compiled, Updater(self.recipe, layout))
            else:
                break
            if compiled and not any(hosts.highest(compiled[1].total > self.room)):
                fitting[path] = compiled
        return fitting

    def _quickest_first(self, fitting: dict[str, Compiled]) -> list[str]:
        if len(fitting) < 2:
            return list(fitting)
        timed = {path: self._attempt(path, views_per_second, x[0]) for path, x in fitting.items()}
        rates = hosts.from_leader(lambda: {path: rate for path, rate in timed.items() if rate})
        if rates:
            timings = ", ".join(f"{path} {rate:,.0f}" for path, rate in rates.items())
            hosts.say(f"Views per second by path: {timings}.")
        return sorted(rates, key=rates.__getitem__, reverse=True)

    def _agrees(self, updater: Updater) -> bool:
        def check() -> bool:
            if wrong := self.disagreement(updater):
                raise RunError(wrong)
            return True

        name = ("timed " if updater.layout.methods else "") + updater.layout.conv
        return bool(self._attempt(name, check))

    def _attempt_path(self, path: str) -> Compiled | None:
        return self._attempt(path, self.fitted, dataclasses.replace(self.requested, conv=path))

    def _attempt(self, path: str, action: Callable[..., Value], *arguments: Any) -> Value | None:
        """None, on every host, if the path failed on any."""
        outcome = None
        try:
            outcome = action(*arguments)
        except UserError:
            raise
        except Exception as error:
            reason = first_line(error)
            console.warn(f"Skipping the {path} path, which failed on this device: {reason}")
        if any(hosts.highest(outcome is None)):
            self.has_failed = True
            return None
        return outcome

    @property
    def _facts(self) -> list[Any]:
        """All that a step's time depends on, beside the device. None comes from the records."""
        recipe = self.recipe
        arrays = recipe.objective.model.shapes | recipe.record._asdict()
        guess = size_search.first_guess(recipe, with_likeliest_path(self.requested), self.room)
        return [
            {name: like.shape for name, like in arrays.items() if like is not None},
            sorted(recipe.trainable),
            recipe.views_per_record,
            recipe.objective.precision,
            dataclasses.asdict(guess),
        ]


def _compiled(updater: Updater) -> Compiled:
    return updater, memory.estimate(updater)
