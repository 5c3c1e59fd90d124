"""The checks that need nothing but the config. The plan and the model check their own."""

import itertools
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

from ml_collections import ConfigDict

from jax_privacy.settings import hooks
from jax_privacy.settings.base import OPTIONS, SOLVED_FIELDS, base_config
from jax_privacy.settings.flat import flatten
from jax_privacy.settings.suggestions import suggestion
from jax_privacy.errors import UserError

Rule = tuple[Callable[[Any], bool], str]

DATA_NAMES = ("sample", "mnist", "fashion_mnist", "cifar10", "cifar100", "svhn", "imagenet",
              "places365", "npz", "folder", "csv", "arrays")  # fmt: skip
MODEL_NAMES = ("wrn", "cnn", "nf_resnet", "scattering", "linear", "filter_bank")
CLIPPING_RULES = ("flat", "automatic", "per_layer")
OPTIMIZERS = ("sgd", "adam", "adamw", "radam", "yogi", "rmsprop", "adagrad", "adadelta")
SCHEDULES = ("constant", "cosine", "linear", "step")
FITS = ("crop", "pad", "stretch")
CONV_PATHS = ("auto", "winograd", "patches", "xla", "cudnn")


def _label_columns(setting: str | Sequence[str]) -> tuple[str, ...]:
    """A name with a comma in it must be given in a list."""
    return tuple(
        name.strip() for name in (setting.split(",") if isinstance(setting, str) else setting)
    )


def batch_schedule(text: str) -> tuple[tuple[int, float], ...]:
    """From "2000:8,4000:16", each update with its multiple of B. Wrong text is a ValueError."""
    pairs = [each.split(":") for each in text.strip(" {}").split(",") if each.strip()]
    found = tuple((int(step), float(multiple)) for step, multiple in pairs)
    steps = [-1, *(step for step, _ in found)]
    is_rising = all(first < second for first, second in itertools.pairwise(steps))
    if not (is_rising and len(found) <= 32 and all(0 < x < math.inf for _, x in found)):
        raise ValueError(text)
    return found


def _one_of(*choices: Any) -> Rule:
    return (lambda value: value in choices), f"one of {', '.join(map(str, choices))}"


def _between(low: float, high: float) -> Rule:
    return (lambda value: low <= value <= high), f"from {low:,} to {high:,}"


def _numbers(holds: Callable[[float], bool], wanted: str) -> Rule:
    return (lambda values: all(holds(float(each)) for each in values)), wanted


_NOT_NEGATIVE: Rule = (lambda value: 0 <= value < math.inf), "0 or more, and finite"
_POSITIVE: Rule = (lambda value: 0 < value < math.inf), "positive and finite"
_FRACTION: Rule = (lambda value: 0 <= value < 1), "at least 0 and below 1"

_RULES: dict[str, Rule] = {
    "seed": _between(0, 2**32 - 1),
    "data.name": (
        lambda name: name in DATA_NAMES or bool(re.fullmatch(r"tfds:\w[\w/.:-]*", name)),
        f"one of {', '.join(DATA_NAMES)}, or tfds:NAME",
    ),
    "data.eval_half": _one_of(0, 1, 2),
    "data.holdout": _between(0, 1),
    "data.num_examples": _between(1, 10**12),
    "data.image_size": _between(0, 4096),
    "data.loaded_size": _between(0, 4096),
    "data.channels": _one_of(0, 1, 3),
    "data.mean": _numbers(math.isfinite, "a finite number for each channel"),
    "data.std": _numbers(_POSITIVE[0], "a positive number for each channel"),
    "data.classes": (
        lambda names: len({str(name) for name in names}) == len(names) != 1,
        "two or more different names",
    ),
    "data.group_pattern": (
        lambda pattern: not pattern or re.compile(pattern).groups > 0,
        "a regular expression with the person in its first group, such as (patient[0-9]+)",
    ),
    "data.shared_images": (
        lambda word: word in ("", "same_person", "different_people"),
        "same_person or different_people",
    ),
    "data.images_per_group": _between(1, 4096),
    "data.path_column": (lambda name: bool(name.strip()), "a column's name"),
    "data.label_column": (
        lambda names: bool(_label_columns(names)) and all(_label_columns(names)),
        "a column's name, or several",
    ),
    "data.encoding": (
        lambda name: not name or "a".encode(name) != b"",
        "the name of a text encoding, such as utf-8, cp1250 or shift_jis",
    ),
    "data.window": (
        lambda ends: (
            not ends or (len(ends) == 2 and -1e30 < float(ends[0]) < float(ends[1]) < 1e30)
        ),
        "the values that become black and white, the lower first, such as 0,4095",
    ),
    "data.fit": _one_of(*FITS),
    "task.sensitivity": _FRACTION,
    "task.label_smoothing": _FRACTION,
    "task.loss": (callable, "a function of (logits, targets)"),
    "augment.mixup": _between(0, 4096),
    "augment.function": (callable, "a function of (views, key)"),
    "augment.multiplicity": _between(1, 4096),
    "augment.crop_padding": _NOT_NEGATIVE,
    "model.name": _one_of(*MODEL_NAMES),
    "model.depth": (
        lambda depth: 10 <= depth <= 1000 and depth % 6 == 4,
        "6n + 4: 10, 16, 22, 28, … up to the limit of 1,000",
    ),
    "model.width": _between(1, 128),
    "model.classifier": _one_of("linear", "cnn"),
    "model.feature_statistics": _one_of("none", "mean", "channel", "whiten"),
    "model.function": (callable, "a Haiku function of (images, num_classes)"),
    "privacy.mode": _one_of("private", "clip_only", "none"),
    "privacy.epsilon": (_POSITIVE[0], "positive and finite (privacy.mode=clip_only adds no noise)"),
    "privacy.delta": (lambda delta: 0 < delta < 1, "above 0 and below 1, and should be below 1/N"),
    "privacy.noise_multiplier": _NOT_NEGATIVE,
    "privacy.clip_norm": _POSITIVE,
    "privacy.clipping": _one_of(*CLIPPING_RULES),
    "privacy.clip_function": (callable, "a function of one record's gradient"),
    "privacy.bands": _between(0, 1024),
    "privacy.solve_for": _one_of(*SOLVED_FIELDS),
    "privacy.accountant": _one_of("pld", "rdp"),
    "privacy.statistics_noise_multiplier": _NOT_NEGATIVE,
    "privacy.tan_batch_size": _NOT_NEGATIVE,
    "privacy.total_epsilon": _POSITIVE,
    **{
        f"statement.{name}": (lambda text: len(text) <= 1000, "at most 1,000 characters long")
        for name in ("owner", "dataset", "purpose", "person")
    },
    "training.batch_size": _POSITIVE,
    "training.steps": _between(0, 10**8),
    "training.epochs": _between(0, 10**8),
    "training.batch_schedule": (
        lambda text: batch_schedule(text) is not None,
        "up to 32 updates in rising order, each with its multiple of B, such as 2000:8,4000:16",
    ),
    "training.head_steps": _between(0, 10**8),
    "model.lora_rank": _NOT_NEGATIVE,
    "optimizer.head_learning_rate": _NOT_NEGATIVE,
    "training.keep_every": _NOT_NEGATIVE,
    "training.per_device_batch_size": _NOT_NEGATIVE,
    "training.views_per_chunk": _NOT_NEGATIVE,
    "training.devices": _NOT_NEGATIVE,
    "training.memory_limit_gb": _NOT_NEGATIVE,
    "training.precision": _one_of("float32", "bfloat16"),
    "training.conv": _one_of(*CONV_PATHS),
    "training.ema_decay": _FRACTION,
    "training.eval_every": _NOT_NEGATIVE,
    "training.checkpoint_every": _NOT_NEGATIVE,
    "training.checkpoint_minutes": _NOT_NEGATIVE,
    "optimizer.name": _one_of(*OPTIMIZERS),
    "optimizer.learning_rate": _NOT_NEGATIVE,
    "optimizer.max_noise_step": _NOT_NEGATIVE,
    "optimizer.momentum": _FRACTION,
    "optimizer.weight_decay": _NOT_NEGATIVE,
    "optimizer.schedule": _one_of(*SCHEDULES),
    "optimizer.warmup_steps": _NOT_NEGATIVE,
    "optimizer.transform": (
        lambda value: callable(getattr(value, "init", None)) and hasattr(value, "update"),
        "an Optax gradient transformation",
    ),
}


def validate(config: ConfigDict) -> None:
    """Raises a UserError for the first setting that is unknown, missing or out of range."""
    settings, defaults = flatten(config), flatten(base_config())
    for name in settings.keys() - defaults.keys():
        if not name.startswith(OPTIONS):
            raise UserError(f"There is no setting {name}.{suggestion(name, defaults)}")
        if not _is_plain(settings[name]):
            raise UserError(
                f"{name} is {settings[name]!r}. Options are stored with a run, so they must "
                "be numbers, text or lists. Bind other values with functools.partial."
            )
    for name, default in defaults.items():
        if name not in settings:
            raise UserError(f"The config lacks {name}. Start it from jax_privacy.base_config().")
        value = settings[name]
        if value is None and default is not None:
            raise UserError(f"{name} is None. Give it a value; its default is {default!r}.")
        if value is not None and name in _RULES:
            holds, wanted = _RULES[name]
            if not _holds(holds, value):
                raise UserError(f"{name} is {value!r}. It must be {wanted}.")
    for is_wrong, message in _conflicts(config):
        if is_wrong:
            raise UserError(message)
    hooks.require_signatures(config)


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    return (
        value is None
        or isinstance(value, str | int)
        or (isinstance(value, float) and math.isfinite(value))
    )


def _holds(rule: Callable[[Any], bool], value: Any) -> bool:
    try:
        return rule(value)
    except (TypeError, ValueError, LookupError, AttributeError, re.error):
        return False


def _conflicts(config: ConfigDict) -> list[tuple[bool, str]]:
    data, privacy, optimizer = config.data, config.privacy, config.optimizer
    noise_is_given = privacy.mode == "private" and privacy.solve_for != "noise_multiplier"
    return [
        (
            noise_is_given and privacy.noise_multiplier == 0,
            "privacy.noise_multiplier is 0, which protects nothing. Raise it, or set "
            "privacy.mode=clip_only.",
        ),
        (
            len(_label_columns(data.label_column)) > 1
            and bool(data.label_separator or data.classes),
            "data.label_column names several columns, which are the classes, and hold 0 or 1. So "
            "leave data.label_separator and data.classes empty.",
        ),
        (
            bool(data.group_column and data.group_pattern),
            "data.group_column and data.group_pattern both say who is who. Leave one empty.",
        ),
        (
            bool(privacy.hide_size) and noise_is_given and data.num_examples is None,
            "privacy.hide_size needs privacy.solve_for=noise_multiplier, or ε would depend on the "
            "noisy count. Set that, or declare a round N in data.num_examples.",
        ),
        (
            privacy.total_epsilon is not None and not privacy.ledger,
            "privacy.total_epsilon is a ledger's limit, so name its file in privacy.ledger.",
        ),
        (
            config.model.name == "filter_bank"
            and not config.model.weights
            and config.model.width > 16,
            "model.width is at most 16 for a filter_bank.",
        ),
        (
            bool(config.model.lora_rank) and not config.model.weights,
            "model.lora_rank adapts pretrained weights, so name them in model.weights.",
        ),
        (
            bool(config.optimizer.head_learning_rate) and not config.training.head_steps,
            "optimizer.head_learning_rate is for training.head_steps updates. Set that too.",
        ),
        (
            bool(config.augment.mixup) and config.augment.multiplicity < 2,
            "augment.mixup mixes an image's views, so augment.multiplicity must be 2 or more.",
        ),
        (
            bool(config.training.epochs)
            and privacy.mode == "private"
            and privacy.solve_for in ("steps", "batch_size"),
            f"training.epochs ties the steps to the batch size, so privacy.solve_for cannot be "
            f"{privacy.solve_for}. Change one of them.",
        ),
        (
            privacy.bands > 1 and bool(config.training.batch_schedule.strip()),
            "privacy.bands is accounted for one batch size. Leave training.batch_schedule empty.",
        ),
        (
            bool(data.report_by) and data.name != "csv",
            "data.report_by names columns, but only data.name=csv has any.",
        ),
        (
            bool(data.loaded_size) and not 0 < data.image_size <= data.loaded_size,
            f"data.loaded_size is {data.loaded_size}, so data.image_size must be set, and be no "
            "larger. Set data.loaded_size=0 to take images at data.image_size.",
        ),
        (
            bool(optimizer.momentum) and optimizer.name not in ("sgd", "rmsprop"),
            f"optimizer.momentum is {optimizer.momentum}, but only sgd and rmsprop take it, not "
            f"{optimizer.name}. Set it to 0.",
        ),
        (
            optimizer.nesterov and not optimizer.momentum,
            "optimizer.nesterov is true, so set optimizer.momentum above 0.",
        ),
    ]
