import json

import pytest

from cktune import CktuneWarning, InputError
from cktune.devices.targets import find_target
from cktune.operators.registry import find_operator
from cktune.spec.problem import chosen_options
from cktune.workloads.selection import Selection
from cktune.workloads.support import drop_unsupported

AITER = (
    "token,model_dim,inter_dim,expert,topk,act_type,dtype,q_dtype_a,q_dtype_w,q_type,use_g1u1,doweight_stage1,note\n"
    "16, 7168,256,256,8,ActivationType.Silu,torch.bfloat16,torch.bfloat16,torch.bfloat16,QuantType.No,1,0\n"
    "32,7168,256,256,8,ActivationType.Silu,torch.bfloat16,torch.int8,torch.int8,QuantType.per_Token,1,0\n"
    "64,7168,256,256,8,ActivationType.Silu,torch.bfloat16,torch.bfloat16,torch.bfloat16,QuantType.No,1,1\n"
    "\t512,6144,4096,8,2,ActivationType.Gelu\t,torch.float16,torch.float16,torch.float16,QuantType.No,0,0,x"
)


@pytest.fixture
def read(tmp_path):
    def run(text, operator="smoothquant", more=(), **selection):
        (path := tmp_path / "sizes.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return Selection(find_operator(operator), [*more, str(path)], **selection).problems()

    return run


@pytest.mark.parametrize(
    "text",
    [
        "m,n\n128,4096\n1,8192\n",
        "N,Note,M\n4096,first,128\n8192,,1",
        "\ufeffm;n\r\n128;4096\r\n1;8192\r\n",
        "m,n\n1.28E+02,4.096e3\n1.00E+00,8.19200E+03\n",
        "layer,m,n\n#1,128,4096\n# a note\n#2,1,8192\n",
        "m\tn\r128\t4096\r1\t8192",
        "m    n\n128  4096\n  1  8192\n",
        " m , n \n 128 , 4096 \n\n,\n 1 , 8192 \n\n",
        "Sizes for March, by layer\n\nm,n,\n128.0,4096.0,\n1.00,8192,\n",
        "sep=;\n;m;n\n;128,0;4.096\n;1;8 192\n",
        '"m","n"\n"128","4,096"\n"1","8k"\n',
        "# m,n\n128,4096\n# too slow: 9,9\nm,n\n1,8192\n128,4096\n",
        'm,n,note\n128,4096,"two\nlines; m,n"\n1,8192,\n,,checked\n',
    ],
)
def test_a_table_as_it_is_saved_gives_the_same_sizes(read, text):
    assert [(problem.m, problem.n) for problem in read(text)] == [(128, 4096), (1, 8192)]


@pytest.mark.parametrize(
    ("cell", "value"),
    [("1,000,000", 10**6), ("4.000,00", 4000), ("1'048'576", 2**20), ("4\u202f000", 4000), ("1,28e2", 128)],
)
def test_a_formatted_number_with_one_meaning_is_read(read, cell, value):
    assert [problem.m for problem in read(f"m;n\n{cell};64\n")] == [value]


def test_a_misspelt_column_gets_a_warning_and_another_ignored_one_does_not(read):
    with pytest.warns(CktuneWarning) as warned:
        read("m,n,dtpye,Roundng,layer,notes,out,outs\n128,4096,fp16,nearest,qkv,,int8,\n")
    assert [str(each.message) for each in warned] == [
        "The table's column 'dtpye' is ignored. Did you mean 'dtype'?",
        "The table's column 'roundng' is ignored. Did you mean 'rounding'?",
    ]


def test_options_are_optional_columns_and_flags_override_them(read):
    text = "m,n,DType,X Stride,rounding\n1,64,torch.float16,128.0,Nearest\n2,64,,,\n"
    assert [(p.dtype, p.x_stride, p.rounding) for p in read(text)] == [
        ("fp16", 128, "nearest"),
        ("bf16", 64, "truncate"),
    ]
    flagged = read(text, more=["3x64"], dtype="bf16", options={"rounding": "nearest"})
    assert [(p.m, p.dtype, p.rounding) for p in flagged] == [(m, "bf16", "nearest") for m in (3, 1, 2)]


def test_aiters_table_works_as_it_is(read):
    with pytest.warns(CktuneWarning) as caught:
        problems = read(AITER, "fused_moe")
    assert [tuple(problem.values())[:10] for problem in problems] == [
        (16, 7168, 256, 256, 8, "bf16", "gate_up", "silu", "uniform", "none"),
        (64, 7168, 256, 256, 8, "bf16", "gate_up", "silu", "uniform", "none"),
        (512, 6144, 4096, 8, 2, "fp16", "gate_only", "gelu", "uniform", "none"),
    ]
    assert [problem.weight_on for problem in problems] == ["output", "input", "output"]
    (quantised,) = caught
    assert "row 3, since we lack its format, int8" in str(quantised.message)


def test_aiters_gemm_tables_give_the_format_by_the_type_of_the_weights(read):
    text = "M,N,K,q_dtype_w\n1,64,128,torch.int8\n2,64,128,torch.float8_e4m3fnuz\n"
    assert [problem.quant for problem in read(text, "gemm")] == ["int8", "fp8_channel"]
    assert {problem.quant for problem in read(text, "gemm", options={"quant": "fp8_block"})} == {"fp8_block"}
    with pytest.raises(InputError, match="row 2, column q_dtype_w"):
        read("M,N,K,q_dtype_w\n1,64,128,torch.int4\n", "gemm")


def aiter_table(*formats):
    rows = (f"{n},512,256,16,2,QuantType.{q},torch.{a},torch.{w}\n" for n, (q, a, w) in enumerate(formats, 1))
    return "token,model_dim,inter_dim,expert,topk,q_type,q_dtype_a,q_dtype_w\n" + "".join(rows)


def formats(problems):
    return [str(chosen_options(find_operator("fused_moe"), problem)) for problem in problems]


BF16, FP8, FNUZ, FP4 = "bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float4_e2m1fn_x2"


@pytest.mark.parametrize(
    ("row", "options"),
    [
        (("No", BF16, BF16), ""),
        (("per_1x128", FP8, FP8), "quant=fp8_block"),
        (("per_128x128", FNUZ, FNUZ), "quant=fp8_block"),
        (("per_Token", FNUZ, FNUZ), "quant=fp8_channel"),
        (("per_1x32", BF16, FP4), "quant=mxfp4"),
        (("per_1x32", FP4, FP4), "quant=mxfp4_a4"),
        (("per_1x32", BF16, "int4"), "quant=int4 group_size=32"),
    ],
)
def test_aiters_columns_select_the_format(read, row, options):
    assert formats(read(aiter_table(row), "fused_moe")) == [options]


def test_a_per_tensor_row_is_tuned_and_says_how_it_differs(read):
    with pytest.warns(CktuneWarning, match="tuning row 2 with an activation scale for each token"):
        problems = read(aiter_table(("per_Tensor", FP8, FP8)), "fused_moe")
    assert formats(problems) == ["quant=fp8_channel scale_per=tensor"]


@pytest.mark.parametrize(
    ("row", "name"),
    [
        (("per_Token", "int8", "int8"), "int8 weights with int8 activations"),
        (("per_1x32", FP8, FP8), "MXFP8 weights with MXFP8 activations"),
        (("per_1x32", FP8, FP4), "MXFP4 weights with MXFP8 activations"),
        (("per_Token", FNUZ, "int4"), "int4 weights with fp8 activations"),
        (("per_Tensor", FNUZ, "uint32"), "int4 weights with fp8 activations"),
        (("per_Token", BF16, FP8), "fp8 weights with 16-bit activations"),
        (("per_256x128", FP8, FP8), "fp8 weights with fp8 activations .QuantType.per_256x128"),
    ],
)
def test_a_format_that_we_lack_is_named_whatever_the_flags_say(read, row, name):
    with pytest.warns(CktuneWarning, match=f"skipped row 3, since we lack its format, {name}"):
        problems = read(aiter_table(("No", BF16, BF16), row), "fused_moe", options={"quant": "mxfp4"})
    assert [problem.tokens for problem in problems] == [1]


def test_fp4_weights_without_the_type_of_their_activations_are_not_guessed(read):
    text = f"token,model_dim,inter_dim,expert,topk,q_type,q_dtype_w\n1,64,64,4,2,per_1x32,torch.{FP4}\n"
    with pytest.raises(InputError, match="has no q_dtype_a to say how"):
        read(text, "fused_moe")


def test_a_row_for_expert_parallelism_is_skipped(read):
    text = aiter_table(("No", BF16, BF16)) + f"2,512,256,16,-1,QuantType.per_1x32,torch.{FP4},torch.{FP4}\n"
    with pytest.warns(CktuneWarning, match="skipped row 3, since its topk is -1"):
        assert len(read(text, "fused_moe")) == 1


OURS = (
    "tokens,hidden,intermediate,experts,topk,Quant,Group Size,zero_point,scale_per\n"
    "1,512,256,8,2,INT4,64.0,TRUE,\n2,512,256,8,2,fp8_channel,,,tensor\n3,512,256,8,2,,,,\n"
)


def test_our_own_columns_give_the_format(read):
    with pytest.warns(CktuneWarning, match="skipped row 5, since .* multiples of 128"):
        problems = read(OURS + "4,512,192,8,2,fp8_block,,,\n", "fused_moe")
    expected = ["quant=int4 group_size=64 zero_point=true", "quant=fp8_channel scale_per=tensor", ""]
    assert formats(problems) == expected


@pytest.mark.parametrize("text", [OURS, aiter_table(("per_1x32", BF16, "int4"), ("per_Tensor", FP8, FP8))])
def test_a_chosen_format_replaces_all_of_a_rows(read, text):
    assert set(formats(read(text, "fused_moe", options={"Quant": "mxfp4"}))) == {"quant=mxfp4"}


def test_our_column_may_not_contradict_aiters(read):
    text = "token,model_dim,inter_dim,expert,topk,q_type,quant\n1,128,128,4,2,QuantType.No,fp8_block\n"
    with pytest.raises(
        InputError, match="row 2, column quant: it is fp8_block, and AITER's columns give none"
    ):
        read(text, "fused_moe")


def moe_table(column, ours, other):
    return f"token,model_dim,inter_dim,expert,topk,{column}\n8,512,256,16,2,{ours}\n4,512,256,16,2,{other}\n"


def test_aiters_swiglu_is_clamped_and_its_first_stage_may_take_the_weight(read):
    rows = moe_table("act_type,doweight_stage1", "ActivationType.Swiglu,0", "ActivationType.Silu,1")
    found = [(each.activation, each.limit, each.weight_on) for each in read(rows, "fused_moe")]
    assert found == [("swiglu_oai", 7, "output"), ("silu", 0, "input")]


@pytest.mark.parametrize(
    ("column", "ours", "other"),
    [
        ("act_type", "ActivationType.Silu", "ActivationType.Situv2"),
        ("act_type", "ActivationType.Gelu", "ActivationType.NotYetInvented"),
        ("activation", "gelu", "situv2"),
        ("dtype", "torch.float16", "torch.float32"),
        ("dtype", "torch.bfloat16", "torch.float8_e4m3fnuz"),
        ("q_type", "QuantType.No", "QuantType.per_1x32"),
        ("q_dtype_w", "torch.bfloat16", "torch.float4_e2m1fn_x2"),
    ],
)
def test_a_row_with_a_value_that_only_aiter_has_is_named_and_skipped(read, column, ours, other):
    with pytest.warns(CktuneWarning, match=f"skipped row 3, since .*{other}"):
        assert [problem.tokens for problem in read(moe_table(column, ours, other), "fused_moe")] == [8]


@pytest.mark.parametrize(
    ("column", "ours", "typo"),
    [
        ("activation", "silu", "sillu"),
        ("activation", "silu", "ActivationType.Sillu"),
        ("act_type", "silu", "sillu"),
        ("dtype", "bf16", "bf61"),
        ("dtype", "bf16", "torch.bflaot16"),
        ("use_g1u1", "1", "11"),
        ("quant", "int4", "int3"),
    ],
)
def test_a_typo_in_a_table_of_experts_names_its_cell(read, column, ours, typo):
    with pytest.raises(InputError, match=f"row 3, column {column}"):
        read(moe_table(column, ours, typo), "fused_moe")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("title\nm,N\n1,64\n2,6x4\n", "row 4, column N: n must be a whole number"),
        ("m,n\n1,64.5\n", "row 2, column n"),
        ("m;n\n1;4.000\n", "row 2, column n: '4.000' could be 4 or 4000"),
        ("m;n\n1;40,96\n", "row 2, column n.*'40,96'"),
        ("m;n\n1;1,048.576\n", "row 2, column n.*whole number"),
        ("m,n\n#REF!,64\n1,64\n", "row 2, column m.*#REF!"),
        ("m,n\n####,64\n1,64\n", "row 2, column m"),
        ("m,n\n1,4.10E+03\n", "row 2, column n.*may have been rounded"),
        ("m,n\n,64\n", "row 2, column m: the cell is empty"),
        ("m,n,dtype\n1,64,int4\n", "row 2, column dtype"),
        ("m,n,out\n1,64,int4\n", "row 2, column out"),
        ("m,n\n1,4,096\n", "row 2 has 3 cells.*thousands"),
        ("m n x_stride\n1 64\n", "row 2 has 2 cells"),
        ("m,n,M\n1,2,3\n", "'m' and 'M' both give m"),
        ("m,cols\n1,64\n", "no column is named n"),
        ("", "no column is named m or n"),
        ("m,n\n", "no row below the header"),
        ("m,n,x_stride\n1,64,8\n", "no row can run. Skipped row 2"),
        ("m,n\n1,64\n".encode("utf-16"), "not UTF-8"),
        pytest.param("m,n\n" + "1,64\n" * 10_001, "over 10,000 rows", id="long"),
        pytest.param("m,n\n" + " " * 2**24, "over the limit of 16 MiB", id="large"),
    ],
)
def test_a_bad_table_is_refused_with_the_cause(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.slow
def test_the_command_line_names_skipped_rows_and_missing_files(cli, tmp_path):
    (tmp_path / "untuned_fmoe.csv").write_text(AITER)
    words = ("--dry-run", "--target", "gfx942", "--json", "--max-configs", 2)
    done = cli("run", "fused_moe", "--sizes", "untuned_fmoe.csv", *words)
    assert "warning: untuned_fmoe.csv: skipped row 3" in done.stderr
    assert [size["configs"] for size in json.loads(done.stdout)["sizes"]] == [2, 2, 2]
    assert "Cannot read the size table no.csv" in cli("run", "topk", "--sizes", "no.csv", status=2).stderr


@pytest.mark.slow
def test_a_run_tunes_our_row_and_names_the_one_with_another_activation(cli, tmp_path):
    (tmp_path / "moe.csv").write_text(
        "token,model_dim,inter_dim,expert,topk,act_type,dtype,q_type,use_g1u1\n"
        "8,64,32,4,2,ActivationType.Silu,torch.bfloat16,QuantType.No,1\n"
        "4,64,32,4,2,ActivationType.Situv2,torch.bfloat16,QuantType.No,1\n"
    )
    done = cli("run", "fused_moe", "--sizes", "moe.csv", "--device", "cpu", "--max-configs", 1, "--json")
    assert "skipped row 3, since its activation is ActivationType.Situv2" in done.stderr
    counts = json.loads(done.stdout)
    assert (counts["measured"], counts["failed"]) == (1, 0)


@pytest.fixture
def served(tmp_path):
    """Returns the formats that a provider is given, of a table with a row for each of `quants`."""

    def run(provider, quants, width=1024, typed=(), **options):
        rows = [f"32,4096,{width},8,2,{quant}" for quant in quants]
        path, target = tmp_path / "sizes.csv", find_target("gfx942")
        path.write_text("\n".join(["tokens,hidden,intermediate,experts,topk,quant", *rows]))
        sizes = typed or [str(path)]
        selection = Selection(find_operator("fused_moe"), sizes, options=options, provider=provider)
        (kept,) = drop_unsupported([selection], target, print)
        return [problem.quant for problem in kept.problems() if kept.require_support(problem, target)]

    return run


def test_a_row_whose_format_no_provider_serves_is_named_and_skipped(served):
    quants = ["none", "fp8_channel", "mxfp4"]
    with pytest.warns(CktuneWarning, match="skipped rows 3, 4, since CK's MoE has 16-bit weights only"):
        assert served("ck", quants) == quants[:1]
    with pytest.warns(CktuneWarning, match="skipped row 4, since .* has no mxfp4"):
        assert served("vllm", quants) == quants[:2]
    assert served("all", quants) == quants


def test_a_provider_still_refuses_a_whole_table_a_width_and_a_typed_size(served):
    with pytest.raises(InputError, match=r"no row can run. Skipped row 2, since CK's MoE has 16-bit"):
        served("ck", ["mxfp4"])
    with pytest.raises(InputError, match=r"Cannot run .* tile is not padded"):
        served("ck", ["none"], width=256)
    with pytest.raises(InputError, match=r"Cannot run .* 16-bit weights only"):
        served("ck", [], typed=["32x4096x1024x8x2"], quant="mxfp4")
