"""What vLLM's and SGLang's MoE need from a GPU and from their compiled extensions, in plain PyTorch.

The Triton kernels, their launchers, the overrides and the lookups are the servers' own.
"""

import os
import sys
from contextlib import contextmanager
from functools import partial
from unittest.mock import MagicMock, Mock

import torch
from torch.nn import functional

DEVICE_NAME = os.environ.get("STAND_IN_DEVICE_NAME", "Stand-in GPU")
"""Name a real GPU to have a server read the files that it ships."""

gelu = partial(functional.gelu, approximate="tanh")


def align(topk_ids, experts, block, sorted_ids, expert_ids, padded_count, *unused):
    """Groups the (token, slot) pairs by expert, and pads each group to whole blocks."""
    ids = topk_ids.flatten()
    sorted_ids.fill_(len(ids))
    expert_ids.fill_(-1)
    used = 0
    for expert in ids.unique().tolist():
        pairs = (ids == expert).nonzero().flatten()
        blocks = -(-len(pairs) // block)
        sorted_ids[used * block :][: len(pairs)] = pairs
        expert_ids[used : used + blocks] = expert
        used += blocks
    padded_count.fill_(used * block)


def activate_and_multiply(activate, out, z):
    """Rounds after the activation and after the product, as vLLM's kernel does."""
    gate, up = z.chunk(2, dim=-1)
    out.copy_(activate(gate) * up)


def sum_slots(shares, out, *unused):
    out.copy_(shares.float().sum(dim=1))


@contextmanager
def adapt_vllm(package):
    # With no GPU, vLLM switches Triton off unless the GPUs were hidden on purpose.
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    yield
    torch.ops._C.silu_and_mul = partial(activate_and_multiply, functional.silu)
    torch.ops._C.gelu_tanh_and_mul = partial(activate_and_multiply, gelu)
    torch.ops._moe_C.moe_align_block_size = align
    torch.ops._moe_C.moe_sum = sum_slots


@contextmanager
def name_vllm_device(module):
    yield
    module.Platform.get_device_name = classmethod(lambda platform, device_id=0: DEVICE_NAME)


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
