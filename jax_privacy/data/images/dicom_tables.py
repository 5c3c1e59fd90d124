"""DICOM's lookup tables: modality, VOI and palette.

pydicom holds an index in the type of the table's entries, so its lookup in a long table of 8-bit
entries wraps around. It also takes a descriptor's depth on trust, which scanners often get wrong.
"""

from typing import Any, NamedTuple

import numpy as np

_WORD = 2**16


class Table(NamedTuple):
    """`first` is the value that gets the first entry, and `bits` the depth that the file states."""

    entries: np.ndarray
    first: int
    bits: int

    @classmethod
    def of(cls, descriptor: Any, data: Any, header: Any) -> "Table":
        count, first, bits = descriptor[0] or _WORD, descriptor[1], descriptor[2]
        if isinstance(data, bytes):
            order = "<" if header.file_meta.TransferSyntaxUID.is_little_endian else ">"
            data = np.frombuffer(data, f"{order}u2" if len(data) >= 2 * count else "u1", count)
        return cls(np.ravel(data)[:count].reshape(count), first, bits)

    def for_signed_values(self) -> "Table":
        """A file with implicit VR does not say that `first` is signed, and it is read unsigned."""
        return self._replace(first=self.first - _WORD) if self.first >= _WORD // 2 else self

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Values beyond either end get the entry at that end."""
        return self.entries.take(np.rint(values).astype(np.int64) - self.first, mode="clip")


def white(*tables: Table) -> int:
    """By the stated depth, unless the entries exceed that or stay in its darkest eighth."""
    stated = tables[0].bits
    used = max(8, *(int(each.entries.max()).bit_length() for each in tables))
    return 2 ** (stated if stated - 3 < used <= stated else used) - 1
