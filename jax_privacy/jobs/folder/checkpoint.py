"""Orbax checkpoints that appear whole or not at all, and are checked when they are read."""

import contextlib
import dataclasses
import gc
import hashlib
import logging
import os
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jax_privacy import console, files
from jax_privacy.core.recipe import State
from jax_privacy.errors import RunError

_KEPT = 2
_INDEX, _VERSION = "checkpoint.json", 1
# After a failed save, its other writes are taken to have ended once this long passes without one.
_QUIET_SECONDS = 1.0


@dataclasses.dataclass(frozen=True)
class Checkpoints:
    """A folder for each update saved: the arrays, and an index with their names and hash."""

    folder: Path

    def save(self, state: State, history: dict[str, Any]) -> None:
        final = self.folder / f"{int(state.step):010d}"
        partial = final.with_name(final.name + files.PARTIAL_SUFFIX)
        names, arrays = _named(state)
        try:
            self.folder.mkdir(exist_ok=True)
            for leftover in self.folder.glob(f"*{files.PARTIAL_SUFFIX}"):
                shutil.rmtree(leftover)
            partial.mkdir()
            with _orbax() as orbax:
                numbered = {str(number): np.asarray(x) for number, x in enumerate(arrays)}
                orbax.save((partial / "arrays").resolve(), numbered)
            index = {"names": names, "sha256": _digest(arrays), "history": history}
            files.write_json(partial / _INDEX, index, _VERSION)
            for path in partial.rglob("*"):
                files.flush(path)
            partial.rename(final)
            files.flush(self.folder)
        except Exception as error:  # TensorStore reports a full disk as a ValueError.
            shutil.rmtree(partial, ignore_errors=True)
            chain = getattr(error, "strerror", None) or str(error)
            reason = chain.split(" [")[0].rpartition(": ")[2]
            raise RunError(
                f"Cannot save a checkpoint in {self.folder}: {reason}. The earlier ones are "
                "intact. Free some space, and run the same command to go on."
            ) from None
        for old in self._saved()[_KEPT:]:
            # Renamed first, so that a kill cannot leave half of it under a checkpoint's name.
            shutil.rmtree(old.rename(old.with_name(old.name + files.PARTIAL_SUFFIX)))

    def restore(self, like: State) -> tuple[State, dict[str, Any]] | None:
        """The newest checkpoint that is whole. Damaged ones are then set aside, not deleted."""
        damaged: list[Path] = []
        for path in self._saved():
            try:
                found = _read(path, like)
            except MemoryError:
                raise
            except Exception as error:  # Orbax and TensorStore raise many kinds.
                console.warn(f"The checkpoint {path} is damaged: {str(error)[:200]}")
                damaged.append(path)
                continue
            for each in damaged:
                each.rename(each.with_name(f"{each.name}.damaged.{os.urandom(4).hex()}"))
            return found
        if damaged:
            raise RunError(
                f"No checkpoint in {self.folder} can be read. Restore one from a backup, or "
                "start a new run with another --workdir."
            )
        return None

    def _saved(self) -> list[Path]:
        """Newest first."""
        return sorted((path for path in self.folder.glob("*") if path.name.isdigit()), reverse=True)


def _read(path: Path, like: State) -> tuple[State, dict[str, Any]]:
    index = files.read_json(path / _INDEX, _VERSION)
    names, shapes = _named(like)
    if index["names"] != names:
        raise ValueError("it holds other arrays than this model and optimiser have")
    with _orbax() as orbax:
        numbered = orbax.restore((path / "arrays").resolve())
    arrays = [
        np.asarray(numbered[str(number)], shape.dtype).reshape(shape.shape)
        for number, shape in enumerate(shapes)
    ]
    if _digest(arrays) != index["sha256"]:
        raise ValueError("its arrays do not match their hash")
    return jax.tree.unflatten(jax.tree.structure(like), arrays), index["history"]


def _named(state: State) -> tuple[list[str], list[Any]]:
    leaves = jax.tree.leaves_with_path(state)
    names = [jax.tree_util.keystr(path, simple=True, separator="/") for path, _ in leaves]
    return names, [leaf for _, leaf in leaves]


def _digest(arrays: list[np.ndarray]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).view(np.uint8).data)
    return digest.hexdigest()


@contextlib.contextmanager
def _orbax() -> Iterator[Any]:
    """A checkpointer for this process alone: only the leader reads and writes."""
    import orbax.checkpoint as ocp

    alone = ocp.options.MultiprocessingOptions(primary_host=0, active_processes={0})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    with _quietly(), ocp.Checkpointer(handler, multiprocessing_options=alone) as checkpointer:
        yield checkpointer


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Orbax raises its failure, and would also print it with a traceback for every array."""
    logger = logging.getLogger("absl")
    level, hook = logger.level, sys.unraisablehook

    abandoned: list[None] = []

    def unless_abandoned_write(event: Any) -> None:
        if str(event.exc_value) == "Event loop is closed":
            abandoned.append(None)
        else:
            hook(event)

    logger.setLevel(logging.CRITICAL)
    sys.unraisablehook = unless_abandoned_write
    try:
        yield
    except Exception:
        seen = -1
        while seen < len(abandoned):
            seen = len(abandoned)
            gc.collect()
            time.sleep(_QUIET_SECONDS)
        raise
    finally:
        logger.setLevel(level)
        sys.unraisablehook = hook
