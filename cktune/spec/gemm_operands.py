"""How a chip's matrix cores take each format. This mirrors kernels/include/tile/mma_formats.hpp."""

from dataclasses import dataclass

from cktune.core.plan import ceil_div
from cktune.core.target import Target
from cktune.spec.quantization import Format

_SCALED_MFMA_DEPTH = 128


@dataclass(frozen=True)
class Operands:
    """The two operands of a block GEMM. Weights that are narrower than A are widened in registers."""

    type: str = "fp16"
    """The C++ type of A."""
    weights: str = "PlainWeights<fp16>"
    """The C++ type that describes the weights."""
    weight_bits: int = 16
    scale_bytes: int = 0
    """The size of a scale that is stored with the weights."""
    scale_group: int = 1
    """The columns that share such a scale."""
    row_group: int = 0
    """The columns for which each row of A has a word of scales, where those change along K."""
    scale_rows: int = 1
    """The rows of the weights that share a scale, where that is a block's."""

    @property
    def bits(self) -> int:
        return {"fp4x2": 4, "fp8": 8}.get(self.type, 16)

    @property
    def ratio(self) -> int:
        return self.bits // self.weight_bits

    @property
    def is_block_scaled(self) -> bool:
        return self.weight_bits == 8 and self.row_group > 0

    def row_scale_bytes(self, columns: int) -> int:
        """Returns the bytes of the scales that are stored with a row of weights."""
        return columns // self.scale_group * self.scale_bytes

    def stored_row_bytes(self, columns: int) -> int:
        return columns * self.weight_bits // 8 + ceil_div(self.row_scale_bytes(columns), 16) * 16


def operands_of(form: Format, dtype: str, target: Target) -> Operands:
    if form.bits == 16:
        return Operands(dtype, f"PlainWeights<{dtype}>")
    if form.bits == 8:
        # Every e4m3 value is a normal number in fp16.
        operand = "fp8" if target.fp8_in_hardware else "fp16"
        return Operands(
            operand,
            f"Fp8Weights<{operand}, {form.group}>",
            8,
            row_group=form.group,
            scale_rows=form.scale_rows or 1,
        )
    if form.code == "uint4x2":
        weights = f"Int4Weights<{dtype}, {form.group}, {str(form.zero_point).lower()}>"
        return Operands(dtype, weights, 4, 4 if form.zero_point else 2, form.group)
    if form.activations and target.cdna >= 4:
        return Operands("fp4x2", "Mxfp4Weights<fp4x2>", 4, 1, form.group, _SCALED_MFMA_DEPTH)
    # An MXFP4 value is exact in bf16, whatever its scale.
    operand = "bf16" if form.activations else dtype
    return Operands(operand, f"Mxfp4Weights<{operand}>", 4, 1, form.group)
