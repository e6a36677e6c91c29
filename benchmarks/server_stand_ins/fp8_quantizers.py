"""vLLM's three fp8 quantisers for the MoE, each as one kernel that reads its input from memory once.

They take the arguments of vLLM's operators, and serve dense tensors with fp32 scales in e4m3fn.
"""

import triton
import triton.language as tl

FP8_MAX = tl.constexpr(448.0)
# vLLM's floor under a scale, as a magnitude. Only its plain quantiser of groups takes another.
LEAST_AMAX = 2.0**-9
# With four warps, each thread then loads 16 bytes of a group of 128.
GROUPS_A_BLOCK = 8


@triton.jit
def to_codes(values, scales):
    return tl.clamp(values / scales, -FP8_MAX, FP8_MAX).to(tl.float8e4nv)


@triton.jit
def quantize_groups(
    codes,
    scales,
    source,
    count,
    least_amax,
    WIDTH: tl.constexpr,
    GROUP: tl.constexpr,
    GATED: tl.constexpr,
    GROUPS: tl.constexpr,
):
    group = tl.program_id(0).to(tl.int64) * GROUPS + tl.arange(0, GROUPS)
    inside = group < count
    at = group[:, None] * GROUP + tl.arange(0, GROUP)[None, :]
    if GATED:
        # Each earlier row has an up half too.
        gates = source + at + (group // (WIDTH // GROUP) * WIDTH)[:, None]
        gate = tl.load(gates, inside[:, None], 0.0).to(tl.float32)
        values = gate * tl.sigmoid(gate) * tl.load(gates + WIDTH, inside[:, None], 0.0).to(tl.float32)
    else:
        values = tl.load(source + at, inside[:, None], 0.0).to(tl.float32)
    scale = tl.maximum(tl.max(tl.abs(values), 1), least_amax) / FP8_MAX
    tl.store(scales + group, scale, inside)
    tl.store(codes + at, to_codes(values, scale[:, None]), inside[:, None])


@triton.jit
def quantize_tokens(codes, scales, x, least_amax, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    row, columns = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    inside = columns < WIDTH
    values = tl.load(x + row * WIDTH + columns, inside, 0.0).to(tl.float32)
    scale = tl.maximum(tl.max(tl.abs(values), 0), least_amax) / FP8_MAX
    tl.store(scales + row, scale)
    tl.store(codes + row * WIDTH + columns, to_codes(values, scale), inside)


def groups(x, codes, scales, group, least_amax, *unused):
    _launch_groups(codes, scales, x, group, least_amax, gated=False)


def activated_groups(codes, z, scales, group, *unused):
    """Like vLLM's kernel, it rounds nothing between the SiLU and fp8."""
    _launch_groups(codes, scales, z, group, LEAST_AMAX, gated=True)


def tokens(codes, x, scales, *unused):
    rows, width = x.shape
    block = triton.next_power_of_2(width)
    warps = min(max(block // 512, 1), 16)
    quantize_tokens[rows,](codes, scales, x, LEAST_AMAX, WIDTH=width, BLOCK=block, num_warps=warps)


def _launch_groups(codes, scales, source, group, least_amax, *, gated):
    count = scales.numel()
    quantize_groups[triton.cdiv(count, GROUPS_A_BLOCK),](
        codes, scales, source, count, least_amax, codes.shape[-1], group, gated, GROUPS_A_BLOCK
    )
