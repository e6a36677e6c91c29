import contextlib
import random

import pytest

from cktune import InputError
from cktune.operators.registry import BUILT_IN
from cktune.workloads.models.families.family import families
from cktune.workloads.models.families.properties import PROPERTIES
from tests.workloads.test_checkpoints import BLOCK, FP8, modelopt, quantised
from tests.workloads.test_models import DEEPSEEK, GPT_OSS, LLAMA, QWEN


def model(model_type, **keys):
    return {"model_type": model_type, "hidden_size": 1024, "num_attention_heads": 8, **keys}


def shown(found, operator, names):
    return [tuple(problem[name] for name in names.split()) for problem in found.get(operator, ())]


MOE, ROTARY = "hidden intermediate experts topk", "heads kv_heads head_dim rotary_dim"
BY_TYPE = {
    "full_attention": {"partial_rotary_factor": 0.25},
    "sliding_attention": {"partial_rotary_factor": 0.5},
}
TWO_TYPES = ["full_attention", "sliding_attention"]
MIMO = model("mimo_v2_flash", head_dim=96, v_head_dim=64, num_key_value_heads=2, partial_rotary_factor=0.334)
GEMMA4 = model("gemma4_text", head_dim=64, num_key_value_heads=4, num_experts=16, top_k_experts=2)
GEMMA4 |= {"moe_intermediate_size": 96, "global_head_dim": 128, "num_global_key_value_heads": 1}
NEMOTRON = model("nemotron_h", moe_latent_size=256, n_routed_experts=32, moe_intermediate_size=320)
SEARCHED = [
    {"attention": {"n_heads_in_group": 4}, "ffn": {"ffn_mult": 2.625}},
    {"attention": {"no_op": True, "n_heads_in_group": None}, "ffn": {"ffn_mult": 1.0}},
    {"attention": {"n_heads_in_group": 8}, "ffn": {"no_op": True, "ffn_mult": None}},
]
NOVEL = model("novel", num_experts=16, num_experts_per_tok=2, moe_intermediate_size=256, rope_theta=1e4)


def test_the_table_of_families_names_only_properties_and_operators_that_exist():
    for family in families().values():
        assert {*family.defaults, *family.fixed, *family.keys} <= set(PROPERTIES), family.name
        assert {*family.lacks, *family.requires, *family.notes} <= set(BUILT_IN), family.name
        assert set(family.modules) <= {"block", "attention", "mixer", "shared_experts"}, family.name


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        ({"model_type": "gemma3", "text_config": {"hidden_size": 960}}, [(8, 4, 256, 256)]),
        (model("gemma3_text", head_dim=None, num_key_value_heads=None), [(8, 8, 128, 128)]),
        (MIMO, [(8, 2, 96, 32), (8, 4, 96, 32)]),
        (
            MIMO | {"hybrid_layer_pattern": [1, 1], "swa_head_dim": 192, "swa_num_key_value_heads": 1},
            [(8, 1, 192, 64)],
        ),
        (MIMO | {"rope_parameters": BY_TYPE}, [(8, 2, 96, 24), (8, 4, 96, 48)]),
        (GEMMA4, [(8, 4, 64, 64), (8, 4, 128, 128)]),
        (GEMMA4 | {"attention_k_eq_v": True}, [(8, 4, 64, 64), (8, 1, 128, 128)]),
        (
            model("step3p5", layer_types=TWO_TYPES, partial_rotary_factors=[0.5, 1.0])
            | {"attention_other_setting": {"num_attention_heads": 12}, "num_attention_groups": 4},
            [(8, 4, 128, 64), (12, 4, 128, 128)],
        ),
        (
            model("nemotron-nas", num_key_value_heads=None, block_configs=SEARCHED),
            [(8, 2, 128, 128), (8, 1, 128, 128)],
        ),
        (model("gpt_neox"), [(8, 8, 128, 32)]),
        (model("qwen3_next", layer_types=["linear_attention"]), []),
        (NEMOTRON | {"rope_theta": 1e4}, []),
    ],
)
def test_each_kind_of_layer_gives_its_rotary_problem(problems, document, expected):
    found, assumed = problems(document)
    assert shown(found, "rotary", ROTARY) == expected and assumed == []


def test_latent_attention_rotates_the_end_of_each_head(problems):
    found, _ = problems(DEEPSEEK, "rotary", tp=8)
    assert shown(found, "rotary", f"{ROTARY} q_stride q_head_stride k_stride") == [
        (16, 1, 64, 64, 3072, 192, 576)
    ]


@pytest.mark.parametrize(
    ("document", "sizes", "scoring"),
    [
        (NEMOTRON | {"num_experts_per_tok": 4}, [(256, 320, 32, 4)], ("fp32", "sigmoid", True)),
        (
            model("ernie4_5_moe", moe_num_experts=24, moe_k=3),
            [(1024, 1536, 24, 3)],
            ("fp32", "softmax", True),
        ),
        (model("glm4_moe", n_routed_experts=40), [(1024, 1408, 40, 8)], ("fp32", "sigmoid", True)),
        (model("qwen3_5_moe_text", num_experts=32), [(1024, 512, 32, 8)], ("bf16", "softmax", False)),
        (model("deepseek_v4", n_routed_experts=48), [(1024, 2048, 48, 6)], ("fp32", "sqrt_softplus", True)),
        (model("glm4_moe", scoring_func=None), [(1024, 1408, 128, 8)], ("fp32", "sigmoid", True)),
        (GEMMA4, [(1024, 96, 16, 2)], ("fp32", "softmax", False)),
        (model("kimi_k2", n_group=1, topk_group=1), [(1024, 2048, 256, 8)], ("fp32", "sigmoid", True)),
        (
            model("ernie4_5_vl_moe", moe_num_experts=[8, 8], moe_intermediate_size=[64, 32], moe_k=2),
            [(1024, 64, 8, 2), (1024, 32, 8, 2)],
            ("fp32", "softmax", True),
        ),
    ],
)
def test_each_spelling_of_the_experts_is_read(problems, document, sizes, scoring):
    found, assumed = problems(document)
    assert shown(found, "fused_moe", MOE) == sizes and assumed == []
    assert shown(found, "topk", "dtype activation bias") == [scoring]


@pytest.mark.parametrize(
    "document",
    [
        GEMMA4 | {"enable_moe_block": False},
        model("gemma4_text"),
        model("nemotron_h", hybrid_override_pattern="M-M*-"),
        model("jamba", num_experts=1),
        QWEN | {"num_experts": 0},
    ],
)
def test_a_family_with_experts_may_have_dense_models(problems, document):
    with pytest.raises(InputError, match="does not use fused_moe"):
        problems(document, "fused_moe")


def test_only_the_keys_of_the_chosen_operators_are_needed(derive):
    assert derive(QWEN | {"num_attention_heads": None, "intermediate_size": "?"}, "fused_moe")[0]
    assert derive(QWEN | {"hidden_size": None, "moe_intermediate_size": None}, "topk")[0]
    assert derive(QWEN | {"hidden_size": None, "num_experts_per_tok": None}, "rotary")[0]
    labels, said = derive(LLAMA | {"intermediate_size": None})
    assert len(labels) == 1 and "no W8A8 dense layer.\n" in said


def test_a_size_that_the_family_supplies_is_mentioned(derive):
    assert "gemma2's default: head_dim=256, num_key_value_heads=4." in derive(model("gemma2"), "rotary")[1]
    assert "default" not in derive(QWEN)[1]
    assert "kv_lora_rank=512" in derive(DEEPSEEK, "gemm")[1]


def test_dtype_changes_an_fp32_router_only_if_that_is_named(problems):
    found, _ = problems(DEEPSEEK, dtype="fp16")
    assert [each[0].dtype for each in found.values()] == ["fp32", "fp16", "fp16", "fp16"]
    assert problems(DEEPSEEK, "topk", dtype="fp16")[0]["topk"][0].dtype == "fp16"


@pytest.mark.parametrize(
    ("document", "operator", "reason"),
    [
        (QWEN | {"hidden_act": "situ"}, "fused_moe", "activation, situ"),
        (QWEN | {"scoring_func": "tanh"}, "topk", "activation, tanh"),
        (DEEPSEEK | {"topk_method": "lottery"}, "topk", "topk_method, lottery"),
        (GPT_OSS | {"swiglu_alpha": 1.0}, "fused_moe", "swiglu_alpha to be 1.702, not 1.0"),
        (model("laguna", moe_router_logit_softcapping=30.0), "topk", "softcapping to be 0"),
        (model("step3p5", swiglu_limits=[7, 7]), "fused_moe", "clamp after the activation"),
        (model("phimoe"), "topk", "SparseMixer"),
        (model("longcat_flash"), "fused_moe", "return their input"),
    ],
)
def test_an_operator_that_cannot_express_the_model_is_named_and_left_out(derive, document, operator, reason):
    labels, said = derive(document)
    assert {label.split()[0] for label in labels} == {"topk", "rotary", "fused_moe", "gemm"} - {operator}
    assert any(line.startswith(f"{operator} is left out") and reason in line for line in said.splitlines())
    with pytest.raises(InputError, match=reason):
        derive(document, operator)


def test_the_user_may_choose_an_activation_for_one_that_we_lack(derive):
    (label,), _ = derive(QWEN | {"hidden_act": "situ"}, "fused_moe", options={"activation": "gelu"})
    assert label.endswith("activation=gelu")


def test_layers_that_clamp_after_the_activation_are_listed(derive):
    assert "after the activation are not tuned: 2." in derive(model("step3p5", swiglu_limits=[0, 0.0, 7]))[1]


@pytest.mark.parametrize(
    ("tp", "ep", "expected", "heads"),
    [
        (1, 8, (768, 16, 128), 32),
        (8, 8, (768, 16, 128), 4),
        (8, 2, (192, 64, 128), 4),
        (2, 32, (768, 4, 128), 16),
        (2, 1, (384, 128, 0), 16),
    ],
)
def test_expert_parallelism_divides_the_experts_and_not_the_router(problems, tp, ep, expected, heads):
    found, _ = problems(QWEN, tp=tp, ep=ep)
    assert shown(found, "fused_moe", "intermediate experts global_experts") == [expected]
    assert shown(found, "topk", "cols k") == [(128, 8)] and found["rotary"][0].heads == heads


@pytest.mark.parametrize(
    ("document", "how", "message"),
    [
        (QWEN, {"ep": 3}, r"--ep 3 does not divide the model's experts \(128\)"),
        (QWEN, {"tp": 6, "ep": 4}, "--ep 4 does not divide --tp 6"),
        (QWEN | {"moe_intermediate_size": 770}, {"tp": 8, "ep": 2}, r"--tp 8 over --ep 2 .* width \(770\)"),
        (LLAMA, {"ep": 2}, "this one has none"),
        (DEEPSEEK | {"routed_scaling_factor": "big"}, {}, "routed_scaling_factor must be a number"),
        (QWEN | {"num_experts": [8, 8], "num_experts_per_tok": [1, 2, 3]}, {}, "differ in length"),
        (QWEN | {"layer_types": "full"}, {}, "layer_types must be a list"),
        (NEMOTRON | {"hybrid_override_pattern": "M?E"}, {}, "hybrid_override_pattern '?'"),
    ],
)
def test_a_bad_split_or_key_is_refused_with_the_cause(derive, document, how, message):
    with pytest.raises(InputError, match=message):
        derive(document, **how)


def test_an_unknown_family_runs_and_lists_each_assumption(problems):
    found, assumed = problems(NOVEL)
    assert list(found) == ["topk", "rotary", "fused_moe", "gemm"] and "'novel' is unknown" in assumed[0]
    guessed = (
        "scoring_func): softmax",
        "norm_topk_prob): no",
        "head_dim): 128",
        "hidden_act): silu",
        "rope_interleave): no",
    )
    assert all(any(words in sentence for sentence in assumed) for words in guessed)
    stated = {"scoring_func": "sigmoid", "norm_topk_prob": True, "head_dim": 64, "hidden_act": "silu"}
    assert len(problems(NOVEL | stated)[1]) == len(assumed) - len(stated)
    assert not any("scoring_func" in sentence for sentence in problems(NOVEL, "rotary")[1])


@pytest.mark.parametrize(
    ("keys", "name"),
    [
        ({"expert_capacity": 64}, "expert_capacity"),
        ({"router_temperature": 0.5}, "router_temperature"),
        ({"nope_rope_split": [1, 2]}, "nope_rope_split"),
        ({"rope_parameters": {"rope_theta": 1e4, "rotary_dim": 8}}, "rope_parameters.rotary_dim"),
        ({"ffn": {"moe_width": 8, "dropout": 0.1}}, "ffn.moe_width"),
        ({"quantize_kv": True}, "quantize_kv"),
        ({"quantization_config": BLOCK | {"hadamard": 32}}, "hadamard"),
    ],
)
def test_an_unknown_family_lists_each_key_that_it_does_not_understand(problems, keys, name):
    document = NOVEL | {"vocab_size": 8, "top_k": 50, "output_router_logits": False, **keys}
    (sentence,) = [each for each in problems(document, "fused_moe")[1] if "not understood" in each]
    assert f" key {name} " in sentence


def test_an_unknown_family_goes_on_without_a_key_that_one_operator_needs(derive):
    document = NOVEL | {"num_experts_per_tok": None, "experts_chosen": 2}
    labels, said = derive(document)
    assert {label.split()[0] for label in labels} == {"rotary", "gemm"}
    assert "topk is left out: there is no num_experts_per_tok" in said
    with pytest.raises(InputError, match=r"no num_experts_per_tok.*experts_chosen = 2 is not understood"):
        derive(document, "topk")


def test_a_family_found_by_its_class_or_with_unexpected_experts_is_a_guess(problems):
    found, assumed = problems(model("renamed", architectures=["DeepseekV4ForCausalLM"]))
    assert found["topk"][0].activation == "sqrt_softplus" and "read as a deepseek_v4" in assumed[0]
    assert any("(routed_scaling_factor): 1.5" in sentence for sentence in assumed)
    found, assumed = problems(NOVEL | {"model_type": "llama"})
    assert "fused_moe" in found and "unknown with experts" in assumed[0]


def layers(name, indices):
    return [f"model.layers.{n}.{name}" for n in indices]


HYBRID = model("qwen3_next", layer_types=["linear_attention", "full_attention"] * 2, linear_num_value_heads=4)
ONE_PART = NEMOTRON | {
    "hybrid_override_pattern": "M*EE",
    "mamba_num_heads": 6,
    "moe_shared_expert_intermediate_size": 640,
}


@pytest.mark.parametrize(
    ("document", "widths"),
    [
        (quantised(FP8, HYBRID, shared_expert_intermediate_size=0), [1024, 2048, 512]),
        (quantised(modelopt("FP8", ignore=[*layers("self_attn*", (1, 3)), "*.mlp.*"]), HYBRID), [1024, 512]),
        (
            quantised(modelopt("FP8", ignore=[*layers("linear_attn*", (0, 2)), "*.mlp.*"]), HYBRID),
            [1024, 2048],
        ),
        (quantised(modelopt("FP8", ignore=layers("mixer.out_proj", [0])), ONE_PART), [1024, 640, 256]),
        (quantised(FP8, ONE_PART), [1024, 384, 640, 256]),
        (quantised(FP8, model("nemotron-nas", block_configs=SEARCHED)), [1024, 1792, 768]),
        (quantised(FP8, MIMO, moe_layer_freq=[1] * 4), [1024, 512]),
        (quantised(FP8, MIMO, moe_layer_freq=[0, 1, 1, 1]), [1024, 512, 16384]),
    ],
)
def test_smoothquant_follows_the_parts_that_each_layer_has(problems, document, widths):
    assert [problem.n for problem in problems(document)[0]["smoothquant"]] == widths


def test_a_value_of_the_wrong_type_is_never_a_crash(problems):
    rng, keys = random.Random(0), sorted({key for each in PROPERTIES.values() for key in each.keys.split()})
    strange = (None, True, -1, 0, 2.5, 1e300, "", "x", [], [None], [[]], [{}], {}, {"0": 1}, {"a": {}})
    documents = (
        DEEPSEEK,
        NOVEL,
        GEMMA4,
        quantised(FP8, ONE_PART),
        quantised(BLOCK, MIMO),
        quantised(FP8, HYBRID),
    )
    read = 0
    for _ in range(120):
        with contextlib.suppress(InputError):
            problems(rng.choice(documents) | {key: rng.choice(strange) for key in rng.sample(keys, 4)})
            read += 1
    assert 10 < read < 110
