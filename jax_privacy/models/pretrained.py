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
from jax_privacy.models.architecture import Architecture, BuiltIn, Statistics
from jax_privacy.models.registry import NETWORKS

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
    # One of our own, whose architecture is complete. Other sources say nothing of a head's
    # settings.
    is_release: bool = False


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


def _architecture_in(config: dict[str, Any], source: str) -> BuiltIn:
    for kind in NETWORKS.values():
        if found := kind.from_hub_config(config):
            return found
    known = ", and ".join(kind.hub_models for kind in NETWORKS.values() if kind.hub_models)
    name = config.get("architecture") or config.get("model_type")
    raise UserError(f"{source} is a {name} that we cannot run. The backbones are {known}.")


def _from_hub_layout(folder: Path, source: str) -> Pretrained:
    config = json.loads((folder / _HUB_FILES[0]).read_bytes())
    architecture = _architecture_in(config, source)
    weights = architecture.converted(safetensors.numpy.load_file(folder / _HUB_FILES[1]))
    stated = config.get("pretrained_cfg", {})
    statistics = (tuple(stated["mean"]), tuple(stated["std"])) if "mean" in stated else None
    return Pretrained(source, architecture, weights, statistics or architecture.statistics)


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
    for kind in NETWORKS.values():
        if found := kind.from_checkpoint(weights):
            return Pretrained(source, found, found.converted(weights), found.statistics)
    raise ValueError(f"its names, such as {next(iter(weights), None)}, are not the published ones")


def _flattened(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        is_branch = isinstance(value, Mapping)
        flat |= _flattened(value, f"{prefix}{key}/") if is_branch else {prefix + key: value}
    return flat
