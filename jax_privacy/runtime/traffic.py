"""What a step compiled for a GPU reads, writes and multiplies, counted from its optimised HLO text.

Each kernel counts its operands and its results once. Caches, and reading twice inside a kernel, are
ignored. Only cuDNN's and cuBLAS's multiplications are counted.
"""

import dataclasses
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from jax_privacy.models.kernels.filter_gradients import WIDEST_GROUP

_NO_KERNEL = ("parameter", "constant", "bitcast", "tuple", "get-tuple-element")
_COMPUTATION = re.compile(r"^(ENTRY )?(%\S+) [^\n]*\{\n(.*?)^\}", re.M | re.S)
_INSTRUCTION = re.compile(r"^\s*(?:ROOT )?(%\S+) = (.*?) ([\w-]+)\((.*?)\)(.*)$", re.M)
_ARRAY = re.compile(r"\b(?:pred|[a-z]+(\d+))\[([\d,]*)\]")
_SCRATCH = re.compile(r"[us]8\[(\d+)\]")
# cuDNN's engines for wide groups ask for as much scratch as this many groups' arrays take.
_GROUPS_IN_SCRATCH = 8


@dataclasses.dataclass(frozen=True)
class Kernel:
    """`kind` is an HLO operation or a library's call, and `window` is 0 but for a convolution."""

    kind: str
    bytes_moved: int
    window: int = 0
    multiplications: int = 0
    # Of each number that is multiplied.
    bits: int = 0
    # For a grouped backward-filter call: the larger of a group's inputs and outputs.
    group_channels: int = 0
    # Working memory that cuDNN is likely to ask for, where the program sets none aside.
    likely_scratch: int = 0


class _Array(NamedTuple):
    bits: int
    shape: tuple[int, ...]

    @property
    def bytes(self) -> int:
        return self.bits * math.prod(self.shape) // 8


def kernels(hlo: str) -> list[Kernel]:
    """In the order they run. A loop counts once for each trip, or once if that is not known."""
    bodies = {"ENTRY" if entry else name: body for entry, name, body in _COMPUTATION.findall(hlo)}
    return list(_kernels_in("ENTRY", bodies))


def bytes_moved(hlo: str) -> int:
    return sum(kernel.bytes_moved for kernel in kernels(hlo))


def widest_window(hlo: str) -> int:
    return max(kernel.window for kernel in kernels(hlo))


def widest_group(hlo: str) -> int:
    return max(kernel.group_channels for kernel in kernels(hlo))


def uncounted_scratch(hlo: str) -> int:
    """What cuDNN will add to XLA's figure for memory. One call's scratch is reused by the next."""
    return max((kernel.likely_scratch for kernel in kernels(hlo)), default=0)


def _kernels_in(computation: str, bodies: dict[str, str]) -> Iterator[Kernel]:
    values: dict[str, list[_Array]] = {}
    for name, shape, operation, operands, rest in _INSTRUCTION.findall(bodies[computation]):
        scratch = 0
        if operation == "custom-call":  # A library's scratch memory is a result made of bytes.
            scratch, shape = sum(map(int, _SCRATCH.findall(shape))), _SCRATCH.sub("", shape)
        values[name] = [
            _Array(int(bits or 8), tuple(int(side) for side in sides.split(",") if side))
            for bits, sides in _ARRAY.findall(shape)
        ]
        if operation in ("while", "call"):
            trips = _find(r'"known_trip_count":\{"n":"(\d+)"', rest) or 1
            inner = _kernels_in(_find(r"(?:body|to_apply)=(%[\w.-]+)", rest), bodies)
            yield from list(inner) * int(trips)
        elif operation not in _NO_KERNEL:
            read = [x for each in re.findall(r"%[\w.-]+", operands) for x in values.get(each, [])]
            window = _find(r"window=\{size=([\dx]+)", rest) or "0"
            kernel = Kernel(
                _find(r'custom_call_target="([^"]+)"', rest) or operation,
                sum(array.bytes for array in (*read, *values[name])),
                max(map(int, window.split("x"))),
            )
            if kernel.kind.startswith("__cudnn$conv"):
                kernel = _convolution(kernel, read[0], read[1], values[name][0], rest)
            elif kernel.kind.startswith("__cublas"):
                kernel = _product(kernel, read[0], values[name][0], rest)
            yield dataclasses.replace(kernel, likely_scratch=0) if scratch else kernel


def _product(kernel: Kernel, left: _Array, result: _Array, attributes: str) -> Kernel:
    axes = re.findall(r"\d+", _find(r'"lhs_contracting_dimensions":\[(.*?)\]', attributes))
    count = math.prod(result.shape) * math.prod(left.shape[int(axis)] for axis in axes)
    return dataclasses.replace(kernel, multiplications=count, bits=left.bits)


def _convolution(
    kernel: Kernel, first: _Array, second: _Array, result: _Array, attributes: str
) -> Kernel:
    if is_filter_gradient := kernel.kind.endswith("BackwardFilter"):
        x, w, y = first, result, second
    elif kernel.kind.endswith("BackwardInput"):
        x, w, y = result, second, first
    else:
        x, w, y = first, second, result
    axes = _find(r"dim_labels=\w+_(\w+)->", attributes)
    inputs, all_outputs = (w.shape[axes.index(axis)] for axis in "io")
    count = math.prod(y.shape) * math.prod(w.shape) // all_outputs
    kernel = dataclasses.replace(kernel, multiplications=count, bits=first.bits)
    groups = int(_find(r"feature_group_count=(\d+)", attributes) or 1)
    if not is_filter_gradient or groups == 1:
        return kernel
    outputs = all_outputs // groups
    widest = max(inputs, outputs)
    if widest > WIDEST_GROUP:
        scratch = (x.bytes + y.bytes) * min(_GROUPS_IN_SCRATCH, groups) // groups
    else:
        # Hopper's engines copy each array whose channels they must pad to one power of two.
        side = 2 ** math.ceil(math.log2(widest))
        growth = ((x, side / inputs), (y, side / outputs), (w, side * side / (inputs * outputs)))
        scratch = sum(round(array.bytes * factor) for array, factor in growth if factor > 1)
    return dataclasses.replace(kernel, group_channels=widest, likely_scratch=scratch)


def _find(pattern: str, text: str) -> str:
    found = re.search(pattern, text)
    return found[1] if found else ""
