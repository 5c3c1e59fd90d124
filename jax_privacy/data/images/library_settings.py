"""The global settings of Pillow, pydicom and nibabel, changed only while we are decoding."""

import contextlib
import logging
import threading
import warnings
from collections.abc import Callable, Iterator

from PIL import Image, PngImagePlugin

MOST_PIXELS = 250_000_000
_MOST_PROFILE_BYTES = 32 << 20


class _WhileInUse:
    """The first thread to enter makes the change, and the last to leave undoes it."""

    def __init__(self, change: Callable[[], Iterator[None]]) -> None:
        self._change = contextlib.contextmanager(change)
        self._lock, self._users, self._undo = threading.Lock(), 0, contextlib.ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._undo.enter_context(self._change())
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._undo.close()


@_WhileInUse
def our_pixel_limit() -> Iterator[None]:
    """Pillow's own would refuse a 200-megapixel photograph, or a slide scanner's profile."""
    before = Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK
    Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK = MOST_PIXELS, _MOST_PROFILE_BYTES
    yield
    Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK = before


@_WhileInUse
def quiet_pydicom() -> Iterator[None]:
    """Its warnings and its log quote values from a file's header."""
    logger = logging.getLogger("pydicom")
    before, logger.propagate = logger.propagate, False
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pydicom")
        yield
    logger.propagate = before


@_WhileInUse
def quiet_nibabel() -> Iterator[None]:
    """It logs each small fault of a header that it mends."""
    logger = logging.getLogger("nibabel.global")
    before, logger.disabled = logger.disabled, True
    yield
    logger.disabled = before
