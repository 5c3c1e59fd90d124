"""metrics.jsonl and TensorBoard's file grow by a row at a time, and go back to a checkpoint."""

import pytest
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.record_writer import RecordWriter
from tensorboardX.summary import scalar

from jax_privacy.jobs.folder.history import History
from jax_privacy.jobs.folder.run_folder import RunFolder

ROWS = [{"step": step, "accuracy": step / 10} for step in range(1, 6)]
EVENTS = "tensorboard/events.out.tfevents.0"


def published(path, rows):
    path.mkdir(exist_ok=True)
    writer = RunFolder(path).metrics_writer()
    for count in range(len(rows) + 1):
        writer.publish(rows[:count])
    return writer


def test_a_new_row_rewrites_nothing(tmp_path):
    writer = published(tmp_path, ROWS[:4])
    for name in ("metrics.jsonl", EVENTS):
        (tmp_path / name).write_bytes(b"earlier")
    writer.publish(ROWS)
    assert (tmp_path / "metrics.jsonl").read_text() == (
        'earlier{"format_version": 1, "step": 5, "accuracy": 0.5}\n'
    )
    assert (tmp_path / EVENTS).read_bytes().startswith(b"earlier")
    assert (tmp_path / EVENTS).read_bytes().count(b"accuracy") == 1
    assert History(rows=ROWS).for_checkpoint()["rows"] == ROWS[-1:]


def test_the_events_are_what_tensorboards_writer_gives(tmp_path):
    published(tmp_path, ROWS)
    writer = RecordWriter(str(tmp_path / "expected"))
    events = [Event(step=row["step"], summary=scalar("accuracy", row["accuracy"])) for row in ROWS]
    for event in (Event(file_version="brain.Event:2"), *events):
        writer.write(event.SerializeToString())
    writer.close()
    assert (tmp_path / EVENTS).read_bytes() == (tmp_path / "expected").read_bytes()


@pytest.mark.parametrize(
    ("written", "torn", "checkpoint"),
    [
        (3, "", ROWS[2:3]),
        (2, "", ROWS[2:3]),
        (2, '{"ste', ROWS[2:3]),
        (5, "", ROWS[2:3]),
        (0, "", ROWS[:3]),
    ],
    ids=["in step", "a row behind", "cut short", "ahead", "all rows in the checkpoint"],
)
def test_it_goes_back_to_the_checkpoint_and_on_from_there(written, torn, checkpoint, tmp_path):
    published(tmp_path / "alone", ROWS)
    published(tmp_path / "run", ROWS[:written])
    with (tmp_path / "run/metrics.jsonl").open("a") as file:
        file.write(torn)
    writer = RunFolder(tmp_path / "run").metrics_writer()
    assert writer.rewind(3, checkpoint) == ROWS[:3]
    writer.publish(ROWS)
    for name in ("metrics.jsonl", EVENTS):
        assert (tmp_path / "run" / name).read_bytes() == (tmp_path / "alone" / name).read_bytes()
