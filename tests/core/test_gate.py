"""The gate gives each answer once, only if it is paid for, and its receipt lists what was drawn."""

import numpy as np
import pytest

from jax_privacy import RunError
from jax_privacy.core import statistics
from jax_privacy.core.accounting import Event
from jax_privacy.core.plan import PARENT, RECORD_COUNT, Plan
from jax_privacy.core.vault import Vault
from tests import toys

COUNT, INHERITED = statistics.event(9.0, 1, RECORD_COUNT), Event(f"{PARENT}training", 1.0, 9.0, 1)
MEANS, CLASSES = statistics.event(3.0, 2), statistics.event(3.0, 1, statistics.CLASS_COUNTS)
PLAN = Plan(9, 3, 5, 1.0, 1.0, 1e-5, "rdp", (INHERITED, COUNT, MEANS, CLASSES))
VALUES = np.random.default_rng(0).normal(size=(9, 4))


def mean(gate, step=0, name=statistics.MEANS):
    return gate.sum_of_records(name, step, lambda batch: batch.inputs[:, 0], 1.0)


def test_a_statistic_is_drawn_once_even_by_another_process(tmp_path):
    """As after a crash, when other rounding would otherwise meet the same noise."""
    first, again = (
        toys.gate_for(each, PLAN, seed=None, folder=tmp_path) for each in (VALUES, VALUES + 1e-3)
    )
    assert (mean(first) == mean(again)).all()
    assert (mean(first, 1) != mean(first)).all()


def test_a_statistic_that_is_drawn_twice_is_caught(tmp_path, monkeypatch):
    monkeypatch.setattr(Vault, "once", lambda _, name, draw: draw())
    with pytest.raises(AssertionError):
        test_a_statistic_is_drawn_once_even_by_another_process(tmp_path)


def test_a_damaged_answer_is_never_drawn_again(tmp_path):
    mean(toys.gate_for(VALUES, PLAN, folder=tmp_path))
    (file,) = tmp_path.glob("answers/*")
    file.write_bytes(file.read_bytes().replace(b"'<f8'", b"'<f4'"))
    with pytest.raises(RunError, match="damaged"):
        mean(toys.gate_for(VALUES, PLAN, folder=tmp_path))


@pytest.mark.parametrize(
    ("name", "step"), [(MEANS.name, 2), (RECORD_COUNT, 0), ("calibration", 0), (INHERITED.name, 0)]
)
def test_what_the_plan_does_not_pay_for_is_refused(name, step):
    with pytest.raises(IndexError):
        mean(toys.gate_for(VALUES, PLAN), step, name)


def test_the_records_are_counted_once():
    gate = toys.gate_for(np.zeros((500, 1)), seed=None)
    assert len({gate.count(COUNT) for _ in range(9)}) == 1
    with pytest.raises(IndexError):
        gate.count(statistics.event(1.0, 1, RECORD_COUNT))


def test_the_receipt_has_only_what_was_drawn(tmp_path):
    gate = toys.gate_for(VALUES, PLAN, folder=tmp_path)
    assert gate.receipt(0).plan.others == (INHERITED, COUNT)
    mean(gate)
    found = toys.gate_for(VALUES, PLAN, folder=tmp_path).receipt(2)
    assert (found.plan.others, found.plan.steps, found.is_seeded) == (PLAN.others[:3], 2, True)
    assert "key" not in repr(gate)
