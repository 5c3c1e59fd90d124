"""A run's figures. Those from the training data stay in private/, unless the data is public."""

import collections
import dataclasses
import json
import shutil
from pathlib import Path
from typing import Any

from jax_privacy import files

_METRICS_VERSION = 1


@dataclasses.dataclass
class History:
    """What a checkpoint holds beside the arrays. `sums` are tallies since the last row."""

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
    def __init__(self, metrics: Path, tensorboard: Path, diagnostics: Path) -> None:
        self._metrics, self._tensorboard, self._diagnostics = metrics, tensorboard, diagnostics
        self._published = 0

    def rewind(self, step: int, rows: list[dict[str, Any]]) -> None:
        """Takes the files back to a checkpoint, so that they never show a lost update."""
        if self._diagnostics.exists():
            kept = self._diagnostics.read_bytes().splitlines(keepends=True)[:step]
            files.write_atomically(self._diagnostics, b"".join(kept))
        shutil.rmtree(self._tensorboard, ignore_errors=True)
        if not rows:
            self._metrics.unlink(missing_ok=True)
        self.publish(rows)

    def note_privately(self, step: int, tallies: dict[str, float], seconds: float) -> None:
        with self._diagnostics.open("a") as file:
            print(json.dumps({"step": step, "seconds": seconds, **diagnostics(tallies)}), file=file)

    def publish(self, rows: list[dict[str, Any]]) -> None:
        """Writes the rows, all of whose updates must be checkpointed already."""
        if len(rows) == self._published:
            return
        lines = [json.dumps({"format_version": _METRICS_VERSION, **row}) for row in rows]
        files.write_atomically(self._metrics, "\n".join(lines) + "\n")
        self._write_events(rows)
        self._published = len(rows)

    def _write_events(self, rows: list[dict[str, Any]]) -> None:
        from tensorboardX.proto.event_pb2 import Event
        from tensorboardX.record_writer import RecordWriter
        from tensorboardX.summary import scalar

        # One file and no wall times, since either would otherwise time the updates.
        events = [Event(file_version="brain.Event:2")] + [
            Event(step=row["step"], summary=scalar(name, value))
            for row in rows
            for name, value in row.items()
            if isinstance(value, int | float) and name != "step"
        ]
        self._tensorboard.mkdir(exist_ok=True)
        writer = RecordWriter(str(self._tensorboard / "events.out.tfevents.0"))
        for event in events:
            writer.write(event.SerializeToString())
        writer.close()
