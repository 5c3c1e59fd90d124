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
_SHARDS = "model.safetensors.index.json"
_PREPROCESSOR = "preprocessor_config.json"
# Those of timm's model_args that leave a trained network's features as they are.
_HARMLESS_ARGUMENT = re.compile(r"\w*drop\w*|num_classes|(dynamic_)?img_size|zero_init_last")
_ORBAX_MARKS = ("_METADATA", "_CHECKPOINT_METADATA", "checkpoint", "manifest.ocdbt")
_KINDS = (
    "a Hugging Face name such as timm/resnet18.a1_in1k, a folder with config.json and "
    "model.safetensors, one of our releases, a De et al. checkpoint (.dill, .npz or Orbax), or "
    "a safetensors or npz file of your own"
)


@dataclasses.dataclass(frozen=True)
class Pretrained:
    """Weights under our names, and what is known of the inputs and classes that they are for."""

    source: str
    # None for a file of bare arrays, which are for the config's own model.
    architecture: Architecture | None
    weights: dict[str, np.ndarray]
    statistics: Statistics | None = None
    channels: int = 3
    classes: tuple[str, ...] | None = None
    # One of our own, whose architecture is complete. Other sources say nothing of a head's
    # settings.
    is_release: bool = False
    # The side of the images that it was made for, if its files say.
    image_size: int | None = None
    # The height, width and channels that a release was trained on. Empty for other sources.
    input_shape: tuple[int, ...] = ()
    # The file that should give its `statistics` is missing, so they are only the usual ones.
    statistics_are_guessed: bool = False
    # Its classes are numbers, which are known to mean the same here: it learned this benchmark.
    has_same_numbers: bool = False


class UnknownNames(UserError):  # noqa: N818
    """The file can be read, but its arrays are of no published network."""


def load(name_or_path: str, is_own: bool = False) -> Pretrained:
    """Weights that are the user's own are taken under the names that they have."""
    path = Path(name_or_path).expanduser()
    if not path.exists():
        is_a_name = re.fullmatch(r"\w[\w.-]*/[\w.-]+(@[\w./-]+)?", name_or_path)
        if not is_a_name or Path(name_or_path.partition("/")[0]).exists():
            raise UserError(
                f"model.weights is {name_or_path!r}, which does not exist. Give {_KINDS}."
            )
        path = _download(name_or_path)
    else:
        name_or_path = path.resolve().name  # A statement is no place for a local path.
    try:
        if (path / _HUB_FILES[0]).is_file():
            found = _from_hub_layout(path, name_or_path)
        elif is_own:
            found = Pretrained(name_or_path, None, _read_tree(path), channels=0)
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


def _download(given: str) -> Path:
    """`given` is a name, or name@revision."""
    import huggingface_hub
    from huggingface_hub import errors

    name, _, revision = given.partition("@")

    def fetch(file: str) -> Path | None:
        """None only if the Hub has said that there is no such file."""
        try:
            return Path(huggingface_hub.hf_hub_download(name, file, revision=revision or None))
        except errors.LocalEntryNotFoundError:
            cached = huggingface_hub.try_to_load_from_cache(name, file, revision=revision or None)
            if cached is None:
                raise
        except errors.EntryNotFoundError:
            pass
        return None

    try:
        if not (config := fetch(_HUB_FILES[0])):
            raise UserError(f"{given} has no {_HUB_FILES[0]}. Give {_KINDS}.")
        stated, revision = json.loads(config.read_bytes()), config.parent.name
        _architecture_in(stated, given)
        if "architecture" not in stated:  # timm keeps its preprocessing in config.json.
            fetch(_PREPROCESSOR)
        if not fetch(_HUB_FILES[1]):
            if not (index := fetch(_SHARDS)):
                raise UserError(
                    f"{given} has no weights in the safetensors format. Choose another."
                )
            for shard in _shards_in(index):
                fetch(shard)
        return config.parent
    except UserError:
        raise
    except Exception as error:  # The client's errors depend on its version and its HTTP library.
        raise UserError(
            f"model.weights is {given!r}, which is no local path and cannot be fetched from "
            f"Hugging Face: {_cause(error)}. Or put its {', '.join(_HUB_FILES)} and any "
            "preprocessor_config.json in a folder, and give that."
        ) from None


def _cause(error: Exception) -> str:
    from huggingface_hub import errors

    causes = {
        errors.GatedRepoError: "it is gated. Accept its terms there, and set HF_TOKEN",
        errors.RevisionNotFoundError: "it has no such revision",
        errors.RepositoryNotFoundError: "there is no such model, or it is private. Check the name",
        errors.LocalEntryNotFoundError: "the Hub cannot be reached, or HF_HUB_OFFLINE is set",
    }
    if known := next((text for kind, text in causes.items() if isinstance(error, kind)), None):
        return known
    if isinstance(error, OSError) and error.filename:
        return f"its cache cannot be written ({error.strerror}). Set HF_HOME to another folder"
    return f"{type(error).__name__}. Check the name and the connection"


def _shards_in(index: Path) -> list[str]:
    return sorted({Path(x).name for x in json.loads(index.read_bytes())["weight_map"].values()})


def _tensors(folder: Path) -> dict[str, np.ndarray]:
    is_sharded = (folder / _SHARDS).exists() and not (folder / _HUB_FILES[1]).exists()
    names = _shards_in(folder / _SHARDS) if is_sharded else [_HUB_FILES[1]]
    return {k: x for name in names for k, x in safetensors.numpy.load_file(folder / name).items()}


def _architecture_in(config: dict[str, Any], source: str) -> BuiltIn:
    arguments = config.get("model_args") or ()
    if changed := [name for name in arguments if not _HARMLESS_ARGUMENT.fullmatch(name)]:
        raise UserError(
            f"{source} changes its network by the model_args {', '.join(changed)}, so we cannot "
            "run it. Choose the plain model."
        )
    for kind in NETWORKS.values():
        if found := kind.from_hub_config(config):
            return found
    known = "; ".join(kind.hub_models for kind in NETWORKS.values() if kind.hub_models)
    name = config.get("architecture") or config.get("model_type")
    raise UserError(f"{source} is a {name} that we cannot run. The backbones are: {known}.")


def _from_hub_layout(folder: Path, source: str) -> Pretrained:
    config = json.loads((folder / _HUB_FILES[0]).read_bytes())
    architecture = _architecture_in(config, source)
    weights = architecture.converted(_tensors(folder))
    statistics, size = _inputs(config, folder)
    statistics = statistics or architecture.statistics
    return Pretrained(
        source,
        architecture,
        weights,
        statistics,
        classes=_classes(config),
        image_size=size,
        statistics_are_guessed=not ("architecture" in config or (folder / _PREPROCESSOR).exists()),
    )


def _inputs(config: dict[str, Any], folder: Path) -> tuple[Statistics | None, int | None]:
    """The normalisation and the size that a model's own files give."""
    if "architecture" in config:  # timm's, whose older files keep these at the top level.
        stated = config.get("pretrained_cfg", config)
        statistics = (tuple(stated["mean"]), tuple(stated["std"])) if "mean" in stated else None
        return statistics, stated.get("input_size", [None])[-1]
    if not (folder / _PREPROCESSOR).exists():
        return None, None
    stated = json.loads((folder / _PREPROCESSOR).read_bytes())
    size = stated.get("crop_size") or stated.get("size")
    size = size.get("height", size.get("shortest_edge")) if isinstance(size, dict) else size
    mean, std = stated.get("image_mean"), stated.get("image_std")
    if not stated.get("do_normalize", True):
        mean, std = 0.0, 1.0
    if mean is None or std is None:
        return None, size
    # Ours are for pixels in [0, 1].
    white = 255 * (stated.get("rescale_factor", 1 / 255) if stated.get("do_rescale", True) else 1)
    mean, std = (tuple((np.ravel(each) / round(white, 9)).tolist()) for each in (mean, std))
    return (mean, std), size


def _classes(config: dict[str, Any]) -> tuple[str, ...] | None:
    by_number = config.get("id2label") or dict(enumerate(config.get("label_names", ())))
    names = tuple(str(by_number[number]) for number in sorted(by_number, key=int))
    # transformers makes up LABEL_0, LABEL_1, … for classes that were never named.
    return None if all(re.fullmatch(r"LABEL_\d+", name) for name in names) else names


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
    if path.suffix.casefold() == ".safetensors":
        return safetensors.numpy.load_file(path)
    with path.open("rb") as file:
        return dict(np.load(file)) if path.suffix.casefold() == ".npz" else safe_pickle.load(file)


def _from_de_et_al(tree: Any, source: str) -> Pretrained:
    weights = {
        re.sub(r"~(norm|conv)_fn/", "", name.removeprefix("params/")): value
        for name, value in _flattened(tree.get("params", tree)).items()
    }
    for kind in NETWORKS.values():
        if found := kind.from_checkpoint(weights):
            return Pretrained(source, found, found.converted(weights), found.statistics)
    raise UnknownNames(
        f"Cannot read model.weights from {source}: its names, such as {next(iter(weights), None)}, "
        f"are not the published ones. Give {_KINDS}."
    )


def _flattened(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        is_branch = isinstance(value, Mapping)
        flat |= _flattened(value, f"{prefix}{key}/") if is_branch else {prefix + key: value}
    return flat
