"""Defines `torch.ops.cktune.call`, which stands for a call in a compiled or exported graph.

The operator takes the tensors that are read, those that are written, and a description in JSON: which export,
which operator, the tensors' names and the options. So one schema serves every operator, a user's own too, and
a graph refers to no Python object.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import torch

from cktune.core.errors import InputError
from cktune.devices.targets import find_target
from cktune.dispatch.call_cache import CallCache
from cktune.dispatch.layer import SPEC_JSON, Layer
from cktune.dispatch.loaded import LOADED, LoadedExport
from cktune.dispatch.workspace import WORKSPACE
from cktune.spec.shape_probe import find_variants

Caller = Callable[[Mapping[str, Any]], None]


def trace_call(key: str, operator: str, layer: str | None, keywords: Mapping[str, Any]) -> bool:
    """Records a call in the graph that is being traced. Returns False if it has no PyTorch tensor."""
    tensors = {name: value for name, value in keywords.items() if isinstance(value, torch.Tensor)}
    if not tensors:
        return False
    options = tuple((n, _constant(n, v)) for n, v in keywords.items() if n not in tensors and v is not None)
    description, read, written = _describe(key, operator, layer, tuple(tensors), options)
    torch.ops.cktune.call.default([tensors[n] for n in read], [tensors[n] for n in written], description)
    return True


def trace_layer(layer: Layer, held: Mapping[str, Any], tensors: Mapping[str, Any]) -> bool:
    """Does what `trace_call` does for a prepared layer, whose weights become inputs of the graph."""
    first = next((value for value in tensors.values() if isinstance(value, torch.Tensor)), None)
    if first is None:
        return False
    for name, value in held.items():
        if name in tensors:
            raise InputError(f"{name} is for `prepare` to fix. Leave it out of the call.")
        if not isinstance(value, torch.Tensor):
            raise InputError("To compile or export a layer, give `prepare` PyTorch's tensors.")
    keywords = {**tensors, **held}
    if size := layer.spec.workspace_bytes:
        # Allocate inside the graph, so that it mutates no input and can reuse the memory.
        keywords[WORKSPACE] = torch.empty(size, dtype=torch.uint8, device=first.device)
    return trace_call(layer.loaded.key, layer.spec.operator, layer.text, keywords)


def layer_caller(layer: Layer) -> Caller:
    """Returns a function that runs `layer` on a call's tensors and the held ones. Alike layers share it."""
    traced = layer.loaded.traced
    if layer.text not in traced:
        call = partial(CallCache().call, None, bind=layer.bind)
        traced[layer.text] = partial(layer.call_padded, call=call) if layer.call_paddings else call
    caller: Caller = traced[layer.text]
    return caller


def _constant(name: str, value: Any) -> Any:
    if isinstance(value, int | float | torch.SymInt | torch.SymFloat):
        from torch.fx.experimental.symbolic_shapes import guard_scalar

        # An option decides the kernel, so it cannot stay symbolic.
        return guard_scalar(value)
    if isinstance(value, str | torch.dtype):
        return str(value)
    raise InputError(f"{name} must be a PyTorch tensor, a number or a string to be compiled or exported.")


def _describe(
    key: str, name: str, layer: str | None, tensors: Sequence[str], options: Sequence[tuple[str, Any]]
) -> tuple[str, tuple[str, ...], tuple[str, ...]]:
    """Returns the description of a call, the names of the tensors that it reads, and those that it writes."""
    loaded = LOADED[key]
    with loaded.lock:
        variants = find_variants(loaded.export.operator(name), find_target(loaded.export.devices[0].arch))
    outputs = {name for each in variants.values() for name, tensor in each.items() if tensor.role != "in"}
    written = tuple(name for name in tensors if name in (*outputs, WORKSPACE))
    read = tuple(name for name in tensors if name not in written)
    description = {
        "operator": loaded.export.portable_name(name),
        "export": key,
        "tensors": [*read, *written],
        "options": dict(options),
        "layer": layer and json.loads(layer),
    }
    return json.dumps(description), read, written


# What `torch.compiler.assume_constant_result` does, without its import of the whole compiler.
vars(_describe)["_dynamo_marked_constant"] = True

_parse = cache(json.loads)


def _run(read: list[Any], written: list[Any], description: str) -> None:
    call = _parse(description)
    if (loaded := LOADED.get(call["export"])) is None:
        raise InputError(
            f"This program calls {call['operator']} of an export that is not loaded. First call "
            "`cktune.load` with the file and the keywords that the program was traced with."
        )
    caller = loaded.traced.get(description) or loaded.traced.setdefault(description, _caller(loaded, call))
    caller(dict(zip(call["tensors"], read + written, strict=True), **call["options"]))


def _caller(loaded: LoadedExport, call: Mapping[str, Any]) -> Caller:
    if call["layer"]:
        return layer_caller(Layer(loaded, SPEC_JSON.validate_python(call["layer"])))
    return partial(CallCache().call, call["operator"], bind=loaded.bind)


# `torch.library.custom_op` would wrap each call in several more layers of Python.
LIBRARY = torch.library.Library("cktune", "FRAGMENT")
LIBRARY.define(
    "call(Tensor[] read, Tensor(a!)[] written, str description) -> ()", tags=torch.Tag.pt2_compliant_tag
)
LIBRARY.impl("call", _run, "CompositeExplicitAutograd")
# As in an eager call, autograd does not see the kernel.
LIBRARY.impl("call", torch.library.fallthrough_kernel, "Autograd")
LIBRARY.impl("call", lambda read, written, description: None, "Meta")
