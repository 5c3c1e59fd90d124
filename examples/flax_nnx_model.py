"""A Flax NNX model. It needs: pip install flax

Run it with: python run.py --config=examples/flax_nnx_model.py
"""

from flax import nnx

from jax_privacy import from_flax_nnx, load_config


class Perceptron(nnx.Module):
    def __init__(self, num_classes, rngs):
        self.hidden = nnx.Linear(16 * 16, 64, rngs=rngs)
        self.dropout = nnx.Dropout(0.1, rngs=rngs)
        self.head = nnx.Linear(64, num_classes, rngs=rngs)

    def __call__(self, images):
        return self.head(self.dropout(nnx.relu(self.hidden(images.reshape(len(images), -1)))))


def get_config():
    config = load_config("quickstart")
    config.model.function = from_flax_nnx(Perceptron)
    return config
