"""Where the samples of release 0.1.0 are, and how what they hold is set against today's answers."""

import json
from pathlib import Path

SAMPLES = Path(__file__).parent / "0.1.0"
RMSNORM = SAMPLES / "rmsnorm" / "rmsnorm.py"
EXPORT = json.loads((SAMPLES / "best.json").read_text())
ENTRIES, UNSOLVED = EXPORT["entries"], EXPORT["unsolved"]
ROWS = json.loads((SAMPLES / "report.json").read_text())
RUN_KEYS = {"measured", "reused", "failed", "total", "unsolved", "log", "tables"}


def holds(today, stored):
    """Equality, except that a mapping at any depth may have gained keys."""
    if isinstance(stored, dict):
        return all(key in today and holds(today[key], value) for key, value in stored.items())
    return today == stored


def only(record, *keys):
    return {key: record[key] for key in keys}


def lacking(today, stored):
    """Those of the stored records that none of today's holds."""
    assert stored
    return [record for record in stored if not any(holds(candidate, record) for candidate in today)]
