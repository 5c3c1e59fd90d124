"""What DeepMind's jax_privacy and Opacus call our settings. docs/migrating.md lists the same."""

GUIDE = "docs/migrating.md"
# Each of ours, and how their names for it end.
OTHER_NAMES = {
    "training.steps": ("num_updates",),
    "training.epochs": ("epochs",),
    "training.batch_size": ("batch_size.init_value", "batch_size.total", "expected_batch_size"),
    "training.per_device_batch_size": ("per_device_per_step", "max_physical_batch_size"),
    "training.batch_schedule": ("scale_schedule",),
    "training.ema_decay": ("ema.coefficient", "ema.decay"),
    "privacy.epsilon": ("stop_training_at_epsilon", "auto_tune_target_epsilon", "target_epsilon"),
    "privacy.delta": ("dp.delta", "target_delta"),
    "privacy.noise_multiplier": ("std_relative", "noise_multiplier"),
    "privacy.clip_norm": ("clipping_norm", "max_grad_norm"),
    "privacy.clip_quantile": ("target_unclipped_quantile",),
    "privacy.solve_for": ("auto_tune", "auto_tune_field"),
    "optimizer.learning_rate": ("lr", "lr.init_value", "lr.kwargs.value"),
    "optimizer.name": ("optimizer.name",),
    "optimizer.weight_decay": ("weight_decay",),
    "model.name": ("model_type",),
    "model.depth": ("depth",),
    "model.width": ("width",),
    "model.trainable": ("train_only_layer",),
    "model.weights": ("restore.path", "model.path"),
    "data.name": ("data.dataset",),
    "augment.multiplicity": ("augmult",),
    "augment.flip": ("random_flip",),
    "augment.crop_padding": ("random_crop",),
    "seed": ("random_seed",),
}
_THEIR_PACKAGES = ("jaxline", "jax_privacy.src", "jax_privacy.experiments")


def ours_for(name: str) -> str | None:
    ending = "." + name.replace("-", "_")
    found = (
        k for k, theirs in OTHER_NAMES.items() if any(ending.endswith(f".{x}") for x in theirs)
    )
    return next(found, None)


def about_flag(flag: str) -> str:
    """A sentence on one of their flags that is not a setting here, or nothing."""
    if flag.startswith("--jaxline_"):
        return (
            " That is a flag of DeepMind's jax_privacy. Here `train` also evaluates, and "
            f"`evaluate` scores a finished model, so leave it out; see {GUIDE}."
        )
    return ""


def about_setting(name: str) -> str:
    if name == "checkpoint_dir":
        return " Give the run's folder as --workdir."
    if "experiment_kwargs" in name:
        return f" That is a name of DeepMind's jax_privacy; see {GUIDE}."
    return ""


def is_their_config(source: str) -> bool:
    imports = (f"{word} {package}" for word in ("from", "import") for package in _THEIR_PACKAGES)
    return "experiment_kwargs" in source or any(each in source for each in imports)
