"""A run's folder as all its hosts see it. Only the leader touches the disk, and tells the rest."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import jax

from jax_privacy.core.recipe import State
from jax_privacy.jobs.folder.history import History
from jax_privacy.jobs.folder.run_folder import RunFolder
from jax_privacy.runtime import hosts
from jax_privacy.runtime.devices import first_copy
from jax_privacy.stored.runs import Result, RunRecord
from jax_privacy.tasks.calibration import Calibration


class SharedFolder:
    """Every host must call the same methods in the same order. All get the same answer or error."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder, self._metrics = folder, folder.metrics_writer()

    @contextlib.contextmanager
    def claim(self) -> Iterator[None]:
        hosts.prepare()
        with hosts.reporting_lost_contact(), contextlib.ExitStack() as held:
            hosts.from_leader(lambda: held.enter_context(self._folder.claim()))
            yield

    def begun(self) -> RunRecord | None:
        return hosts.from_leader(self._folder.begun)

    def result(self) -> Result | None:
        return hosts.from_leader(self._folder.result)

    def restore(self, like: State, fresh: Callable[[], State]) -> tuple[State, History | None]:
        """The last checkpoint; or the `fresh` state and no history. The metrics go back to it."""
        restored: list[State] = []

        def read() -> dict[str, Any] | None:
            found = self._folder.checkpoints.restore(like)
            if found is None:
                self._metrics.rewind(0, [])
                return None
            state, history = found
            restored.append(state)
            return {**history, "rows": self._metrics.rewind(int(state.step), history["rows"])}

        history = hosts.from_leader(read)
        state = hosts.share(restored.pop() if restored else jax.device_get(fresh()))
        return state, History(**history) if history else None

    def note_privately(self, step: int, tallies: dict[str, float], seconds: float) -> None:
        if hosts.is_leader():
            self._metrics.note_privately(step, tallies, seconds)

    def save(self, state: State | None, history: History) -> None:
        """Checkpoints the state, unless None says that it is saved, and then shows the figures."""

        def write() -> None:
            if state is not None:
                self._folder.checkpoints.save(first_copy(state), history.for_checkpoint())
            self._metrics.publish(history.rows)

        hosts.from_leader(write)

    def calibration(self, measure: Callable[[], Calibration]) -> Calibration:
        """Kept, so that a lost release can be written again just as it was."""
        kept = hosts.from_leader(self._folder.calibration)
        fields = kept or dataclasses.asdict(measure())
        if not kept:
            hosts.from_leader(lambda: self._folder.keep_calibration(fields))
        return Calibration.from_json(fields)

    def finish(self, result: Result) -> None:
        hosts.from_leader(lambda: self._folder.finish(result))
