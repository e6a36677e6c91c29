"""Runs one server's quantised formats, and prints what it found as JSON: python format_calls.py SERVER FOLDER

The servers take long to import and leave state behind, so the tests ask everything in this one process.
"""

import importlib
import json
import os
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

from cktune.api.export import export_best
from cktune.core.errors import DeviceError
from cktune.devices.targets import find_target
from cktune.exporters.formats import EXPORTERS
from cktune.exporters.servers import SERVERS
from cktune.operators.fused_moe.inputs import grown
from cktune.operators.registry import find_operator, implementation_of
from cktune.reporting.ranking import rank
from cktune.spec.arrays import to_numpy, to_torch
from cktune.spec.problem import make_problem
from tests.reporting import synthetic
from tests.servers import gemm_calls

SERVER, FOLDER = sys.argv[1], Path(sys.argv[2])
MOE = find_operator("fused_moe")
PROVIDER = implementation_of(MOE, SERVER)
TARGET = find_target("gfx942" if os.environ.get("STAND_IN_FNUZ") else "gfx950")
TILES = {"BLOCK_SIZE_M": 16, "BLOCK_SIZE_N": 128, "BLOCK_SIZE_K": 128, "GROUP_SIZE_M": 2}
FORMATS = {
    "block": {"quant": "fp8_block"},
    "channel": {"quant": "fp8_channel"},
    "tensor": {"quant": "fp8_channel", "scale_per": "tensor"},
    "int4": {"quant": "int4"},
}
VARIANTS = {
    "block, gelu": {**FORMATS["block"], "activation": "gelu"},
    "block, no up half": {**FORMATS["block"], "gating": "gate_only"},
    "int4, zero points": {**FORMATS["int4"], "zero_point": True, "group_size": 32},
}
GPT_OSS = {"gating": "interleaved", "activation": "swiglu_oai", "limit": 7, "bias": True}
MODEL_OPTIONS = {
    "gpt-oss": {"quant": "none", **GPT_OSS},
    "gpt-oss, fp8": {**FORMATS["channel"], **GPT_OSS},
    "oai in halves": {**FORMATS["int4"], "activation": "swiglu_oai", "limit": 1},
    "relu2": {"quant": "none", "gating": "gate_only", "activation": "relu2", "index_dtype": "int64"},
    "clamped shard": {**FORMATS["block"], "limit": 10, "global_experts": 6},
    "int4 shard": {**FORMATS["int4"], "global_experts": 6},
    "weighted input": {"quant": "none", "weight_on": "input"},
    "weighted input, fp8": {**FORMATS["channel"], "weight_on": "input"},
}

adapter = importlib.import_module(f"cktune.operators.fused_moe.{SERVER}_server")


def problem_of(options, tokens=7):
    size = dict(zip(MOE.dimensions, (tokens, 256, 256, 3, 1 if "weight_on" in options else 2), strict=True))
    return make_problem(MOE, size, "bf16" if "fp8" in options["quant"] else "fp16", options)


def informed(problem):
    return PROVIDER.with_details({problem: PROVIDER.details(problem, TARGET)})


def share_outside(problem, config=None, spoil=lambda tensors: None):
    """Runs a plan on the operator's inputs, and returns the share of `out` that is outside its bounds."""
    assert PROVIDER.unsupported(problem, TARGET) is None
    provider, specs = informed(problem), MOE.tensors(problem, TARGET)
    drawn = MOE.inputs(problem, np.random.default_rng(0))
    drawn["topk_ids"] = drawn["topk_ids"][: problem.tokens]
    if problem.limit:
        drawn["x"] = grown(problem, drawn["x"], problem.limit)
    inputs = {name: array.astype(specs[name].numpy) for name, array in drawn.items()}
    whole = {name: np.resize(inputs.get(name, np.nan), spec.shape) for name, spec in specs.items()}
    tensors = {name: to_torch(array.astype(specs[name].numpy)) for name, array in whole.items()}
    spoil(tensors)
    plan = provider.plan(problem, config or provider.baseline(problem, TARGET), TARGET)
    if plan.layout:
        tensors |= {name: torch.ones(size, dtype=torch.int8) for name, size in plan.layout.buffers.items()}
        plan.layout.call.function(tensors, **plan.layout.call.keywords)
    returned = plan.call.function({name: tensors[name] for name in plan.call.tensors}, **plan.call.keywords)
    out = to_numpy(returned.get("out", tensors["out"]))
    bounds = provider.coarser_reference(problem, inputs, TARGET)["out"]
    return float(np.mean(~((bounds.low <= out) & (out <= bounds.high))))


def take_a_neighbours_scales(tensors):
    tensors["w2_scale"].copy_(tensors["w2_scale"].roll(1, 0))


def refusal_by_older_vllm_on_nvidia():
    """There, the Triton class for int4 says that the server never picks it."""
    unused = patch.object(
        adapter.triton_moe.TritonWNA16Experts, "_supports_current_device", side_effect=NotImplementedError
    )
    with unused, patch.object(adapter, "current_platform", is_cuda=lambda: True):
        try:
            informed(problem_of(FORMATS["int4"]))
        except DeviceError as error:
            return str(error)
    return ""


def layout_name(problem):
    layout = informed(problem).plan(problem, CONFIG, TARGET).layout
    return layout and layout.name


def export(problem):
    """Writes the files of an invented run in which CONFIG beat the server's choice."""
    provider = informed(problem)
    times = {provider.baseline(problem, TARGET): 20, CONFIG: 10}
    trials = [
        synthetic.trial(config, time, details=provider.plan(problem, config, TARGET).details)
        for config, time in times.items()
    ]
    study = {"operator": MOE.name, "provider": SERVER, "problem": problem, "dimensions": MOE.dimensions}
    study |= {"baseline": next(iter(times)), "details": PROVIDER.details(problem, TARGET)}
    ranking = rank([synthetic.history(*trials, synthetic.race(times), **study)])
    return EXPORTERS[SERVER].write(export_best(ranking, SERVER, None, None)).files


def read_back(problem, files, folder):
    """Returns the entries that the server's lookup then finds, at the tuned count and at another."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    os.environ[next(server.variable for server in SERVERS if server.name == SERVER)] = str(folder)
    getattr(adapter, "lookup", adapter.fused_moe).get_moe_configs.cache_clear()
    return [adapter.present_choice(each)[0] for each in (problem, problem.replace(tokens=4096))]


imported = set(sys.modules)
CONFIG = PROVIDER.config(**TILES)
problems = {name: problem_of(options) for name, options in FORMATS.items()}
variants = {name: problem_of(options) for name, options in (VARIANTS | MODEL_OPTIONS).items()}
if adapter.uses_fnuz():
    variants["block, FNUZ already"] = problem_of({**FORMATS["block"], "weight_fp8": "fnuz"})
found = {
    "outside": {name: share_outside(problem, CONFIG) for name, problem in (problems | variants).items()},
    "spoiled": {name: share_outside(p, CONFIG, take_a_neighbours_scales) for name, p in problems.items()},
    "baselines": {name: share_outside(problem_of(options, 1)) for name, options in FORMATS.items()},
    "layouts": {name: layout_name(problem) for name, problem in problems.items()},
    "defaults": {name: adapter.default_choice(p.replace(tokens=4096)) for name, p in problems.items()},
}
if SERVER == "vllm":
    # On NVIDIA, its default for int4 at one token has one row.
    one_row = PROVIDER.config(BLOCK_SIZE_M=1, BLOCK_SIZE_N=0, BLOCK_SIZE_K=0)
    found["baselines"]["int4, one row"] = share_outside(problem_of(FORMATS["int4"], 1), one_row)
    found["refusal"] = refusal_by_older_vllm_on_nvidia()
else:
    # SGLang reads SGLANG_MOE_PADDING into these as it loads.
    adapter.fused_moe.padding_size = adapter.fused_moe_triton_kernels.padding_size = 128
    found["padded"] = [layout_name(problems["channel"]), share_outside(problems["channel"], CONFIG)]
    adapter.fused_moe.padding_size = adapter.fused_moe_triton_kernels.padding_size = 0
found["late imports"] = sorted(set(sys.modules) - imported)
exports = {name: export(problem) for name, problem in problems.items()}
found["files"] = {name: list(files) for name, files in exports.items()}
found["read back"] = {
    name: read_back(problems[name], files, FOLDER / name) for name, files in exports.items()
}
found["gemm"] = gemm_calls.findings(SERVER, TARGET, FOLDER / "gemm")
print(json.dumps(found))
