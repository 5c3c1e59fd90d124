"""What a setting's value may be: a test, and the words for it that follow "It must be"."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

Rule = tuple[Callable[[Any], bool], str]


def label_columns(setting: str | Sequence[str]) -> tuple[str, ...]:
    """A name with a comma in it must be given in a list."""
    return tuple(
        name.strip() for name in (setting.split(",") if isinstance(setting, str) else setting)
    )


def schedule(text: str) -> tuple[tuple[int, float], ...]:
    """From "2000:8,4000:16", each update with its multiple. Wrong text is a ValueError."""
    pairs = [each.split(":") for each in text.strip(" {}").split(",") if each.strip()]
    found = tuple((int(step), float(multiple)) for step, multiple in pairs)
    steps = [-1, *(step for step, _ in found)]
    is_rising = all(first < second for first, second in itertools.pairwise(steps))
    if not (is_rising and len(found) <= 32 and all(0 < x < math.inf for _, x in found)):
        raise ValueError(text)
    return found


def is_transformation(value: Any) -> bool:
    return callable(getattr(value, "init", None)) and hasattr(value, "update")


def one_of(*choices: Any) -> Rule:
    return (lambda value: value in choices), f"one of {', '.join(map(str, choices))}"


def between(low: float, high: float) -> Rule:
    return (lambda value: low <= value <= high), f"from {low:,} to {high:,}"


def numbers(holds: Callable[[float], bool], wanted: str) -> Rule:
    return (lambda values: all(holds(float(each)) for each in values)), wanted


NOT_NEGATIVE: Rule = (lambda value: 0 <= value < math.inf), "0 or more, and finite"
POSITIVE: Rule = (lambda value: 0 < value < math.inf), "positive and finite"
FRACTION: Rule = (lambda value: 0 <= value < 1), "at least 0 and below 1"
SHORT_TEXT: Rule = (lambda text: len(text) <= 1000), "at most 1,000 characters long"
SCHEDULE: Rule = (
    lambda text: schedule(text) is not None,
    "up to 32 updates in rising order, each with its multiple, such as 2000:8,4000:16",
)
