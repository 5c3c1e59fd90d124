"""GPUs that can be compiled for without being here, by the figures that XLA's compiler needs."""

import dataclasses
from typing import Any

import jax
from jax.experimental import topologies

from jax_privacy.errors import UserError
from jax_privacy.runtime.traffic import Kernel

_KB, _MB = 2**10, 2**20
# XLA's numbers for the element types.
_FLOAT16, _FLOAT32, _BFLOAT16 = 10, 11, 16


@dataclasses.dataclass(frozen=True)
class Card:
    title: str
    capability: tuple[int, int]
    memory_bytes: int
    bytes_per_second: int
    cache_bytes: int
    multiprocessors: int
    gigahertz: float
    # The rest are for one multiprocessor.
    float_units: int
    threads: int
    shared_memory_bytes: int
    # The float16 multiply-adds that each of its four tensor cores does in a clock.
    tensor_rate: int

    def least_seconds(self, kernel: Kernel) -> float:
        """The longer of moving its bytes and doing its arithmetic, each at the card's peak rate."""
        per_clock = 4 * self.tensor_rate
        if kernel.bits > 16:  # TF32 runs at half the rate, and came with Ampere.
            per_clock = per_clock // 2 if self.capability >= (8, 0) else self.float_units
        per_second = per_clock * self.multiprocessors * self.gigahertz * 1e9
        return max(kernel.bytes_moved / self.bytes_per_second, kernel.multiplications / per_second)

    def stand_ins(self, count: int) -> list[Any]:
        """Devices that can be compiled for, but hold no arrays and run nothing."""
        # This loads the CUDA plugin. Left to choose, JAX would drop it for want of a driver, or
        # take the memory of a login node's own GPU.
        jax.config.update("jax_platforms", "cpu")
        jax.devices()
        try:
            found = topologies.get_topology_desc(
                platform="cuda", target_config=self._description(), topology=f"1x1x{count}"
            )
        except (NotImplementedError, jax.errors.JaxRuntimeError) as error:
            if "No compiler registered" not in str(error) and "not implemented" not in str(error):
                raise
            plugin = " ".join(
                f"jax-cuda12-{part}=={jax.__version__}" for part in ("plugin", "pjrt")
            )
            raise UserError(
                "Compiling for a card needs XLA's CUDA plugin, but no GPU or driver. Run: "
                f"pip install {plugin} nvidia-cuda-nvcc-cu12"
            ) from None
        return list(found.devices)

    def _description(self) -> str:
        """As XLA's GpuTargetConfigProto, in text form."""
        major, minor = self.capability
        rates = {_FLOAT16: self.tensor_rate}
        if major >= 8:
            rates |= {_BFLOAT16: self.tensor_rate, _FLOAT32: self.tensor_rate // 2}
        tensor_cores = " ".join(
            f"rate_infos {{ key: {kind} value {{ units_per_core: 4 ops_per_clock: {rate} "
            f"clock_rate_ghz: {self.gigahertz} }} }}"
            for kind, rate in rates.items()
        )
        extension = "feature_extension: ACCELERATED_FEATURES" if major >= 9 else ""
        # From Ampere on, CUDA keeps a kilobyte of shared memory for itself.
        for_a_block = self.shared_memory_bytes - _KB * (major >= 8)
        return f"""
            platform_name: "CUDA"
            device_description_str: "{self.title}"
            dnn_version_info {{ major: 9 minor: 10 }}
            gpu_device_info {{
                cuda_compute_capability {{ major: {major} minor: {minor} {extension} }}
                device_memory_size: {self.memory_bytes}
                memory_bandwidth: {self.bytes_per_second}
                l2_cache_size: {self.cache_bytes}
                core_count: {self.multiprocessors}
                clock_rate_ghz: {self.gigahertz}
                fpus_per_core: {self.float_units}
                threads_per_core_limit: {self.threads}
                shared_memory_per_core: {self.shared_memory_bytes}
                shared_memory_per_block_optin: {for_a_block}
                matrix_unit_description {{ {tensor_cores} }}
                shared_memory_per_block: {48 * _KB}
                threads_per_warp: 32
                threads_per_block_limit: 1024
                registers_per_core_limit: 65536
                registers_per_block_limit: 65536
                block_dim_limit_x: {2**31 - 1}
                block_dim_limit_y: 65535
                block_dim_limit_z: 65535
            }}"""


CARDS = {
    "h100": Card(
        "NVIDIA H100 80GB HBM3",
        capability=(9, 0),
        memory_bytes=84_942_979_072,
        bytes_per_second=3_352_320_000_000,
        cache_bytes=50 * _MB,
        multiprocessors=132,
        gigahertz=1.98,
        float_units=128,
        threads=2048,
        shared_memory_bytes=228 * _KB,
        tensor_rate=512,
    ),
    "a100": Card(
        "NVIDIA A100-SXM4-40GB",
        capability=(8, 0),
        memory_bytes=42_298_834_944,
        bytes_per_second=1_555_200_000_000,
        cache_bytes=40 * _MB,
        multiprocessors=108,
        gigahertz=1.41,
        float_units=64,
        threads=2048,
        shared_memory_bytes=164 * _KB,
        tensor_rate=256,
    ),
    "rtx4090": Card(
        "NVIDIA GeForce RTX 4090",
        capability=(8, 9),
        memory_bytes=24_000 * _MB,
        bytes_per_second=1_008_000_000_000,
        cache_bytes=72 * _MB,
        multiprocessors=128,
        gigahertz=2.52,
        float_units=128,
        threads=1536,
        shared_memory_bytes=100 * _KB,
        tensor_rate=64,
    ),
    "t4": Card(
        "Tesla T4",
        capability=(7, 5),
        memory_bytes=15_843_721_216,
        bytes_per_second=320_000_000_000,
        cache_bytes=4 * _MB,
        multiprocessors=40,
        gigahertz=1.59,
        float_units=64,
        threads=1024,
        shared_memory_bytes=64 * _KB,
        tensor_rate=128,
    ),
}


def named(name: str) -> Card:
    if name.casefold() not in CARDS:
        raise UserError(f"--card is {name!r}. It must be one of {', '.join(CARDS)}.")
    return CARDS[name.casefold()]
