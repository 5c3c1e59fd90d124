"""Volumes: each format and orientation gives the same slices, and a model learns from them."""

import json
import re
import subprocess
import sys
import tracemalloc

import nibabel
import numpy as np
import pydicom
import pytest
from PIL import Image

import jax_privacy
from jax_privacy.data.images import volumes
from jax_privacy.data.images.picture import Geometry, UnreadableImage
from jax_privacy.data.sources.files import as_examples
from tests.defaults import cohorts

SIDE = cohorts.SIDE
GEOMETRY = Geometry((SIDE, SIDE), 1, "crop", (0, 255), slices=3)
# As a radiologist sees them: (feet to head, front to back, right to left).
VOXELS = np.random.default_rng(0).integers(0, 256, (8, SIDE, SIDE)).astype(np.int16)
EXPECTED = VOXELS[[2, 4, 6]].reshape(-1, SIDE, 1)


def as_nifti(voxels, thickness=2.0):
    return nibabel.Nifti1Image(voxels.transpose(2, 1, 0), np.diag([-1, -1, thickness, 1]))


def slices_of(content, geometry=GEOMETRY):
    return volumes.picture(lambda: content, geometry).pixels


def save_series(
    folder, voxels, patient="P1", orientation=(1, 0, 0, 0, 1, 0), step=(0, 0, 2), edit=None
):
    """Neither the files' names nor their InstanceNumber are in the slices' order."""
    series, numbers = pydicom.uid.generate_uid(), np.random.default_rng(1).permutation(len(voxels))
    for at, (plane, number) in enumerate(zip(voxels, numbers, strict=True)):
        cohorts.save_dicom(
            folder / f"IM{number}",
            (plane + 1024).astype(np.uint16),
            PatientID=patient,
            SeriesInstanceUID=series,
            InstanceNumber=int(number),
            ImageOrientationPatient=list(orientation),
            ImagePositionPatient=[float(at * each) for each in step],
            PixelSpacing=[1, 1],
            RescaleSlope=1,
            RescaleIntercept=-1024,
        )
        if edit:
            edit(header := pydicom.dcmread(folder / f"IM{number}"), at)
            header.save_as(folder / f"IM{number}")
    return volumes.Series(tuple(sorted(map(str, folder.iterdir()))))


@pytest.mark.parametrize("codes", ["LPS", "RAS", "SAR", "PIL", "IRA"])
def test_a_nifti_file_gives_the_same_slices_in_any_orientation(codes, tmp_path):
    image, orientations = as_nifti(VOXELS), nibabel.orientations
    turn = orientations.ornt_transform(
        nibabel.io_orientation(image.affine), orientations.axcodes2ornt(codes)
    )
    for name in ("a.nii", "a.nii.gz"):
        image.as_reoriented(turn).to_filename(tmp_path / name)
        np.testing.assert_array_equal(slices_of((tmp_path / name).read_bytes()), EXPECTED)


@pytest.mark.parametrize(
    ("voxels", "orientation", "step"),
    [
        (VOXELS, (1, 0, 0, 0, 1, 0), (0, 0, 2)),
        (VOXELS[::-1], (1, 0, 0, 0, 1, 0), (0, 0, -2)),
        (VOXELS[:, ::-1, ::-1], (-1, 0, 0, 0, -1, 0), (0, 0, 2)),
        (VOXELS.transpose(0, 2, 1), (0, 1, 0, 1, 0, 0), (0, 0, 2)),
        (VOXELS.transpose(1, 0, 2)[:, ::-1], (1, 0, 0, 0, 0, -1), (0, 1, 0)),
    ],
    ids=["axial", "head first", "prone", "turned", "coronal"],
)
@pytest.mark.parametrize("kind", ["grey", "colour", "a window for each slice"])
def test_so_does_a_shuffled_dicom_series(voxels, orientation, step, kind, tmp_path):
    def edit(header, at):
        if kind == "colour":
            header.set_pixel_data(np.stack([voxels[at].astype(np.uint8)] * 3, axis=-1), "RGB", 8)
        elif abs(at - (len(voxels) - 1) / 2) < 1:
            header.WindowCenter, header.WindowWidth = 128, 256
        else:
            header.WindowCenter, header.WindowWidth = 10, 20

    series = save_series(tmp_path, voxels, orientation=orientation, step=step, edit=edit)
    geometry = GEOMETRY if kind == "grey" else Geometry((SIDE, SIDE), 1, "crop", slices=3)
    np.testing.assert_array_equal(slices_of(series, geometry), EXPECTED)


def test_a_lone_coronal_slice_stays_in_its_plane():
    found = slices_of(as_nifti(np.resize(VOXELS, (SIDE, 1, SIDE)), thickness=1.0).to_bytes())
    np.testing.assert_array_equal(found[:SIDE, :, 0], VOXELS[0, ::-1])


def test_so_do_multi_frame_dicom_and_a_tiff_stack(tmp_path):
    planes = VOXELS.astype(np.uint8)
    cohorts.save_dicom(tmp_path / "a.dcm", planes)
    first, *rest = map(Image.fromarray, planes)
    first.save(tmp_path / "a.tif", save_all=True, append_images=rest)
    for name in ("a.dcm", "a.tif"):
        np.testing.assert_array_equal(slices_of((tmp_path / name).read_bytes()), EXPECTED)


def test_thick_slices_are_kept_in_the_plane_that_they_were_taken_in(tmp_path):
    series = save_series(tmp_path, VOXELS, orientation=(1, 0, 0, 0, 0, -1), step=(0, 5, 0))
    np.testing.assert_array_equal(slices_of(series), EXPECTED)
    steps = [[-1, 0, 0, 0], [0, 0, -5, 0], [0, -1, 0, 0], [0, 0, 0, 1]]
    twin = nibabel.Nifti1Image(VOXELS.transpose(2, 1, 0), np.array(steps, float))
    np.testing.assert_array_equal(slices_of(twin.to_bytes()), EXPECTED)


def test_two_series_in_one_folder_are_two_volumes(tmp_path):
    paths = [x for name in "ab" for x in save_series(tmp_path / name, VOXELS).paths]
    assert [len(each) for each in as_examples("", paths)] == [8, 8]


def test_a_volume_takes_memory_in_proportion_to_its_size():
    content = as_nifti(np.zeros((200, 128, 128), np.int16)).to_bytes()
    tracemalloc.start()
    slices_of(content)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * len(content)


def test_what_is_past_the_limit_or_no_single_volume_is_refused_by_its_header():
    huge = as_nifti(VOXELS).header
    huge.set_data_shape((2000, 2000, 2000))
    huge["vox_offset"] = 352
    with pytest.raises(UnreadableImage, match="past the limit"):
        slices_of(huge.binaryblock + bytes(100))
    with pytest.raises(UnreadableImage, match="of 5 volumes"):
        slices_of(nibabel.Nifti1Image(np.zeros((4, 4, 4, 5), np.int16), np.eye(4)).to_bytes())
    with pytest.raises(UnreadableImage, match="damaged"):
        slices_of(as_nifti(VOXELS).to_bytes()[:500])


def patients(count=60):
    """A tumour is bright in the top half of the middle slice alone."""
    generator = np.random.default_rng(2)
    for number in range(count):
        voxels = generator.integers(0, 100, VOXELS.shape).astype(np.int16)
        voxels[4, : SIDE // 2] += 150 * (number % 2)
        yield f"P{number}", cohorts.LABELS[number % 2], voxels


def test_series_in_an_export_are_one_example_each(command, tmp_path):
    rows = ["PatientID,Diagnosis"]
    for patient, label, voxels in patients(30):
        save_series(tmp_path / "pacs" / patient / "ST1/SE1", voxels[:3], patient)
        rows.append(f"{patient},{label}")
    (tmp_path / "patients.csv").write_text("\n".join(rows))
    settings = {"data.path": "patients.csv", "data.window": "0,255", "data.holdout": 0}
    assert re.search(r"^images +30$", cohorts.accepted(command, settings), re.M)
    assert re.search(
        r"^images +90$", cohorts.accepted(command, settings | {"data.slices": 0}), re.M
    )


def test_volumes_go_from_a_table_to_a_model_and_to_onnx(command, tmp_path):
    rows = ["scan,finding"]
    for patient, label, voxels in patients():
        as_nifti(voxels).to_filename(tmp_path / f"{patient}.nii.gz")
        rows.append(f"{patient},{label}")
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    settings = {"data.group_column": "none", "data.holdout": 0.3, "privacy.epsilon": 50}
    assert "data.window" in cohorts.refusal(command, settings, "labels.csv")
    flags = cohorts.flags(settings | {"data.window": "0,255", "training.steps": 30})
    assert command("train", "labels.csv", *flags, "--workdir=run").status == 0
    scored = command("evaluate", "labels.csv", "--model=run/release", *flags)
    assert json.loads(scored.out)["accuracy"] > 0.9

    model, names = jax_privacy.load_model("run/release"), ["P0.nii.gz", "P1.nii.gz"]
    (_, _, normal), (_, _, tumour) = patients(2)
    save_series(tmp_path / "series", tumour)
    ours = model.probabilities(names)
    np.testing.assert_allclose(model.probabilities([normal, "series"]), ours, atol=1e-6)
    assert command("predict", "--model=run/release", "series").out.count("tumour") == 1

    assert command("export", "--model=run/release", "--onnx=model.onnx").status == 0
    page = (tmp_path / "run/release/README.md").read_text()
    program = re.search(r"```python\n(.*?)```", page, re.S)[1]
    printed = subprocess.check_output([sys.executable, "-c", program, "model.onnx", *names])
    theirs = [json.loads(line)["probabilities"] for line in printed.splitlines()]
    np.testing.assert_allclose(theirs, ours, atol=1e-4)
