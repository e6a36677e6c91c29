"""Holds our MoE against vLLM's Triton kernel in one quantised format. Both are tuned and raced in one run.

FORMAT is fp8_block, fp8_channel or int4. The mxfp4 formats have no such kernel, so ours runs alone.
Further words go to `cktune run`, such as `--budget 3m`, which holds for each model.

Usage: python benchmarks/server_race.py FORMAT FOLDER [WORDS...]
"""

import statistics
import subprocess
import sys
from pathlib import Path

from cktune.api.report import read_ranking
from cktune.reporting.group import RankingGroup
from cktune.reporting.labels import problem_label

TOKENS = (1, 32, 512, 4096)
# Each is hidden x intermediate x experts x topk, and any options.
MODELS = {
    "fp8_block": ["7168x256x256x8", "4096x384x128x8", "2048x768x128x8"],
    "fp8_channel": ["4096x14336x8x2", "2048x768x128x8"],
    "int4": ["7168x256x384x8 -O group_size=32", "2048x768x128x8"],
    "mxfp4": ["2880x2880x128x4"],
    "mxfp4_a4": ["2880x2880x128x4"],
}


def run(quant: str, model: str, folder: str, words: tuple[str, ...]) -> bool:
    size, *options = model.split()
    command = [sys.executable, "-m", "cktune", "run", "fused_moe", "--json", "--results", folder]
    command += ["--sizes", *(f"{tokens}x{size}" for tokens in TOKENS), "-O", f"quant={quant}", *options]
    command += [
        "--provider",
        "native" if quant.startswith("mxfp4") else "native,vllm",
        "--max-configs",
        "160",
    ]
    # A model that fails must not cost the others their figures.
    if status := subprocess.run([*command, *words], stdout=subprocess.DEVNULL).returncode:
        print(f"{model}: cktune exited with {status}")
    return not status


def print_size(group: RankingGroup) -> float | None:
    """Prints a row of the table, and returns our speedup over tuned vLLM if both were timed."""
    best = {row.study.provider: row for row in reversed(group.ranked) if row.time_us}
    ours, theirs = best.get("native"), best.get("vllm")
    speedup = theirs.time_us / ours.time_us if ours and theirs else None
    cells = (
        (ours and ours.time_us, ".1f"),
        (theirs and theirs.time_us, ".1f"),
        (theirs and theirs.baseline_us, ".1f"),
        (speedup, ".2f"),
        (ours and ours.copy_share, ".0%"),
        (theirs and group.searched(theirs.study)[0], "d"),
    )
    failed = [row.study.provider for row in (*group.failed, *group.edge)]
    notes = [f"{failed.count(provider)} of {provider}'s failed" for provider in sorted(set(failed))]
    notes += ["disturbed"] * any(row.disturbed for row in best.values())
    figures = "".join(f"{format(value, form) if value else '-':>13}" for value, form in cells)
    print(f"{figures}  {problem_label(group.study)}  {', '.join(notes)}")
    return speedup


def print_table(groups: list[RankingGroup]) -> None:
    print(", ".join(sorted({group.device.label for group in groups})))
    titles = ("cktune µs", "vLLM µs", "untuned µs", "speedup", "of a copy", "vLLM configs")
    print("".join(f"{title:>13}" for title in titles))
    if speedups := [speedup for group in groups if (speedup := print_size(group))]:
        mean = statistics.geometric_mean(speedups)
        timed = f"{len(speedups)} of {len(groups)} sizes"
        print(f"geometric mean {mean:.2f}x, least {min(speedups):.2f}x, at {timed}")


def main(quant: str, folder: str, *words: str) -> None:
    passed = [run(quant, model, folder, words) for model in MODELS[quant]]
    print_table([g for g in read_ranking(Path(folder)).groups if g.study.problem.get("quant") == quant])
    sys.exit(not all(passed))


if __name__ == "__main__":
    if len(sys.argv) < 3 or sys.argv[1] not in MODELS:
        sys.exit(__doc__)
    main(*sys.argv[1:])
