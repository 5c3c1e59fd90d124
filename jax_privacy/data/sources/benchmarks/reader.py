"""The small public benchmarks: where their files are, and how each is read."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from pathlib import Path

from jax_privacy import files
from jax_privacy.data.images.indexed import EncodedImages
from jax_privacy.data.settings import DataSettings
from jax_privacy.data.sources import any_layout, arrays, npz
from jax_privacy.data.sources.benchmarks import download, formats, official, other_layouts
from jax_privacy.data.sources.benchmarks.download import RemoteFile
from jax_privacy.data.sources.source import Part, Reader, Source, numbered_classes
from jax_privacy.data.sources.tfds import reader as tfds
from jax_privacy.errors import UserError

SAMPLE_FILE = Path(__file__).parents[2] / "sample" / "fashion_mnist_sample.npz"

_DIGITS = tuple("0123456789")
_CLOTHES = ("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat",
            "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot")  # fmt: skip
_CIFAR10 = ("airplane", "automobile", "bird", "cat", "deer",
            "dog", "frog", "horse", "ship", "truck")  # fmt: skip
_CIFAR100 = (
    "apple", "aquarium_fish", "baby", "bear", "beaver", "bed", "bee", "beetle", "bicycle",
    "bottle", "bowl", "boy", "bridge", "bus", "butterfly", "camel", "can", "castle", "caterpillar",
    "cattle", "chair", "chimpanzee", "clock", "cloud", "cockroach", "couch", "crab", "crocodile",
    "cup", "dinosaur", "dolphin", "elephant", "flatfish", "forest", "fox", "girl", "hamster",
    "house", "kangaroo", "keyboard", "lamp", "lawn_mower", "leopard", "lion", "lizard", "lobster",
    "man", "maple_tree", "motorcycle", "mountain", "mouse", "mushroom", "oak_tree", "orange",
    "orchid", "otter", "palm_tree", "pear", "pickup_truck", "pine_tree", "plain", "plate", "poppy",
    "porcupine", "possum", "rabbit", "raccoon", "ray", "road", "rocket", "rose", "sea", "seal",
    "shark", "shrew", "skunk", "skyscraper", "snail", "snake", "spider", "squirrel", "streetcar",
    "sunflower", "sweet_pepper", "table", "tank", "telephone", "television", "tiger", "tractor",
    "train", "trout", "tulip", "turtle", "wardrobe", "whale", "willow_tree", "wolf", "woman",
    "worm",
)  # fmt: skip
_FASHION_STATISTICS = (0.286,), (0.353,)
_CIFAR_STATISTICS = (0.49139968, 0.48215841, 0.44653091), (0.24703223, 0.24348513, 0.26158784)
_IDX_NAMES = ("train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz",
              "t10k-images-idx3-ubyte.gz", "t10k-labels-idx1-ubyte.gz")  # fmt: skip


@dataclasses.dataclass(frozen=True)
class Benchmark:
    sizes: dict[str, int]
    shape: tuple[int, int, int]
    classes: tuple[str, ...]
    statistics: tuple[tuple[float, ...], tuple[float, ...]]
    read: Callable[[list[Path]], dict[str, Part]]
    address: str = ""
    files: tuple[RemoteFile, ...] = ()
    # Other names under which a lone archive is found: its Python version, and both unpacked.
    alternatives: tuple[str, ...] = ()
    tfds_name: str = ""


class _Damaged(UserError):  # noqa: N818
    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"{path} is cut off, damaged or not the real file: {reason}.")
        self.path = path


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise _Damaged(path, str(error).rstrip(".")) from None


def _read_idx(paths: list[Path]) -> dict[str, Part]:
    found = []
    for path in paths:
        with _reading(path):
            found.append(formats.read_idx(path))
    return {
        "train": arrays.array_part(found[0], found[1], str(paths[0])),
        "test": arrays.array_part(found[2], found[3], str(paths[2])),
    }


def _read_cifar(
    paths: list[Path], train: list[str], test: str, label_bytes: int
) -> dict[str, Part]:
    with _reading(paths[0]):
        found = formats.read_cifar(paths[0], {"train": train, "test": [test]}, label_bytes)
        return {
            name: arrays.array_part(*each, f"{paths[0]}: {name}") for name, each in found.items()
        }


def _read_svhn(paths: list[Path]) -> dict[str, Part]:
    parts = {}
    for name, path in zip(("train", "test"), paths, strict=True):
        with _reading(path):
            parts[name] = arrays.array_part(*formats.read_svhn(path), str(path))
    return parts


def _remote(names: tuple[str, ...], *hashes: str) -> tuple[RemoteFile, ...]:
    return tuple(RemoteFile(*each) for each in zip(names, hashes, strict=True))


BENCHMARKS = {
    "sample": Benchmark(
        {"train": 6_000, "test": 1_000},
        (28, 28, 1),
        _CLOTHES,
        _FASHION_STATISTICS,
        lambda _: npz.read_parts(SAMPLE_FILE),
    ),
    "mnist": Benchmark(
        {"train": 60_000, "test": 10_000},
        (28, 28, 1),
        _DIGITS,
        ((0.1307,), (0.3081,)),
        _read_idx,
        "https://storage.googleapis.com/cvdf-datasets/mnist/",
        _remote(
            _IDX_NAMES,
            "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
            "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
            "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
            "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
        ),
        tfds_name="mnist",
    ),
    "fashion_mnist": Benchmark(
        {"train": 60_000, "test": 10_000},
        (28, 28, 1),
        _CLOTHES,
        _FASHION_STATISTICS,
        _read_idx,
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        _remote(
            _IDX_NAMES,
            "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
            "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
            "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
            "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
        ),
        tfds_name="fashion_mnist",
    ),
    "cifar10": Benchmark(
        {"train": 50_000, "test": 10_000},
        (32, 32, 3),
        _CIFAR10,
        _CIFAR_STATISTICS,
        functools.partial(
            _read_cifar,
            train=[f"data_batch_{number}" for number in range(1, 6)],
            test="test_batch",
            label_bytes=1,
        ),
        "https://www.cs.toronto.edu/~kriz/",
        _remote(
            ("cifar-10-binary.tar.gz",),
            "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
        ),
        ("cifar-10-python.tar.gz", "cifar-10-batches-bin", "cifar-10-batches-py"),
        "cifar10",
    ),
    "cifar100": Benchmark(
        {"train": 50_000, "test": 10_000},
        (32, 32, 3),
        _CIFAR100,
        _CIFAR_STATISTICS,
        functools.partial(_read_cifar, train=["train"], test="test", label_bytes=2),
        "https://www.cs.toronto.edu/~kriz/",
        _remote(
            ("cifar-100-binary.tar.gz",),
            "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec",
        ),
        ("cifar-100-python.tar.gz", "cifar-100-binary", "cifar-100-python"),
        "cifar100",
    ),
    "svhn": Benchmark(
        {"train": 73_257, "test": 26_032},
        (32, 32, 3),
        _DIGITS,
        _CIFAR_STATISTICS,
        _read_svhn,
        "http://ufldl.stanford.edu/housenumbers/",
        _remote(
            ("train_32x32.mat", "test_32x32.mat"),
            "435e94d69a87fde4fd4d7f3dd208dfc32cb6ae8af2240d066de1df7508d083b8",
            "cdce80dfb2a2c4c6160906d0bd7c68ec5a99d7ca4831afa54f09182025b6a75b",
        ),
        tfds_name="svhn_cropped",
    ),
}


def _known_sizes(settings: DataSettings) -> dict[str, int] | None:
    """The official sizes, unless data.path points at files that may differ."""
    return None if settings.path else BENCHMARKS[settings.name].sizes


def read(settings: DataSettings) -> Source:
    benchmark = BENCHMARKS[settings.name]
    expected = f"a folder with {', '.join(file.name for file in benchmark.files)}"
    if settings.path and not benchmark.files:
        raise UserError(
            f"data.path is {settings.path!r}, but data.name is 'sample', which ships with the "
            "package. Set data.name to folder, csv or npz to read your own images."
        )
    cache = files.cache_folder() / "data" / settings.name
    place = other_layouts.innermost(settings.existing_path(expected)) if settings.path else cache
    paths = None if any_layout.is_table_or_npz(place) else _find(benchmark, place)
    if paths is None and (prepared := tfds.find(benchmark.tfds_name, settings.path)):
        return _source(tfds.read_prepared(prepared, settings).parts, settings)
    if paths is None and settings.path:
        return _in_another_layout(place, settings, expected)
    paths = _download(benchmark, cache) if paths is None else paths
    parts = _parse(benchmark, paths, cache)
    return _source(parts, settings, official.has_official_files(paths, benchmark.files))


def _source(parts: dict[str, Part], settings: DataSettings, is_official: bool = False) -> Source:
    """For parts whose labels are the benchmark's class numbers."""
    name, benchmark = settings.name, BENCHMARKS[settings.name]
    classes = numbered_classes(parts, settings.classes, benchmark.classes, name)
    has_its_sizes = _has_its_sizes(parts, benchmark)
    is_comparable = has_its_sizes and name in official.CONTENT_HASHES
    if is_comparable and not is_official:
        held = {k: official.decoded(x, benchmark.shape, f"{name} {k}") for k, x in parts.items()}
        if len(in_memory := {k: x for k, x in held.items() if x}) == len(parts):
            is_official = official.has_official_content(name, in_memory)
            parts = in_memory if is_official else parts
    return Source(
        parts,
        classes,
        has_fixed_classes=True,
        is_benchmark=is_official,
        resembles_benchmark=has_its_sizes,
        differs_from_benchmark=not is_official and (is_comparable or not has_its_sizes),
    )


def _has_its_sizes(parts: dict[str, Part], benchmark: Benchmark) -> bool:
    """A copy may lack the test split, as a competition's does."""
    sizes = {name: len(part.labels) for name, part in parts.items()}
    return "train" in sizes and sizes.items() <= benchmark.sizes.items()


def _in_another_layout(place: Path, settings: DataSettings, expected: str) -> Source:
    """The benchmark, if any reading of `place` proves to be it; or else someone's own images."""
    benchmark, unproven = BENCHMARKS[settings.name], None
    for parts in other_layouts.guesses(place, settings, benchmark.classes):
        if (guessed := _source(parts, settings)).is_benchmark:
            return guessed
        unproven = unproven or (guessed if guessed.resembles_benchmark else None)
    found = any_layout.read(place, settings)
    if found is None:
        raise UserError(
            f"data.path is {settings.path!r}, but it must be {expected} (from "
            f"{benchmark.address}), a prepared TFDS folder, class folders, a table, Parquet files "
            "or an npz. Leave it empty to download."
        )
    return dataclasses.replace(
        found,
        parts={name: _with_channels(x, benchmark.shape[2]) for name, x in found.parts.items()},
        is_held_out=found.is_held_out and not unproven,
        resembles_benchmark=bool(unproven),
        differs_from_benchmark=not unproven or unproven.differs_from_benchmark,
    )


def _with_channels(part: Part, channels: int) -> Part:
    """Files are otherwise read in colour, and a grey benchmark's configs expect grey."""
    if not isinstance(part.images, EncodedImages):
        return part
    return dataclasses.replace(part, images=dataclasses.replace(part.images, channels=channels))


def _find(benchmark: Benchmark, place: Path) -> list[Path] | None:
    if benchmark.alternatives:
        first_batches = ("data_batch_1", "data_batch_1.bin", "train", "train.bin")
        if place.is_file() or any((place / name).is_file() for name in first_batches):
            return [place]
    paths = []
    for file in benchmark.files:
        plain = file.name.removesuffix(".gz")
        names = (file.name, plain, plain.replace("-idx", ".idx"), *benchmark.alternatives)
        found = [place / name for name in names if (place / name).exists()]
        if not found:
            return None
        paths.append(found[0])
    return paths


def _download(benchmark: Benchmark, cache: Path) -> list[Path]:
    for file in benchmark.files:
        if not (cache / file.name).exists():
            download.fetch(benchmark.address, file, cache)
    return [cache / file.name for file in benchmark.files]


def _parse(benchmark: Benchmark, paths: list[Path], cache: Path) -> dict[str, Part]:
    try:
        return benchmark.read(paths)
    except _Damaged as error:
        if error.path.parent != cache or not error.path.is_file():
            raise UserError(f"{error} Fetch it again from {benchmark.address}") from None
        error.path.unlink()
        raise UserError(f"{error} It was removed from the cache; run again.") from None


READERS = {
    name: Reader(
        read,
        _known_sizes,
        benchmark.statistics,
        collection="fashion_mnist" if name == "sample" else name,
        ships_with_package=not benchmark.files,
        is_downloaded=True,
    )
    for name, benchmark in BENCHMARKS.items()
}
