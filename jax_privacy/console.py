"""Messages for the person at the terminal. They all go to standard error."""

import sys
from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)
    sys.stderr.flush()


def warn(message: str) -> None:
    say(f"Warning: {message}")


def counted(items: Iterable[Item], total: int, label: str) -> Iterable[Item]:
    """Shows a bar if going through the items takes more than a moment."""
    interval = 0.2 if sys.stderr.isatty() else 30
    return tqdm(items, label, total, leave=False, file=sys.stderr, delay=3, mininterval=interval)
