"""The hip device, through the real hip-python and a stand-in runtime."""

import json
import os
import re
import resource
import shutil
import zlib
from pathlib import Path

import pytest

from cktune.api.build import candidates_of
from cktune.devices import amdgpu
from cktune.devices.targets import find_target, fit_to_device
from cktune.operators.registry import BUILT_IN, find_operator
from cktune.workers.runner import DeviceRunner
from cktune.workloads.selection import Selection
from tests.hip_stand_in.runtime import version_of

FEW = {"sizes": ["33x1000"], "params": {"thread_per_block_n": [256], "repeat_n": [1], "cache_hint": ["none"]}}
FEW_FLAGS = ["--sizes", "33x1000", "-Pthread_per_block_n=256", "-Prepeat_n=1", "-Pcache_hint=none"]


def rows(cli):
    return json.loads(cli("report", "--all", "--format", "json").stdout)


def made_up_times(**selection):
    """What the stand-in charges for each config."""
    candidates = candidates_of(Selection(find_operator("smoothquant"), **selection), find_target("gfx942"))
    return {c.config: 2 + zlib.crc32(c.plan.kernels[0].symbol.encode()) % 1000 / 100 for c in candidates}


def assert_times_are_true(cli, **selection):
    expected, found = made_up_times(**selection), rows(cli)
    assert len(found) == len(expected)
    for row in found:
        (time_us,) = (time for config, time in expected.items() if config == row["config"])
        assert (row["status"], row["time_us"]) == ("ok", pytest.approx(time_us, abs=0.01))
    assert found[0]["time_us"] == pytest.approx(min(expected.values()), abs=0.01)


@pytest.mark.slow
def test_a_whole_sweep_runs_from_the_precompiled_objects(cli, hip_stand_in, tmp_path):
    env = hip_stand_in("smoothquant", selection={"sizes": ["33x1000"]}, journal=tmp_path / "journal")
    (tmp_path / "no_compiler" / "ziglang").mkdir(parents=True)
    (tmp_path / "no_compiler" / "ziglang" / "__init__.py").touch()
    env["PYTHONPATH"] = f"{tmp_path / 'no_compiler'}:{env['PYTHONPATH']}"
    counts = json.loads(cli("run", "smoothquant", "--sizes", "33x1000", "--json", env=env).stdout)
    assert counts["measured"] == counts["total"] > 30
    assert_times_are_true(cli, sizes=["33x1000"])
    assert "evict" in (tmp_path / "journal").read_text()
    (entry,) = json.loads(cli("export").stdout)["entries"]
    assert (entry["device"]["kind"], entry["device"]["arch"]) == ("hip", "gfx942")
    assert entry["timing"] == {"timer": "stream", "cache": "cold"}

    (tmp_path / "journal").unlink()
    again = json.loads(cli("run", "smoothquant", "--sizes", "33x1000", "--json", env=env).stdout)
    assert (again["measured"], again["reused"]) == (0, counts["total"])
    assert not (tmp_path / "journal").exists() or "smoothquant" not in (tmp_path / "journal").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("timer", ["stream", "graph"])
def test_a_sleep_between_launches_does_not_move_the_result(cli, hip_stand_in, tmp_path, timer):
    env = hip_stand_in("smoothquant", selection=FEW, launch_delay=1e-4, journal=tmp_path / "journal")
    cli("run", "smoothquant", *FEW_FLAGS, "--timer", timer, "--cache", "warm", env=env)
    assert_times_are_true(cli, **FEW)
    assert "evict" not in (tmp_path / "journal").read_text()


@pytest.mark.slow
def test_launches_that_cannot_be_queued_are_not_timed(cli, hip_stand_in):
    env = hip_stand_in("smoothquant", selection=FEW, blocking=1)
    assert "HIP_LAUNCH_BLOCKING" in cli("run", "smoothquant", *FEW_FLAGS, env=env, status=2).stderr


@pytest.mark.slow
def test_a_time_of_zero_never_ranks(cli, hip_stand_in):
    cli(
        "run",
        "smoothquant",
        *FEW_FLAGS,
        env=hip_stand_in("smoothquant", selection=FEW, time_scale=0),
        status=1,
    )
    assert {(row["status"], row["rank"]) for row in rows(cli)} == {("launch_error", None)}


@pytest.mark.slow
def test_wave32_objects_load_on_their_own_chip(cli, hip_stand_in):
    env = hip_stand_in("smoothquant", archs=["gfx942", "gfx1201"], selection=FEW)
    done = cli("check", "smoothquant", *FEW_FLAGS, "--device", "hip:1", env=env)
    assert "gfx1201" in done.stderr
    assert "ok" in done.stdout
    assert "2 visible" in cli("check", "--device", "hip:2", env=env, status=2).stderr


@pytest.mark.slow
@pytest.mark.parametrize("blocking", ["", "1"])
def test_check_alone_ends_with_a_summary_of_operators_and_timers(cli, hip_stand_in, blocking):
    for name in BUILT_IN:
        operator = find_operator(name)
        selection = {
            "sizes": [*operator.check_sizes, *operator.implementations[0].check_sizes],
            "max_configs": 1,
        }
        env = hip_stand_in(name, selection=selection, blocking=blocking)
    summary = cli(
        "check", "--device", "hip", "--max-configs", "1", env=env, status=int(bool(blocking))
    ).stdout
    for subject in (
        "device",
        "software",
        "stream timer",
        "graph timer",
        *(f"{n} (native)" for n in BUILT_IN),
    ):
        assert f"\n{subject}: " in summary
    assert summary.count("FAILED") == (2 if blocking else 0)


@pytest.mark.slow
def test_a_runtime_without_a_gpu_never_falls_back_on_the_cpu(cli, hip_stand_in, tmp_path):
    env = {**hip_stand_in(archs=[]), "CUDA_VISIBLE_DEVICES": ""}
    error = cli("run", "smoothquant", env=env, status=2).stderr
    assert "/dev/kfd" in error
    assert "--device cpu" in error
    assert not (tmp_path / "results").exists()


@pytest.mark.slow
def test_devices_shows_the_cache_behind_the_reported_one(cli, hip_stand_in):
    env = hip_stand_in()
    shown = cli("devices", env=env).stdout
    assert f"{env['ROCM_PATH']}/lib/libamdhip64.so" in "".join(shown.split())
    assert "Stand-in [bold]GPU, gfx942" in shown
    assert "256 MiB last-level cache" in shown
    assert fit_to_device(find_target("sm_90"), 132, 60 << 20).cache_bytes == 60 << 20


def test_a_card_is_known_by_its_chip_and_a_virtual_function_counts_as_that(tmp_path, monkeypatch):
    monkeypatch.setattr(amdgpu, "SYSFS", tmp_path)
    for number, (simds, bus, chip) in enumerate([(0, 0, 0), (1216, 5, 0x74B5), (1216, 0x26, 0x74A5)]):
        node = tmp_path / f"devices/virtual/kfd/kfd/topology/nodes/{number}"
        node.mkdir(parents=True)
        facts = f"simd_count {simds}\nlocation_id {bus << 8}\ndomain 0\nvendor_id 4098\ndevice_id {chip}\n"
        (node / "properties").write_text(facts)
    found = [amdgpu.pci_id(0, bus, 0) for bus in (5, 0x26, 0)]
    assert found == ["1002:74a1", "1002:74a5", amdgpu.UNKNOWN_PCI_ID]


def card_files(sysfs, bus_id, **files):
    folder = sysfs / "bus/pci/devices" / bus_id
    folder.mkdir(parents=True, exist_ok=True)
    for name, value in files.items():
        (folder / name).write_text(f"{value}\n")


@pytest.mark.parametrize(
    ("is_rdna", "files", "expected"),
    [
        (True, {"gpu_busy_percent": 100, "mem_busy_percent": 1}, 1),
        (True, {"gpu_busy_percent": 100}, 0),
        (True, {"gpu_busy_percent": 100, "mem_busy_percent": 70}, 70),
        (True, {"gpu_busy_percent": 60, "mem_busy_percent": 0}, 60),
        (False, {"gpu_busy_percent": 100, "mem_busy_percent": 0}, 100),
    ],
)
def test_a_radeon_that_reads_100_is_judged_by_its_memory(tmp_path, monkeypatch, is_rdna, files, expected):
    monkeypatch.setattr(amdgpu, "SYSFS", tmp_path)
    card_files(tmp_path, "0000:03:00.0", **files)
    assert amdgpu.utilisation("0000:03:00.0", is_rdna=is_rdna) == expected


@pytest.mark.slow
def test_only_a_radeon_is_idle_at_a_reading_of_100(cli, hip_stand_in, tmp_path):
    for bus in range(2):
        card_files(tmp_path, f"{os.getpid():04x}:{bus:02x}:00.0", gpu_busy_percent=100, mem_busy_percent=0)
    shown = cli("devices", env=hip_stand_in(archs=["gfx1100", "gfx942"], sysfs=tmp_path)).stdout
    assert re.findall(r"GiB free(, busy)?", shown) == ["", ", busy"]


def test_a_partition_has_its_cards_address_and_a_real_function_keeps_its_own(tmp_path, monkeypatch):
    monkeypatch.setattr(amdgpu, "SYSFS", tmp_path)
    card_files(tmp_path, "0000:03:00.0")
    card_files(tmp_path, "0000:04:00.2")
    assert amdgpu.card_address("0000:03:00.5") == "0000:03:00.0"
    assert amdgpu.card_address("0000:04:00.2") == "0000:04:00.2"


@pytest.mark.slow
def test_a_partition_is_named_and_another_memory_mode_reuses_nothing(cli, hip_stand_in, tmp_path):
    env = hip_stand_in("smoothquant", ["gfx942"] * 2, FEW, partitions=1, sysfs=tmp_path / "sys")

    def run_in(compute, memory):
        modes = {"current_compute_partition": compute, "current_memory_partition": memory}
        card_files(tmp_path / "sys", f"{os.getpid():04x}:00:00.0", **modes)
        done = cli("run", "smoothquant", *FEW_FLAGS, "--device", "hip:1", "--json", env=env)
        return json.loads(done.stdout)["reused"] > 0, "hip:1 is one partition" in done.stderr

    assert run_in("CPX", "NPS1") == (False, True)
    assert run_in("CPX", "NPS1") == (True, True)
    assert run_in("CPX", "NPS4") == (False, True)
    assert "CPX, NPS4" in cli("devices", env=env).stdout
    assert run_in("SPX", "NPS1") == (False, False)


@pytest.mark.slow
def test_a_cpus_own_graphics_are_passed_over_and_an_old_card_is_told_why(cli, hip_stand_in):
    env = hip_stand_in("smoothquant", selection=FEW) | {"HIP_STAND_IN_ARCHS": "gfx1036,gfx942"}
    for device in ("auto", "hip", "hip:all"):
        said = cli("run", "smoothquant", *FEW_FLAGS, "--device", device, env=env).stderr
        assert "Device hip:1" in said
        assert ("left out" in said) == (device == "hip:all")
    shown = " ".join(cli("devices", env=env).stdout.split())
    assert "hip:0 not usable" in shown and "hip:1 Stand-in" in shown

    env |= {"HIP_STAND_IN_ARCHS": "gfx1030", "CUDA_VISIBLE_DEVICES": ""}
    said = " ".join(cli("run", "smoothquant", env=env, status=2).stderr.split())
    assert "is a gfx1030, and cktune supports only gfx9" in said and "target" not in said


@pytest.mark.slow
def test_a_fault_is_named_in_its_row_and_dumps_no_core(cli, hip_stand_in, tmp_path):
    *_, faulty = candidates_of(Selection(find_operator("smoothquant"), **FEW), find_target("gfx942"))
    env = hip_stand_in("smoothquant", selection=FEW, fault=faulty.plan.kernels[0].symbol)
    soft, hard = resource.getrlimit(resource.RLIMIT_CORE)
    resource.setrlimit(resource.RLIMIT_CORE, (hard, hard))
    try:
        cli("run", "smoothquant", *FEW_FLAGS, env=env)
    finally:
        resource.setrlimit(resource.RLIMIT_CORE, (soft, hard))
    (row,) = (row for row in rows(cli) if row["status"] == "crashed")
    assert "Memory access fault by GPU node-2" in row["reason"]
    assert not list(tmp_path.glob("*core*"))


@pytest.mark.slow
def test_a_package_may_bring_its_own_runtime(hip_stand_in, tmp_path, monkeypatch):
    env = hip_stand_in()
    own = shutil.copy(Path(env["ROCM_PATH"], "lib/libamdhip64.so"), tmp_path)
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    with DeviceRunner("hip") as runner:
        # As after PyTorch's import, that copy is in the next worker before the device is opened.
        monkeypatch.setenv("LD_PRELOAD", own)
        runner.import_packages([])
        assert (runner.description.runtime, runner.description.library) == (f"HIP {version_of(own)}", own)
