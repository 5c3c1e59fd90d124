"""What a setting needs of the others to have any effect: a test, and the words after "since"."""

from collections.abc import Callable

from ml_collections import ConfigDict

from jax_privacy.settings import hooks

Condition = tuple[Callable[[ConfigDict], object], str]


def has_own_weights(config: ConfigDict) -> bool:
    """Whether model.weights is a file of bare arrays, which brings no architecture."""
    return bool(config.model.weights_are_public and _is_a_file_of_arrays(config))


def _is_a_file_of_arrays(config: ConfigDict) -> bool:
    return bool(config.model.weights.casefold().endswith((".safetensors", ".npz")))


def _takes_the_rate(config: ConfigDict) -> bool:
    if not callable(config.optimizer.transform):
        return config.optimizer.transform is None
    return "learning_rate" in hooks.asks_for(config, hooks.TRANSFORM)


def _has_random_views(config: ConfigDict) -> object:
    augment, model = config.augment, config.model
    may_drop = model.function or model.weights or model.name == "nf_resnet"
    is_moved = augment.flip or augment.crop_padding or config.data.loaded_size
    return may_drop or is_moved or augment.function


def network(*names: str) -> tuple[Condition, ...]:
    return *BUILT_IN, (lambda x: x.model.name in names, f"model.name is not {' or '.join(names)}")


NO_FUNCTION: Condition = lambda x: not x.model.function, "model.function is the whole model"
BUILT_IN: tuple[Condition, ...] = (
    NO_FUNCTION,
    (lambda x: not x.model.weights or has_own_weights(x), "model.weights brings its own network"),
)
FIXED_FEATURES: Condition = (
    lambda x: x.model.weights or x.model.name in ("scattering", "linear", "filter_bank"),
    "this network has no head on fixed features",
)
NO_STATISTICS: Condition = (
    lambda x: x.model.feature_statistics == "none",
    "model.feature_statistics normalises them already",
)
STATISTICS: Condition = (
    lambda x: x.model.feature_statistics != "none" or x.task.balance or x.task.sensitivity,
    "no statistic is measured",
)
PRETRAINED: Condition = lambda x: x.model.weights, "model.weights is empty"
ARRAYS: Condition = _is_a_file_of_arrays, "model.weights is no safetensors or npz file"
OWN_WEIGHTS: Condition = has_own_weights, "model.weights is no file of your own weights"
NOISE: Condition = lambda x: x.privacy.mode == "private", "privacy.mode adds no noise"
CLIPPING: Condition = lambda x: x.privacy.mode != "none", "privacy.mode is none"
NOT_AUTOMATIC: Condition = (
    lambda x: x.privacy.clipping != "automatic",
    "automatic clipping brings every gradient to one length",
)
OUR_OPTIMIZER: Condition = (
    lambda x: x.optimizer.transform is None,
    "optimizer.transform is the whole optimiser",
)
RATE: Condition = _takes_the_rate, "optimizer.transform has no `learning_rate` argument to fill"
RANDOM_VIEWS: Condition = _has_random_views, "every view is the same without a flip or a crop"
RESIZING: Condition = lambda x: x.data.image_size, "data.image_size is 0"
