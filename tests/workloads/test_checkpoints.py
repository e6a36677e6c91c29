import json

import pytest

from cktune import InputError
from cktune.devices.targets import find_target
from cktune.operators.registry import find_operator
from cktune.workloads.models.select import select_for_model
from cktune.workloads.selection import Selection
from cktune.workloads.support import drop_unsupported
from tests.workloads.test_models import DEEPSEEK, GPT_OSS, LLAMA, MIXTRAL, QWEN

FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic"}
BLOCK = FP8 | {"fmt": "e4m3", "weight_block_size": [128, 128]}
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 128, "zero_point": True}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 128, "sym": True, "desc_act": False}
EXPERTS = "model.layers.{}.mlp.experts"


def args(kind, bits, strategy, group_size=None, **more):
    return {"type": kind, "num_bits": bits, "strategy": strategy, "group_size": group_size, **more}


def group(weights, inputs=None, targets=("Linear",)):
    return {"weights": weights, "input_activations": inputs, "targets": targets}


def compressed(*groups, **more):
    named = {f"group_{n}": each for n, each in enumerate(groups)}
    return {"quant_method": "compressed-tensors", "config_groups": named, **more}


def spec(dtype, qscheme, group_size=None, **more):
    return {"dtype": dtype, "qscheme": f"per_{qscheme}", "group_size": group_size, **more}


def quark(weight, inputs=None, **more):
    return {
        "quant_method": "quark",
        "global_quant_config": {"weight": weight, "input_tensors": inputs},
        **more,
    }


def modelopt(algorithm, **more):
    return {"quant_method": "modelopt", "quant_algo": algorithm, **more}


def quantised(quantization, model=QWEN, **more):
    return model | {"num_hidden_layers": 4, "quantization_config": quantization, **more}


TOKEN_FP8 = args("float", 8, "token", dynamic=True)
W8A8_FP8 = group(args("float", 8, "channel"), TOKEN_FP8)
W8A8_INT8 = group(args("int", 8, "channel"), args("int", 8, "token", dynamic=True))
INT4 = args("int", 4, "group", 32, symmetric=True)
MXFP4, NVFP4 = args("float", 4, "group", 32), args("float", 4, "tensor_group", 16, dynamic="local")
QUARK_FP4, QUARK_FP8 = spec("fp4", "group", 32, scale_format="e8m0"), spec("fp8_e4m3", "tensor")
QUARK_TOKEN = spec("fp8_e4m3", "channel", is_dynamic=True)


@pytest.fixture
def moe(derive):
    """Returns the options of the model's fused_moe that are not defaults, and what was said."""

    def run(document, **how):
        (label,), said = derive(document, "fused_moe", **how)
        return label.partition(" bf16")[2].strip(), said

    return run


@pytest.mark.parametrize(
    ("quantization", "options"),
    [
        (BLOCK, "quant=fp8_block"),
        (FP8, "quant=fp8_channel scale_per=tensor"),
        (FP8 | {"weight_block_size": None, "ignored_layers": None}, "quant=fp8_channel scale_per=tensor"),
        (BLOCK | {"store_dtype": "mxfp4"}, "quant=mxfp4"),
        ({"quant_method": "fbgemm_fp8"}, "quant=fp8_channel"),
        ({"quant_method": "mxfp4", "modules_to_not_convert": ["model.layers.*.mlp.router"]}, "quant=mxfp4"),
        (AWQ, "quant=int4 zero_point=true"),
        (
            {"quant_method": "AWQ", "w_bit": 4, "q_group_size": 64, "zero_point": False},
            "quant=int4 group_size=64",
        ),
        (GPTQ, "quant=int4"),
        (GPTQ | {"sym": False, "group_size": 32}, "quant=int4 group_size=32 zero_point=true"),
        (compressed(W8A8_FP8), "quant=fp8_channel"),
        (
            compressed(
                group(args("float", 8, "block", block_structure=[128, 128]), args("float", 8, "group", 128))
            ),
            "quant=fp8_block",
        ),
        (compressed(group(INT4 | {"actorder": "weight"})), "quant=int4 group_size=32"),
        (compressed(group(INT4 | {"symmetric": False})), "quant=int4 group_size=32 zero_point=true"),
        (compressed(group(MXFP4)), "quant=mxfp4"),
        (compressed(group(MXFP4, MXFP4)), "quant=mxfp4_a4"),
        (quark(QUARK_FP8, QUARK_FP8), "quant=fp8_channel scale_per=tensor"),
        (quark(spec("fp8_e4m3", "channel"), QUARK_TOKEN), "quant=fp8_channel"),
        (
            quark(spec("fp8_e4m3", "block", block_size=[128, 128]), spec("fp8_e4m3", "group", 128)),
            "quant=fp8_block",
        ),
        (quark([QUARK_FP4], QUARK_FP4), "quant=mxfp4_a4"),
        (quark(spec("uint4", "group", 128, symmetric=False)), "quant=int4 zero_point=true"),
        (modelopt("FP8"), "quant=fp8_channel scale_per=tensor"),
        (modelopt("fp8_pb_wo"), "quant=fp8_block"),
        (modelopt(None, kv_cache_quant_algo="FP8"), ""),
    ],
)
def test_a_checkpoint_selects_the_format(moe, quantization, options):
    assert moe(quantised(quantization))[0] == options


@pytest.mark.parametrize(
    ("quantization", "name"),
    [
        (BLOCK | {"weight_block_size": [64, 64]}, "fp8 weights in blocks of 64x64"),
        (BLOCK | {"fmt": "e5m2"}, "fp8_e5m2 weights"),
        (BLOCK | {"moe_quant_algo": "NVFP4"}, "NVFP4 weights with NVFP4 activations"),
        (BLOCK | {"store_dtype": "int3"}, "the type int3"),
        ({"quant_method": "mxfp8"}, "MXFP8 weights with MXFP8 activations"),
        (AWQ | {"group_size": 256}, "asymmetric int4 weights in groups of 256"),
        (GPTQ | {"bits": 8}, "int8 weights in groups of 128 with 16-bit activations"),
        (GPTQ | {"group_size": -1}, "int4 weights per channel"),
        (GPTQ | {"desc_act": True}, "int4 .* reordered by desc_act"),
        (compressed(group(INT4 | {"actorder": "group"})), "int4 .* reordered by actorder"),
        (compressed(W8A8_INT8), "int8 weights per channel with int8 activations per token"),
        (compressed(group(args("float", 8, "channel"))), "fp8 weights per channel with 16-bit activations"),
        (compressed(group(INT4, TOKEN_FP8)), "int4 weights in groups of 32 with fp8 activations per token"),
        (compressed(group(NVFP4, NVFP4)), "NVFP4 weights with NVFP4 activations"),
        (
            compressed(group(INT4), ignore=["re:.*down_proj"]),
            "int4 .* first GEMM, and 16-bit .* in the second",
        ),
        (quark(QUARK_FP4, QUARK_FP8), "MXFP4 weights with fp8 activations per tensor"),
        (quark([QUARK_FP8, spec("int4", "channel")], QUARK_FP8), "int4 weights per channel with fp8"),
        (quark(spec("fp6_e2m3", "group", 32)), "MXFP6 weights"),
        (modelopt("W4A16_NVFP4"), "NVFP4 weights with 16-bit activations"),
        (modelopt("W4A8_AWQ"), "ModelOpt's W4A8_AWQ"),
        ({"quant_method": "bitsandbytes"}, "quant_method bitsandbytes"),
        ({"bits": 4, "group_size": 64}, "a format with no quant_method"),
    ],
)
def test_a_format_that_we_lack_is_named(derive, quantization, name):
    with pytest.raises(InputError, match=f"lacks the experts' format, {name}.*-O quant="):
        derive(quantised(quantization), "fused_moe")


def test_the_other_operators_go_on_without_a_format_that_we_lack(derive):
    labels, said = derive(quantised(modelopt("NVFP4")))
    assert [label.split()[0] for label in labels] == ["topk", "rotary"]
    assert "fused_moe is left out: it lacks the experts' format, NVFP4 weights" in said


@pytest.mark.parametrize(
    ("quantization", "options"),
    [
        (BLOCK | {"modules_to_not_convert": [EXPERTS.format(n) for n in range(4)]}, ""),
        (BLOCK | {"ignored_layers": ["gate", "model.layers.0.mlp.gate", "lm_head"]}, "quant=fp8_block"),
        (AWQ | {"modules_to_not_convert": ["mlp.experts"]}, ""),
        (GPTQ | {"dynamic": {r"-:.*\.experts": {}}}, ""),
        (GPTQ | {"bits": 8, "dynamic": {"+:.*experts": {"bits": 4}, "-:.*mlp": {}}}, "quant=int4"),
        (compressed(W8A8_FP8, ignore=["re:.*experts.*"]), ""),
        (
            compressed(W8A8_FP8, ignore=["re:.*shared_experts.*", r"re:.*mlp\.(up|down)_proj"]),
            "quant=fp8_channel",
        ),
        (compressed(W8A8_FP8 | {"targets": ["re:.*self_attn.*"]}), ""),
        (compressed(W8A8_FP8, group(MXFP4, targets=[r"re:.*experts\.\d+\..*_proj$"])), "quant=mxfp4"),
        (compressed(W8A8_FP8, group(MXFP4, targets=["RoutedExperts"])), "quant=mxfp4"),
        (quark(QUARK_FP4, exclude=["*mlp.gate", "*self_attn*"]), "quant=mxfp4"),
        (quark(QUARK_FP4, exclude=["*.experts"]), ""),
        (quark(QUARK_FP8, QUARK_FP8, layer_quant_config={"*experts*": {"weight": QUARK_FP4}}), "quant=mxfp4"),
        (modelopt("NVFP4", ignore=["model.layers.*.mlp*"]), ""),
        (modelopt("MIXED_PRECISION", quantized_layers={"lm_head": {"quant_algo": "NVFP4"}}), ""),
    ],
)
def test_exclusions_and_overrides_apply_to_the_experts(moe, quantization, options):
    found, said = moe(quantised(quantization))
    assert found == options
    assert ("leaves its experts unquantised" in said) == (not options)


def test_the_experts_are_found_under_the_names_that_the_model_has(moe):
    assert moe(quantised(compressed(W8A8_FP8, ignore=["re:.*gate.*"]), MIXTRAL))[0] == "quant=fp8_channel"
    assert moe(quantised(compressed(W8A8_FP8, ignore=["re:.*block_sparse_moe"]), MIXTRAL))[0] == ""
    listed = [f"language_model.model.layers.{n}.routed.experts.0.w{w}" for n in range(4) for w in (1, 2, 3)]
    assert moe(quantised(BLOCK | {"ignored_layers": listed}))[0] == ""


def test_the_commonest_format_is_tuned_and_the_other_layers_are_named(moe):
    algorithms = {0: "NVFP4", 1: "FP8_PB_WO", 10: "FP8_PB_WO"}
    layers = {EXPERTS.format(n): {"quant_algo": algorithm} for n, algorithm in algorithms.items()}
    options, said = moe(quantised(modelopt("MIXED_PRECISION", quantized_layers=layers), num_hidden_layers=11))
    assert options == "quant=fp8_block"
    assert "the experts of layer 0 are not tuned, and have NVFP4" in said
    assert "quantises no experts in layers 2, 3, 4, 5, 6, 7, 8, 9;" in said


def test_excluding_the_dense_layers_says_nothing_about_the_experts(moe):
    options, said = moe(
        quantised(BLOCK | {"ignored_layers": [f"model.layers.{n}" for n in range(3)]}, DEEPSEEK)
    )
    assert options == "quant=fp8_block" and "no experts" not in said


def test_expert_dtype_counts_before_the_dense_layers_format(moe, derive):
    model = quantised(BLOCK, expert_dtype="fp4")
    options, said = moe(model)
    assert options == "quant=mxfp4" and "no type for the experts' activations" in said
    assert "out=fp8 rounding=nearest group=128" in derive(model)[0][0]
    assert "has no expert_dtype" in moe(quantised(BLOCK, model_type="deepseek_v4"))[1]


@pytest.mark.parametrize(
    ("quantization", "note"),
    [
        (FP8 | {"activation_scheme": "static"}, "the checkpoint's static activation scale is not used"),
        (FP8, "the model finds one activation scale for the whole batch"),
        (BLOCK | {"scale_fmt": "ue8m0"}, "the model rounds activation scales up to a power of two"),
    ],
)
def test_other_activation_scales_than_ours_are_said(derive, quantization, note):
    said = derive(quantised(quantization))[1]
    assert f"fused_moe: {note}" in said and f"smoothquant: {note}" in said


@pytest.mark.parametrize("quantization", [BLOCK, compressed(W8A8_FP8), AWQ])
def test_a_format_that_is_just_ours_has_no_note(moe, quantization):
    assert moe(quantised(quantization))[1].count("fused_moe:") == 1


@pytest.mark.parametrize(
    ("quantization", "given", "options"),
    [
        (AWQ | {"group_size": 32}, {"quant": "fp8_block"}, "quant=fp8_block"),
        (AWQ | {"group_size": 32}, {"Quant": "int4"}, "quant=int4"),
        (AWQ, {"group-size": "64"}, "quant=int4 group_size=64 zero_point=true"),
        (FP8, {"quant": "none"}, ""),
        (modelopt("NVFP4"), {"quant": "mxfp4"}, "quant=mxfp4"),
    ],
)
def test_the_user_may_choose_another_format(moe, quantization, given, options):
    found, said = moe(quantised(quantization), options=given)
    assert found == options and "-O sets the format; the checkpoint's experts have" in said


@pytest.mark.parametrize(
    ("model", "tp", "width", "options", "note"),
    [
        (quantised(BLOCK), 4, 256, "quant=fp8_block", "intermediate is padded from 192 to 256"),
        (quantised({"quant_method": "mxfp4"}, GPT_OSS), 8, 384, "quant=mxfp4", "padded from 360 to 384"),
        (GPT_OSS, 8, 368, "bias=true", "padded from 360 to 368"),
        (quantised(GPTQ), 4, 192, "group_size=64", "repeated over groups of 64"),
        (quantised(GPTQ), 8, 96, "group_size=32", "repeated over groups of 32"),
        (quantised(GPTQ), 16, 64, "group_size=32", "padded from 48 to 64"),
    ],
)
def test_a_width_that_the_format_does_not_divide(derive, model, tp, width, options, note):
    (label,), said = derive(model, "fused_moe", tp)
    assert f"intermediate={width} " in label and f" {options} " in f"{label} " and note in said


@pytest.mark.parametrize(
    ("quantization", "options"),
    [
        (compressed(W8A8_INT8), "rounding=nearest smooth=false"),
        (quark(spec("int8", "tensor"), spec("int8", "tensor")), "rounding=nearest smooth=false"),
        (FP8, "out=fp8 rounding=nearest smooth=false"),
        (BLOCK, "out=fp8 rounding=nearest group=128 smooth=false"),
    ],
)
def test_smoothquant_is_the_models_quantiser(derive, quantization, options):
    expected = [f"smoothquant m=3 n={n} bf16 {options}" for n in (4096, 14336)]
    assert [each for each in derive(quantised(quantization, LLAMA))[0] if "smoothquant" in each] == expected


@pytest.mark.parametrize(
    ("model", "sizes"),
    [
        (quantised(BLOCK), ["m=3 n=2048", "m=3 n=4096"]),
        (quantised(compressed(W8A8_INT8)), ["m=3 n=2048", "m=3 n=4096", "m=24 n=768"]),
        (quantised(compressed(W8A8_FP8, ignore=["re:.*mlp"]), LLAMA), ["m=3 n=4096"]),
        (quantised(compressed(W8A8_FP8, ignore=["re:.*self_attn"])), []),
        (quantised(AWQ), []),
    ],
)
def test_smoothquant_runs_on_the_w8a8_inputs_outside_fused_moe(derive, model, sizes):
    labels, said = derive(model)
    assert [" ".join(label.split()[1:3]) for label in labels if label.startswith("smoothquant")] == sizes
    assert ("smoothquant is left out" in said) == (not sizes)


def test_a_dense_width_that_the_group_does_not_divide_is_named(derive):
    labels, said = derive(quantised(BLOCK, LLAMA, intermediate_size=10944), "smoothquant")
    assert len(labels) == 1 and "the width 10944 is left out, since n must be a multiple" in said


def test_the_file_beside_the_config_is_read_if_the_config_has_no_format(moe, tmp_path):
    file = tmp_path / "hf_quant_config.json"
    file.write_text(json.dumps({"quantization": {"quant_algo": "FP8", "exclude_modules": ["lm_head"]}}))
    assert moe(QWEN)[0] == "quant=fp8_channel scale_per=tensor"
    assert moe(quantised(BLOCK))[0] == "quant=fp8_block"
    for text, message in (("{", " is not valid JSON"), ("{}", ": there is no quant_algo")):
        file.write_text(text)
        with pytest.raises(InputError, match=f"hf_quant_config.json{message}"):
            moe(QWEN)


def test_a_multimodal_config_keeps_its_format_outside_the_language_model(moe):
    assert moe({"text_config": QWEN, "quantization_config": BLOCK})[0] == "quant=fp8_block"
    assert moe(QWEN | {"compression_config": compressed(W8A8_FP8)})[0] == "quant=fp8_channel"


@pytest.mark.parametrize(
    ("quantization", "message"),
    [
        ("fp8", "quantization_config must be a JSON object"),
        (BLOCK | {"weight_block_size": [128]}, "weight_block_size must be two numbers"),
        (BLOCK | {"activation_scheme": "dynamc"}, "Unknown activation_scheme 'dynamc'"),
        (BLOCK | {"ignored_layers": "lm_head"}, "ignored_layers must be a list"),
        (GPTQ | {"desc_act": "false"}, "desc_act must be true or false"),
        (GPTQ | {"bits": None}, "there is no bits"),
        (AWQ | {"group_size": 0}, "group_size must be a whole number"),
        (compressed(W8A8_FP8, ignore=["re:*mlp"]), "'.mlp' is not a regular expression"),
        (compressed(group(args("int", 4, "grop"))), "Unknown strategy 'grop'"),
        (compressed(group(args("int", 4, "group"))), "there is no group_size"),
        (modelopt("MIXED_PRECISION"), "no quantized_layers"),
    ],
)
def test_a_bad_quantization_config_is_refused_with_the_cause(derive, quantization, message):
    with pytest.raises(InputError, match=f"config.json: .*{message}"):
        derive(quantised(quantization))


@pytest.mark.parametrize("server", ["vllm", "sglang"])
def test_a_server_is_not_tuned_at_a_padded_fp8_block_width(derive, tmp_path, server):
    assert "left out" not in derive(quantised(BLOCK), "fused_moe", 2, provider=server)[1]
    with pytest.raises(InputError, match=r"does not pad the width 192 .* would not read the tuned file"):
        derive(quantised(BLOCK), "fused_moe", 4, provider=server)
    both = Selection(find_operator("fused_moe"), provider=f"native,{server}")
    found = select_for_model([both], tmp_path, ["3"], 4, named=True)
    assert [space.implementation.provider for space in found.selections[0].spaces] == ["native"]
    assert f"the {server} provider is left out, since" in "".join(found.lines)


@pytest.mark.parametrize(
    ("name", "settings", "options"),
    [
        ("quantize_config.json", {"bits": 4, "group_size": 64}, "quant=int4 group_size=64"),
        ("quantize_config.json", AWQ, "quant=int4 zero_point=true"),
        ("quant_config.json", {"w_bit": 4, "q_group_size": 128}, "quant=int4 zero_point=true"),
    ],
)
def test_gptqs_and_awqs_own_files_are_read(moe, tmp_path, name, settings, options):
    (tmp_path / name).write_text(json.dumps(settings))
    assert moe(QWEN)[0] == options
    assert moe(quantised(BLOCK))[0] == "quant=fp8_block"


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ('{"quant_algo": "NVFP4"}', "config.json, which is followed: it gives the experts NVFP4 weights"),
        ("{", "is not valid JSON"),
        ('{"quant_algo": "FP8_PB_WO"}', ""),
    ],
)
def test_a_file_beside_the_config_that_disagrees_with_it_is_named(moe, tmp_path, text, note):
    (tmp_path / "hf_quant_config.json").write_text(text)
    options, said = moe(quantised(BLOCK))
    assert options == "quant=fp8_block" and note in said and ("disagrees" in said) == bool(note)


def test_the_layers_are_counted_only_in_a_quantised_model(moe):
    assert moe(QWEN | {"num_hidden_layers": [2, 2]})[0] == ""
    with pytest.raises(InputError, match="num_hidden_layers must be"):
        moe(quantised(BLOCK, num_hidden_layers=[2, 2]))


@pytest.mark.parametrize(
    ("pattern", "options", "name"),
    [
        (r"re:^(?!model\.layers).*", "quant=fp8_channel", "model.layers.0.mlp.experts.0.up_proj"),
        (r"re:^(?!.*experts\.\d+).*", "quant=fp8_channel", "model.layers.0.mlp.experts.0.up_proj"),
        ("re:backbone.*", "", "backbone.layers.0.mlp.experts.0.up_proj"),
        ("re:^(?!.*self_attn).*", "", None),
        (r"re:model\.layers\.0\.", "quant=fp8_channel", None),
    ],
)
def test_a_regular_expression_that_depends_on_a_modules_spelling_is_named(moe, pattern, options, name):
    found, said = moe(quantised(compressed(W8A8_FP8, ignore=[pattern])))
    assert found == options
    assert f"taken to be like {name}." in said if name else pattern not in said


@pytest.fixture
def tune(tmp_path):
    """Returns the problems that a provider is given for a model, and the warnings."""

    def run(document, operator, provider, **options):
        (tmp_path / "config.json").write_text(json.dumps(document))
        selection = Selection(find_operator(operator), options=options, provider=provider)
        found, target, warnings = (
            select_for_model([selection], tmp_path, ["3"], 1, named=True),
            find_target("gfx942"),
            [],
        )
        (kept,) = drop_unsupported(found.selections, target, warnings.append)
        return [p for p in kept.problems() if kept.require_support(p, target)], "\n".join(warnings)

    return run


@pytest.mark.parametrize(
    ("quantization", "options"),
    [(FP8, {}), (BLOCK, {}), (compressed(W8A8_FP8), {}), (compressed(W8A8_INT8), {"rounding": "truncate"})],
)
def test_a_provider_without_the_models_quantiser_tunes_the_plain_one(tune, quantization, options):
    model = quantised(quantization)
    problems, said = tune(model, "smoothquant", "ck", **options)
    assert [(p.n, p.smooth, p.group) for p in problems] == [(n, True, 0) for n in (2048, 4096, 768)]
    assert "smooth=true, not the model's own options: CK's kernel has no" in said
    assert not any(problem.smooth for problem in tune(model, "smoothquant", "all", **options)[0])
    with pytest.raises(InputError, match="CK's kernel has no"):
        tune(model, "smoothquant", "ck", smooth=False, **options)


def test_the_plain_quantiser_is_tuned_if_the_group_divides_no_width(derive):
    model = quantised(BLOCK, LLAMA, hidden_size=2880, head_dim=90, intermediate_size=2880)
    labels, said = derive(model, "smoothquant")
    assert labels == ["smoothquant m=3 n=2880 bf16 out=fp8 rounding=nearest"]
    assert "the model's options are not tuned, since n must be a multiple" in said


def test_a_provider_with_only_16_bit_weights_names_the_remedy(tune):
    with pytest.raises(InputError, match=r"16-bit weights only\. `fused_moe -O quant=none` tunes"):
        tune(quantised(BLOCK, MIXTRAL), "fused_moe", "ck")
    assert tune(quantised(BLOCK, MIXTRAL), "fused_moe", "ck", quant="none")[0]
