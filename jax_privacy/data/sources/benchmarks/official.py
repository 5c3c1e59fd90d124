"""Telling a public benchmark from someone's own images in its format, by content alone."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jax_privacy import files
from jax_privacy.data.images.indexed import ArrayImages, digest
from jax_privacy.data.images.inspection import Inspection
from jax_privacy.data.images.picture import Geometry
from jax_privacy.data.sources.benchmarks.download import RemoteFile
from jax_privacy.data.sources.source import Part

# `content_hash` of the benchmarks of which we have had a copy. The others are known only by the
# hashes of their official files.
CONTENT_HASHES = {
    "sample": "996ef105b8ec64245661ab3e9d62dcbc6cedb85f6921c237254330f08639f78e",
    "fashion_mnist": "12507b274edcefd51cda3fde1aa4e8d3692e24f7d90858074a0ad620d1527253",
    "cifar10": "a3cce22dffe25683ea274ca6422a7eb98e59cab479c2f480f4206a7c8130d187",
    "cifar100": "5274f83a0bdedae3788b1a72409e67290e54cf1adff79af474ba2111a5e7f480",
}


def recognises(
    name: str, parts: dict[str, Part], paths: list[Path] | None, official: Sequence[RemoteFile]
) -> bool:
    hashes = [files.sha256(path) for path in paths or () if path.is_file()]
    if hashes and hashes == [file.sha256 for file in official]:
        return True
    return name in CONTENT_HASHES and content_hash(parts) == CONTENT_HASHES[name]


def content_hash(parts: dict[str, Part]) -> str:
    """Of every image with its label and part, whatever their order or file format."""
    found = hashlib.sha256()
    for name, part in sorted(parts.items()):
        images, indices = part.images, np.arange(len(part.labels))
        if isinstance(images, ArrayImages):
            digests = np.array([digest(pixels) for pixels in images.pixels], "S16")
        else:
            digests = Inspection(Geometry(None, images.channels)).digests(images, indices)
        order = np.lexsort((part.labels, digests))
        found.update(name.encode() + digests[order].tobytes())
        found.update(part.labels[order].astype("<i4").tobytes())
    return found.hexdigest()
