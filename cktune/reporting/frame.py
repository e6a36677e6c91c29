"""Converts a ranking to the pandas DataFrame that `tune()` returns and that JSON and CSV are made from."""

from collections.abc import Iterable
from typing import Any, Final

import pandas as pd

from cktune.core.records import CPU_CAVEAT
from cktune.reporting.group import RankingGroup
from cktune.reporting.rows import Row

_COLUMNS: Final[dict[str, Any]] = {
    "operator": str,
    "provider": str,
    "device": str,
    "timer": str,
    "cache": str,
    "problem": object,
    "config": object,
    "status": str,
    "rank": "Int64",
    "tied": bool,
    "baseline": bool,
    "raced": bool,
    "disturbed": bool,
    "time_us": float,
    "ci_us": object,
    "speedup": float,
    "gbps": float,
    "tflops": float,
    "copy_share": float,
    "registers": "Int64",
    "lds_bytes": "Int64",
    "spill_bytes": "Int64",
    "occupancy": float,
    "reason": str,
    "note": str,
    "noisy": bool,
}


def to_frame(groups: Iterable[RankingGroup], top: int | None = None) -> pd.DataFrame:
    """Returns a DataFrame with one row per config. `top` limits each group as in `RankingGroup.shown`."""
    records: list[tuple[object, ...]] = []
    for group in groups:
        device, note = group.device.label, CPU_CAVEAT if group.device.emulated else ""
        records += (_record(row, device, note) for row in group.shown(top))
    return pd.DataFrame(records, columns=list(_COLUMNS), dtype=object).astype(_COLUMNS)


def _record(row: Row, device: str, note: str) -> tuple[object, ...]:
    study, trial, used = row.study, row.trial, row.trial.resources
    return (
        *(study.operator, study.provider, device, study.timing.timer, study.timing.cache),
        *(study.problem, trial.config, trial.status),
        *(row.rank, row.tied, row.is_baseline, row.stage == "raced", row.disturbed),
        *(row.time_us, row.shown.ci_us if row.shown else None),
        *(row.speedup, row.gbps, row.tflops, row.copy_share),
        *((used.registers, used.lds_bytes, used.spill_bytes, used.occupancy) if used else (None,) * 4),
        *(row.reason, note, row.noisy),
    )
