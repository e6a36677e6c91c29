"""Holds our dense GEMM against PyTorch's fastest call for each format. Both are tuned and raced in one run.

PyTorch's time is its best of all, which may be with x padded and its scales transposed beforehand, as a
quantiser of its own would write them. "x as given" is its best with that work included. For fp8_block,
vLLM's copy of DeepGEMM joins the race if it runs here.

Further words go to `cktune run`, such as `--budget 1m`, which holds for each format.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from provider_race import best_rows, print_heading, print_row, speedup, summary, tune

from cktune.api.report import read_ranking
from cktune.reporting.group import RankingGroup

FORMATS = ("none", "int8", "fp8_channel", "fp8_block")
LAYERS = "2176x7168,7168x2048,10240x8192"
ROWS = "1,16,128,512,4096"
MOST_DECODE_ROWS = 128
DEEPGEMM = Path(__file__).resolve().parent / "gemm_peers" / "deepgemm.py"


def why_no_deepgemm() -> str | None:
    try:
        done = subprocess.run([sys.executable, DEEPGEMM], capture_output=True, text=True, timeout=300)
    except subprocess.TimeoutExpired as error:
        return f"one product took over {error.timeout:.0f} s"
    if not done.returncode:
        return None
    return " ".join(done.stderr.strip().splitlines()[-1:]) or f"it exited with {done.returncode}"


def print_size(group: RankingGroup) -> float | None:
    """Prints a row of the table, and returns our speedup over PyTorch if both were timed."""
    best = best_rows(group.ranked)
    ours, theirs, deepgemm = (best.get(name) for name in ("native", "torch", "deepgemm"))
    as_given = best_rows([row for row in group.ranked if not row.trial.config.get("x_ready")]).get("torch")
    times = [(row and row.time_us, ".1f") for row in (ours, theirs, as_given, deepgemm)]
    print_row(group, [*times, (speedup(ours, theirs), ".2f"), (speedup(ours, deepgemm), ".2f")])
    return speedup(ours, theirs)


def print_table(quant: str, groups: list[RankingGroup], sizes: list[tuple[int, ...]]) -> None:
    print(f"\nquant={quant}")
    print_heading(groups, ("cktune µs", "torch µs", "x as given", "DeepGEMM µs", "vs torch", "vs DeepGEMM"))
    speedups = [(group.study.problem.m, print_size(group)) for group in groups]
    rows = [m for m, _, _ in sizes]
    for band in filter(None, ([m for m in rows if (m > MOST_DECODE_ROWS) == many] for many in (False, True))):
        label = ", ".join(map(str, dict.fromkeys(band)))
        print(f"m = {label}: {summary([ratio for m, ratio in speedups if m in band], len(band))}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("folder", help="where the results go")
    parser.add_argument("--formats", default=",".join(FORMATS), help="default: %(default)s")
    parser.add_argument("--layers", default=LAYERS, help="each as n x k; default: %(default)s")
    parser.add_argument("--rows", default=ROWS, help="default: %(default)s")
    arguments, words = parser.parse_known_args()
    typed = [f"{m}x{layer}" for layer in arguments.layers.split(",") for m in arguments.rows.split(",")]
    sizes = [tuple(map(int, size.split("x"))) for size in typed]
    passed = []
    for quant in arguments.formats.split(","):
        providers, reason = "native,torch", None
        if quant == "fp8_block" and not (reason := why_no_deepgemm()):
            providers += f",{DEEPGEMM}"
        selection = ["--sizes", *typed, "-O", f"quant={quant}", "--provider", providers]
        passed.append(tune(quant, "gemm", arguments.folder, [*selection, "-P", "x_ready=false,true", *words]))
        # Each table is printed at once, in case a later format runs out of time.
        if any(Path(arguments.folder).rglob("*.jsonl")):
            problems = ((group, group.study.problem) for group in read_ranking(Path(arguments.folder)).groups)
            wanted = [(quant, *size) for size in sizes]
            groups = [g for g, p in problems if tuple(map(p.get, ("quant", "m", "n", "k"))) in wanted]
            print_table(quant, groups, sizes)
        if reason:
            print(f"DeepGEMM does not run here: {reason}")
        sys.stdout.flush()
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
