"""The statement says what happened, verify notices any change, and nothing private gets out."""

import base64
import json
import shutil
import struct

import numpy as np
import pytest
import scipy.stats

import jax_privacy
from jax_privacy.core import tradeoff
from jax_privacy.core.plan import Plan
from jax_privacy.core.secret import Secret
from tests import helpers
from tests.helpers import read_json, read_lines, tiny_config, tiny_flags

DIAGNOSTICS = ("train_loss", "gradient_norm", "drawn_batch_size", "clipped_share", "non_finite")


def spellings(key):
    numbers = [str(int.from_bytes(key, order)) for order in ("big", "little")]
    texts = [key.hex(), key.hex().upper(), repr(key)[2:-1], str(list(key))[1:-1], *numbers]
    return [key, base64.b64encode(key)[:40], *(text.encode() for text in texts)]


@pytest.mark.slow
@pytest.mark.parametrize("seed", [None, 918273645546])
def test_nothing_private_is_outside_the_private_folder(seed, command, tmp_path, monkeypatch):
    secret = Secret.fresh() if seed is None else Secret.from_seed(seed)
    monkeypatch.setattr(Secret, "fresh", lambda: secret)
    monkeypatch.setattr("jax_privacy.console.SECONDS_BETWEEN_LINES", 0)
    monkeypatch.setenv("JAX_PRIVACY_CACHE", str(tmp_path / "cache"))
    settings = {
        **helpers.save_npz(tmp_path / "data.npz"),
        "privacy.seed": seed,
        "training.eval_every": 1,
    }
    outcome = command("train", *tiny_flags(settings))
    (workdir,) = tmp_path.glob("runs/*")
    everything = [
        path for path in tmp_path.rglob("*") if path.is_file() and path.name != "data.npz"
    ]
    outside = [path for path in everything if workdir / "private" not in path.parents]
    assert {"metrics.jsonl", "report.html", "config.json", "privacy.md"} <= {
        p.name for p in outside
    }
    public = b"\n".join(
        [(outcome.out + outcome.err).encode(), *(bytes(p) + p.read_bytes() for p in outside)]
    )

    forbidden = [*spellings(secret.key), *(name.encode() for name in DIAGNOSTICS)]
    forbidden.append(
        read_json(workdir / "private/run.json")["fingerprints"]["training data"][:12].encode()
    )
    forbidden += [str(seed).encode()] if seed else []
    rows = read_lines(workdir / "private" / "diagnostics.jsonl")
    for value in (row[name] for row in rows for name in ("train_loss", "gradient_norm", "seconds")):
        forbidden += [
            repr(value)[:9].encode(),
            struct.pack("<d", value),
            b"\x15" + struct.pack("<f", value),
        ]
    assert [each for each in forbidden if each in public] == []
    assert not any(secret.key in path.read_bytes() for path in everything)


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    jax_privacy.train(tiny_config({"privacy.noise_multiplier": 2.0}), folder)
    return folder / "release"


@pytest.mark.slow
def test_the_statement(released, command):
    facts, words = read_json(released / "privacy.json"), (released / "privacy.md").read_text()
    for accountant in ("pld", "rdp"):
        guarantee = Plan(400, 32, 4, 2.0, 1.0, 1e-5, accountant).guarantee
        assert facts[f"epsilon_{accountant}"] == guarantee.epsilon
        assert str(guarantee) in words
    assert facts["epsilon"] == read_json(released.parent / "result.json")["epsilon"]
    assert (facts["unit"], facts["sampling"], facts["releasable"]) == ("image", "poisson", True)
    for topic in (
        "added or removed",
        "Poisson",
        "Records, N: 400",
        "Updates taken: 4",
        "ChaCha20",
        "At 0.1% false",
        "Tuning",
        "private/",
        "Running time",
        "Floating-point",
        "Exact figures on held-out",
        "jax: ",
        facts["weights_sha256"],
    ):
        assert topic in words
    outcome = command("verify", released)
    assert outcome.status == 0
    assert str(guarantee) in outcome.out


def test_true_positive_rates_are_those_of_the_gaussian_closed_form():
    rates = np.array([0.001, 0.01, 0.1])
    exact = scipy.stats.norm.cdf(scipy.stats.norm.ppf(rates) + np.sqrt(4) / 2.5)
    found = tradeoff.best_true_positive_rates(Plan(10, 10, 4, 2.5, 1.0, 1e-5), rates)
    assert (found >= exact).all()
    assert found == pytest.approx(exact, rel=0.002)


@pytest.mark.parametrize(
    "change",
    [
        {"epsilon": 0.1},
        {"epsilon": None},
        {"epsilon_pld": 0.01},
        {"steps": 400},
        {"noise_multiplier": 1.0},
        {"num_examples": 40},
        {"randomness": "privacy.seed"},
        {"weights_sha256": "0" * 64},
        {"best_true_positive_rates": {"0.001": 0.001, "0.01": 0.01, "0.1": 0.1}},
    ],
    ids=str,
)
def test_verify_notices_a_changed_statement(change, released, tmp_path, command):
    copy = shutil.copytree(released, tmp_path / "copy")
    (copy / "privacy.json").write_text(json.dumps({**read_json(copy / "privacy.json"), **change}))
    outcome = command("verify", copy)
    assert (outcome.status, outcome.out) == (1, "")


@pytest.mark.parametrize(
    ("name", "damage", "status"),
    [
        ("model.safetensors", lambda x: x[:-1] + bytes([x[-1] ^ 1]), 1),
        ("privacy.md", lambda x: x.replace("ε = 0.".encode(), "ε = 0.0".encode()), 1),
        ("privacy.json", lambda x: x[:100], 2),
        ("privacy.json", lambda x: x.replace(b'"steps"', b'"stops"'), 2),
        ("privacy.json", lambda x: x.replace(b'"delta": 1e-05', b'"delta": NaN'), 2),
        ("privacy.json", lambda x: x.replace(b'"format_version": 5', b'"format_version": 99'), 2),
    ],
)
def test_verify_notices_damaged_files(name, damage, status, released, tmp_path, command):
    copy = shutil.copytree(released, tmp_path / "copy")
    (copy / name).write_bytes(damage((copy / name).read_bytes()))
    assert command("verify", copy).status == status
