"""An export as a table, with a row for each entry."""

import pandas as pd

from cktune.core.best import Best


def to_table(best: Best) -> pd.DataFrame:
    """Returns the columns of `cktune report --format csv` that tell winners apart."""
    rows = [
        {
            "operator": entry.operator,
            "provider": entry.provider,
            "device": entry.device.label,
            "problem": entry.problem,
            "config": entry.config,
            "layout": entry.layout or "",
            "status": entry.status,
            "time_us": entry.time_us,
            "ci_us": entry.ci_us,
            "baseline_us": entry.baseline_us,
            "speedup": entry.baseline_us and entry.baseline_us / entry.time_us,
            "note": " ".join(entry.warnings),
            # With a dot, these never displace an option or a parameter of the same name.
            "timing.timer": entry.timing.timer,
            "timing.cache": entry.timing.cache,
            "cover.slowdown": round(entry.slowdown, 6),
        }
        for entry in best.entries
    ]
    return pd.DataFrame(rows)
