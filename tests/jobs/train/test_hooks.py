"""A user's loss, views and clipping rule: they are used, and whatever they return is bounded."""

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jax_privacy
from jax_privacy import UserError
from jax_privacy.data.augment import self_mixup
from jax_privacy.stages import hook_trials
from tests import helpers, own

IMAGES = np.random.default_rng(0).integers(0, 256, (4, 8, 8), np.uint8)


def from_zero(images, classes):
    return hk.Linear(classes, w_init=jnp.zeros)(images.reshape(len(images), -1))


def summed(folder, changes, count=4):
    """The sum of the first `count` images' gradients, read back from one update without noise."""
    config = jax_privacy.base_config()
    config.model.function, config.privacy.mode = from_zero, "clip_only"
    config.data.update(classes=("0", "1"), num_examples=4, eval_split="none", holdout=0.0)
    config.training.update(batch_size=4, steps=1, ema_decay=0.0, devices=1, per_device_batch_size=8)
    config.optimizer.learning_rate, config.privacy.seed = 4.0, 0
    jax_privacy.settings.override(config, changes)
    data = {"train": {"images": IMAGES[:count], "labels": np.arange(count) % 2}}
    folder = folder / str(len(list(folder.iterdir())))
    jax_privacy.train(config, folder, data)
    return -helpers.flat(helpers.weights(folder))


def hook(setting, change):
    return {
        "task.loss": lambda logits, targets: change(optax.softmax_cross_entropy(logits, targets)),
        "augment.function": lambda views, key: change(views),
        "privacy.clip_function": lambda gradient: jax.tree.map(change, gradient),
        "training.record_gradient": lambda gradient_at, weights: jax.tree.map(
            change, gradient_at(weights)
        ),
    }[setting]


SETTINGS = ["task.loss", "augment.function", "privacy.clip_function", "training.record_gradient"]


@pytest.mark.slow
@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize(("factor", "moved"), [(1e6, 1), (np.nan, 0), (np.inf, 0)])
def test_a_hostile_hook_lets_one_record_move_the_sum_by_at_most_one(
    setting, factor, moved, tmp_path, monkeypatch
):
    # A hook can behave when it is tried, and not on one real record.
    monkeypatch.setattr(hook_trials, "mistakes", lambda *_: ())
    changes = {setting: hook(setting, lambda x: factor * x)}
    difference = summed(tmp_path, changes) - summed(tmp_path, changes, 3)
    assert np.linalg.norm(difference) == pytest.approx(moved, abs=1e-5)


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda x: x[None], "returned the shape"),
        (lambda x: x.sum(), "returned the shape"),
        (lambda x: x * 1j, "real numbers"),
        (lambda x: "text", "returned a str"),
        (lambda x: 1 / 0, "failed: ZeroDivisionError"),
    ],
)
def test_a_hook_of_the_wrong_shape_is_refused_before_the_run_starts(
    setting, change, words, tmp_path
):
    with pytest.raises(UserError, match=f"{setting} .*{words}"):
        summed(tmp_path, {setting: hook(setting, change)})
    assert not list(tmp_path.rglob("secret"))


@pytest.mark.slow
@pytest.mark.parametrize("setting", SETTINGS)
def test_a_hook_is_what_is_trained_with(setting, tmp_path):
    # The biases, which come first, do not follow the views.
    negated = summed(tmp_path, {setting: hook(setting, lambda x: -x)})
    np.testing.assert_allclose(negated[2:], -summed(tmp_path, {})[2:], atol=1e-6)


@pytest.mark.slow
def test_label_smoothing_softens_the_targets(tmp_path):
    unclipped = {"privacy.clip_norm": 1e3}
    smoothed = summed(tmp_path, {**unclipped, "task.label_smoothing": 0.25})
    np.testing.assert_allclose(smoothed, 0.75 * summed(tmp_path, unclipped), atol=1e-8)


def test_self_mixup_adds_mixtures_of_two_different_views():
    views = np.asarray(self_mixup(jnp.eye(3), jax.random.key(0), 3000))
    assert np.array_equal(views[:3], np.eye(3))
    np.testing.assert_allclose(views.sum(axis=1), 1, atol=1e-6)
    assert views.min(axis=1).max() == 0
    # Under Beta(0.2, 0.2), λ is between 0.1 and 0.9 with probability 0.327.
    assert (views[3:].max(axis=1) < 0.9).mean() == pytest.approx(0.327, abs=0.03)


def mixing(images, classes):
    return from_zero(0.7 * images + 0.3 * jnp.roll(images, 1, 0), classes)


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        {"model.function": mixing},
        {"augment.mixup": 3},
        {"augment.function": lambda views, key: views * jax.random.normal(key, views.shape)},
        {"task.loss": lambda logits, targets: (logits - targets).prod(0).sum() + logits[:, 0]},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_the_layout_never_changes_what_mixed_views_give(changes, tmp_path, capsys):
    views = {**changes, "augment.multiplicity": 4, "augment.crop_padding": 2}
    layout = {"training.views_per_chunk": 3, "training.per_device_batch_size": 1}
    whole = summed(tmp_path, views)
    np.testing.assert_allclose(whole, summed(tmp_path, views | layout), atol=1e-5)
    assert np.linalg.norm(whole) > 0.1
    assert ("the mixing does nothing" in capsys.readouterr().err) == ("model.function" in changes)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setting", "code"),
    [
        ("task.loss", "lambda logits, targets: -(logits * targets).sum(1) * gain()"),
        ("augment.function", "lambda views, key: views * gain()"),
        ("privacy.clip_function", "lambda found: {k: x * gain() for k, x in found.items()}"),
    ],
)
def test_editing_a_hook_or_what_it_reads_refuses_a_resume(setting, code, here):
    source = own.CONFIG.replace(
        "    return config", f"    config.{setting} = {code}\n    return config"
    )
    source += "def gain():\n    return float(open('gain').read())\n"

    def config(source, gain):
        (here / "own.py").write_text(source)
        (here / "gain").write_text(gain)
        return own.config()

    helpers.crash_after(3, config(source, "2"), here / "run")
    for edited in ((source.replace("* gain()", "/ gain()"), "2"), (source, "3")):
        with pytest.raises(UserError, match=setting):
            jax_privacy.train(config(*edited), here / "run")
    assert jax_privacy.train(config(source, "2"), here / "run")["steps"] == 4


def with_options(here, *lines):
    source = own.CONFIG.replace(
        "    return config", "\n".join(f"    {x}" for x in (*lines, "return config"))
    )
    (here / "own.py").write_text(source)


SCALED = (
    "config.privacy.clip_function = lambda found, gain: {k: gain * x for k, x in found.items()}"
)


@pytest.mark.slow
def test_a_hooks_option_is_swept(here, sweep):
    with_options(here, SCALED, "config.options.gain = 1.0")
    cells = [{"options.gain": gain, "privacy.mode": "clip_only"} for gain in (0.0, 1.0)]
    assert sweep(cells, "--x=options.gain").status == 0
    moved = {
        helpers.read_json(run / "config.json")["options"]["gain"]: helpers.weights(run)[
            "net/linear/b"
        ].any()
        for run in here.glob("sweep/runs/*")
    }
    assert moved == {0.0: False, 1.0: True}


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ([SCALED], "a function of (gradient), and then"),
        ([SCALED, "config.options.update(gain=1.0, gian=2.0)"], "options.gian is set, but no hook"),
        (["config.task.loss = lambda logits: logits"], "a function of (logits, targets)"),
    ],
)
def test_plan_refuses_a_hook_that_could_not_be_called(lines, words, here, command):
    with_options(here, *lines)
    outcome = command("plan", "--config=own.py")
    assert (outcome.status, words in outcome.err) == (2, True)


@pytest.mark.slow
@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize(
    ("change", "reasons"),
    [
        (jnp.tanh, []),
        (lambda x: jnp.sqrt(-jnp.abs(x)), ["gives NaN"]),
        (lambda x: x * np.random.default_rng().random(), ["could resume"]),
    ],
    ids=["sound", "NaN", "NumPy's randomness"],
)
def test_a_hooks_quiet_mistakes_are_refused(setting, change, reasons, here):
    said = " ".join(helpers.network(own.config({setting: hook(setting, change)})).doubts)
    assert [each for each in ("gives NaN", "could resume") if each in said] == reasons


@pytest.mark.parametrize("mistake", ["logits[:, 0] if logits[0, 0] else 0", "np.asarray(logits)"])
def test_a_hook_that_cannot_be_traced_is_told_its_line(mistake, here, command):
    with_options(here, "import numpy as np", f"config.task.loss = lambda logits, _: {mistake}")
    line = len((here / "own.py").read_text().splitlines()) - 1
    assert command("train", "--config=own.py").err.endswith(f"an if.\n  own.py, line {line}\n")


@pytest.mark.slow
def test_hooks_are_shown_the_step_the_weights_and_the_optimisers_state(tmp_path):
    def clip_function(gradient, step, weights, optimizer_state):
        last = optimizer_state[0].trace
        return {
            k: 0 * x + 1e-3 * (1 + step) + weights[k] + 10 * last[k] for k, x in gradient.items()
        }

    changes = {
        "privacy.clip_function": clip_function,
        "optimizer.transform": optax.sgd(1.0, momentum=0.0),
        "training.steps": 2,
    }
    np.testing.assert_allclose(summed(tmp_path, changes), 1e-3 + (2e-3 - 1e-3 + 1e-2), rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("setting", SETTINGS)
def test_what_a_hook_is_shown_does_not_depend_on_the_batch(setting, tmp_path):
    """One record, whose result follows all that it can see, adds the same among any others."""

    def shown(*arguments, step, weights, optimizer_state):
        everything = sum(x.sum() for x in jax.tree.leaves((step, weights, optimizer_state)))
        own = hook(setting, lambda x: x * (2 + everything))
        return own(*arguments, *[weights] * (setting == "training.record_gradient"))

    def one(a, step, weights, optimizer_state):
        return shown(a, step=step, weights=weights, optimizer_state=optimizer_state)

    def two(a, b, step, weights, optimizer_state):
        return shown(a, b, step=step, weights=weights, optimizer_state=optimizer_state)

    changes = {setting: two if setting in SETTINGS[:2] else one, "optimizer.name": "sgd"}
    expected = summed(tmp_path, {setting: hook(setting, lambda x: 2 * x)})
    np.testing.assert_allclose(summed(tmp_path, changes), expected, atol=1e-6)


@pytest.mark.parametrize("name", ["total", "batch", "noise", "secret", "state", "plan"])
def test_a_hook_can_ask_for_nothing_else(name, tmp_path):
    with pytest.raises(UserError, match="any of step, weights, optimizer_state"):
        summed(tmp_path, {"privacy.clip_function": eval(f"lambda gradient, {name}: gradient")})


def test_an_option_or_a_default_with_such_a_name_stays_the_users(here):
    config = own.config(
        {"task.loss": lambda logits, _, weights, step=7: weights * step * logits[:, 0]}
    )
    config.options.weights = 2
    assert helpers.network(config).hooks.loss(np.ones((1, 2)), None).tolist() == [14]


def test_gradient_at_inside_a_loop_is_refused(tmp_path):
    def looping(gradient_at, weights):
        return jax.lax.fori_loop(0, 2, lambda _, at: gradient_at(at), weights)

    with pytest.raises(UserError, match="Call gradient_at directly"):
        summed(tmp_path, {"training.record_gradient": looping})


def test_an_optimiser_is_given_the_plan_that_was_solved_and_its_options(here):
    seen = []

    def make(plan, learning_rate, gain):
        seen.append((plan, learning_rate, gain))
        return optax.sgd(gain * learning_rate)

    solved = {"privacy.solve_for": "noise_multiplier", "privacy.epsilon": 1.0}
    config = own.config({**solved, "optimizer.transform": make, "optimizer.learning_rate": 0.25})
    config.options.gain = 3
    stage = helpers.planned(config)
    assert (stage.recipe.plan, 0.25, 3) == seen[-1]
    with pytest.raises(UserError, match="not an Optax optimiser"):
        _ = helpers.planned(own.config({"optimizer.transform": lambda: None})).recipe
