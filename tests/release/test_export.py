"""ONNX, and the README that a stranger follows."""

import json
import re
import subprocess
import sys

import jax
import numpy as np
import onnxruntime
import pytest

import jax_privacy
from jax_privacy.data.augment import Preprocessing
from jax_privacy.models import layers, registry
from jax_privacy.models.model import Mode
from jax_privacy.release import export, onnx_graph
from jax_privacy.release.blueprint import Blueprint
from tests import helpers, own
from tests.models.test_registry import OWN_SETTINGS, SETTINGS

VARIANTS = [
    *((name, {}) for name in registry.NETWORKS),
    ("scattering", {"classifier": "cnn", "fine_scale": True, "feature_statistics": "channel"}),
    ("dinov2", {"feature_statistics": "whiten"}),
    ("filter_bank", {"feature_statistics": "whiten", "symmetric": True}),
]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "changes"), VARIANTS, ids=str)
def test_every_network_gives_the_same_in_onnx(name, changes):
    architecture = registry.from_settings(
        {**SETTINGS, **OWN_SETTINGS.get(name, {}), **changes, "name": name}
    )
    inputs = Preprocessing((28, 28), (30, 32), 3, (0.4, 0.5, 0.6), (0.25,))
    blueprint = Blueprint(architecture, ("a", "b", "c"), inputs)
    model, generator = blueprint.model(), np.random.default_rng(0)
    weights = {
        key: x + generator.normal(0, 0.1 * x.size**-0.25, x.shape).astype("f")
        for key, x in model.initial_weights(0).items()
    }
    images = generator.integers(0, 256, (3, 30, 32, 3), np.uint8)
    logits = jax.jit(lambda weights, x: model.apply(weights, inputs.centre(x), Mode()))(
        weights, images
    )
    expected = blueprint.task.probabilities(np.asarray(logits))
    session = onnxruntime.InferenceSession(export._model(blueprint, weights).SerializeToString())
    assert np.ptp(expected, axis=0).max() > 1e-4
    np.testing.assert_allclose(session.run(None, {"images": images})[0], expected, atol=1e-5)


def test_a_bias_is_stored_once_and_not_for_each_pixel():
    graph, bias = onnx_graph.Graph(), np.arange(8, dtype=np.float32)
    graph.add(lambda x: layers.affine(x, bias, bias), "x", np.zeros((1, 9, 9, 8), np.float32))
    assert [each.dims for each in graph.constants] == [[1, 1, 1, 8]] * 2


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        {"task.sensitivity": 0.9, "task.positive_class": "b"},
        {
            "data.fit": "pad",
            "data.window": "20,200",
            "data.channels": 1,
            "data.label_separator": "|",
        },
    ],
    ids=["calibrated", "several labels"],
)
def test_the_readme_gives_what_predict_does(here, command, changes):
    paths = [f"{number}.jpg" for number in range(24)]
    for number, path in enumerate(paths):
        helpers.save_image(here / path, number, (50, 70), brightness=8 * number)
    table = own.as_table(
        here, [], [(path, "=a" if n < 12 else "b") for n, path in enumerate(paths)]
    )
    table["data.classes"] = "=a,b"
    flags = own.flags({**table, "data.image_size": 8, "optimizer.learning_rate": 0.05, **changes})
    assert command("train", *flags, "--workdir=run").status == 0
    assert command("verify", "run").status == 0
    assert (
        command("export", "--config=own.py", "--model=run", "--onnx=run/release/m.onnx").status == 2
    )
    assert command("export", "--config=own.py", "--model=run", "--onnx=m.onnx").status == 0

    program = re.search(r"(?s)```python\n(.*?)```", (here / "run/release/README.md").read_text())[1]
    blocked = "import sys; sys.modules.update(dict.fromkeys(['jax', 'jax_privacy', 'onnx']))\n"
    done = subprocess.run(
        [sys.executable, "-c", blocked + program, "m.onnx", *paths], capture_output=True, check=True
    )
    found = [json.loads(line) for line in done.stdout.splitlines()]
    printed = command(
        "predict", "--config=own.py", "--model=run", "--probabilities", *paths
    ).out.splitlines()
    assert printed[0].removesuffix(",threshold") == "path,label,confidence,'=a,b"
    expected = np.array([line.split(",")[3:5] for line in printed[1:]], float)
    np.testing.assert_allclose([each["probabilities"] for each in found], expected, atol=1e-4)
    assert [each["label"] for each in found] == jax_privacy.load_model("run", own.config()).predict(
        paths
    )
    metadata = onnxruntime.InferenceSession("m.onnx").get_modelmeta().custom_metadata_map
    assert json.loads(metadata["epsilon"]) == helpers.read_json(here / "run/result.json")["epsilon"]

    with (here / "run/release/README.md").open("a") as file:
        file.write("Also run this.")
    assert command("verify", "run").status == 1


@pytest.mark.slow
def test_a_model_that_disagrees_or_is_too_large_is_not_written(here, command, monkeypatch):
    jax_privacy.train(own.config({"optimizer.learning_rate": 0.01}), "run")
    monkeypatch.setitem(onnx_graph._ELEMENTWISE, "sub", "Add")
    outcome = command("export", "--config=own.py", "--model=run", "--onnx=m.onnx")
    assert (outcome.status, "differ from ours" in outcome.err) == (1, True)
    monkeypatch.setattr("onnx.checker.MAXIMUM_PROTOBUF", 10)
    outcome = command("export", "--config=own.py", "--model=run", "--onnx=m.onnx")
    assert (outcome.status, "over 2 GiB" in outcome.err) == (2, True)
    assert not (here / "m.onnx").exists()
