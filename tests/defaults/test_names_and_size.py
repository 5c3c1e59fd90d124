"""A release names nothing rare, and does not give N away."""

import numpy as np
import pytest

import jax_privacy
from jax_privacy.settings import override
from tests import helpers
from tests.defaults import cohorts
from tests.defaults.cohorts import accepted, cohort, in_a_table, in_folders, refusal, suggestions


def unrelated(count=60):
    return cohort(count, views=1, learnable=True)


@pytest.mark.parametrize(
    "export",
    [
        lambda x: in_folders(x, cohort(), "{patient}/ST1/SE1/{view}.dcm", PatientID="{patient}"),
        lambda x: in_folders(x, cohort(6, views=20), "{patient}/{view}.png"),
        lambda x: in_folders(x, cohort(6, views=20, spelling="0{}"), "{patient}/{view}.png"),
        lambda x: in_folders(x, cohort(6, 20, spelling="SMITH_J_4810{}"), "{patient}/{view}.png"),
        lambda x: in_folders(x, cohort(6, 20, spelling="4{}"), "{patient}/{view}.png"),
        lambda x: in_folders(
            x, [y._replace(label=f"LIDC-{y.number % 6:04}") for y in unrelated(120)]
        ),
        lambda x: in_folders(x, cohort(spelling="{}x"), "{patient}/{view}.png"),
        lambda x: in_a_table(x, cohort(), label="{patient}", mrn="{patient}"),
    ],
)
def test_patients_are_never_released_as_classes(export, tmp_path, command):
    message = refusal(command, export(tmp_path / "pacs"))
    assert "Give a folder for each class" in message
    assert "--config.data.classes" not in message, "nobody is to paste their patients' ids"


def test_not_even_if_they_are_declared(tmp_path, command):
    data = in_folders(tmp_path / "a", cohort(3), "{patient}/{view}.dcm", PatientID="{patient}")
    declared = {"data.classes": "MRN00101,MRN00102,MRN00103", "data.holdout": 0}
    assert "the records' own ids" in refusal(command, data | declared)


@pytest.mark.parametrize("names", ["n0144076{}", "0000{}", "{}", "grade {}", "class_00{}", "c{}"])
def test_numbered_classes_are_not_ids(names, tmp_path, command):
    scans = [x._replace(label=names.format(x.number % 6)) for x in unrelated(120)]
    accepted(command, in_folders(tmp_path / "data", scans))


@pytest.mark.parametrize("count", [1, 9, 10])
@pytest.mark.parametrize("name", ["sarcoma", "sarcoma, rare"])
def test_a_rare_class_is_refused_until_the_classes_are_declared(count, name, tmp_path, command):
    scans = [x._replace(label=name) if x.number < count else x for x in unrelated()]
    data = in_folders(tmp_path / "data", scans) | {"data.holdout": 0}
    words = suggestions(refusal(command, data))[0] if count < 10 else []
    assert f"{name} " in accepted(command, data, *words)


def test_rarity_counts_people_and_includes_the_evaluation_split(tmp_path, command):
    scans = [x._replace(label="sarcoma") if x.number < 12 else x for x in cohort()]
    data = in_a_table(tmp_path / "a", scans, patient_id="{patient}")
    assert "sarcoma" in refusal(command, data | {"data.group_column": "patient_id"})
    scans = [x._replace(label="sarcoma") if x.number == 0 else x for x in unrelated()]
    data = in_a_table(tmp_path / "b", scans, split=lambda x: "train" if x.number > 9 else "test")
    assert "sarcoma" in refusal(command, data)


@pytest.mark.slow
def test_n_is_hidden_unless_it_is_declared(tmp_path, command):
    data = in_folders(tmp_path / "data", unrelated()) | {"training.batch_size": 20}
    for name, changes in (("noised", {}), ("declared", {"data.num_examples": 50})):
        assert command("train", *cohorts.flags(data | changes), f"--workdir={name}").status == 0
        stated = helpers.read_json(tmp_path / name / "release" / "privacy.json")
        assert stated["num_examples_source"] == name
        assert command("verify", name).status == 0


@pytest.mark.parametrize("solved", ["epsilon", "steps"])
def test_a_plan_that_cannot_hide_n_asks_for_a_round_one(solved, tmp_path, command):
    data = in_folders(tmp_path / "data", unrelated(143)) | {"data.holdout": 0}
    flags = [x for x in cohorts.flags(data) if "training.steps" not in x]
    flags += [f"--config.privacy.solve_for={solved}", "--config.training.batch_size=20"]
    outcome = command("plan", *flags)
    assert (outcome.status, suggestions(outcome.err)) == (2, [["--config.data.num_examples=150"]])
    assert "150 images" in command("plan", *flags, *suggestions(outcome.err)[0]).out


def test_a_refusal_gives_all_its_reasons_and_together_their_flags_work(tmp_path, command):
    scans = [x._replace(label="sarcoma") if x.number == 0 else x for x in cohort()]
    data = in_a_table(tmp_path / "data", scans, lesion_id="{patient}", fold="{view}")
    data |= {"privacy.solve_for": "epsilon", "training.batch_size": 9}
    first, *reasons = refusal(command, data).split("\n\n")
    assert ("for 4 reasons" in first, len(reasons)) == (True, 4)
    accepted(command, data, *(word for each in reasons for word in suggestions(each)[0]))


def planned(changes):
    config = jax_privacy.base_config()
    override(config, {"data.name": "folder", "privacy.accountant": "rdp", **changes})
    return jax_privacy.plan(config)


@pytest.mark.parametrize(
    ("records", "delta"),
    [(5_000, 1e-5), (90_000, 1e-5), (100_000, 1e-6), (200_000, 1e-6), (2 * 10**6, 1e-7)],
)
def test_an_unset_delta_follows_n(records, delta):
    assert planned({"data.num_examples": records}).delta == delta
    assert planned({"data.num_examples": records, "privacy.delta": 1e-4}).delta == 1e-4
    assert planned({"data.num_examples": records, "data.public": True}).delta == 1e-5


@pytest.mark.slow
def test_delta_follows_a_hidden_n_and_a_large_one_is_on_the_first_screen(tmp_path):
    vectors = np.random.default_rng(0).standard_normal((120_000, 2), np.float32)
    data = {"train": {"images": vectors, "labels": np.arange(120_000) % 2}}
    config = jax_privacy.base_config()
    override(config, {"training.steps": 1, "privacy.accountant": "rdp", "data.holdout": 0})
    assert jax_privacy.train(config, tmp_path / "unset", data)["delta"] == 1e-6
    config.privacy.delta = 1e-5
    jax_privacy.train(config, tmp_path / "set", data)
    for name in ("unset", "set"):
        first_screen = (tmp_path / name / "release/privacy.md").read_text().split("technical")[0]
        assert ("not below 1/N" in first_screen) == (name == "set")


@pytest.mark.parametrize("solved", ["noise_multiplier", "epsilon"])
def test_statistics_take_shares_of_the_budget(solved):
    def noise(changes):
        changes |= {"data.num_examples": 5000, "task.balance": True, "privacy.solve_for": solved}
        return planned(changes).others[0].noise_multiplier

    name = "privacy.epsilon" if solved == "noise_multiplier" else "privacy.noise_multiplier"
    strict, loose = (1, 8) if solved == "noise_multiplier" else (100, 15)
    assert noise({name: strict}) > 3 * noise({name: loose})
    assert noise({"privacy.statistics_noise_multiplier": 30}) == 30
