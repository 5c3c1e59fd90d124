"""DeepMind's jax-privacy with plain Haiku layers, on ready-made views. It adds no noise."""

import itertools
import os

import protocol

WORKLOAD, VARIANT = protocol.assignment()
os.environ["XLA_FLAGS"] = f"--xla_cpu_experimental_ynn_fusion_type={VARIANT['fusion']}"

import haiku as hk  # noqa: E402
import jax  # noqa: E402
import jax.numpy as jnp  # noqa: E402
import numpy as np  # noqa: E402

import jax_privacy  # noqa: E402


def standardised(next_getter, value, context):
    if value.ndim == 4 and WORKLOAD.depth:
        centred = value - value.mean((0, 1, 2))
        value = centred * jax.lax.rsqrt(jnp.maximum(jnp.square(centred).sum((0, 1, 2)), 1e-4))
    return next_getter(value)


def network(x):
    if not WORKLOAD.depth:
        for channels, size, padding in ((16, 8, (2, 2)), (32, 4, "VALID")):
            x = jnp.tanh(hk.Conv2D(channels, size, 2, padding=padding)(x))
            x = hk.max_pool(x, (1, 2, 2, 1), 1, "VALID")
        return hk.Linear(10)(jnp.tanh(hk.Linear(32)(x.reshape(len(x), -1))))

    def activate(x):
        return hk.GroupNorm(16)(jax.nn.relu(x))

    x = hk.Conv2D(16, 3)(x)
    for group, index in itertools.product(range(3), range((WORKLOAD.depth - 4) // 6)):
        channels, stride = 16 * WORKLOAD.width * 2**group, 2 if group and not index else 1
        shortcut = x if index else hk.Conv2D(channels, 1, stride)(activate(x))
        x = hk.Conv2D(channels, 3, stride)(activate(x))
        x = hk.Conv2D(channels, 3)(activate(x)) + shortcut
    return hk.Linear(10)(activate(x).mean((1, 2)))


@hk.without_apply_rng
@hk.transform
def loss(views):
    with hk.custom_getter(standardised):
        return -jax.nn.log_softmax(network(views))[:, 3].mean()


def main():
    count = os.cpu_count() if VARIANT["device_per_core"] else 1
    jax.config.update("jax_num_cpu_devices", count)
    generator = np.random.default_rng(0)
    shape = (count, max(VARIANT["views"] // WORKLOAD.views, 1), WORKLOAD.views, *WORKLOAD.image)
    views = generator.standard_normal(shape, np.float32)
    shapes = jax.eval_shape(loss.init, jax.random.key(0), views[0, 0])
    weights = jax.tree.map(lambda x: generator.standard_normal((count, *x.shape), "f") / 10, shapes)
    weights, total, views = jax.pmap(lambda w, x: (w, jax.tree.map(jnp.zeros_like, w), x))(
        weights, views
    )
    clipped = jax_privacy.clipped_grad(loss.apply, l2_clip_norm=1.0, keep_batch_dim=False)
    step = jax.pmap(lambda t, w, x: jax.tree.map(jnp.add, t, clipped(w, x)), donate_argnums=0)

    def work():
        nonlocal total
        total = jax.block_until_ready(step(total, weights, views))
        return int(np.prod(shape[:3]))

    protocol.serve(work)


if __name__ == "__main__":
    main()
