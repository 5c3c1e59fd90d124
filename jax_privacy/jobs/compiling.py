"""Compiling a run's step, and telling what will run where."""

from jax_privacy import console
from jax_privacy.core.recipe import Recipe
from jax_privacy.core.updater import Updater
from jax_privacy.jobs.publishing import versions
from jax_privacy.runtime import devices, hosts
from jax_privacy.stages import estimates, from_config
from jax_privacy.stages.network import Network
from jax_privacy.tuning import path_timing


def updater_for(network: Network, recipe: Recipe) -> tuple[Updater, str]:
    """Also returns its layout in words, which give away the batch size and so perhaps N."""
    config, classes = network.config, network.data.classes
    # The recipe's model may be only the head, or have an audit's spare weights as well.
    shapes = network.model.shapes | recipe.objective.model.shapes
    name, weights = network.blueprint.architecture.name, sum(x.size for x in shapes.values())
    hosts.say(f"{'model':<14}{name}, {weights:,} weights ({recipe.trainable_size:,} trainable)")
    if network.origin:
        hosts.say(f"{'starts from':<14}{network.origin}")
    listed = ", ".join(classes[:20]) + (" …" if len(classes) > 20 else "")
    hosts.say(f"{'classes':<14}{listed} ({len(classes):,})")
    hosts.say(f"{'versions':<14}{', '.join(map(' '.join, versions().items()))}")
    if devices.gpu_is_left_idle():
        console.warn("There is a GPU, but JAX cannot use it. Try: pip install 'jax[cuda12]'")
    hosts.say(estimates.COMPILING)
    updater, needed = path_timing.choose(
        recipe, from_config.requested_layout(config), config.training.memory_limit_gb
    )
    updater.compile()
    rows = {
        "devices": devices.describe(updater.layout.devices),
        "layout": f"{updater.layout}, {config.training.precision}",
        "memory": needed,
    }
    return updater, "\n".join(f"{name:<14}{value}" for name, value in rows.items())
