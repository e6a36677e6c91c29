"""Finds the changes between the old and the new results, size by size and config by config."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from cktune.core.records import Measurement
from cktune.reporting.compare.inputs import ConfigResult, SizeResult
from cktune.reporting.compare.pairing import pair_up

Verdict = Literal["faster", "slower", "same", "unclear", "fails", "fixed", "missing", "new"]

_BAD: tuple[Verdict, ...] = ("slower", "fails", "missing")
_STATUS_ORDER = {"ok": 2, "edge": 1}


@dataclass(frozen=True)
class Change:
    """An old and a new config result, and the verdict on the difference."""

    old: ConfigResult | None
    new: ConfigResult | None
    verdict: Verdict

    @property
    def ratio(self) -> float | None:
        """Returns the new time divided by the old, or None if either is missing."""
        if self.old and self.new and self.old.measurement and self.new.measurement:
            return self.new.measurement.time_us / self.old.measurement.time_us
        return None


@dataclass(frozen=True)
class SizeChange:
    """The changes at one size: between the two winners, and for single configs."""

    old: SizeResult | None
    new: SizeResult | None
    winners: Change
    configs: list[Change]
    """The changes of configs that both sides tried. Without `--per-config`, only those that now fail."""

    @property
    def either(self) -> SizeResult:
        """Returns the old result, or the new one if there is no old one."""
        result = self.old or self.new
        assert result
        return result


@dataclass(frozen=True)
class Comparison:
    """The changes at every size, and the settings that they were judged with."""

    sizes: list[SizeChange]
    threshold: float
    per_config: bool

    @property
    def changes(self) -> list[Change]:
        return [change for size in self.sizes for change in (size.winners, *size.configs)]

    @property
    def regressed(self) -> bool:
        return any(change.verdict in _BAD for change in self.changes)

    @property
    def unclear(self) -> bool:
        """Returns whether a regression could be hidden in a size or config that could not be judged."""
        return any(change.verdict == "unclear" for change in self.changes)


def compare(
    old: Sequence[SizeResult], new: Sequence[SizeResult], threshold: float, per_config: bool
) -> Comparison:
    """Pairs the old results with the new and judges each pair. `threshold` is a fraction, such as 0.05."""
    sizes = []
    for before, after in pair_up(old, new):
        configs = [c for c in _config_changes(before, after, threshold) if per_config or c.verdict == "fails"]
        sizes.append(SizeChange(before, after, _winner_change(before, after, threshold), configs))
    return Comparison(sizes, threshold, per_config)


def _winner_change(old: SizeResult | None, new: SizeResult | None, threshold: float) -> Change:
    before, after = old.winner if old else None, new.winner if new else None
    if old is None or new is None:
        return Change(before, after, "new" if new else "missing")
    if before is None or after is None:
        return Change(before, after, "fails" if before else "fixed" if after else "same")
    return _change(before, after, threshold, old.timing.cache == new.timing.cache)


def _config_changes(old: SizeResult | None, new: SizeResult | None, threshold: float) -> Iterator[Change]:
    if old and new:
        for config, before in old.outcomes.items():
            if after := new.outcomes.get(config):
                yield _change(before, after, threshold, old.timing.cache == new.timing.cache)


def _change(old: ConfigResult, new: ConfigResult, threshold: float, same_cache: bool) -> Change:
    was, now = _STATUS_ORDER.get(old.status, 0), _STATUS_ORDER.get(new.status, 0)
    if was != now:
        return Change(old, new, "fails" if now < was else "fixed")
    if old.measurement is None or new.measurement is None:
        return Change(old, new, "same")
    if old.disturbed or new.disturbed or not same_cache:
        return Change(old, new, "unclear")
    return Change(old, new, judge(old.measurement, new.measurement, threshold))


def judge(old: Measurement, new: Measurement, threshold: float) -> Verdict:
    """Returns `slower`, `faster`, `same` or `unclear` for two measurements.

    A change must exceed the threshold, with intervals that do not overlap. `same` needs every pair of times
    in the two intervals to be within the threshold.
    """
    limit = 1 + threshold
    (old_low, old_high), (new_low, new_high) = old.ci_us, new.ci_us
    if new.time_us > old.time_us * limit and new_low > old_high:
        return "slower"
    if old.time_us > new.time_us * limit and old_low > new_high:
        return "faster"
    if new_high <= old_low * limit and old_high <= new_low * limit:
        return "same"
    return "unclear"
