"""Which headers and which compiler are used, and that both are part of a build's identity."""

import os
import shutil

import pytest

from cktune.build.amd_metadata import read_kernels
from cktune.build.builder import Builder
from cktune.build.ck_headers import find_ck_headers
from cktune.build.clang import zig, zig_version
from cktune.build.hip_clang import STAND_IN, HipClang
from cktune.build.toolchain import CompileError
from cktune.build.toolchains import find_toolchain
from cktune.core.errors import DeviceError, InputError
from cktune.core.plan import Launch
from cktune.devices.targets import find_target

GFX942 = find_target("gfx942")
TINY_CK = {
    "include/ck_tile/core.hpp": "#include <ck_tile/core/deep.hpp>",
    "include/ck_tile/core/deep.hpp": "constexpr float answer = 1;",
    "include/ck_tile/unused.hpp": "",
}
KERNEL = """%s
struct Arguments { float* y; };
template <class C> __attribute__((device)) void kernel(const Arguments& a) { %s; }
"""


def kernel_in(folder, include='#include "ck_tile/core.hpp"', body="*a.y = answer", toolchain="ck"):
    (folder / "kernel.hip").write_text(KERNEL % (include, body))
    return Launch(folder / "kernel.hip", "kernel", {}, 64, (1,), {"y": "y"}, toolchain=toolchain).kernel


def built(kernel, ck_include=None):
    with Builder(GFX942, ck_include=ck_include) as builder:
        return builder.get(kernel)


def install_clang(rocm, version):
    path = rocm / "llvm" / "bin" / "clang++"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'#!/bin/sh\n[ "$1" = --version ] && exec echo "{version}"\nexec "{zig()}" clang "$@"\n')
    path.chmod(0o755)
    return path


def test_headers_are_looked_for_in_order(bare_machine, write_tree, tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"git clone .*--ck-include or CK_PATH"):
        find_ck_headers()
    write_tree(tmp_path / "site/aiter_for_tests", {"__init__.py": "raise SystemExit('never imported')"})
    aiter = write_tree(tmp_path / "site/aiter_for_tests/3rdparty/composable_kernel", TINY_CK)
    monkeypatch.syspath_prepend(tmp_path / "site")
    assert find_ck_headers() == aiter / "include"
    assert write_tree(bare_machine, TINY_CK) / "include" == find_ck_headers()
    monkeypatch.setenv("CK_PATH", str(write_tree(tmp_path / "variable", TINY_CK)))
    for inside in ("", "include", "include/ck_tile"):
        assert (
            find_ck_headers(write_tree(tmp_path / "flag", TINY_CK) / inside) == tmp_path / "flag" / "include"
        )
    assert find_ck_headers() == tmp_path / "variable" / "include"


def test_a_named_folder_never_falls_back(bare_machine, write_tree, tmp_path, monkeypatch, cli):
    write_tree(bare_machine, TINY_CK)
    monkeypatch.setenv("CK_PATH", str(tmp_path / "typo"))
    with pytest.raises(InputError, match=r"CK_PATH is .*typo, which has no ck_tile/core\.hpp"):
        find_ck_headers()
    done = cli("build", "smoothquant", "--provider", "ck", "--ck-include", "nowhere", status=2)
    assert "--ck-include is nowhere" in done.stderr


def test_an_edit_to_any_included_header_is_a_new_build(bare_machine, write_tree, tmp_path):
    ck, kernel = write_tree(tmp_path / "my ck", TINY_CK), kernel_in(tmp_path)

    def fingerprint(folder):
        return HipClang(GFX942, folder / "include").fingerprint(kernel.source)

    before, code = fingerprint(ck), built(kernel, ck)
    write_tree(ck, {"include/ck_tile/unused.hpp": "// edited"})
    assert fingerprint(shutil.copytree(ck, tmp_path / "moved")) == before
    write_tree(ck, {"include/ck_tile/core/deep.hpp": "constexpr float answer = 2;"})
    assert fingerprint(ck) != before
    assert built(kernel, ck).digest != code.digest


def test_a_ck_header_saved_during_a_run_ends_it_and_nothing_is_cached(bare_machine, write_tree, tmp_path):
    ck, kernel = write_tree(tmp_path / "ck", TINY_CK), kernel_in(tmp_path, body="*a.y = answer + 41")
    with Builder(GFX942, ck_include=ck) as builder:
        builder.find(kernel)
        write_tree(ck, {"include/ck_tile/core/deep.hpp": "constexpr float answer = 20;"})
        with pytest.raises(InputError, match=r"deep\.hpp changed while it was in use"):
            builder.get(kernel)
    with Builder(GFX942, ck_include=write_tree(ck, TINY_CK)) as builder:
        assert builder.find(kernel) is None


def test_headers_that_lack_an_operator_are_one_error(bare_machine, write_tree, tmp_path):
    kernel = kernel_in(tmp_path, '#include "ck_tile/ops/newer.hpp"')
    refusal = pytest.raises(InputError, match=r"newer\.hpp' file not found.*give a newer one")
    with refusal:
        built(kernel, write_tree(tmp_path / "ck", TINY_CK))


def test_rocms_compiler_is_preferred_and_is_part_of_the_identity(bare_machine, tmp_path):
    source = kernel_in(tmp_path, "", "").source
    bundled = HipClang(GFX942)
    assert (bundled.compiler, bundled.command([])[0]) == (zig_version(), zig())
    fingerprints = {bundled.fingerprint(source)}
    for version in ("AMD clang version 19.0.0git (roc-6.4.3)", "AMD clang version 20.0.0git (roc-7.0.0)"):
        clang = install_clang(bare_machine, version)
        toolchain = HipClang(GFX942)
        assert (toolchain.compiler, toolchain.command([])[0]) == (version, clang)
        fingerprints.add(toolchain.fingerprint(source))
    assert len(fingerprints) == 3


def test_rocms_own_hip_headers_go_with_its_compiler_only(bare_machine, write_tree):
    write_tree(bare_machine, {"include/hip/hip_runtime.h": ""})
    assert f"-I{STAND_IN}" in HipClang(GFX942).command([])
    clang = install_clang(bare_machine, "AMD clang")
    command = HipClang(GFX942).command([])
    assert f"--rocm-path={bare_machine}" in command
    assert not {f"-I{STAND_IN}", "-nogpulib"} & set(command)
    clang.write_text("#!/bin/sh\nexit 127\n")
    with pytest.raises(DeviceError, match="does not run"):
        assert HipClang(GFX942).compiler


@pytest.mark.slow
def test_plain_hip_needs_no_ck_and_gets_no_imitation_of_the_device_library(bare_machine, tmp_path):
    include = "#include <hip/hip_runtime.h>"
    body = "atomicAdd(a.y + blockIdx.x, __shfl_xor(expf(a.y[threadIdx.x]), 1) / gridDim.x)"
    kernel = kernel_in(tmp_path, include, body, "hip")
    arguments = read_kernels(built(kernel).image)[kernel.symbol][".args"]
    assert "hidden_block_count_x" in [argument[".value_kind"] for argument in arguments]
    with pytest.raises(CompileError, match="needs ROCm's device library"):
        built(kernel_in(tmp_path, include, "*a.y = tanhf(*a.y)", "hip"))


def test_a_compile_that_never_ends_is_stopped(bare_machine, tmp_path):
    os.mkfifo(tmp_path / "silent.hpp")
    toolchain = HipClang(GFX942, ck_headers=tmp_path)
    toolchain.timeout = 0.5
    with pytest.raises(CompileError, match="did not finish"):
        toolchain.compile([kernel_in(tmp_path, '#include "silent.hpp"', "", "hip")])


@pytest.mark.parametrize("name", ["ck", "hip"])
@pytest.mark.parametrize(("arch", "host"), [("gfx942", True), ("sm_90", False)])
def test_it_builds_for_amd_gpus_only(name, arch, host):
    with pytest.raises(DeviceError, match="AMD's own instructions"):
        find_toolchain(name, find_target(arch), host=host)
