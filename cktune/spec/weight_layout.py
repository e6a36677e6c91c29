"""Lays out weights for the tile library's block GEMM, with the kernels of tile/weight_layout.hpp."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cktune.core.plan import Argument, Launch, Layout, ceil_div
from cktune.core.target import Target
from cktune.spec.gemm_operands import Operands, operands_of
from cktune.spec.quantization import Format

CHUNK_BYTES = 16
STRIP_ROWS = 16

_THREADS = 256

_Part = tuple[str, int, Launch]
"""A buffer's name and size, and the launch that fills it."""


@dataclass(frozen=True)
class Weights:
    """A tensor of matrices. It becomes NAME_shuffled, and any NAME_converted_scale and _converted_bias."""

    name: str
    matrices: int
    height: int
    width: int
    form: Format
    dtype: str
    has_bias: bool = False
    interleaved: bool = False
    """Whether a gate's rows and up's come by turns. The layout puts them apart."""

    def operands(self, target: Target) -> Operands:
        """Returns how `target` multiplies them once they are laid out."""
        halves_blocks = self.interleaved and self.form.scale_rows > 1
        form = replace(self.form, scale_rows=self.form.scale_rows // 2) if halves_blocks else self.form
        return operands_of(form, self.dtype, target)

    @property
    def row_chunks(self) -> int:
        return self.width * self.form.bits // 8 // CHUNK_BYTES

    @property
    def padded_chunks(self) -> int:
        """Returns a row's chunks in a strip. NVIDIA's feed copies those of 16-bit weights in pairs."""
        return self.row_chunks + (self.row_chunks % 2 if self.form.bits == 16 else 0)


def shuffled_layout(source: Path, quant: str, tensors: Sequence[Weights], target: Target) -> Layout:
    """Returns the one layout that all configs of a format read. `source` includes the kernels' header."""
    parts = [part for weights in tensors for part in _parts(source, weights, target)]
    return Layout(
        "shuffled_16x32" if quant == "none" else f"shuffled_{quant}",
        {name: size for name, size, _ in parts},
        tuple(launch for *_, launch in parts),
    )


def _parts(source: Path, weights: Weights, target: Target) -> Iterator[_Part]:
    form, operands = weights.form, weights.operands(target)
    yield _shuffled(source, weights, operands)
    if form.bits == 8:
        read_as_fnuz = operands.type == "fp8" and target.fp8 == "fnuz"
        yield _converted(
            source,
            weights,
            "scale",
            columns=weights.width // (form.group or weights.width),
            given_rows=form.scale_rows or weights.height,
            converted_rows=operands.scale_rows,
            factor=2.0 ** (read_as_fnuz - (form.code == "fp8_fnuz")),
        )
    if weights.has_bias:
        yield _converted(source, weights, "bias")


def _shuffled(source: Path, weights: Weights, operands: Operands) -> _Part:
    name, form, rows = weights.name, weights.form, weights.matrices * weights.height
    strips, buffer = ceil_div(rows, STRIP_ROWS), f"{name}_shuffled"
    arguments = {
        **_interleaving(weights),
        "weights": name,
        **({"scales": f"{name}_scale"} if operands.scale_bytes else {}),
        **({"zeros": f"{name}_zero"} if form.zero_point else {}),
        "shuffled": buffer,
        "rows": rows,
        "row_chunks": weights.row_chunks,
        "padded_chunks": weights.padded_chunks,
    }
    constants = {"Weights": operands.weights, "GivenScale": "u8" if form.scale == "e8m0" else "u16"}
    row_bytes = operands.stored_row_bytes(weights.padded_chunks * CHUNK_BYTES * 8 // form.bits)
    launch = Launch(source, "shuffle_weights", constants, _THREADS, (strips,), arguments)
    return buffer, strips * STRIP_ROWS * row_bytes, launch


def _converted(
    source: Path,
    weights: Weights,
    kind: str,
    columns: int = 1,
    given_rows: int = 1,
    converted_rows: int = 1,
    factor: float = 1.0,
) -> _Part:
    """Returns the scales or biases in fp32 and in the shuffled order, `columns` for every so many rows."""
    buffer = f"{weights.name}_converted_{kind}"
    count = ceil_div(weights.matrices * weights.height, converted_rows) * columns
    arguments = {
        **_interleaving(weights),
        "given": f"{weights.name}_{kind}",
        "converted": buffer,
        "count": count,
        "columns": columns,
        "given_rows": given_rows,
        "converted_rows": converted_rows,
        "factor": factor,
    }
    constants = {"Given": weights.dtype if kind == "bias" else "fp32"}
    grid = (ceil_div(count, _THREADS),)
    return buffer, 4 * count, Launch(source, "convert_row_values", constants, _THREADS, grid, arguments)


def _interleaving(weights: Weights) -> dict[str, Argument]:
    return {"interleaved_half": weights.height // 2 if weights.interleaved else 0}
