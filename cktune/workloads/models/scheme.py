"""Describes how a checkpoint quantises one layer, whichever tool wrote it."""

from dataclasses import dataclass

PER_TENSOR, PER_ROW = (0, 0), (1, 0)

_NAMES = {
    ("fp4", (1, 16)): "NVFP4",
    ("fp4", (1, 32)): "MXFP4",
    ("fp6", (1, 32)): "MXFP6",
    ("fp8", (1, 32)): "MXFP8",
}


@dataclass(frozen=True)
class Operand:
    """How the weights, or the activations, are quantised."""

    code: str
    """The type of an element, such as `fp8` (which is e4m3), `fp4` or `int4`."""
    block: tuple[int, int]
    """The rows and columns that share a scale; 0 for all of them."""
    zero_point: bool = False
    static: bool = False
    """For activations: whether the checkpoint stores their scale."""
    power_of_two: bool = False
    """Whether scales are rounded to a power of two."""

    def describe(self, what: str, row: str) -> str:
        """Returns a phrase such as `int8 weights per channel`. `row` is the word for one row of `what`."""
        if name := _NAMES.get((self.code, self.block)):
            return f"{name} {what}"
        rows, columns = self.block
        shared = f"in groups of {columns}" if rows == 1 else f"in blocks of {rows}x{columns}"
        shared = {PER_TENSOR: "per tensor", PER_ROW: f"per {row}"}.get(self.block, shared)
        return f"{'asymmetric ' * self.zero_point}{self.code} {what} {shared}"


@dataclass(frozen=True)
class Scheme:
    """The format of one linear layer. An operand that is None has 16 bits."""

    weights: Operand | None = None
    activations: Operand | None = None
    other: str = ""
    """The name of a format that two operands do not describe."""
    caveat: str = ""
    """What the config leaves open about the format, as a clause."""

    def __str__(self) -> str:
        weights = self.weights.describe("weights", "channel") if self.weights else "16-bit weights"
        inputs = self.activations.describe("activations", "token") if self.activations else None
        return self.other or f"{weights} with {inputs or '16-bit activations'}"


UNQUANTISED = Scheme()
