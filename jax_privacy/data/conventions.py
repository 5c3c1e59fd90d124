"""Rows of labels that mean something else than several answers: one-hot rows, and -1 for no.

Between the data that is read one way and the data that is read the other lies data that is refused.
So no one record can change the task of a run that is accepted.
"""

import dataclasses

import numpy as np

from jax_privacy.data.doubts import FEWEST_RECORDS
from jax_privacy.data.settings import DataSettings
from jax_privacy.data.sources.source import UNCERTAIN, Source
from jax_privacy.errors import UserError, choices, flag


def applied(source: Source, settings: DataSettings) -> Source:
    parts = source.parts.values()
    if not settings.rules.follows_conventions or not any(x.labels.ndim > 1 for x in parts):
        return source
    rows, notes, doubts = np.concatenate([part.labels for part in parts]), [], []
    with_a_zero, unsure = ((rows == each).any(axis=1).sum() for each in (0, UNCERTAIN))
    if unsure and not with_a_zero:
        rows = np.maximum(rows, 0)
        notes.append("-1 for no")
    elif _is_few(with_a_zero, unsure):
        doubts.append(
            f"-1 seems to mean no, but {with_a_zero:,} row(s) have a 0 or a blank as well. Write "
            "every no in one way; beside 0, a -1 is an answer that is unknown."
        )
    others = (((rows == 1).sum(axis=1) != 1) | (rows == UNCERTAIN).any(axis=1)).sum()
    is_open = settings.exclusive is None and not settings.label_separator
    if settings.exclusive and others:
        raise UserError(f"data.exclusive is true, but {others:,} row(s) have not exactly one 1.")
    if settings.exclusive or (is_open and not others):
        rows = rows.argmax(axis=1)
        notes.append("one class for each image")
    elif is_open and _is_few(others, len(rows)):
        problem = (
            f"All but {others:,} row(s) have exactly one label. If the classes exclude each "
            "other, mend those rows."
        )
        doubts.append(choices(problem, ("If they do not", flag("data.exclusive", "false"))))
    pieces = np.split(rows, np.cumsum([len(part.labels) for part in parts])[:-1])
    return dataclasses.replace(
        source,
        parts={
            name: dataclasses.replace(part, labels=own)
            for (name, part), own in zip(source.parts.items(), pieces, strict=True)
        },
        doubts=(*source.doubts, *doubts),
        reading=", ".join(filter(None, [source.reading, *notes])),
    )


def _is_few(rows: int, beside: int) -> bool:
    return 0 < rows < FEWEST_RECORDS and beside > FEWEST_RECORDS * rows
