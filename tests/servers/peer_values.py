"""Gives the same tensors to our quantised arithmetic and to vLLM's and transformers'.

It prints, as JSON, how many values of each case were compared and how many differ.
"""

import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import triton.language as tl
from cpu_servers import quantize_with_vllm
from transformers.integrations.mxfp4 import convert_moe_packed_tensors
from vllm.model_executor.layers.quantization import input_quant_fp8  # noqa: F401
from vllm.model_executor.layers.quantization.utils import fp8_utils, mxfp4_utils, quant_utils
from vllm.scalar_type import scalar_types

from cktune.spec.arrays import to_numpy, to_torch
from cktune.spec.quantization import FORMATS
from cktune.spec.quantized_values import FP4_VALUES, dequantize_4_bits, pack_nibbles, quantize_and_restore
from cktune.spec.tensor import DTYPES

sys.path.append(str(Path(__file__).resolve().parents[2] / "benchmarks" / "server_stand_ins"))
import fp8_quantizers

ROWS, WIDTH = 12, 256
RNG = np.random.default_rng(0)
BLOCK, CHANNEL, MXFP4 = (FORMATS[name].activations for name in ("fp8_block", "fp8_channel", "mxfp4_a4"))
# vLLM's PyTorch and its fused activation put the floor of fp8_channel under a block's scale.
BLOCK_WITH_FLOOR = replace(BLOCK, least_amax=CHANNEL.least_amax)


def count(ours, theirs):
    """Scales may differ in their last bits. Two codes differ by 6% or more."""
    theirs = to_numpy(theirs).astype(np.float32).reshape(ours.shape)
    return [ours.size, int((~np.isclose(ours, theirs, rtol=2**-18, atol=0)).sum())]


def draw_activations(width=WIDTH):
    """Rows from zero, through those under each floor of a scale, to large ones."""
    sizes = np.array([0, 2.0**-40, 2.0**-14, *np.exp2(np.linspace(-8, 10, ROWS - 3))])
    spread = np.exp2(RNG.uniform(-8, 0, (ROWS, width)))
    return (RNG.standard_normal((ROWS, width)) * spread * sizes[:, None]).astype(DTYPES["bf16"])


def restored(codes, scales):
    return codes.float().view(*scales.shape, -1) * scales[..., None]


def by_writing(quantize, group, width=WIDTH):
    """Returns what a quantiser that writes into its arguments makes of the values."""
    codes = torch.empty(ROWS, width, dtype=torch.float8_e4m3fn)
    scales = torch.empty(ROWS, width // (group or width))
    quantize(codes, scales)
    return restored(codes, scales)


def fp8_cases():
    x, z, long = draw_activations(), draw_activations(2 * WIDTH), draw_activations(9000)
    gate, up = to_torch(z).float().chunk(2, dim=1)
    y, given = (torch.nn.functional.silu(gate) * up).numpy(), to_torch(x)
    cases = {
        "block, Triton": (x, BLOCK, restored(*fp8_utils.per_token_group_quant_fp8(given, 128))),
        "block, PyTorch": (
            x,
            BLOCK_WITH_FLOOR,
            by_writing(lambda q, s: quantize_with_vllm(q, given, s, 128), 128),
        ),
        "channel, PyTorch": (x, CHANNEL, by_writing(lambda q, s: quantize_with_vllm(q, given, s, 0), 0)),
        "block, benchmark": (
            x,
            BLOCK,
            by_writing(lambda q, s: fp8_quantizers.groups(given, q, s, 128, 1e-10), 128),
        ),
        "channel, benchmark": (x, CHANNEL, by_writing(lambda q, s: fp8_quantizers.tokens(q, given, s), 0)),
        "long rows, benchmark": (
            long,
            CHANNEL,
            by_writing(lambda q, s: fp8_quantizers.tokens(q, to_torch(long), s), 0, 9000),
        ),
        "activation, benchmark": (
            y,
            BLOCK_WITH_FLOOR,
            by_writing(lambda q, s: fp8_quantizers.activated_groups(q, to_torch(z), s, 128), 128),
        ),
    }
    for name, (values, rule, theirs) in cases.items():
        yield f"fp8 {name}", count(quantize_and_restore(values, rule), theirs)


def int4_cases():
    for dtype, group, has_zeros in (
        ("bf16", 128, False),
        ("bf16", 32, True),
        ("fp16", 64, False),
        ("fp16", 128, True),
    ):
        weights = to_torch(RNG.standard_normal((WIDTH, ROWS)).astype(DTYPES[dtype]))
        kind = scalar_types.uint4 if has_zeros else scalar_types.uint4b8
        theirs, codes, scales, zeros = quant_utils.quantize_weights(weights, kind, group, has_zeros)
        zeros = pack_nibbles(zeros.T.numpy(), axis=0) if has_zeros else None
        form = replace(FORMATS["int4"], group=group, zero_point=has_zeros)
        ours = dequantize_4_bits(form, pack_nibbles(codes.T.numpy()), to_numpy(scales).T, zeros, dtype)
        yield f"int4 in {dtype}, groups of {group}", count(ours, theirs.T)


def mxfp4_cases():
    packed = RNG.integers(256, size=(ROWS, WIDTH // 2), dtype=np.uint8)
    exponents = RNG.integers(100, 150, size=(ROWS, WIDTH // 32), dtype=np.uint8)
    ours = dequantize_4_bits(FORMATS["mxfp4"], packed, exponents.view(DTYPES["e8m0"]), None, "bf16")
    blocks, scales = torch.from_numpy(packed), torch.from_numpy(exponents)
    theirs = convert_moe_packed_tensors(blocks.view(1, ROWS, -1, 16), scales[None])[0].T
    yield "mxfp4 weights, transformers", count(ours, theirs)
    yield (
        "mxfp4 weights, vLLM",
        count(ours, mxfp4_utils.dequantize_mxfp4_e8m0(blocks, scales, torch.bfloat16)),
    )

    # The interpreter leaves this method of a tensor out, and adapts `core` only if it is among the globals.
    tl.tensor.floor = lambda values: tl.floor(values)
    mxfp4_utils.core = tl.core
    # Every value is a tie between two codes. The first of each group is about where its scale doubles.
    ties = RNG.choice((FP4_VALUES[:7] + FP4_VALUES[1:8]) / 2, (ROWS, WIDTH)) * RNG.choice(
        [-1, 1], (ROWS, WIDTH)
    )
    edges = ties.copy()
    edges[:, ::32] = RNG.choice([6, 6.96875, 7, 7.03125], (ROWS, WIDTH // 32))
    for name, values in {"random": draw_activations(), "ties": ties, "edges of a scale": edges}.items():
        x = values.astype(DTYPES["bf16"])
        codes, scales, _ = mxfp4_utils.downcast_to_mxfp(to_torch(x), axis=-1, BLOCK_OUT_DIM=16)
        theirs = mxfp4_utils.dequantize_mxfp4_e8m0(codes, scales, torch.float32)
        yield f"mxfp4 activations, {name}", count(quantize_and_restore(x, MXFP4), theirs)


print(json.dumps(dict([*fp8_cases(), *int4_cases(), *mxfp4_cases()])))
