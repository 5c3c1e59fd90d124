"""The sources by name."""

from jax_privacy.data.settings import AUTO, DataSettings
from jax_privacy.data.sources import any_layout, arrays, npz
from jax_privacy.data.sources.benchmarks import reader as benchmarks
from jax_privacy.data.sources.folder import reader as folder
from jax_privacy.data.sources.source import Reader, Source
from jax_privacy.data.sources.table import reader as table
from jax_privacy.data.sources.tfds import reader as tfds


def _read_by_path(settings: DataSettings) -> Source:
    if prepared := tfds.find("", settings.path):
        return tfds.read_prepared(prepared, settings)
    return any_layout.read_own(settings)


READERS: dict[str, Reader] = {
    AUTO: Reader(_read_by_path),
    **benchmarks.READERS,
    **tfds.READERS,
    "npz": npz.READER,
    "folder": folder.READER,
    "csv": table.READER,
    "arrays": arrays.READER,
}


def of(name: str) -> Reader:
    return tfds.reader_of(name) if name.startswith(tfds.PREFIX) else READERS[name]
