"""Runs `cktune check` on a sample of every operator and format under NVIDIA's compute-sanitizer.

    python benchmarks/sanitizer.py [--max-configs 3] [--jobs 8]

Each tool first gets a kernel with a planted fault, which shows that it reaches the workers. The exit status
is 1 if it misses that fault, if it reports anything else, or if a check fails.
"""

import argparse
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from gpu_faults import OPERATOR as FAULTS

PLANTED = {"memcheck": "illegal_access", "racecheck": "race"}
WGMMA = "--sizes 131x256x256x3x1 -P warp_tile0=64xNx16 -P warp_tile1=64xNx16"
SAMPLES = (
    "smoothquant",
    "smoothquant -O out=fp8",
    "smoothquant -O out=fp8_ocp -O group=128 -O smooth=false",
    "topk",
    "topk -O activation=sigmoid -O bias=true -O groups=8 -O top_groups=4 -O renormalize=true",
    "rotary",
    "rotary -O style=interleaved -O kv_heads=2 -O table_dtype=fp32",
    "fused_moe",
    "fused_moe -O quant=fp8_block",
    "fused_moe -O quant=fp8_channel",
    "fused_moe -O quant=int4 -O group_size=32 -O zero_point=true",
    "fused_moe -O quant=mxfp4 -O gating=interleaved -O activation=swiglu_oai -O bias=true -O limit=7",
    "fused_moe -O quant=mxfp4_a4",
    # A sample alone would miss Hopper's instructions here, since their tiles suit few of the check's sizes.
    *(f"fused_moe -O quant={quant} {WGMMA}" for quant in ("fp8_channel", "int4", "mxfp4", "mxfp4_a4")),
    "gemm",
    "gemm -O quant=int8 -O bias=true",
    "gemm -O quant=fp8_channel",
    "gemm -O quant=fp8_block",
)
# Warnings count too, so the findings are read from the output.
FINDING = re.compile(r"^=+ (?:Invalid|Error:|Warning:|Potential).*", re.MULTILINE)


def check(tool: str, *words: object) -> tuple[subprocess.CompletedProcess[str], list[str]]:
    """Returns how the check ended, and the first line of each finding."""
    sanitizer = ["compute-sanitizer", "--tool", tool, "--target-processes", "all"]
    # The CUDA bindings ask the driver for functions that it may lack, and handle the refusal.
    sanitizer += ["--report-api-errors", "no"]
    cktune = [sys.executable, "-m", "cktune", "check", *map(str, words), "--device", "cuda"]
    done = subprocess.run(
        [*sanitizer, *cktune, "--timeout", "5m"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    return done, FINDING.findall(done.stdout)


def finds_planted_fault(tool: str) -> bool:
    done, findings = check(tool, FAULTS, "-P", f"fault={PLANTED[tool]}", "-P", "step=1")
    print(f"{tool}, planted fault: {findings[0] if findings else 'MISSED ' + done.stdout}", flush=True)
    return bool(findings)


def is_clean(tool: str, sample: str, configs: int) -> bool:
    done, findings = check(tool, *sample.split(), "--max-configs", configs)
    clean = not findings and not done.returncode
    counts = " ".join(re.findall(r"\d+ ok\b", done.stdout)[-1:])
    print(f"{tool}, {sample}: {f'clean, {counts}' if clean else done.stdout[:4000]}", flush=True)
    return clean


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--max-configs", type=int, default=3, help="for each size; default: %(default)s")
    parser.add_argument("--jobs", type=int, default=8, help="checks at once; default: %(default)s")
    arguments = parser.parse_args()
    with ThreadPoolExecutor(arguments.jobs) as pool:
        checks = [pool.submit(finds_planted_fault, tool) for tool in PLANTED]
        checks += [
            pool.submit(is_clean, tool, sample, arguments.max_configs)
            for tool in PLANTED
            for sample in SAMPLES
        ]
    sys.exit(not all(each.result() for each in checks))


if __name__ == "__main__":
    main()
