"""The backends by name, which are the values of training.conv."""

from jax_privacy.models.kernels.backend import Backend, Padding
from jax_privacy.models.kernels.cpu import FORWARD, PATCHES, WINOGRAD, XLA
from jax_privacy.models.kernels.gpu import CUDNN

BACKENDS = {backend.name: backend for backend in (WINOGRAD, PATCHES, XLA, CUDNN)}
# For each of JAX's platforms, those that can be the quickest there, the likeliest first.
CANDIDATES = {"cpu": (WINOGRAD,), "gpu": (CUDNN,), "tpu": (XLA, PATCHES)}

__all__ = ["BACKENDS", "CANDIDATES", "CUDNN", "FORWARD", "WINOGRAD", "XLA", "Backend", "Padding"]
