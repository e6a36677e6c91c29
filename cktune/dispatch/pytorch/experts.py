"""The implementation that `apply` registers with transformers' experts interface, and its weights."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS

from cktune.core.errors import InputError
from cktune.dispatch.layer import Layer
from cktune.dispatch.prepared import lay_out
from cktune.dispatch.pytorch.no_backward import refuse_backward
from cktune.dispatch.pytorch.ops import layer_caller, trace_call
from cktune.dispatch.pytorch.read_experts import ExpertsForm
from cktune.spec.weight_layout import CHUNK_BYTES, STRIP_ROWS

NAME = "cktune"
"""The implementation's name, and that of the child in which a replaced module keeps its weights."""


class TunedExperts(torch.nn.Module):  # type: ignore[misc]
    """The laid-out weights of one experts module, in place of its parameters.

    They are buffers of bytes, so that `to` moves them and never casts them.
    """

    def __init__(self, module: Any, form: ExpertsForm, layer: Layer, held: Mapping[str, Any]) -> None:
        super().__init__()
        self.form, self.layer = form, layer
        parameters = {name: getattr(module, theirs) for name, theirs in form.names.items()}
        self.dtype = parameters["w1"].dtype
        self.shapes = {name: parameter.shape for name, parameter in parameters.items()}
        self.trainable = {name: parameter.requires_grad for name, parameter in parameters.items()}
        for name, tensor in held.items():
            self.register_buffer(name, tensor, persistent=False)

    def extra_repr(self) -> str:
        return str(self.form.options)

    def put_in(self, module: Any) -> None:
        """Replaces the module's parameters and implementation with this one's."""
        for theirs in self.form.names.values():
            delattr(module, theirs)
        module.add_module(NAME, self)
        # The model's layers share a config, and some of them may be left as they are.
        self.own_config, module.config = module.config, copy.copy(module.config)
        module.config._experts_implementation_internal = NAME
        self.hooks = (
            module.register_state_dict_post_hook(_save_weights),
            module.register_load_state_dict_pre_hook(_load_weights),
        )

    def take_out(self, module: Any, parameters: Mapping[str, Any]) -> None:
        """Undoes `put_in`."""
        for name, theirs in self.form.names.items():
            module.register_parameter(theirs, parameters[name])
        module.config = self.own_config
        for hook in self.hooks:
            hook.remove()
        delattr(module, NAME)

    def run(self, x: Any, ids: Any, weights: Any) -> Any:
        dtype = x.dtype
        if dtype != self.dtype and not torch.is_autocast_enabled(x.device.type):
            raise InputError(
                f"The tuned experts are {self.dtype}, and their input is {dtype}. "
                "To cast the model, call `restore` first."
            )
        rows = (x if dtype == self.dtype else x.to(self.dtype)).contiguous()
        out = torch.empty_like(rows)
        tensors = {"x": rows, "topk_ids": ids.contiguous(), "topk_weights": weights.float().contiguous()}
        tensors["out"] = out
        tensors.update(self._buffers)
        layer = self.layer
        if torch.compiler.is_compiling():
            trace_call(layer.loaded.key, layer.spec.operator, layer.text, tensors)
        else:
            layer_caller(layer)(tensors)
        if dtype != self.dtype:
            out = out.to(dtype)
        if torch.is_grad_enabled() and (x.requires_grad or weights.requires_grad):
            return refuse_backward(out, x, weights)
        return out

    def plain(self, name: str, device: Any = None) -> Any:
        """Returns a parameter's values as the module held them, rebuilt an expert at a time."""
        device = device or next(iter(self._buffers.values())).device
        tensor = torch.empty(self.shapes[name], dtype=self.dtype, device=device)
        for expert in range(0 if tensor.is_meta else len(tensor)):
            self.copy_expert(name, expert, self.form.as_ours(name, tensor)[expert : expert + 1])
        return tensor

    def copy_expert(self, name: str, expert: int, destination: Any) -> None:
        """Copies one expert's part of the tensor `name` out of the layout, with a first axis of 1."""
        padding = self.layer.paddings.get(name)
        shape = (1, *(padding.padded_shape if padding else destination.shape)[1:])
        # This undoes `shuffled_layout`. `apply` checks that it does, before it lets go of a parameter.
        is_bias = name.endswith("_bias")
        buffer = self._buffers[name.replace("_bias", "_converted_bias") if is_bias else f"{name}_shuffled"]
        values = buffer.view(self.shapes[name][0], -1)[expert].view(torch.float32 if is_bias else self.dtype)
        if is_bias:
            values = values.to(self.dtype)
        else:
            chunk = CHUNK_BYTES // self.dtype.itemsize
            values = values.view(-1, shape[2] // chunk, STRIP_ROWS, chunk).transpose(1, 2)
        if name.startswith("w1") and self.form.options.gating == "interleaved":
            values = values.reshape(2, shape[1] // 2, -1).transpose(0, 1)
        if padding:
            padding.copy_back(values.reshape(shape), destination)
        else:
            destination.copy_(values.reshape(shape))

    def update(self, given: Mapping[str, Any]) -> None:
        """Lays out new values for some of the parameters. The buffers keep their addresses."""
        device, spec = next(iter(self._buffers.values())).device, self.layer.spec
        plain = {n: given[n].to(device, self.dtype) if n in given else self.plain(n) for n in self.form.names}
        keywords = {**weights_of(self.form, plain), **self.form.options, "topk": spec.problem.topk}
        _, held = lay_out(self.layer.loaded, spec.operator, keywords, spec.problem.tokens, open_ended=True)
        for name, tensor in held.items():
            self._buffers[name].copy_(tensor)


def weights_of(form: ExpertsForm, parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a module's parameters as `prepare` takes them."""
    dense = {name: form.as_ours(name, tensor.detach()).contiguous() for name, tensor in parameters.items()}
    # A tensor that is mapped from a checkpoint's file may start anywhere.
    return {name: each.clone() if each.data_ptr() % CHUNK_BYTES else each for name, each in dense.items()}


def _forward(module: Any, hidden_states: Any, top_k_index: Any, top_k_weights: Any) -> Any:
    return module._modules[NAME].run(hidden_states, top_k_index, top_k_weights)


def _save_weights(module: Any, state: dict[str, Any], prefix: str, _metadata: object) -> None:
    tuned = module._modules[NAME]
    # On the host, since the GPU may have no room for a second copy.
    device = "meta" if next(tuned.buffers()).is_meta else "cpu"
    state.update({prefix + theirs: tuned.plain(name, device) for name, theirs in tuned.form.names.items()})


def _load_weights(module: Any, state: dict[str, Any], prefix: str, *others: Any) -> None:
    tuned, (missing, _, errors) = module._modules[NAME], others[-3:]
    given = {}
    for name, theirs in tuned.form.names.items():
        tensor, shape = state.pop(prefix + theirs, None), tuned.shapes[name]
        if tensor is None:
            missing.append(prefix + theirs)
        elif tensor.shape != shape:
            errors.append(f"{prefix}{theirs} must have the shape {tuple(shape)}, not {tuple(tensor.shape)}.")
        else:
            given[name] = tensor
    if given:
        tuned.update(given)


ALL_EXPERTS_FUNCTIONS.register(NAME, _forward)
