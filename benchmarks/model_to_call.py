"""From Qwen3-30B-A3B's config to tuned calls: the time to tune, and the calls' results, overhead and speed.

Usage: python benchmarks/model_to_call.py [--device cuda] [--folder DIR] [--minutes 9] [FLAGS OF cktune run]

Needs PyTorch, and CuPy for its parts. Given an earlier --folder, it uses that tuning again.
`--device cpu` tries the script itself on a tiny model.
"""

import argparse
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import traceback
from collections import defaultdict
from pathlib import Path

import model_calls

import cktune

QWEN3 = {
    "model_type": "qwen3_moe", "torch_dtype": "bfloat16", "hidden_act": "silu", "hidden_size": 2048,
    "intermediate_size": 6144, "moe_intermediate_size": 768, "num_experts": 128, "num_experts_per_tok": 8,
    "norm_topk_prob": True, "num_attention_heads": 32, "num_key_value_heads": 4, "head_dim": 128,
}  # fmt: skip
TINY = QWEN3 | {"hidden_size": 64, "moe_intermediate_size": 32, "num_experts": 8, "num_experts_per_tok": 2}
# Each is as far as it can be from both of its tuned neighbours.
BETWEEN = (3, 11, 45, 181, 724, 2896)
LONGEST_TUNING_SECONDS = 340
# What the last steps take after the tuning of the sizes in between.
CLOSING_SECONDS = 50


class Benchmark:
    def __init__(self, device: str, folder: Path, minutes: float, flags: list[str]) -> None:
        self.device, self.folder, self.flags = device, folder, flags
        self.deadline = time.monotonic() + 60 * minutes
        self.config, self.most_tokens = (TINY, 16) if device == "cpu" else (QWEN3, 4096)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "config.json").write_text(json.dumps(self.config))
        os.environ["CKTUNE_CACHE"] = str(folder / "cache")
        os.environ["PYTHONPATH"] = os.pathsep.join([str(Path(cktune.__file__).parents[1]), *sys.path[1:]])

    def cktune(self, *words: object, limit: float | None = None) -> str:
        """Standard output. Past `limit` the command is interrupted, which keeps what it has measured."""
        command = [sys.executable, "-m", "cktune", *map(str, words)]
        with (self.folder / "messages.txt").open("a+") as log:
            start = log.tell()
            with subprocess.Popen(
                command, cwd=self.folder, stdout=subprocess.PIPE, stderr=log, text=True
            ) as run:
                try:
                    output = run.communicate(timeout=limit)[0]
                except subprocess.TimeoutExpired:
                    run.send_signal(signal.SIGTERM)
                    output = run.communicate()[0]
            log.seek(start)
            lines = log.read().splitlines()
        for line in lines[-6:] if run.returncode else [line for line in lines if "warning" in line][:4]:
            print(f"    | {line[:200]}")
        return output

    def tune(self, tokens: str, results: str, *words: object, limit: float | None = None) -> str:
        selection = ("--model", "config.json", "--tokens", tokens, *self.flags)
        output = self.cktune(
            "run", *selection, "--device", self.device, "--results", results, "--json", *words, limit=limit
        )
        counts = json.loads(output or "{}")
        shown = [
            f"{name} {counts[name]}" for name in ("measured", "reused", "failed", "total") if name in counts
        ]
        return ", ".join(shown) or "IT DID NOT FINISH"

    def tune_the_model(self) -> None:
        if (self.folder / "best.json").exists():
            print("  using the earlier tuning")
            return
        tokens = f"1..{self.most_tokens}"
        plan = (
            "--model",
            "config.json",
            "--tokens",
            tokens,
            *self.flags,
            "--device",
            self.device,
            "--dry-run",
        )
        print(*(f"  {line}" for line in self.cktune("run", *plan).splitlines()[-3:-1]), sep="\n")
        start = time.monotonic()
        counts = self.tune(tokens, "results", limit=LONGEST_TUNING_SECONDS)
        print(f"  {time.monotonic() - start:.0f} s from an empty cache (the goal is 300): {counts}")
        self.cktune("export", "-o", "best.json")
        self.cktune("export", "--bundle", "bundle")
        entries = json.loads((self.folder / "best.json").read_text())["entries"]
        by_operator = defaultdict(list)
        for entry in entries:
            by_operator[entry["operator"]].append(f"{entry['time_us']:.4g}")
        for operator, times in by_operator.items():
            print(f"  {operator}, us at each size: {' '.join(times)}")

    def sizes_in_between(self) -> None:
        tokens = ",".join(str(count) for count in BETWEEN if count < self.most_tokens)
        budget = max(20, self.deadline - time.monotonic() - CLOSING_SECONDS)
        print(f"  tuned tokens={tokens}: {self.tune(tokens, 'between', '--budget', f'{budget:.0f}s')}")
        export = json.loads(self.cktune("export", "--results", "between"))
        tuned = cktune.load(self.folder / "best.json", strict=True)
        own = export["entries"]
        looked_up = [{**e, "config": dict(tuned.config(e["operator"], **e["problem"]))} for e in own]
        # Both are timed afresh, so that the size's own winner has no luck left from being picked.
        (self.folder / "pairs.json").write_text(json.dumps({**export, "entries": own + looked_up}))
        self.cktune("run", "--from", "pairs.json", "--device", self.device, "--results", "pairs", "--json")
        rows = json.loads(self.cktune("report", "--results", "pairs", "--all", "--format", "json"))

        def time_of(entry: dict) -> float:
            same = (row for row in rows if all(row[k] == entry[k] for k in ("operator", "problem", "config")))
            return next(row["time_us"] for row in same if row["status"] == "ok")

        ratios = defaultdict(list)
        for best, found in zip(own, looked_up, strict=True):
            ratios[best["operator"]].append(max(time_of(found) / time_of(best), 1))
        for operator, values in ratios.items():
            print(f"  {operator}: {' '.join(f'{ratio - 1:+.1%}' for ratio in values)}")
        mean = statistics.geometric_mean([ratio for values in ratios.values() for ratio in values])
        print(f"  the looked-up config is {mean - 1:.1%} slower in geometric mean (the goal is 5%)")
        assert mean <= 1.05, "over the goal"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--device", default="cuda", choices=("cuda", "hip", "cpu"))
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--minutes", type=float, default=9)
    given, flags = parser.parse_known_args()
    sys.stdout.reconfigure(line_buffering=True)
    folder = (given.folder or Path(tempfile.mkdtemp(prefix="model-to-call-"))).resolve()
    benchmark = Benchmark(given.device, folder, given.minutes, flags)
    calls = model_calls.Calls(benchmark.config, given.device, folder, benchmark.most_tokens)
    failed = []
    for part in (benchmark.tune_the_model, *calls.parts(), benchmark.sizes_in_between):
        name, start = part.__name__.replace("_", " "), time.monotonic()
        print(f"{name}:")
        try:
            part()
        except Exception:
            failed.append(name)
            traceback.print_exc(limit=-3, file=sys.stdout)
        print(f"  ({'FAILED, ' * (name in failed)}{time.monotonic() - start:.0f} s)")
    print(f"Failed: {', '.join(failed) or 'nothing'}. The files are in {folder}.")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
