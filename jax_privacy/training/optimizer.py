"""Optax optimisers and learning-rate schedules by name."""

import jax.numpy as jnp
import optax


def schedule(name: str, peak: float, steps: int, warmup_steps: int) -> optax.Schedule:
    """Rises linearly to `peak` over the warm-up, then follows `name` over the remaining updates."""
    rest = max(steps - warmup_steps, 1)
    after = {
        "constant": optax.constant_schedule(peak),
        "cosine": optax.cosine_decay_schedule(peak, rest),
        "linear": optax.linear_schedule(peak, 0.0, rest),
        "step": lambda count: (
            peak * jnp.where(count < rest / 2, 1, jnp.where(count < rest * 0.75, 0.1, 0.01))
        ),
    }[name]
    if not warmup_steps:
        return after
    # It starts above zero, since even an update that moves nothing spends privacy.
    warmup = optax.linear_schedule(peak / warmup_steps, peak, warmup_steps - 1)
    return optax.join_schedules([warmup, after], [warmup_steps])


def optimizer(
    name: str, rate: optax.Schedule, momentum: float, nesterov: bool, weight_decay: float
) -> optax.GradientTransformation:
    """Weight decay is decoupled in adamw. The others add it to the gradient, as L2 would."""
    if name == "adamw":
        return optax.adamw(rate, weight_decay=weight_decay)
    options = {"momentum": momentum, "nesterov": nesterov} if momentum else {}
    return optax.chain(
        optax.add_decayed_weights(weight_decay), getattr(optax, name)(rate, **options)
    )
