"""Stands in for SGLang's extension. Its MoE's two operators go to SGLang's own versions outside it."""


def moe_align_block_size(*arguments):
    from sglang.kernels.ops.moe.moe_align import moe_align_block_size

    moe_align_block_size(*arguments)


def moe_sum_reduce(shares, out, scale):
    from sglang.kernels.ops.moe.fused_moe_triton_kernels import moe_sum_reduce_triton

    moe_sum_reduce_triton(shares, out, scale)


def __getattr__(name):
    """SGLang imports many other operators, which its MoE does not call."""
    if name.startswith("__"):
        raise AttributeError(name)

    def missing(*arguments, **keywords):
        raise NotImplementedError(f"sgl_kernel.{name} has no stand-in.")

    return missing
