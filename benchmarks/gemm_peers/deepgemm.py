"""vLLM's copy of DeepGEMM as a provider of gemm: `--provider native,benchmarks/gemm_peers/deepgemm.py`.

Run as a script, it multiplies once, and so fails with the reason if DeepGEMM cannot run here.
"""

import importlib

from cktune.operators.gemm.torch import TorchGemm

PACKAGE = "vllm.third_party.deep_gemm"


def multiply(x, w, x_scale, w_scale, m, **unused):
    """x's rows are padded to a multiple of 4, and `x_scale` is [k / 128, rows]."""
    import torch

    out = torch.empty(m, len(w), dtype=torch.bfloat16, device=x.device)
    operands = (x[:m], x_scale.T[:m]), (w, w_scale)
    # Otherwise it may round the scales to powers of two.
    importlib.import_module(PACKAGE).fp8_gemm_nt(*operands, out, disable_ue8m0_cast=True)
    return {"out": out}


class DeepGemm(TorchGemm):
    """It is given x's scales as its own quantiser writes them, which is how cuBLAS reads them too."""

    provider = "deepgemm"
    operator = "gemm"
    requirements = ("torch", "vllm")
    compute = staticmethod(multiply)

    def modules(self):
        return [importlib.import_module(PACKAGE)]

    def details(self, problem, target):
        return None

    def unsupported(self, problem, target):
        if (problem.quant, problem.dtype, problem.bias) != ("fp8_block", "bf16", False) or problem.k % 512:
            return "DeepGEMM is run only in fp8_block and bf16, with no bias, and with k a multiple of 512"
        return None if target.arch == "sm_90" else "DeepGEMM takes fp32 scales only on sm_90"

    def unsupported_on_cpu(self, problem):
        return "DeepGEMM needs a GPU"

    def baseline(self, problem, target):
        return self.config(x_ready=True)

    def invalid(self, problem, config, target):
        return None if config == self.baseline(problem, target) else "DeepGEMM picks its own config"


IMPLEMENTATION = DeepGemm()

if __name__ == "__main__":
    import torch

    importlib.import_module(PACKAGE)
    codes = torch.ones(128, 512, device="cuda").to(torch.float8_e4m3fn)
    scales = torch.ones(4, 128, device="cuda"), torch.ones(1, 4, device="cuda")
    assert multiply(codes, codes, *scales, m=128)["out"].eq(512).all(), "its result is wrong"
