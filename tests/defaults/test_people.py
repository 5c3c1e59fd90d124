"""Under default settings a record is a person, or the run is refused until the user says who is."""

import uuid
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jax_privacy
from jax_privacy.cli import arguments
from jax_privacy.data import dataset
from jax_privacy.data.settings import DataSettings
from jax_privacy.settings import override
from tests import helpers
from tests.defaults import cohorts
from tests.defaults.cohorts import accepted, cohort, in_a_table, in_folders, refusal, suggestions


def twin(scan):
    """Every other image has its patient's id in lower case, and without the zeros."""
    return scan.patient.lower().replace("n00", "n") if scan.view % 2 else scan.patient


def seven_digits(scan):
    return 4_000_000 + zlib.crc32(scan.patient.encode()) % 10**6


# With no question asked.
PLAIN = {
    "patient_id": lambda *x: in_a_table(*x, patient_id="{patient}"),
    "Patient ID, spelled in two ways": lambda *x: in_a_table(*x, **{"Patient ID": twin}),
    "subject beside a study": lambda *x: in_a_table(*x, subject="{patient}", study_id="{number}"),
    "MRN, beside descriptions": lambda *x: in_a_table(*x, MRN="{patient}", patient_age="{view}"),
    "DICOM": lambda *x: in_folders(*x, "{label}/{number}.dcm", PatientID="{patient}"),
    "DICOM in a table": lambda *x: in_a_table(*x, "{number}.dcm", {"PatientID": "{patient}"}),
    "an npz": lambda folder, x: cohorts.in_an_npz(folder, x, patient_ids=[y.patient for y in x]),
}
UNCLEAR = {
    "two columns": lambda *x: in_a_table(*x, patient_id="{patient}", user_id="{view}"),
    "lesion_id": lambda *x: in_a_table(*x, lesion_id="{patient}"),
    "a column of codes": lambda *x: in_a_table(*x, reference="{patient}"),
    "a subfolder": lambda *x: in_folders(*x, "{label}/{patient}/{view}.png"),
    "a site and a subfolder": lambda *x: in_folders(*x, "{label}/north/{patient}/a/{view}.png"),
    "a folder in a table": lambda *x: in_a_table(*x, "all/{patient}/study{view}/front.png"),
    "a name's start": lambda *x: in_folders(*x, "{label}/{patient}_{view}.png"),
    "a name's middle": lambda *x: in_a_table(*x, "scan-{patient}-slice{view}.png"),
    "edited copies": lambda *x: in_folders(*x, "{label}/{patient}_jpg.rf.a{number}b.png"),
    "a hospital's number": lambda *x: in_a_table(*x, hospital_number=seven_digits),
    "a long number": lambda *x: in_a_table(*x, subject_label=seven_digits),
    "an annotator beside a case": lambda *x: in_a_table(
        *x, case_id="{patient}", user_id=lambda y: y.number % 7
    ),
    "an id after a date": lambda *x: in_folders(*x, "{label}/20230105_{patient}_{view}.png"),
    "a name's end": lambda *x: in_folders(*x, "{label}/slice{view}_{patient}.png"),
    "a folder for each view": lambda *x: in_a_table(*x, "view{view}/{patient}.png"),
    "DICOM's names": lambda *x: in_folders(*x, "{label}/{number}.dcm", PatientName="{patient}"),
    "DICOM against a column": lambda *x: in_a_table(
        *x, "{number}.dcm", {"PatientID": "{patient}"}, person="a{number}"
    ),
}
LAYOUTS = PLAIN | UNCLEAR
# The first is the column whose name is plainer.
SECOND_OFFER = ("DICOM against a column", "an annotator beside a case")


def loaded(settings, words=()):
    config = jax_privacy.load_config("quickstart")
    override(config, arguments.parse(["train", *cohorts.flags(settings), *words]).overrides)
    return config, dataset.load(DataSettings.of(config))


def assert_records_are_patients(data, scans):
    whose = {scan.pixels.tobytes(): scan.patient for scan in scans}
    trained, scored = (
        [whose[x.tobytes()] for x in split.read(np.arange(len(split)))] if split else []
        for split in (data.train, data.evaluation)
    )
    assert not {*trained} & {*scored}
    assert len(trained) + len(scored) == len(scans)
    assert len({*zip(trained, data.train.record_numbers, strict=True)}) == len({*trained})
    assert data.train.record_numbers.max() + 1 == len({*trained})


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=4)
@given(
    patients=st.integers(40, 60),
    views=st.integers(2, 4),
    seed=st.integers(0, 99),
    spelling=st.sampled_from(["MRN{:05}", "patient{}", "{:06}", "P-{}"]),
)
def test_no_patient_is_on_both_sides(layout, patients, views, seed, spelling, tmp_path_factory):
    """Or else the run is refused, and then the first flags that it suggests make it so."""
    if layout == "a column of codes" and spelling == "{:06}":
        spelling = "X{}"  # Bare numbers under a name that says nothing could be any measurement.
    scans = cohort(patients, views, seed, spelling=spelling)
    data = LAYOUTS[layout](tmp_path_factory.mktemp("cohort"), scans)
    config, found = loaded(data)
    if layout in UNCLEAR:
        with pytest.raises(jax_privacy.UserError, match="Say who is who") as refused:
            jax_privacy.plan(config)
        offered = suggestions(str(refused.value))
        assert offered[-1] == ["--config.data.group_column=none"]
        config, found = loaded(data, offered[layout in SECOND_OFFER])
    assert found.doubts == ()
    assert_records_are_patients(found, scans)


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["patient_id", "DICOM", "a subfolder", "a name's start"])
def test_no_id_leaves_private_and_the_statement_is_for_a_person(layout, tmp_path, command):
    data = LAYOUTS[layout](tmp_path / "data", cohort())
    words = suggestions(refusal(command, data))[0] if layout in UNCLEAR else []
    outcome = command("train", *cohorts.flags(data), *words, "--workdir=run")
    assert outcome.status == 0, outcome.err
    assert "a record is   all the images of one " in outcome.err
    assert helpers.read_json(tmp_path / "run/release/privacy.json")["unit"] == "group"
    outside = [x for x in (tmp_path / "run").rglob("*") if x.is_file() and "private" not in x.parts]
    assert len(outside) > 8
    assert [x for x in outside if b"mrn0" in x.read_bytes().lower()] == []


@pytest.mark.parametrize("layout", ["patient_id", "DICOM", "a subfolder"])
def test_the_users_word_and_public_data_make_each_image_a_record(layout, tmp_path, command):
    data = LAYOUTS[layout](tmp_path / "data", cohort())
    for word, reason in (("group_column=none", "data.group_column says"), ("public=1", "the data")):
        assert f"A record is one image, since {reason}" in accepted(
            command, data, f"--config.data.{word}"
        )


def test_the_plan_says_what_a_record_is_and_why(tmp_path, command):
    data = PLAIN["patient_id"](tmp_path / "data", cohort())
    for declared in ([], ["--config.data.num_examples=50", "--config.training.batch_size=10"]):
        plan = command("plan", *cohorts.flags(data), *declared).out
        assert "all the images of one patient_id, since that column names a person" in plan


UNRELATED = [
    "IMG_{number:04}",
    "DSC{number:05}",
    "{label}.{number}",
    "{label} ({number})",
    lambda x: f"IMG_202106{x.number % 12 + 10}_1422{x.number:03}",
    lambda x: f"20{x.number % 20:02}-06-03 14.22.{x.number}",
    lambda x: f"photo_{x.number % 28 + 1}-03-2023_{x.number}",
    lambda x: f"{int(x.label == 'normal')}_{x.number}",
    lambda x: f"term{'abcdefghijklmnopqrstuvwxyz'[x.number % 26]}_s_{7919 * x.number:06}",
    lambda x: str(uuid.UUID(bytes=x.pixels.tobytes()[:16])),
    lambda x: x.pixels.tobytes()[:4].hex(),
]


@pytest.mark.parametrize("name", UNRELATED)
def test_unrelated_photographs_meet_no_question(name, tmp_path, command):
    for scan in cohort(300, views=1, learnable=True):
        stem = name(scan) if callable(name) else name.format(**scan._asdict())
        cohorts.save(tmp_path / "data" / scan.label / f"{stem}.png", scan.pixels)
    data = {"data.name": "folder", "data.path": tmp_path / "data"}
    assert "one image, since nothing shows who is who" in accepted(command, data)


def test_columns_and_folders_that_name_nobody_meet_no_question(tmp_path, command):
    columns = {
        "id": "{number}",
        "site_id": lambda x: x.number % 7,
        "class_id": lambda x: len(x.label),
        "age": lambda x: 30 + x.number % 40,
        "icd10": lambda x: f"C50{x.number % 9}",
        "finding_name": lambda x: "abcdefghi"[x.number % 9],
        "skin_fold": lambda x: x.number % 31,
        "date": lambda x: f"2020-01-{x.number % 28 + 1:02}",
    }
    scans = [x._replace(view=x.number % 12) for x in cohort(120, views=1)]
    data = in_a_table(tmp_path / "data", scans, "images_{view:03}/{label}/{number}.png", **columns)
    assert "one image, since nothing shows who is who" in accepted(command, data)


@pytest.mark.parametrize("edit", [np.fliplr, np.rot90, lambda x: x // 2 + 60])
def test_edited_copies_are_told_by_their_looks(edit, tmp_path, command):
    scans = [x._replace(pixels=edit(x.pixels)) if x.view else x for x in cohort(views=2)]
    data = in_folders(tmp_path / "data", scans)
    message = refusal(command, data)
    assert "look like edited copies" in message
    accepted(command, data, *suggestions(message)[0])


def test_a_study_is_refused_as_the_group_where_patients_have_several(tmp_path, command):
    scans = cohort()
    for data in (
        in_a_table(tmp_path / "a", scans, patient_id="{patient}", accession="{patient}-{view}"),
        in_a_table(tmp_path / "b", scans, "{patient}/{view}.png", accession="A{number}"),
        in_a_table(
            tmp_path / "c", scans, "{number}.dcm", {"PatientID": "{patient}"}, accession="{number}"
        ),
    ):
        data["data.group_column"] = "accession"
        message = refusal(command, data)
        assert "one person can be in several groups by accession" in message
        assert_records_are_patients(loaded(data, suggestions(message)[0])[1], scans)


def test_one_image_under_two_ids_is_refused_until_it_is_explained(tmp_path, command):
    scans = cohort()
    scans[3] = scans[3]._replace(pixels=scans[0].pixels)
    data = in_a_table(tmp_path / "data", scans, patient_id="{patient}") | {"data.holdout": 0}
    message = refusal(command, data | {"data.group_column": "patient_id"})
    assert "also under another patient_id" in message
    counts = [len({*loaded(data, words)[1].train.groups}) for words in suggestions(message)]
    assert counts == [49, 50]


def test_a_blank_image_says_nothing_of_two_people(tmp_path, command):
    scans = [x._replace(pixels=0 * x.pixels) if x.view == 2 else x for x in cohort()]
    accepted(command, in_a_table(tmp_path / "data", scans, patient_id="{patient}"))


@pytest.mark.parametrize("missing", ["", "unknown", "N/A", "-1"])
def test_missing_ids_are_refused(missing, tmp_path, command):
    data = in_a_table(
        tmp_path / "a", cohort(), patient_id=lambda x: x.patient if x.number > 1 else missing
    )
    assert "missing" in refusal(command, data)


def test_a_blank_id_does_not_let_studies_stand_for_people(tmp_path, command):
    columns = {
        "patient_id": lambda x: x.patient if x.number else "",
        "accession": lambda x: f"{x.patient}-{x.view // 2}",
    }
    data = in_a_table(tmp_path / "a", cohort(), **columns)
    message = refusal(command, data)
    assert ("patient_id" in message, "accession" in message) == (True, False)
    assert "several groups" in refusal(command, data | {"data.group_column": "accession"})


@pytest.mark.parametrize("layout", ["{hash}_{side}CC", "{count}O{side}", "IMG{number}_P{count}"])
def test_the_suggested_pattern_finds_the_whole_id(layout, tmp_path, command):
    scans = cohort(60, views=2)
    for scan in scans:
        own = {"count": seven_digits(scan), "hash": f"{zlib.crc32(scan.patient.encode()):08x}"}
        stem = layout.format(**own, side="DS"[scan.view], number=scan.number)
        cohorts.save(tmp_path / "data" / scan.label / f"{stem}.png", scan.pixels)
    data = {"data.name": "folder", "data.path": tmp_path / "data"}
    assert_records_are_patients(loaded(data, suggestions(refusal(command, data))[0])[1], scans)


def test_dicom_whose_ids_were_all_made_the_same_is_refused(tmp_path, command):
    data = in_folders(tmp_path / "a", cohort(views=1), "{label}/{number}.dcm", PatientID="0000")
    accepted(command, data, *suggestions(refusal(command, data))[0])


def test_a_person_in_both_of_a_folders_splits_is_trained_on_and_not_scored(tmp_path):
    scans = [x._replace(view="test" if x.number > 100 else "train") for x in cohort()]
    data = in_folders(tmp_path, scans, "{view}/{label}/{number}.dcm", PatientID="{patient}")
    found = loaded(data)[1]
    assert (len(found.train), len(found.evaluation)) == (101, 48)
    assert not {*found.train.groups} & {*found.evaluation.groups}


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"data.group_pattern": "MRN"}, "its first group"),
        ({"data.group_pattern": "(MRN"}, "a regular expression"),
        ({"data.group_pattern": "(MRN0010[0-9])"}, "finds nobody in 123 path(s)"),
        ({"data.group_pattern": "(.)", "data.group_column": "a"}, "Leave one empty"),
        ({"data.report_by": "patient_id"}, "whose ids the report would list"),
        ({"data.train_split": "train[:9]"}, "a split cannot be a slice"),
    ],
)
def test_mistakes_are_named(changes, words, tmp_path, command):
    data = in_a_table(tmp_path / "data", cohort(), "{patient}-{view}.png", patient_id="{patient}")
    assert words in refusal(command, data | changes)


@pytest.mark.parametrize("columns", [{}, {"patient_id": "{patient}"}], ids=["images", "groups"])
def test_no_record_moves_another_between_a_searchs_halves(columns, tmp_path):
    def halves(scans):
        data = in_a_table(tmp_path, scans, **columns) | {"data.holdout": 0.5}
        data["data.group_column"] = next(iter(columns), "")
        return [{*loaded(data | {"data.eval_half": x})[1].evaluation.digests} for x in (1, 2)]

    scans = cohort(40, views=1)
    everyone = halves(scans)
    for left_out in range(6):
        fewer = halves(scans[:left_out] + scans[left_out + 1 :])
        assert all(own <= whole for own, whole in zip(fewer, everyone, strict=True))
