"""Exports and public sets in the shapes that they come in, given by their path alone."""

import bz2
import gzip
import io
import json
import lzma
import os
import re
import subprocess
import sys
import tracemalloc
import zipfile

import numpy as np
import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from PIL import Image, ImageCms

from jax_privacy.data import dataset
from jax_privacy.data.images import decoding
from jax_privacy.data.images.picture import Geometry
from jax_privacy.data.settings import DataSettings
from jax_privacy.data.sources.files import dicom_fields
from jax_privacy.errors import UserError
from jax_privacy.settings import load_config
from tests.defaults import cohorts
from tests.defaults.cohorts import LABELS, SIDE, accepted, cohort, refusal, suggestions

SCANS = cohort(60, views=1)


def read(path, **settings):
    config = load_config("quickstart")
    for name, value in {"path": str(path), "image_size": SIDE, "holdout": 0.0, **settings}.items():
        config.data[name] = value
    return dataset.load(DataSettings.of(config))


def labels_of(data):
    """By the number in each file's name."""
    numbers = [int(re.findall(r"\d+", data.train.name(x))[-1]) for x in range(len(data.train))]
    return [data.train.labels[at].tolist() for at in np.argsort(numbers)]


def require_the_scans(data):
    assert data.classes == LABELS
    assert [LABELS[at] for at in labels_of(data)] == [scan.label for scan in SCANS]


def table(folder, header, row, name="labels.csv", layout="images/{number}.png", scans=SCANS):
    cohorts.in_folders(folder, scans, layout)
    lines = [header, *(row(x) if callable(row) else row.format(**x._asdict()) for x in scans)]
    (folder / name).write_text("\n".join(lines))
    return folder / name


def follow(command, settings):
    """Each flag that the refusal offers is accepted. Returns the refusal."""
    message = refusal(command, settings)
    assert suggestions(message)
    for flags in suggestions(message):
        accepted(command, settings, *flags)
    return message


class TestThePath:
    @pytest.mark.parametrize("save", [cohorts.in_folders, cohorts.in_a_table, cohorts.in_an_npz])
    def test_tells_the_source(self, command, tmp_path, save):
        path = save(tmp_path / "data", SCANS)["data.path"]
        assert re.search(r"^tumour +\d+ +\d+$", accepted(command, {}, path), re.M)

    def test_needs_no_config(self, command, tmp_path):
        outcome = command("check", cohorts.in_a_table(tmp_path / "data", SCANS)["data.path"])
        assert outcome.status == 0
        assert "224×224" in outcome.out

    def test_that_is_not_there_is_named(self, command):
        assert "lables.xlsx" in command("train", "lables.xlsx").err


class TestColumns:
    def test_the_only_ones_that_can_serve_are_used_and_named(self, command, tmp_path):
        path = table(tmp_path, "Scan,Age,Diagnosis", "{number},{number}y,{label}")
        require_the_scans(read(path))
        assert "images by Scan, labels from Diagnosis" in accepted(command, {}, path)
        planned = command("plan", path, *cohorts.flags({}))
        assert "labels from Diagnosis" in planned.out

    def test_several_that_could_be_the_labels_are_listed(self, command, tmp_path):
        path = table(
            tmp_path,
            "path,side,shape",
            lambda x: f"images/{x.number}.png,{x.label},{'ab'[x.number % 2]}",
        )
        assert len(suggestions(follow(command, {"data.path": path}))) == 2

    def test_so_are_images_and_their_masks(self, command, tmp_path):
        cohorts.in_folders(tmp_path, cohort(60, 1, seed=1), "masks/{number}.png")
        path = table(tmp_path, "a,b,label", "images/{number}.png,masks/{number}.png,{label}")
        assert len(suggestions(follow(command, {"data.path": path}))) == 2

    def test_a_list_with_no_header_is_told_so(self, tmp_path):
        path = table(tmp_path, "", "{patient} {number}.png {label}", "list.txt")
        with pytest.raises(UserError, match="no header"):
            read(path, name="csv")


class TestConventions:
    def answers(self, folder, rows):
        text = [",".join(map(str, row)) for row in rows]
        return table(folder, "image,A,B,C", lambda x: f"{x.number},{text[x.number]}")

    def test_one_hot_columns_are_one_class_for_each_image(self, tmp_path):
        classes = np.arange(60) % 3
        path = self.answers(tmp_path, np.eye(3, dtype=int)[classes])
        assert labels_of(read(path)) == classes.tolist()
        assert read(path, exclusive=False).train.labels.shape == (60, 3)

    def test_so_are_one_hot_rows_in_an_array(self, tmp_path):
        images = np.stack([scan.pixels for scan in SCANS])
        np.savez(tmp_path / "a.npz", images=images, labels=np.eye(3)[np.arange(60) % 3])
        assert np.bincount(read(tmp_path / "a.npz").train.labels).tolist() == [20, 20, 20]

    def test_one_row_cannot_change_the_task_unnoticed(self, command, tmp_path):
        rows = np.eye(3, dtype=int)[np.arange(60) % 3]
        rows[7] = 1
        assert "All but 1 row" in follow(command, {"data.path": self.answers(tmp_path, rows)})

    def test_minus_one_is_no_unless_there_are_zeros(self, tmp_path):
        has = np.random.default_rng(0).random((60, 3)) < 0.4
        assert labels_of(read(self.answers(tmp_path, np.where(has, 1, -1)))) == has.tolist()
        unsure = np.where(has, 1, np.arange(180).reshape(60, 3) % 2 - 1)
        assert labels_of(read(self.answers(tmp_path, unsure))) == unsure.tolist()

    def test_a_label_that_is_never_no_is_refused(self, command, tmp_path):
        rows = (np.random.default_rng(0).random((60, 3)) < 0.5).astype(int)
        rows[:, 1] = 1
        assert "yes to everything" in refusal(command, {"data.path": self.answers(tmp_path, rows)})

    @pytest.mark.parametrize("separator", [";", "|", ", ", " ", "/", "+"])
    def test_classes_that_are_combinations_of_others_are_refused(
        self, command, tmp_path, separator
    ):
        cells = ["Edema", "Mass", f"Edema{separator}Mass"]
        path = table(tmp_path, "image,label", lambda x: f'{x.number},"{cells[x.number % 3]}"')
        assert "data.label_separator" in follow(command, {"data.path": path})

    def test_a_test_table_with_no_column_of_labels_is_left_out(self, tmp_path):
        table(tmp_path, "id,label", "{number},{label}", "train.csv")
        (tmp_path / "test.csv").write_text("id\n100\n101\n")
        require_the_scans(read(tmp_path))

    def test_a_damaged_dicom_file_that_no_row_names_is_no_obstacle(self, tmp_path):
        path = table(tmp_path, "MRN,label", "{patient},{label}", layout="{patient}.png")
        cohorts.save_dicom(tmp_path / "x.dcm", SCANS[0].pixels, PatientID="AB")
        damaged = (tmp_path / "x.dcm").read_bytes().replace(b"\x20\0LO", b"\x20\0QQ")
        (tmp_path / "x.dcm").write_bytes(damaged)
        assert dicom_fields(str(tmp_path), ["x.dcm"], ["PatientID"]) == {}
        assert len(read(path).train) == len(SCANS)

    def test_features_of_other_parquet_columns_do_not_matter(self, tmp_path):
        cohorts.in_folders(tmp_path, SCANS, "{number}.png")
        images = [(tmp_path / f"{x.number}.png").read_bytes() for x in SCANS]
        rows = [{"image": image, "label": at % 2} for at, image in enumerate(images)]
        features = {"label": {"_type": "ClassLabel", "names": LABELS}, "boxes": [[{}]]}
        metadata = {"huggingface": json.dumps({"info": {"features": features}})}
        written = pyarrow.Table.from_pylist(rows).replace_schema_metadata(metadata)
        pyarrow.parquet.write_table(written, tmp_path / "a.parquet")
        assert read(tmp_path / "a.parquet").classes == LABELS

    @pytest.mark.parametrize(
        ("header", "count"), [("image,Grade,Malignant", 3), ("image,sex,cancer", 2)]
    )
    def test_labels_are_not_guessed_where_another_column_is_as_likely(
        self, tmp_path, header, count
    ):
        path = table(tmp_path, header, lambda x: f"{x.number},{x.number % count},{x.number // 30}")
        with pytest.raises(UserError, match=r"Several columns .* could be its labels"):
            read(path)

    def test_a_problem_is_listed_once(self, tmp_path):
        path = table(tmp_path, "image,label", "{number},{label}")
        for name in ("a", "b"):
            cohorts.save(tmp_path / "images" / "two" / f"{name}.png", SCANS[0].pixels + ord(name))
        path.write_text(path.read_text() + "\ntwo,normal\ntwo,tumour")
        with pytest.raises(UserError, match=r"has 1 problem"):
            read(path)

    def test_rows_that_agree_are_one_image(self, tmp_path):
        path = table(tmp_path, "image,x,label", "{number},1,{label}\n{number},2,{label}")
        require_the_scans(read(path))
        path.write_text(path.read_text() + "\n0,3,other")
        with pytest.raises(UserError, match="listed twice, and differently"):
            read(path)

    @pytest.mark.parametrize("ending", ["gz", "xz", "bz2", "zip"])
    def test_a_compressed_table(self, tmp_path, ending):
        plain = table(tmp_path, "path,label", "images/{number}.png,{label}")
        packed = tmp_path / f"labels.csv.{ending}"
        if ending == "zip":
            with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
                archive.write(plain, "labels.csv")
        else:
            codec, *level = {"gz": [gzip], "xz": [lzma], "bz2": [bz2, 6]}[ending]
            packed.write_bytes(codec.compress(plain.read_bytes(), *level))
        plain.unlink()
        require_the_scans(read(packed))

    @pytest.mark.parametrize("root", ["/mnt/old/study/", "D:\\study\\", "\\\\server\\share\\"])
    def test_paths_from_another_machine(self, tmp_path, root):
        require_the_scans(read(table(tmp_path, "path,label", root + "images/{number}.png,{label}")))

    def test_a_table_in_each_split(self, command, tmp_path):
        for seed, split in enumerate(("train", "valid", "test")):
            scans = cohort(60 - 20 * seed, 1, seed)
            row = "{number}.png, {label}"
            table(
                tmp_path / "set" / split,
                "filename, class",
                row,
                "_classes.csv",
                "{number}.png",
                scans,
            )
        data = read(tmp_path / "set")
        assert (len(data.train), len(data.evaluation)) == (60, 20)
        assert "left out" in follow(command, {"data.path": tmp_path / "set/train/_classes.csv"})

    def test_an_unused_column_of_parquet_is_not_read(self, tmp_path):
        cohorts.in_folders(tmp_path, SCANS, "{number}.png")
        columns = {
            "path": [f"{x.number}.png" for x in SCANS],
            "label": [x.label for x in SCANS],
            "report": [f"{x.number}{'x' * 1_000_000}" for x in SCANS],
        }
        pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / "a.parquet")
        tracemalloc.start()
        require_the_scans(read(tmp_path / "a.parquet"))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 20_000_000


class TestARowForAWhole:
    def export(self, folder, layout):
        scans = cohort(40, views=2)
        headers = {"PatientID": "{patient}", "AccessionNumber": "A{patient}"}
        cohorts.in_folders(folder, scans, layout, **headers)
        return {scan.patient: scan.label for scan in scans}

    def workbook(self, folder, header, rows):
        book = openpyxl.Workbook()
        for row in [header, *rows]:
            book.active.append(row)
        book.save(folder / "patients.xlsx")
        return folder / "patients.xlsx"

    @pytest.mark.parametrize(
        ("layout", "column", "prefix"),
        [
            ("pacs/{patient}/ST1/SE1/{view}.dcm", "PatientID", ""),
            ("pacs/{number}.dcm", "MRN", ""),
            ("pacs/{number}.dcm", "Accession", "A"),
            ("photos/{patient}/{view}.png", "Folder", "photos/"),
        ],
    )
    def test_labels_all_that_is_in_it(self, tmp_path, layout, column, prefix):
        labels = self.export(tmp_path, layout)
        rows = [[prefix + patient, label] for patient, label in labels.items()]
        settings = {"group_column": column} if column == "Folder" else {}
        data = read(self.workbook(tmp_path, [column, "Diagnosis"], rows), **settings)
        assert (len(data.train), data.overview.records, data.classes) == (80, 40, LABELS)
        truth = {scan.pixels.tobytes(): scan.label for scan in cohort(40, views=2)}
        found = [truth[each[..., 0].tobytes()] for each in data.train.read(np.arange(80))]
        assert found == [LABELS[at] for at in data.train.labels]

    def test_what_matches_nothing_is_reported(self, command, tmp_path):
        rows = [*self.export(tmp_path, "pacs/{patient}/{view}.dcm").items()][1:]
        path = self.workbook(tmp_path, ["PatientID", "Diagnosis"], [*rows, ("MRN9", "normal")])
        outcome = command("check", path, *cohorts.flags({}))
        assert outcome.status == 0
        assert re.search(r"1 row\(s\) that match no image:\s+row 41: MRN9", outcome.err)
        assert re.search(r"2 file\(s\) that no row matches:\s+pacs/MRN00101", outcome.err)


@pytest.mark.parametrize("save", [cohorts.in_folders, cohorts.in_a_table, cohorts.in_an_npz])
class TestAnySource:
    def test_blank_images_are_refused(self, command, tmp_path, save):
        blank = [x._replace(pixels=254 + x.pixels % 2) for x in SCANS]
        assert "blank" in refusal(command, save(tmp_path / "data", blank))

    def test_one_class_is_refused(self, command, tmp_path, save):
        same = [x._replace(label="normal") for x in SCANS]
        assert "normal" in refusal(command, save(tmp_path / "data", same))

    def test_combined_classes_are_refused(self, command, tmp_path, save):
        names = ["Edema", "Mass", "Edema;Mass"]
        scans = [x._replace(label=names[x.number % 3]) for x in SCANS]
        assert "Edema;Mass" in refusal(command, save(tmp_path / "data", scans))


def test_classes_that_are_numbered_from_one_are_never_shifted(command, tmp_path):
    scans = [x._replace(label=x.number % 3 + 1) for x in SCANS]
    settings = cohorts.in_an_npz(tmp_path, scans)
    assert "class 0" in follow(command, settings)
    assert "3" in refusal(command, settings | {"data.classes": "a,b,c"})


def test_a_class_that_only_evaluation_has_is_refused(command, tmp_path):
    def row(scan):
        return f"{scan.number},{'other,test' if scan.number < 3 else scan.label + ',train'}"

    path = table(tmp_path, "image,label,split", row)
    assert "Only the evaluation split" in refusal(command, {"data.path": path})


class TestImages:
    def saved(self, folder, save):
        for scan in SCANS:
            (folder / scan.label).mkdir(exist_ok=True)
            save(folder / scan.label / str(scan.number), Image.fromarray(scan.pixels))
        return folder

    @pytest.mark.parametrize("ending", ["pgm", "pcx", "tga", "sgi", "jp2"])
    def test_any_format_of_pillows(self, tmp_path, ending):
        data = read(self.saved(tmp_path, lambda path, x: x.save(f"{path}.{ending}")), channels=1)
        found = {each.tobytes() for each in data.train.read(np.arange(60))}
        assert found == {scan.pixels.tobytes() for scan in SCANS}

    def test_a_large_colour_profile(self, tmp_path):
        profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
        options = {"icc_profile": profile + bytes(1_500_000)}
        self.saved(tmp_path, lambda path, x: x.convert("RGB").save(f"{path}.png", **options))
        require_the_scans(read(tmp_path))

    def test_a_fourth_band_that_is_tagged_as_alpha_is_refused(self, command, tmp_path):
        def save(path, image):
            Image.merge("RGBA", [image] * 3 + [image.point(lambda x: x // 12)]).save(f"{path}.tif")

        (folder := tmp_path / "data").mkdir()
        assert "opaque" in refusal(command, {"data.path": self.saved(folder, save)})

    def test_many_bands_are_named_as_the_cause(self, tmp_path):
        def save(path, image):
            image.convert("RGB").save(content := io.BytesIO(), "TIFF")
            three = bytes.fromhex("1501 0300 01000000 0300")
            path.with_suffix(".tif").write_bytes(
                content.getvalue().replace(three, three[:8] + b"\x0d\0")
            )

        with pytest.raises(UserError, match="13 bands"):
            read(self.saved(tmp_path, save))

    def test_a_large_dicom_image_takes_under_ten_bytes_a_pixel(self, tmp_path):
        pixels = np.random.default_rng(0).integers(0, 4096, (3000, 3000), np.uint16)
        cohorts.save_dicom(tmp_path / "a.dcm", pixels, RescaleSlope=1, RescaleIntercept=-1024)
        tracemalloc.start()
        decoding.decode(
            (tmp_path / "a.dcm").read_bytes(), Geometry((SIDE, SIDE), 1, "crop", (-1000, 400))
        )
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 10 * pixels.size


def test_accented_names_are_found_in_a_locale_that_is_not_utf_8(tmp_path):
    path = table(tmp_path, "path,label", "é{number}.png,{label}", layout="é{number}.png")
    flags = cohorts.flags({"data.group_column": "none"})
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    words = [sys.executable, "-m", "jax_privacy", "check", str(path), *flags]
    done = subprocess.run(words, cwd=tmp_path, env=os.environ | locale, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert b"tumour" in done.stdout
