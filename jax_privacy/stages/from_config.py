"""From a config and its data to the model, the views and the optimiser."""

import dataclasses
import fnmatch
import inspect
from collections.abc import Iterator

import numpy as np
import optax
from ml_collections import ConfigDict

from jax_privacy import tasks
from jax_privacy.core.plan import Plan
from jax_privacy.data.augment import Augmentation, Preprocessing
from jax_privacy.data.dataset import Dataset
from jax_privacy.data.settings import DataSettings
from jax_privacy.data.sources import registry as sources
from jax_privacy.errors import UserError, choices, flag, listing
from jax_privacy.models import registry
from jax_privacy.models.architecture import Architecture, BuiltIn, Statistics
from jax_privacy.models.model import Model
from jax_privacy.models.networks.custom import Custom
from jax_privacy.models.pretrained import Pretrained
from jax_privacy.settings.flat import nest, storable
from jax_privacy.settings.hooks import TRANSFORM
from jax_privacy.settings.rules import is_transformation
from jax_privacy.stages import hooks, planning
from jax_privacy.tasks import calibration, subgroups
from jax_privacy.tasks.pooling import Pooling
from jax_privacy.training import optimizer
from jax_privacy.training.layout import Layout


def architecture(
    config: ConfigDict, pretrained: Pretrained | None, takes_statistics: bool
) -> Architecture:
    """Pretrained weights fix the settings that they tell of, and the config supplies the rest."""
    settings = {"options": {}, **nest(storable(config))["model"]}
    if not takes_statistics:
        settings["feature_statistics"] = "none"
    if pretrained and (given := pretrained.architecture):
        if isinstance(given, BuiltIn) and not pretrained.is_release:
            settings |= given.features_as_json()
        else:
            settings |= given.as_json()
    if config.model.function:
        return Custom(settings["function"], settings["options"], config.model.function)
    return registry.from_settings(settings)


def preprocessing(
    config: ConfigDict,
    loaded_shape: tuple[int, ...],
    usual: Statistics | None = None,
    slices: int = 0,
) -> Preprocessing:
    data = config.data
    if len(loaded_shape) == 1:
        return _for_features(config, loaded_shape[0])
    height, width, channels = loaded_shape
    usual = usual or sources.of(DataSettings.of(config).name).statistics
    if usual is None or len(usual[0]) not in (1, channels):
        usual = (0.5,), (0.25,)
    mean, std = tuple(map(float, data.mean or usual[0])), tuple(map(float, data.std or usual[1]))
    for name, values in (("mean", mean), ("std", std)):
        if len(values) not in (1, channels):
            raise UserError(
                f"data.{name} is {values}, but the images have {channels} channel(s). Give one "
                "value, or one for each."
            )
    size = (data.image_size, data.image_size) if data.image_size else (height, width)
    if slices and (config.augment.crop_padding or size != (height, width)):
        raise UserError(
            "Volumes are not cropped. Set augment.crop_padding and data.loaded_size to 0."
        )
    window = DataSettings.of(config).window
    return Preprocessing(
        size, (height, width), channels, mean, std, data.fit, window, data.stretch, slices
    )


def _for_features(config: ConfigDict, length: int) -> Preprocessing:
    names = ["data.image_size", "data.mean", "data.std", "data.window"]
    for name in (*names, "augment.crop_padding", "augment.flip"):
        if config[name]:
            raise UserError(
                f"{name} is set, but the data is feature vectors, not images. Unset it."
            )
    return Preprocessing((), (), length, (), ())


def augmentation(config: ConfigDict, preprocessing: Preprocessing) -> Augmentation:
    augment = config.augment
    if augment.crop_padding > min(preprocessing.loaded_size, default=0):
        raise UserError(
            f"augment.crop_padding is {augment.crop_padding}, more than the images' size of "
            f"{min(preprocessing.loaded_size)}. Lower it."
        )
    return Augmentation(preprocessing, augment.multiplicity, augment.crop_padding, augment.flip)


def weight_names(config: ConfigDict, setting: str, model: Model) -> frozenset[str]:
    """'all', 'head', or shell patterns between commas, matched anywhere in a weight's name."""
    pattern, names = config[setting], set[str]()
    for part in (each.strip() for each in pattern.split(",")):
        glob = "*" if part == "all" else f"*{part}*"
        found = model.head_names if part == "head" else fnmatch.filter(model.shapes, glob)
        if not part or not found:
            raise UserError(
                f"{setting} is {pattern!r}, but {part!r} matches no weight. Use all, head "
                f"or a pattern over these:{listing(list(model.shapes))}"
            )
        names.update(found)
    return frozenset(names)


def transformation(config: ConfigDict, plan: Plan) -> optax.GradientTransformation:
    settings = config.optimizer
    if is_transformation(settings.transform):
        return settings.transform
    peak = planning.learning_rate(config, plan)
    first = config.training.head_steps
    rate = optimizer.schedule(settings.schedule, peak, plan.steps - first, settings.warmup_steps)
    if first:
        for_the_head = optax.constant_schedule(settings.head_learning_rate or peak)
        rate = optax.join_schedules([for_the_head, rate], [first])
    if settings.transform is not None:
        is_constant = settings.schedule == "constant" and not (first or settings.warmup_steps)
        offered = {"plan": plan, "learning_rate": peak if is_constant else rate}
        found = hooks.call(config, TRANSFORM, offered.__getitem__)
        if not is_transformation(found):
            raise UserError(
                f"{TRANSFORM} returned a {type(found).__name__}, not an Optax optimiser."
            )
        return found
    return optimizer.optimizer(
        settings.name, rate, settings.momentum, settings.nesterov, settings.weight_decay
    )


def requested_layout(config: ConfigDict) -> Layout:
    training = config.training
    # A user's own layers take no notice of the path, and are most likely XLA's convolutions.
    function = config.model.function
    has_own_layers = function and "mode" not in inspect.signature(function).parameters
    conv = "xla" if has_own_layers and training.conv == "auto" else training.conv
    return Layout(
        training.devices,
        training.per_device_batch_size,
        conv,
        training.remat,
        training.views_per_chunk,
    )


def positive_class(config: ConfigDict, data: Dataset) -> int | None:
    """None where there are not just two classes, or only their shares can tell."""
    names, task = data.classes, config.task
    is_single = data.train.labels.ndim == 1
    is_binary = is_single and len(names) == 2
    if task.sensitivity and is_single and len(names) > 2:
        raise UserError(
            f"task.sensitivity is set, but there are {len(names):,} classes. A threshold needs "
            "two, or several labels. Set it to 0, or merge the other classes into one."
        )
    if task.positive_class and not (is_binary and task.positive_class in names):
        raise UserError(
            f"task.positive_class is {task.positive_class!r}. It must be one of exactly two "
            f"classes, which here are:{listing(names)}"
        )
    if task.positive_class:
        return names.index(task.positive_class)
    return calibration.positive_by_name(names) if is_binary else None


def task(config: ConfigDict, data: Dataset) -> tasks.Task:
    found = tasks.for_labels(data.train.labels)
    if config.task.level == "image":
        return found
    if data.train.groups is None:
        raise UserError(
            "task.level is group, but nothing says whose each image is. Set data.group_column or "
            "data.group_pattern."
        )
    positive = positive_class(config, data)
    negative = calibration.negative_by_name(data.classes) if positive is None else 1 - positive
    return dataclasses.replace(found, pooling=Pooling(negative))


def subgroup_names(config: ConfigDict, data: Dataset) -> dict[str, subgroups.Names]:
    """For each column of data.report_by, if scores are released."""
    if not (config.privacy.release_scores and config.privacy.mode == "private"):
        return {}
    splits, found = [data.train] + ([data.evaluation] if data.evaluation else []), {}
    records = np.concatenate([each.record_ids for each in splits])
    declared = [str(each).partition(":") for each in config.data.report_values]
    for column in data.train.attributes:
        cells = np.concatenate([split.attributes[column] for split in splits])
        listed = list(dict.fromkeys(value for name, _, value in declared if name == column))
        found[column] = (
            subgroups.Names(listed, []) if listed else subgroups.for_a_release(cells, records)
        )
    if unknown := [name for name, _, _ in declared if name not in found]:
        raise UserError(f"data.report_values names {unknown[0]}, which is not in data.report_by.")
    return found


def doubts_about_the_task(config: ConfigDict, data: Dataset) -> list[str]:
    return [
        *_unknown_positive(config, data),
        *_groups_at_odds(config, data),
        *_rare_subgroups(config, data),
    ]


def _unknown_positive(config: ConfigDict, data: Dataset) -> Iterator[str]:
    is_binary = data.train.labels.ndim == 1 and len(data.classes) == 2
    if positive_class(config, data) is None and is_binary and config.task.sensitivity:
        problem = (
            "task.sensitivity is set, but the classes' names do not tell which is to be found."
        )
        answers = ((f"To find {x!r}", flag("task.positive_class", x)) for x in data.classes[::-1])
        yield choices(problem, *answers)


def _groups_at_odds(config: ConfigDict, data: Dataset) -> Iterator[str]:
    if not (pooling := task(config, data).pooling):
        return
    names = [
        split.name(at)
        for split in filter(None, (data.train, data.evaluation))
        for at in np.flatnonzero(pooling.is_at_odds(split.labels, split.record_numbers)).tolist()
    ]
    if names:
        yield (
            "task.level is group, but some groups have images of two classes, and neither means "
            "that nothing was found. Of two classes, name the finding in task.positive_class; or "
            f"give each a column of its own. Such as:{listing(names, 3)}"
        )


def _rare_subgroups(config: ConfigDict, data: Dataset) -> Iterator[str]:
    found = subgroup_names(config, data)
    if not (rare := [f"{column}: {x}" for column, names in found.items() for x in names.rare]):
        return
    problem = (
        f"These values of data.report_by have fewer than {subgroups.FEWEST_RECORDS} records, so to "
        f"name them in the released scores would show that someone has them:{listing(rare, 10)}\n"
    )
    values = [
        f"{column}:{x}" for column, names in found.items() if names.rare for x in names.common
    ]
    values += config.data.report_values
    listed = repr(tuple(values)) if any("," in x for x in values) else ",".join(values)
    has_common = all(names.common for names in found.values())
    named = (
        "If you would have listed these without seeing the data",
        flag("data.report_values", listed),
    )
    yield choices(
        f"{problem}Declare the values to name, and the rest are counted together.",
        *[named] * has_common,
        ("To release no scores", flag("privacy.release_scores", "false")),
    )


def doubts_about_the_inputs(config: ConfigDict, start: Pretrained | None) -> list[str]:
    if not (start and start.statistics_are_guessed) or (config.data.mean and config.data.std):
        return []
    mean, std = (",".join(map(str, each)) for each in start.statistics or ((0.5,), (0.25,)))
    problem = (
        f"{start.source} has no preprocessor_config.json, so how it expects its pixels to be "
        "normalised is not known. Put that file beside it, or give data.mean and data.std."
    )
    usual = f"{flag('data.mean', mean)} {flag('data.std', std)}"
    return [choices(problem, ("If it was trained as such networks usually are", usual))]
