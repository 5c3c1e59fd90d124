"""CSV files as spreadsheets save them: the same result as a clean one, or the cause."""

import contextlib
import unicodedata

import numpy as np
import pytest

from jax_privacy.data import dataset
from jax_privacy.data.settings import DataSettings
from jax_privacy.errors import UserError
from tests.data.images.test_decoding import mutations
from tests.helpers import save_image

CLEAN = (
    "path,label,split,patient_id\n"
    "img/a.png,bénin,train,007\n"
    "img/b.JPG,malin,train,7\n"
    "img/café.png,malin,train,007\n"
    "img/d.png,bénin,test,12\n"
)


@pytest.fixture
def load(tmp_path):
    for seed, name in enumerate(
        ("a.png", "b.JPG", unicodedata.normalize("NFD", "café.png"), "d.png")
    ):
        save_image(tmp_path / "img" / name, seed)

    def run(content, **settings):
        (tmp_path / "labels.csv").write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        return dataset.load(
            DataSettings(
                "csv", str(tmp_path / "labels.csv"), **{"group_column": "patient_id", **settings}
            )
        )

    return run


def quoted(text):
    return "".join(
        ",".join(f' "{cell}" ' for cell in line.split(",")) + "\n" for line in text.split()
    )


FORMS = {
    **{f"separator {sign!r}": CLEAN.replace(",", sign) for sign in ";\t|"},
    **{
        name: CLEAN.encode(name)
        for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
    },
    "Windows lines": CLEAN.replace("\n", "\r\n"),
    "old Mac lines": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "title": 'Study 12, "final,,,\n\n' + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "blank rows": CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "spaces": CLEAN.replace(",", " \xa0, "),
    "quotes": quoted(CLEAN),
    "header case": CLEAN.replace("path,label,split,patient_id", "Path,LABEL,Split,Patient ID"),
    "split case": CLEAN.replace("train", "Training"),
    "repeated header": CLEAN.replace("img/d", "path,label,split,patient_id\nimg/d"),
    "backslashes": CLEAN.replace("img/", ".\\img\\"),
    "drive letter": CLEAN.replace("img/", "C:\\Users\\me\\study\\img\\"),
    "extra columns": CLEAN.replace("\n", ',"a, b\nc",\n').replace('"a, b\nc"', "notes", 1),
    "formula text": CLEAN.replace(",007", ',="007"'),
    "decomposed": unicodedata.normalize("NFD", CLEAN),
}


def test_ids_stay_text(load):
    found = load(CLEAN)
    assert found.classes == ("bénin", "malin")
    assert (found.train.groups.tolist(), found.train.labels.tolist()) == (
        ["007", "007", "007"],
        [0, 1, 1],
    )
    assert found.evaluation.groups.tolist() == ["12"]


@pytest.mark.parametrize("form", FORMS)
def test_reads_like_the_clean_file(form, load):
    def facts(found):
        return (
            found.classes,
            found.train.fingerprint,
            found.evaluation.fingerprint,
            [*found.train.groups],
        )

    assert facts(load(FORMS[form])) == facts(load(CLEAN))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "lacks the column"),
        (CLEAN.split()[0], "no rows"),
        (CLEAN.replace("label", "subject"), "'label'. Its header has: path, subject"),
        (CLEAN.replace("patient_id", "id"), "'patient_id'"),
        (CLEAN.replace("split", "Label"), "two columns"),
        (CLEAN.replace("img/a", "img/\0a"), "NUL bytes"),
        (b"PK\x03\x04rest", "Save the sheet as CSV"),
        (CLEAN.replace(",7\n", ",\n"), "line 3: img/b.JPG has a blank patient_id"),
        (CLEAN.replace(",12", ",7"), "groups are in both"),
        (CLEAN.replace("img/b.JPG", "img/../img/a.png"), "twice, and differently, first on line 2"),
        (CLEAN.replace(",test", ",dev"), "has the split 'dev'"),
        (CLEAN.replace("malin,train,7", "mal,in,train,7"), "more cells"),
        (CLEAN.replace("img/b", '"img/b'), "line 3"),
        (CLEAN.replace("img/", "gone/"), "None of the files"),
    ],
)
def test_what_is_wrong_is_named(content, words, load):
    with pytest.raises(UserError) as error:
        load(content)
    assert words in str(error.value)


@pytest.mark.parametrize(
    ("column", "settings", "unit"),
    [
        ("Patient ID", {}, "Patient ID"),
        ("subject", {}, "subject"),
        ("patient_age", {}, ""),
        ("patient_id", {"group_column": "none"}, ""),
        ("patient_id", {"public": True}, ""),
    ],
)
def test_a_column_of_people_is_used_without_being_named(column, settings, unit, load):
    table = CLEAN.replace("patient_id", column).replace(",7", ",8")
    assert load(table, **{"group_column": "", **settings}).unit.name == unit


@pytest.mark.parametrize(
    ("common", "other", "count", "words"),
    [
        ("benign", "bening", 1, "'bening' and 'benign'"),
        ("benign", "Benign", 1, "'Benign' and 'benign'"),
        ("class a", "class b", 10, ""),
        ("grade 1", "grade 2", 1, ""),
        ("normal", "abnormal", 1, ""),
    ],
)
def test_labels_that_look_like_slips_are_refused(common, other, count, words, load, tmp_path):
    labels = [common] * 20 + [other] * count
    for number in range(len(labels)):
        save_image(tmp_path / f"{number}.png", 100 + number, size=(2, 2))
    rows = "".join(f"{number}.png,{label}\n" for number, label in enumerate(labels))
    doubts = load("path,label\n" + rows, group_column="").doubts
    assert [words in each for each in doubts] == [True] * bool(words)


def test_missing_damaged_and_unlabelled_files_are_listed_together(load, tmp_path):
    (tmp_path / "img" / "d.png").write_bytes(b"")
    with pytest.raises(
        UserError, match=r"(?s)3 problem.*unlabelled.*gone\.png: missing.*d\.png: not a"
    ):
        load(CLEAN.replace("b.JPG,malin", "b.JPG,") + "img/gone.png,malin,train,9\n")


def test_a_label_outside_the_declared_classes_is_refused(load):
    with pytest.raises(UserError, match=r"'malin', which is not in data\.classes"):
        load(CLEAN, classes=("bénin", "autre"))


def test_with_no_split_whole_groups_are_held_out_and_n_counts_groups(load, tmp_path):
    rows = []
    for number in range(120):
        save_image(tmp_path / f"{number}.png", 100 + number, size=(2, 2))
        rows.append(f"{number}.png,{number % 2},p{number // 3}\n")
    found = load("path,label,patient_id\n" + "".join(rows), holdout=0.25)
    held_out = set(found.evaluation.groups)
    assert 4 <= len(held_out) == len(found.evaluation) / 3 <= 18
    settings = DataSettings(
        "csv", str(tmp_path / "labels.csv"), group_column="patient_id", holdout=0.25
    )
    assert dataset.overview(settings).records == 40 - len(held_out)
    fewer = load("path,label,patient_id\n" + "".join(rows[:29:-1]), holdout=0.25)
    assert set(fewer.evaluation.groups) == {name for name in held_out if int(name[1:]) >= 10}


@pytest.mark.parametrize("form", ["quotes", "utf-16", "drive letter"])
def test_fuzzed_files_give_data_or_our_error(form, load):
    content = FORMS[form]
    for changed in mutations(content.encode() if isinstance(content, str) else content, 300):
        with contextlib.suppress(UserError):
            assert np.isin(load(changed).train.labels, range(4)).all()
