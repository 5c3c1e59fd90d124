"""Choosing the convolution path, and settling on one layout for all hosts."""

import dataclasses
import hashlib
import json
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import jax
import numpy as np

import jax_privacy
from jax_privacy import console, files
from jax_privacy.errors import RunError, UserError
from jax_privacy.models.kernels import CANDIDATES, XLA
from jax_privacy.runtime import devices, hosts
from jax_privacy.training.layout import made_up, memory, size_search
from jax_privacy.training.layout.agreement import Reference
from jax_privacy.training.layout.layout import Layout
from jax_privacy.training.layout.memory import Estimate
from jax_privacy.training.recipe import Recipe
from jax_privacy.training.updater import Updater

Compiled = tuple[Updater, Estimate]
Value = TypeVar("Value")
_MEMO_VERSION = 1


def choose(recipe: Recipe, requested: Layout, limit_gb: float) -> Compiled:
    megabytes = min(memory.available(limit_gb) / 2**20, 2**31 - 1)
    room = float(hosts.gather(np.array(megabytes, np.int32)).min()) * 2**20
    if requested.conv == "auto" and not devices.on_cpu():
        updater, needed = _Autotuner(recipe, requested, room).choose()
    else:
        updater, needed = size_search.search(recipe, with_likeliest_path(requested), room)
    layout = Layout(**hosts.from_leader(lambda: dataclasses.asdict(updater.layout)))
    return updater if layout == updater.layout else Updater(recipe, layout), needed


def with_likeliest_path(requested: Layout) -> Layout:
    """What `auto` means where nothing is timed."""
    if requested.conv != "auto":
        return requested
    return dataclasses.replace(requested, conv=_candidates()[0])


def views_per_second(updater: Updater, calls: int = 3) -> float:
    recipe, layout = updater.recipe, updater.layout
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
    """`conv=auto` on an accelerator. All hosts take part, and the leader's timings decide."""

    recipe: Recipe
    requested: Layout
    room: float
    failed: set[str] = dataclasses.field(default_factory=set)
    reference: Reference | None = None

    def choose(self) -> Compiled:
        path = hosts.from_leader(self._recall)
        if path and (compiled := self._attempt(path, self._with_path)):
            return compiled
        fitting = self._candidates_that_fit()
        for path in self._quickest_first(fitting):
            if self._agrees(fitting[path][0]):
                # After a failure, which may be a passing one, the next run should try again.
                if hosts.is_leader() and not self.failed:
                    self._remember(path)
                return fitting[path]
        return self._with_path(XLA.name)

    def _with_path(self, path: str) -> Compiled:
        return size_search.search(
            self.recipe, dataclasses.replace(self.requested, conv=path), self.room
        )

    def _candidates_that_fit(self) -> dict[str, Compiled]:
        """The first path that compiles sets the layout, and each other must fit in the same one."""
        fitting: dict[str, Compiled] = {}
        # The paths differ little but in how they make a record's gradient for a filter.
        trains_filters = any(like.ndim == 4 for like in self.recipe.state_shapes.weights.values())

        def in_same_layout(path: str) -> Compiled:
            layout = next(iter(fitting.values()))[0].layout
            updater = Updater(self.recipe, dataclasses.replace(layout, conv=path))
            return updater, memory.estimate(updater)

        for path in _candidates():
            if path in self.failed or (fitting and not trains_filters):
                continue
            compiled = self._attempt(path, in_same_layout if fitting else self._with_path)
            if compiled and not any(hosts.highest(compiled[1].total > self.room)):
                fitting[path] = compiled
        return fitting

    def _quickest_first(self, fitting: dict[str, Compiled]) -> list[str]:
        if len(fitting) < 2:
            return list(fitting)
        timed = {
            path: self._attempt(path, lambda path: views_per_second(fitting[path][0]))
            for path in fitting
        }
        rates = hosts.from_leader(lambda: {path: rate for path, rate in timed.items() if rate})
        if hosts.is_leader() and rates:
            timings = ", ".join(f"{path} {rate:,.0f}" for path, rate in rates.items())
            console.say(f"Views per second by path: {timings}.")
        return sorted(rates, key=rates.__getitem__, reverse=True)

    def _agrees(self, updater: Updater) -> bool:
        def check(_: str) -> bool:
            self.reference = self.reference or Reference(self.recipe, updater.layout)
            if wrong := self.reference.difference(updater).wrong:
                raise RunError(f"its gradient for {wrong[0]} differs from the reference.")
            return True

        return updater.layout.backend is XLA or bool(self._attempt(updater.layout.conv, check))

    def _attempt(self, path: str, action: Callable[[str], Value]) -> Value | None:
        """None, on every host, if the path failed on any."""
        outcome = None
        try:
            outcome = action(path)
        except UserError:
            raise
        except Exception as error:
            reason = str(error).strip().partition("\n")[0][:200] or type(error).__name__
            console.warn(f"Skipping the {path} path, which failed on this device: {reason}")
        if any(hosts.highest(outcome is None)):
            self.failed.add(path)
            return None
        return outcome

    def _recall(self) -> str | None:
        try:
            path = files.read_json(self._memo, _MEMO_VERSION).get("conv")
        except UserError:
            return None
        return path if path in _candidates() else None

    def _remember(self, path: str) -> None:
        try:
            self._memo.parent.mkdir(parents=True, exist_ok=True)
            files.write_json(self._memo, {"conv": path}, _MEMO_VERSION)
        except OSError as error:
            console.warn(f"The choice of path could not be kept for the next run: {error}")

    @property
    def _memo(self) -> Path:
        """Named by all that the timings depend on. None of it comes from the records."""
        device, recipe = devices.local()[0], self.recipe
        versions = jax_privacy.__version__, jax.__version__, device.client.platform_version
        arrays = recipe.objective.model.shapes | recipe.record._asdict()
        facts = [
            device.device_kind,
            versions,
            {name: like.shape for name, like in arrays.items() if like is not None},
            sorted(recipe.trainable),
            recipe.views_per_record,
            recipe.objective.precision,
        ]
        digest = hashlib.sha256(json.dumps(facts).encode()).hexdigest()
        return files.cache_folder() / "paths" / f"{digest[:32]}.json"
