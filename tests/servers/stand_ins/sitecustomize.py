"""With this folder on PYTHONPATH and TRITON_INTERPRET=1, vLLM's and SGLang's kernels run on the CPU.

Nothing happens until Triton's interpreter or a server is imported. Then a few modules load inside the
context managers of `cpu_servers`, which adapt them.
"""

import atexit
import gc
import importlib
import importlib.machinery
import sys

ADAPTERS = {
    "triton.runtime.interpreter": "convert_floats_as_a_gpu_does",
    "vllm": "adapt_vllm",
    "vllm.platforms.interface": "name_vllm_device",
    "vllm.model_executor.layers.fused_moe.config": "adapt_vllm_config",
    "vllm.model_executor.layers.fused_moe.experts.triton_moe": "adapt_vllm_experts",
    "vllm.model_executor.layers.fused_moe.unquantized_fused_moe_method": "pad_vllm_weights",
    "sglang.srt.layers.moe.moe_runner.triton_utils.moe_align_block_size": "adapt_sglang_alignment",
    "sglang.srt.layers.moe.moe_runner.triton_utils.fused_moe_triton_config": "name_sglang_device",
    "sglang.srt.layers.moe.moe_runner.triton_utils.fused_moe": "adapt_sglang_moe",
    "sglang.kernels.ops.gemm.fp8_kernel": "name_sglang_device",
    "sglang.kernels.ops.quantization.fp8_kernel": "adapt_sglang_fp8",
    "sglang.srt.configs.all_configs": "fake_torchvision",
}


class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name in ADAPTERS else None
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_adapt(module):
            with getattr(importlib.import_module("cpu_servers"), ADAPTERS[name])(module):
                execute(module)

        spec.loader.exec_module = execute_and_adapt
        return spec


sys.meta_path.insert(0, Finder)
# Collecting garbage among a server's objects would add half again to each process that imports one.
gc.set_threshold(100_000)
atexit.register(gc.freeze)
