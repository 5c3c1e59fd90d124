"""Each update's noise, made on the host while earlier updates run."""

import concurrent.futures
from concurrent.futures import Future

import jax
import numpy as np

from jax_privacy.privacy.plan import Plan
from jax_privacy.privacy.secret import Secret
from jax_privacy.runtime import devices

_MOST_BYTES_AHEAD = 2**30
_MOST_UPDATES_AHEAD = 32


class NoiseSupply:
    """One update's noise is one stream, so more cores can only help by making later updates'."""

    def __init__(self, plan: Plan, secret: Secret, size: int) -> None:
        self._plan, self._secret, self._size = plan, secret, size
        by_memory = _MOST_BYTES_AHEAD // (4 * size)
        # A CPU's cores are all training, so making noise early would only cost it memory.
        self._ahead = (
            0 if devices.on_cpu() else min(devices.cores(), by_memory, _MOST_UPDATES_AHEAD)
        )
        # One thread for each update in the making, and one to send the current noise on.
        self._threads = concurrent.futures.ThreadPoolExecutor(self._ahead + 2, "noise")
        self._started: dict[int, Future[np.ndarray]] = {}

    def send(self, step: int, to: devices.Devices) -> Future[jax.Array]:
        """Starts `step`'s noise on its way to the devices, and that of the next updates."""
        for each in range(step, min(step + 1 + self._ahead, self._plan.steps)):
            if each not in self._started:
                self._started[each] = self._threads.submit(
                    self._plan.noise, self._secret, each, self._size
                )
        noise = self._started.pop(step)
        return self._threads.submit(lambda: to.replicate(noise.result()))

    def close(self) -> None:
        self._threads.shutdown()
        self._started.clear()
