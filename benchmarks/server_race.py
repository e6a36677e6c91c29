"""Holds our MoE against vLLM's Triton kernel in one quantised format. Both are tuned and raced in one run.

FORMAT is fp8_block, fp8_channel or int4. The mxfp4 formats have no such kernel, so their peer is our own
MoE in bf16. Further words go to `cktune run`, such as `--max-configs 96` in place of 160.

Usage: python benchmarks/server_race.py FORMAT FOLDER [WORDS...]
"""

import sys
from pathlib import Path

from provider_race import best_rows, print_heading, print_row, speedup, summary, tune

from cktune.api.report import read_ranking
from cktune.reporting.group import RankingGroup

TOKENS = (1, 32, 512, 4096)
COLUMNS = ("tokens", "quant", "hidden", "intermediate", "experts", "topk", "group_size")
MODELS = {
    "fp8_block": [(7168, 256, 256, 8, ""), (4096, 384, 128, 8, ""), (2048, 768, 128, 8, "")],
    "fp8_channel": [(4096, 14336, 8, 2, ""), (2048, 768, 128, 8, "")],
    "int4": [(7168, 256, 384, 8, 32), (2048, 768, 128, 8, 128)],
    "mxfp4": [(2880, 2880, 128, 4, "")],
    "mxfp4_a4": [(2880, 2880, 128, 4, "")],
}


def run(quant: str, folder: str, words: tuple[str, ...]) -> bool:
    formats, providers = (
        ([quant, "none"], "native") if quant.startswith("mxfp4") else ([quant], "native,vllm")
    )
    rows = [(tokens, each, *model) for each in formats for model in MODELS[quant] for tokens in TOKENS]
    limit = [] if any(word.startswith("--max-configs") for word in words) else ["--max-configs", "160"]
    return tune("fused_moe", [COLUMNS, *rows], folder, ["--provider", providers, *limit, *words])


def print_against_vllm(group: RankingGroup) -> float | None:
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


def print_against_bf16(group: RankingGroup, every: list[RankingGroup]) -> float | None:
    """Prints a row of the table, and returns the speedup over our 16-bit kernels if both were timed."""
    unquantized = group.study.problem.replace(quant="none")
    ours = best_rows(group.ranked).get("native")
    bf16 = best_rows([row for g in every if g.study.problem == unquantized for row in g.ranked]).get("native")
    times = [(row and row.time_us, ".1f") for row in (ours, bf16)]
    print_row(group, [*times, (speedup(ours, bf16), ".2f"), (ours and ours.copy_share, ".0%")])
    return speedup(ours, bf16)


def main(quant: str, folder: str, *words: str) -> None:
    passed = run(quant, folder, words)
    every = list(read_ranking(Path(folder)).groups)
    groups = [group for group in every if group.study.problem.get("quant") == quant]
    if quant.startswith("mxfp4"):
        print_heading(groups, ("cktune µs", "bf16 µs", "speedup", "of a copy"))
        speedups = [print_against_bf16(group, every) for group in groups]
    else:
        print_heading(groups, ("cktune µs", "vLLM µs", "untuned µs", "speedup", "of a copy", "vLLM configs"))
        speedups = [print_against_vllm(group) for group in groups]
    print(summary(speedups, len(groups)))
    sys.exit(not passed)


if __name__ == "__main__":
    if len(sys.argv) < 3 or sys.argv[1] not in MODELS:
        sys.exit(__doc__)
    main(*sys.argv[1:])
