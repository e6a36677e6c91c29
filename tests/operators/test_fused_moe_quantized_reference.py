"""The bounds for quantised formats: a model of a right kernel passes them, and of a faulty one fails."""

import ml_dtypes
import numpy as np
import pytest

from cktune.bench.cases import make_cases
from cktune.devices.targets import find_target
from cktune.operators.fused_moe.definition import OPERATOR
from cktune.operators.fused_moe.quantized.reference import _quantized
from cktune.spec.quantization import FORMATS
from cktune.workloads.selection import Selection

E4M3, E2M1 = ml_dtypes.float8_e4m3fn, ml_dtypes.float4_e2m1fn


def hopper_dot(rows, vector):
    """Each instruction adds 32 products to the sum, and keeps 13 bits below the greatest of those."""
    total = np.zeros(len(rows))
    for first in range(0, len(vector), 32):
        terms = np.column_stack([total, rows[:, first : first + 32] * vector[first : first + 32]])
        unit = np.ldexp(1.0, np.frexp(np.abs(terms).max(1, keepdims=True))[1] - 14)
        total = (np.trunc(terms / unit) * unit).sum(1)
    return total


class Layer:
    """One token at a time, in float64, through the tensors as the device fills them."""

    def __init__(self, size, arch="gfx942", dtype=None, **options):
        (self.problem,) = Selection(OPERATOR, [size], dtype, options).problems()
        self.cases, self.quant = make_cases(OPERATOR, self.problem, find_target(arch), 0), options["quant"]
        self.inputs, self.dot = self.cases[0].inputs, hopper_dot if arch == "sm_90" else np.dot

    def narrow(self, values):
        return values.astype(self.inputs["x"].dtype).astype(np.float64)

    def quantize(self, values):
        """Returns the codes as [groups, columns], and the groups' scales."""
        if self.quant in ("mxfp4", "int4"):
            return values[None], np.ones(1)
        groups = values.reshape(-1, {"fp8_block": 128, "mxfp4_a4": 32}.get(self.quant, len(values)))
        amax = np.abs(groups).max(1)
        if self.quant == "mxfp4_a4":
            mantissa, exponent = np.frexp(amax)
            scales = np.ldexp(1.0, exponent + (mantissa >= 0.875) - 3)
            return (groups / scales[:, None]).astype(E2M1).astype(float).reshape(1, -1) * scales.repeat(
                32
            ), np.ones(1)
        return (groups / (amax[:, None] / 448)).astype(E4M3).astype(float), amax / 448

    def weights(self, name, rows, fault):
        """Returns the pattern of codes, and the scales of `rows` for each group of the activations."""
        codes, scales = self.inputs[name], self.inputs[f"{name}_scale"].astype(float)
        if fault == "scale":
            scales[:, 0] = np.roll(scales[:, 0], 1)
        if codes.dtype != np.uint8:
            rows_per_scale = (
                128 if self.quant == "fp8_block" else len(rows) if self.problem.scale_per == "tensor" else 1
            )
            return codes.astype(float), scales[rows // rows_per_scale % len(scales)]
        nibbles = np.stack([codes % 16, codes // 16], -1).reshape(len(codes), -1)
        if fault == "nibbles":
            nibbles[:, [0, 1]] = nibbles[:, [1, 0]]
        values = nibbles - 8.0 if self.quant == "int4" else nibbles.view(E2M1).astype(float)
        group = values.shape[1] // scales.shape[1]
        if self.problem.zero_point:
            own = np.arange(len(codes))
            values += 8.0 - (self.inputs[f"{name}_zero"][own // 2] >> own[:, None] % 2 * 4 & 15).repeat(
                group, 1
            )
        return self.narrow(values * scales.repeat(group, 1)), np.ones((len(rows), 1))

    def times(self, name, expert, height, vector, fault):
        rows = np.arange(expert * height, (expert + 1) * height)
        (codes, scales), (weights, weight_scales) = self.quantize(vector), self.weights(name, rows, fault)
        if fault == "K step":
            codes[0, 32:64] = 0
        blocks = np.split(weights, len(codes), axis=1)
        products = np.column_stack(list(map(self.dot, blocks, codes)))
        return (products[rows % len(products)] * weight_scales) @ scales

    def out(self, token, fault=None, where=None):
        """A fault strikes only the token's last expert."""
        problem, total = self.problem, 0
        x = self.inputs["x"][token % len(self.inputs["x"])].astype(float)
        for slot, expert in enumerate(self.inputs["topk_ids"][token].tolist()):
            struck = {where: fault} if slot == problem.topk - 1 else {}
            expert = (expert + ("routing" in struck)) % problem.experts
            gate, up = np.split(
                self.times("w1", expert, 2 * problem.intermediate, x.copy(), struck.get("w1")), 2
            )
            y = self.narrow(gate / (1 + np.exp(-gate)) * up)
            share = self.times("w2", expert, problem.hidden, y, struck.get("w2"))
            total += self.narrow(self.inputs["topk_weights"][token, slot] * share)
        return self.narrow(total)

    def accepts(self, token, *fault):
        bounds, out = self.cases[0].bounds["out"], self.out(token, *fault)
        return bool(np.all((bounds.low[token] <= out) & (out <= bounds.high[token])))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["bf16", "fp16"])
@pytest.mark.parametrize("size", ["5x128x128x2x2", "7x1152x640x70x3"])
@pytest.mark.parametrize(
    "options",
    [
        {"quant": "fp8_block"},
        {"quant": "fp8_channel"},
        {"quant": "fp8_channel", "scale_per": "tensor", "weight_fp8": "fnuz"},
        {"quant": "mxfp4"},
        {"quant": "mxfp4_a4"},
        {"quant": "int4", "group_size": 32, "zero_point": True},
    ],
    ids=lambda options: "-".join(map(str, options.values())),
)
def test_the_reference_is_the_layer_whether_or_not_rows_repeat(options, size, dtype):
    layer = Layer(size, dtype=dtype, **options)
    assert all(map(layer.accepts, range(layer.problem.tokens)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "arch", "options"),
    [
        ("7168x2048x256x8", "gfx942", {"quant": "fp8_block"}),
        ("7168x256x256x8", "sm_90", {"quant": "fp8_block"}),
        ("4096x14336x8x2", "gfx942", {"quant": "fp8_channel"}),
        ("4096x14336x8x2", "sm_90", {"quant": "fp8_channel"}),
        ("2880x2880x128x4", "gfx950", {"quant": "mxfp4"}),
        ("2880x2880x128x4", "gfx950", {"quant": "mxfp4_a4"}),
        ("7168x256x384x8", "gfx942", {"quant": "int4", "group_size": 32}),
    ],
)
def test_at_real_sizes_a_right_kernel_passes_and_one_token_s_fault_does_not(model, arch, options):
    layer = Layer(f"2x{model}", arch, **options)
    assert sum(array.nbytes for array in layer.cases[0].inputs.values()) < 16 << 20
    assert layer.accepts(0) and layer.accepts(1)
    kinds = ["scale", "K step", *["nibbles"] * (not layer.quant.startswith("fp8"))]
    faults = [("wrong", "routing"), *((kind, name) for kind in kinds for name in ("w1", "w2"))]
    assert [fault for fault in faults if layer.accepts(0, *fault)] == []


def test_a_value_that_may_double_its_group_s_scale_may_get_either_code():
    # 6.96875 saturates at 6, and 7 doubles the scale and rounds to 8. The 0.5 would then round to 0.
    y, error = np.zeros((2, 1, 32), np.float32)
    y[0, :3], error[0, 0] = (6.984375, 0.5, -3), 0.015625
    middle, half_width = _quantized(y, error, FORMATS["mxfp4_a4"].activations, "fp32")
    assert (middle[0, :3].tolist(), half_width[0, :3].tolist()) == ([7, 0.25, -3], [1, 0.25, 0])


@pytest.mark.parametrize("hidden", [128, 7168, 65536])
def test_the_first_gemm_s_sums_are_exact_in_fourteen_bits(hidden):
    layer = Layer(f"1x{hidden}x16x2x1", quant="fp8_channel")
    (codes,), _ = layer.quantize(layer.inputs["x"][0].astype(float))
    w1 = layer.inputs["w1"].astype(float)
    assert np.array_equal(hopper_dot(w1, codes), w1 @ codes)
    assert np.count_nonzero(w1 @ codes) > 0.9 * len(w1)
