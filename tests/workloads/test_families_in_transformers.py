"""Holds the problems that `--model` derives to the modules of transformers, by each operator's reference."""

import importlib
import json

import numpy as np
import pytest

from cktune.api.select import Request, select_for_run
from cktune.devices.targets import find_target
from cktune.operators.registry import find_operator
from cktune.workloads.models.families.family import families

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from tests.workloads.tiny_models import EXPERTS, TOKENS, build, record, tiny_config  # noqa: E402

FAMILIES = sorted({family.name for family in families().values()} & set(transformers.CONFIG_MAPPING.keys()))
SLIDING = {"layer_types": ["sliding_attention", "full_attention"] * 2, "sliding_window": 8}
# These split a head of 128 columns among an image's three positions.
WIDE = {"hidden_size": 512, "num_hidden_layers": 2}
HALF = {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "partial_rotary_factor": 0.5}}
GEMMA4 = {"enable_moe_block": True, "attention_k_eq_v": True, "num_global_key_value_heads": 1, **SLIDING}
INDEXER = {"indexer_n_heads": 2, "indexer_kv_heads": 1, "indexer_head_dim": 256}
INDEXER |= {"indexer_budget": 8, "indexer_compress_ratio": 4}
CHANGES = {
    **dict.fromkeys(("qwen2_vl_text", "qwen2_5_vl_text", "qwen3_vl_moe_text", "qwen3_omni_moe_text"), WIDE),
    "glm4v_moe_text": WIDE,
    "glm4v_text": WIDE | HALF,
    "ernie4_5_vl_moe_text": WIDE | {"moe_intermediate_size": [48, 48]},
    "bailing_hybrid": {"layer_group_size": 2},
    "dbrx": {
        "attn_config": {"kv_n_heads": 2, "rope_theta": 1e4, "clip_qkv": 8.0},
        "ffn_config": {"ffn_hidden_size": 48, "moe_num_experts": EXPERTS, "moe_top_k": 3},
    },
    "deepseek_ocr2_text": {"mlp_layer_types": ["dense", "sparse"] * 2},
    "deepseek_v4": {"num_key_value_heads": 1},
    "dots1": {"n_shared_experts": 1},
    "gemma4_text": GEMMA4,
    "gptj": {"rotary_dim": 8},
    "granitemoehybrid": {"layer_types": ["linear_attention", "full_attention"] * 2},
    "hunyuan_v1_moe": {"head_dim": 16},
    "minimax": {"layer_types": ["full_attention"] * 4},
    "laguna": SLIDING | {"num_attention_heads_per_layer": [6, 4] * 2},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2},
    "longcat_flash": {"zero_expert_num": 2},
    "minimax_m2": {"rotary_dim": 64},
    "phimoe": {"num_experts_per_tok": 2},
    "qwen4_exp_text": INDEXER,
    "step3p5": SLIDING | {"num_sliding_attention_heads": 6, "partial_rotary_factors": [1.0, 0.5] * 2},
    "unlimited_ocr_text": {"num_key_value_heads": 4},
    "zaya": {"num_experts_per_tok": 1},
}
VARIANTS = [
    ("cohere2_moe", {"norm_topk_prob": False}),
    ("cohere2_moe", {"expert_selection_fn": "sigmoid", "norm_topk_prob": False}),
    ("cohere2_moe", {"first_k_dense_replace": 1}),
    ("deepseek_v2", {"topk_method": "group_limited_greedy"}),
    ("deepseek_v3", {"rope_interleave": False, "norm_topk_prob": False}),
    ("gemma4_text", {"attention_k_eq_v": False, "enable_moe_block": False, "num_kv_shared_layers": 2}),
    ("granitemoehybrid", {"position_embedding_type": "rope"}),
    ("lfm2_moe", {"use_expert_bias": False}),
    ("minimax_m3_vl_text", HALF),
    ("mixtral", {"norm_topk_prob": False}),
    ("nemotron_h", {"moe_latent_size": 32}),
    ("qwen3_moe", {"norm_topk_prob": True, "head_dim": 32}),
]
NO_DEFAULTS = ("deepseek_v2", "deepseek_ocr2_text", "dots1")
LEFT_OUT = dict.fromkeys(("inkling_text", "kolibri1", "phimoe", "zaya"), "topk") | {
    "longcat_flash": "fused_moe"
}
# These routers' logits are fp32 in vLLM, and in transformers have the type of the router's weights.
FP32_WHEN_SERVED = {"deepseek_v4", "minimax_m2", "minimax_m3_vl_text", "step3p5", "hunyuan_v1_moe"}
# These apply the router's scale to the experts' sum, which is the same.
SCALED_LATER = {"beam", "laguna", "minimax_m3_vl_text", "step3p5"}


def values(tensor):
    return tensor.detach().float().numpy()


def reference(operator, problem, **inputs):
    return find_operator(operator).reference(problem, inputs, find_target("gfx942"))


def within(bounds, actual, slack=1e-4):
    """Returns whether values are in the bounds, but for the model's own rounding to fp32."""
    low, high = (bound.astype(np.float64) for bound in (bounds.low, bounds.high))
    slack *= np.abs(actual).max()
    return low.shape == actual.shape and bool(((low - slack <= actual) & (actual <= high + slack)).all())


def routes_alike(problem, routing, model_type):
    block = routing.block
    tensors = dict((*block.named_parameters(), *block.named_buffers()))
    biases = [
        values(t).ravel() for name, t in tensors.items() if name.endswith(("correction_bias", "expert_bias"))
    ]
    logits, weights = values(routing.scores[0]), values(routing.weights)
    if (problem.cols, problem.k) != (logits.shape[1], weights.shape[1]) or problem.bias > bool(biases):
        return False
    found = reference("topk", problem, x=logits, **({"bias": biases[0]} if problem.bias else {}))
    if model_type in SCALED_LATER:
        weights = weights * block.routed_scaling_factor
    ours, theirs = found["indices"].low.astype(int), routing.ids.numpy()
    by_expert = np.full(logits.shape, np.nan)
    np.put_along_axis(by_expert, theirs, weights, 1)
    return within(found["values"], np.take_along_axis(by_expert, ours, 1))


def expert_tensors(experts):
    """Returns the weights and biases in fused_moe's layout."""
    if mlp := getattr(experts, "mlp", None):
        gate, up, down = (w.view(EXPERTS, -1, experts.hidden_size) for w in (mlp.w1, mlp.v1, mlp.w2))
        return {"w1": torch.cat([gate, up], 1), "w2": down.mT}
    w1 = experts.gate_up_proj if hasattr(experts, "gate_up_proj") else experts.up_proj
    tensors = {"w1": w1, "w2": experts.down_proj}
    if type(experts).__name__.startswith(("Aria", "GptOss", "Llama4")):
        tensors = {name: weight.mT for name, weight in tensors.items()}
    if hasattr(experts, "down_proj_bias"):
        tensors |= {"w1_bias": experts.gate_up_proj_bias, "w2_bias": experts.down_proj_bias}
    return tensors


def computes_alike(problem, routing):
    tensors = expert_tensors(routing.block.experts)
    tensors |= {"x": routing.x.reshape(TOKENS, -1), "topk_weights": routing.weights}
    declared = find_operator("fused_moe").tensors(problem, find_target("gfx942"))
    if any(name in declared and tensor.shape != declared[name].shape for name, tensor in tensors.items()):
        return False
    inputs = {name: values(tensor) for name, tensor in tensors.items() if name in declared}
    bounds = reference("fused_moe", problem, topk_ids=routing.ids.numpy(), **inputs)["out"]
    return within(bounds, values(routing.out).reshape(TOKENS, -1))


def rotates_alike(problem, layer, frequencies):
    q, *k = layer
    if (problem.heads, problem.kv_heads) != (q.before.shape[1], k[0].before.shape[1] if k else 0):
        return False
    width, head_stride = q.before.shape[2], q.before.stride(1)
    if problem.q_head_stride:
        # The model rotates a view of the end of each head, or gives the whole head to a function that does.
        strides = (q.before.stride(0), head_stride, k[0].before.stride(0))
        # LongCat scales Q first, which makes a dense copy.
        first = 2 if head_stride == width == problem.head_dim else 0
        if (problem.q_stride, problem.q_head_stride, problem.k_stride)[first:] != strides[first:]:
            return False
    elif problem.head_dim != width and (problem.rotary_dim, problem.head_dim) != (width, head_stride):
        return False
    columns = slice(-problem.head_dim, None)
    if not all(x.before[..., : columns.start].equal(x.after[..., : columns.start]) for x in layer):
        return False
    inputs = {name: values(x.before[..., columns]) for name, x in zip("qk", layer, strict=False)}
    for frequency in (each for each in frequencies if 2 * len(each) == problem.rotary_dim):
        angles = np.arange(TOKENS)[:, None] * frequency
        # YaRN scales the tables, whose first row is otherwise 1.
        scale = float(q.table.flatten()[0].abs()) or 1
        tables = {"cos": np.cos(angles) * scale, "sin": np.sin(angles) * scale}
        found = reference("rotary", problem, positions=np.arange(TOKENS), **tables, **inputs)
        if all(
            within(found[name], values(x.after[..., columns])) for name, x in zip("qk", layer, strict=False)
        ):
            return True
    return False


def frequencies_of(model):
    found = [np.sort(values(t))[::-1] for name, t in model.named_buffers() if name.endswith("inv_freq")]
    # GPT-J keeps only its tables.
    return found or [1e4 ** -np.arange(0, 1, 2 / getattr(model.config, "rotary_dim", 2))]


@pytest.fixture
def compare(problems, monkeypatch, tmp_path):
    """Returns the operators whose problems, with the `wrong` options, are not what the model computes."""

    def run(model_type, changes, **wrong):
        config = tiny_config(model_type, **CHANGES.get(model_type, {}) | changes)
        found, assumed = problems(config.to_json_string(), tokens=TOKENS)
        assert assumed == []
        found.pop("gemm", None)
        model = build(config)
        rotations, routings = record(model, monkeypatch)
        routings, frequencies = [each for each in routings if each.ids is not None], frequencies_of(model)
        checks = {
            "topk": (routings, lambda problem, layer: routes_alike(problem, layer, model_type)),
            "fused_moe": (routings, computes_alike),
            "rotary": (rotations, lambda problem, layer: rotates_alike(problem, layer, frequencies)),
        }
        checks.pop(LEFT_OUT.get(model_type), None)
        assert set(found) == {name for name, (layers, _) in checks.items() if layers}
        logged = select_for_run(Request(model=tmp_path, tokens=["1"]), lambda _: None)[0].model.calls
        counts = {name: sum(call.count for call in logged if call.operator == name) for name in found}
        # A hash layer's experts run, but `record` leaves it out for having no router.
        hashed = sum(getattr(block, "is_hash", False) for block in model.modules())
        assert counts == {name: len(checks[name][0]) + hashed * (name == "fused_moe") for name in found}
        differing = []
        for name, own in found.items():
            layers, alike = checks[name]
            own = [problem.replace(**wrong.get(name, {})) for problem in own]
            table = np.array([[alike(problem, layer) for layer in layers] for problem in own])
            differing += [] if table.any(0).all() and table.any(1).all() else [name]
        for parameter in model.parameters():
            parameter.data = parameter.data.bfloat16()
        check_types(model, found, *record(model, monkeypatch))
        return differing

    return run


def check_types(model, found, rotations, routings):
    for problem in found.get("rotary", ()):
        wide = rotations[0][0].table.dtype in (torch.float32, torch.complex64)
        assert problem.table_dtype == ("fp32" if wide else "same")
    for problem in found.get("topk", ()):
        wide = routings[0].scores[-1].dtype == torch.float32 or model.config.model_type in FP32_WHEN_SERVED
        assert problem.dtype == ("fp32" if wide else "bf16")


@pytest.mark.parametrize(("model_type", "changes"), [*((name, {}) for name in FAMILIES), *VARIANTS], ids=str)
def test_the_derived_problems_compute_what_the_model_does(compare, model_type, changes):
    known = []
    if model_type == "hy_v4":
        # Older releases pair its columns by halves, unlike newer ones and vLLM.
        code = importlib.import_module("transformers.models.hy_v4.modeling_hy_v4")
        known = [] if hasattr(code, "apply_rotary_pos_emb_interleave") else ["rotary"]
    assert compare(model_type, changes) == known


@pytest.mark.parametrize(
    ("model_type", "topk", "rotary", "fused_moe"),
    [
        ("deepseek_v3", {"bias": False}, {"style": "half"}, {"activation": "gelu"}),
        ("deepseek_v3", {"groups": 1, "top_groups": 1}, {"k_stride": 64}, {"gating": "interleaved"}),
        ("deepseek_v3", {"group_score": "max"}, {"q_head_stride": 128}, {"weight_on": "input"}),
        ("deepseek_v4", {"activation": "sigmoid"}, {"head_dim": 32, "rotary_dim": 32}, {"limit": 0.0}),
        ("gpt_oss", {"renormalize": False}, {"style": "interleaved"}, {"bias": False}),
        ("minimax_m2", {"scale": 1.01}, {"rotary_dim": 128}, {"activation": "swiglu_oai"}),
        ("llama4_text", {"renormalize": True}, {"kv_heads": 4}, {"weight_on": "output"}),
    ],
)
def test_a_wrong_option_is_noticed(compare, model_type, topk, rotary, fused_moe):
    differing = compare(model_type, {}, topk=topk, rotary=rotary, fused_moe=fused_moe)
    assert differing == ["topk", "rotary", "fused_moe"]


@pytest.mark.parametrize("model_type", FAMILIES)
def test_an_omitted_key_has_the_default_of_transformers(problems, model_type):
    # A few of its configs have no default for these.
    given = {"num_experts_per_tok": 2, "n_routed_experts": 8} if model_type in NO_DEFAULTS else {}
    complete = transformers.CONFIG_MAPPING[model_type](**given).to_json_string(use_diff=False)
    omitted = json.dumps({"text_config": {"model_type": model_type, **given}})
    for operator in (None, "smoothquant"):
        assert problems(omitted, operator) == problems(complete, operator)
