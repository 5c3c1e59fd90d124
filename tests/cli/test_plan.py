import io
import json

import pytest

import jax_privacy
from jax_privacy import cli
from jax_privacy.errors import flag
from jax_privacy.runtime.devices import Devices
from jax_privacy.settings.loading import shipped
from tests.helpers import ROOT, tiny_flags

EPS1 = f"--config={ROOT}/configs/cifar10_wrn_16_4_eps1.py"


def planned(command, *flags):
    outcome = command("plan", "--json", *flags)
    assert outcome.status == 0, outcome.err
    return json.loads(outcome.out)


@pytest.mark.slow
def test_the_headline_config_plans_without_its_data(command):
    found = planned(command, EPS1)
    assert (found["num_examples"], found["batch_size"], found["steps"]) == (50_000, 4096, 875)
    assert found["noise_multiplier"] == pytest.approx(9.89, abs=0.01)
    assert "ε = 1.000 (δ = 1e-05, rdp)" in command("plan", EPS1).out


def test_the_plan_is_solved_after_the_overrides(command):
    loose, tight = (planned(command, EPS1, f"--config.privacy.epsilon={x}") for x in ("2", "0.5"))
    assert 1.98 <= loose["epsilon"] <= 2
    assert 0.495 <= tight["epsilon"] <= 0.5
    assert loose["noise_multiplier"] < 9.89 < tight["noise_multiplier"]


@pytest.mark.parametrize("field", ["steps", "batch_size", "epsilon"])
def test_any_one_field_can_be_solved_for(field, command):
    flags = [f"--config.privacy.solve_for={field}", "--config.privacy.noise_multiplier", "10"]
    expected = {"steps": 895, "batch_size": 4141, "epsilon": 0.988}[field]
    assert planned(command, EPS1, *flags)[field] == pytest.approx(expected, rel=0.003)


@pytest.mark.parametrize("mode", ["none", "clip_only"])
def test_no_noise_is_a_null_epsilon(mode, command):
    found = planned(command, EPS1, f"--config.privacy.mode={mode}")
    assert (found["epsilon"], found["noise_multiplier"]) == (None, 0)


def test_zero_updates_spend_nothing(command):
    assert planned(command, EPS1, "--config.training.steps=0")["epsilon"] == 0


@pytest.mark.slow
def test_warnings(command):
    assert "1/N" in command("plan", EPS1, "--config.privacy.delta=2e-5").err
    assert not command("plan", EPS1).err
    little_noise = ["--config.privacy.solve_for=epsilon", "--config.privacy.noise_multiplier=0.1"]
    outcome = command("plan", EPS1, "--config.privacy.accountant=pld", *little_noise)
    assert "rdp" in outcome.err
    assert "rdp)" in outcome.out


@pytest.mark.slow
@pytest.mark.parametrize("name", shipped("configs"))
def test_every_shipped_config_plans_to_its_budget(name):
    config = jax_privacy.load_config(name)
    if config.data.name == "folder":
        config.data.num_examples = 10_000
    plan = jax_privacy.plan(config)
    if config.privacy.solve_for == "epsilon":
        assert 0 < plan.epsilon < 10
    else:
        assert 0.99 * config.privacy.epsilon <= plan.epsilon <= config.privacy.epsilon


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("privacy.noise_multiplier=nan", "privacy.noise_multiplier is nan"),
        ("privacy.noise_multiplier=inf", "privacy.noise_multiplier is inf"),
        ("privacy.noise_multiplier=-1", "privacy.noise_multiplier is -1"),
        ("privacy.noise_multiplier=0", "clip_only"),
        ("privacy.epsilon=2", "privacy.solve_for"),
        ("privacy.delta=1", "privacy.delta is 1"),
        ("privacy.delta=nan", "privacy.delta is nan"),
        ("privacy.clip_norm=0", "privacy.clip_norm is 0"),
        ("privacy.epsilom=2", "Did you mean privacy.epsilon?"),
        ("steps=2", "Did you mean training.steps?"),
        ("training.batch_size=401", "training.batch_size is 401"),
        ("training.batch_size=0", "training.batch_size is 0"),
        ("training.steps=1.5", "a whole number"),
        ("training.steps=None", "training.steps is None"),
        ("training.devices=9", "training.devices is 9"),
        ("training.ema_decay=1", "training.ema_decay is 1"),
        ("augment.multiplicity=0", "augment.multiplicity is 0"),
        ("augment.crop_padding=17", "augment.crop_padding is 17"),
        ("augment.flip=maybe", "true or false"),
        ("model.depth=17", "6n + 4"),
        ("model.name=vgg", "model.name is 'vgg'"),
        ("model.trainable=nothing", "matches no weight"),
        ("data.holdout=1.5", "data.holdout is 1.5"),
        ("data.name=cifar", "data.name is 'cifar'"),
        ("data.name=folder", "set data.path"),
        ("data.path=images", "'images', which does not exist"),
        ("data.image_size=8", "data.image_size=16"),
        ("data.mean=0.1,0.2", "data.mean is (0.1, 0.2)"),
        ("data.std=(0,)", "data.std is (0,)"),
        ("data.classes=a,b", "outside the classes"),
        ("data.eval_split=dev", "data.eval_split is 'dev'"),
        ("optimizer.learning_rate=nan", "optimizer.learning_rate is nan"),
    ],
)
def test_a_mistake_gets_one_message_before_compiling(flag, words, command, tmp_path, monkeypatch):
    monkeypatch.delattr(Devices, "compile")
    outcome = command("train", *tiny_flags(), f"--config.{flag}")
    assert (outcome.status, outcome.out) == (2, "")
    assert words in outcome.err
    assert "ε =" not in outcome.err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("def get_config(:", "SyntaxError"),
        ("x = 1", "must define get_config()"),
        ("def get_config():\n return 3", "must return the config"),
        (
            "import jax_privacy\ndef get_config():\n jax_privacy.base_config().privacy.epsilom = 1",
            "line 3",
        ),
        ("import ml_collections\nget_config = ml_collections.ConfigDict", "base_config()"),
    ],
)
def test_a_broken_config_file(source, words, command, tmp_path):
    (tmp_path / "mine.py").write_text(source)
    outcome = command("plan", "--config=mine.py")
    assert outcome.status == 2
    assert words in outcome.err


def test_unknown_configs_and_flags(command):
    assert "Did you mean quickstart?" in command("plan", "--config=quikstart").err
    assert command("plan", "--config=quickstart", "--jsn").status == 2
    assert command("train").status == 2
    outcome = command("train", "--config=quickstart", "--epsilon=3")
    assert outcome.status == 2
    assert "Did you mean --config.privacy.epsilon?" in outcome.err


@pytest.mark.slow
def test_output_survives_a_locale_without_greek(monkeypatch):
    monkeypatch.setattr(
        "sys.stdout", output := io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True)
    )
    assert cli.main(["plan", "--config=quickstart"]) == 0
    assert rb"\u03b5 = 7.99" in output.buffer.getvalue()


def test_flags_may_come_from_a_file_and_in_any_of_their_spellings(command, tmp_path):
    (tmp_path / "flags").write_text("# mine\n--config=quickstart\n--config.data.classes=007,b\n")
    more = ["--config.seed", "3", "--noconfig.augment.flip", "--config.task.balance"]
    shown = command("plan", "--flagfile=flags", *more, "--settings").out.splitlines()
    assert {"data.classes = ['007', 'b']", "seed = 3", "augment.flip = False"} <= {*shown}
    assert "task.balance = True" in shown
    for wrong in ("--flagfile=no", "--flagfile=", "--config.options.a b=1", "--config.options.=1"):
        assert command("plan", "--config=quickstart", wrong).status == 2


def test_the_flags_that_a_refusal_offers_may_be_pasted_into_a_flag_file(command, tmp_path):
    offered = f"    {flag('data.label_column', 'Final dx')} {flag('data.split_column', '')}"
    (tmp_path / "flags").write_text(f"{offered}\n--config.data.path=Ann's scans.csv\n")
    shown = command("plan", "--config=quickstart", "--flagfile=flags", "--settings").out
    assert {"data.split_column = ''", 'data.path = "Ann\'s scans.csv"'} <= {*shown.splitlines()}
    assert "data.label_column = 'Final dx'" in shown
