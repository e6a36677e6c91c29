"""Whether a time has changed."""

from typing import Literal

from cktune.model.records import Measurement

Verdict = Literal["faster", "slower", "same", "unclear", "fails", "fixed", "missing", "new"]


def judge(old: Measurement, new: Measurement, threshold: float) -> Verdict:
    """A change must pass the threshold and clear both intervals; `same` must hold across both intervals."""
    limit = 1 + threshold
    (old_low, old_high), (new_low, new_high) = old.ci_us, new.ci_us
    if new.time_us > old.time_us * limit and new_low > old_high:
        return "slower"
    if old.time_us > new.time_us * limit and old_low > new_high:
        return "faster"
    if new_high <= old_low * limit and old_high <= new_low * limit:
        return "same"
    return "unclear"
