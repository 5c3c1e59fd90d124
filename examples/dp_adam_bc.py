"""An optimiser that knows σ: DP-AdamBC (Tang, Shpilevskiy and Lécuyer 2024).

Run it with: python run.py --config=examples/dp_adam_bc.py
"""

import jax
import jax.numpy as jnp
import optax

from jax_privacy import load_config


def adam_bc(plan, learning_rate, floor):
    """Takes the noise's variance out of Adam's second moment, but leaves `floor` times that."""
    variance = (plan.noise_multiplier / plan.batch_size) ** 2
    least, adam = max(floor * variance, 1e-16), optax.scale_by_adam(b1=0.9, b2=0.999)

    def update(gradient, state, weights=None):
        _, state = adam.update(gradient, state)
        first = optax.tree.bias_correction(state.mu, 0.9, state.count)
        second = optax.tree.bias_correction(state.nu, 0.999, state.count)
        steps = jax.tree.map(
            lambda m, v: m / jnp.maximum(v - variance, least) ** 0.5, first, second
        )
        return steps, state

    corrected = optax.GradientTransformation(adam.init, update)
    return optax.chain(corrected, optax.scale_by_learning_rate(learning_rate))


def get_config():
    config = load_config("quickstart")
    config.optimizer.transform = adam_bc
    config.optimizer.learning_rate = 0.005
    config.options.floor = 0.3
    return config
