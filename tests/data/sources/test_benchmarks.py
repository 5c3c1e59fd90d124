"""The official file formats, on small files written here, and downloads from a loopback server."""

import dataclasses
import functools
import gzip
import hashlib
import http.server
import io
import os
import pickle
import struct
import subprocess
import sys
import tarfile
import threading

import numpy as np
import pytest
import scipy.io

from jax_privacy.data import dataset
from jax_privacy.data.settings import DataSettings
from jax_privacy.data.sources.benchmarks import reader as benchmarks
from jax_privacy.data.sources.benchmarks.download import RemoteFile
from jax_privacy.errors import UserError
from tests.data.prepared import write_tfds
from tests.helpers import ROOT

COLOUR = np.random.default_rng(0).integers(0, 256, (12, 32, 32, 3), np.uint8)
GREY = COLOUR[:, :28, :28, :1]
LABELS = np.arange(12, dtype=np.uint8) % 10
PARTS = {"train": slice(0, 10), "test": slice(10, 12)}


def idx_files(compress=gzip.compress, suffix=".gz"):
    def idx(array):
        header = struct.pack(f">3sB{array.ndim}I", b"\0\0\x08", array.ndim, *array.shape)
        return compress(header + array.tobytes())

    found = {}
    for name, part in zip(("train", "t10k"), PARTS.values(), strict=True):
        found[f"{name}-images-idx3-ubyte{suffix}"] = idx(GREY[part, ..., 0])
        found[f"{name}-labels-idx1-ubyte{suffix}"] = idx(LABELS[part])
    return found


def cifar_batches(classes, version):
    slices = {"train": PARTS["train"], "test": PARTS["test"]}
    if classes == 10:
        slices = {f"data_batch_{i + 1}": slice(2 * i, 2 * i + 2) for i in range(5)}
        slices["test_batch"] = PARTS["test"]
    found = {}
    for name, part in slices.items():
        planes = COLOUR[part].transpose(0, 3, 1, 2).reshape(-1, 3072)
        labels = [LABELS[part]] if classes == 10 else [LABELS[part] * 0 + 19, LABELS[part]]
        if version == "binary":
            found[f"{name}.bin"] = np.column_stack([*labels, planes]).tobytes()
        else:
            keys = [b"labels"] if classes == 10 else [b"coarse_labels", b"fine_labels"]
            batch = dict(zip(keys, (each.tolist() for each in labels), strict=True))
            found[name] = pickle.dumps({b"data": planes, **batch}, protocol=2)
    return found


def archived(members):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(f"batches/{name}")
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return content.getvalue()


def svhn_files():
    found = {}
    for name, part in PARTS.items():
        content, labels = io.BytesIO(), np.where(LABELS[part] == 0, 10, LABELS[part])
        scipy.io.savemat(content, {"X": COLOUR[part].transpose(1, 2, 3, 0), "y": labels[:, None]})
        found[f"{name}_32x32.mat"] = content.getvalue()
    return found


FORMS = {
    "idx": ("mnist", idx_files()),
    "idx unzipped": ("fashion_mnist", idx_files(bytes, "")),
    "svhn": ("svhn", svhn_files()),
    **{
        f"cifar{classes} {version} {form}": (
            f"cifar{classes}",
            {f"cifar-{classes}-{version}.tar.gz": archived(cifar_batches(classes, version))}
            if form == "archive"
            else cifar_batches(classes, version),
        )
        for classes in (10, 100)
        for version in ("binary", "python")
        for form in ("archive", "unpacked")
    },
}


def write(folder, contents):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in contents.items():
        (folder / name).write_bytes(content)
    return str(folder)


def assert_is_our_data(found):
    images = COLOUR if found.image_shape[2] == 3 else GREY
    for split, part in zip((found.train, found.evaluation), PARTS.values(), strict=True):
        assert (split.read(np.arange(len(split))) == images[part]).all()
        assert split.labels.tolist() == LABELS[part].tolist()


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_PRIVACY_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "data"


@pytest.fixture
def mirror(tmp_path, monkeypatch, cache):
    """A server for CIFAR-10, whose official hash is replaced by that of our small archive."""
    ((name, content),) = FORMS["cifar10 binary archive"][1].items()
    small = (RemoteFile(name, hashlib.sha256(content).hexdigest()),)
    cifar = dataclasses.replace(benchmarks.BENCHMARKS["cifar10"], files=small)
    monkeypatch.setitem(benchmarks.BENCHMARKS, "cifar10", cifar)
    write(tmp_path / "served" / "cifar10", {name: content})
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("JAX_PRIVACY_MIRROR", f"http://127.0.0.1:{server.server_port}")
        yield tmp_path / "served" / "cifar10" / name
        server.shutdown()


def test_the_sample_is_public_and_complete():
    found = dataset.load(DataSettings("sample"))
    assert (len(found.train), len(found.evaluation), found.image_shape) == (6000, 1000, (28, 28, 1))
    assert found.public
    assert [found.classes[label] for label in found.train.labels[:2]] == [
        "Ankle boot",
        "T-shirt/top",
    ]


@pytest.mark.parametrize("form", FORMS)
def test_official_formats(form, tmp_path):
    name, contents = FORMS[form]
    found = dataset.load(DataSettings(name, write(tmp_path, contents)))
    assert_is_our_data(found)
    assert not found.public, "files of other sizes than the benchmark's are someone's own"


@pytest.mark.parametrize(
    "damage", [lambda x: x[: len(x) // 2 + 1], lambda x: b"<html>403</html>", lambda x: b""]
)
@pytest.mark.parametrize("form", FORMS)
def test_a_damaged_file_is_named_and_left_where_the_user_put_it(form, damage, tmp_path):
    name, contents = FORMS[form]
    first = next(iter(contents))
    path = write(tmp_path, {**contents, first: damage(contents[first])})
    with pytest.raises(UserError, match="cut off, damaged"):
        dataset.load(DataSettings(name, path))
    assert (tmp_path / first).exists()


def test_a_pickle_cannot_run_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    path = write(tmp_path, {**cifar_batches(10, "python"), "test_batch": pickle.dumps(Trap())})
    with pytest.raises(UserError, match=r"asks to run \w+\.mkdir"):
        dataset.load(DataSettings("cifar10", path))
    assert not (tmp_path / "sprung").exists()


def test_a_download_is_checked_and_then_kept(mirror):
    assert_is_our_data(dataset.load(DataSettings("cifar10")))
    mirror.unlink()
    assert_is_our_data(dataset.load(DataSettings("cifar10")))


@pytest.mark.parametrize("damage", [lambda x: x[:-100], lambda x: b"<html>Please log in</html>"])
def test_a_bad_download_or_cached_file_is_not_kept(damage, mirror, cache):
    mirror.write_bytes(damage(mirror.read_bytes()))
    with pytest.raises(UserError, match="wrong SHA-256"):
        dataset.load(DataSettings("cifar10"))
    assert not list((cache / "cifar10").iterdir())
    (cache / "cifar10" / mirror.name).write_bytes(mirror.read_bytes())
    with pytest.raises(UserError, match="removed from the cache"):
        dataset.load(DataSettings("cifar10"))
    assert not list((cache / "cifar10").iterdir())


def test_with_no_network_the_error_says_which_file_to_put_where(cache):
    with pytest.raises(UserError, match=f"cifar-10-binary.tar.gz yourself and put it in {cache}"):
        dataset.load(DataSettings("cifar10"))


def test_an_empty_folder_is_told_what_it_lacks(tmp_path):
    with pytest.raises(UserError, match=r"train_32x32\.mat, test_32x32\.mat"):
        dataset.load(DataSettings("svhn", str(tmp_path)))


@pytest.mark.parametrize("file_format", ["tfrecord", "array_record"])
def test_prepared_tfds_folders(file_format, tmp_path):
    parts = {name: (COLOUR[part], LABELS[part]) for name, part in PARTS.items()}
    version = write_tfds(tmp_path, "cifar10", parts, file_format)
    for name, path in (
        ("cifar10", tmp_path),
        ("tfds:cifar10", tmp_path),
        ("tfds:cifar10", version),
    ):
        settings = DataSettings(name, str(path))
        assert_is_our_data(dataset.load(settings))
        assert dataset.overview(settings).records == 10
    shard = next(version.glob("*-train.*"))
    shard.write_bytes(shard.read_bytes()[:1000])
    with pytest.raises(UserError, match="cut off or damaged"):
        dataset.load(settings)
    shard.unlink()
    with pytest.raises(UserError, match="1 of its 2 files"):
        dataset.load(settings)


def test_an_unprepared_tfds_name_points_to_the_extra(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(UserError, match="install tensorflow"):
        dataset.load(DataSettings("tfds:beans"))


def test_no_reader_imports_tensorflow(tmp_path):
    sources = [("sample", "")]
    for form in ("idx", "svhn", "cifar10 python archive", "cifar100 binary archive"):
        sources.append((FORMS[form][0], write(tmp_path / form, FORMS[form][1])))
    for file_format in ("tfrecord", "array_record"):
        write_tfds(tmp_path, file_format, {"train": (COLOUR, LABELS)}, file_format)
        sources.append((f"tfds:{file_format}", str(tmp_path)))
    # A stand-in, so that an import would succeed and show even where TensorFlow is absent.
    write(tmp_path / "stand_in", {"tensorflow.py": b""})
    program = (
        "import sys; from jax_privacy.data import dataset, settings\n"
        f"for each in {sources}: dataset.load(settings.DataSettings(*each))\n"
        "assert 'tensorflow' not in sys.modules"
    )
    environment = {**os.environ, "PYTHONPATH": f"{ROOT}{os.pathsep}{tmp_path / 'stand_in'}"}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)
