"""From a JAX function of one array to ONNX nodes, one JAX primitive at a time.

Shapes are static. Whatever depends on the weights alone is computed here, and stored as a constant.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.extend.core
import numpy as np
import onnx

from jax_privacy.errors import UserError

OPSET = 18
_ELEMENTWISE = {
    **{name.lower(): name for name in ("Add", "Sub", "Mul", "Div", "Max", "Min", "Pow", "Neg")},
    **{name.lower(): name for name in ("Abs", "Sign", "Exp", "Log", "Sqrt", "Tanh", "Erf")},
    "logistic": "Sigmoid",
    "lt": "Less",
    "le": "LessOrEqual",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
    "eq": "Equal",
    "stop_gradient": "Identity",
    "copy": "Identity",
    "optimization_barrier": "Identity",
}
_REDUCTIONS = {"reduce_sum": "ReduceSum", "reduce_max": "ReduceMax", "reduce_min": "ReduceMin"}
# These treat a complex array's two parts alike, and so are applied to each.
_LINEAR = {"add", "sub", "neg", "reshape", "squeeze", "slice", "transpose", "broadcast_in_dim"}


class Complex(NamedTuple):
    real: Any
    imaginary: Any


# A tensor's name in the graph, a constant, or a pair of those.
Value = str | np.ndarray | Complex


class Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def node(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """Adds a node, and returns its output's name. An input is a name, or else a constant."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        output = f"{kind}_{len(self.nodes)}"
        self.nodes.append(onnx.helper.make_node(kind, names, [output], **attributes))
        return output

    def add(self, function: Callable[[jax.Array], jax.Array], name: str, like: Any) -> str:
        """Adds the function's nodes, with the tensor of that name as its argument."""
        traced = jax.make_jaxpr(function)(like)
        (output,) = self._run(traced.jaxpr, traced.consts, [name])
        return self.node("Identity", output)

    def _constant(self, value: Any) -> str:
        name = f"constant_{len(self.constants)}"
        array = np.asarray(value, np.int64 if isinstance(value, list | tuple) else None)
        self.constants.append(onnx.numpy_helper.from_array(array, name))
        return name

    def _run(self, jaxpr: Any, constants: Sequence[Any], arguments: Sequence[Value]) -> list[Value]:
        values: dict[Any, Value] = dict(zip(jaxpr.invars, arguments, strict=True))
        values |= dict(zip(jaxpr.constvars, map(np.asarray, constants), strict=True))

        def read(variable: Any) -> Value:
            like: Any = variable.aval
            if isinstance(variable, jax.extend.core.Literal):
                return np.asarray(variable.val, like.dtype)
            return values[variable]

        for equation in _needed(jaxpr):
            found = self._equation(equation, [read(each) for each in equation.invars])
            values |= dict(zip(equation.outvars, found, strict=True))
        return [read(each) for each in jaxpr.outvars]

    def _equation(self, equation: Any, inputs: list[Value]) -> list[Value]:
        name, settings = equation.primitive.name, equation.params
        if name in ("jit", "pjit", "closed_call", "custom_jvp_call", "custom_vjp_call"):
            inner = settings.get("jaxpr") or settings["call_jaxpr"]
            return self._run(inner.jaxpr, inner.consts, inputs)
        if all(isinstance(each, np.ndarray) for each in inputs):
            found = equation.primitive.bind(*inputs, **settings)
            return [
                np.asarray(x) for x in (found if equation.primitive.multiple_results else [found])
            ]
        if any(
            np.iscomplexobj(np.empty(0, x.aval.dtype)) for x in equation.invars + equation.outvars
        ):
            return [self._complex(equation, [_as_complex(each) for each in inputs])]
        return [self._real(equation, inputs)]

    def _real(self, equation: Any, inputs: Sequence[Any]) -> str:
        name, settings, node = equation.primitive.name, equation.params, self.node
        x, before, after = inputs[0], equation.invars[0].aval, equation.outvars[0].aval
        one = np.ones((), after.dtype)
        match name:
            case _ if name in _ELEMENTWISE and len(equation.outvars) == 1:
                return node(_ELEMENTWISE[name], *_unbroadcast(equation, inputs))
            case _ if name in _REDUCTIONS:
                return node(
                    _REDUCTIONS[name], x, settings["axes"], keepdims=0, noop_with_empty_axes=1
                )
            case "rsqrt":
                return node("Reciprocal", node("Sqrt", x))
            case "erfc":
                return node("Sub", one, node("Erf", x))
            case "square":
                return node("Mul", x, x)
            case "integer_pow":
                return node("Pow", x, one * settings["y"])
            case "select_n" if len(inputs) == 3:
                return node("Where", x, inputs[2], inputs[1])
            case "convert_element_type":
                return node("Cast", x, to=onnx.helper.np_dtype_to_tensor_dtype(after.dtype))
            case "reshape" | "squeeze" if settings.get("dimensions") is None or name == "squeeze":
                return node("Reshape", x, after.shape)
            case "transpose":
                return node("Transpose", x, perm=settings["permutation"])
            case "broadcast_in_dim":
                sizes = dict(zip(settings["broadcast_dimensions"], before.shape, strict=True))
                shape = tuple(sizes.get(axis, 1) for axis in range(after.ndim))
                x = node("Reshape", x, shape)
                return x if shape == after.shape else node("Expand", x, after.shape)
            case "concatenate":
                return node("Concat", *inputs, axis=settings["dimension"])
            case "slice":
                ends = settings["start_indices"], settings["limit_indices"]
                strides = settings["strides"] or [1] * before.ndim
                return node("Slice", x, *ends, [*range(before.ndim)], strides)
            case "rev":
                count = len(axes := settings["dimensions"])
                return node("Slice", x, [-1] * count, [-(2**62)] * count, axes, [-1] * count)
            case "pad" if not any(between for *_, between in settings["padding_config"]):
                low, high, _ = zip(*settings["padding_config"], strict=True)
                return node("Pad", x, low + high, inputs[1])
            case "dot_general":
                return self._product(equation, *inputs)
            case "conv_general_dilated" if {*settings["lhs_dilation"]} == {1}:
                return self._convolution(settings, *inputs)
            case "reduce_window_max" if before.ndim == 4 and settings["window_dimensions"][::3] == (
                1,
                1,
            ):
                low, high = zip(*settings["padding"][1:3], strict=True)
                pooled = node(
                    "MaxPool",
                    node("Transpose", x, perm=(0, 3, 1, 2)),
                    kernel_shape=settings["window_dimensions"][1:3],
                    strides=settings["window_strides"][1:3],
                    pads=low + high,
                )
                return node("Transpose", pooled, perm=(0, 2, 3, 1))
        raise _unsupported(name)

    def _product(self, equation: Any, left: Any, right: Any) -> str:
        """As one batched matrix product: (batch, own, summed) by (batch, summed, own)."""
        summed, batch = equation.params["dimension_numbers"]
        operands = []
        for side, value in enumerate((left, right)):
            shape = equation.invars[side].aval.shape
            own = [axis for axis in range(len(shape)) if axis not in (*summed[side], *batch[side])]
            groups = [own, summed[side]] if side == 0 else [summed[side], own]
            groups = [batch[side], *groups] if batch[side] else groups
            order = [axis for group in groups for axis in group]
            sizes = [math.prod(shape[axis] for axis in group) for group in groups]
            operands.append(self._rearranged(value, order, sizes))
        return self.node("Reshape", self.node("MatMul", *operands), equation.outvars[0].aval.shape)

    def _convolution(self, settings: dict[str, Any], images: Any, filters: Any) -> str:
        images_order, filters_order, result_order = settings["dimension_numbers"]
        low, high = zip(*settings["padding"], strict=True)
        result = self.node(
            "Conv",
            self._rearranged(images, images_order),
            self._rearranged(filters, filters_order),
            strides=settings["window_strides"],
            dilations=settings["rhs_dilation"],
            pads=low + high,
            group=settings["feature_group_count"],
        )
        return self.node("Transpose", result, perm=np.argsort(result_order).tolist())

    def _rearranged(self, value: Any, order: Sequence[int], shape: Sequence[int] = ()) -> Any:
        if isinstance(value, np.ndarray):
            return value.transpose(order).reshape(shape) if shape else value.transpose(order)
        if [*order] != sorted(order):
            value = self.node("Transpose", value, perm=order)
        return self.node("Reshape", value, shape) if shape else value

    def _complex(self, equation: Any, inputs: list[Complex]) -> Value:
        """ONNX has no complex numbers, which the scattering transform's Fourier transforms need."""
        name, x = equation.primitive.name, inputs[0]
        if name in ("real", "imag"):
            return x.real if name == "real" else x.imaginary
        if name == "complex":
            return Complex(x.real, inputs[1].real)
        if name == "convert_element_type":
            return x
        if name == "mul":
            return self._complex_product("Mul", x, inputs[1])
        if name in _LINEAR:
            return Complex(*(self._real(equation, part) for part in zip(*inputs, strict=True)))
        if name != "fft" or len(equation.params["fft_lengths"]) != 2:
            raise _unsupported(name)
        transform = np.fft.ifft if equation.params["fft_type"].name == "IFFT" else np.fft.fft
        rows, columns = (
            _as_complex(transform(np.eye(size)).astype(np.complex64))
            for size in equation.params["fft_lengths"]
        )
        return self._complex_product("MatMul", rows, self._complex_product("MatMul", x, columns))

    def _complex_product(self, kind: str, a: Complex, b: Complex) -> Complex:
        def times(first: Any, second: Any) -> str | None:
            return None if first is None or second is None else self.node(kind, first, second)

        def combined(kind: str, first: str | None, second: str | None) -> str | None:
            return self.node(kind, first, second) if first and second else first or second

        return Complex(
            combined("Sub", times(a.real, b.real), times(a.imaginary, b.imaginary)),
            combined("Add", times(a.real, b.imaginary), times(a.imaginary, b.real)),
        )


def _as_complex(value: Value) -> Complex:
    """The imaginary part of a real tensor is None."""
    if isinstance(value, np.ndarray):
        return Complex(value.real.copy(), value.imag.copy())
    return value if isinstance(value, Complex) else Complex(value, None)


def _unbroadcast(equation: Any, inputs: Sequence[Any]) -> list[Any]:
    """A bias comes repeated to the size of an activation, which could triple the file's size."""
    pairs = zip(inputs, equation.invars, strict=True)
    shapes = [variable.aval.shape for x, variable in pairs if isinstance(x, str)]
    if equation.outvars[0].aval.shape not in shapes:  # Then a constant gives the result its shape.
        return list(inputs)
    return [_without_repeats(x) if isinstance(x, np.ndarray) else x for x in inputs]


def _without_repeats(x: np.ndarray) -> np.ndarray:
    for axis in range(x.ndim):
        if (x == (first := x.take([0], axis))).all():
            x = first
    return x


def _unsupported(primitive: str) -> UserError:
    return UserError(f"The model uses JAX's {primitive} in a way that export cannot write as ONNX.")


def _needed(jaxpr: Any) -> list[Any]:
    """The equations that the outputs depend on. An adapted model also traces its initialisation."""
    wanted, kept = set(map(id, jaxpr.outvars)), []
    for equation in reversed(jaxpr.eqns):
        if wanted.intersection(map(id, equation.outvars)):
            wanted.update(map(id, equation.invars))
            kept.append(equation)
    return kept[::-1]
