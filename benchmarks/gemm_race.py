"""Holds our dense GEMM against PyTorch's fastest call for each format. Both are tuned and raced in one run.

PyTorch's time is its best of all, which may be with x padded and its scales transposed beforehand, as a
quantiser of its own would write them. "x as given" is its best with that work included. For fp8_block,
vLLM's copy of DeepGEMM joins the race if it runs here.

Further words go to `cktune run`, such as `--budget 6m`, which all formats share. `-P mode=eager` saves
torch.compile's time, but then PyTorch's int8 is not at its best. The same command goes on where a run ended.
"""

import argparse
import subprocess
import sys
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

from provider_race import best_rows, print_heading, print_row, speedup, summary, tune

from cktune.api.report import read_ranking
from cktune.reporting.group import RankingGroup

FORMATS = ("none", "int8", "fp8_channel", "fp8_block")
LAYERS = "2176x7168,7168x2048,10240x8192"
ROWS = "1,16,128,512,4096"
MOST_DECODE_ROWS = 128
DEEPGEMM = Path(__file__).resolve().parent / "gemm_peers" / "deepgemm.py"
COLUMNS = ("quant", "m", "n", "k")
Wanted = tuple[str, int, int, int]


def why_no_deepgemm() -> str | None:
    if not find_spec("vllm"):
        return "vLLM is not installed"
    try:
        done = subprocess.run([sys.executable, DEEPGEMM], capture_output=True, text=True, timeout=90)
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


def print_table(quant: str, groups: list[RankingGroup], rows: list[int]) -> None:
    print(f"\nquant={quant}")
    print_heading(groups, ("cktune µs", "torch µs", "x as given", "DeepGEMM µs", "vs torch", "vs DeepGEMM"))
    speedups = [(group.study.problem.m, print_size(group)) for group in groups]
    for band in filter(None, ([m for m in rows if (m > MOST_DECODE_ROWS) == many] for many in (False, True))):
        label = ", ".join(map(str, dict.fromkeys(band)))
        print(f"m = {label}: {summary([ratio for m, ratio in speedups if m in band], len(band))}")
    # A budget that ends before PyTorch's best config would flatter ours.
    counts = [(study.provider, *group.searched(study)) for group in groups for study in group.studies]
    for provider, sizes in Counter(provider for provider, tried, total in counts if tried < total).items():
        print(f"{provider} has untried configs at {sizes} of these sizes")


def print_tables(folder: Path, problems: list[Wanted]) -> None:
    every = read_ranking(folder).groups if any(folder.rglob("*.jsonl")) else ()
    for quant in dict.fromkeys(problem[0] for problem in problems):
        own = [problem for problem in problems if problem[0] == quant]
        groups = [group for group in every if tuple(map(group.study.problem.get, COLUMNS)) in own]
        print_table(quant, groups, [m for _, m, _, _ in own])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("folder", help="where the results go")
    parser.add_argument("--formats", default=",".join(FORMATS), help="default: %(default)s")
    parser.add_argument("--layers", default=LAYERS, help="each as n x k; default: %(default)s")
    parser.add_argument("--rows", default=ROWS, help="default: %(default)s")
    parser.add_argument("--no-deepgemm", action="store_true", help="save the time of trying it")
    parser.add_argument("--print-only", action="store_true", help="print what the folder holds")
    arguments, words = parser.parse_known_args()
    formats = arguments.formats.split(",")
    layers = [tuple(map(int, layer.split("x"))) for layer in arguments.layers.split(",")]
    rows = list(map(int, arguments.rows.split(",")))
    problems = [(quant, m, n, k) for quant in formats for n, k in layers for m in rows]
    providers, passed = "native,torch", True
    if not arguments.print_only:
        if "fp8_block" in formats and not arguments.no_deepgemm:
            if reason := why_no_deepgemm():
                print(f"DeepGEMM does not run here: {reason}", flush=True)
            else:
                providers += f",{DEEPGEMM}"
        selection = ["--provider", providers, "-P", "x_ready=false,true"]
        passed = tune("gemm", [COLUMNS, *problems], arguments.folder, [*selection, *words])
    print_tables(Path(arguments.folder), problems)
    sys.exit(not passed)


if __name__ == "__main__":
    main()
