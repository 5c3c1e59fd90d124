"""Other people's weights: from Hugging Face, a local folder, or De et al.'s checkpoints."""

import dataclasses
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from jax_privacy import safe_pickle
from jax_privacy.errors import UserError
from jax_privacy.models.networks import dinov2, resnet
from jax_privacy.models.registry import Architecture

Statistics = tuple[tuple[float, ...], tuple[float, ...]]
IMAGENET_STATISTICS: Statistics = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

_HUB_FILES = ("config.json", "model.safetensors")
_ORBAX_MARKS = ("_METADATA", "_CHECKPOINT_METADATA", "checkpoint", "manifest.ocdbt")
_KINDS = (
    "a Hugging Face name such as timm/resnet18.a1_in1k, a folder with config.json and "
    "model.safetensors, one of our releases, or a De et al. checkpoint (.dill, .npz or Orbax)"
)


@dataclasses.dataclass(frozen=True)
class Pretrained:
    """Weights under our names, and what is known of the inputs and classes that they are for."""

    source: str
    architecture: Architecture
    weights: dict[str, np.ndarray]
    statistics: Statistics | None = None
    channels: int = 3
    classes: tuple[str, ...] | None = None


def load(name_or_path: str) -> Pretrained:
    path = Path(name_or_path).expanduser()
    if not path.exists():
        if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", name_or_path) or path.parent.exists():
            raise UserError(
                f"model.weights is {name_or_path!r}, which does not exist. Give {_KINDS}."
            )
        path = _download(name_or_path)
    else:
        name_or_path = path.resolve().name  # A statement is no place for a local path.
    try:
        if (path / _HUB_FILES[0]).is_file():
            found = _from_hub_layout(path, name_or_path)
        else:
            found = _from_de_et_al(_read_tree(path), name_or_path)
        weights = {name: np.asarray(value, np.float32) for name, value in found.weights.items()}
    except UserError:
        raise
    except Exception as error:  # Five libraries' readers, each with its own errors.
        raise UserError(f"Cannot read model.weights from {path}: {error}. Give {_KINDS}.") from None
    if not all(np.isfinite(value).all() for value in weights.values()):
        raise UserError(f"The weights in {path} are not all finite. Fetch them again.")
    return dataclasses.replace(found, weights=weights)


def _download(name: str) -> Path:
    import huggingface_hub

    try:
        config = Path(huggingface_hub.hf_hub_download(name, _HUB_FILES[0]))
        _architecture_in(json.loads(config.read_bytes()), name)
        return Path(huggingface_hub.hf_hub_download(name, _HUB_FILES[1])).parent
    except UserError:
        raise
    except Exception as error:  # The client's errors depend on its version and its HTTP library.
        raise UserError(
            f"model.weights is {name!r}, which is no local path and cannot be fetched from Hugging "
            f"Face ({type(error).__name__}). Check the name, or put its {' and '.join(_HUB_FILES)} "
            "in a folder and give that."
        ) from None


def _architecture_in(config: dict[str, Any], source: str) -> Architecture:
    kind = config.get("architecture") or config.get("model_type")
    if kind in ("resnet18", "resnet50"):
        return {"name": "resnet", "depth": int(kind.removeprefix("resnet"))}
    if kind == "dinov2" and not config.get("use_swiglu_ffn"):
        width = config["hidden_size"]
        if config["num_attention_heads"] * 64 == width:
            return {"name": "dinov2", "depth": config["num_hidden_layers"], "width": width}
    raise UserError(
        f"{source} is a {kind} that we cannot run. The backbones are timm's resnet18 and "
        "resnet50, and DINOv2 small, base and large."
    )


def _from_hub_layout(folder: Path, source: str) -> Pretrained:
    config = json.loads((folder / _HUB_FILES[0]).read_bytes())
    architecture = _architecture_in(config, source)
    tensors = safetensors.numpy.load_file(folder / _HUB_FILES[1])
    convert = resnet.from_timm if architecture["name"] == "resnet" else dinov2.from_transformers
    stated = config.get("pretrained_cfg", {})
    statistics = (tuple(stated["mean"]), tuple(stated["std"])) if "mean" in stated else None
    return Pretrained(source, architecture, convert(tensors), statistics or IMAGENET_STATISTICS)


def _read_tree(path: Path) -> Any:
    if path.is_dir():
        if not any((path / mark).exists() for mark in _ORBAX_MARKS):
            raise ValueError("the folder holds no checkpoint")
        import jax
        import orbax.checkpoint as ocp

        with ocp.PyTreeCheckpointer() as reader:
            # As NumPy arrays, since the devices that it was saved from are not here.
            stored = reader.metadata(path.resolve()).item_metadata.tree
            as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), stored)
            return reader.restore(path.resolve(), restore_args=as_numpy)
    with path.open("rb") as file:
        return dict(np.load(file)) if path.suffix == ".npz" else safe_pickle.load(file)


def _from_de_et_al(tree: Any, source: str) -> Pretrained:
    weights = {
        re.sub(r"~(norm|conv)_fn/", "", name.removeprefix("params/")): value
        for name, value in _flattened(tree.get("params", tree)).items()
    }
    if "NF_ResNet/~/initial_conv/w" in weights:
        return Pretrained(source, {"name": "nf_resnet"}, weights, IMAGENET_STATISTICS)
    first = weights.get("wide_res_net/Block_1Conv_0_0/w")
    if first is None:
        raise ValueError(
            f"its names, such as {next(iter(weights), None)}, are not the published ones"
        )
    blocks = {found[1] for name in weights if (found := re.search(r"Block_\dConv_(\d+)_", name))}
    architecture = {
        "name": "wrn",
        "depth": 6 * len(blocks) + 4,
        "width": first.shape[3] // 16,
        "group_norm": True,
        "weight_standardisation": True,
    }
    # Some of their code keeps one value per channel in an array of four dimensions.
    weights = {name: x if name.endswith("/w") else np.ravel(x) for name, x in weights.items()}
    return Pretrained(source, architecture, weights)


def _flattened(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        is_branch = isinstance(value, Mapping)
        flat |= _flattened(value, f"{prefix}{key}/") if is_branch else {prefix + key: value}
    return flat
