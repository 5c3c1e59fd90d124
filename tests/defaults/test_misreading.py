"""What would be misread is refused, with flags that settle it."""

import numpy as np
import pytest

import jax_privacy
from tests import own
from tests.backbones import save_dinov2
from tests.defaults import cohorts
from tests.defaults.cohorts import accepted, cohort, in_a_table, in_folders, refusal, suggestions

SCANS = cohort(80, views=1, learnable=True)


def ct(folder):
    """The classes differ only in density, and the headers have no window."""
    generator = np.random.default_rng(0)
    for scan in SCANS:
        values = generator.normal(1024 + 80 * (scan.label == "tumour"), 60, scan.pixels.shape)
        path = folder / scan.label / f"{scan.number}.dcm"
        cohorts.save_dicom(path, values.astype(np.int16), RescaleSlope=1, RescaleIntercept=-1024)
    return {"data.name": "folder", "data.path": str(folder)}


def floats(folder):
    scans = [x._replace(pixels=x.pixels.astype(np.float32) * 4 - 400) for x in SCANS]
    return in_folders(folder, scans, "{label}/{number}.tif")


def backbone_with_no_normalisation(folder):
    (save_dinov2(folder / "backbone") / "preprocessor_config.json").unlink()
    weights = {"model.weights": folder / "backbone", "data.image_size": 14, "data.channels": 3}
    return in_folders(folder / "images", SCANS) | weights


def cats_and_dogs(folder):
    scans = [x._replace(label=["cat", "dog"][x.number % 2]) for x in SCANS]
    return in_folders(folder, scans) | {"task.sensitivity": 0.8}


SETTLED_BY = {
    "CT with no window": (ct, "data.window"),
    "floats with no window": (floats, "data.stretch"),
    "an unused split": (
        lambda x: in_a_table(x, SCANS, subset=lambda y: ["train", "train", "test"][y.number % 3]),
        "data.split_column",
    ),
    "a split in other words": (
        lambda x: in_a_table(x, SCANS, cohort=lambda y: ["train", "holdout"][y.number % 5 == 0]),
        "data.split_column",
    ),
    "an unused fold": (lambda x: in_a_table(x, SCANS, fold="{view}"), "data.split_column"),
    "a guessed positive class": (cats_and_dogs, "task.positive_class"),
    "an array that is left out": (
        lambda x: cohorts.in_an_npz(x, SCANS, more_scans=np.zeros((9, 12, 12)), names=["a", "b"]),
        "data.ignore_arrays=more_scans",
    ),
    "a guessed normalisation": (backbone_with_no_normalisation, "data.mean"),
}


@pytest.mark.parametrize("case", SETTLED_BY)
def test_it_is_refused_and_every_suggestion_is_accepted(case, tmp_path, command):
    make, setting = SETTLED_BY[case]
    data = make(tmp_path / "data")
    message = refusal(command, data)
    assert f"--config.{setting}" in message
    for number, words in enumerate(suggestions(message)):
        outcome = command("train", *cohorts.flags(data), *words, f"--workdir={number}")
        assert outcome.status == 0, outcome.err


@pytest.mark.parametrize("label", ["Tumour", "tumuor"])
def test_one_label_in_two_spellings_is_refused(label, tmp_path, command):
    scans = [
        x._replace(label=label) if x.number < 12 else x for x in cohort(300, 1, learnable=True)
    ]
    for data in (in_a_table(tmp_path / "a", scans), cohorts.in_an_npz(tmp_path / "b", scans)):
        data["data.holdout"] = 0
        assert "spelled in two ways" in refusal(command, data)
        accepted(command, data | {"data.classes": f"normal,tumour,{label}"})


def test_a_window_that_flattens_the_images_is_refused(tmp_path, command):
    data = ct(tmp_path / "data") | {"data.window": "-2000,4000"}
    assert "data.window leaves most images" in refusal(command, data)


@pytest.mark.slow
def test_a_model_reads_no_image_over_its_own_range_unless_it_is_told_to(tmp_path, command):
    eight_bits, deep = in_folders(tmp_path / "png", SCANS), ct(tmp_path / "ct")
    assert command("train", *cohorts.flags(eight_bits), "--workdir=run").status == 0
    for words in (["predict", "ct"], ["evaluate", *cohorts.flags(deep)]):
        outcome = command(*words, "--model=run")
        assert (outcome.status, outcome.out) == (2, "")
        for flags in suggestions(outcome.err):
            assert command(*words, "--model=run", *flags).status == 0
    stretched = deep | {"data.stretch": True}
    assert command("train", *cohorts.flags(stretched), "--workdir=mri").status == 0
    assert command("predict", "--model=mri", "ct").status == 0


HOOKS = {
    "NaN": "config.task.loss = lambda logits, targets: jnp.log(-(logits**2)).sum(axis=1)",
    "NumPy": "config.augment.function = lambda views, key: views + np.random.rand()",
}


@pytest.mark.parametrize("mistake", HOOKS)
def test_a_hook_that_would_spoil_the_run_is_refused(mistake, tmp_path, command):
    (tmp_path / "hooked.py").write_text(
        "import jax.numpy as jnp, numpy as np, jax_privacy\n"
        "def get_config():\n"
        "    config = jax_privacy.load_config('quickstart')\n"
        f"    {HOOKS[mistake]}\n"
        "    return config\n"
    )
    assert mistake in refusal(command, in_folders(tmp_path / "data", SCANS), "--config=hooked.py")


@pytest.mark.slow
def test_a_release_refuses_edited_code_that_gives_other_outputs(here):
    jax_privacy.train(own.config(), "run")
    (here / "same.py").write_text(own.CONFIG.replace("x * 1", "1 * x"))
    (here / "other.py").write_text(own.CONFIG.replace("gain = 2", "gain = -2"))
    assert jax_privacy.load_model("run", "same.py").classes == ("a", "b")
    with pytest.raises(jax_privacy.UserError, match="gives other outputs"):
        jax_privacy.load_model("run", "other.py")
