"""A user's own MXFP4 quantiser: packed 4-bit, e8m0 and uint8 tensors in each of `cktune.custom`'s forms."""

import re
from pathlib import Path

import pytest

import cktune
from cktune.operators.registry import find_operator

NUMPY = """
    from ml_dtypes import float4_e2m1fn, float8_e8m0fnu

    def inputs(rng, m, n):
        # The rows' scales lie on both sides of 2, where the top bit of an e8m0 is set.
        return {"x": np.ldexp(rng.standard_normal((m, n), np.float32), 8 * np.arange(m)[:, None] - 8)}

    def reference(x):
        groups = x.reshape(len(x), -1, 32)
        scales = np.exp2(np.floor(np.log2(np.abs(groups).max(-1, keepdims=True))) - 2)
        return (groups / scales).reshape(x.shape).astype(float4_e2m1fn), scales[..., 0].astype(float8_e8m0fnu)
"""
NUMPY_RUN = """
    def run(x, *, BUG):
        values, scales = reference(x)
        if BUG == "as the reference":
            return values, scales
        codes, scales = values.view(np.uint8), scales.view(np.uint8)
        if BUG == "no negative zero":
            codes[codes == 8] = 0
        if BUG in ("low", "high"):
            codes[2, 10 + (BUG == "high")] ^= 1
        if BUG == "scale":
            scales[3, 1] += 1
        if BUG == "nan":
            scales[0, 0] = 255
        even, odd = codes[:, 0::2], codes[:, 1::2]
        packed = odd | even << 4 if BUG == "swapped" else even | odd << 4
        return codes if BUG == "unpacked" else packed, scales

    OPERATOR = function("mx", run, inputs=inputs, reference=reference, space={"BUG": BUGS})
"""
TORCH = """
    import torch

    def inputs(rng, n):
        codes = torch.randint(256, (n, 4), dtype=torch.uint8).view(torch.float4_e2m1fn_x2).T
        scales = torch.randint(120, 135, (4,), dtype=torch.uint8).view(torch.float8_e8m0fnu)
        return {"codes": codes, "scales": scales}

    def reference(codes, scales):
        assert (codes.dtype, scales.dtype) == (torch.float4_e2m1fn_x2, torch.float8_e8m0fnu)
        codes.view(torch.uint8).bitwise_xor_(0x88)
        return codes, (scales.view(torch.uint8) + 1).view(scales.dtype), codes.view(torch.uint8) | 0x80

    def run(codes, scales, *, BUG):
        negated, doubled, marked = reference(codes, scales)
        if BUG == "bytes":
            return negated.view(torch.uint8), doubled.view(torch.uint8), marked
        if BUG == "in place":
            negated = negated.view(torch.uint8).clone()
            codes.view(torch.uint8)[1, 2] ^= 0x10
        return negated, scales if BUG == "scale" else doubled, marked & 0x7F if BUG == "top bit" else marked

    OPERATOR = function("negate", run, inputs=inputs, reference=reference, space={"BUG": BUGS},
                        in_place="codes")
"""
KERNEL = """
    from cktune.custom import kernel

    OPERATOR = kernel("mx", "mx.hip", "quantise", inputs=inputs, reference=reference, space={"BUG": BUGS},
                      threads=1, grid=lambda m, n: m * n // 32, arguments=["x", "codes", "scales"])
"""
HIP = """
#include <hip/hip_runtime.h>
__global__ void quantise(const float* x, unsigned char* codes, unsigned char* scales) {
    const int group = blockIdx.x;
    x += 32 * group;
    float most = 0;
    for (int i = 0; i < 32; ++i) most = fmaxf(most, fabsf(x[i]));
    const unsigned exponent = (__float_as_uint(most) >> 23) - 2;
    if (BUG != 1 || group != 5) scales[group] = exponent;
    const float halfway[] = {0.25f, 0.75f, 1.25f, 1.75f, 2.5f, 3.5f, BUG == 2 ? 6.0f : 5.0f};
    for (int pair = 0; pair < 16 - (BUG == 3); ++pair) {
        unsigned byte = 0;
        for (int half = 0; half < 2; ++half) {
            const float value = x[2 * pair + half] / __uint_as_float(exponent << 23);
            unsigned code = value < 0 ? 8 : 0;
            for (const float step : halfway) code += fabsf(value) > step;
            byte |= code << 4 * half;
        }
        codes[16 * group + pair] = byte;
    }
}
"""
NIBBLE = r"the (low|high) nibble of result 0\[\d+, \d+\] is "


def assert_verdicts(check, write, text, size, verdicts):
    """`verdicts` has a pattern for the reason that each planted fault gives, and None for a right variant."""
    operator = find_operator(write(text.replace("BUGS", repr(list(verdicts)))))
    results = {each.config.BUG: each for each in check(operator, "cpu", sizes=[size])}
    for bug, reason in verdicts.items():
        assert (results[bug].status == "ok") == (reason is None), results[bug]
        assert re.search(reason or "", results[bug].reason), results[bug]


def test_a_numpy_quantiser_is_held_to_each_nibble_and_scale(check, write):
    verdicts = {
        "none": None,
        "as the reference": None,
        "no negative zero": None,
        "low": r"the low nibble of result 0\[2, 5\] is .* \(1 of 128 bytes wrong\)",
        "high": r"the high nibble of result 0\[2, 5\] is .* \(1 of 128 bytes wrong\)",
        "swapped": NIBBLE,
        "scale": r"result 1\[3, 1\] is (65536, not 32768|32768, not 16384) \(1 of 8 wrong\)",
        "nan": r"result 1\[0, 0\] is nan",
        "unpacked": r"the shape \(4, 64\), not \(4, 32\)",
    }
    assert_verdicts(check, write, NUMPY + NUMPY_RUN, "4x64", verdicts)


@pytest.mark.slow
def test_pytorchs_packed_types_are_inputs_results_and_changed_in_place(check, write):
    pytest.importorskip("torch")
    verdicts = {
        "none": None,
        "bytes": None,
        "in place": r"the high nibble of codes\[2, 1\]",
        "scale": r"result 1\[0\] is .* \(4 of 4 wrong\)",
        "top bit": r"result 2\[0, 0\] is \d+, not (12[89]|1[3-9]\d|2\d\d) ",
    }
    assert_verdicts(check, write, TORCH, "16", verdicts)


@pytest.mark.slow
def test_a_hip_quantiser_is_held_to_each_nibble_and_scale(check, write):
    Path("mx.hip").write_text(HIP)
    verdicts = {0: None, 1: r"result 1\[2, 1\] is nan", 2: NIBBLE + "-?4, not -?6", 3: NIBBLE + "-?6, not"}
    assert_verdicts(check, write, NUMPY + KERNEL, "4x64", verdicts)


def test_an_input_of_unpacked_4_bit_values_is_refused(write):
    text = NUMPY.replace('{"x": np', '{"w": np.ones(2, float4_e2m1fn), "x": np') + NUMPY_RUN
    with pytest.raises(cktune.InputError, match=r"w is float4_e2m1fn, with one value in each byte\. Pack"):
        cktune.tune(write(text.replace("BUGS", "['none']")), sizes="4x64", device="cpu")


@pytest.mark.slow
def test_a_provider_of_the_moe_gets_packed_weights_as_uint8(write):
    pytest.importorskip("torch")
    text = """
        import torch

        def run(w1, w1_scale):
            raise ValueError(f"{w1.dtype} {tuple(w1.shape)} {w1_scale.dtype}")

        IMPLEMENTATION = implement("fused_moe", run)
    """
    table = cktune.tune("fused_moe", sizes="2x64x32x2x1", quant="mxfp4", provider=write(text), device="cpu")
    assert "torch.uint8 (2, 64, 32) torch.float8_e8m0fnu" in table.reason[0]
