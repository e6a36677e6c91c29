import json

import pytest

from cktune import InputError
from cktune.operators.registry import find_operator


def config(model_type, hidden, intermediate, heads, kv_heads, **more):
    sizes = {"hidden_size": hidden, "intermediate_size": intermediate, "num_attention_heads": heads}
    return {"model_type": model_type, **sizes, "num_key_value_heads": kv_heads, **more}


LLAMA = config("llama", 4096, 14336, 32, 8, torch_dtype="bfloat16")
MIXTRAL = config("mixtral", 4096, 14336, 32, 8, num_local_experts=8, num_experts_per_tok=2, head_dim=None)
QWEN = config("qwen3_moe", 2048, 6144, 32, 4, head_dim=128, moe_intermediate_size=768, num_experts=128)
QWEN |= {"num_experts_per_tok": 8, "norm_topk_prob": True}
DEEPSEEK = config("deepseek_v3", 7168, 18432, 128, 128, moe_intermediate_size=2048, n_routed_experts=256)
DEEPSEEK |= {"num_experts_per_tok": 8, "n_shared_experts": 1, "qk_rope_head_dim": 64, "v_head_dim": 128}
GPT_OSS = config("gpt_oss", 2880, 2880, 64, 8, head_dim=64, num_local_experts=32, num_experts_per_tok=4)
PHI = config("phi", 2560, 10240, 32, None, dtype="float16")
GPTJ = {"model_type": "gptj", "n_embd": 4096, "n_head": 16, "n_inner": None, "rotary_dim": 64}
W8A8 = {"config_groups": {"group_0": {"input_activations": {"num_bits": 8, "type": "int"}}}}


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        (LLAMA, ["rotary tokens=3 heads=32 head_dim=128 bf16 kv_heads=8"]),
        (
            {"model_type": "llava", "hidden_size": 1024, "torch_dtype": "float16", "text_config": MIXTRAL},
            [
                "topk rows=3 cols=8 k=2 fp16 activation=softmax renormalize=true",
                "rotary tokens=3 heads=32 head_dim=128 fp16 kv_heads=8",
                "fused_moe tokens=3 hidden=4096 intermediate=14336 experts=8 topk=2 fp16",
            ],
        ),
        (
            QWEN,
            [
                "topk rows=3 cols=128 k=8 bf16 activation=softmax renormalize=true",
                "rotary tokens=3 heads=32 head_dim=128 bf16 kv_heads=4",
                "fused_moe tokens=3 hidden=2048 intermediate=768 experts=128 topk=8 bf16",
            ],
        ),
        (
            DEEPSEEK,
            [
                "topk rows=3 cols=256 k=8 fp32 activation=sigmoid renormalize=true bias=true groups=8 "
                "top_groups=4 scale=2.5",
                "rotary tokens=3 heads=128 head_dim=64 bf16 style=interleaved kv_heads=1 "
                "q_head_stride=192 k_stride=576",
                "fused_moe tokens=3 hidden=7168 intermediate=2048 experts=256 topk=8 bf16",
            ],
        ),
        (
            GPT_OSS,
            [
                "topk rows=3 cols=32 k=4 bf16 activation=softmax renormalize=true",
                "rotary tokens=3 heads=64 head_dim=64 bf16 kv_heads=8",
                "fused_moe tokens=3 hidden=2880 intermediate=2880 experts=32 topk=4 bf16 gating=interleaved "
                "activation=swiglu_oai limit=7.0 bias=true",
            ],
        ),
        (
            PHI | {"partial_rotary_factor": 0.4},
            ["rotary tokens=3 heads=32 head_dim=80 fp16 rotary_dim=32 kv_heads=32"],
        ),
        (
            PHI | {"rope_parameters": {"partial_rotary_factor": 0.4}},
            ["rotary tokens=3 heads=32 head_dim=80 fp16 rotary_dim=32 kv_heads=32"],
        ),
        (GPTJ, ["rotary tokens=3 heads=16 head_dim=256 bf16 style=interleaved rotary_dim=64 kv_heads=16"]),
    ],
)
def test_each_family_gives_its_sizes_and_options(derive, document, expected):
    labels, said = derive(document)
    assert [label for label in labels if not label.startswith("gemm ")] == expected
    assert "attention kernel is not tuned" in said and "unknown" not in said


@pytest.mark.parametrize(
    ("document", "tp", "sizes"),
    [
        (LLAMA, 1, "3x4096 3x14336"),
        (LLAMA, 4, "3x4096 3x1024 3x3584"),
        (GPTJ, 1, "3x4096 3x16384"),
        (QWEN, 2, "3x2048 24x384"),
        (
            DEEPSEEK | {"q_lora_rank": 1536, "kv_lora_rank": 512},
            8,
            "3x7168 3x1536 3x512 3x2048 3x2304 3x256 24x256",
        ),
    ],
)
def test_smoothquant_runs_on_the_input_of_each_linear_layer(derive, document, tp, sizes):
    expected = ["smoothquant m={} n={} bf16".format(*size.split("x")) for size in sizes.split()]
    assert derive(document, "smoothquant", tp)[0] == expected


@pytest.mark.parametrize(
    ("tp", "heads", "kv_heads", "width"), [(2, 16, 2, 384), (4, 8, 1, 192), (16, 2, 1, 48)]
)
def test_tensor_parallelism_divides_and_kv_heads_stop_at_one(derive, tp, heads, kv_heads, width):
    _, rotary, moe, *_ = derive(QWEN, tp=tp)[0]
    assert f"heads={heads} head_dim=128 bf16 kv_heads={kv_heads}" in rotary
    assert f"hidden=2048 intermediate={width} experts=128" in moe


def test_differences_are_said(derive):
    assert "shared experts" in derive(DEEPSEEK)[1] and "shared experts" not in derive(DEEPSEEK, "topk")[1]
    assert "'novel' is unknown" in derive(LLAMA | {"model_type": "novel", "rope_theta": 1e4})[1]
    labels, said = derive(QWEN | {"num_experts_per_tok": 129})
    assert not any("fused_moe" in label for label in labels)
    assert "fused_moe is left out: topk must be at most" in said


def test_flags_count_before_the_config(derive):
    labels, _ = derive(QWEN, "fused_moe", tokens=["1..2,5"], dtype="fp16", options={"routing": "skewed"})
    assert [label.split()[1] for label in labels] == ["tokens=1", "tokens=2", "tokens=5"]
    assert all(label.endswith("fp16 routing=skewed") for label in labels)


@pytest.mark.parametrize(
    ("document", "how", "message"),
    [
        (LLAMA, {"tp": 3}, r"--tp 3 does not divide the model's heads \(32\)"),
        (LLAMA, {"operator": "fused_moe"}, "does not use fused_moe"),
        (LLAMA | {"hidden_size": None}, {}, "no hidden_size or n_embd"),
        (LLAMA | {"num_attention_heads": 0}, {}, "num_attention_heads must be a whole number"),
        (QWEN | {"num_experts": None}, {}, "no num_local_experts or num_experts"),
        (QWEN | {"norm_topk_prob": "false"}, {}, "norm_topk_prob must be true or false"),
        (PHI | {"partial_rotary_factor": 4}, {}, "partial_rotary_factor must be"),
        (
            {"model_type": "gpt2", "n_embd": 768, "n_head": 12},
            {"tp": 5},
            "uses no operator.*gemm is left out: --tp 5 does not divide",
        ),
        ('{"hidden_size": 1,}', {}, "not valid JSON.*line 1"),
        ("[]", {}, "no JSON object"),
    ],
)
def test_a_bad_model_is_refused_with_the_cause(derive, document, how, message):
    with pytest.raises(InputError, match=message):
        derive(document, **how)


def test_a_dry_run_shows_the_work_and_does_none_of_it(cli, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(QWEN))
    words = ("--model", ".", "--tokens", "1..2", "--dry-run", "--target", "gfx1201")
    done = cli("run", *words, env={"CKTUNE_CACHE": str(tmp_path / "cache")})
    assert "topk: rows=tokens cols=128 k=8 dtype=bf16 activation=softmax renormalize=true" in done.stderr
    assert "at 10 sizes on gfx1201" in done.stdout and "Expected time: about" in done.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["config.json"]


def test_a_dry_run_gives_each_problem_and_assumption_as_json(cli, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(QWEN | {"model_type": "novel", "moe_tiers": 2}))
    words = (
        "fused_moe",
        "--model",
        ".",
        "--tokens",
        5,
        "--ep",
        4,
        "--dry-run",
        "--target",
        "gfx942",
        "--json",
    )
    summary = json.loads(cli("run", *words).stdout)
    (size,) = summary["sizes"]
    operator = find_operator(size["operator"])
    assert set(size["problem"]) == {
        *operator.dimensions,
        "dtype",
        *(option.name for option in operator.options),
    }
    expected = {"tokens": 5, "intermediate": 768, "experts": 32, "global_experts": 128, "bias": False}
    assert size["problem"].items() >= expected.items()
    assert "The key moe_tiers = 2 is not understood, and is ignored." in summary["assumed"]


@pytest.mark.slow
def test_a_model_is_built_and_tuned(cli, tmp_path):
    (tmp_path / "tiny.json").write_text(json.dumps(config("llama", 64, 96, 2, 1, quantization_config=W8A8)))
    words = ("--model", "tiny.json", "--tokens", 2, "--max-configs", 1)
    assert "3 of 3 configs are ready" in cli("build", *words).stderr
    assert json.loads(cli("run", *words, "--device", "cpu", "--json").stdout)["measured"] == 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "message"),
    [
        ((), "Say what to tune"),
        (("topk", "--tp", 2), "Name its config with --model"),
        (("topk", "--ep", 2), "Name its config with --model"),
        (("topk", "--model", "x.json", "--sizes", "1x8x2"), "use --tokens"),
        (("topk", "--target", "gfx950"), "--target is for --dry-run"),
        (("--model", "."), "Cannot read the model config config.json"),
    ],
)
def test_flags_that_do_not_go_together(cli, words, message):
    assert message in cli("run", *words, status=2).stderr
