"""A run's figures. Those from the training data stay in private/, unless the data is public."""

import collections
import contextlib
import dataclasses
import json
import shutil
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jax_privacy import files

_METRICS_VERSION = 1


@dataclasses.dataclass
class History:
    """`sums` are tallies since the last row."""

    seconds: float = 0.0
    rows: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    sums: dict[str, float] = dataclasses.field(default_factory=dict)

    def note(self, tallies: dict[str, float], seconds: float) -> None:
        self.seconds += seconds
        before = collections.defaultdict(float, self.sums)
        self.sums = {name: before[name] + x for name, x in {**tallies, "updates": 1}.items()}

    def add_row(self, row: dict[str, Any], public: bool) -> None:
        if public and self.sums:
            row = {**row, **diagnostics(self.sums)}
        self.rows.append(row)
        self.sums = {}

    def for_checkpoint(self) -> dict[str, Any]:
        """The earlier rows are in metrics.jsonl already, so saving takes no longer as they grow."""
        return dataclasses.asdict(dataclasses.replace(self, rows=self.rows[-1:]))


def diagnostics(tallies: dict[str, float]) -> dict[str, float]:
    records = max(tallies["records"] - tallies["non_finite"], 1)
    return {
        "drawn_batch_size": tallies["records"] / tallies.get("updates", 1),
        "train_loss": tallies["loss"] / records,
        "gradient_norm": tallies["gradient_norm"] / records,
        "clipped_share": tallies["clipped"] / records,
        "non_finite_records": tallies["non_finite"],
    }


class MetricsWriter:
    def __init__(
        self, metrics: Path, tensorboard: Path, diagnostics: Path, mode: Callable[[], int]
    ) -> None:
        """`mode` gives the files' permissions, which are known only once the run has begun."""
        self._mode = mode
        self._metrics, self._tensorboard, self._diagnostics = metrics, tensorboard, diagnostics
        self._published = 0

    def rewind(self, step: int, latest: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Takes the files back to a checkpoint, so that they never show a lost update.

        Returns all the rows until then, given the `latest` ones, which the checkpoint holds.
        """
        if self._diagnostics.exists():
            kept = self._diagnostics.read_bytes().splitlines(keepends=True)[:step]
            files.write_atomically(self._diagnostics, b"".join(kept))
        rows = [x for x in read_rows(self._metrics) if latest and x["step"] < latest[0]["step"]]
        rows += latest
        shutil.rmtree(self._tensorboard, ignore_errors=True)
        if rows:
            files.write_atomically(self._metrics, _lines(rows), self._mode())
            self._append_events(rows)
        else:
            self._metrics.unlink(missing_ok=True)
        self._published = len(rows)
        return rows

    def note_privately(self, step: int, tallies: dict[str, float], seconds: float) -> None:
        with self._diagnostics.open("a") as file:
            print(json.dumps({"step": step, "seconds": seconds, **diagnostics(tallies)}), file=file)

    def publish(self, rows: list[dict[str, Any]]) -> None:
        """Adds the new rows, all of whose updates must be checkpointed already."""
        if new := rows[self._published :]:
            self._metrics.touch(self._mode())
            with self._metrics.open("a") as file:
                file.write(_lines(new))
            files.flush(self._metrics)
            self._append_events(new)
            self._published = len(rows)

    def _append_events(self, rows: list[dict[str, Any]]) -> None:
        from tensorboardX.proto.event_pb2 import Event
        from tensorboardX.record_writer import masked_crc32c
        from tensorboardX.summary import scalar

        # One file and no wall times, since either would otherwise time the updates.
        path = self._tensorboard / "events.out.tfevents.0"
        events = [] if path.exists() else [Event(file_version="brain.Event:2")]
        events += [
            Event(step=row["step"], summary=scalar(name, value))
            for row in rows
            for name, value in row.items()
            if isinstance(value, int | float) and name != "step"
        ]
        self._tensorboard.mkdir(exist_ok=True)
        path.touch(self._mode())
        # tensorboardX's own writer cannot add to a file.
        with path.open("ab") as file:
            for data in (event.SerializeToString() for event in events):
                for part in (struct.pack("<Q", len(data)), data):
                    file.write(part + struct.pack("<I", masked_crc32c(part)))


def read_rows(metrics: Path) -> list[dict[str, Any]]:
    """Leaves out a line that a crash cut short."""
    rows = []
    for line in metrics.read_bytes().splitlines() if metrics.exists() else []:
        with contextlib.suppress(ValueError):
            rows.append({k: x for k, x in json.loads(line).items() if k != "format_version"})
    return rows


def _lines(rows: list[dict[str, Any]]) -> str:
    return "".join(json.dumps({"format_version": _METRICS_VERSION, **row}) + "\n" for row in rows)
