"""Settings by dotted name, as plain values that can be stored and compared."""

import functools
import hashlib
import inspect
import numbers
import sys
import types
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from jax_privacy.settings.user_code import is_library


def flatten(config: ConfigDict, prefix: str = "") -> dict[str, Any]:
    flat = {}
    for key, value in config.items():
        if isinstance(value, ConfigDict):
            flat.update(flatten(value, f"{prefix}{key}."))
        else:
            flat[prefix + key] = value
    return flat


def storable(config: ConfigDict) -> dict[str, Any]:
    """JSON values. Code is stored as a digest, so that a resume notices when it changes."""
    return {name: _storable(value) for name, value in flatten(config).items()}


def nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for name, value in flat.items():
        *sections, key = name.split(".")
        functools.reduce(lambda at, each: at.setdefault(each, {}), sections, nested)[key] = value
    return nested


def _storable(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, np.generic):
        return value.item()
    if type(value) in (tuple, list):
        return [_storable(each) for each in value]
    return "code:" + hashlib.sha256(_describe(value, set()).encode()).hexdigest()[:16]


def _describe(value: Any, seen: set[int]) -> str:
    """Text that changes with the user's code and its constants. Library code is only named."""
    if value is None or isinstance(value, str | bytes | numbers.Number):
        return repr(value)
    if id(value) in seen:
        return "…"
    seen = seen | {id(value)}
    if hasattr(value, "shape") and hasattr(value, "dtype") and not inspect.isclass(value):
        if str(value.dtype).startswith("key<"):  # One of JAX's keys, which NumPy cannot hold.
            return repr(value)
        array = np.asarray(value)
        # NumPy itself has those two names. The bytes of objects are addresses, which vary by run.
        if not array.dtype.hasobject:
            return hashlib.sha256(array.tobytes()).hexdigest()
        if array is value:
            return _describe(array.tolist(), seen)
    parts: list[Any] = []
    if isinstance(value, Mapping):
        parts = sorted(value.items(), key=lambda item: str(item[0]))
    elif isinstance(value, tuple | list):
        parts = list(value)
    elif isinstance(value, functools.partial):
        parts = [value.func, value.args, value.keywords]
    elif inspect.isfunction(value):
        parts = [value.__qualname__, inspect.getclosurevars(value).nonlocals]
        if not is_library(value.__code__.co_filename):
            used = {
                name: x for name, x in value.__globals__.items() if name in _names(value.__code__)
            }
            parts += [_source(value), value.__defaults__, value.__kwdefaults__, used]
    elif inspect.isclass(value):
        # By its methods, since a class from a config file has no module to find its source by.
        home = getattr(sys.modules.get(value.__module__), "__file__", None) or ""
        methods = [inspect.unwrap(x) for x in vars(value).values() if inspect.isfunction(x)]
        parts = [value.__name__, [] if is_library(home) else methods]
    elif inspect.ismodule(value):
        file = getattr(value, "__file__", None)
        parts = [value.__name__, b"" if not file or is_library(file) else Path(file).read_bytes()]
    else:
        parts = [type(value), getattr(value, "__dict__", None)]
    return f"({','.join(_describe(part, seen) for part in parts)})"


def _names(code: types.CodeType) -> set[str]:
    inner = (_names(each) for each in code.co_consts if isinstance(each, types.CodeType))
    return {*code.co_names}.union(*inner)


def _source(function: Any) -> str:
    try:
        return inspect.getsource(function)
    except OSError:  # Typed at a prompt.
        return str(function.__code__.co_code.hex())
