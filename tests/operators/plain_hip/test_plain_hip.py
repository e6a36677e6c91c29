"""`cktune.custom.kernel`: an ordinary HIP kernel is compiled as it is, checked, tuned and exported."""

import codecs
import json
import re
from pathlib import Path

import numpy as np
import pytest

import cktune
from cktune.api.build import candidates_of
from cktune.build.amd_metadata import read_kernels
from cktune.build.builder import Builder
from cktune.build.clang import zig
from cktune.build.toolchain import CompileError
from cktune.build.toolchains import find_toolchain
from cktune.devices.targets import find_target
from cktune.operators.registry import find_operator
from cktune.workloads.selection import Selection
from tests.operators.plain_hip.cases import CASES

HERE = Path(__file__).parent
EXAMPLE = HERE.parents[2] / "examples/hip_rmsnorm/rmsnorm.py"

REVERSE = """\
#include <hip/hip_runtime.h>
#include <hip/hip_fp16.h>
// The words extern __shared__ and k<<<1, 1>>>() mean nothing in a comment.
__global__ void reverse(const float* x, float* y, int n) {
    static __shared__ float held[BLOCK];
    const int i = threadIdx.x;
    if (i < n) held[i] = x[i];
    __syncthreads();
    if (i < n) y[i] = held[n - 1 - i];
}
"""
REVERSE_KEYWORDS = {
    "function": "'reverse'",
    "inputs": "lambda rng, n=100: {'x': rng.random(n, np.float32)}",
    "reference": "lambda x: x[::-1].copy()",
    "space": "{'BLOCK': [128]}",
    "threads": "'BLOCK'",
    "grid": "1",
    "arguments": "['x', 'y', 'n']",
}


@pytest.fixture
def reverse(tmp_path_factory):
    """reverse((old, new), ..., **keywords) gives that operator with its kernel and keywords changed."""

    def make(*edits, encode=str.encode, **keywords):
        text = REVERSE
        for old, new in edits:
            assert old in text
            text = text.replace(old, new)
        # A worker keeps the code that it has loaded for a path.
        folder = tmp_path_factory.mktemp("reverse")
        (folder / "reverse.hip").write_bytes(encode(text))
        given = ", ".join(f"{name}={value}" for name, value in (REVERSE_KEYWORDS | keywords).items())
        return operator_in(folder, f"kernel('reverse', 'reverse.hip', {given})")

    return make


def operator_in(folder, expression):
    imports = "import runpy\nimport numpy as np\nfrom cktune.custom import kernel\n"
    (folder / "operator_file.py").write_text(f"{imports}OPERATOR = {expression}\n")
    return find_operator(str(folder / "operator_file.py"))


def feature(folder, name):
    keywords = f"runpy.run_path({str(HERE / 'cases.py')!r})['CASES'][{name!r}]"
    return operator_in(folder, f"kernel({name!r}, {str(HERE / 'features.hip')!r}, **{keywords})")


def build(operator, arch, **selection):
    """Returns the first config's kernel, and its code for a GPU."""
    target = find_target(arch)
    (kernel,) = next(iter(candidates_of(Selection(operator, **selection), target))).plan.kernels
    with Builder(target) as builder:
        try:
            builder.toolchain(kernel.toolchain).compiler  # noqa: B018
        except cktune.DeviceError as error:
            pytest.skip(str(error))
        return kernel, builder.get(kernel)


@pytest.fixture(params=["wave64", "wave32"])
def either_wave(request, device):
    if device != "cpu" and request.param == "wave32":
        pytest.skip("a GPU has one wave size")
    return {"wave64": device, "wave32": "cpu:gfx1100"}[request.param]


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_features_give_the_right_values(passes, either_wave, tmp_path, name):
    passes(feature(tmp_path, name), either_wave)


def test_the_example_is_right(passes, either_wave):
    params = {"BLOCK_SIZE": [256], "VEC": [1, 8]}
    assert len(passes(str(EXAMPLE), either_wave, sizes=["3x2056"], params=params)) == 2


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["gfx942", "gfx1100", "sm_90"])
@pytest.mark.parametrize("name", CASES)
def test_features_compile_for_gpus(tmp_path, name, arch):
    kernel, code = build(feature(tmp_path, name), arch)
    assert code.usage[kernel.symbol].registers > 0
    assert code.usage[kernel.symbol].spill_bytes == 0 or name == "math"


# The kernel keeps 200 values alive, so it spills unless its bounds leave each thread that many registers.
HUNGRY = (
    "if (i < n) held[i] = x[i];",
    "float v[200];\n#pragma unroll\nfor (int j = 0; j < 200; ++j) v[j] = ((volatile float*)y)[i + j];\n"
    "#pragma unroll\nfor (int j = 199; j >= 0; --j) ((volatile float*)y)[i + j] = v[j];",
)


@pytest.mark.parametrize("arch", ["gfx942", "sm_90"])
def test_launch_bounds_limit_the_registers(reverse, arch):
    spills = []
    for bounds in ("BLOCK", "BLOCK, 8"):
        operator = reverse(HUNGRY, ("void reverse", f"void __launch_bounds__({bounds}) reverse"))
        kernel, code = build(operator, arch)
        spills.append(code.usage[kernel.symbol].spill_bytes > 0)
    assert spills == [False, True]


def test_amd_attributes_reach_the_entry_point_and_no_other_kernel_is_left(reverse):
    attribute = "__attribute__((amdgpu_flat_work_group_size(64, 2 * BLOCK)))"
    kernel, code = build(reverse(("void reverse", f"{attribute} void reverse")), "gfx942")
    limits = {name: each[".max_flat_workgroup_size"] for name, each in read_kernels(code.image).items()}
    assert limits == {kernel.symbol: 256}


@pytest.mark.parametrize("arch", ["gfx942", "sm_90"])
def test_more_threads_than_the_launch_bounds_is_an_error(reverse, arch):
    with pytest.raises(CompileError, match="allow 1 to 64 threads, not 128"):
        build(reverse(("__global__", "__launch_bounds__(BLOCK / 2) __global__")), arch)


DYNAMIC = ("static __shared__ float held[BLOCK]", "extern __shared__ float held[]")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("edit", "keywords", "words"),
    [
        (("__syncthreads();", ""), {}, "is nan"),
        (("if (i < n) held[i]", "held[i]"), {}, "past the end of x"),
        (("if (i < n) held[i]", "if (i < n && i != 5) held[i]"), {}, "is nan"),
        (("__syncthreads();", "if (i < 5) __syncthreads();\n__syncthreads();"), {}, "never reach a barrier"),
        (("= x[i]", "= reinterpret_cast<const float4*>(x + i % 2)->x"), {}, "misaligned"),
        (DYNAMIC, {"shared_bytes": "396"}, "past the end of dynamic LDS"),
    ],
    ids=["no barrier", "stray read", "unwritten LDS", "divergent barrier", "misaligned", "too little LDS"],
)
def test_planted_faults_are_caught(check, reverse, edit, keywords, words):
    (result,) = check(reverse(edit, **keywords), "cpu")
    assert result.status != "ok" and words in result.reason


def test_a_tensor_of_any_length_is_aligned_as_an_allocation(passes, reverse, device):
    load = "if (i < n) held[i] = i ? x[i] : reinterpret_cast<const float4*>(x)->x;"
    passes(reverse(("if (i < n) held[i] = x[i];", load)), device, sizes=["99"])


def test_windows_files_compile_and_errors_keep_their_lines(check, passes, reverse, device):
    def encode(text):
        return codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode()

    launcher = (
        "i];\n}\n",
        "i];\n}\n#define GO reverse \\\n<<<1,\\\n1>>>(0, 0, 0)\nvoid go() { GO; }\n// end",
    )
    passes(reverse(DYNAMIC, launcher, encode=encode, shared_bytes="lambda n: 4 * n"), device)
    (result,) = check(reverse(launcher, ("// end", "int a = absent;"), encode=encode), device)
    assert result.status == "compile_error" and re.search(r"reverse\.hip[:(]15\b", result.reason)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("edit", "keywords", "words"),
    [
        (("int n", "int n, int m"), {}, "reverse does not take 3 arguments: x, y, n"),
        (("", ""), {"arguments": "['x', 'y', 'n', 1]"}, "does not take 4 arguments"),
        (("const float* x", "const short* x"), {}, "1 of reverse cannot take x, which is a tensor of fp32"),
        (("float* y", "__half* y"), {}, "parameter 2 of reverse cannot take y"),
        (("", ""), {"arguments": "['x', 'n', 'y']"}, "cannot take n, which is a whole number"),
        (("", ""), {"arguments": "['x', 'y', lambda n: n / 1]"}, "cannot take argument 3, which is a float"),
        (("", ""), {"arguments": "['x', 'y', 2**31]"}, "needs over 31 bits"),
        (("", ""), {"function": "'reversed'"}, "reversed"),
        (("= x[i]", "= __builtin_absent(x[i])"), {}, "__builtin_absent"),
        (("hip/hip_fp16.h", "absent/library.hpp"), {}, "absent/library.hpp"),
    ],
)
def test_what_does_not_fit_is_a_compile_error_that_names_it(check, reverse, device, edit, keywords, words):
    (result,) = check(reverse(edit, **keywords), device)
    assert result.status == "compile_error" and words in result.reason.partition("\n")[0]


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"arguments": "['x', 'y', 'm']"}, "returns 1. It has 'y', 'm' besides"),
        ({"arguments": "['x', 'n']"}, "It has no names besides"),
        ({"arguments": "'x, y, n'"}, "`arguments` must be a list"),
        ({"arguments": "['x', 'y', 'dtype']"}, "dtype is 'auto'"),
        ({"outputs": "'z'"}, "`outputs` must give the reference's order for: y"),
        ({"grid": "lambda n: n / 2"}, "`grid` must give one to three whole numbers, not 50.0"),
        ({"grid": "lambda m: m"}, "`grid` takes 'm'"),
        ({"threads": "(1, 2, 3, 4)"}, "`threads` must give one to three"),
        ({"function": "'reverse(x)'"}, "`function` must name the kernel"),
        ({"space": "{'a-b': [1]}"}, "cannot be a macro's name"),
    ],
)
def test_bad_keywords_are_named(reverse, keywords, words):
    with pytest.raises(cktune.InputError, match=re.escape(words)):
        build(reverse(**keywords), "gfx942")


def test_outputs_gives_the_order_of_the_results(passes, reverse, device):
    edits = (
        ("float* y,", "float* y, float* copy,"),
        ("if (i < n) held[i] =", "if (i < n) copy[i] = held[i] ="),
    )
    keywords = {"arguments": "['x', 'y', 'copy', 'n']", "reference": "lambda x: (x, x[::-1].copy())"}
    passes(reverse(*edits, **keywords, outputs="['copy', 'y']"), device)


def test_blocks_that_no_gpu_can_launch_are_not_tried(reverse):
    operator = reverse(space="{'BLOCK': [2048, 128, 1024]}", shared_bytes="lambda BLOCK: 128 * BLOCK")
    assert [c.config.BLOCK for c in candidates_of(Selection(operator), find_target("gfx942"))] == [128]


@pytest.mark.slow
def test_the_example_is_tuned_exported_and_looked_up(cli, tmp_path, device):
    cli("run", EXAMPLE, "--sizes", "3x512", "-P", "BLOCK_SIZE=256", "-P", "VEC=1,4", "--device", device)
    cli("export", "hip_rmsnorm", "--bundle", "bundle")
    (entry,) = json.loads((tmp_path / "bundle/best.json").read_text())["entries"]
    assert len(list((tmp_path / "bundle/code-objects").iterdir())) == 1
    tuned = cktune.load(tmp_path / "bundle")
    assert tuned.config("hip_rmsnorm", m=3, n=512) == tuned.config(EXAMPLE, m=5, n=512) == entry["config"]
    if device == "cpu":
        with pytest.raises(cktune.InputError, match="macros that `config` returns"):
            tuned.call(EXAMPLE, x=np.zeros((3, 512), np.float16))


def test_rocms_headers_are_used_and_hashed_where_they_are_installed(reverse, tmp_path, monkeypatch):
    clang, headers = tmp_path / "llvm/bin/clang++", tmp_path / "include/hip"
    for folder in (clang.parent, headers):
        folder.mkdir(parents=True)
    clang.write_text(f'#!/bin/sh\nexec "{zig()}" clang "$@" -nogpulib -nogpuinc\n')
    clang.chmod(0o755)
    (headers / "hip_runtime.h").write_text('static_assert(false, "read from ROCm");')
    (headers / "hip_bfloat16.h").touch()
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))
    fingerprints = set()
    for text in ("", "// edited"):
        (headers / "hip_fp16.h").write_text(text)
        fingerprints.add(
            find_toolchain("plain", find_target("gfx942"), host=False).fingerprint(HERE / "features.hip")
        )
    assert len(fingerprints) == 2
    with pytest.raises(CompileError, match="read from ROCm"):
        build(reverse(), "gfx942")
