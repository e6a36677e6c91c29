"""How much work a sweep may ask for, over all its sizes."""

import warnings

from cktune.core.errors import CktuneWarning, InputError
from cktune.search.sampling import Cost

QUICK_CALLS = 300_000
"""This many calls of the validity rules take a few seconds at most."""
SAMPLED_COMBINATIONS = 50_000
MAX_CALLS = 100_000_000
MAX_HELD = 200_000_000
MAX_BUILT = 1_000_000

_SLOW_CALLS = 1_000_000
_CURE = "List fewer values, or give fewer sizes at a time"


def require_countable(cost: Cost) -> None:
    """Refuses a sweep that would take too much time or memory to go through, and warns of a slow one."""
    if cost.configs > MAX_HELD:
        raise InputError(
            f"The sweep has about {rounded(cost.configs):,} valid configs over these sizes, "
            f"and the limit is {MAX_HELD:,}. {_CURE}."
        )
    needs = f"Finding the sweep's valid configs takes about {rounded(cost.calls):,} calls of its rules"
    if cost.calls > MAX_CALLS:
        raise InputError(f"{needs}, and the limit is {MAX_CALLS:,}. {_CURE}.")
    if cost.calls > _SLOW_CALLS:
        warnings.warn(
            f"{needs}, which may be minutes. {_CURE}, to start sooner.", CktuneWarning, stacklevel=2
        )


def require_buildable(configs: int) -> None:
    """Refuses more configs than `check`, `list` and `build` take."""
    if configs > MAX_BUILT:
        raise InputError(
            f"That is about {rounded(configs):,} configs to compile, and the limit is {MAX_BUILT:,}. "
            "Take a sample with --max-configs, or count them with `run --dry-run`."
        )


def rounded(estimate: float) -> int:
    """Returns an estimate to two significant digits."""
    return int(float(f"{estimate:.2g}"))
