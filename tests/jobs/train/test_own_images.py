"""The own_images config from a table to a release, and the settings that it rests on."""

import dataclasses

import haiku as hk
import numpy as np
import pytest
from PIL import Image

import jax_privacy
from jax_privacy import UserError
from jax_privacy.core import statistics
from jax_privacy.jobs import train as running
from jax_privacy.settings import override
from jax_privacy.stages import planning
from tests import backbones, helpers, own


@pytest.mark.slow
def test_a_rare_class_is_found_and_everything_measured_is_paid_for(here):
    rows = []
    for number in range(400):
        is_ill = number % 20 < 2
        helpers.save_image(
            here / f"{number}.png", number, (14, 14), brightness=20 if is_ill else 150
        )
        rows.append(
            (
                f"{number}.png",
                "ill" if is_ill else "well",
                number // 2,
                "<F>" if number % 3 else "M",
            )
        )
    config = jax_privacy.load_config("own_images")
    changes = {"data.group_column": "patient", "data.images_per_group": 2, "data.report_by": "sex"}
    changes |= {
        "data.image_size": 14,
        "data.holdout": 0.3,
        "privacy.epsilon": 8.0,
        "privacy.seed": 0,
    }
    changes |= {"model.weights": backbones.save_dinov2(here / "dino"), "training.eval_every": 0}
    override(config, own.as_table(here, ["patient", "sex"], rows) | changes)
    result, plan = jax_privacy.train(config, "run"), jax_privacy.plan(config)

    assert [each.name for each in plan.others] == [
        "record count",
        statistics.MEANS,
        statistics.COVARIANCE,
        statistics.CLASS_COUNTS,
        statistics.CALIBRATION,
    ]
    assert (
        dataclasses.replace(plan, others=()).epsilon + 0.5 < result["epsilon"] == plan.epsilon <= 8
    )
    assert (result["positive_class"], result["auc"]) == ("ill", 1)
    # The threshold rests on a noisy histogram of only 14 patients with the rare class.
    assert result["sensitivity"] == 1
    assert result["specificity"] > 0.7
    assert result["by"]["sex"].keys() == {"<F>", "M"}
    assert "a weight of at most 1" in (here / "run/release/privacy.md").read_text()
    page = (here / "run/report.html").read_text()
    assert all(
        part in page
        for part in ("<h3>Balanced accuracy", "ROC curve", "Calibration curve", "&lt;F&gt;")
    )

    again = jax_privacy.load_model("run").evaluate(config)
    for name in ("balanced_accuracy", "loss", "calibration_error"):
        assert again[name] == pytest.approx(result[name], abs=1e-4)


@pytest.mark.slow
def test_a_balanced_run_resumes_exactly_and_is_calibrated_only_once(here, monkeypatch):
    for number in range(200):
        helpers.save_image(here / "img/a" / f"more{number}.png", 100 + number, (8, 8))
    config = own.config(
        {"task.balance": True, "privacy.seed": 0, "privacy.statistics_noise_multiplier": 1.0}
    )
    jax_privacy.train(config, "whole")
    helpers.crash_after(3, config, "broken")
    with monkeypatch.context() as patch:
        patch.setattr("jax_privacy.release.contents.write", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            jax_privacy.train(config, "broken")
    monkeypatch.delattr(running.Run, "_calibration")
    jax_privacy.train(config, "broken")
    for name in ("model.json", "model.safetensors"):
        assert (here / "whole/release" / name).read_bytes() == (
            here / "broken/release" / name
        ).read_bytes()
    jax_privacy.train(own.config({"privacy.seed": 0}), "plain")
    assert not np.allclose(
        *(helpers.flat(helpers.weights(here / run)) for run in ("whole", "plain"))
    )


def test_a_model_that_mixes_a_batch_is_calibrated_one_image_at_a_time(here, monkeypatch):
    seen, calibrate = [], running.classes.calibration
    monkeypatch.setattr(
        running.classes,
        "calibration",
        lambda *given: seen.append(given[2](given[0].for_the_owner().train)) or calibrate(*given),
    )
    config = own.config({"task.sensitivity": 0.5, "task.positive_class": "b", "training.steps": 0})
    plain = config.model.function
    config.model.function = lambda x, classes: (
        0 * plain(x, classes) + (len(x) - 1.0) * np.eye(2, dtype="f")[1:]
    )
    jax_privacy.train(config, "run")
    assert set(seen[0].ravel() % 36) == {19}, "the bin of a score of 0"


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"task.sensitivity": 0.8}, "needs two"),
        ({"task.positive_class": "Bag"}, "exactly two"),
        ({"model.name": "scattering", "model.feature_statistics": "whiten"}, "takes only"),
        ({"data.report_by": "sex"}, "only a table has any"),
    ],
)
def test_settings_that_do_not_suit_are_refused_before_training(changes, words, tmp_path):
    with pytest.raises(UserError, match=words):
        jax_privacy.train(helpers.tiny_config(changes), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_users_layer_is_trained_whatever_its_name(here):
    def network(images, classes):
        with hk.name_scope("net"):
            return hk.Linear(classes, name="statistics")(images.reshape(len(images), -1))

    stage = helpers.planned(own.config({"model.function": network}))
    assert stage.recipe.trainable == {"net/statistics/w", "net/statistics/b"}


@pytest.mark.slow
def test_a_run_from_when_a_backbones_statistics_were_ignored_resumes(here, monkeypatch):
    changes = {"model.weights": backbones.save_dinov2(here / "dino"), "model.trainable": "head"}
    changes |= {
        "data.image_size": 14,
        "model.feature_statistics": "mean",
        "training.checkpoint_every": 2,
    }
    config = helpers.tiny_config(changes)
    with monkeypatch.context() as earlier:
        earlier.setattr(planning, "takes_statistics", lambda _: False)
        helpers.crash_after(3, config, "run")
    own.back_to_format_1(here / "run")
    assert jax_privacy.train(config, "run")["other_mechanisms"] == []
    assert not [name for name in helpers.weights(here / "run") if "statistics" in name]


def test_a_model_of_eight_bit_images_takes_deep_ones_with_their_window(here, command):
    jax_privacy.train(helpers.tiny_config({"training.steps": 0}), "run")
    pixels = np.random.default_rng(0).integers(0, 256, (28, 28), np.uint8)
    Image.fromarray(pixels).save("plain.png")
    Image.fromarray(pixels.astype(np.uint16) * 16).save("deep.png")

    def predicted(*words):
        return command("predict", "--model=run", "--probabilities", *words)

    plain, deep = predicted("plain.png"), predicted("deep.png", "--config.data.window=0,4080")
    assert deep.out.replace("deep", "plain") == plain.out != ""
    unscaled = predicted("deep.png")
    assert (unscaled.status, unscaled.out, "data.window" in unscaled.err) == (2, "", True)


def test_a_model_is_loaded_with_its_configs_path(here):
    jax_privacy.train(own.config({"training.steps": 0}), "run")
    assert jax_privacy.load_model("run", "own.py").classes == ("a", "b")


@pytest.mark.slow
def test_a_finished_runs_statement_is_corrected_and_its_report_follows(here, command):
    def train(**given):
        flags = own.flags({f"statement.{name}": text for name, text in given.items()})
        assert command("train", *flags, "--workdir=run").status == 0
        assert command("verify", "run").status == 0
        stated = helpers.read_json(here / "run/release/privacy.json")
        return stated, (here / "run/report.html").read_text()

    first, old_page = train(owner="St Anne's", purpose="</section> \\1")
    second, page = train(purpose="<b>Triage</b>")
    assert second["particulars"] == {**first["particulars"], "purpose": "<b>Triage</b>"}
    assert second["weights_sha256"] == first["weights_sha256"]
    assert page == old_page.replace(first["statement_sha256"], second["statement_sha256"]).replace(
        "&lt;/section&gt; \\1", "&lt;b&gt;Triage&lt;/b&gt;"
    )
    assert train() == (second, page)
