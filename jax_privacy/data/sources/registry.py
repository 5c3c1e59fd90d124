"""The sources by name."""

from jax_privacy.data.sources import folder, npz, tfds
from jax_privacy.data.sources.benchmarks import reader as benchmarks
from jax_privacy.data.sources.source import Reader
from jax_privacy.data.sources.table import reader as table

READERS: dict[str, Reader] = {
    **benchmarks.READERS,
    **tfds.READERS,
    "npz": npz.READER,
    "folder": folder.READER,
    "csv": table.READER,
}


def of(name: str) -> Reader:
    return tfds.reader_of(name) if name.startswith(tfds.PREFIX) else READERS[name]
