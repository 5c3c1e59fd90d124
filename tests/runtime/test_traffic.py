import pytest

from jax_privacy.runtime import traffic

HLO = """HloModule step

%fused (p: f32[1000]) -> f32[1000] {
  %p = f32[1000]{0} parameter(0)
  ROOT %negate = f32[1000]{0} negate(%p)
}

%body (state: (s32[], bf16[10,10])) -> (s32[], bf16[10,10]) {
  %state = (s32[], bf16[10,10]{1,0}) parameter(0)
  %x = bf16[10,10]{1,0} get-tuple-element(%state), index=1
  %y = bf16[10,10]{1,0} copy(%x)
  ROOT %next = (s32[], bf16[10,10]{1,0}) tuple(%x, %y)
}

ENTRY %main (a: f32[1000], w: pred[7]) -> f32[1000] {
  %a = f32[1000]{0} parameter(0)
  %w = pred[7]{0} parameter(1)
  %view = f32[10,100]{1,0} bitcast(%a)
  %conv = (f32[50]{0}, u8[999]{0}) custom-call(%view, %w), window={size=3x5}, custom_call_target="f"
  %loop = (s32[]) while(%a), condition=%c, body=%body, backend_config={"known_trip_count":{"n":"2"}}
  ROOT %out = f32[1000]{0} fusion(%a), kind=kLoop, calls=%fused
}
"""


@pytest.mark.slow
def test_each_kernel_counts_its_operands_and_results_but_no_scratch():
    copy = traffic.Kernel("copy", 400, 0)
    expected = [traffic.Kernel("f", 4207, 5), copy, copy, traffic.Kernel("fusion", 8000, 0)]
    assert traffic.kernels(HLO) == expected
    assert (traffic.bytes_moved(HLO), traffic.widest_window(HLO)) == (13_007, 5)
