"""Builds a tiny model of a family with transformers' code, and records what its modules take and give."""

import importlib
import inspect
import sys
from collections import defaultdict
from dataclasses import dataclass, field

import torch
import transformers

# No other dimension of a tiny model has either length.
TOKENS, EXPERTS = 23, 12

_SIZES = {
    "hidden_size n_embd d_model": 64,
    "num_attention_heads n_head n_heads": 4,
    "num_key_value_heads": 2,
    "num_hidden_layers n_layer n_layers num_layers": 4,
    "intermediate_size ffn_hidden_size dense_intermediate_size intermediate_size_mlp": 80,
    "moe_intermediate_size expert_ffn_hidden_size": 48,
    "shared_expert_intermediate_size moe_shared_expert_intermediate_size share_expert_dim": 16,
    "num_experts num_local_experts n_routed_experts moe_num_experts": EXPERTS,
    "num_experts_per_tok moe_k moe_topk top_k_experts": 3,
    "n_group": 3,
    "topk_group": 2,
    "routed_scaling_factor route_scale moe_router_scaling_factor moe_routed_scaling_factor": 1.75,
    "q_lora_rank kv_lora_rank o_lora_rank": 40,
    "o_groups index_n_heads linear_num_heads linear_num_key_heads linear_num_value_heads": 2,
    "vocab_size vocab_size_per_layer_input": 32,
    "pad_token_id bos_token_id eos_token_id": 0,
    "swiglu_limit": 1.5,
    "ssm_state_size mamba_d_state mamba_chunk_size chunk_size mamba_num_heads mamba_n_heads": 8,
}
_ROTARY_FUNCTIONS = ("apply_rotary_pos_emb", "apply_rotary_pos_emb_interleave", "apply_rotary_emb")


@dataclass
class Rotation:
    """One tensor that a layer rotates, as [tokens, heads, columns]."""

    before: torch.Tensor
    after: torch.Tensor
    table: torch.Tensor


@dataclass
class Routing:
    """One layer with experts. `scores` are all its modules' outputs that have a column for each expert."""

    block: torch.nn.Module
    scores: list = field(default_factory=list)
    x: torch.Tensor = None
    ids: torch.Tensor = None
    weights: torch.Tensor = None
    out: torch.Tensor = None


def tiny_config(model_type, **changes):
    kind = transformers.CONFIG_MAPPING[model_type]
    sizes = {name: value for names, value in _SIZES.items() for name in names.split()}
    sizes = {name: value for name, value in sizes.items() if name in kind.__dataclass_fields__}
    if "kv_lora_rank" in sizes:
        sizes["num_key_value_heads"] = sizes["num_attention_heads"]
    return kind(**sizes | changes)


def model_class(config):
    module = importlib.import_module(type(config).__module__.replace("configuration_", "modeling_"))
    kinds = [
        kind
        for name, kind in vars(module).items()
        if name.endswith("Model") and "PreTrained" not in name
        if getattr(kind, "config_class", None) is type(config) and kind.__module__ == module.__name__
    ]
    return kinds[0]


def build(config):
    """Returns the model in fp32, with random weights that bf16 holds exactly."""
    model = (
        model_class(config)
        ._from_config(config, attn_implementation="eager", experts_implementation="eager")
        .eval()
    )
    generator = torch.Generator().manual_seed(0)
    for name, tensor in (*model.named_parameters(), *model.named_buffers()):
        if name.endswith("bias") or (
            tensor.ndim > 1 and tensor.is_floating_point() and "embed_pos" not in name
        ):
            deviation = 0.25 if tensor.ndim < 3 or tensor.shape[0] == EXPERTS else 0.02
            tensor.data = (torch.randn(tensor.shape, generator=generator) * deviation).bfloat16().float()
    return model


def record(model, monkeypatch):
    """Runs the model. Returns each attention layer's rotations of Q and K, and each layer's routing."""
    rotations, routings, hooks = defaultdict(list), [], []
    code = sys.modules[type(model).__module__]
    for block in model.modules():
        if "experts" in block._modules and not getattr(block, "is_hash", False):
            routings.append(Routing(block))
            hooks += _hooks(routings[-1])
    with monkeypatch.context() as patch, torch.no_grad():
        for name in filter(vars(code).get, _ROTARY_FUNCTIONS):
            patch.setattr(code, name, _recording(getattr(code, name), name, rotations))
        model(input_ids=torch.arange(1, TOKENS + 1)[None], use_cache=False)
    for hook in hooks:
        hook.remove()
    return [each[:2] for each in rotations.values()], routings


def _recording(function, name, rotations):
    def rotate(*arguments, **keywords):
        result = function(*arguments, **keywords)
        layer = inspect.currentframe().f_back.f_locals["self"]
        if type(layer).__name__.endswith(("Attention", "MLA")):
            outputs = result if isinstance(result, tuple) else (result,)
            table = (*arguments, *keywords.values())[len(outputs)]
            for before, after in zip(arguments, outputs, strict=False):
                if name.endswith("interleave"):
                    # It writes the first of each pair and then the second, for Q and K alike.
                    after = torch.stack(after.chunk(2, -1), -1).flatten(-2)
                axis = before.shape.index(TOKENS) - 1
                rotations[layer].append(Rotation(*(x[0].movedim(axis, 0) for x in (before, after)), table))
        return result

    return rotate


def _hooks(routing):
    def scores(module, arguments, result):
        for each in result if isinstance(result, tuple) else (result,):
            if (
                torch.is_tensor(each)
                and each.is_floating_point()
                and each.shape[-1] in (EXPERTS, EXPERTS + 2)
            ):
                routing.scores.append(each.reshape(TOKENS, -1))

    def route(module, arguments, result):
        # Its block takes the experts that return their input out of the routing.
        _, routing.weights, routing.ids = result

    def rounded(module, arguments):
        routing.x = arguments[0].bfloat16().to(arguments[0].dtype)
        return (routing.x, *arguments[1:])

    def experts(module, arguments, result):
        routing.ids, routing.weights, routing.out = *arguments[1:], result

    def llama4(module, arguments, result):
        # Its experts get every token, already weighted, and most of the weights are zero.
        routing.weights, routing.ids = routing.scores.pop(0).topk(module.top_k)
        routing.out = result[0] - module.shared_expert(routing.x)[0]

    block = routing.block
    router = block.gate if "gate" in block._modules else block.router
    routers = [each for each in router.modules() if each is router or isinstance(each, torch.nn.Linear)]
    hooks = [each.register_forward_hook(scores) for each in routers]
    if type(block).__name__.startswith("Longcat"):
        return [*hooks, router.register_forward_hook(route)]
    whole = type(block).__name__.startswith("Llama4")
    module, after = (block, llama4) if whole else (block.experts, experts)
    return [*hooks, module.register_forward_pre_hook(rounded), module.register_forward_hook(after)]
