"""The sources by name."""

from jax_privacy.data.sources import arrays, npz
from jax_privacy.data.sources.benchmarks import reader as benchmarks
from jax_privacy.data.sources.folder import reader as folder
from jax_privacy.data.sources.source import Reader
from jax_privacy.data.sources.table import reader as table
from jax_privacy.data.sources.tfds import reader as tfds

READERS: dict[str, Reader] = {
    **benchmarks.READERS,
    **tfds.READERS,
    "npz": npz.READER,
    "folder": folder.READER,
    "csv": table.READER,
    "arrays": arrays.READER,
}


def of(name: str) -> Reader:
    return tfds.reader_of(name) if name.startswith(tfds.PREFIX) else READERS[name]
