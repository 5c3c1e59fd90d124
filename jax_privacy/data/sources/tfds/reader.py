"""Prepared TensorFlow Datasets folders, read by index and without TensorFlow."""

import bisect
import dataclasses
import importlib.util
import itertools
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jax_privacy import console
from jax_privacy.data.images.indexed import EncodedImages
from jax_privacy.data.images.picture import UnreadableImage
from jax_privacy.data.settings import DataSettings
from jax_privacy.data.sources import any_layout
from jax_privacy.data.sources.source import (
    PART_NAMES,
    Part,
    Reader,
    Source,
    distinct_names,
    numbered_classes,
)
from jax_privacy.data.sources.tfds import shards as tfds_shards
from jax_privacy.errors import UserError

# The benchmarks that are too large to download: their TFDS names and official sizes.
LARGE_BENCHMARKS = {
    "imagenet": ("imagenet2012", {"train": 1_281_167, "val": 50_000}),
    "places365": ("places365_small", {"train": 1_803_460, "val": 36_500}),
}
PREFIX = "tfds:"
_INFO = "dataset_info.json"
_IMAGENET_STATISTICS = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def reader_of(data_name: str) -> Reader:
    statistics = _IMAGENET_STATISTICS if data_name in LARGE_BENCHMARKS else None
    return Reader(read, _known_sizes, statistics, collection=data_name)


def _tfds_name(data_name: str) -> str:
    if data_name in LARGE_BENCHMARKS:
        return LARGE_BENCHMARKS[data_name][0]
    return data_name.removeprefix(PREFIX)


def find(name: str, path: str) -> Path | None:
    """The newest prepared version, from the TFDS data folder or any folder on the way down."""
    name, _, version = name.partition(":")
    root = _data_folder(path)
    if (root / _INFO).is_file():
        return root
    for home in (root / name, root) if path else (root / name,):
        found = [info.parent for info in home.glob(f"{version or '*'}/{_INFO}")]
        if not found and home != root:  # One more level, for a data set's single config.
            found = [info.parent for info in home.glob(f"*/{version or '*'}/{_INFO}")]
        found = [each for each in found if re.fullmatch(r"\d+\.\d+\.\d+", each.name)]
        if len(configs := {each.parent.name for each in found}) > 1:
            raise UserError(f"{home} has the configs {sorted(configs)}. Use tfds:{name}/CONFIG.")
        if found:
            return max(found, key=lambda each: tuple(map(int, each.name.split("."))))
    return None


def _known_sizes(settings: DataSettings) -> dict[str, int] | None:
    if settings.name not in LARGE_BENCHMARKS and not settings.public:
        return None  # Its copies will be merged, which takes a reading.
    if prepared := find(_tfds_name(settings.name), settings.path):
        return {part: sum(lengths) for part, (_, lengths) in _shards(prepared).items()}
    if settings.name in LARGE_BENCHMARKS and not settings.path:
        return LARGE_BENCHMARKS[settings.name][1]
    return None


def read(settings: DataSettings) -> Source:
    name = _tfds_name(settings.name)
    prepared = find(name, settings.path)
    if settings.name not in LARGE_BENCHMARKS:
        return read_prepared(prepared or _prepare(name, settings.path), settings)
    expected = f"a prepared TFDS folder of {name}, Parquet files, or train/<class>/* and val/"
    source = None
    if prepared:
        source = read_prepared(prepared, settings)
    elif settings.path:
        source = any_layout.read(settings.existing_path(expected), settings)
    if source is None:
        found = f"{settings.path} holds no copy" if settings.path else "It cannot be downloaded"
        raise UserError(f"data.name is {settings.name!r}. {found}. Set data.path to {expected}.")
    official = LARGE_BENCHMARKS[settings.name][1]["train"]
    has_its_size = "train" in source.parts and len(source.parts["train"].labels) == official
    return dataclasses.replace(
        source, resembles_benchmark=has_its_size, differs_from_benchmark=not has_its_size
    )


def read_prepared(prepared: Path, settings: DataSettings) -> Source:
    from tensorflow_datasets.core import features as tfds_features

    try:
        features = tfds_features.FeatureConnector.from_config(os.fspath(prepared))
    except Exception as error:  # TFDS, protobuf and json each raise their own.
        raise UserError(f"Cannot read the features of {prepared}: {error}") from None
    image_key = _only(features, tfds_features.Image, "image", prepared)
    label_key = _only(features, tfds_features.ClassLabel, "label", prepared)
    channels = 1 if features[image_key].shape[-1] == 1 else 3

    parts = {}
    for name, (paths, lengths) in _shards(prepared).items():
        shards = [tfds_shards.open_shard(*each) for each in zip(paths, lengths, strict=True)]
        examples = _Examples(shards, [0, *itertools.accumulate(lengths)], image_key)
        labels = np.fromiter(
            console.counted(examples.labels(label_key), sum(lengths), f"Indexing {name}"), np.int64
        )
        # Some data sets withhold their test labels, and store -1.
        if len(labels) and labels.max() >= 0:
            images = EncodedImages(len(labels), examples.name, examples.image, channels)
            parts[name] = Part(images, labels)
    if not parts:
        raise UserError(f"{prepared} has no labelled images.")
    known = distinct_names(features[label_key].names)
    return Source(parts, numbered_classes(parts, settings.classes, known, str(prepared)))


@dataclasses.dataclass(frozen=True)
class _Examples:
    shards: list[tfds_shards.Shard]
    starts: list[int]
    image_key: str

    def name(self, index: int) -> str:
        shard = bisect.bisect_right(self.starts, index) - 1
        return f"{self.shards[shard].path}[{index - self.starts[shard]}]"

    def image(self, index: int) -> bytes:
        try:
            return bytes(self._feature(index, self.image_key).bytes_list.value[0])
        except IndexError:
            raise UnreadableImage("has no image") from None

    def labels(self, key: str) -> Iterator[int]:
        for index in range(self.starts[-1]):
            try:
                yield self._feature(index, key).int64_list.value[0]
            except (UnreadableImage, IndexError):
                raise UserError(f"{self.name(index)} is damaged. Prepare the data again.") from None

    def _feature(self, index: int, key: str) -> Any:
        from google.protobuf.message import DecodeError
        from tensorflow_datasets.proto import tf_example_pb2

        shard = bisect.bisect_right(self.starts, index) - 1
        try:
            record = self.shards[shard].read(int(index) - self.starts[shard])
            return tf_example_pb2.Example.FromString(record).features.feature[key]
        except (DecodeError, OSError, RuntimeError) as error:
            raise UnreadableImage(f"damaged ({error})") from None


def _data_folder(path: str) -> Path:
    return Path(path or os.environ.get("TFDS_DATA_DIR", "~/tensorflow_datasets")).expanduser()


def _shards(prepared: Path) -> dict[str, tuple[list[Path], list[int]]]:
    """Each split's files, and how many records each holds."""
    from etils import epath
    from tensorflow_datasets.core import dataset_info, naming, splits

    try:
        info = dataset_info.read_from_json(os.fspath(prepared / _INFO))
        template = naming.ShardedFileTemplate(
            epath.Path(prepared),
            dataset_name=info.name,
            filetype_suffix=info.file_format or "tfrecord",
        )
        found = {}
        for name, split in splits.SplitDict.from_proto(info.splits, template).items():
            paths = [Path(each) for each in split.filepaths]
            if (count := sum(map(Path.exists, paths))) < len(paths):
                raise ValueError(f"{name} has {count} of its {len(paths)} files")
            found[PART_NAMES.get(name, name)] = paths, list(split.shard_lengths)
    except Exception as error:  # TFDS, protobuf and json each raise their own.
        raise UserError(f"{prepared} is not a complete TFDS folder: {error}.") from None
    return found


def _only(features: Any, kind: type, usual: str, prepared: Path) -> str:
    keys = features.keys() if hasattr(features, "keys") else []
    found = [key for key in keys if isinstance(features[key], kind)]
    if usual not in found and len(found) != 1:
        raise UserError(f"{prepared} needs one {kind.__name__} feature, but has {found}.")
    return usual if usual in found else str(found[0])


def _prepare(name: str, path: str) -> Path:
    """In a child process, so that TensorFlow never takes this one's GPU."""
    root = _data_folder(path)
    if importlib.util.find_spec("tensorflow") is None:
        raise UserError(
            f"{root} holds no prepared copy of {name}. Set data.path to one, or install "
            "tensorflow and importlib_resources to have it downloaded and prepared."
        )
    console.say(f"Preparing {name} in {root}")
    program = (
        "import sys, tensorflow_datasets as tfds; tfds.builder(sys.argv[1], data_dir=sys.argv[2], "
        "file_format='array_record').download_and_prepare()"
    )
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    subprocess.run([sys.executable, "-c", program, name, root], env=environment, stdout=2)
    if prepared := find(name, path):
        return prepared
    raise UserError(f"TensorFlow Datasets could not prepare {name}; its reason is above.")


READERS = {name: reader_of(name) for name in LARGE_BENCHMARKS}
