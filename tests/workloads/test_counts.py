"""How often a model's layers make each call. The tests in transformers cover every family."""

import json

import pytest

from cktune.api.select import Request, select_for_run

MODEL = {"hidden_size": 256, "intermediate_size": 512, "moe_intermediate_size": 128, "num_hidden_layers": 8}
MODEL |= {"num_attention_heads": 4, "num_key_value_heads": 2, "num_experts": 8, "num_experts_per_tok": 2}
FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}


@pytest.fixture
def record(tmp_path):
    def run(keys, operator=None, **request):
        (path := tmp_path / "config.json").write_text(json.dumps(keys))
        return select_for_run(Request(operator, model=path, tokens=["1"], **request), lambda _: 0)[0].model

    return run


@pytest.mark.parametrize(
    ("keys", "operator", "counts"),
    [
        ({"model_type": "qwen3_moe", "decoder_sparse_step": 4}, "fused_moe", [2]),
        ({"model_type": "qwen3_next"}, "rotary", [2]),
        ({"model_type": "llama4_text"}, "rotary", [6]),
        ({"model_type": "llama4_text", "no_rope_layers": [1, 0] * 4}, "rotary", [4]),
        ({"model_type": "deepseek_v4", "num_hash_layers": 2}, "topk", [6]),
        (
            {"model_type": "hunyuan_v1_moe", "head_dim": 64, "num_experts_per_tok": [2] * 7 + [4]},
            "topk",
            [7, 1],
        ),
        ({"model_type": "qwen3_moe", "swiglu_limits": [0] * 7 + [7]}, "fused_moe", [7]),
        # QKV and the attention's output, both 256 wide, in each layer; and the dense layer's two.
        (
            {"model_type": "qwen3_moe", "mlp_only_layers": [0], "quantization_config": FP8},
            "smoothquant",
            [17, 1],
        ),
        ({"model_type": "qwen3_moe"}, "smoothquant", [0, 0]),
    ],
    ids=str,
)
def test_counts(record, keys, operator, counts):
    layers = record(MODEL | keys, operator)
    assert layers.layers == 8 and [call.count for call in layers.calls] == counts


def test_expert_parallelism_changes_the_sizes_and_not_the_counts(record):
    (call,) = record(MODEL | {"model_type": "qwen3_moe"}, "fused_moe", ranks=4, expert_ranks=2).calls
    assert (call.count, call.problems[1].experts, call.problems[1].intermediate) == (8, 4, 64)


def test_a_linear_layer_that_is_tuned_in_only_some_layers_is_named(record):
    checkpoint = {"quant_method": "gptq", "bits": 3, "dynamic": {r"-:.*layers\.0\..*": {}}}
    layers = record(MODEL | {"model_type": "qwen3_moe", "quantization_config": checkpoint}, "gemm")
    assert ("gemm", "QKV in some layers") in layers.untunable
