"""Each update's noise, made on the host while earlier updates run."""

import collections
import concurrent.futures
import threading
from concurrent.futures import Future

import jax
import numpy as np

from jax_privacy import console
from jax_privacy.core.plan import Plan
from jax_privacy.core.secret import Secret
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
        # With bands: the latest noise first. It is as secret as the key, and is never stored.
        self._earlier: collections.deque[np.ndarray] = collections.deque(maxlen=plan.bands - 1)
        self._next_step, self._is_closed = 0, False
        self._in_turn = threading.Lock()

    def send(self, step: int, to: devices.Devices) -> Future[jax.Array]:
        """Starts `step`'s noise on its way to the devices, and that of the next updates."""
        for each in range(step, min(step + 1 + self._ahead, self._plan.steps)):
            if each not in self._started:
                self._started[each] = self._threads.submit(
                    self._plan.noise, self._secret, each, self._size
                )
        noise = self._started.pop(step)
        return self._threads.submit(lambda: to.replicate(self._correlated(step, noise.result())))

    def _correlated(self, step: int, draw: np.ndarray) -> np.ndarray:
        """After a resume, it first works through all the earlier updates' noise again."""
        if self._plan.bands == 1:
            return draw
        with self._in_turn:
            if step < self._next_step:
                self._earlier.clear()
                self._next_step = 0
            for earlier in console.counted(
                range(self._next_step, step), step - self._next_step, "Recomputing the noise"
            ):
                if self._is_closed:
                    raise concurrent.futures.CancelledError
                self._mix(self._plan.noise(self._secret, earlier, self._size))
            return self._mix(draw).astype(np.float32)

    def _mix(self, draw: np.ndarray) -> np.ndarray:
        first, *others = self._plan.mechanism.coefficients
        noise = draw.astype(np.float64)
        for coefficient, earlier in zip(others, self._earlier, strict=False):
            noise -= coefficient * earlier
        noise /= first
        self._earlier.appendleft(noise)
        self._next_step += 1
        return noise

    def close(self) -> None:
        self._is_closed = True
        self._threads.shutdown()
        self._started.clear()
