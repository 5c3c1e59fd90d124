"""Reading ahead on a thread, by a bounded number of items."""

import collections
import concurrent.futures
import contextlib
from collections.abc import Iterator
from typing import Any, TypeVar

Item = TypeVar("Item")
_END: Any = object()


@contextlib.contextmanager
def prefetch(items: Iterator[Item], depth: int) -> Iterator[Iterator[Item]]:
    """The same items in the same order. An error surfaces where its item would have."""
    reader = concurrent.futures.ThreadPoolExecutor(1, "prefetch")

    def ahead() -> Iterator[Item]:
        waiting = collections.deque(reader.submit(next, items, _END) for _ in range(depth))
        while (item := waiting.popleft().result()) is not _END:
            waiting.append(reader.submit(next, items, _END))
            yield item

    try:
        yield ahead()
    finally:
        reader.shutdown(cancel_futures=True)
