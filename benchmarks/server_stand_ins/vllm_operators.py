"""Registers the operators of vLLM's main extension that its MoE imports or calls."""

from functools import partial

import fp8_quantizers
import torch
from gated_activation import activate_and_multiply

LIBRARY = torch.library.Library("_C", "FRAGMENT")


def define(name, signature, function):
    LIBRARY.define(name + signature)
    LIBRARY.impl(name, function, "CompositeExplicitAutograd")


for name, gelu in (("silu_and_mul", False), ("gelu_tanh_and_mul", True)):
    define(name, "(Tensor(a!) out, Tensor z) -> ()", partial(activate_and_multiply, gelu=gelu))

define(
    "per_token_group_fp8_quant",
    "(Tensor input, Tensor(a!) output_q, Tensor(b!) output_s, int group_size, float eps, float fp8_min, "
    "float fp8_max, bool scale_ue8m0, bool column_major, bool tma_aligned) -> ()",
    fp8_quantizers.groups,
)
define(
    "silu_and_mul_per_block_quant",
    "(Tensor(a!) out, Tensor input, Tensor(b!) scales, int group, Tensor? ceiling, bool by_column) -> ()",
    fp8_quantizers.activated_groups,
)
define(
    "dynamic_per_token_scaled_fp8_quant",
    "(Tensor(a!) result, Tensor input, Tensor(b!) scale, Tensor? scale_ub) -> ()",
    fp8_quantizers.tokens,
)

for query in (
    "cutlass_group_gemm_supported",
    "cutlass_scaled_mm_supports_block_fp8",
    "cutlass_scaled_mm_supports_fp4",
    "cutlass_scaled_mm_supports_fp8",
):
    define(query, "(int capability) -> bool", lambda capability: False)
