"""All that release 0.3.0 stored opens, and its half-finished runs end as they did."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest

from tests.stored import study
from tests.stored.test_0_2_0 import assert_ends_as_it_did


@pytest.mark.slow
def test_every_job_is_taken_up_and_every_release_verifies(tmp_path, sweep, command):
    shutil.rmtree(tmp_path / "img")
    study.write_inputs(tmp_path)
    with tarfile.open(Path(__file__).with_name("0_3_0.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    folders = sorted(tmp_path.glob("runs/*"))
    assert command(*study.AUDIT).status == 0
    for words in (study.FINISHED, *study.COMMANDS.values()):
        # The study has moved, and its runs ask where their ledger now is.
        outcome = command(*words, "--config.privacy.ledger=study.ledger")
        assert outcome.status == 0, outcome.err
    assert sorted(tmp_path.glob("runs/*")) == folders
    assert_ends_as_it_did("")
    releases = [each.parent for each in tmp_path.rglob("scores.json")]
    assert [command("verify", each).status for each in releases] == [0] * 11
    assert len(json.loads(command("budget", "study.ledger", "--json").out)["entries"]) >= 2
