"""Locks between processes, which never keep one waiting in silence, or for a holder that is gone.

Where a file system has no flock, filelock marks a lock by a file. That file outlives a holder that
is killed, and from another host nobody can ask whether the holder lives. So a holder keeps touching
it. A mark that stays untouched is reported, and never taken over: its holder may only be paused.
"""

import contextlib
import errno
import fcntl
import os
import threading
from collections.abc import Iterator
from pathlib import Path

import filelock

from jax_privacy import console
from jax_privacy.errors import UserError

_SECONDS_BETWEEN_TOUCHES = 5
_SECONDS_OF_SILENCE = 60
_SECONDS_BEFORE_SAYING = 2


@contextlib.contextmanager
def held(path: Path, what: str, if_taken: str = "") -> Iterator[None]:
    """Holds the lock at `path`, for the thing that messages call `what`.

    It waits for a living holder. With `if_taken`, it raises that message instead.
    """
    lock = filelock.FileLock(path)
    if not _acquired(lock, 0 if if_taken else _SECONDS_BEFORE_SAYING):
        if if_taken:
            raise UserError(f"{if_taken} {_advice(path)}" if _is_a_mark(path) else if_taken)
        console.say(f"Waiting for another process that is using {what}.")
        _wait(lock, path, what)
    released = threading.Event()
    toucher = threading.Thread(target=_keep_touching, args=(path, released), daemon=True)
    try:
        if _is_a_mark(path):
            toucher.start()
        yield
    finally:
        released.set()
        lock.release()


def _acquired(lock: filelock.BaseFileLock, seconds: float) -> bool:
    with contextlib.suppress(filelock.Timeout):
        lock.acquire(timeout=seconds)
    return lock.is_locked


def _wait(lock: filelock.BaseFileLock, path: Path, what: str) -> None:
    touched = _last_touch(path)
    while not _acquired(lock, _SECONDS_OF_SILENCE):
        before, touched = touched, _last_touch(path)
        if touched == before and _is_a_mark(path):
            raise UserError(
                f"The process that locked {what} has shown no sign of life for "
                f"{_SECONDS_OF_SILENCE} s. {_advice(path)}"
            )


def _advice(path: Path) -> str:
    return (
        "This file system has no flock, so a job that was killed on another host leaves its lock "
        f"behind. If no such job is running, delete {path}."
    )


def _is_a_mark(path: Path) -> bool:
    """Whether the file system lacks flock. It asks of the folder, to leave the lock untouched."""
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno == errno.ENOSYS
    finally:
        os.close(folder)
    return False


def _last_touch(path: Path) -> int | None:
    try:
        return path.stat().st_mtime_ns
    except FileNotFoundError:
        return None


def _keep_touching(path: Path, released: threading.Event) -> None:
    while not released.wait(_SECONDS_BETWEEN_TOUCHES):
        with contextlib.suppress(OSError):
            os.utime(path)
