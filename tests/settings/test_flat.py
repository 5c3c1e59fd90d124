import subprocess
import sys

import jax
import pytest

from jax_privacy import base_config
from jax_privacy.settings.flat import storable

PROGRAM = """
import jax, jax.numpy as jnp, numpy as np
from jax_privacy import load_config
from jax_privacy.settings.flat import storable

NAMES, LIKE = np.array([sys.argv[1], 2.5], object), jax.ShapeDtypeStruct((2,), np.float32)
config = load_config("ode_net")
print(storable(config)["model.function"])
config.model.function = lambda images, classes: (jnp, np, NAMES, LIKE)
print(storable(config)["model.function"])
"""


def digests(name):
    words = [sys.executable, "-c", f"import sys{PROGRAM}", name]
    return subprocess.run(words, capture_output=True, text=True, check=True).stdout.split()


@pytest.mark.slow
def test_code_has_the_same_digest_in_every_process():
    """Or else a run could not resume, and would start again in another default folder."""
    first, again, other = map(digests, ("one", "one", "two"))
    assert first == again
    assert first[1] != other[1]


def test_a_hook_may_hold_one_of_jaxs_keys():
    def digest(seed):
        config, key = base_config(), jax.random.key(seed)
        config.model.function = lambda images, classes: key
        return storable(config)["model.function"]

    assert digest(0) == digest(0) != digest(1)
