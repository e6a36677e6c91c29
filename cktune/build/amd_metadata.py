"""Reads the note in which an AMD code object describes its kernels."""

import io
from typing import Any

import msgpack
from elftools.elf.elffile import ELFFile

from cktune.core.plan import Usage


def read_kernels(image: bytes) -> dict[str, dict[str, Any]]:
    """Returns each kernel's entry of `amdhsa.kernels`, by symbol."""
    notes = ELFFile(io.BytesIO(image)).get_section_by_name(".note").iter_notes()
    description = next(note["n_descdata"] for note in notes if note["n_name"] == "AMDGPU")
    return {kernel[".name"]: kernel for kernel in msgpack.unpackb(description)["amdhsa.kernels"]}


def read_usage(image: bytes) -> dict[str, Usage]:
    """Returns each kernel's registers, LDS and spills, by symbol."""
    return {
        symbol: Usage(
            # On gfx90a and later this count includes the accumulation registers.
            registers=kernel[".vgpr_count"],
            lds_bytes=kernel[".group_segment_fixed_size"],
            spill_bytes=kernel[".private_segment_fixed_size"],
            scalar_registers=kernel[".sgpr_count"],
        )
        for symbol, kernel in read_kernels(image).items()
    }
