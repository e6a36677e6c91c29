"""The passes of a check. Each runs one case, from one state of memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

from cktune.bench.cases import Case


class Start(Enum):
    """What outputs and workspaces hold before the launch. The value completes a reason for failing."""

    POISON = ""
    LEFTOVER = "on a second launch with other inputs, "
    HUGE = "with huge values in the outputs and workspaces, "
    NEGATIVE = "with negative values in the outputs and workspaces, "
    ZERO = "with zeros in the outputs and workspaces, "


# No single fill exposes every read of stale memory: a maximum ignores NaN, a minimum a huge number,
# and a sum zero.
FILL_BYTES = {Start.POISON: 0xFF, Start.HUGE: 0x7B, Start.NEGATIVE: 0xFB, Start.ZERO: 0x00}

# A kernel that tests one tensor's alignment may assume another's.
_SHIFTED = {Start.HUGE: ("out", "inout"), Start.NEGATIVE: ("in", "out", "inout"), Start.ZERO: ("in",)}


@dataclass(frozen=True, eq=False)
class Pass:
    case: Case
    start: Start = Start.POISON
    shifted: tuple[str, ...] = ()
    """The roles of the tensors that are at the least alignment that `call` accepts for them."""
    reverse: bool = False
    """On the cpu device, blocks, waves and lanes run backwards."""


def plan_passes(cases: Sequence[Case], *, both_orders: bool) -> list[Pass]:
    """Returns the ordinary passes, then those of the edge cases."""
    first, second, *others = (case for case in cases if case.edge is None)
    orders = (False, True) if both_orders else (False,)
    passes = [Pass(first, reverse=reverse) for reverse in orders]
    passes.append(Pass(second, Start.LEFTOVER))
    # An element that is never written can pass by luck in these four, so `second` runs in them all.
    for number, (start, shifted) in enumerate(_SHIFTED.items()):
        passes.append(Pass(second, start, shifted, reverse=both_orders and number % 2 == 0))
    passes += [Pass(case, reverse=both_orders and number % 2 == 0) for number, case in enumerate(others)]
    return passes + [Pass(case, reverse=reverse) for case in cases if case.edge for reverse in orders]
