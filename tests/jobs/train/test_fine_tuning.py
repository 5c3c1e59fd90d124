"""Starting from other weights, and handing the result over."""

import csv
import io
import json
import pickle
import shutil

import numpy as np
import orbax.checkpoint as ocp
import pytest
import safetensors.numpy

import jax_privacy
from jax_privacy import UserError
from jax_privacy.core.plan import Plan
from jax_privacy.models.model import Model
from jax_privacy.models.networks.wide_resnet import WideResNet
from tests import helpers
from tests.backbones import save_dinov2, save_resnet
from tests.helpers import read_json, tiny_config

CLASSES = ("<b>dark</b>", '=bright, or "pale"')


def starting_weights(changes):
    stage = helpers.planned(tiny_config(changes))
    return helpers.initial_weights(stage), stage.network


@pytest.mark.slow
def test_from_a_spreadsheet_to_predictions_elsewhere(command, tmp_path):
    with (tmp_path / "labels.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["path", "label", "split", "patient_id"])
        for number in range(150):
            part, label = "train" if number < 120 else "test", number % 2
            helpers.save_image(
                tmp_path / part / f"{number}.PNG", number, (20 + number % 7, 30), 20 + 150 * label
            )
            writer.writerow([f"{part}/{number}.PNG", CLASSES[label], part, f"{number // 3:03d}"])
    flags = [
        "--config=finetune",
        "--config.data.name=csv",
        "--config.data.path=labels.csv",
        "--config.data.group_column=patient_id",
        "--config.privacy.epsilon=50",
        "--config.data.image_size=28",
        f"--config.model.weights={save_dinov2(tmp_path / 'backbone')}",
    ]
    outcome = command("train", *flags, "--workdir=run")
    assert outcome.status == 0, outcome.err
    assert ") per patient_id" in outcome.out
    assert "top-5" not in outcome.out
    assert ", ".join(CLASSES) in outcome.err
    result = read_json(tmp_path / "run" / "result.json")
    assert result["num_examples"] == result["batch_size"] == pytest.approx(40, abs=10)
    assert result["accuracy"] > 0.9
    words = (tmp_path / "run/release/privacy.md").read_text()
    assert "all the images that share a patient_id" in words
    assert "backbone (SHA-256" in words
    assert str(tmp_path) not in words
    page = (tmp_path / "run" / "report.html").read_text()
    for part in (
        "&lt;b&gt;dark",
        "<svg",
        "Confusion matrix",
        "guarantee does not cover",
        "membership test",
    ):
        assert part in page
    assert not any(part in page for part in ("<b>", "<script", "http", "src="))

    shutil.copytree(tmp_path / "run" / "release", tmp_path / "elsewhere")
    for folder in ("run", "backbone", "train"):
        shutil.rmtree(tmp_path / folder)
    (tmp_path / "test" / "broken.png").write_text("no")
    outcome = command("predict", "--model=elsewhere", "test")
    assert outcome.status == 2
    assert "broken.png: not a JPEG" in outcome.err
    rows = list(csv.DictReader(io.StringIO(outcome.out)))
    truth = [(CLASSES[0], f"'{CLASSES[1]}")[int(row["path"][5:-4]) % 2] for row in rows]
    assert np.mean([row["label"] for row in rows] == np.array(truth)) == result["accuracy"]
    assert all(0.5 <= float(row["confidence"]) <= 1 for row in rows)
    outcome = command("evaluate", "--model=elsewhere", *flags)
    assert f'"accuracy": {result["accuracy"]}' in outcome.out
    assert '"evaluation_examples": 30' in outcome.out
    assert "Warning" not in outcome.err

    with (tmp_path / "labels.csv").open("w", newline="") as file:
        new = [(f"test/{number}.PNG", CLASSES[number % 2]) for number in range(120, 150)]
        csv.writer(file).writerows([("path", "label"), *new])
    ungrouped = ["evaluate", "--model=elsewhere", *flags[:3]]
    everything = command(*ungrouped)
    assert "Scoring all 30 images" in everything.err
    # Only the intervals differ, since these resample images and those resampled patients.
    found, expected = (
        json.loads(each.out, object_hook=lambda x: x | {"intervals": None})
        for each in (everything, outcome)
    )
    assert found == expected


@pytest.mark.parametrize("form", ["dill", "npz", "orbax"])
def test_de_et_als_checkpoints(form, tmp_path):
    weights = Model(WideResNet(16, 2).network(10), (16, 16, 3)).initial_weights(3)
    params = {}
    for name, value in weights.items():
        module, _, leaf = name.rpartition("/")
        extra = "~norm_fn/" if "norm" in module else "~conv_fn/" if "onv" in module else ""
        params.setdefault(module.replace("/", f"/{extra}"), {})[leaf] = value
    tree, path = {"params": params, "network_state": {}}, tmp_path / f"weights.{form}"
    if form == "dill":
        path.write_bytes(pickle.dumps(tree))
    elif form == "npz":
        np.savez(path, **weights)
    else:
        with ocp.PyTreeCheckpointer() as writer:
            writer.save(path, tree)
    found, stage = starting_weights({"model.weights": str(path), "model.new_head": False})
    assert (stage.blueprint.architecture.depth, stage.blueprint.architecture.width) == (16, 2)
    assert (helpers.flat(found) == helpers.flat(weights)).all()


def test_the_head_for_unnamed_classes_is_kept_only_if_it_fits_and_is_asked_for(tmp_path):
    np.savez(
        tmp_path / "ten.npz", **Model(WideResNet(10, 1).network(10), (16, 16, 3)).initial_weights(0)
    )

    def head(**changes):
        return starting_weights({"model.weights": str(tmp_path / "ten.npz"), **changes})[0][
            "wide_res_net/Softmax/w"
        ]

    assert (head(**{"model.new_head": False}).any(), head().any()) == (True, False)
    assert not head(**{"model.new_head": True}).any()
    assert head(**helpers.save_npz(tmp_path / "two.npz")).shape == (64, 2)


def test_loading_is_strict(tmp_path):
    file = save_resnet(tmp_path / "backbone") / "model.safetensors"
    tensors = safetensors.numpy.load_file(file)
    tensors["attention.bias"] = tensors.pop("layer1.0.bn1.bias")
    safetensors.numpy.save_file(tensors, file)
    with pytest.raises(
        UserError, match=r"(?s)missing: resnet/layer1_0_conv1/bias.*surplus: attention.bias"
    ):
        starting_weights({"model.weights": str(file.parent)})
    file.write_bytes(file.read_bytes()[:999])
    with pytest.raises(UserError, match=r"Cannot read model\.weights"):
        starting_weights({"model.weights": str(file.parent)})
    with pytest.raises(UserError, match="does not exist"):
        starting_weights({"model.weights": str(tmp_path / "nothing.dill")})


@pytest.mark.slow
def test_a_parent_release_carries_its_epsilon_and_its_caveats(tmp_path):
    jax_privacy.train(tiny_config({"privacy.seed": 1}), tmp_path / "parent")
    child = tiny_config(
        {"model.weights": str(tmp_path / "parent/release"), "model.trainable": "head"}
    )
    result = jax_privacy.train(child, tmp_path / "child")
    assert result["epsilon"] == pytest.approx(Plan(400, 32, 8, 1.0, 1.0, 1e-5, "rdp").epsilon)
    assert "parent model is not releasable" in result["not_releasable_because"][0]
    before, after = helpers.weights(tmp_path / "parent"), helpers.weights(tmp_path / "child")
    assert {name for name in before if (before[name] != after[name]).any()} == {
        "cnn/head/w",
        "cnn/head/b",
    }

    grandchild = {"model.weights": str(tmp_path / "child")}
    assert sum(each.steps for each in jax_privacy.plan(tiny_config(grandchild)).events) == 12
    with pytest.raises(UserError, match=r"privacy\.epsilon is 1\.0, but even"):
        jax_privacy.plan(
            tiny_config(
                {**grandchild, "privacy.solve_for": "noise_multiplier", "privacy.epsilon": 1.0}
            )
        )
    grouped = {
        "data.name": "csv",
        "data.group_column": "patient",
        "data.num_examples": 400,
        "data.train_split": "train",
        "data.eval_split": "none",
    }
    with pytest.raises(UserError, match="cannot be added"):
        jax_privacy.plan(tiny_config({**grandchild, **grouped}))


@pytest.mark.slow
@pytest.mark.parametrize("public", [True, False])
def test_a_parent_without_noise_serves_only_if_its_data_was_public(public, tmp_path):
    jax_privacy.train(
        tiny_config(
            {"privacy.mode": "none", "data.public": public, "optimizer.learning_rate": 0.01}
        ),
        tmp_path,
    )
    with pytest.raises(UserError, match="this same data" if public else "not public"):
        jax_privacy.plan(tiny_config({"model.weights": str(tmp_path)}))
    child = tiny_config({"model.weights": str(tmp_path), "data.name": "mnist"})
    if public:
        assert jax_privacy.plan(child).others == ()
    else:
        with pytest.raises(UserError, match="without noise"):
            jax_privacy.plan(child)
