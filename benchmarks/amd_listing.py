"""Disassembles a gfx942 or gfx950 kernel with LLVM's tools, and counts what it does."""

import re
import subprocess
import tempfile
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

_LINE = re.compile(r"^\s+(\w+)[ \t]*(.*?)\s*// ([0-9A-F]+):.*?(?:<\w+\+0x([0-9a-f]+)>)?$", re.MULTILINE)
# A read from LDS takes about this many cycles.
_LDS_CYCLES = 64
# llvm-mca counts a wave's turns, and a SIMD gives a wave one in four cycles.
_CYCLES_A_TURN = 4


@dataclass(frozen=True)
class Instruction:
    name: str
    operands: str
    offset: int
    jumps_to: int | None

    def is_a(self, *prefixes: str) -> bool:
        return self.name.startswith(prefixes)

    def waits_for(self, counter: str) -> int | None:
        """Returns how many operations of `counter` may be left in flight, if this waits for them."""
        found = re.search(rf"{counter}\((\d+)\)", self.operands) if self.name == "s_waitcnt" else None
        return int(found[1]) if found else None


Code = Sequence[Instruction]


def _output(*command: str, given: str | None = None) -> str:
    return subprocess.run(command, input=given, capture_output=True, text=True, check=True).stdout


def disassemble(image: bytes, symbol: str) -> Code:
    with tempfile.NamedTemporaryFile() as file:
        file.write(image)
        file.flush()
        lines = _LINE.findall(_output("llvm-objdump", f"--disassemble-symbols={symbol}", file.name))
    start = int(lines[0][2], 16)
    return [
        Instruction(name, operands, int(address, 16) - start, int(target, 16) if target else None)
        for name, operands, address, target in lines
    ]


def count(code: Code, *prefixes: str) -> int:
    return sum(instruction.is_a(*prefixes) for instruction in code)


def longest_loop(code: Code) -> Code:
    backwards = [i for i in code if i.jumps_to is not None and i.jumps_to <= i.offset]
    last = max(backwards, key=lambda i: i.offset - i.jumps_to)
    return [i for i in code if last.jumps_to <= i.offset <= last.offset]


def _memory_waits(code: Code) -> Iterator[tuple[int, int]]:
    """Yields the trips to memory so far and the bytes still in flight, at each wait that a load ends.

    A load is one trip later than the last load that was awaited before it. No branch is taken.
    """
    in_flight: deque[tuple[int, int]] = deque()
    trips = 0
    for instruction in code:
        if instruction.is_a("global_load"):
            words = re.search(r"dwordx(\d)", instruction.name)
            in_flight.append((trips + 1, 4 * int(words[1]) if words else 4))
        elif instruction.is_a("global_"):
            in_flight.append((0, 0))
        elif (left := instruction.waits_for("vmcnt")) is not None:
            ended = [in_flight.popleft()[0] for _ in range(len(in_flight) - left)]
            if any(ended):
                trips = max(trips, *ended)
                yield trips, sum(size for _, size in in_flight)


def serial_trips(code: Code) -> int:
    return max(trips for trips, _ in _memory_waits(code))


def least_bytes_in_flight(loop: Code) -> int:
    """Returns the fewest bytes that a lane has in flight once the loop is under way."""
    warming_up = len(list(_memory_waits([*loop, *loop])))
    return min(size for _, size in list(_memory_waits([*loop, *loop, *loop]))[warming_up:])


def _matrix_cycles(instruction: Instruction) -> int:
    """Returns the cycles of an MFMA. Deeper instructions take no longer, but for gfx950's 128 of fp8."""
    if not instruction.is_a("v_mfma"):
        return 0
    is_deep_fp8 = "f8f6f4" in instruction.name and "cbsz:4" not in instruction.operands
    return 32 if "32x32" in instruction.name or is_deep_fp8 else 16


def exposed_lds_waits(loop: Code) -> int:
    """Returns the waits in a pass for a read from LDS that too few MFMAs have covered."""
    issued_at: deque[int | None] = deque()
    cycle = exposed = 0
    for position, instruction in enumerate([*loop, *loop]):
        cycle += _matrix_cycles(instruction)
        if instruction.is_a("ds_"):
            issued_at.append(cycle if instruction.is_a("ds_read") else None)
        elif (left := instruction.waits_for("lgkmcnt")) is not None:
            ended = [issued_at.popleft() for _ in range(len(issued_at) - left)]
            exposed += position >= len(loop) and any(
                at is not None and cycle - at < _LDS_CYCLES for at in ended
            )
    return exposed


def _for_mca(instruction: Instruction) -> str:
    # llvm-mca takes a global load for a flat one, which LDS waits would have to wait for too.
    if instruction.is_a("global_load"):
        result, address = re.match(r"(\S+), v\[?(\d+)", instruction.operands).groups()
        return f"{instruction.name.replace('global', 'buffer')} {result}, v{address}, s[96:99], 0 offen"
    return f"{instruction.name} {instruction.operands}"


def mfma_busy(loop: Code, arch: str) -> float:
    """Returns the MFMAs' share of llvm-mca's cycles for one wave's pass, with its barriers free."""
    text = "\n".join(_for_mca(i) for i in loop if not i.is_a("s_cbranch", "s_branch", "s_barrier"))

    def turns(passes: int) -> int:
        report = _output(
            "llvm-mca", "-mtriple=amdgcn-amd-amdhsa", f"-mcpu={arch}", f"-iterations={passes}", given=text
        )
        return int(re.search(r"Total Cycles:\s+(\d+)", report)[1])

    # The difference leaves out the start and the end.
    return 10 * sum(map(_matrix_cycles, loop)) / (_CYCLES_A_TURN * (turns(12) - turns(2)))
