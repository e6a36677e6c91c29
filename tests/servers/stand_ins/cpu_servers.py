"""What vLLM's and SGLang's MoE need from a GPU and from their compiled extensions, in plain PyTorch.

The Triton kernels, their launchers, the overrides and the lookups are the servers' own.
"""

import importlib
import os
import sys
from contextlib import ExitStack, contextmanager
from functools import partial
from types import SimpleNamespace
from unittest.mock import MagicMock, Mock, patch

import numpy as np
import torch
from torch.nn import functional

DEVICE_NAME = os.environ.get("STAND_IN_DEVICE_NAME", "Stand-in GPU")
"""Name a real GPU to have a server read the files that it ships."""

FNUZ = bool(os.environ.get("STAND_IN_FNUZ"))
"""Set it to have a server handle fp8 as it does on gfx942."""

gelu = partial(functional.gelu, approximate="tanh")


def align(topk_ids, experts, block, sorted_ids, expert_ids, padded_count, *unused, least=-1):
    """Groups the (token, slot) pairs by expert, and pads each group to whole blocks."""
    ids = topk_ids.flatten()
    sorted_ids.fill_(len(ids))
    expert_ids.fill_(-1)
    used = 0
    for expert in ids[ids >= least].unique().tolist():
        pairs = (ids == expert).nonzero().flatten()
        blocks = -(-len(pairs) // block)
        sorted_ids[used * block :][: len(pairs)] = pairs
        expert_ids[used : used + blocks] = expert
        used += blocks
    padded_count.fill_(used * block)


def align_for_vllm(topk_ids, experts, block, sorted_ids, expert_ids, padded_count, expert_map=None, *unused):
    """With a map it lists only the local experts, by their local index."""
    ids = topk_ids if expert_map is None else expert_map[topk_ids]
    align(ids, experts, block, sorted_ids, expert_ids, padded_count, least=0)


def activate_and_multiply(activate, out, z):
    """Rounds after the activation and after the product, as vLLM's kernel does."""
    gate, up = z.chunk(2, dim=-1)
    out.copy_(activate(gate) * up)


def clamped_swiglu(out, gate, up, limit, slope, added):
    gate, up = gate.float().clamp(max=limit), up.float().clamp(-limit, limit)
    out.copy_(gate * (slope * gate).sigmoid() * (up + added))


def sum_slots(shares, out, topk_ids=None, expert_map=None):
    if expert_map is not None:
        shares = shares.masked_fill(expert_map[topk_ids, None] < 0, 0)
    out.copy_(shares.float().sum(dim=1))


def quantize_with_vllm(codes, values, scales, group):
    """Calls the quantiser that vLLM has in plain PyTorch. A `group` of 0 is the whole row."""
    module = sys.modules["vllm.model_executor.layers.quantization.input_quant_fp8"]
    settings = SimpleNamespace(
        static=False,
        is_group_quant=False,
        group_shape=module.GroupShape.PER_TOKEN,
        num_token_padding=None,
        group_size=group,
        use_ue8m0=False,
        column_major_scales=False,
    )
    quantize = module.QuantFP8._quantize_group_native if group else module.QuantFP8.forward_native
    for out, result in zip((codes, scales), quantize(settings, values), strict=True):
        out.copy_(result)


def quantize_tokens(codes, x, scales, ceiling):
    quantize_with_vllm(codes, x, scales, 0)


def activate_and_quantize(codes, z, scales, group, *unused):
    """Rounds nothing before fp8, as vLLM's kernel does."""
    gate, up = z.float().chunk(2, dim=-1)
    quantize_with_vllm(codes, functional.silu(gate) * up, scales, group)


@contextmanager
def convert_floats_as_a_gpu_does(interpreter):
    """The interpreter truncates to bf16. In fp8 it rounds ties up, and loses the carry into the exponent."""
    yield
    types = {
        "fp32": torch.float32,
        "fp16": torch.float16,
        "bf16": torch.bfloat16,
        "fp8e4nv": torch.float8_e4m3fn,
        "fp8e4b8": torch.float8_e4m3fnuz,
    }

    def convert(values, source, result, rounding):
        given = torch.from_numpy(np.array(values).reshape(-1).view(np.uint8)).view(types[source.name])
        converted = given.float().to(types[result.name]).view(torch.uint8).numpy()
        return converted.view(f"u{result.primitive_bitwidth // 8}").reshape(values.shape)

    def patch_language(language, scope):
        patch_as_usual(language, scope)
        # Its own table of types lacks FNUZ, and gives each of the others back.
        scope.set_attr(language.dtype, "to_ir", lambda dtype, builder: dtype)

    patch_as_usual = interpreter._patch_lang_core
    interpreter._convert_float, interpreter._patch_lang_core = convert, patch_language


@contextmanager
def adapt_vllm(package):
    # With no GPU, vLLM switches Triton off unless the GPUs were hidden on purpose.
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    yield
    torch.ops._C.silu_and_mul = partial(activate_and_multiply, functional.silu)
    torch.ops._C.gelu_tanh_and_mul = partial(activate_and_multiply, gelu)
    torch.ops._C.swigluoai_and_mul = lambda out, z: clamped_swiglu(out, z[:, ::2], z[:, 1::2], 7, 1.702, 1)
    torch.ops._C.silu_and_mul_with_clamp = lambda out, z, *rest: clamped_swiglu(out, *z.chunk(2, -1), *rest)
    torch.ops._C.dynamic_per_token_scaled_fp8_quant = quantize_tokens
    torch.ops._C.silu_and_mul_per_block_quant = activate_and_quantize
    torch.ops._moe_C.moe_align_block_size = align_for_vllm
    torch.ops._moe_C.moe_sum = sum_slots


@contextmanager
def name_vllm_device(module):
    yield
    module.Platform.get_device_name = classmethod(lambda platform, device_id=0: DEVICE_NAME)
    if FNUZ:
        module.Platform.is_fp8_fnuz = classmethod(lambda platform: True)
        module.Platform.fp8_dtype = classmethod(lambda platform: torch.float8_e4m3fnuz)


@contextmanager
def adapt_vllm_experts(module):
    yield
    importlib.import_module("vllm.model_executor.layers.quantization.input_quant_fp8")
    utils = sys.modules["vllm.model_executor.layers.fused_moe.utils"]
    if compiled := getattr(utils, "_swiglu_limit_torch", None):
        utils._swiglu_limit_torch = compiled.__wrapped__
    if FNUZ:
        module.current_platform = Mock(wraps=module.current_platform, is_rocm=lambda: True)


@contextmanager
def adapt_vllm_config(module):
    yield
    # This module refuses experts with no up half on a platform that it does not know.
    module.current_platform = Mock(wraps=module.current_platform, is_cpu=lambda: True)


@contextmanager
def pad_vllm_weights(module):
    yield
    if os.environ.get("STAND_IN_ROCM_PADDING"):
        module.current_platform = Mock(wraps=module.current_platform, is_rocm=lambda: True)
        torch.accelerator.empty_cache = lambda: None


@contextmanager
def adapt_sglang_alignment(module):
    yield
    module.sgl_moe_align_block_size = align


@contextmanager
def name_sglang_device(module):
    yield
    module.get_device_name = lambda: DEVICE_NAME


@contextmanager
def adapt_sglang_moe(module):
    """Takes SGLang's path for ROCm. Its path for no GPU imports vLLM, and is wrong when topk is 1."""
    with _importing_gives({"vllm": None}):
        yield
    module._is_hip = True
    module.silu_and_mul = lambda z, out: activate_and_multiply(functional.silu, out, z)
    module.gelu_tanh_and_mul = lambda z, out: activate_and_multiply(gelu, out, z)
    module.moe_sum_reduce_torch_compile = module.moe_sum_reduce_triton
    for name in ("swiglu_gpt_oss_sigmoid_alpha", "swiglu_no_interleaved_with_alpha_and_limit"):
        setattr(module, name, partial(in_fp32, getattr(module, name).__wrapped__))


def in_fp32(function, z, *rest):
    """Rounds only the result, as a compiled function does."""
    return function(z.float(), *rest).to(z.dtype)


@contextmanager
def adapt_sglang_fp8(module):
    """With FNUZ, the module loads as on gfx942, and so picks that chip's type and quantisers."""
    with ExitStack() as stack:
        if FNUZ:
            chip = SimpleNamespace(gcnArchName="gfx942")
            stack.enter_context(patch("sglang.srt.utils.is_hip", lambda: True))
            stack.enter_context(patch("torch.cuda.get_device_properties", lambda device: chip))
        yield


def fake_torchvision(module):
    """SGLang's arguments import every model's config, and some of those import torchvision."""
    names = ("torchvision", "torchvision.transforms", "torchvision.transforms.functional")
    return _importing_gives(dict.fromkeys(names, MagicMock()))


@contextmanager
def _importing_gives(modules):
    real = {name: sys.modules[name] for name in modules if name in sys.modules}
    sys.modules.update(modules)
    try:
        yield
    finally:
        for name in modules:
            del sys.modules[name]
        sys.modules.update(real)
