"""Races cktune, Kernel Tuner and Triton's autotuner on smoothquant, then audits cktune's picks and times.

Each tuner is a process of its own, timed from outside, with every cache empty: its own and the driver's.

Usage: python benchmarks/tuner_race.py [--alone]      (--alone leaves the other two tuners out)
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from rivals import Step, copies_for, gpu, kernel_step, launches_for, race
from smoothquant_peers import SIZES, make_tensors

from cktune.api.build import candidates_of
from cktune.api.report import read_ranking
from cktune.build.nvrtc import Nvrtc
from cktune.build.sources import INCLUDE
from cktune.core.params import Problem
from cktune.operators.registry import find_operator
from cktune.reporting.rows import Row
from cktune.spec.candidate import Candidate
from cktune.store.files import KERNELS
from cktune.workloads.selection import Selection

HERE = Path(__file__).parent
SPACE = HERE / "tuners" / "space.toml"
RUNS = 5


def timed(command: list[object], caches: Path) -> tuple[float, str]:
    names = ("CKTUNE_CACHE", "CUDA_CACHE_PATH", "TRITON_CACHE_DIR")
    env = {**os.environ, **{name: str(caches / name) for name in names}}
    env["PYTHONPATH"] = os.pathsep.join([str(HERE), env.get("PYTHONPATH", "")])
    # The GPU's utilisation is an average, in which the last process still shows for a second.
    time.sleep(1)
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *map(str, command)], env=env, stdout=subprocess.PIPE, check=True)
    return time.perf_counter() - start, done.stdout.decode()


def compile_bytecode(scratch: Path) -> None:
    """Gives every tuner the .pyc files that pip would have written. Some images have none."""
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ.setdefault("PYTHONPYCACHEPREFIX", str(scratch / "bytecode"))
    modules = (
        "cktune.cli.progress, cktune.tuning.run, pandas, scipy.special, pynvml",
        "kernel_tuner",
        "smoothquant_peers",
    )
    for child in [subprocess.Popen([sys.executable, "-c", f"import {names}"], cwd=HERE) for names in modules]:
        child.wait()


def run_cktune(scratch: Path, name: str, *flags: str) -> tuple[float, dict[Problem, list[Row]]]:
    """Returns the seconds a trial, and the rankings. Every run after the first finds its kernels compiled."""
    words = [
        "run",
        "smoothquant",
        "--sizes",
        *SIZES,
        "--device",
        "cuda",
        "--json",
        "--results",
        scratch / name,
    ]
    seconds, printed = timed(["-m", "cktune", *words, "--sweep", SPACE, *flags], scratch / "cktune")
    cost = print_cost(f"cktune, {name}", seconds, json.loads(printed)["measured"])
    return cost, {c.study.problem: c.ranked for c in read_ranking(scratch / name).groups}


def run_rival(scratch: Path, name: str, our_cost: float) -> list[dict]:
    """Returns what the rival found at each size. `our_cost` is our seconds a trial from empty caches."""
    script, result = HERE / "tuners" / f"with_{name}.py", scratch / f"{name}.json"
    seconds, _ = timed([script, scratch / "space.json", result], scratch / name)
    sizes = json.loads(result.read_text())
    cost = print_cost(name, seconds, sum(size["trials"] for size in sizes))
    print(f"  that is {cost / our_cost:.1f}x cktune's time a trial")
    print("  it reported, in µs:", *(f"{size['time_us']:.1f}" for size in sizes))
    return sizes


def print_cost(name: str, seconds: float, trials: int) -> float:
    """Prints what a run took, and returns its seconds a trial."""
    print(f"{name}: {trials} trials in {seconds:.1f} s, {seconds / trials * 1e3:.1f} ms a trial")
    return seconds / trials


def write_space(path: Path, spaces: dict[Problem, list[Candidate]]) -> None:
    def describe(candidate: Candidate) -> dict:
        (launch,) = candidate.plan.launches
        values = {name: int(v) for name, v in launch.constants.items() if name not in ("X", "Q", "nearest")}
        values["min_blocks"] = launch.min_blocks
        return {"values": values, "threads": launch.threads, "blocks": launch.grid[0]}

    flags = [
        flag for flag in Nvrtc(gpu().description.target).flags if flag.startswith(("--std", "--device", "-D"))
    ]
    sizes = [{"m": p.m, "n": p.n, "launches": list(map(describe, space))} for p, space in spaces.items()]
    path.write_text(json.dumps({"flags": [*flags, f"-I{KERNELS}", f"-I{INCLUDE}"], "sizes": sizes}))


def profiled_us(step: Step, copies: int) -> float:
    """The kernel's own duration, by CUPTI."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for launch in range(200):
            step(launch % copies)
        torch.cuda.synchronize()
    return statistics.median(e.device_time for e in profile.events() if e.name.startswith("smoothquant"))


def audit(space: list[Candidate], winners: list[Row], stream: Row, rival_pick: int | None) -> None:
    """Times every config again with PyTorch's graphs and events, and the contenders at length."""
    problem = space[0].problem
    copies = [make_tensors(problem.m, problem.n) for _ in range(copies_for(winners[0].study.bytes))]
    steps = {c.config: kernel_step("smoothquant", problem, c.config, copies) for c in space}
    timing = (len(copies), launches_for(winners[0].time_us))
    rough = race(steps, *timing, rounds=1)
    picks = [row.trial.config for row in winners] + ([] if rival_pick is None else [space[rival_pick].config])
    contenders = {*sorted(rough, key=rough.get)[:16], *picks}
    true_us = race({config: steps[config] for config in contenders}, *timing, rounds=61)
    losses = " ".join(f"{true_us[pick] / min(true_us.values()) - 1:+.1%}" for pick in picks)
    print(f"{problem.m}x{problem.n}, {len(space)} configs")
    print(f"  picks over the true best{'' if rival_pick is None else ' (last: Kernel Tuner)'}: {losses}")
    for timer, row in (("graph", winners[0]), ("stream", stream)):
        profiled = profiled_us(steps[row.trial.config], len(copies))
        print(f"  {timer} timer {row.time_us:.2f} µs, profiler {profiled:.2f} µs")


def print_repeatability(first: dict[Problem, list[Row]], reruns: list[dict[Problem, list[Row]]]) -> None:
    earlier = {(p, row.trial.config): row for p, rows in first.items() for row in rows}
    pairs = [(earlier[p, row.trial.config], row) for run in reruns for p, rows in run.items() for row in rows]
    for label, chosen in (("all rows", pairs), ("winners", [pair for pair in pairs if pair[0].rank == 1])):
        inside = sum(
            old.measurement.ci_us[0] <= new.time_us <= old.measurement.ci_us[1]
            or abs(new.time_us / old.time_us - 1) <= 0.01
            for old, new in chosen
        )
        print(f"reruns inside the first interval or 1%, {label}: {inside} of {len(chosen)}")


def main(scratch: Path, alone: bool) -> None:
    # The other processes must have the GPU to themselves, but an idle context does not disturb them.
    print(torch.cuda.get_device_name())
    spaces: dict[Problem, list[Candidate]] = {}
    for candidate in candidates_of(
        Selection(find_operator("smoothquant"), SIZES, sweep=SPACE), gpu().description.target
    ):
        spaces.setdefault(candidate.problem, []).append(candidate)
    write_space(scratch / "space.json", spaces)

    compile_bytecode(scratch)
    cost, first = run_cktune(scratch, "empty caches")
    runs = [first, *(run_cktune(scratch, f"warm cache {n}", "--seed", str(n))[1] for n in range(1, RUNS))]
    _, stream = run_cktune(
        scratch, "stream timer", "--timer", "stream", "--max-configs", "12", "--strategy", "random"
    )
    print_repeatability(runs[0], runs[1:])
    picks = (
        [None] * len(spaces) if alone else [size["pick"] for size in run_rival(scratch, "kernel_tuner", cost)]
    )

    os.environ["CKTUNE_CACHE"] = str(scratch / "cktune" / "CKTUNE_CACHE")
    for (problem, space), pick in zip(spaces.items(), picks, strict=True):
        audit(space, [run[problem][0] for run in runs], stream[problem][0], pick)
    if not alone:
        run_rival(scratch, "triton", cost)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), alone="--alone" in sys.argv)
