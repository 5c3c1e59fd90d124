"""Data, parents, benchmarks, caches and code are known by their content, never by a name."""

import gzip
import shutil
import struct
from pathlib import Path

import numpy as np
import optax
import pytest
from PIL import Image

import jax_privacy
from jax_privacy import RunError, UserError
from jax_privacy.data import dataset
from jax_privacy.data.settings import DataSettings
from jax_privacy.data.sources.benchmarks import reader as benchmarks
from tests import helpers, own

NOISELESS = {"privacy.mode": "none", "data.public": True, "optimizer.learning_rate": 0.001}


def as_archive(folder, name, classes="ab"):
    paths = [path for each in classes for path in sorted((folder / "img" / each).iterdir())]
    images = np.stack([np.asarray(Image.open(path)) for path in paths])
    labels = np.array([classes.index(path.parent.name) for path in paths])
    np.savez(folder / name, train_images=images, train_labels=labels)
    return {"data.name": "npz", "data.path": name}


@pytest.mark.slow
@pytest.mark.parametrize("form", ["the same files", "an archive"])
def test_a_parent_that_learned_the_images_without_noise_is_refused(form, here):
    jax_privacy.train(own.config(NOISELESS), "parent")
    shutil.move("parent/release", "handed over")
    data = as_archive(here, "copy.npz") if form == "an archive" else {}
    child = own.config({**data, "model.weights": "handed over"})
    for action in (jax_privacy.plan, lambda config: jax_privacy.train(config, "child")):
        with pytest.raises(UserError, match="without noise on this same data"):
            action(child)


@pytest.mark.slow
def test_a_parents_images_are_known_at_another_size_and_under_another_name(here):
    jax_privacy.train(helpers.tiny_config({**NOISELESS, "training.steps": 1}), "parent")
    with np.load(benchmarks.SAMPLE_FILE) as sample:
        np.savez("mine.npz", **{name: sample[name][390:450] for name in sample.files})
    changes = {"data.name": "npz", "data.path": "mine.npz", "data.image_size": 20}
    changes |= {"data.classes": tuple("0123456789"), "data.num_examples": 60}
    splits = {"data.train_split": "train", "data.eval_split": "none"}
    with pytest.raises(UserError, match=r"10 image\(s\) are in both"):
        jax_privacy.plan(helpers.tiny_config({**changes, **splits, "model.weights": "parent"}))
    rest = helpers.tiny_config({"data.train_split": "train[400:800]", "model.weights": "parent"})
    assert jax_privacy.plan(rest).others == ()


@pytest.mark.slow
def test_a_grandparents_images_are_remembered(here):
    half = {"data.holdout": 0.0, "data.train_split": "train[:20]", "data.classes": "a,b"}
    jax_privacy.train(own.config({**half, **NOISELESS}), "first")
    rest = {**half, "data.train_split": "train[20:]", "model.weights": "first"}
    assert jax_privacy.train(own.config(rest), "second")["releasable"]
    with pytest.raises(UserError, match="without noise on this same data"):
        jax_privacy.plan(own.config({**half, "model.weights": "second"}))
    listed = [Path(each, "release/public_images.digests") for each in ("first", "second")]
    assert listed[0].read_bytes() == listed[1].read_bytes(), "no private image's digest is added"


@pytest.mark.slow
def test_a_format_1_parent_is_checked_through_its_run_or_else_warned_of(here, monkeypatch, capsys):
    from jax_privacy.release import verification
    from jax_privacy.stored.releases import Stated

    jax_privacy.train(own.config(NOISELESS), "parent")
    monkeypatch.setattr(Stated, "is_sealed", False)
    monkeypatch.setattr(verification, "statement_faults", lambda _: [])
    child = own.config({"model.weights": "parent/release"})
    with pytest.raises(UserError, match="without noise on this same data"):
        jax_privacy.plan(child)
    shutil.rmtree("parent/private")
    assert jax_privacy.plan(child).others == ()
    assert "does not list the images" in capsys.readouterr().err
    jax_privacy.train(child, "child")
    monkeypatch.undo()
    monkeypatch.chdir(here)
    jax_privacy.train(own.config({"model.weights": "child"}), "grandchild")
    assert "could not be compared" in Path("grandchild/release/privacy.md").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new"),
    [("gain = 2", "gain = 3"), ('{"plain"}', '{"other"}'), ("x * 1", "x * 5")],
    ids=["class attribute", "set", "inherited method"],
)
def test_edited_code_is_not_resumed(old, new, here):
    helpers.crash_after(3, own.config(), "run")
    (here / "own.py").write_text(own.CONFIG.replace(old, new))
    with pytest.raises(UserError, match=r"model\.function.*: changed"):
        jax_privacy.train(own.config(), "run")
    (here / "own.py").write_text(own.CONFIG)
    assert jax_privacy.train(own.config(), "run")["steps"] == 4


@pytest.mark.slow
def test_an_edited_optimizer_is_not_resumed(here):
    class Rates:
        factors = np.full(10, -0.1)

    transform = optax.stateless(lambda x, _: {n: x[n] * Rates.factors.sum() for n in x})
    config = own.config({"optimizer.transform": transform})
    helpers.crash_after(3, config, "run")
    Rates.factors[7] = -0.2
    with pytest.raises(UserError, match=r"optimizer\.transform.*: changed"):
        jax_privacy.train(config, "run")


@pytest.mark.slow
def test_code_traces_alike_in_another_process(here):
    helpers.crash_after(3, own.config(), "run")
    assert helpers.start("train", *own.flags(), "--workdir=run", log=here / "log").wait() == 0
    assert "Resuming from update 2" in (here / "log").read_text()
    assert "unnoticed" not in (here / "log").read_text()


@pytest.mark.slow
def test_files_swapped_in_mid_run_stop_it_and_lose_nothing(here):
    def swap():
        for first, second in zip(*(sorted(here.glob(f"img/{c}/*")) for c in "ab"), strict=True):
            content = first.read_bytes()
            first.write_bytes(second.read_bytes())
            second.write_bytes(content)

    config = own.config({"training.steps": 30})
    with helpers.before_update(3, swap), pytest.raises(RunError, match="no longer the image"):
        jax_privacy.train(config, "run")
    assert helpers.saved_steps(here / "run")[-1] >= 3
    swap()
    assert jax_privacy.train(config, "run")["steps"] == 30


@pytest.mark.slow
def test_a_damaged_cache_of_features_is_noticed_and_computed_again(here, capsys):
    def zero_the_features():
        for file in here.glob("run/private/features/*/*.features"):
            with file.open("r+b") as opened:
                opened.seek(256)
                opened.write(bytes(file.stat().st_size - 256))

    changes = {"model.function": None, "model.name": "scattering", "privacy.seed": 0}
    config = own.config({**changes, "training.steps": 30})
    jax_privacy.train(config, "alone")
    with helpers.before_update(3, zero_the_features), pytest.raises(RunError, match="written to"):
        jax_privacy.train(config, "run")
    capsys.readouterr()
    jax_privacy.train(config, "run")
    assert "Computing the features of the training images" in capsys.readouterr().err
    assert (
        helpers.flat(helpers.weights(here / "run")) == helpers.flat(helpers.weights(here / "alone"))
    ).all()


@pytest.mark.slow
def test_a_path_in_any_spelling_or_place_is_the_same_run(here, command):
    with helpers.crashing_after(3):
        command("train", *own.flags())
    (folder,) = here.glob("runs/*")
    shutil.copytree("img", "moved")
    assert "Resuming from update 2" in command("train", *own.flags({"data.path": "moved"})).err
    for path in ("img", "img/", "./img", here / "img"):
        outcome = command("train", *own.flags({"data.path": path}))
        assert "already finished" in outcome.err
        assert folder.name in outcome.out
    assert list(here.glob("runs/*")) == [folder]

    helpers.save_image(here / "moved/a/new.png", 99, (8, 8))
    shutil.copytree("moved", "more")
    for number in range(100, 110):
        helpers.save_image(here / f"more/b/{number}.png", number, (8, 8))
    assert command("train", *own.flags({"data.path": "more"})).status == 0
    assert len(list(here.glob("runs/*"))) == 2, "other images are another run"


@pytest.mark.slow
def test_moved_weights_are_the_same_run(here):
    jax_privacy.train(own.config(), "parent")
    helpers.crash_after(3, own.config({"model.weights": "parent"}), "run")
    shutil.move("parent/release", "moved")
    assert jax_privacy.train(own.config({"model.weights": "moved"}), "run")["steps"] == 4


@pytest.mark.slow
def test_a_finished_audit_is_found_under_any_spelling_and_refuses_other_data(here, command):
    assert command(*own.audit(), "--count=10").status == 0
    assert command(*own.audit({"data.path": "./img"}), "--count=10").status == 0
    assert len(list(here.glob("runs/*"))) == 1
    shutil.move("img/a", "img/c")
    outcome = command(*own.audit(), "--count=10")
    assert (outcome.status, "training data: changed" in outcome.err) == (2, True)


def test_files_of_a_benchmarks_size_are_not_taken_for_it(tmp_path, capsys):
    generator = np.random.default_rng(0)
    for part, count in (("train", 60_000), ("t10k", 10_000)):
        images = struct.pack(">4I", 2051, count, 4, 4) + generator.bytes(16 * count)
        labels = struct.pack(">2I", 2049, count) + bytes(n % 10 for n in range(count))
        (tmp_path / f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
        (tmp_path / f"{part}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(labels))
    for name in ("mnist", "fashion_mnist"):
        assert not dataset.load(DataSettings(name, str(tmp_path))).public
        assert "set data.public=true" in capsys.readouterr().err


@pytest.mark.parametrize("changed", [None, "train_images", "test_labels"])
def test_a_benchmark_is_known_in_any_order_but_not_with_a_change(changed, tmp_path, monkeypatch):
    with np.load(benchmarks.SAMPLE_FILE) as sample:
        arrays = {name: sample[name][::-1].copy() for name in sample.files}
    if changed:
        arrays[changed].flat[0] ^= 1
    np.savez(tmp_path / "sample.npz", **arrays)
    monkeypatch.setattr(benchmarks, "SAMPLE_FILE", tmp_path / "sample.npz")
    assert dataset.load(DataSettings("sample")).public == (changed is None)
