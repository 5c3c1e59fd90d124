"""`verify` covers every file of a release, and every claim in it."""

import copy
import dataclasses
import functools
import json
import operator
import shutil

import pytest

import jax_privacy
from jax_privacy import UserError
from jax_privacy.release import contents
from tests import helpers

FORMAT_1 = helpers.ROOT / "tests" / "format_1" / "release"
FORMAT_2 = helpers.ROOT / "tests" / "format_2" / "release"


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fresh")
    jax_privacy.train(helpers.tiny_config({"privacy.noise_multiplier": 2.0}), folder)
    return folder / "release"


@pytest.fixture
def verify(command, tmp_path):
    """Of a copy with one file replaced, or with None removed."""

    def run(release, name, content):
        shutil.rmtree(tmp_path / "copy", ignore_errors=True)
        file = shutil.copytree(release, tmp_path / "copy") / name
        if content is None:
            file.unlink()
        else:
            file.write_bytes(json.dumps(content).encode() if isinstance(content, dict) else content)
        return command("verify", tmp_path / "copy")

    return run


def nudged(value):
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return value * 1.0001 if isinstance(value, float) else value + 1
    return value + "x" if isinstance(value, str) else True


def edits(record, place=()):
    """Every field at every depth: removed, changed a little, and given other types."""
    at = functools.reduce(operator.getitem, place, record)
    for key in at if isinstance(at, dict) else range(len(at)):
        value = at[key]
        for new in ["removed", nudged(value), None, "text", [[1]], {"a": 1}, -1]:
            changed = copy.deepcopy(record)
            parent = functools.reduce(operator.getitem, place, changed)
            if new == "removed":
                del parent[key]
            else:
                parent[key] = new
            if changed != record:
                yield (*place, key, new), changed
        if isinstance(value, dict | list):
            yield from edits(record, (*place, key))
    if isinstance(at, dict):
        changed = copy.deepcopy(record)
        functools.reduce(operator.getitem, place, changed)["audited_by"] = "anyone"
        yield (*place, "a new field"), changed


@pytest.mark.slow
@pytest.mark.parametrize("name", ["privacy.json", "model.json"])
@pytest.mark.parametrize("which", ["fresh", "from a sweep, with a parent and groups"])
def test_a_change_to_any_field_fails(name, which, request, verify):
    release = request.getfixturevalue("fresh") if which == "fresh" else FORMAT_2
    record = helpers.read_json(release / name)
    assert verify(release, name, record).status == 0, "saved again, it is the same"
    outcomes = {repr(edit): verify(release, name, changed) for edit, changed in edits(record)}
    assert len(outcomes) > 100
    assert [edit for edit, each in outcomes.items() if each.status not in (1, 2) or each.out] == []


@pytest.mark.slow
def test_a_change_to_any_file_fails(verify):
    names = sorted(path.name for path in FORMAT_2.iterdir())
    assert len(names) == 5
    for name in names:
        content = (FORMAT_2 / name).read_bytes()
        flipped = content[:-9] + bytes([content[-9] ^ 1]) + content[-8:]
        for damaged in (None, b"", b"{}", b"[" * 10**5, content[:-20], content + b"x", flipped):
            assert verify(FORMAT_2, name, damaged).status in (1, 2), (name, damaged)
    assert "secret is not a file of the release" in verify(FORMAT_2, "secret", b"x").err
    assert verify(FORMAT_2, ".labels.csv", b"x").status == 1
    assert verify(FORMAT_2, ".DS_Store", b"x").status == 0
    words = (FORMAT_2 / "privacy.md").read_bytes()
    assert verify(FORMAT_2, "privacy.md", words.replace(b"\n", b"\r\n")).status == 0


def test_reordered_classes_neither_verify_nor_load(fresh, verify, tmp_path):
    model = helpers.read_json(fresh / "model.json")
    assert verify(fresh, "model.json", {**model, "classes": model["classes"][::-1]}).status == 1
    with pytest.raises(UserError, match=r"model\.json does not match"):
        jax_privacy.load_model(tmp_path / "copy")


@pytest.mark.parametrize(
    "change",
    [
        {"epsilon": 0.1},
        {"sampling": "shuffled"},
        {"unit": "image"},
        {"num_examples_source": "guessed"},
        {"sweep": {"epsilon": 0.1}},
    ],
    ids=str,
)
@pytest.mark.parametrize("is_restated", [False, True], ids=["format 2", "today's format"])
def test_a_false_claim_fails_even_with_its_hashes_made_anew(change, is_restated, verify, tmp_path):
    release = contents.Release(shutil.copytree(FORMAT_2, tmp_path / "release"))
    if is_restated:
        particulars = {**release.statement()["particulars"], "owner": "A hospital"}
        assert contents.restate(release, lambda x: dataclasses.replace(x, particulars=particulars))
    facts = helpers.read_json(release.folder / "privacy.json")
    assert verify(release.folder, "privacy.json", facts).status == 0
    facts |= {name: facts[name] | x if isinstance(x, dict) else x for name, x in change.items()}
    claims = {name: x for name, x in facts.items() if name != "format_version"}
    facts["statement_sha256"] = contents.statement_sha256(claims)
    outcome = verify(release.folder, "privacy.json", facts)
    assert (outcome.status, f"{next(iter(change))} is stated as" in outcome.err) == (1, True)


def test_limits_that_are_left_out_fail_even_with_the_hashes_made_anew(fresh, tmp_path, command):
    folder = shutil.copytree(fresh, tmp_path / "copy")
    contents.write_statement(folder, contents.Release(folder).statement() | {"not_covered": []})
    assert "not_covered is stated as" in command("verify", folder).err


@pytest.mark.slow
def test_of_format_1_it_checks_what_it_can_and_names_the_rest(verify):
    facts = helpers.read_json(FORMAT_1 / "privacy.json")
    outcome = verify(FORMAT_1, "privacy.json", facts)
    assert outcome.status == 0
    assert "the names and order of the classes" in outcome.out.partition("could not be checked")[2]
    grouped = {"unit": "group", "group_column": "patient_id", "images_per_group": 8}
    for change in ({"group_column": "patient_id"}, grouped, {"sampling": "x"}, {"clip_norm": 2.0}):
        assert verify(FORMAT_1, "privacy.json", facts | change).status == 1, change
    model = helpers.read_json(FORMAT_1 / "model.json")
    for changed in ({"format_version": 1}, model | {"classes": ["a", "b"]}):
        assert verify(FORMAT_1, "model.json", changed).status in (1, 2)
    for name in ("privacy.json", "model.json"):
        for _, changed in list(edits(helpers.read_json(FORMAT_1 / name)))[::13]:
            assert verify(FORMAT_1, name, changed).status in (0, 1, 2), "and no traceback"


@pytest.mark.parametrize(("batch_size", "status"), [(9, 0), (10, 1)])
def test_a_format_1_figure_from_an_unsound_grid_is_never_confirmed(
    batch_size, status, tmp_path, command, monkeypatch
):
    from jax_privacy.core.plan import Plan
    from jax_privacy.release import verification

    plan = Plan(10, batch_size, 100_000, 300.0, 1.0, 1e-12)
    folder = shutil.copytree(FORMAT_1, tmp_path / "copy")
    too_low = {"epsilon": 6.0, "epsilon_pld": 6.0, "accountant": "pld"}
    rdp = Plan(10, batch_size, 100_000, 300.0, 1.0, 1e-12, "rdp").epsilon
    facts = (
        helpers.read_json(folder / "privacy.json") | plan.as_json() | too_low | {"epsilon_rdp": rdp}
    )
    (folder / "privacy.json").write_text(json.dumps(facts))
    monkeypatch.setattr(verification, "_wrong_words", lambda *_: [])
    outcome = command("verify", folder)
    assert outcome.status == status
    assert (f"Verified: {plan.guarantee}" in outcome.out) == (status == 0)
