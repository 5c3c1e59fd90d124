import pytest

from jax_privacy.runtime import devices


@pytest.mark.parametrize(("flags", "width"), [("avx2 fma", None), ("avx2 avx512f fma", 512)])
def test_wide_vectors_are_asked_only_of_a_cpu_that_has_them(flags, width, tmp_path, monkeypatch):
    (tmp_path / "cpuinfo").write_text(f"flags\t: {flags}\n")
    monkeypatch.setattr(devices, "_CPU_INFO", tmp_path / "cpuinfo")
    assert devices.cpu_options(None, 1).get("xla_cpu_prefer_vector_width") == width
