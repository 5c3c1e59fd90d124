"""The run's secret, from which all the randomness that the guarantee needs is derived."""

import dataclasses
import hashlib
import hmac
import secrets

import numpy as np
import randomgen

SECRET_BYTES = 32


@dataclasses.dataclass(frozen=True)
class Secret:
    """256 bits. Whoever knows them can take the noise out again."""

    key: bytes = dataclasses.field(repr=False)

    def __post_init__(self) -> None:
        if len(self.key) != SECRET_BYTES:
            raise ValueError(f"A secret has {SECRET_BYTES} bytes, not {len(self.key)}.")

    @classmethod
    def fresh(cls) -> "Secret":
        return cls(secrets.token_bytes(SECRET_BYTES))

    @classmethod
    def from_seed(cls, seed: int) -> "Secret":
        """For repeatable research runs: no guarantee holds against one who knows the seed."""
        return cls(hashlib.sha256(f"jax_privacy seed {seed}".encode()).digest())

    def generator(self, purpose: str, step: int) -> np.random.Generator:
        """A ChaCha20 stream that tells nothing of those of other purposes and steps."""
        key = hmac.digest(self.key, f"{purpose}/{step}".encode(), "sha256")
        return np.random.Generator(randomgen.ChaCha(key=int.from_bytes(key, "little"), rounds=20))

    def record_keys(self, step: int, indices: np.ndarray) -> np.ndarray:
        """64 bits for each record's views and dropout, the same whoever else is in the batch."""
        shape = (indices.max(initial=0) + 1, 2)
        return self.generator("views", step).integers(2**32, size=shape, dtype=np.uint32)[indices]
