import pytest

from cktune import InputError
from tests.workloads.test_checkpoints import (
    AWQ,
    BLOCK,
    FP8,
    W8A8_FP8,
    W8A8_INT8,
    compressed,
    modelopt,
    quantised,
)
from tests.workloads.test_models import DEEPSEEK, GPT_OSS, LLAMA, QWEN

NEXT = {"model_type": "qwen3_next", "hidden_size": 2048, "num_hidden_layers": 8}
NEMOTRON = {"model_type": "nemotron_h", "hidden_size": 4096, "hybrid_override_pattern": "MEM"}
NEMOTRON |= {"moe_latent_size": 1024, "moe_shared_expert_intermediate_size": 5376}
KIMI = {"model_type": "kimi_linear", "hidden_size": 2304, "num_hidden_layers": 3, "q_lora_rank": 512}
KIMI |= {"linear_attn_config": {"kda_layers": [1, 3], "full_attn_layers": [2]}, "mla_use_output_gate": True}


@pytest.fixture
def gemms(problems):
    def run(document, **how):
        return problems(document, "gemm", **how)[0]["gemm"]

    return run


@pytest.mark.parametrize(
    ("document", "tp", "sizes"),
    [
        (LLAMA, 1, "6144x4096 4096x4096 28672x4096 4096x14336"),
        (QWEN, 2, "2560x2048 2048x2048"),
        # Each GPU has a copy of one of the four KV heads.
        (QWEN, 8, "768x2048 2048x512"),
        (DEEPSEEK, 8, "2112x7168 3072x1536 4096x512 7168x2048 4608x7168 7168x2304 512x7168 7168x256"),
        (NEXT, 4, "2560x2048 2048x1024 3072x2048 16x2048 256x2048 2048x128"),
        (NEMOTRON, 16, "1288x4096 4096x512 336x4096 4096x336 1024x4096 4096x1024"),
        (KIMI, 8, "1600x2304 768x512 1024x512 2304x512 2304x2304 2304x1152 256x2304 2304x128"),
    ],
)
def test_each_distinct_layer_is_one_gpus_share(gemms, document, tp, sizes):
    assert [f"{each.n}x{each.k}" for each in gemms(document, tp=tp)] == sizes.split()


def test_expert_parallelism_does_not_change_the_shared_experts(gemms):
    assert gemms(DEEPSEEK, tp=8, ep=8) == gemms(DEEPSEEK, tp=8)


def test_with_data_parallelism_too_each_gpu_has_the_whole_shared_experts(gemms, derive):
    split, whole = ({(each.n, each.k) for each in gemms(DEEPSEEK, tp=8, ep=ep)} for ep in (8, 16))
    # The down projection is then the size of the attention's output.
    assert (split - whole, whole - split) == ({(512, 7168), (7168, 256)}, {(4096, 7168)})
    assert "the whole shared experts and 1/8 of the tokens" in derive(DEEPSEEK, "gemm", 8, ep=16)[1]
    glm = {"model_type": "glm4_moe", "hidden_size": 4096, "num_hidden_layers": 2}
    assert gemms(glm, tp=8, ep=16) == gemms(glm, tp=8)


def test_the_run_names_each_sizes_layers_and_those_without_one(derive):
    said = derive(NEXT, "gemm")[1]
    assert "n=2048 k=4096 dtype=bf16 (2 x attention output, 6 x linear attention output)" in said
    assert "not tuned: the router; the LM head." in said
    said = derive({"text_config": KIMI, "vision_config": {"depth": 2}}, "gemm")[1]
    assert "(1 x KV up)" in said
    assert "not tuned: linear attention inputs; the router; the LM head; the vision" in said
    assert "(QKV)" in derive(LLAMA, "gemm")[1]
    assert "Mamba or convolution layers" in derive({"text_config": {"model_type": "jamba"}}, "gemm")[1]


@pytest.mark.parametrize(
    ("quantization", "formats"),
    [
        (BLOCK, "fp8_block fp8_block fp8_block fp8_block"),
        (compressed(W8A8_INT8, ignore=["re:.*down_proj"]), "int8 int8 int8 none"),
        (compressed(W8A8_FP8, ignore=["re:.*[qkv]_proj"]), "none fp8_channel fp8_channel fp8_channel"),
        (BLOCK | {"ignored_layers": ["o_proj", "gate_up_proj"]}, "fp8_block none none fp8_block"),
        (BLOCK | {"ignored_layers": ["model.layers.3.mlp"]}, "fp8_block " * 4 + "none none"),
    ],
)
def test_each_layer_has_its_own_format(gemms, quantization, formats):
    assert [each.quant for each in gemms(quantised(quantization, LLAMA))] == formats.split()


def test_smoothquant_follows_each_layers_format(problems):
    found, _ = problems(quantised(BLOCK | {"ignored_layers": ["o_proj", "down_proj"]}, DEEPSEEK))
    assert [each.n for each in found["smoothquant"]] == [7168, 1536, 512]


def test_a_scale_for_the_tensor_is_kept_and_a_static_one_is_mentioned(derive):
    labels, said = derive(quantised(modelopt("FP8"), QWEN), "gemm")
    assert all("scale_per=tensor" in label for label in labels) and "static activation scale" in said


def test_a_format_that_gemm_lacks_is_named_and_left_out(derive):
    labels, said = derive(quantised(AWQ | {"modules_to_not_convert": ["self_attn"]}, LLAMA), "gemm")
    assert labels == ["gemm m=3 n=6144 k=4096 bf16", "gemm m=3 n=4096 k=4096 bf16"]
    assert "int4 weights in groups of 128 with 16-bit activations (MLP gate and up, MLP down)" in said
    labels, said = derive(quantised(AWQ, LLAMA))
    assert len(labels) == 1 and "gemm is left out: it lacks the format" in said
    with pytest.raises(InputError, match=r"int4.*-O quant=NAME"):
        derive(quantised(AWQ, LLAMA), "gemm")
    labels, said = derive(quantised(AWQ, LLAMA), "gemm", options={"quant": "int8"})
    assert len(labels) == 4 and all(label.endswith("quant=int8") for label in labels) and "-O sets" in said


def test_modules_of_different_formats_are_not_fused(derive):
    labels, said = derive(quantised(FP8 | {"ignored_layers": ["k_proj"]}, QWEN), "gemm")
    assert len(labels) == 1 and "fused with 16-bit weights with 16-bit activations (QKV)" in said


def test_a_width_that_the_format_does_not_divide(derive):
    labels, said = derive(quantised(BLOCK, DEEPSEEK), "gemm", 32)
    assert len(labels) == 6 and "refuse a width of 576 in blocks of 128 (MLP down)" in said
    labels, said = derive(quantised(BLOCK, DEEPSEEK), "gemm", 128)
    assert "refuse a width of 192 in blocks of 128 (Q up)" in said
    with pytest.raises(InputError, match="refuse a width of 2880"):
        derive(GPT_OSS | {"head_dim": 45}, "gemm", options={"quant": "fp8_block"})
    labels, said = derive(NEXT, "gemm", 16)
    assert (
        "gemm m=3 n=8 k=2048 bf16" in labels and "n of linear attention gates is padded from 4 to 8" in said
    )


def test_what_only_gemm_needs_stops_no_other_operator(derive):
    labels, said = derive(LLAMA | {"intermediate_size": 1001}, tp=2)
    assert len(labels) == 1 and "gemm is left out: --tp 2 does not divide the model's intermediate" in said
    assert derive(LLAMA | {"num_key_value_heads": "?", "attention_bias": "?"}, "smoothquant")[0]
    assert derive(QWEN | {"num_experts_per_tok": None, "scoring_func": "?"}, "gemm")[0]


def test_an_unknown_family_lists_what_it_assumes_of_its_layers(problems):
    assumed = " ".join(problems(LLAMA | {"model_type": "novel"}, "gemm")[1])
    assert "a gate in the dense MLP: yes" in assumed and "a bias in QKV (attention_bias): no" in assumed


def test_a_width_without_a_shared_expert_gives_no_layer(gemms):
    assert 5376 in [each.k for each in gemms(NEMOTRON)]
    assert 5376 not in [each.k for each in gemms(NEMOTRON | {"n_shared_experts": 0})]


def test_a_quantised_unknown_family_goes_on_without_its_attention(derive):
    labels, said = derive(quantised(BLOCK, QWEN, model_type="novel", num_attention_heads=None))
    assert [label.split()[0] for label in labels] == ["topk", "fused_moe"]
    assert all(
        f"{name} is left out: there is no num_attention_heads" in said for name in ("smoothquant", "gemm")
    )
