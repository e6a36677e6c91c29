"""What is hashed is what is compiled, whatever is saved meanwhile and however a header is named."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16

import cktune
from cktune.build.toolchain import CompileError
from cktune.build.toolchains import find_toolchain
from cktune.core.errors import DeviceError, InputError
from cktune.core.plan import Launch
from cktune.devices.targets import find_target
from cktune.workers.code_provider import CodeProvider
from tests.dispatch.exports import entry, write

KERNEL = """#include "tile/tile.hpp"
%s
struct Arguments { float* y; };
template <class C> TILE_DEVICE void kernel(const Arguments& a) { *a.y = answer; }
"""
TOOLCHAINS = {
    "host": ("tile", "gfx942", True),
    "amd": ("tile", "gfx942", False),
    "nvrtc": ("tile", "sm_90", False),
    "hip": ("hip", "gfx942", False),
}


def toolchain(kind="host"):
    name, arch, host = TOOLCHAINS[kind]
    made = find_toolchain(name, find_target(arch), host=host)
    try:
        assert made.compiler
    except DeviceError:
        pytest.skip("NVRTC is not installed")
    return made


def save(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def answer(value):
    return f"constexpr float answer = {value};\n"


@pytest.fixture
def kernel_with(tmp_path):
    def make(lines):
        source = save(tmp_path / "my kernels/kernel.hip", KERNEL % lines)
        return Launch(source, "kernel", {}, 64, (1,), {"y": "y"}).kernel

    return make


@pytest.mark.slow
@pytest.mark.parametrize("kind", TOOLCHAINS)
def test_a_save_after_hashing_changes_neither_the_hash_nor_the_code(kind, kernel_with):
    kernel, running = kernel_with("#include <helper.hpp>"), toolchain(kind)
    header = save(kernel.source.with_name("helper.hpp"), answer(1))
    fingerprint, code = running.fingerprint(kernel.source), toolchain(kind).compile([kernel])
    save(header, answer(2))
    assert toolchain(kind).fingerprint(kernel.source) != fingerprint
    assert toolchain(kind).compile([kernel]).image != code.image
    save(kernel.source, "half a sentence")
    assert running.fingerprint(kernel.source) == fingerprint
    assert running.compile([kernel]).image == code.image


@pytest.mark.parametrize(
    "lines",
    [
        '#include "../shared/value.hpp"',
        '#include "{shared}/value.hpp"',
        "#include <inner/nested.hpp>",
        '#include "link/../shared/value.hpp"\n#include "link/value.hpp"',
        '/* a */ # /* b */ include \\\n "../shared/value.hpp"',
        '#if __has_include("link/value.hpp")\n#include "link/value.hpp"\n#endif',
    ],
)
def test_a_header_is_hashed_however_it_is_named(lines, kernel_with, tmp_path):
    header = save(tmp_path / "shared/value.hpp", "\ufeff#pragma once\n" + answer(1))
    kernel = kernel_with(lines.format(shared=header.parent))
    save(kernel.source.parent / "inner/nested.hpp", '#include "../../shared/value.hpp"')
    kernel.source.with_name("link").symlink_to(header.parent)
    running = toolchain()
    fingerprint = running.fingerprint(kernel.source)
    save(header, "half a sentence")
    assert toolchain().fingerprint(kernel.source) != fingerprint
    assert running.compile([kernel])


@pytest.mark.parametrize("kind", TOOLCHAINS)
def test_an_error_names_the_users_file_and_line(kind, kernel_with):
    kernel = kernel_with('#include "helper.hpp"')
    header = save(kernel.source.with_name("helper.hpp"), "\n\n" + answer("unknown"))
    with pytest.raises(CompileError, match=rf"^{header}[:(]3\b"):
        toolchain(kind).compile([kernel])


@pytest.mark.parametrize("kind", TOOLCHAINS)
def test_a_header_named_by_a_macro_is_refused(kind, kernel_with, tmp_path):
    header = save(tmp_path / "helper.hpp", answer(1))
    kernel = kernel_with(f'#if 0\n#include SKIPPED\n#endif\n#define NAME "{header}"\n#include NAME')
    with pytest.raises(CompileError, match=r"kernel\.hip[:(]6\b.*named plainly"):
        toolchain(kind).compile([kernel])


@pytest.mark.parametrize("name", ["late.hpp", "{folder}/late.hpp", "pipe.hpp", "elsewhere.hpp"])
def test_a_file_that_was_not_hashed_is_not_read(name, kernel_with, tmp_path, monkeypatch):
    kernel, running = kernel_with(f'#include "{name.format(folder=tmp_path / "my kernels")}"'), toolchain()
    os.mkfifo(kernel.source.with_name("pipe.hpp"))
    monkeypatch.setenv("CPATH", str(save(tmp_path / "path/elsewhere.hpp", answer(1)).parent))
    running.fingerprint(kernel.source)
    save(kernel.source.with_name("late.hpp"), answer(1))
    with pytest.raises(CompileError, match=r"kernel\.hip:2:.*file not found"):
        running.compile([kernel])


def test_a_file_that_the_assembler_would_read_is_refused(kernel_with):
    with pytest.raises(InputError, match="cannot be hashed"):
        toolchain().fingerprint(kernel_with(r'asm(".incbin \"table.bin\"");').source)


def test_the_cpu_devices_two_builds_are_of_the_same_bytes(kernel_with):
    kernel = kernel_with(answer(1))
    with CodeProvider(find_target("gfx942"), emulated=True) as provider:
        host, real = provider._builders()
        host.find(kernel)
        save(kernel.source, "half a sentence")
        assert host.get(kernel) and real.get(kernel).usage[kernel.symbol]


@pytest.mark.slow
def test_a_loaded_export_runs_the_source_that_it_found_unchanged(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[2] / "examples/rmsnorm", tmp_path / "rmsnorm")
    file = folder / "rmsnorm.py"
    tuned = cktune.load(write(tmp_path / "best.json", entry(file, "4x256")))
    tuned.config(file, **entry(file, "4x256").problem)
    save(folder / "rmsnorm.hip", "half a sentence")
    x, y = np.full((4, 256), 3, bfloat16), np.zeros((4, 256), bfloat16)
    tuned.call(file, x=x, weight=np.ones(256, bfloat16), y=y)
    assert (y == 1).all()
