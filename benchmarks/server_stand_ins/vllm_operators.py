"""Registers the operators of vLLM's main extension that its MoE imports or calls in 16 bits."""

from functools import partial

import torch
from gated_activation import activate_and_multiply

LIBRARY = torch.library.Library("_C", "FRAGMENT")


def define(name, signature, function):
    LIBRARY.define(name + signature)
    LIBRARY.impl(name, function, "CompositeExplicitAutograd")


for name, gelu in (("silu_and_mul", False), ("gelu_tanh_and_mul", True)):
    define(name, "(Tensor(a!) out, Tensor z) -> ()", partial(activate_and_multiply, gelu=gelu))

for query in (
    "cutlass_group_gemm_supported",
    "cutlass_scaled_mm_supports_block_fp8",
    "cutlass_scaled_mm_supports_fp4",
    "cutlass_scaled_mm_supports_fp8",
):
    define(query, "(int capability) -> bool", lambda capability: False)
