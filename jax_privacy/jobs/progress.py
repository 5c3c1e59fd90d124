"""The progress bar, or a line now and then where standard error is a file."""

import collections
import math
import sys
import time

from tqdm import tqdm

from jax_privacy import console
from jax_privacy.core.plan import Plan
from jax_privacy.runtime import devices

# Accounting takes a moment, so ε is worked out for this many points, and the next one is shown.
_MILESTONES = 40
# The time left follows the pace of this long, since the load on a shared machine comes and goes.
_PACE_SECONDS = 600
_DAY = 24 * 3600


class Progress:
    def __init__(self, plan: Plan, step: int, visible: bool) -> None:
        self._plan, self._first_step, self._visible = plan, step, visible
        self._last_line = time.monotonic()
        self._marks = collections.deque([(self._last_line, self._examples(step))])
        self._spent, self._may_advise = (-1, ""), devices.on_cpu()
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
        left = self._seconds_left(now, self._examples(position))
        is_long = left >= 2 * _DAY
        in_words = f"{left / _DAY:,.1f} days" if is_long else tqdm.format_interval(left)
        line = f"update {step:,}/{self._plan.steps:,}, {self._spent_by(step)}, {in_words} left"
        # The first moments of a run are too slow to judge it by.
        if is_long and self._may_advise and now - self._marks[0][0] >= 20:
            self._may_advise = False
            console.warn(
                "This run is on a CPU, and wants a GPU. docs/results.md has configs that take "
                "minutes on a CPU, such as cifar10_best."
            )
        if self._bar.disable:
            console.say(line)
        else:
            self._bar.n = position
            self._bar.set_description_str(line)

    def close(self) -> None:
        self._bar.close()

    def _seconds_left(self, now: float, done: float) -> float:
        marks = self._marks
        if done > marks[-1][1]:
            marks.append((now, done))
        while len(marks) > 2 and now - marks[1][0] >= _PACE_SECONDS:
            marks.popleft()
        then, done_then = marks[0]
        return (now - then) * (self._plan.examples - done) / (marks[-1][1] - done_then)

    def _examples(self, position: float) -> float:
        plan, step = self._plan, int(position)
        return plan.mechanism.examples(plan, step) + (position - step) * plan.batch_size_at(step)

    def _spent_by(self, step: int) -> str:
        stride = math.ceil(self._plan.steps / _MILESTONES)
        milestone = min(math.ceil(step / stride) * stride, self._plan.steps)
        if self._spent[0] != milestone:
            self._spent = milestone, str(self._plan.guarantee_after(milestone))
        return self._spent[1].replace("=", "≤", 1)
