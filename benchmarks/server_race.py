"""Holds our MoE against vLLM's Triton kernel in one quantised format. Both are tuned and raced in one run.

FORMAT is fp8_block, fp8_channel or int4. The mxfp4 formats have no such kernel, so ours runs alone.
Further words go to `cktune run`, such as `--budget 3m`, which holds for each model.

Usage: python benchmarks/server_race.py FORMAT FOLDER [WORDS...]
"""

import sys
from pathlib import Path

from provider_race import best_rows, print_heading, print_row, speedup, summary, tune

from cktune.api.report import read_ranking
from cktune.reporting.group import RankingGroup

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
    selection = ["--sizes", *(f"{tokens}x{size}" for tokens in TOKENS), "-O", f"quant={quant}", *options]
    providers = "native" if quant.startswith("mxfp4") else "native,vllm"
    return tune(
        model, "fused_moe", folder, [*selection, "--provider", providers, "--max-configs", "160", *words]
    )


def print_size(group: RankingGroup) -> float | None:
    """Prints a row of the table, and returns our speedup over tuned vLLM if both were timed."""
    best = best_rows(group.ranked)
    ours, theirs = best.get("native"), best.get("vllm")
    cells = (
        (ours and ours.time_us, ".1f"),
        (theirs and theirs.time_us, ".1f"),
        (theirs and theirs.baseline_us, ".1f"),
        (speedup(ours, theirs), ".2f"),
        (ours and ours.copy_share, ".0%"),
        (theirs and group.searched(theirs.study)[0], "d"),
    )
    print_row(group, cells)
    return speedup(ours, theirs)


def print_table(groups: list[RankingGroup]) -> None:
    print_heading(groups, ("cktune µs", "vLLM µs", "untuned µs", "speedup", "of a copy", "vLLM configs"))
    print(summary([print_size(group) for group in groups], len(groups)))


def main(quant: str, folder: str, *words: str) -> None:
    passed = [run(quant, model, folder, words) for model in MODELS[quant]]
    print_table([g for g in read_ranking(Path(folder)).groups if g.study.problem.get("quant") == quant])
    sys.exit(not all(passed))


if __name__ == "__main__":
    if len(sys.argv) < 3 or sys.argv[1] not in MODELS:
        sys.exit(__doc__)
    main(*sys.argv[1:])
