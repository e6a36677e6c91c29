"""What the benchmarks share that tune our kernel and another provider's in one run, and print a table."""

import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from cktune.reporting.group import RankingGroup
from cktune.reporting.labels import problem_label
from cktune.reporting.rows import Row


def tune(operator: str, table: Iterable[Iterable[object]], folder: str, words: Sequence[str]) -> bool:
    """Runs `cktune run` on a table of sizes, header first, and returns whether it passed."""
    with tempfile.TemporaryDirectory() as scratch:
        sizes = Path(scratch, "sizes.csv")
        sizes.write_text("\n".join(",".join(map(str, row)) for row in table))
        command = [sys.executable, "-m", "cktune", "run", operator, "--json", "--results", folder]
        status = subprocess.run([*command, "--sizes", sizes, *words], stdout=subprocess.DEVNULL).returncode
    if status:
        print(f"{operator}: cktune exited with {status}")
    return not status


def best_rows(rows: Sequence[Row]) -> dict[str, Row]:
    """Returns the first timed row of each provider."""
    return {row.study.provider: row for row in reversed(rows) if row.time_us}


def speedup(ours: Row | None, theirs: Row | None) -> float | None:
    return theirs.time_us / ours.time_us if ours and theirs else None


def print_heading(groups: Iterable[RankingGroup], titles: Sequence[str]) -> None:
    print(", ".join(sorted({group.device.label for group in groups})))
    print("".join(f"{title:>13}" for title in titles))


def print_row(group: RankingGroup, cells: Iterable[tuple[float | None, str]]) -> None:
    """Prints each value in its format, and then the problem and what went wrong with it."""
    failed = [row.study.provider for row in (*group.failed, *group.edge)]
    notes = [f"{failed.count(provider)} of {provider}'s failed" for provider in sorted(set(failed))]
    notes += ["disturbed"] * any(row.disturbed for row in best_rows(group.ranked).values())
    figures = "".join(f"{format(value, form) if value else '-':>13}" for value, form in cells)
    print(f"{figures}  {problem_label(group.study)}  {', '.join(notes)}")


def summary(speedups: Sequence[float | None], sizes: int) -> str:
    if not (timed := list(filter(None, speedups))):
        return "no size was timed for both"
    mean = statistics.geometric_mean(timed)
    return f"geometric mean {mean:.2f}x, least {min(timed):.2f}x, at {len(timed)} of {sizes} sizes"
