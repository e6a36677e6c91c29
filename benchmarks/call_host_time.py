"""Compares the host time of an eager `call` in this checkout with that at another commit.

    python benchmarks/call_host_time.py --base COMMIT

It needs PyTorch and no GPU. The launches are left out, so the figures are CPU times of cktune's own Python.
Each side has a process of its own, and the two take turns.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CASES = ("smoothquant", "topk", "rotary", "prepared fused_moe")
CALLS = 500


def make_cases(folder: Path) -> dict[str, Callable[[], None]]:
    """Returns a function for each case, which makes two calls with other addresses."""
    import torch

    import cktune
    from cktune.dispatch.session import Session
    from tests.dispatch.exports import entry, write

    Session._make_launcher = lambda _: lambda calls: None
    sizes = {"smoothquant": "4x64", "topk": "4x16x2", "rotary": "4x2x16", "fused_moe": "4x64x32x4x2"}
    options = {"rotary": {"kv_heads": 1}}
    entries = (entry(name, size, **options.get(name, {})) for name, size in sizes.items())
    tuned = cktune.load(write(folder / "best.json", *entries))
    half, single = (lambda *shape: torch.zeros(shape, dtype=torch.bfloat16)), torch.zeros
    layer = tuned.prepare("fused_moe", w1=half(4, 64, 64), w2=half(4, 64, 32), max_tokens=4)

    def tensors() -> dict[str, dict]:
        x, ids = half(4, 64), single(4, 2).int()
        tables = {"cos": half(8, 8), "sin": half(8, 8), "positions": torch.arange(4)}
        return {
            "smoothquant": {"x": x, "smscale": single(64), "qy": single(4, 64).char(), "yscale": single(4)},
            "topk": {"x": half(4, 16), "values": single(4, 2), "indices": ids},
            "rotary": {"q": half(4, 2, 16), "k": half(4, 1, 16), **tables},
            "prepared fused_moe": {"x": x, "topk_ids": ids, "topk_weights": single(4, 2), "out": half(4, 64)},
        }

    def case(name: str) -> Callable[[], None]:
        first, second = tensors()[name], tensors()[name]
        if name in sizes:
            return lambda: (tuned.call(name, **first), tuned.call(name, **second))
        return lambda: (layer.call(**first), layer.call(**second))

    return {name: case(name) for name in CASES}


def serve(folder: Path) -> None:
    """Answers the name of each case with the microseconds of one call."""
    cases = make_cases(folder)
    for line in sys.stdin:
        pair, start = cases[line.strip()], time.thread_time()
        for _ in range(CALLS // 2):
            pair()
        print((time.thread_time() - start) / CALLS * 1e6, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--base", default="HEAD")
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.serve:
            return serve(Path(folder))
        archive = subprocess.run(
            ["git", "archive", arguments.base], cwd=ROOT, check=True, capture_output=True
        )
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        command = [sys.executable, __file__, "--serve"]
        sides = [
            subprocess.Popen(command, env=os.environ | {"PYTHONPATH": str(tree)}, **pipes)
            for tree in (folder, ROOT)
        ]

        def ask(side: subprocess.Popen, name: str) -> float:
            print(name, file=side.stdin, flush=True)
            return float(side.stdout.readline())

        print(
            f"CPU host time of a call in us, without its launches (the median of {arguments.rounds} rounds)"
        )
        print(f"{'':20}{arguments.base[:10]:>12}{'now':>8}{'ratio':>8}")
        for name in CASES:
            rounds = [[ask(side, name) for side in sides] for _ in range(arguments.rounds)]
            before, now = map(statistics.median, zip(*rounds, strict=True))
            ratio = statistics.median(new / old for old, new in rounds)
            print(f"{name:20}{before:12.2f}{now:8.2f}{ratio:8.3f}")
        for side in sides:
            side.communicate()
    return None


if __name__ == "__main__":
    main()
