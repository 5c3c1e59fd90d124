"""A wrong name, or one from DeepMind's jax_privacy or Opacus, gets the right name or none."""

import re

import pytest

from jax_privacy.settings.base import base_config
from jax_privacy.settings.flat import flatten
from jax_privacy.settings.other_names import OTHER_NAMES
from tests.helpers import ROOT

THEIRS = "--config.experiment_kwargs.config"


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--config.optimizer.lr=1", "Did you mean optimizer.learning_rate?"),
        ("--config.training.label_smoothing=0.1", "Did you mean task.label_smoothing?"),
        ("--config.privacy.epsilom=1", "Did you mean privacy.epsilon?"),
        (f"{THEIRS}.training.dp.stop_training_at_epsilon=2", "Did you mean privacy.epsilon?"),
        (f"{THEIRS}.data.augmult=16", "Did you mean augment.multiplicity?"),
        ("--jaxline_mode=train_eval_multithreaded", "docs/migrating.md"),
        ("--max-grad-norm=1", "Did you mean --config.privacy.clip_norm?"),
        ("--config.checkpoint_dir=x", "--workdir"),
    ],
)
def test_a_flag_gets_our_equivalent(flag, words, command):
    outcome = command("train", "--config=quickstart", flag)
    assert (outcome.status, words in outcome.err) == (2, True), outcome.err


def test_a_name_like_none_gets_no_guess(command):
    assert (
        "Did you mean" not in command("plan", "--config=quickstart", "--config.training.zq=1").err
    )


def test_a_wrong_name_in_a_config_file_is_named_with_its_line(command, tmp_path):
    lines = ["from jax_privacy import base_config", "def get_config():"]
    lines += ["    config = base_config()", "    config.optimizer.lr = 1"]
    (tmp_path / "mine.py").write_text("\n".join(lines))
    said = command("plan", "--config=mine.py").err
    assert "line 4: There is no setting optimizer.lr. Did you mean optimizer.learning_rate?" in said
    assert "0x" not in said


def test_their_config_file_gets_ours(command, tmp_path):
    (tmp_path / "cifar10_wrn_16_4_eps1.py").write_text("from jaxline import base_config\n")
    said = command("train", "--config=./cifar10_wrn_16_4_eps1.py").err
    assert "Ours for that run is --config=cifar10_wrn_16_4_eps1" in said


def test_the_guide_translates_every_name_that_a_message_does():
    rows = dict(
        re.findall(r"^\| `([a-z_.]+)` \|(.*)", (ROOT / "docs/migrating.md").read_text(), re.M)
    )
    assert OTHER_NAMES.keys() <= rows.keys() <= flatten(base_config()).keys()
    for ours, theirs in OTHER_NAMES.items():
        assert any(name in rows[ours] for name in theirs), ours


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("cifar10_wrn_16_4_eps1", "flip"),
        ("cifar10_wrn_28_10_finetune", "head"),
        ("imagenet_nf_resnet_50_eps8", "87.5%"),
        ("cifar10_scattering_linear", "variances"),
        ("cifar10_scattering_cnn", "variances"),
    ],
)
def test_a_papers_config_says_where_it_differs_from_the_paper(name, words):
    header = (ROOT / "configs" / f"{name}.py").read_text().split('"""')[1]
    assert words in header.partition("Differs:")[2]


def test_a_guess_in_python_gets_the_settings_name_in_one_line():
    with pytest.raises(AttributeError) as raised:
        base_config().epsilon = 2
    assert str(raised.value) == repr("There is no setting epsilon. Did you mean privacy.epsilon?")
