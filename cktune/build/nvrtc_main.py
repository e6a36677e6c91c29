"""Usage: nvrtc_main.py LIBRARY SOURCE OUTPUT FLAG...

It uses ctypes alone, since importing the CUDA bindings takes as long as compiling a kernel.
"""

import ctypes
import sys
from pathlib import Path


def main(library: str, source: str, output: str, *flags: str) -> int:
    nvrtc = ctypes.CDLL(library)
    # NVRTC opens this companion by name, and pip's copy is on no search path.
    for builtins in Path(library).parent.glob("libnvrtc-builtins.so.*"):
        ctypes.CDLL(str(builtins))
    program = ctypes.c_void_p()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), Path(source).read_bytes(), source.encode(), 0, None, None)

    def fetch(what: str) -> bytes:
        size = ctypes.c_size_t()
        nvrtc[f"nvrtcGet{what}Size"](program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        nvrtc[f"nvrtcGet{what}"](program, buffer)
        return buffer.raw

    status = nvrtc.nvrtcCompileProgram(
        program, len(flags), (ctypes.c_char_p * len(flags))(*map(str.encode, flags))
    )
    sys.stdout.buffer.write(fetch("ProgramLog").rstrip(b"\0"))
    if not status:
        Path(output).write_bytes(fetch("PTX" if output.endswith(".ptx") else "CUBIN"))
    return int(status)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
