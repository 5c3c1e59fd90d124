"""Reading this host's part of each drawn batch, so that every record reaches one device once."""

import math
from collections.abc import Iterator

import jax

from jax_privacy.core.records import Records
from jax_privacy.core.secret import Secret
from jax_privacy.core.updater import Updater, draw
from jax_privacy.data.batch import Batch


def read_from(
    first_step: int, updater: Updater, records: Records, secret: Secret
) -> Iterator[Batch | None]:
    """For each update, the inputs of its calls to the devices, and then None."""
    plan, layout, devices = updater.recipe.plan, updater.layout, updater.devices
    rows, shape = layout.records_per_call, (layout.steps_per_call, -1)
    own = range(jax.process_index() * devices.count, (jax.process_index() + 1) * devices.count)
    for step in range(first_step, plan.steps):
        indices, keys = draw(plan, secret, step, len(records))
        for call in range(math.ceil(len(indices) / (rows * devices.total))):
            start, stop = call * rows * devices.total, (call + 1) * rows * devices.total
            # The devices take records in turn, so that a last, short call is spread evenly.
            parts = [slice(start + device, stop, devices.total) for device in own]
            read = [records.read(indices[part], keys[part], rows) for part in parts]
            yield devices.place(jax.tree.map(lambda x: x.reshape(shape + x.shape[1:]), read))
        yield None
