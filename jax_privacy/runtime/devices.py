"""The devices of this host: starting JAX, compiling for them, and moving arrays on and off."""

import contextlib
import contextvars
import ctypes
import dataclasses
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import psutil

from jax_privacy import files
from jax_privacy.errors import UserError
from jax_privacy.models.kernels import Backend
from jax_privacy.runtime import gpu_pool

AXIS = "devices"
_DEVICE_FILES = Path("/dev")
_CPU_INFO = Path("/proc/cpuinfo")
_STAND_INS: contextvars.ContextVar[Sequence[Any]] = contextvars.ContextVar("stand_ins", default=())
_IS_QUICK = contextvars.ContextVar("is_quick", default=False)


def start() -> None:
    """Call before JAX first computes. What the user has configured is left as it is."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(files.cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    chosen = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if not chosen and jax.config.values["jax_num_cpu_devices"] == -1:
        # One device per core: XLA cannot spread one record's small products over cores well.
        with contextlib.suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", cores())


def start_for_training(memory_limit_gb: float) -> None:
    gpu_pool.reserve(memory_limit_gb)
    start()


def local() -> Sequence[Any]:
    return _STAND_INS.get() or jax.local_devices()


@contextlib.contextmanager
def replaced_by(stand_ins: Sequence[Any]) -> Iterator[None]:
    """In here, layouts and steps are for these devices, in place of this host's own."""
    before = _STAND_INS.set(stand_ins)
    try:
        yield
    finally:
        _STAND_INS.reset(before)


def platform() -> str:
    """'cpu', 'gpu' or 'tpu'."""
    return str(local()[0].platform)


def cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(allowed or 1, psutil.cpu_count(logical=False) or allowed or 1)


def require(count: int) -> None:
    available = len(local())
    if count > available or (jax.process_count() > 1 and 0 < count < available):
        raise UserError(
            f"training.devices is {count}, but this host has {available}, and with several hosts "
            "each uses all of its own. Set it to 0."
        )


def on_cpu() -> bool:
    return platform() == "cpu"


def gpu_is_left_idle() -> bool:
    """Whether JAX runs on the CPU beside an NVIDIA GPU, though nobody asked it to."""
    on_purpose = jax.config.values["jax_platforms"] or os.environ.get("CUDA_VISIBLE_DEVICES") == ""
    return on_cpu() and not on_purpose and any(_DEVICE_FILES.glob("nvidia[0-9]*"))


@contextlib.contextmanager
def compiling_quickly() -> Iterator[None]:
    """In here a GPU's fusions are not tuned, which can take minutes for a whole step."""
    before = _IS_QUICK.set(True)
    try:
        yield
    finally:
        _IS_QUICK.reset(before)


def compiler_options(backend: Backend | None, devices: int) -> dict[str, Any]:
    if on_cpu():
        return cpu_options(backend, devices)
    if not backend or platform() != "gpu":
        return {}
    # Products go to cuBLAS. XLA's own fusions of them are slow to tune, and fail to compile around
    # a transformer's class token.
    options = {"xla_gpu_enable_triton_gemm": False, **dict(backend.gpu_options)}
    if _IS_QUICK.get():
        options["xla_gpu_experimental_enable_fusion_autotuner"] = False
    return options


def library_versions() -> list[str]:
    """Of all that decides which kernels a program runs on this host's devices."""
    versions = [jax.__version__, local()[0].client.platform_version]
    # JAX has loaded the cuDNN that it uses, so this name finds that one.
    with contextlib.suppress(OSError):
        versions.append(f"cuDNN {ctypes.CDLL('libcudnn.so.9').cudnnGetVersion()}")
    return versions


def host_cpu() -> Any:
    """A CPU device; or the first accelerator, if JAX_PLATFORMS leaves the CPU out."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return local()[0]


@functools.cache
def _has_avx512(cpu_info: Path) -> bool:
    return cpu_info.exists() and b"avx512f" in cpu_info.read_bytes().split()


def cpu_options(backend: Backend | None, devices: int) -> dict[str, Any]:
    # XLA's CPU backend drops optimization barriers before it fuses, and then recomputes whole
    # chains of transforms inside each reduction, twenty times slower.
    disabled = ["cse_barrier_expander"]
    if devices >= cores():
        disabled.append("cpu-parallel-task-assigner")
    options: dict[str, Any] = {"xla_disable_hlo_passes": ",".join(disabled)}
    if _has_avx512(_CPU_INFO):
        # XLA's default fills half of an AVX-512 register. Other CPUs are slower at this width.
        options["xla_cpu_prefer_vector_width"] = 512
    if backend and backend.uses_xla_convolution:
        # The default hands per-record convolutions to a library that is ten times slower at them.
        options["xla_cpu_experimental_ynn_fusion_type"] = "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"
    return options


@dataclasses.dataclass(frozen=True)
class Devices:
    """The first `count` devices of each host. Arrays on them have a leading axis of `total`."""

    count: int

    @property
    def total(self) -> int:
        return self.count * jax.process_count()

    def place(self, trees: Sequence[Any]) -> Any:
        """Sends each tree to one of this host's devices."""

        def one(*arrays: np.ndarray) -> jax.Array:
            shards = jax.device_put([np.asarray(each)[None] for each in arrays], self._local)
            shape = (self.total, *np.shape(arrays[0]))
            return jax.make_array_from_single_device_arrays(shape, self._sharding, shards)

        return jax.tree.map(one, *trees)

    def replicate(self, tree: Any) -> Any:
        return self.place([tree] * self.count)

    def fetch(self, array: jax.Array) -> np.ndarray:
        """The rows of this host's devices."""
        rows = {shard.device: shard.data for shard in array.addressable_shards}
        return np.concatenate([rows[device] for device in self._local])

    def compile(
        self,
        function: Callable[..., Any],
        *shapes: Any,
        backend: Backend | None = None,
        donate: tuple[int, ...] = (),
    ) -> Any:
        """`function` on every device, for arguments that look like `shapes` on each."""
        mapped = jax.pmap(function, AXIS, devices=self._all, donate_argnums=donate)
        # Compiled ahead of time, pmap takes arrays that span all hosts, and only abstract ones.
        stacked = jax.tree.map(
            lambda x: jax.core.ShapedArray((self.total, *x.shape), x.dtype), shapes
        )
        return mapped.lower(*stacked).compile(compiler_options(backend, self.count))

    @functools.cached_property
    def _local(self) -> list[Any]:
        return list(local()[: self.count])

    @functools.cached_property
    def _all(self) -> list[Any]:
        if jax.process_count() == 1:
            return self._local
        hosts = range(jax.process_count())
        return [device for host in hosts for device in jax.local_devices(host)[: self.count]]

    @functools.cached_property
    def _sharding(self) -> jax.NamedSharding:
        return jax.NamedSharding(jax.sharding.Mesh(np.array(self._all), (AXIS,)), jax.P(AXIS))


def first_copy(tree: Any) -> Any:
    """A replicated tree, as NumPy arrays."""
    return jax.tree.map(lambda x: np.asarray(x.addressable_shards[0].data)[0], tree)


def describe(count: int) -> str:
    hosts = f" on each of {jax.process_count()} hosts" if jax.process_count() > 1 else ""
    return f"{count} × {local()[0].device_kind}{hosts}"


def is_out_of_memory(error: BaseException) -> bool:
    signs = ("resource_exhausted", "out of memory", "bad_alloc")
    from_xla = isinstance(error, jax.errors.JaxRuntimeError | ValueError)
    return isinstance(error, MemoryError) or (
        from_xla and any(sign in str(error).casefold() for sign in signs)
    )
