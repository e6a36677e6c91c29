"""Calls one server's adapter, and prints what it found as JSON: python adapter_calls.py SERVER

The servers take long to import and leave state behind, so the tests ask everything in this one process.
"""

import importlib
import itertools
import json
import sys

import torch
from torch.nn import functional

from cktune.operators.fused_moe.definition import OPERATOR
from cktune.spec.problem import make_problem

adapter = importlib.import_module(f"cktune.operators.fused_moe.{sys.argv[1]}_server")

CONFIG = {"BLOCK_SIZE_M": 16, "BLOCK_SIZE_N": 32, "BLOCK_SIZE_K": 32, "GROUP_SIZE_M": 1}
TINY = make_problem(OPERATOR, dict(zip(OPERATOR.dimensions, (19, 80, 48, 4, 3), strict=True)), "fp16")
MIXTRAL = TINY.replace(tokens=60, hidden=4096, intermediate=7168, experts=8, topk=2)


def draw(problem, padding=0):
    torch.manual_seed(0)
    rows = problem.intermediate * (2 if problem.gating == "gate_up" else 1)

    def weights(rows, columns):
        dense = (torch.randn(problem.experts, rows, columns) / columns**0.5).half()
        return functional.pad(dense, (0, padding), value=torch.nan)[..., :columns]

    topk_weights, topk_ids = torch.rand(problem.tokens, problem.experts).topk(problem.topk)
    x = torch.randn(problem.tokens, problem.hidden).half()
    w1, w2 = weights(rows, problem.hidden), weights(problem.hidden, problem.intermediate)
    return x, w1, w2, topk_ids.int(), topk_weights


def reference(problem, x, w1, w2, topk_ids, topk_weights):
    z = torch.einsum("th,tknh->tkn", x.double(), w1.double()[topk_ids])
    gate = z[..., : problem.intermediate]
    y = functional.silu(gate) if problem.activation == "silu" else functional.gelu(gate, approximate="tanh")
    if problem.gating == "gate_up":
        y = y * z[..., problem.intermediate :]
    return torch.einsum("tk,tkn,tkhn->th", topk_weights.double(), y, w2.double()[topk_ids])


def call(problem, choice=(CONFIG, None), padding=0):
    """Returns the largest error, in units of fp16's roundoff of the largest output, or what was raised."""
    tensors = draw(problem, padding)
    x, out = tensors[0].clone(), torch.full_like(tensors[0], torch.nan)
    try:
        names = ("x", "w1", "w2", "topk_ids", "topk_weights", "out")
        returned = adapter.run(problem, choice, dict(zip(names, (*tensors, out), strict=True)))
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    assert torch.equal(x, tensors[0])
    expected = reference(problem, *tensors)
    error = ((out if returned is None else returned) - expected).abs().max()
    return float(error / expected.abs().max() * 2**11)


class Interrupting(dict):
    def __getitem__(self, key):
        raise KeyboardInterrupt

    def __iter__(self):
        raise KeyboardInterrupt


def choice_after_interrupt():
    try:
        call(TINY, (Interrupting(CONFIG), None))
    except KeyboardInterrupt:
        return adapter.present_choice(TINY)
    return "not interrupted"


def lookup(problem):
    names = ("file_name", "file_tokens", "present_choice", "default_choice")
    return {name: getattr(adapter, name)(problem) for name in names}


imported = set(sys.modules)
forms = itertools.product(("gate_up", "gate_only"), ("silu", "gelu"))
found = {
    "errors": {
        **{f"{gating} {act}": call(TINY.replace(gating=gating, activation=act)) for gating, act in forms},
        "one token": call(TINY.replace(tokens=1, experts=16)),
        "one slot": call(TINY.replace(topk=1)),
        "padded rows": call(TINY, padding=8),
        "bad config": call(TINY, ({**CONFIG, "BLOCK_SIZE_N": 24}, None)),
        "bad down config": call(TINY, (CONFIG, {**CONFIG, "BLOCK_SIZE_N": 24})),
    },
    "after interrupt": choice_after_interrupt(),
    "without file": lookup(TINY),
    "with file": lookup(MIXTRAL),
    "row_padding": adapter.row_padding(TINY, 4096),
    "sources": [module.__file__ for module in adapter.SOURCES],
    "late imports": sorted(set(sys.modules) - imported),
}
print(json.dumps(found))
