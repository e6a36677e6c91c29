"""Reads what the name of a server's config file says: its operator, widths and format."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from cktune.core.errors import InputError
from cktune.operators.fused_moe.serving.formats import TYPE_NAMES
from cktune.spec.quantization import FP8_BLOCK

_STARTS = {
    "fused_moe": re.compile(r"E=(?P<E>\d+),N=(?P<N>\d+),"),
    "gemm": re.compile(r"N=(?P<N>\d+),K=(?P<K>\d+),"),
}
_TYPE = re.compile(r"dtype=(\w+)")
_16_BITS = ("bf16", "fp16", "bfloat16", "float16")
_BLOCK = re.compile(r"block_shape=\[(\d+), ?(\d+)\]")
_BACKEND = re.compile(r"backend=(\w+)")


@dataclass(frozen=True)
class FileName:
    """It is empty for a name that is not a server's."""

    operator: str | None = None
    widths: Mapping[str, int] = field(default_factory=dict)
    quant: str | None = None
    names_channels: bool = False
    """Whether it says that each channel has an fp8 scale, as only SGLang's do."""

    @property
    def size(self) -> str | None:
        """Returns the layer's size at one token, if the name holds all of it."""
        return f"1x{self.widths['N']}x{self.widths['K']}" if self.operator == "gemm" else None


def is_server_name(path: Path) -> bool:
    return any(start.match(path.name) for start in _STARTS.values())


def read_name(path: Path) -> FileName:
    starts = ((operator, start.match(path.name)) for operator, start in _STARTS.items())
    operator, widths = next(((name, found.groupdict()) for name, found in starts if found), (None, {}))
    quant = _gemm_format(path) if operator == "gemm" else _moe_format(path)
    numbers = {name: int(width) for name, width in widths.items()}
    return FileName(operator, numbers, quant, "per_channel_quant=True" in path.name)


def _gemm_format(path: Path) -> str:
    named = _TYPE.search(path.name)
    if not (named and named[1] == TYPE_NAMES["fp8_block"] and _has_blocks(path)):
        raise InputError(
            f"{path} is not for dtype=fp8_w8a8 with a block_shape, and only the servers' block-fp8 GEMM "
            "is tuned."
        )
    return "fp8_block"


def _moe_format(path: Path) -> str | None:
    if backend := _BACKEND.search(path.name):
        raise InputError(f"{path} is for the {backend[1]} back end, and only the Triton MoE is tuned.")
    named, block = _TYPE.search(path.name), _BLOCK.search(path.name)
    if block and not named:
        raise InputError(
            f"{path} has a block_shape and no dtype, as vLLM names int8 W8A8, "
            "and the servers are tuned in 16 bits, fp8 and int4 only."
        )
    if not named:
        return "none" if is_server_name(path) else None
    if named[1] in _16_BITS:
        return "none"
    if named[1] == TYPE_NAMES["int4"]:
        return "int4"
    if named[1] != TYPE_NAMES["fp8_block"]:
        raise InputError(
            f"{path} is for {named[1]}, and the servers are tuned in 16 bits, fp8 and int4 only."
        )
    return "fp8_block" if _has_blocks(path) else "fp8_channel"


def _has_blocks(path: Path) -> bool:
    """Returns whether the name gives fp8_block's blocks. Any others are an error."""
    block = _BLOCK.search(path.name)
    if block and {int(block[1]), int(block[2])} != {FP8_BLOCK}:
        raise InputError(
            f"{path} is for blocks of {block[1]}x{block[2]}, and fp8_block's are of {FP8_BLOCK}."
        )
    return bool(block)
