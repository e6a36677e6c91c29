"""Compares a budgeted search of a server's MoE with trying every config, at three token counts.

The search starts from empty caches, and is timed from outside. Its results are left in FOLDER/search and its
export in FOLDER/configs, for `server_export.py`.

Usage: python benchmarks/server_search.py vllm|sglang MODEL_CONFIG FOLDER [BUDGET]
"""

import os
import subprocess
import sys
import time
from pathlib import Path

from cktune.api.report import read_ranking
from cktune.reporting.group import RankingGroup

TOKENS = (1, 64, 4096)
# The other two values of this one double the time, and change only the order of the blocks.
NARROWED = "GROUP_SIZE_M=1,16"


def run(folder: Path, *words: object) -> tuple[float, dict[int, RankingGroup]]:
    """Tunes into `folder`, with the caches beside it."""
    names = ("CKTUNE_CACHE", "CUDA_CACHE_PATH", "TRITON_CACHE_DIR")
    caches = {name: str(folder.with_name(name)) for name in names}
    command = [sys.executable, "-m", "cktune", "run", "fused_moe", "--json", "--results", folder, *words]
    start = time.perf_counter()
    subprocess.run(list(map(str, command)), env=os.environ | caches, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start, {g.study.problem.tokens: g for g in read_ranking(folder).groups}


def print_search(seconds: float, groups: dict[int, RankingGroup]) -> None:
    trials, space = (
        sum(counts) for counts in zip(*(g.searched(g.study) for g in groups.values()), strict=True)
    )
    print(f"search: {trials} of {space} configs at {len(groups)} token counts in {seconds:.0f} s")
    print(f"all of them would take {seconds / trials * space / 60:.0f} min at that pace")
    for tokens, group in groups.items():
        winner = group.winner
        print(f"  {tokens:>5}: {len(group.rows):>4} tried, {winner.time_us:7.1f} µs, {winner.speedup:.3f}x")


def main(server: str, model: str, folder: str, budget: str = "4m") -> None:
    common, searched = ("--model", model, "--provider", server), Path(folder, "search")
    seconds, picks = run(searched, *common, "--budget", budget)
    print_search(seconds, picks)
    export = ["export", "--results", searched, "--format", server, "-o", Path(folder, "configs")]
    subprocess.run([sys.executable, "-m", "cktune", *export], check=True)

    every = ("--tokens", ",".join(map(str, TOKENS)), "--strategy", "exhaustive", "-P", NARROWED)
    seconds, bests = run(Path(folder, "exhaustive"), *common, *every)
    trials = sum(len(group.rows) for group in bests.values())
    print(f"exhaustive: {trials} trials in {seconds:.0f} s")
    for tokens, group in bests.items():
        pick, best = picks[tokens].winner, group.winner
        # Both races have the server's choice, which takes out any drift between the two runs.
        print(
            f"  {tokens:>5}: best of {len(group.rows)} ({len(group.failed)} failed) {best.time_us:.1f} µs; "
            f"the pick is {pick.time_us / best.time_us - 1:+.1%}, "
            f"or {best.speedup / pick.speedup - 1:+.1%} by speedups"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
