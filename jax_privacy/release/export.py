"""A release as one ONNX file, from uint8 images to probabilities."""

import json
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

import jax_privacy
from jax_privacy import files
from jax_privacy.data.images.indexed import windowed
from jax_privacy.errors import RunError, UserError, listing
from jax_privacy.models.model import Mode
from jax_privacy.release import verification
from jax_privacy.release.blueprint import Blueprint
from jax_privacy.release.classifier import Classifier
from jax_privacy.release.contents import Release

TOLERANCE = 1e-3
_IMAGES_CHECKED = 4
# The oldest that holds `onnx_graph.OPSET`, so that older runtimes open the file too.
_FILE_VERSION = 8


def export(release: Release, config: ConfigDict | None, file: Path) -> float:
    """Writes the file only if it agrees with `predict`, and returns their largest difference."""
    try:
        import onnx
        import onnxruntime
    except ModuleNotFoundError:
        raise UserError("export needs ONNX. Run: pip install onnx onnxruntime") from None
    if file.is_dir() or not file.parent.is_dir():
        raise UserError(f"--onnx is {file}. It must name a file in a folder that exists.")
    if file.resolve().parent == release.folder.resolve():
        raise UserError(f"--onnx is {file}, but a release that holds other files fails to verify.")
    if faults := verification.statement_faults(release):
        raise UserError(f"{release.folder} is not what its statement says:{listing(faults)}")

    classifier, blueprint = Classifier(release, config), Blueprint.of_release(release, config)
    if not blueprint.preprocessing.size:
        raise UserError(f"{release.folder} takes feature vectors, and export is for images only.")
    weights = release.weights()
    if sum(each.nbytes for each in weights.values()) >= onnx.checker.MAXIMUM_PROTOBUF:
        raise UserError(f"{release.folder} has over 2 GiB of weights, the limit of one ONNX file.")
    model = _model(blueprint, weights)
    onnx.helper.set_model_props(model, _metadata(blueprint, release))
    content = model.SerializeToString()

    images = given = _made_up_images(blueprint)
    if slices := blueprint.preprocessing.slices:
        # Of a volume with two slices more, `predict` takes all but the outer ones.
        given = np.stack([np.roll(images, at, axis=0) for at in range(slices + 2)], axis=1)
        images = given[:, 1:-1]
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    (found,) = session.run(None, {"images": windowed(images, blueprint.preprocessing.window)})
    difference = float(np.abs(found - classifier.probabilities(given)).max())
    if not difference <= TOLERANCE:
        raise RunError(
            f"The ONNX model's probabilities differ from ours by {difference:.2g}, so it was not "
            "written."
        )
    files.write_atomically(file, content)
    return difference


def _model(blueprint: Blueprint, weights: dict[str, np.ndarray]) -> Any:
    from onnx import TensorProto, helper

    from jax_privacy.release import onnx_graph

    network, inputs, classes = blueprint.model(), blueprint.preprocessing, len(blueprint.classes)

    def probabilities(image: jax.Array) -> jax.Array:
        logits = network.apply(
            weights, inputs.centre(image.reshape(1, *inputs.stored.shape)), Mode()
        )
        return blueprint.task.traceable_probabilities(logits)[0]

    shape, graph = (*inputs.loaded_size, inputs.channels), onnx_graph.Graph()
    shape = (inputs.slices, *shape) if inputs.slices else shape
    output = graph.add(probabilities, "image", jax.ShapeDtypeStruct(shape, np.uint8))
    tensor = helper.make_tensor_value_info
    one_image = helper.make_graph(
        graph.nodes,
        "one image",
        [tensor("image", TensorProto.UINT8, shape)],
        [tensor(output, TensorProto.FLOAT, [classes])],
    )
    # The graph's shapes are static, so it is run once for each image.
    scan = helper.make_node(
        "Scan", ["images"], ["probabilities"], body=one_image, num_scan_inputs=1
    )
    whole = helper.make_graph(
        [scan],
        "classifier",
        [tensor("images", TensorProto.UINT8, ["count", *shape])],
        [tensor("probabilities", TensorProto.FLOAT, ["count", classes])],
        graph.constants,
    )
    return helper.make_model(
        whole,
        ir_version=_FILE_VERSION,
        opset_imports=[helper.make_opsetid("", onnx_graph.OPSET)],
        producer_name="jax-privacy-images",
        producer_version=jax_privacy.__version__,
    )


def _metadata(blueprint: Blueprint, release: Release) -> dict[str, str]:
    """Each value is JSON."""
    stated = release.statement()
    found = {
        "classes": blueprint.classes,
        "task": blueprint.task.name,
        "thresholds": blueprint.task.thresholds(len(blueprint.classes)).tolist(),
        "preprocessing": blueprint.preprocessing.as_json(),
        **({"pooling": pooling} if (pooling := blueprint.as_json().get("pooling")) else {}),
        **release.stated.guarantee().as_json(),
        "total_epsilon": stated.get(
            "total_epsilon", release.stated.guarantee().as_json()["epsilon"]
        ),
        "unit": stated["group_column"] or "image",
        "releasable": stated["releasable"],
        "weights_sha256": stated["weights_sha256"],
    }
    return {name: json.dumps(value) for name, value in found.items()}


def _made_up_images(blueprint: Blueprint) -> np.ndarray:
    """Noise at several scales, since fine noise alone can give one saturated answer."""
    (height, width), channels = (
        blueprint.preprocessing.loaded_size,
        blueprint.preprocessing.channels,
    )
    noise = np.random.default_rng(0).integers(0, 256, (height, width, channels), np.uint8)
    blocks = [2 ** (2 * number) for number in range(_IMAGES_CHECKED)]
    return np.stack([noise.repeat(n, 0)[:height].repeat(n, 1)[:, :width] for n in blocks])
