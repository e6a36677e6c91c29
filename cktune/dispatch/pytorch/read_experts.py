"""Reads a transformers experts module as a fused_moe problem, or says why it is not one."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from cktune.core.errors import InputError
from cktune.core.params import Params
from cktune.operators.fused_moe.arithmetic import OAI_SLOPE

_INTERFACE = ("config", "has_gate", "has_bias", "is_transposed", "_apply_gate")
_DTYPES = {torch.bfloat16: "bf16", torch.float16: "fp16"}
_ACTIVATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "silu": lambda gate, up: torch.nn.functional.silu(gate) * up,
    "gelu": lambda gate, up: torch.nn.functional.gelu(gate, approximate="tanh") * up,
    "relu2": lambda gate, up: gate.relu().square() * up,
    "swiglu_oai": lambda gate, up: gate * torch.sigmoid(OAI_SLOPE * gate) * (up + 1),
}
# Beyond any clamp that a model would have.
_HUGE = 2.0**20


@dataclass(frozen=True)
class ExpertsForm:
    """How a module holds its weights, and what it computes with them."""

    names: dict[str, str]
    """The name of each of its parameters, by fused_moe's name for the tensor."""
    transposed: bool
    options: Params

    def as_ours(self, name: str, tensor: Any) -> Any:
        """Returns a view of a parameter with its axes in fused_moe's order."""
        return tensor.mT if self.transposed and name in ("w1", "w2") else tensor


def has_interface(module: Any) -> bool:
    """Returns whether `use_experts_implementation` has decorated the module's class."""
    return all(hasattr(module, name) for name in _INTERFACE)


def read_experts(module: Any) -> ExpertsForm:
    """Returns the form of a module that has the interface. Raises if fused_moe cannot stand in for it."""
    names = {"w1": "gate_up_proj" if module.has_gate else "up_proj", "w2": "down_proj"}
    if module.has_bias:
        names |= {f"{ours}_bias": f"{theirs}_bias" for ours, theirs in names.items()}
    held = dict(itertools.chain(module.named_parameters(), module.named_buffers()))
    if any(tensor.itemsize == 1 for tensor in held.values()):
        raise InputError("Its weights are quantised. Give them and their scales to `prepare` instead.")
    if held.keys() != set(names.values()):
        raise InputError(f"It holds {', '.join(held)}, and fused_moe takes just {', '.join(names.values())}.")
    for name, tensor in held.items():
        if type(tensor) is not torch.nn.Parameter:
            raise InputError(f"{name} is a {type(tensor).__name__}, not a plain parameter on one device.")
        if tensor.is_meta:
            raise InputError(f"{name} is offloaded, or not loaded yet.")
        if tensor.dtype not in _DTYPES:
            raise InputError(f"{name} is {tensor.dtype}. Load the model in bfloat16 or float16.")
    w1 = held[names["w1"]]
    options = _probe_gate(module, w1.shape[2 if module.is_transposed else 1])
    options = options.replace(dtype=_DTYPES[w1.dtype], bias=bool(module.has_bias))
    return ExpertsForm(names, bool(module.is_transposed), options)


def _probe_gate(module: Any, width: int) -> Params:
    """Returns the options under which fused_moe does what the module does between its two GEMMs."""
    function = module._apply_gate if module.has_gate else module.act_fn
    scales = torch.logspace(-1, 4, 32, dtype=torch.float64, device="cpu")[:, None]
    generator = torch.Generator().manual_seed(0)
    values = scales * torch.randn(len(scales), width, generator=generator, dtype=torch.float64, device="cpu")
    theirs = function(values.clone()).double()
    for gating in ("gate_up", "interleaved") if module.has_gate else ("gate_only",):
        limit = _find_limit(function, gating, values[:1]) if module.has_gate else 0.0
        gate, up = _halves(values, gating)
        if limit:
            gate, up = gate.clamp(max=limit), up.clamp(-limit, limit)
        for activation, ours in _ACTIVATIONS.items():
            # This tolerates a gate that computes in fp32, and tells the two forms of GELU apart.
            if gate.shape == theirs.shape and torch.allclose(ours(gate, up), theirs, rtol=1e-5, atol=1e-4):
                return Params(gating=gating, activation=activation, limit=limit)
    raise InputError(
        f"Its activation is none of fused_moe's: {', '.join(_ACTIVATIONS)}, clamped first or not."
    )


def _find_limit(function: Callable[[Any], Any], gating: str, row: Any) -> float:
    """Returns where the result stops growing with the up half, in which it is linear, or 0 if nowhere."""
    step = 2.0**-3
    values = torch.ones_like(row).repeat(3, 1)
    _halves(values, gating)[1].copy_(row.new_tensor([[0], [step], [_HUGE]]))
    at_zero, at_step, at_huge = function(values)[:, 0].double()
    limit = float(step * (at_huge - at_zero) / (at_step - at_zero))
    return float(f"{limit:.5g}") if 0 < limit < _HUGE / 2 else 0.0


def _halves(values: Any, gating: str) -> tuple[Any, Any]:
    """Returns views of the gate and the up half."""
    if gating == "gate_only":
        return values, torch.ones_like(values)
    gate, up = values.chunk(2, -1) if gating == "gate_up" else (values[:, 0::2], values[:, 1::2])
    return gate, up
