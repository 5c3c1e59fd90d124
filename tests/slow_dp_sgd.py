"""DP-SGD as obviously as it can be written: one view at a time, and sums in float64."""

import jax
import jax.numpy as jnp
import numpy as np

from jax_privacy.models.model import Mode
from tests.helpers import flat


def views_of(image, key, augmentation):
    """By NumPy. Only the random words are shared with the real thing."""
    count, pad = augmentation.multiplicity, augmentation.crop_padding
    words = np.asarray(jax.random.bits(jax.random.wrap_key_data(key), (count, 5), jnp.uint32))
    padded = np.pad(image, ((pad, pad), (pad, pad), (0, 0)), mode="symmetric")
    for view in range(count):
        top, left = words[view, :2] % (2 * pad + 1)
        crop = padded[top : top + image.shape[0], left : left + image.shape[1]]
        if augmentation.flip and (int(words[0, 2]) + view) % 2:
            crop = crop[:, ::-1]
        mean, std = augmentation.preprocessing.mean, augmentation.preprocessing.std
        yield ((crop / 255 - mean) / std).astype(np.float32)


def train(model, augmentation, images, labels, plan, secret, learning_rate, ema_decay):
    """Returns the last weights and their average, each as one vector in name order."""

    @jax.jit
    @jax.grad
    def gradient_of(weights, view, label):
        return -jax.nn.log_softmax(model.apply(weights, view[None], Mode())[0])[label]

    start = model.initial_weights(0)
    ends = np.cumsum([start[name].size for name in sorted(start)])[:-1]
    weights = average = flat(start).astype(np.float64)
    for step in range(plan.steps):
        pieces = zip(sorted(start), np.split(weights.astype(np.float32), ends), strict=True)
        named = {name: piece.reshape(start[name].shape) for name, piece in pieces}
        total = np.zeros_like(weights)
        indices = plan.sample(secret, step, len(images))
        for index, key in zip(indices, secret.record_keys(step, indices), strict=True):
            views = views_of(images[index], key, augmentation)
            per_view = [flat(gradient_of(named, view, labels[index])) for view in views]
            gradient = np.mean(per_view, axis=0, dtype=np.float64)
            total += gradient / max(plan.clip_norm, np.linalg.norm(gradient))
        total += plan.noise(secret, step, total.size)
        weights = weights - learning_rate * total / plan.batch_size
        decay = min(ema_decay, (1 + step) / (10 + step))
        average = decay * average + (1 - decay) * weights
    return weights, average
