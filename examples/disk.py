"""A record's gradient from two points, and a filter on the noisy result: DiSK (Zhang et al. 2025).

Run it with: python run.py --config=examples/disk.py
"""

import jax
import optax

from jax_privacy import load_config


def looking_ahead(gradient_at, weights, optimizer_state, kappa, gamma):
    """Mixes the gradient here with that at a point `gamma` further along the last step."""
    last_step = optimizer_state[-1].trace
    ahead = gradient_at(jax.tree.map(lambda w, step: w + gamma * step, weights, last_step))
    share = (1 - kappa) / (kappa * gamma)
    return jax.tree.map(lambda a, b: share * a + (1 - share) * b, ahead, gradient_at(weights))


def filtered(learning_rate, kappa):
    # The trace at the end changes nothing, and keeps each step for `looking_ahead`.
    smoothing = optax.ema(1 - kappa)
    return optax.chain(smoothing, optax.sgd(learning_rate), optax.trace(decay=0.0))


def get_config():
    config = load_config("quickstart")
    config.training.record_gradient = looking_ahead
    config.optimizer.transform = filtered
    config.options.kappa = 0.7
    config.options.gamma = 0.5
    return config
