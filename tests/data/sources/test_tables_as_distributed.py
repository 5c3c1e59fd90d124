"""Tables with their own column names, ids, encodings, formats and several labels."""

import contextlib
import csv
import itertools

import numpy as np
import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
import xlwt

import jax_privacy
from jax_privacy.data import dataset, doubts
from jax_privacy.data.settings import DataSettings
from jax_privacy.data.sources.table import parquet
from jax_privacy.errors import UserError
from tests import helpers, own
from tests.data.images.test_decoding import mutations
from tests.defaults.cohorts import suggestions


def write_csv(path, rows, encoding="utf-8"):
    with path.open("w", newline="", encoding=encoding) as file:
        csv.writer(file).writerows(rows)


def write_workbook(path, rows, **others):
    book = openpyxl.Workbook()
    book.active.append(["Notes, on a sheet of their own"])
    for name, content in {"data": [["A title"], [], *rows], **others}.items():
        sheet = book.create_sheet(name)
        for row in content:
            sheet.append(row)
    book.save(path)


def write_old_workbook(path, rows):
    book = xlwt.Workbook()
    sheet = book.add_sheet("data")
    for number, row in enumerate(rows):
        for column, value in enumerate(row):
            if value == "#N/A":
                sheet.row(number).set_cell_error(column, "#N/A!")
            else:
                sheet.write(number, column, value)
    book.save(path)


def write_parquet(path, rows):
    columns = {name: cells for name, *cells in zip(*rows, strict=True)}
    pyarrow.parquet.write_table(pyarrow.table(columns), path)


WRITERS = {
    "a.csv": write_csv,
    "a.xlsx": write_workbook,
    "a.xls": write_old_workbook,
    "a.parquet": write_parquet,
}


@pytest.fixture
def load(tmp_path):
    """Takes columns, and lists an image for each row."""

    def run(columns, name="a.csv", written_in=None, **settings):
        count = len(next(iter(columns.values())))
        for number in range(count):
            helpers.save_image(tmp_path / f"{number}.png", number, (2, 2))
        columns = {"path": [f"{number}.png" for number in range(count)], **columns}
        rows = [list(columns), *map(list, zip(*columns.values(), strict=True))]
        WRITERS[name](tmp_path / name, rows, *[written_in] * bool(written_in))
        found = dataset.load(DataSettings("csv", str(tmp_path / name), holdout=0, **settings))
        doubts.refuse(found.doubts)
        return found

    return run


@pytest.mark.slow
def test_every_format_and_arrays_give_the_same_weights(here):
    rows, data = [["Image Index", "dx", "Patient", "set", "age"]], {}
    for number in range(24):
        pixels = helpers.save_image(here / "scans" / f"{1000 + number}.png", number, (8, 8))
        label, group, part = number % 3, number // 2, "train" if number < 18 else "test"
        rows.append([1000 + number, label, group, part, None if number % 5 else 61.5])
        for key, value in {"images": pixels, "labels": label, "groups": group}.items():
            data.setdefault(part, {}).setdefault(key, []).append(value)
    settings = {"privacy.seed": 0, "data.group_column": "patient", "data.images_per_group": 2}
    settings["data.classes"] = "0,1,2"
    columns = {"path_column": "Image Index", "label_column": "dx", "split_column": "set"}
    found = []
    for name, write in WRITERS.items():
        write(here / name, rows)
        table = {**columns, "name": "csv", "path": name, "image_folder": "scans"}
        config = own.config(settings | {f"data.{key}": value for key, value in table.items()})
        found.append(
            (
                jax_privacy.train(config, f"{name}-run")["loss"],
                helpers.weights(here / f"{name}-run"),
            )
        )
    found.append(
        (
            jax_privacy.train(own.config(settings), "run", data)["loss"],
            helpers.weights(here / "run"),
        )
    )
    for each in found[1:]:
        np.testing.assert_equal(each, found[0])


def test_each_refusal_names_the_flag_that_leads_on(here, command):
    rows = [
        [f"LES_{n // 2}", f"IMG_{n}", "ab"[n // 2 % 2], ["train", "test"][n > 7]] for n in range(12)
    ]
    for number in range(12):
        helpers.save_image(here / f"scans/part_{number % 2}/IMG_{number}.JPG", number, (8, 8))
    write_csv(here / "a.csv", [["lesion_id", "Image Index", "dx", "subset"], *rows])
    flags = own.flags({"data.name": "csv", "data.path": "a.csv"})

    outcome = command("check", *flags)
    answers = [suggestions(each)[0] for each in outcome.err.split("\n\n")[1:]]
    assert answers[:2] == [
        ["--config.data.split_column=subset"],
        ["--config.data.group_column=lesion_id"],
    ]
    words = itertools.chain(*answers)
    assert command("check", *flags, *words).status == 0

    helpers.save_image(here / "scans/part_0/IMG_1.png", 99, (8, 8))
    assert (
        "IMG_1 could be part_0/IMG_1.png or part_1/IMG_1.JPG"
        in command("check", *flags, "--config.data.image_folder=scans").err
    )


FINDINGS = ["A|B", "No Finding", "B", "C | A", "", "D"]


@pytest.mark.parametrize(
    ("labels", "separator"),
    [(FINDINGS[:4], "|"), (["a;b", "b;c"], ";"), (["0", "1", "2", "0 1", "1 2"], " ")],
)
def test_several_labels_in_a_cell_are_refused_without_the_separator(load, labels, separator):
    with pytest.raises(UserError) as error:
        load({"label": labels})
    assert f"data.label_separator={separator!r}" in str(error.value)


@pytest.mark.parametrize(
    "labels",
    [["pickup truck", "truck", "pickup", *"abcdefg"], ["T-shirt/top", "top"], ["a, b", "c"]],
)
def test_a_name_may_hold_a_separator(load, labels):
    assert load({"label": labels}).classes == tuple(sorted(labels))


def test_several_labels_in_a_cell(load):
    lists = [cell.replace(" | ", "|").split("|") for cell in FINDINGS]
    for cells, name in ((FINDINGS, "a.csv"), (lists, "a.parquet")):
        found = load({"label": cells}, name, label_separator="|")
        assert found.classes == ("A", "B", "C", "D", "No Finding")
        assert [np.flatnonzero(row).tolist() for row in found.train.labels] == [
            [0, 1],
            [4],
            [1],
            [0, 2],
            [],
            [3],
        ]


@pytest.mark.parametrize("name", WRITERS)
def test_a_column_for_each_label(load, name):
    columns = {"Edema ": [1.0, 0.0, None, -1.0], "Mass": [True, True, False, False]}
    found = load(columns, name, label_columns=("Mass", "edema"))
    assert found.train.labels.tolist() == [[1, 1], [1, 0], [0, 0], [0, -1]]
    assert (found.classes, found.classes_are_declared) == (("Mass", "edema"), True)
    spelled = load(
        {**columns, "Mass": ["1E+00", "1,0", "No", "0.00e0"]}, name, label_columns=("Mass", "edema")
    )
    assert (spelled.train.labels == found.train.labels).all()
    with pytest.raises(UserError, match="has '2' for Mass"):
        load({**columns, "Mass": [0, 1, 2, 0]}, name, label_columns=("Mass", "edema"))


@pytest.mark.parametrize("name", ["a.xlsx", "a.xls"])
def test_an_error_in_a_workbooks_cell_is_not_taken_for_a_blank(load, name):
    with pytest.raises(UserError, match="'#N/A' for b"):
        load({"a": [1, 0], "b": ["#N/A", 1]}, name, label_columns=("a", "b"))


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["1", "1.0", "0", "0.00"], ("0", "1")),
        (["1.0", "0.0"], ("0.0", "1.0")),
        (["1.1", "1.10", "01", "1"], ("01", "1", "1.1", "1.10")),
        (["no finding", "no\xa0finding", "mass"], ("mass", "no finding")),
    ],
)
def test_two_spellings_of_one_label_are_one_class(load, labels, classes):
    assert load({"label": labels}).classes == classes


def test_two_spellings_of_one_id_are_one_group(load):
    found = load({"label": "abab", "id": ["7", "7.0", "007", "8"]}, group_column="id")
    assert found.train.groups.tolist() == ["007", "007", "007", "8"]


@pytest.mark.parametrize(
    ("ids", "are_twins"),
    [
        (["00004102", 4102], True),
        (["P-007", "p-7"], True),
        (["0", "00"], True),
        (["481-0001", "4810001"], True),
        (["P-7", "P7"], True),
        (["1-11", "11-1"], False),
        (["107", "17"], False),
        (["70", "7"], False),
        (["1.05", "1.5"], False),
    ],
)
def test_ids_that_differ_in_case_or_leading_zeros_are_one_persons(load, ids, are_twins):
    found = load({"label": "ab", "id": ids}, "a.xlsx", group_column="id")
    given = {"images": found.train.read(np.arange(2)), "labels": [0, 1], "groups": ids}
    as_arrays = dataset.load(DataSettings("arrays", holdout=0, arrays={"train": given}))
    assert [len({*x.train.groups}) for x in (found, as_arrays)] == [2 - are_twins] * 2


def test_a_carriage_return_in_a_workbook_makes_no_other_id(load):
    ids = ["P1", "P1_x000D_\n", "P2", "tile_x0012_y"]
    found = load({"label": "abab", "id": ids}, "a.xlsx", group_column="id")
    assert found.train.groups.tolist() == ["P1", "P1", "P2", "tile_x0012_y"]


@pytest.mark.parametrize("missing", ["#N/A", "NA", "NULL", "nan"])
def test_a_missing_value_is_neither_a_class_nor_a_group(load, missing):
    with pytest.raises(UserError, match="looks like a missing value"):
        load({"label": ["a", "b", missing]})
    assert len(load({"label": ["a", "b", missing]}, classes=("a", "b", missing)).train) == 3
    with pytest.raises(UserError, match="means that it is missing"):
        load({"label": "ab", "id": ["1", missing]}, group_column="id")


@pytest.mark.parametrize(
    ("labels", "encoding"),
    [
        (["łagodny", "złośliwy"], "cp1250"),
        (["норма", "опухоль"], "cp1251"),
        (["良性", "悪性"], "shift_jis"),
    ],
)
def test_another_code_page_is_refused_until_it_is_named(load, labels, encoding):
    with pytest.raises(UserError, match=r"data\.encoding"):
        load({"label": labels}, written_in=encoding)
    assert load({"label": labels}, written_in=encoding, encoding=encoding).classes == tuple(
        sorted(labels)
    )


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16", "utf-16-le", "utf-16-be"])
def test_western_labels_are_read_whatever_else_the_file_holds(load, encoding):
    words = [
        "niño",
        "lèpre",
        "größe",
        "coração",
        "5 µm",
        "±2°",
        "“so”",
        "€",
        "l’œil",
        "½",
        "a",
        "b",
    ]
    generator = np.random.default_rng(0)
    for _ in range(40):
        labels = generator.choice(words, generator.integers(2, 5), replace=False).tolist()
        notes = ["".join(generator.choice(words, generator.integers(4))) for _ in labels]
        assert load({"label": labels, "notes": notes}, written_in=encoding).classes == tuple(
            sorted(labels)
        )


@pytest.mark.parametrize("label", ["$\\frac$ 猫", "Ã", "🙂", "é" * 9, "a\u200db"])
def test_what_is_valid_utf_8_is_read_as_that(load, label):
    assert label in load({"label": [label, "b"], "notes": ["# coding: cp1252", "§¶†"]}).classes


def test_two_sheets_with_the_columns_are_refused(tmp_path):
    rows = [["path", "label"], ["a.png", "a"]]
    write_workbook(tmp_path / "a.xlsx", rows, more=rows)
    with pytest.raises(UserError, match="sheets 'data', 'more'"):
        dataset.load(DataSettings("csv", str(tmp_path / "a.xlsx")))


def test_a_number_in_a_workbook_keeps_the_zeros_that_it_is_shown_with(tmp_path):
    book = openpyxl.Workbook()
    for row in (["path", "label"], [7, "a"], [12, "b"]):
        book.active.append(row)
    for cell in (book.active["A2"], book.active["A3"]):
        cell.number_format = "000"
        helpers.save_image(tmp_path / f"{cell.value:03}.png", cell.value)
    book.save(tmp_path / "a.xlsx")
    assert len(dataset.load(DataSettings("csv", str(tmp_path / "a.xlsx"), holdout=0)).train) == 2

    book.active["XFD1048576"] = "stray"
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(UserError, match="row 1048576"):
        dataset.load(DataSettings("csv", str(tmp_path / "a.xlsx")))


@pytest.mark.parametrize("name", WRITERS)
def test_fuzzed_tables_give_data_or_our_error(load, tmp_path, name):
    load({"a": [1, 0, -1], "b": ["1", "", "0"], "id": "xyy"}, name, label_columns=("a", "b"))
    settings = DataSettings(
        "csv", str(tmp_path / name), group_column="id", label_columns=("a", "b")
    )
    for content in mutations((tmp_path / name).read_bytes(), 200):
        (tmp_path / name).write_bytes(content)
        with contextlib.suppress(UserError):
            assert np.isin(dataset.load(settings).train.labels, (1, 0, -1)).all()


def test_lists_that_pandas_wrote(load):
    cells = {"label": ["['Edema', 'Mass']", "['Edema']", "[]"]}
    with pytest.raises(UserError, match="label_separator=,"):
        load(cells)
    for separator in ",;":
        found = load(cells, label_separator=separator).train.labels
        assert found.tolist() == [[1, 1], [1, 0], [0, 0]]


def test_labels_that_cannot_be_what_they_seem_are_refused(load):
    with pytest.raises(UserError, match="rows of 0 and 1"):
        load({"label": [[1, 0, 0], [0, 1, 1]]}, "a.parquet", label_separator="|")
    with pytest.raises(UserError, match="b is all blank"):
        load({"a": [1, 0], "b": ["=1-B4", "=1-B5"]}, "a.xlsx", label_columns=("a", "b"))


def test_nanoseconds_and_a_named_byte_order_mark(load):
    assert load({"label": "ab", "when": np.array([1, 2], "datetime64[ns]")}, "a.parquet")
    assert load({"label": "ab"}, written_in="utf-8-sig", encoding="utf-8-sig")


def test_parquet_columns_stay_under_their_own_names(tmp_path):
    times = pyarrow.array([[1]], pyarrow.list_(pyarrow.timestamp("ns")))
    columns = [["first"], [{"path": "inner"}], ["a.png"], ["second"], times, ["cat"]]
    names = ["note", "image", "image.path", "note", "visits", "label"]
    pyarrow.parquet.write_table(pyarrow.table(columns, names=names), tmp_path / "a.parquet")
    (sheet,) = parquet.sheets(tmp_path / "a.parquet", "")
    ((_, header),), ((_, row),) = sheet.head, sheet.rows_after(0)
    assert sorted(zip(header, row, strict=True)) == [
        ("image.path", "a.png"),
        ("label", "cat"),
        ("note", "first"),
        ("note", "second"),
        ("visits", "1970-01-01 00:00:00.000000001"),
    ]
