"""What a mistaken name was probably meant to be."""

import difflib
from collections.abc import Iterable

from jax_privacy.settings import other_names


def suggestion(name: str, known: Iterable[str]) -> str:
    """The right name, or none. A shared section does not make two names alike."""
    known, key = list(known), name.rpartition(".")[2]
    keys = [each.rpartition(".")[2] for each in known]
    alike = [key] if key in keys else difflib.get_close_matches(key, keys, n=1, cutoff=0.75)
    close = [each for each, its in zip(known, keys, strict=True) if its in alike]
    if (ours := other_names.ours_for(name)) in known:
        close = [ours]
    elif len(close) > 1:
        close = [x for x in close if x.startswith(name.partition(".")[0] + ".")] or close
    question = f" Did you mean {' or '.join(close)}?" if close else ""
    return question + other_names.about_setting(name)
