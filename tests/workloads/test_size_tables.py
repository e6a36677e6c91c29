import json

import pytest

from cktune import CktuneWarning, InputError
from cktune.operators.registry import find_operator
from cktune.workloads.selection import Selection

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
    assert [tuple(problem.values()) for problem in problems] == [
        (16, 7168, 256, 256, 8, "bf16", "gate_up", "silu", "uniform"),
        (512, 6144, 4096, 8, 2, "fp16", "gate_only", "gelu", "uniform"),
    ]
    quantised, weighted = (str(warning.message) for warning in caught)
    assert "row 3, since it is quantised" in quantised and "row 4" in weighted


def moe_table(column, ours, other):
    return f"token,model_dim,inter_dim,expert,topk,{column}\n8,512,256,16,2,{ours}\n4,512,256,16,2,{other}\n"


@pytest.mark.parametrize(
    ("column", "ours", "other"),
    [
        ("act_type", "ActivationType.Silu", "ActivationType.Situv2"),
        ("act_type", "ActivationType.Gelu", "ActivationType.NotYetInvented"),
        ("activation", "gelu", "swiglu"),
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
    assert [size["configs"] for size in json.loads(done.stdout)["sizes"]] == [2, 2]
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
