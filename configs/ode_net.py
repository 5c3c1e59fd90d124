"""A model of your own: an ODE-Net with a fixed-step solver, on the shipped sample at ε=8.

Source:    after Chen, Rubanova, Bettencourt and Duvenaud 2018; the settings are our own
Command:   python run.py --config=configs/ode_net.py --config.model.options.steps=8
Cost:      77,000 views, a few minutes on two CPU cores
Accuracy:  not tuned; it is an example
"""

import haiku as hk
import jax.numpy as jnp

from jax_privacy import UserError, load_config


def euler(slope, t, x, dt):
    return x + dt * slope(t, x)


def rk4(slope, t, x, dt):
    k1 = slope(t, x)
    k2 = slope(t + dt / 2, x + dt / 2 * k1)
    k3 = slope(t + dt / 2, x + dt / 2 * k2)
    k4 = slope(t + dt, x + dt * k3)
    return x + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


def neighbourhoods(x):
    """With hk.Linear, a 3×3 convolution. hk.Conv2D is very slow inside a loop on a CPU."""
    height, width = x.shape[1:3]
    x = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    shifted = [x[:, i : i + height, j : j + width] for i in range(3) for j in range(3)]
    return jnp.concatenate(shifted, axis=-1)


def ode_net(images, num_classes, *, solver, steps, width):
    solvers = {"euler": euler, "rk4": rk4}
    if solver not in solvers or steps < 1:
        raise UserError("model.options.solver must be euler or rk4, and its steps 1 or more.")
    inner, outer = hk.Linear(width, name="inner"), hk.Linear(width, name="outer")

    def slope(t, x):
        x = jnp.tanh(inner(neighbourhoods(x)))
        return outer(jnp.concatenate([x, jnp.full_like(x[..., :1], t)], axis=-1))

    # Rematerialised, so the backward pass keeps one state for each step and nothing else.
    @hk.remat
    def advance(x, t):
        return solvers[solver](slope, t, x, 1 / steps), None

    x = jnp.tanh(hk.Linear(width, name="stem")(neighbourhoods(images)[:, 1::2, 1::2]))
    x, _ = hk.scan(advance, x, jnp.arange(steps, dtype=jnp.float32) / steps)
    return hk.Linear(num_classes, name="head")(jnp.tanh(x).reshape(len(x), -1))


def get_config():
    config = load_config("quickstart")
    config.model.function = ode_net
    config.model.options.update(solver="rk4", steps=4, width=16)
    return config
