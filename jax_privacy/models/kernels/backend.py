"""What a backend provides: one implementation of each layer whose speed matters."""

import dataclasses
from collections.abc import Callable, Sequence

import jax

# "SAME", "VALID", or the pixels to add on every side.
Padding = str | int


@dataclasses.dataclass(frozen=True)
class Backend:
    """Backends differ in speed, memory and rounding only. Images are NHWC, and filters HWIO.

    Each function sees one record, and is differentiated and then mapped over a step's records.
    """

    name: str
    # (images, filters, stride, padding)
    convolve: Callable[[jax.Array, jax.Array, int, Padding], jax.Array]
    # (images, scale, offset, groups)
    relu_group_norm: Callable[[jax.Array, jax.Array, jax.Array, int], jax.Array]
    # (filters, gain)
    standardise: Callable[[jax.Array, jax.Array], jax.Array]
    # (images, size, stride, padding)
    max_pool: Callable[[jax.Array, int, int, Padding], jax.Array]
    matmul: Callable[[jax.Array, jax.Array], jax.Array]
    # Marks a value that several layers use. XLA's CPU compiler would compute it again for each.
    materialise: Callable[[jax.Array], jax.Array]
    # On a CPU, XLA's convolution operation needs flags of its own, and is slow inside a loop.
    uses_xla_convolution: bool
    # Flags that XLA's GPU compiler needs for it.
    gpu_options: tuple[tuple[str, bool], ...] = ()


def explicit_padding(
    image: Sequence[int], window: Sequence[int], stride: int, padding: Padding
) -> list[tuple[int, int]]:
    if isinstance(padding, int):
        return [(padding, padding)] * 2
    return jax.lax.padtype_to_pads(image, window, (stride, stride), padding)
