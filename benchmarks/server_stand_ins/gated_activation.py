"""The activation between the MoE's two GEMMs, as one kernel."""

import triton
import triton.language as tl

BLOCK = 1024


@triton.jit
def gated_activation(out, z, width, GELU: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    inside = columns < width
    gate = tl.load(z + row * 2 * width + columns, inside).to(tl.float32)
    up = tl.load(z + row * 2 * width + width + columns, inside).to(tl.float32)
    # The tanh form of GELU is a SiLU with a steeper slope.
    slope = 2 * (0.7978845608 + 0.0356774081 * gate * gate) if GELU else 1.0
    # vLLM's kernel rounds the activation to 16 bits, and then the product.
    activated = (gate * tl.sigmoid(gate * slope)).to(out.dtype.element_ty).to(tl.float32)
    tl.store(out + row * width + columns, (activated * up).to(out.dtype.element_ty), inside)


def activate_and_multiply(out, z, *, gelu):
    rows, width = out.shape
    gated_activation[rows, triton.cdiv(width, BLOCK)](out, z, width, GELU=gelu, BLOCK=BLOCK)
