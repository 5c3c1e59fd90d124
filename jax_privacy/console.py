"""Messages for the person at the terminal. They all go to standard error."""

import contextlib
import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")
SECONDS_BETWEEN_LINES = 30


def say(message: str) -> None:
    with contextlib.suppress(OSError):  # A terminal that has hung up must not cost a run its save.
        tqdm.write(message, file=sys.stderr)
        sys.stderr.flush()


def warn(message: str) -> None:
    say(f"Warning: {message}")


def counted(items: Iterable[Item], total: int, label: str) -> Iterator[Item]:
    """Shows a bar if going through the items takes more than a moment; in a log, a line.

    Neither gives the count, which may be the private number of records.
    """
    if sys.stderr.isatty():
        layout = "{desc}: {percentage:3.0f}%|{bar:16}| {remaining} left"
        yield from tqdm(items, label, total, False, sys.stderr, delay=3, bar_format=layout)
        return
    last_line = time.monotonic()
    for done, item in enumerate(items):
        if time.monotonic() - last_line > SECONDS_BETWEEN_LINES:
            say(f"{label}: {done / total:.0%}")
            last_line = time.monotonic()
        yield item
