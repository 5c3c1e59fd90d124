import sys

from jax_privacy import load_config


def test_a_config_finds_its_neighbours_from_any_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    start = "from jax_privacy import load_config\ndef get_config():\n    config = load_config"
    (tmp_path / "neighbouring_rules.py").write_text("SEED = 7")
    (tmp_path / "quickstart.py").write_text(
        f"{start}('quickstart')\n    config.privacy.epsilon = 2.5\n    return config"
    )
    (tmp_path / "mine.py").write_text(
        f"from neighbouring_rules import SEED\n{start}('quickstart.py')\n"
        "    config.seed = SEED\n    return config"
    )
    config = load_config(tmp_path / "mine.py")
    assert (config.seed, config.privacy.epsilon) == (7, 2.5)
