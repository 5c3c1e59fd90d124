"""The config that every other starts from. docs/settings.md explains each field."""

import os
from typing import Any

import numpy as np
from ml_collections import ConfigDict, FieldReference
from ml_collections.config_dict import placeholder

from jax_privacy.settings.flat import flatten
from jax_privacy.settings.suggestions import suggestion

# Where each choice of privacy.solve_for keeps its value.
SOLVED_FIELDS = {
    "noise_multiplier": "privacy.noise_multiplier",
    "steps": "training.steps",
    "batch_size": "training.batch_size",
    "epsilon": "privacy.epsilon",
}

# Where a user adds settings: for the hooks, and for model.function.
OPTIONS = ("options.", "model.options.")

# These change speed, memory, logging or bookkeeping only, so a run may resume with other values.
LAYOUT_AND_LOGGING = (
    "data.report_by",
    "privacy.ledger",
    "privacy.total_epsilon",
    "statement.owner",
    "statement.dataset",
    "statement.purpose",
    "statement.person",
    "training.per_device_batch_size",
    "training.views_per_chunk",
    "training.remat",
    "training.devices",
    "training.memory_limit_gb",
    "training.conv",
    "training.eval_every",
    "training.checkpoint_every",
    "training.checkpoint_minutes",
    "training.keep_every",
)


class _Section(ConfigDict):
    """Takes paths and NumPy's numbers and arrays as the plain values that they stand for."""

    def __setitem__(self, key: str, value: Any) -> None:
        # ml_collections would print the whole section. It has a clear error for a dotted name.
        if self.is_locked and key not in self and "." not in key:
            raise KeyError(f"There is no setting {key}.{suggestion(key, flatten(base_config()))}")
        super().__setitem__(key, plain(value))

    def lock(self) -> "_Section":
        """Options stay open, since their names are the user's own."""
        super().lock()
        if "options" in self:
            self.options.unlock()
        return self


def plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, np.floating):
        return float(str(value))  # So that float32's 0.1 is 0.1, and not 0.10000000149.
    if isinstance(value, np.generic):
        return value.item()
    if type(value) in (tuple, list) or (isinstance(value, np.ndarray) and value.ndim == 1):
        return (list if type(value) is list else tuple)(map(plain, value))
    return value


def base_config() -> ConfigDict:
    """Every setting at its default. The result is locked, so a misspelt name is an error."""
    config = _Section(
        {
            "seed": 0,
            "options": _Section(),
            "data": _Section(
                {
                    "name": "sample",
                    "path": "",
                    "train_split": "train",
                    "eval_split": "auto",
                    "eval_half": 0,
                    "holdout": 0.1,
                    "num_examples": placeholder(int),
                    "image_size": 0,
                    "loaded_size": 0,
                    "channels": 0,
                    "mean": (),
                    "std": (),
                    "classes": (),
                    "public": placeholder(bool),
                    "group_column": "",
                    "group_pattern": "",
                    "shared_images": "",
                    "images_per_group": 8,
                    "path_column": "path",
                    # One name, or several.
                    "label_column": FieldReference("label", field_type=object),
                    "label_separator": "",
                    "split_column": "split",
                    "image_folder": "",
                    "encoding": "",
                    "window": (),
                    "stretch": False,
                    "fit": "crop",
                    "ignore_arrays": (),
                    "report_by": (),
                }
            ),
            "task": _Section(
                {
                    "balance": False,
                    "sensitivity": 0.0,
                    "positive_class": "",
                    "label_smoothing": 0.0,
                    "loss": placeholder(object),
                }
            ),
            "augment": _Section(
                {
                    "multiplicity": 1,
                    "crop_padding": 0,
                    "flip": False,
                    "mixup": 0,
                    "function": placeholder(object),
                }
            ),
            "model": _Section(
                {
                    "name": "wrn",
                    "depth": 16,
                    "width": 4,
                    "group_norm": True,
                    "weight_standardisation": True,
                    "classifier": "linear",
                    "fine_scale": False,
                    "symmetric": False,
                    "feature_statistics": "none",
                    "normalise_features": False,
                    "function": placeholder(object),
                    "options": _Section(),
                    "weights": "",
                    "new_head": False,
                    "trainable": "all",
                    "lora_rank": 0,
                }
            ),
            "privacy": _Section(
                {
                    "mode": "private",
                    "epsilon": 8.0,
                    "delta": placeholder(float),
                    "noise_multiplier": 1.0,
                    "clip_norm": 1.0,
                    "clipping": "flat",
                    "clip_function": placeholder(object),
                    "bands": 1,
                    "solve_for": "noise_multiplier",
                    "accountant": "pld",
                    "seed": placeholder(int),
                    "statistics_noise_multiplier": 0.0,
                    "tan_batch_size": 0,
                    "hide_size": placeholder(bool),
                    "round_noise": placeholder(bool),
                    "ledger": "",
                    "total_epsilon": placeholder(float),
                }
            ),
            "statement": _Section({"owner": "", "dataset": "", "purpose": "", "person": ""}),
            "training": _Section(
                {
                    "batch_size": 4096,
                    "cap_batch_size": False,
                    "steps": 1000,
                    "epochs": 0.0,
                    "head_steps": 0,
                    "batch_schedule": "",
                    "per_device_batch_size": 0,
                    "views_per_chunk": 0,
                    "remat": False,
                    "devices": 0,
                    "memory_limit_gb": 0.0,
                    "precision": "float32",
                    "conv": "auto",
                    "ema_decay": 0.999,
                    "eval_every": 100,
                    "checkpoint_every": 100,
                    "checkpoint_minutes": 10.0,
                    "keep_every": 0,
                }
            ),
            "optimizer": _Section(
                {
                    "name": "sgd",
                    "learning_rate": 2.0,
                    "head_learning_rate": 0.0,
                    "max_noise_step": 0.0,
                    "momentum": 0.0,
                    "nesterov": False,
                    "weight_decay": 0.0,
                    "schedule": "constant",
                    "warmup_steps": 0,
                    "transform": placeholder(object),
                }
            ),
        }
    )
    config.lock()
    return config
