"""What the devices are given: a few records, each with its images."""

from typing import Annotated, Any, NamedTuple


class Batch(NamedTuple):
    """Records along the first axis; each has the same number of slots for images.

    `shares` weigh a record's slots in its loss and sum to 1. A small group fills its spare slots
    with one of its own images, at a share of 0. In a padding row, every share is 0.

    The fields are NumPy arrays on the host, JAX arrays on a device, or only their shapes.
    """

    inputs: Annotated[Any, "(records, slots, height, width, channels) uint8, or float32 features"]
    labels: Annotated[Any, "(records, slots, ...), as the task stores one image's label"]
    shares: Annotated[Any, "(records, slots) float32"]
    keys: Annotated[Any, "(records, 2) uint32: a record's key for its views and dropout"]
    weights: Annotated[Any, "(records,) float32, from 0 to 1, applied after clipping; or None"] = (
        None
    )
