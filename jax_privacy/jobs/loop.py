"""The training loop: when to evaluate, save and stop."""

import contextlib
import dataclasses
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax

from jax_privacy.core.trainer import Trainer
from jax_privacy.errors import Diverged, RunError, Stopped, UserError
from jax_privacy.jobs.folder.history import History
from jax_privacy.jobs.folder.shared import SharedFolder
from jax_privacy.jobs.progress import Progress
from jax_privacy.runtime import hosts, signals
from jax_privacy.tuning import memory

Callback = Callable[[dict[str, Any]], object]


@dataclasses.dataclass(frozen=True)
class Cadence:
    """When to evaluate, save and keep a model, where 0 is never."""

    eval_every: int
    checkpoint_every: int
    checkpoint_minutes: float
    keep_every: int = 0


class _Abandon(Exception):  # noqa: N818
    """Leaves an update part-way, which changes nothing."""


@dataclasses.dataclass
class Loop:
    trainer: Trainer
    folder: SharedFolder
    history: History
    cadence: Cadence
    evaluate: Callable[[Trainer], dict[str, Any]]
    public: bool
    resumed: bool
    # Each is called only for updates that are saved.
    keep: Callable[[Trainer], None] = lambda _: None
    callbacks: Sequence[Callback] = ()

    def __post_init__(self) -> None:
        self._plan = self.trainer.updater.recipe.plan
        self._saved_step = self.trainer.step if self.resumed else -1
        self._saved_at = time.monotonic()
        self._signal = self._rows_given = 0

    def run(self) -> None:
        progress = Progress(self._plan, self.trainer.step, visible=hosts.is_leader())
        with self._catching_signals(), contextlib.closing(progress):
            if self.resumed:
                self._after_saving()
            while self.trainer.step < self._plan.steps:
                with contextlib.suppress(_Abandon):
                    self._update(progress)
                    progress.show(self.trainer.step)
                self._between_updates()
            self._save(with_figures=True)
            self._after_saving()

    def _after_saving(self) -> None:
        if self.trainer.step and _is_due(self.trainer.step, self.cadence.keep_every):
            self.keep(self.trainer)
        for row in self.history.rows[self._rows_given :]:
            self._rows_given += 1
            for callback in self.callbacks:
                callback(dict(row))

    def _update(self, progress: Progress) -> None:
        def within_update(share: float) -> None:
            progress.show(self.trainer.step, share)
            # Several hosts finish the update, since they can agree to stop only between updates.
            if self._signal and jax.process_count() == 1:
                raise _Abandon

        started = time.monotonic()
        try:
            tallies = self.trainer.update(within_update)
        except UserError as error:
            if jax.process_count() == 1:
                self._save(with_figures=False)
            raise RunError(f"The data changed during the run. {error}") from None
        if not tallies.pop("weights_are_finite"):
            kept = f"update {self._saved_step:,}" if self._saved_step > 0 else "none yet"
            raise Diverged(
                f"The weights are no longer finite after update {self.trainer.step:,}, so the "
                f"run stops (last good checkpoint: {kept}). Try a lower optimizer.learning_rate."
            )
        memory.release_after_update(self.trainer.updater.recipe)
        seconds = time.monotonic() - started
        self.history.note(tallies, seconds)
        self.folder.note_privately(self.trainer.step, tallies, seconds)

    def _between_updates(self) -> None:
        step, cadence = self.trainer.step, self.cadence
        overdue = 0 < cadence.checkpoint_minutes * 60 <= time.monotonic() - self._saved_at
        stop, save_now = hosts.highest(self._signal, overdue)
        if step == self._plan.steps:
            return
        figures_due = _is_due(step, cadence.eval_every) and not stop
        save_due = _is_due(step, cadence.checkpoint_every) or _is_due(step, cadence.keep_every)
        if stop or save_now or figures_due or save_due:
            self._save(with_figures=figures_due)
            self._after_saving()
        if stop:
            raise Stopped(f"Stopped and saved at update {step:,}. Run it again to go on.", stop)

    def _save(self, with_figures: bool) -> None:
        """Saves before it shows any figure, so that no update is shown and later made again."""
        step, scores = self.trainer.step, {}
        if with_figures and step not in (row["step"] for row in self.history.rows[-1:]):
            guarantee = self._plan.guarantee_after(step)
            scores = self._evaluate_or_save()
            self.history.add_row({"step": step, **guarantee.as_json(), **scores}, self.public)
        elif step == self._saved_step:
            return
        self.folder.save(None if step == self._saved_step else self.trainer.state, self.history)
        if scores and step < self._plan.steps:
            hosts.say(f"update {step:,}: accuracy {scores['accuracy']:.2%}, {guarantee}")
        memory.release_unused()
        self._saved_step, self._saved_at = step, time.monotonic()

    def _evaluate_or_save(self) -> dict[str, Any]:
        try:
            return self.evaluate(self.trainer)
        except Exception:
            if jax.process_count() == 1:
                self._save(with_figures=False)
            raise

    @contextlib.contextmanager
    def _catching_signals(self) -> Iterator[None]:
        def note(number: int, _: object) -> None:
            if number == self._signal == signal.SIGINT:
                raise KeyboardInterrupt
            self._signal = number
            if number == signal.SIGINT:
                # Not through sys.stderr, which the signal may have interrupted in mid-write.
                with contextlib.suppress(OSError):
                    os.write(2, b"\nStopping, after a save. Ctrl-C again stops without one.\n")

        in_main_thread = threading.current_thread() is threading.main_thread()
        caught = signals.to_catch() if in_main_thread else ()
        before = {number: signal.signal(number, note) for number in caught}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler or signal.SIG_DFL)


def _is_due(step: int, every: int) -> bool:
    return every > 0 and step % every == 0
