from jax_privacy import console


def test_a_log_gets_whole_lines_of_progress_and_no_bar(capsys, monkeypatch):
    monkeypatch.setattr(console, "SECONDS_BETWEEN_LINES", -1)
    assert list(console.counted("ab", 2, "Checking")) == ["a", "b"]
    assert capsys.readouterr().err == "Checking: 0%\nChecking: 50%\n"
