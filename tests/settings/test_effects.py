"""A setting that a flag or a sweep changes must change the run."""

import pytest

import jax_privacy
from jax_privacy.settings import effects
from jax_privacy.settings.flat import storable
from jax_privacy.settings.loading import shipped
from jax_privacy.settings.schema import SETTINGS
from tests import helpers, own


def with_a_transform(here, code):
    line = f"    import optax\n    config.optimizer.transform = {code}\n    return config"
    (here / "own.py").write_text(own.CONFIG.replace("    return config", line))


@pytest.mark.parametrize(
    "flags",
    [
        {"model.name": "cnn", "model.width": 2},
        {"model.name": "cnn", "model.feature_statistics": "mean"},
        {"privacy.mode": "none", "privacy.clip_norm": 3},
        {"privacy.clipping": "automatic", "privacy.clip_norm": 3},
        {"privacy.mode": "clip_only", "privacy.epsilon": 3},
        {"augment.flip": False, "augment.multiplicity": 8},
        {"model.new_head": True},
    ],
    ids=str,
)
@pytest.mark.parametrize("verb", ["plan", "check", "train", "audit"])
def test_an_idle_flag_is_refused_by_name(flags, verb, command):
    outcome = command(verb, "--config=quickstart", *(f"--config.{k}={x}" for k, x in flags.items()))
    assert (outcome.status, f"{list(flags)[-1]} has no effect" in outcome.err) == (2, True)


@pytest.mark.parametrize(
    ("code", "status"),
    [("optax.sgd(0.1)", 2), ("lambda plan: optax.sgd(0.1)", 2), ("optax.adam", 0)],
)
@pytest.mark.parametrize("words", [["--dry_run"], ["--dry_run", "--select=accuracy"]])
def test_a_sweep_over_a_rate_needs_an_optimiser_that_takes_it(code, status, words, here, sweep):
    with_a_transform(here, code)
    outcome = sweep([{"optimizer.learning_rate": x} for x in (0.1, 2.0)], *words)
    assert (outcome.status, "learning_rate has no effect" in outcome.err) == (status, bool(status))


def test_a_flag_may_be_idle_in_a_baseline_unless_it_is_all_that_parts_two_rows(sweep):
    baseline, flag = {"privacy.mode": "none"}, "--config.privacy.clip_norm=3"
    assert sweep([{}, baseline], flag, "--dry_run").status == 0
    twins = [{**baseline, "privacy.clip_norm": each} for each in (2.0, 3.0)]
    assert "clip_norm has no effect" in sweep([{}, *twins], "--dry_run").err


@pytest.mark.slow
def test_a_run_that_began_with_an_idle_setting_still_resumes(here, command):
    helpers.crash_after(2, own.config({"model.width": 2}), here / "run")
    assert command("train", *own.flags({"model.width": 2}), "--workdir=run").status == 0


def test_each_condition_can_be_asked_of_every_shipped_config():
    idle = [effects.idle(jax_privacy.load_config(name)) for name in shipped("configs")]
    assert {"model.depth", "model.name"} <= set().union(*idle) <= SETTINGS.keys()
    config = jax_privacy.load_config("own_images")
    assert effects.doubts(storable(config), config) == ()
