"""Reads arrays from other people's pickles without running anything that they name."""

import collections
import pickle
from typing import IO, Any

import numpy as np

_reconstruct = np.empty(0).__reduce__()[0]
_from_buffer = np.empty(0).__reduce_ex__(5)[0]
_scalar = np.float32(0).__reduce__()[0]


def _array(make: Any, arguments: Any, state: Any, *_: Any) -> Any:
    """What JAX and dill store for an array: NumPy's own recipe, and extras that we ignore."""
    array = make(*arguments)
    array.__setstate__(state)
    return array


def _latin1(text: str, _encoding: str) -> bytes:
    return text.encode("latin1")


def _dill_type(name: str) -> type:
    return {"dict": dict, "list": list, "tuple": tuple}[name]


_ALLOWED: dict[tuple[str, str], Any] = {
    ("numpy", "ndarray"): np.ndarray,
    ("numpy", "dtype"): np.dtype,
    ("numpy.core.multiarray", "_reconstruct"): _reconstruct,
    ("numpy.core.multiarray", "scalar"): _scalar,
    ("numpy.core.numeric", "_frombuffer"): _from_buffer,
    ("_codecs", "encode"): _latin1,
    ("builtins", "dict"): dict,
    ("collections", "OrderedDict"): collections.OrderedDict,
    ("collections", "defaultdict"): collections.defaultdict,
    ("dill._dill", "_create_array"): _array,
    ("dill._dill", "_load_type"): _dill_type,
    ("jax._src.array", "_reconstruct_array"): _array,
    ("jax._src.device_array", "reconstruct_device_array"): _array,
    ("haiku._src.data_structures", "FlatMap"): dict,
    ("haiku._src.data_structures", "FlatMapping"): dict,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        try:
            return _ALLOWED[module.replace("numpy._core", "numpy.core"), name]
        except KeyError:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}") from None


def load(file: IO[bytes]) -> Any:
    """Raises ValueError for a damaged pickle, or one that holds more than arrays and containers."""
    try:
        return _Unpickler(file, encoding="latin1").load()
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise ValueError(str(error) or type(error).__name__) from None
