"""How an update's work is laid out. None of it changes the batch, the views, the noise or ε."""

import collections
import dataclasses

from jax_privacy.models.kernels import BACKENDS, Backend
from jax_privacy.models.kernels.filter_gradients import default_method
from jax_privacy.models.kernels.gpu import cudnn_with


@dataclasses.dataclass(frozen=True)
class Layout:
    devices: int
    per_device_batch_size: int
    conv: str
    remat: bool = False
    # 0 takes all of a record's views at once.
    views_per_chunk: int = 0
    # A CPU maps and zeroes its working memory afresh for every call, so a call runs many steps.
    steps_per_call: int = 1
    # On the cudnn path, the layers whose filter gradients take another method than their default,
    # by `Geometry.key`.
    methods: dict[str, str] = dataclasses.field(default_factory=dict, hash=False)

    @property
    def backend(self) -> Backend:
        if not self.methods:
            return BACKENDS[self.conv]
        return cudnn_with(lambda layer: self.methods.get(layer.key) or default_method(layer))

    @property
    def records_per_call(self) -> int:
        """How many records one device is sent at a time."""
        return self.steps_per_call * self.per_device_batch_size

    def halved(self, views: int) -> "Layout | None":
        """The next layout to try after running out of memory, if one is left."""
        chunk = self.views_per_chunk or views
        if self.per_device_batch_size > 1:
            return dataclasses.replace(self, per_device_batch_size=self.per_device_batch_size // 2)
        if not self.remat:
            return dataclasses.replace(self, remat=True)
        return dataclasses.replace(self, views_per_chunk=chunk // 2) if chunk > 1 else None

    def __str__(self) -> str:
        parts = [f"{self.per_device_batch_size} record(s) per device and step"]
        if self.remat:
            parts.append("blocks rematerialised")
        if self.views_per_chunk:
            parts.append(f"views in chunks of {self.views_per_chunk}")
        counts = collections.Counter(self.methods.values())
        tuned = " and ".join(f"{count} to {name}" for name, count in sorted(counts.items()))
        timing = f" (timing moved layer shapes: {tuned})" if tuned else ""
        return ", ".join([*parts, f"{self.conv} convolutions{timing}"])
