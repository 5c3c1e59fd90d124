"""The config lists its choices itself, so as not to import JAX. They must be the real ones."""

import optax
import pytest

from jax_privacy.data.images import picture
from jax_privacy.data.sources.registry import READERS
from jax_privacy.models.kernels import BACKENDS
from jax_privacy.models.registry import NETWORKS
from jax_privacy.settings import schema
from jax_privacy.training import clipping_rules, optimizer


def test_sources():
    assert set(schema.DATA_NAMES) == set(READERS)


def test_networks():
    from_scratch = {name for name, kind in NETWORKS.items() if not kind.hub_models}
    assert set(schema.MODEL_NAMES) == from_scratch


def test_clipping_rules():
    assert set(schema.CLIPPING_RULES) == set(clipping_rules.RULES)


def test_fits():
    assert schema.FITS == picture.FITS


def test_convolution_paths():
    assert set(schema.CONV_PATHS) == {"auto", *BACKENDS}


@pytest.mark.parametrize("name", schema.OPTIMIZERS)
def test_optimisers_and_schedules(name):
    for schedule in schema.SCHEDULES:
        found = optimizer.optimizer(name, optimizer.schedule(schedule, 1.0, 9, 2), 0, False, 0)
        assert isinstance(found, optax.GradientTransformation)
