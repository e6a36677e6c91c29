"""Holds `tuned.apply` against transformers' own experts, on a few full-width layers with random weights.

    python benchmarks/applied_model.py [--device cuda] [--models qwen3,deepseek] [--folder DIR] [--budget 2m]

For each model it tunes and exports, then prints the logits' distance from fp32, and the time of one MoE block
with its router and shared experts. Given an earlier --folder, it uses that tuning again. The exit status is 1
if a goal is missed. With --stacked it times the blocks of all layers in one call, as a compiled model runs
them, which shares out PyTorch's cost of entering a graph. `--device cpu` tries the script itself on tiny
models, and its times mean nothing.
"""

import argparse
import copy
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
import transformers

import cktune

MODELS = {
    "qwen3": {
        "model_type": "qwen3_moe", "num_hidden_layers": 4, "hidden_size": 2048, "moe_intermediate_size": 768,
        "num_experts": 128, "num_experts_per_tok": 8, "norm_topk_prob": True, "num_attention_heads": 32,
        "num_key_value_heads": 4, "head_dim": 128,
    },
    # DeepSeek-V3's widths and router with a quarter of its experts, so that an fp32 copy fits in 80 GB too.
    "deepseek": {
        "model_type": "deepseek_v3", "num_hidden_layers": 2, "first_k_dense_replace": 0, "hidden_size": 7168,
        "moe_intermediate_size": 2048, "n_routed_experts": 64, "num_experts_per_tok": 8, "n_group": 8,
        "topk_group": 4,
    },
}  # fmt: skip
TINY = {
    "num_hidden_layers": 1, "hidden_size": 64, "moe_intermediate_size": 32, "num_experts": 16,
    "n_routed_experts": 16, "num_experts_per_tok": 2, "num_attention_heads": 4, "num_key_value_heads": 4,
}  # fmt: skip
GOAL = 1.2
# Other inputs reach other experts, so that the weights do not stay in the cache.
INPUTS = 16
ROUNDS = 25
ENOUGH_SECONDS = 0.5
Inputs = tuple[torch.Tensor, ...]


class Benchmark:
    def __init__(self, name: str, arguments: argparse.Namespace) -> None:
        self.arguments, self.folder = arguments, Path(arguments.folder) / name
        self.on_gpu = arguments.device != "cpu"
        self.device, self.tokens = ("cuda", (1, 32, 2048)) if self.on_gpu else ("cpu", (1, 4))
        settings = MODELS[name] | ({} if self.on_gpu else TINY)
        self.config = transformers.AutoConfig.for_model(**settings, vocab_size=4096, dtype="bfloat16")
        self.synchronize = torch.cuda.synchronize if self.on_gpu else lambda: None

    def tune(self) -> Path:
        export = self.folder / "best.json"
        if not export.exists():
            self.config.save_pretrained(self.folder)
            run = ["run", "fused_moe", "--model", "config.json", "--tokens", ",".join(map(str, self.tokens))]
            run += ["--device", self.arguments.device, "--budget", self.arguments.budget]
            for words in (
                run if self.on_gpu else [*run, "--max-configs", "1"],
                ["export", "-o", export.name],
            ):
                subprocess.run([sys.executable, "-m", "cktune", *words], cwd=self.folder, check=True)
        return export

    @torch.no_grad()
    def run(self) -> bool:
        tuned = cktune.load(self.tune())
        torch.manual_seed(0)
        with torch.device(self.device):
            theirs = transformers.AutoModelForCausalLM.from_config(self.config).eval()
        tokens = torch.randint(self.config.vocab_size, (1, 512 if self.on_gpu else 8), device=self.device)
        exact = copy.deepcopy(theirs).float()
        exact.set_experts_implementation("eager")
        exact = exact(tokens).logits
        print(applied := tuned.apply(ours := copy.deepcopy(theirs)))
        assert not applied.left
        return self.compare_logits(theirs, ours, tokens, exact) & self.compare_times(theirs, ours)

    def compare_logits(self, theirs, ours, tokens: torch.Tensor, exact: torch.Tensor) -> bool:
        # The median too, since a token whose router chose another expert outweighs many that were rounded.
        print("Relative distance of the logits from fp32: over all tokens, and of the median token")
        medians = {}
        for name, model in {"eager": theirs, "grouped_mm": theirs, "cktune": ours}.items():
            if model is theirs:
                model.set_experts_implementation(name)
            error = model(tokens).logits.float() - exact
            medians[name] = float((error.norm(dim=-1) / exact.norm(dim=-1)).median())
            print(f"  {name:12}{error.norm() / exact.norm():10.5f}{medians[name]:10.5f}")
        return medians.pop("cktune") <= max(medians.values())

    def compare_times(self, theirs, ours) -> bool:
        print(
            f"One MoE block, in us of wall time on {torch.cuda.get_device_name() if self.on_gpu else 'a CPU'}"
        )
        met = True
        for mode in self.arguments.modes.split(","):
            for tokens in self.tokens:
                shape = INPUTS, 1, tokens, self.config.hidden_size
                inputs = torch.randn(shape, dtype=torch.bfloat16, device=self.device).unbind()
                times, failures = self.race(theirs, ours, mode, inputs)
                mine = times.pop("cktune")
                ratio = min(times.values(), default=0) / mine
                met &= ratio >= GOAL
                others = ", ".join([*(f"{name} {each:.0f}" for name, each in times.items()), *failures])
                print(f"  {mode:16}{tokens:5} tokens: {ratio:5.2f}x  cktune {mine:.0f}, {others}", flush=True)
        return met

    def race(self, theirs, ours, mode: str, inputs: Inputs) -> tuple[dict[str, float], list[str]]:
        """Returns each implementation's median time, and those that failed.

        They are timed in turns, since a shared host's speed drifts, and the host sets the shortest times.
        """
        torch.compiler.reset()
        own, built_in = self.block(ours, mode), self.block(theirs, mode)

        def time_pass(name: str) -> float:
            if name != "cktune":
                theirs.set_experts_implementation(name)
            return self.time(own if name == "cktune" else built_in, inputs)

        time_pass("cktune")
        passes, failures = {"cktune": []}, []
        for name in self.arguments.implementations.split(","):
            if name == "batched_mm" and not self.gathered_weights_fit(inputs[0]):
                failures.append(f"{name}: too large")
                continue
            try:
                time_pass(name)
                passes[name] = []
            except Exception as error:  # Some run out of memory, do not compile, or lack a package.
                failures.append(f"{name}: {type(error).__name__}")
        for _ in range(ROUNDS if self.on_gpu else 1):
            for name, taken in passes.items():
                if sum(taken) < ENOUGH_SECONDS:
                    taken.append(time_pass(name))
        calls = len(inputs) * (self.config.num_hidden_layers if self.arguments.stacked else 1)
        return {name: statistics.median(taken) / calls * 1e6 for name, taken in passes.items()}, failures

    def gathered_weights_fit(self, x: torch.Tensor) -> bool:
        """`batched_mm` copies each token's experts. Running out of memory would break PyTorch's graphs."""
        copied = 3 * x.nbytes * self.config.num_experts_per_tok * self.config.moe_intermediate_size
        return not self.on_gpu or copied < torch.cuda.get_device_properties().total_memory / 2

    def block(self, model, mode: str) -> Callable:
        blocks = [layer.mlp for layer in model.model.layers]

        def stack(x: torch.Tensor) -> torch.Tensor:
            for each in blocks:
                x = x + each(x)
            return x

        block = stack if self.arguments.stacked else blocks[-1]
        return block if mode == "uncompiled" else torch.compile(block, fullgraph=True, mode=mode)

    def time(self, block: Callable, inputs: Inputs) -> float:
        """Returns the seconds that one pass through `inputs` takes."""
        self.synchronize()
        start = time.perf_counter()
        for x in inputs:
            block(x)
        self.synchronize()
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cuda", choices=("cuda", "hip", "cpu"))
    parser.add_argument("--models", default=",".join(MODELS))
    parser.add_argument("--folder")
    parser.add_argument("--stacked", action="store_true")
    parser.add_argument("--budget", default="2m", help="for tuning each model")
    parser.add_argument("--modes", default="uncompiled,default,reduce-overhead", help="of torch.compile")
    parser.add_argument(
        "--implementations",
        default="eager,grouped_mm,batched_mm",
        help="add deepgemm and sonicmoe where their kernels are installed",
    )
    arguments = parser.parse_args()
    os.environ["PYTHONPATH"] = os.pathsep.join([str(Path(cktune.__file__).parents[1]), *sys.path[1:]])
    with tempfile.TemporaryDirectory() as scratch:
        arguments.folder = arguments.folder or scratch
        met = [Benchmark(name, arguments).run() for name in arguments.models.split(",")]
    sys.exit(arguments.device != "cpu" and not all(met))


if __name__ == "__main__":
    main()
