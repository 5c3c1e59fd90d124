"""Locks, on file systems with flock and without."""

import errno
import fcntl
import threading
import time

import pytest

from jax_privacy import locks
from jax_privacy.errors import UserError

LEFT_BY_ANOTHER_HOST = "4242\nanother-host\n"


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(locks, "_SECONDS_BETWEEN_TOUCHES", 0.01)
    monkeypatch.setattr(locks, "_SECONDS_BEFORE_SAYING", 0)
    monkeypatch.setattr(locks, "_SECONDS_OF_SILENCE", 0.5)


@pytest.fixture
def no_flock(monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", unsupported)


@pytest.mark.parametrize("has_flock", [True, False])
@pytest.mark.filterwarnings("ignore:.*flock")
def test_a_living_holder_is_waited_for_aloud(has_flock, tmp_path, request, capsys):
    if not has_flock:
        request.getfixturevalue("no_flock")
    order, is_held = [], threading.Event()

    def hold():
        with locks.held(tmp_path / "lock", "it"):
            is_held.set()
            time.sleep(1.2)
            order.append("first")

    threading.Thread(target=hold).start()
    is_held.wait()
    with locks.held(tmp_path / "lock", "the ledger"):
        order.append("second")
    assert order == ["first", "second"]
    assert "Waiting for another process that is using the ledger." in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore:.*flock")
def test_a_mark_from_another_host_is_reported_and_left(no_flock, tmp_path):
    (mark := tmp_path / "lock").write_text(LEFT_BY_ANOTHER_HOST)
    for if_taken in ("", "Taken."):
        refused = pytest.raises(UserError, match=f"no flock.*delete {mark}")
        with refused, locks.held(mark, "it", if_taken):
            pass
    assert mark.read_text() == LEFT_BY_ANOTHER_HOST


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*flock")
def test_a_job_that_is_queued_again_elsewhere_gives_up_with_the_cure(no_flock, here, sweep):
    assert sweep([{}]).status == 0
    (run,) = (here / "sweep" / "runs").iterdir()
    (run / "result.json").unlink()
    (run / "private" / "lock").write_text(LEFT_BY_ANOTHER_HOST)
    assert sweep([{}]).status == 1
    (log,) = (here / "sweep" / "private" / "logs").iterdir()
    assert f"delete {run / 'private' / 'lock'}" in log.read_text()
