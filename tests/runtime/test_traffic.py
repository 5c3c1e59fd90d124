import pytest

from jax_privacy.runtime import cards, traffic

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


def library_call(target, result, first, second, attributes, scratch=0):
    (kernel,) = traffic.kernels(f"""HloModule step

ENTRY %main () -> f32[] {{
  %a = {first} parameter(0)
  %b = {second} parameter(1)
  %c = ({result}, u8[{scratch}]) custom-call(%a, %b), custom_call_target="{target}", {attributes}
}}
""")
    return kernel


def filter_gradient(inputs, outputs, side=32, scratch=0):
    """For 128 records of 16 views."""
    x, dy = (f"bf16[16,{side},{side},{128 * count}]" for count in (inputs, outputs))
    dw = f"bf16[{128 * outputs},3,3,{inputs}]"
    attributes = "dim_labels=b01f_o01i->b01f, feature_group_count=128"
    return library_call("__cudnn$convBackwardFilter", dw, x, dy, attributes, scratch)


def test_the_three_passes_of_a_layer_and_a_product_count_their_multiplications():
    x, y, w = "bf16[16,32,32,128,16]", "bf16[16,32,32,128,64]", "bf16[64,3,3,1,16]"
    axes = "dim_labels=b012f_o012i->b012f"
    passes = [
        library_call("__cudnn$convBiasActivationForward", y, x, w, axes),
        library_call("__cudnn$convBackwardInput", x, y, w, axes),
        filter_gradient(16, 64),
    ]
    assert {(x.multiplications, x.bits) for x in passes} == {(2048 * 32 * 32 * 9 * 16 * 64, 16)}
    assert [x.group_channels for x in passes] == [0, 0, 64]
    summed = '"lhs_contracting_dimensions":["2"]'
    product = library_call("__cublas$lt$matmul", "f32[2,3,5]", "f32[2,3,7]", "f32[2,7,5]", summed)
    assert (product.multiplications, product.bits) == (2 * 3 * 5 * 7, 32)


@pytest.mark.parametrize(
    ("inputs", "outputs", "side", "megabytes"),
    [(64, 64, 32, 0), (16, 64, 32, 265), (80, 80, 32, 1060), (128, 64, 16, 164), (256, 256, 8, 8)],
)
def test_scratch_is_what_cudnn_9_19_asks_for_on_an_h100(inputs, outputs, side, megabytes):
    assert filter_gradient(inputs, outputs, side).likely_scratch >> 20 == megabytes
    assert filter_gradient(inputs, outputs, side, scratch=512).likely_scratch == 0


def test_a_kernel_takes_the_longer_of_its_traffic_and_its_arithmetic():
    card = cards.CARDS["h100"]
    assert card.least_seconds(traffic.Kernel("f", 3_352_320_000_000, 3, 10**12, 16)) == 1
    # NVIDIA gives 989 TFLOP/s at 1.83 GHz, and half of that in TF32.
    work = round(989.4e12 / 2 * 1.98 / 1.83)
    for bits, seconds in ((16, 1), (32, 2)):
        found = card.least_seconds(traffic.Kernel("f", 1, 3, work, bits))
        assert found == pytest.approx(seconds, rel=1e-3)


def test_each_kernel_counts_its_operands_and_results_but_no_scratch():
    copy = traffic.Kernel("copy", 400, 0)
    expected = [traffic.Kernel("f", 4207, 5), copy, copy, traffic.Kernel("fusion", 8000, 0)]
    assert traffic.kernels(HLO) == expected
    assert (traffic.bytes_moved(HLO), traffic.widest_window(HLO)) == (13_007, 5)
