"""The progress bar, or a line now and then where standard error is a file."""

import math
import sys
import time

from tqdm import tqdm

from jax_privacy import console
from jax_privacy.privacy.plan import Plan

# Accounting takes a moment, so ε is worked out for this many points, and the next one is shown.
_MILESTONES = 40


class Progress:
    def __init__(self, plan: Plan, step: int, visible: bool) -> None:
        self._plan, self._first_step, self._visible = plan, step, visible
        self._started = self._last_line = time.monotonic()
        self._spent = (-1, "")
        self._bar = tqdm(
            total=plan.steps,
            initial=step,
            file=sys.stderr,
            disable=not (visible and sys.stderr.isatty()),
            bar_format="{percentage:3.0f}%|{bar:16}| {desc}",
            leave=False,
        )

    def show(self, step: int, share_of_next: float = 0.0) -> None:
        now = time.monotonic()
        wait = console.SECONDS_BETWEEN_LINES if self._bar.disable else 0.2
        position = step + min(share_of_next, 0.99)
        if not self._visible or now - self._last_line < wait or position <= self._first_step:
            return
        self._last_line = now
        first, done = self._examples(self._first_step), self._examples(position)
        left = (now - self._started) * (self._plan.examples - done) / (done - first)
        line = (
            f"update {step:,}/{self._plan.steps:,}, {self._spent_by(step)}, "
            f"{tqdm.format_interval(left)} left"
        )
        if self._bar.disable:
            console.say(line)
        else:
            self._bar.n = position
            self._bar.set_description_str(line)

    def close(self) -> None:
        self._bar.close()

    def _examples(self, position: float) -> float:
        plan, step = self._plan, int(position)
        return plan.mechanism.examples(plan, step) + (position - step) * plan.batch_size_at(step)

    def _spent_by(self, step: int) -> str:
        stride = math.ceil(self._plan.steps / _MILESTONES)
        milestone = min(math.ceil(step / stride) * stride, self._plan.steps)
        if self._spent[0] != milestone:
            self._spent = milestone, str(self._plan.guarantee_after(milestone))
        return self._spent[1].replace("=", "≤", 1)
