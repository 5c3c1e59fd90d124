"""A network as pure functions of a flat dictionary of weights."""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np

from jax_privacy.errors import UserError
from jax_privacy.models.initializers import ZEROS, HostInitializer
from jax_privacy.models.kernels import XLA, Backend

Weights = dict[str, Any]
SPARE_WEIGHTS = "spare/w"


@dataclasses.dataclass(frozen=True)
class Mode:
    """How a network is run. Only `training` changes more than speed, memory and rounding.

    A layer that calls `take_factors` with a weight's name gets LoRA's A and B for it, if it has
    any. It must then apply them itself, since its next read of that weight leaves them out.
    """

    training: bool = False
    backend: Backend = XLA
    precision: str = "float32"
    remat: bool = False
    take_factors: Callable[[str], tuple[jax.Array, jax.Array] | None] = lambda _: None

    def block(self, function: Callable[[jax.Array], jax.Array]) -> Callable[[jax.Array], jax.Array]:
        """Marks a piece that can be computed again in the backward pass, to save memory."""
        return hk.remat(function) if self.remat else function


Network = Callable[[jax.Array, Mode], jax.Array]


@dataclasses.dataclass(frozen=True)
class _Survey:
    shapes: dict[str, jax.ShapeDtypeStruct]
    initializers: dict[str, Any]
    output: jax.ShapeDtypeStruct
    is_random: bool


class Model:
    """Wraps a Haiku function from normalised NHWC images to logits.

    Weights are keyed by 'module/name'. A function that keeps state is refused. One that
    `is_foreign`, and so might mix the images of a batch, is kept from doing so.
    """

    def __init__(
        self, network: Network, input_shape: tuple[int, ...], is_foreign: bool = False
    ) -> None:
        self.input_shape, self._is_foreign = input_shape, is_foreign
        self._network = network
        self._transformed = hk.transform(lambda images, mode: network(images, mode))

    @property
    def shapes(self) -> dict[str, jax.ShapeDtypeStruct]:
        return self._survey.shapes

    @property
    def head_names(self) -> list[str]:
        """The weights of the last layer to be made."""
        layers = [name.rpartition("/")[0] for name in self._survey.initializers]
        return [name for name in self.shapes if name.rpartition("/")[0] == layers[-1]]

    @property
    def is_random(self) -> bool:
        return self._survey.is_random

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self._survey.output.shape[1:]

    def with_spare_weights(self, count: int) -> "Model":
        """The same function, with SPARE_WEIGHTS beside its own that no input touches."""

        def network(images: jax.Array, mode: Mode) -> jax.Array:
            module, _, name = SPARE_WEIGHTS.rpartition("/")
            with hk.name_scope(hk.force_name(module)):
                hk.get_parameter(name, (count,), init=ZEROS)
            return self._network(images, mode)

        return self.wrapped(lambda _: network)

    def wrapped(self, wrap: Callable[[Network], Network]) -> "Model":
        return Model(wrap(self._network), self.input_shape, self._is_foreign)

    def initial_weights(self, seed: int) -> dict[str, np.ndarray]:
        initializers = self._survey.initializers
        if all(isinstance(each, HostInitializer) for each in initializers.values()):
            generator = np.random.default_rng(seed)
            return {
                name: initializers[name].draw(generator, like.shape).astype(np.float32)
                for name, like in self.shapes.items()
            }
        images = np.zeros((1, *self.input_shape), np.float32)
        initialise = jax.jit(lambda key: self._transformed.init(key, images, Mode(training=True)))
        return jax.device_get(_flatten(initialise(jax.random.key(seed))))

    def apply(
        self, weights: Weights, images: jax.Array, mode: Mode, keys: jax.Array | None = None
    ) -> jax.Array:
        """Float32 outputs. With a key per image, its dropout does not depend on its neighbours."""
        if (
            self._is_foreign
            and len(images) > 1
            and not (mode.training and self.is_random)
            and self.mixes_images
        ):
            return jax.vmap(lambda image: self._apply(weights, image[None], mode)[0])(images)
        return self._apply(weights, images, mode, keys)

    @functools.cached_property
    def mixes_images(self) -> bool:
        """Whether one image's outputs depend on the others', so that the layout would matter."""
        if not self._is_foreign:
            return False
        generator = np.random.default_rng(0)
        weights = {
            k: generator.normal(0, 0.1, x.shape).astype(x.dtype) for k, x in self.shapes.items()
        }
        batches = generator.normal(size=(2, 4, *self.input_shape)).astype(np.float32)
        batches[1, 1] = batches[0, 1]

        def outputs(weights: Weights, images: jax.Array) -> jax.Array:
            run = functools.partial(self._transformed.apply, _nest(weights), jax.random.key(0))
            return jnp.stack([run(images, Mode(training))[1] for training in (True, False)])

        with jax.core.eval_context():
            compiled = jax.jit(outputs)
            first, second = (np.asarray(compiled(weights, each)) for each in batches)
        return not np.allclose(first, second, rtol=1e-4, atol=1e-7, equal_nan=True)

    def _apply(
        self, weights: Weights, images: jax.Array, mode: Mode, keys: jax.Array | None = None
    ) -> jax.Array:
        run = functools.partial(self._transformed.apply, _nest(weights))
        images = images.astype(mode.precision)
        if mode.training and self.is_random:
            outputs = jax.vmap(lambda key, image: run(key, image[None], mode)[0])(keys, images)
        else:
            outputs = run(None, images, mode)
        return outputs.astype(jnp.float32)

    def everything_computed(self, key: jax.Array, images: jax.Array) -> Any:
        """The start, the gradient and the prediction: tracing this runs all of a network's code."""
        weights = _flatten(self._transformed.init(key, images, Mode(training=True)))
        keys = jax.random.split(key, len(images))
        training = jax.value_and_grad(lambda w: self._apply(w, images, Mode(True), keys).sum())
        return weights, training(weights), self._apply(weights, images, Mode())

    @functools.cached_property
    def _survey(self) -> _Survey:
        """Traces the function once, to learn its weights and to check that it can be trained."""
        initializers: dict[str, Any] = {}
        seen: dict[str, Any] = {}

        def note(create: Any, shape: Any, dtype: Any, init: Any, context: Any) -> Any:
            initializers[context.full_name] = init
            return create(shape, dtype, init)

        def trace(images: jax.Array) -> jax.Array:
            with hk.custom_creator(note):
                seen["output"] = self._network(images, Mode(training=True))
            return seen["output"]

        stateful = hk.transform_with_state(trace)
        images = jax.ShapeDtypeStruct((1, *self.input_shape), jnp.float32)
        params, state = jax.eval_shape(lambda x: stateful.init(jax.random.key(0), x), images)
        if state:
            refuse_state(state)
        # Weights that were lifted from another library pass no creator, or pass under other names.
        shapes = _flatten(params)
        lifted = dict.fromkeys(name for name in shapes if name not in initializers)
        initializers = lifted | {name: x for name, x in initializers.items() if name in shapes}
        output = jax.ShapeDtypeStruct(seen["output"].shape, jnp.float32)
        return _Survey(shapes, initializers, output, self._draws(params, images))

    def _draws(self, params: Any, images: jax.ShapeDtypeStruct) -> bool:
        """Whether training takes random keys, which Haiku tells only by refusing to go without."""
        apply = functools.partial(self._transformed.apply, mode=Mode(training=True))
        try:
            jax.eval_shape(apply, params, None, images)
        except ValueError:
            return True
        return False


def refuse_state(names: Iterable[str]) -> NoReturn:
    raise UserError(
        f"The model keeps mutable state ({', '.join(sorted(names))}), as BatchNorm does. State is "
        "learned from the training data without clipping or noise, so it would void the guarantee. "
        "Use GroupNorm or LayerNorm."
    )


def _flatten(params: Any) -> Weights:
    flat = {f"{module}/{name}": x for module, each in params.items() for name, x in each.items()}
    return dict(sorted(flat.items()))


def _nest(weights: Weights) -> dict[str, Weights]:
    params: dict[str, Weights] = {}
    for path, value in weights.items():
        module, _, name = path.rpartition("/")
        params.setdefault(module, {})[name] = value
    return params
