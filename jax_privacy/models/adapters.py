"""Models from other libraries, and our own Wide-ResNet, in the form that model.function takes.

Each adapter builds the model afresh inside the trace, and puts the run's weights in place of its
own. The compiler drops the unused initialisation.
"""

import importlib
import re
from collections.abc import Callable
from typing import Any

import haiku as hk
import jax

from jax_privacy.errors import UserError
from jax_privacy.models import layers
from jax_privacy.models.model import Mode, refuse_state
from jax_privacy.models.networks.custom import asked_for
from jax_privacy.models.networks.wide_resnet import WideResNet

Function = Callable[..., jax.Array]


def from_flax_linen(make: Callable[..., Any]) -> Function:
    """`make(num_classes, **model.options)` gives a Linen module that takes a batch of images."""

    def function(images: jax.Array, num_classes: int, training: bool, **options: Any) -> jax.Array:
        module = make(num_classes, **options)
        flags = _flags(module, training)
        start = _starting_key()
        variables = module.init({"params": start, "dropout": start}, images, **flags)
        if state := variables.keys() - {"params"}:
            refuse_state(state)
        weights = _as_ours(variables.get("params", {}), num_classes)
        keys = {}
        if training:
            # Linen draws from "params" for a stream that it is not given, such as "drop_path".
            key = hk.next_rng_key()
            keys = {"dropout": key, "params": jax.random.fold_in(key, 1)}
        return jax.numpy.asarray(module.apply({"params": weights}, images, rngs=keys, **flags))

    return function


def from_flax_nnx(make: Callable[..., Any]) -> Function:
    """`make(num_classes, rngs, **model.options)` gives an NNX module that takes a batch."""
    _require("flax")

    def function(images: jax.Array, num_classes: int, training: bool, **options: Any) -> jax.Array:
        from flax import nnx

        start = _starting_key()
        rngs = nnx.Rngs(hk.next_rng_key() if training else start, params=start)
        model = make(num_classes, rngs, **options)
        weights = nnx.state(model, nnx.Param)
        state = nnx.state(model, nnx.Not(nnx.Any(nnx.Param, nnx.RngState)))
        if names := ["/".join(map(str, path)) for path, _ in nnx.to_flat_state(state)]:
            refuse_state(names)
        nnx.replace_by_pure_dict(weights, _as_ours(nnx.to_pure_dict(weights), num_classes))
        nnx.update(model, weights)
        model.train() if training else model.eval()
        return jax.numpy.asarray(model(images, **_flags(model, training)))

    return function


def from_equinox(make: Callable[..., Any]) -> Function:
    """`make(num_classes, key, **model.options)` gives a module that takes one image, as HWC."""
    _require("equinox")

    def function(images: jax.Array, num_classes: int, training: bool, **options: Any) -> jax.Array:
        import equinox as eqx

        def is_state(node: Any) -> bool:
            return isinstance(node, eqx.nn.StateIndex)

        model = make(num_classes, _starting_key(), **options)
        nodes = jax.tree.leaves_with_path(model, is_leaf=is_state)
        if names := [_name(path) for path, node in nodes if is_state(node)]:
            refuse_state(names)
        # What is not a weight comes from a fixed key, so that it is the same at every call.
        fixed = make(num_classes, jax.random.key(0), **options)
        weights = _as_ours(eqx.filter(model, eqx.is_inexact_array), num_classes)
        # Two models' structures can be unequal, as when a static field holds a partial.
        structure = jax.tree.structure(eqx.filter(fixed, eqx.is_inexact_array))
        weights = jax.tree.unflatten(structure, jax.tree.leaves(weights))
        model = eqx.nn.inference_mode(eqx.combine(weights, fixed), not training)
        key = hk.next_rng_key() if training else jax.random.key(0)
        keys = jax.random.split(key, len(images))
        return jax.vmap(lambda x, key: model(x, **asked_for(model.__call__, key=key)))(images, keys)

    return function


def wide_resnet(
    images: jax.Array, num_classes: int | None, mode: Mode, depth: int = 16, width: int = 4
) -> jax.Array:
    """Our WRN on its fast paths, for a model.function that asks for `mode`.

    It gives logits, or with no `num_classes` the pooled features.
    """
    if depth < 10 or depth % 6 != 4 or width < 1:
        raise UserError(f"There is no WRN-{depth}-{width}. Its depth must be 10, 16, 22, …")
    network = WideResNet(depth, width)
    features = network.features(images, mode)
    return features if num_classes is None else network.head(features, mode, num_classes)


def _require(package: str) -> None:
    try:
        importlib.import_module(package)
    except ModuleNotFoundError:
        raise UserError(f"Run: pip install {package}") from None


def _flags(module: Any, training: bool) -> dict[str, bool]:
    """Whichever of the usual names for the mode a Flax module's call takes."""
    return asked_for(module.__call__, train=training, training=training, deterministic=not training)


def _starting_key() -> jax.Array:
    return hk.next_rng_key() if hk.running_init() else jax.random.key(0)


def _as_ours(start: Any, num_classes: int) -> Any:
    """The same tree of weights, each now one of the run's."""
    leaves, structure = jax.tree.flatten_with_path(start)
    named = {_name(path): value for path, value in leaves}
    if len(named) < len(leaves):
        raise UserError("Two of the model's weights differ only in their names' punctuation.")
    found = {}
    # model.trainable=head takes the last to be made, so that is one with an axis for the classes.
    for name in sorted(named, key=lambda name: num_classes in named[name].shape):
        layer, _, leaf = f"model/{name}".rpartition("/")
        with layers.scope(layer):
            found[name] = hk.get_parameter(leaf, named[name].shape, init=_constant(named[name]))
    return jax.tree.unflatten(structure, [found[name] for name in named])


def _constant(value: jax.Array) -> Callable[..., jax.Array]:
    return lambda _, dtype: value.astype(dtype)


def _name(path: Any) -> str:
    """Haiku wants each part to be an identifier."""
    parts = (jax.tree_util.keystr((each,), simple=True) for each in path)
    return "/".join(re.sub(r"\W|^(?=\d)", "_", each) for each in parts)
