"""Explains a winner: which parameters decide the time, what limits its speed, and what to try next."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from cktune.core.params import Value
from cktune.reporting import labels
from cktune.reporting.group import RankingGroup
from cktune.reporting.rows import Row

Limit = Literal["bandwidth", "compute", "launch", "spills", "occupancy", "unknown"]

_NEAR_COPY = 0.70
_NEAR_PEAK = 0.50
"""The share of peak that counts as compute-bound. It is below `_NEAR_COPY` since the peak is nominal."""
_LAUNCH_US = 4.0
"""A generous bound on what starting a kernel and its first trip to memory cost."""
_LOW_OCCUPANCY = 0.5
_MIN_COST_FOR_HINT = 1.01


@dataclass(frozen=True)
class Effect:
    """How much one parameter affects the time."""

    parameter: str
    share: float
    """The share of the variance in log time that this parameter explains beyond those listed before it."""
    best: Value
    other: Value
    """The parameter's value in the fastest config that does not use the winner's value, `best`."""
    cost: float
    """That config's time divided by the winner's."""
    tied: bool
    noisy: bool
    """True if that config's time cannot be judged against the winner's, so `cost` means little."""


@dataclass(frozen=True)
class Explanation:
    """Why a group's winner wins, what limits it, and which values to try next."""

    effects: list[Effect]
    """The effect of each parameter that varies, the largest first."""
    limit: Limit
    evidence: str
    hints: list[str]


def explain(group: RankingGroup) -> Explanation | None:
    """Returns the explanation of the group's winner, or None if no config is valid."""
    if (winner := group.winner) is None:
        return None
    # Providers have different parameters, so only the winner's own are compared.
    rows = [row for row in group.ranked if row.study is winner.study]
    effects = _effects(rows)
    tried = [row for row in group.rows if row.study is winner.study]
    hints = [hint for effect in effects if (hint := _edge_hint(effect, tried))]
    limit, evidence = _limit(winner, emulated=group.device.emulated)
    return Explanation(effects, limit, evidence, hints)


def _effects(rows: list[Row]) -> list[Effect]:
    times = np.array([row.measurement.time_us for row in rows if row.measurement], dtype=float)
    configs = [vars(row.trial.config) for row in rows]
    groups = {
        name: _codes([config.get(name, best) for config in configs]) for name, best in configs[0].items()
    }
    effects = []
    for name, share in _shares({name: codes for name, codes in groups.items() if codes.any()}, np.log(times)):
        index = int(np.flatnonzero(groups[name])[0])
        rival = rows[index]
        best, other, cost = configs[0][name], configs[index][name], rival.slowdown_against(rows[0])
        effects.append(Effect(name, share, best, other, cost, rival.tied, rival.noisy))
    return sorted(effects, key=lambda effect: (effect.share, effect.cost), reverse=True)


def _codes(values: list[Value]) -> NDArray[np.intp]:
    """Numbers the values in order of appearance, so that the winner's is 0."""
    codes = {value: code for code, value in enumerate(dict.fromkeys(values))}
    return np.array([codes[value] for value in values])


def _shares(groups: dict[str, NDArray[np.intp]], times: NDArray[np.float64]) -> Iterator[tuple[str, float]]:
    """Yields each parameter with the share of the variance that it explains.

    It uses forward selection by group means, so parameters that vary together are credited only once.
    """
    left = times - times.mean()
    total = float(left @ left) if np.ptp(times) else math.inf
    groups = dict(groups)
    while groups:
        fits = {
            name: (np.bincount(codes, left) / np.bincount(codes))[codes] for name, codes in groups.items()
        }
        # By chance alone each further value explains a little, so subtract that.
        chance = float(left @ left) / len(times)
        gains = {name: float(fit @ fit) - chance * int(groups[name].max()) for name, fit in fits.items()}
        name = max(gains, key=gains.__getitem__)
        yield name, max(gains[name] / total, 0.0)
        left = left - fits[name]
        del groups[name]


def _edge_hint(effect: Effect, tried: list[Row]) -> str | None:
    """Suggests a wider sweep if the winning value is the largest or smallest that was tried."""
    best = effect.best
    # Flags and names are not ordered, so they have no next value to suggest.
    if type(best) is not int or effect.tied or effect.noisy or effect.cost < _MIN_COST_FOR_HINT:
        return None
    swept = {value for row in tried if type(value := row.trial.config.get(effect.parameter)) is int}
    if best <= 1 or min(swept) < best < max(swept):
        return None
    end, beyond = ("largest", best * 2) if best == max(swept) else ("smallest", best // 2)
    return (
        f"{effect.parameter}={best} is the {end} value tried. "
        f"If the kernel allows it, run with -P {effect.parameter}={best},{beyond}"
    )


def _limit(winner: Row, emulated: bool) -> tuple[Limit, str]:
    """Returns what limits the winner's speed, and the evidence in words."""
    if emulated:
        return "unknown", "an emulated kernel meets none of a GPU's limits"
    copy, compute, used = winner.copy_share or 0, winner.compute_share or 0, winner.trial.resources
    if compute > copy:
        roof = f"{labels.figure(winner.tflops)} TFLOP/s, {compute:.0%} of the nominal matrix rate"
    elif copy:
        roof = f"{labels.figure(winner.gbps)} GB/s, {copy:.0%} of the measured copy bandwidth"
    else:
        return "unknown", "the log holds no copy bandwidth to compare with"
    if compute > copy and compute >= _NEAR_PEAK:
        return "compute", f"it reaches {roof}"
    if copy >= _NEAR_COPY:
        return "bandwidth", f"it reaches {roof}"
    assert winner.time_us
    work_us = winner.time_us * max(copy, compute)
    if winner.time_us - work_us <= _LAUNCH_US:
        return "launch", f"its work would take only {work_us:.2f} of its {winner.time_us:.2f} µs at full rate"
    if used and used.spill_bytes:
        return "spills", f"each thread spills {used.spill_bytes} bytes, and it reaches only {roof}"
    if used and used.occupancy < _LOW_OCCUPANCY:
        cause = f"{used.registers} registers and {used.lds_bytes} bytes of LDS"
        return "occupancy", f"{cause} leave {used.occupancy:.0%} occupancy, and it reaches only {roof}"
    return "unknown", f"it reaches {roof}; the log shows no spills or low occupancy, so profile it"
