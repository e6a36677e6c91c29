"""Holds gemm's calls under `--model` to the nn.Linear modules of each family in transformers."""

import re
from collections import Counter, defaultdict

import pytest

from cktune.workloads.models.calls import Split
from cktune.workloads.models.families.family import families
from cktune.workloads.models.hf_config import read_model
from cktune.workloads.models.problems import calls_of

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")

from tests.workloads.test_families_in_transformers import CHANGES, FAMILIES, VARIANTS  # noqa: E402
from tests.workloads.tiny_models import model_class, tiny_config  # noqa: E402

# What the run names as not tuned.
NOT_DERIVED = re.compile(
    r"router|\.gate(\.|$)|shared_expert_gate|indexer|compressor|o_a_proj|hyper_connection|per_layer_"
    r"|layernorm\.|\.mamba\.|\.conv\."
)
# The modules that the servers fuse, by the last part of their names.
FUSED = (
    r"(self_attn|attn|mixer)(\.qkv_proj)?\.(?P<name>[qkv]_proj\w*|q_gate_proj)",
    r"(?P<name>q_a_proj|kv_a_proj_with_mqa|kv_proj)",
    r"(?<!self_attn)\.(?P<name>gate_proj|up_proj|w1|w3)",
    r"(?P<name>in_proj_qkv|in_proj_z)",
    r"(?P<name>in_proj_[ab])",
)
BIASES = ("attention_bias", "qkv_bias", "mlp_bias", "use_bias")
MORE = [
    ("deepseek_v2", {"q_lora_rank": None, "first_k_dense_replace": 1}),
    ("gemma4_text", {"enable_moe_block": False, "num_kv_shared_layers": 2, "use_double_wide_mlp": True}),
    ("jamba", {"attn_layer_period": 2, "attn_layer_offset": 1}),
    ("kimi_linear", {"num_hidden_layers": 6}),
    ("laguna", {"gating": "per-element"}),
    ("minimax", {"layer_types": ["full_attention", "linear_attention"] * 2}),
    ("qwen3_moe", {"mlp_only_layers": [1]}),
]


def is_derived(model, name):
    holder = model.get_submodule(name.rpartition(".")[0])
    if "Lightning" in type(holder).__name__ or NOT_DERIVED.search(name):
        return False
    # Of Kimi's kind of linear attention, only the output is.
    return name.endswith("o_proj") or not ("forget_gate" in name or hasattr(holder, "forget_gate"))


def fused_linears(model):
    """Returns how many linear layers have each n, k and bias, once they are fused."""
    groups = defaultdict(list)
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.Linear) and is_derived(model, name):
            matches = ((pattern, re.search(pattern + "$", name)) for pattern in FUSED)
            group = next(((pattern, name[: m.start("name")]) for pattern, m in matches if m), name)
            # Where V is K, the servers hold K's weights twice.
            holder = model.get_submodule(name.rpartition(".")[0])
            twice = name.endswith("k_proj") and getattr(holder, "v_proj", 1) is None
            groups[group] += [module] * (1 + twice)
    return Counter(
        (sum(each.out_features for each in group), group[0].in_features, group[0].bias is not None)
        for group in groups.values()
    )


@pytest.mark.parametrize(
    ("model_type", "changes"),
    [*((name, {}) for name in FAMILIES if "gemm" not in families()[name].lacks), *VARIANTS, *MORE],
    ids=str,
)
def test_the_calls_are_the_models_linear_layers(tmp_path, model_type, changes):
    changes = CHANGES.get(model_type, {}) | changes
    usual = tiny_config(model_type, **changes)
    flipped = {key: not getattr(usual, key) for key in BIASES if key in usual.__dataclass_fields__}
    for config in (usual, tiny_config(model_type, **changes | flipped)):
        (tmp_path / "config.json").write_text(config.to_json_string())
        calls, _ = calls_of(read_model(tmp_path), "gemm", Split(), {})
        derived = {(*call.widths, "bias" in call.options): sum(dict(call.uses).values()) for call in calls}
        with torch.device("meta"):
            assert derived == dict(fused_linears(model_class(config)._from_config(config)))
