"""Telling a public benchmark from someone's own images in its format, by content alone."""

import dataclasses
import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jax_privacy import console, files
from jax_privacy.data.images.indexed import ArrayImages, digest, in_parallel
from jax_privacy.data.images.picture import Geometry, UnreadableImage
from jax_privacy.data.sources.benchmarks.download import RemoteFile
from jax_privacy.data.sources.source import Part

# `content_hash` of each part of the benchmarks of which we have had a copy. The others are known
# only by the hashes of their official files.
CONTENT_HASHES = {
    "sample": {
        "train": "4344bc9eee9679b143496cef039cfceb3662b71c262f4c3f8fea97e19af6bb24",
        "test": "5d1ddb8eaa6f5611126251be1816cb57897afaf614912720f7e233fd19c77667",
    },
    "fashion_mnist": {
        "train": "6c7ed057089d140b1b1ad5f3fd95c19a873afc6adb3508f5cb0e5d8f07daec41",
        "test": "9966a444d6388fe6027f27af3883203252b57389a3739e8fd066619368c449de",
    },
    "cifar10": {
        "train": "617da4e5cf9323f174e20eef0cf39c59d2cff34e50ddc42828bb3e8fcfe8512a",
        "test": "1d6840491a81969393e656d53a7eb3f46bfb4ba888bc9d67e3d51696b572aeb3",
    },
    "cifar100": {
        "train": "67cc32c48f39a8076d44e001228b7e7977b0376d408ae1074e6c33073a43b688",
        "test": "50ca28d227f61579387c73867a8639396ad92a66a555f55068617da6c1c6e666",
    },
}


def has_official_files(paths: list[Path], official: Sequence[RemoteFile]) -> bool:
    hashes = [files.sha256(path) for path in paths if path.is_file()]
    return bool(hashes) and hashes == [file.sha256 for file in official]


def has_official_content(name: str, parts: dict[str, Part]) -> bool:
    """Whether each of these parts, which are `decoded`, is that part of the benchmark."""
    known = CONTENT_HASHES.get(name, {})
    return all(key in known and content_hash(part) == known[key] for key, part in parts.items())


def content_hash(part: Part) -> str:
    """Of every image with its label, whatever their order."""
    assert isinstance(part.images, ArrayImages)
    digests = np.array([digest(pixels) for pixels in part.images.pixels], "S16")
    order = np.lexsort((part.labels, digests))
    content = digests[order].tobytes() + part.labels[order].astype("<i4").tobytes()
    return hashlib.sha256(content).hexdigest()


def decoded(part: Part, shape: tuple[int, int, int], origin: str) -> Part | None:
    """Held in memory, from where a GPU can be fed; or None if an image is not of that shape."""
    images, geometry = part.images, Geometry(None, shape[2])
    if isinstance(images, ArrayImages) and images.pixels.shape[1:] == shape:
        return part
    pixels = np.empty((len(images), *shape), np.uint8)
    found = in_parallel(lambda at: images.picture(at, geometry).pixels, np.arange(len(images)))
    try:
        for at, each in enumerate(console.counted(found, len(images), "Reading images")):
            if each.shape != shape:
                return None
            pixels[at] = each
    except UnreadableImage:  # It is reported with any others, when they are checked.
        return None
    return dataclasses.replace(part, images=ArrayImages(pixels, origin))
