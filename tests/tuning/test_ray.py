"""A real cluster of two nodes, with cpu devices."""

import importlib.util
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from cktune.core.errors import DeviceError, InputError
from cktune.workers.ray_actor import MAX_REPLACEMENTS
from tests.tuning import ray_cluster
from tests.tuning.driving import PATIENCE, gone, records, tune, until, waiting_worker

ROOT = Path(__file__).resolve().parents[2]


@contextmanager
def cluster(tmp_path, gpus=0, **variables):
    if not importlib.util.find_spec("ray"):
        pytest.skip("needs the ray extra")
    env = {**os.environ, "PYTHONPATH": str(ROOT), "CKTUNE_CACHE": str(tmp_path / "cache_of_the_nodes")}
    env |= ray_cluster.OFFLINE | variables
    # Ray's sockets need a short path.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:
        command = [sys.executable, "-P", ray_cluster.__file__, folder, str(gpus)]
        with subprocess.Popen(
            command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as head:
            yield head.stdout.readline().strip()


@pytest.fixture
def address(tmp_path):
    with cluster(tmp_path) as started:
        yield started


def raylets():
    """The process of each node of this test's cluster."""
    return [child for child in psutil.Process().children(recursive=True) if named(child, "raylet")]


def named(process, name):
    with suppress(psutil.NoSuchProcess):
        return not gone(process) and Path(next(iter(process.cmdline()), "")).name.startswith(name)


def busy_actors(node):
    """The actors of a node that are in a call to their worker."""
    # Between fork and exec a worker has its actor's name too, but no child.
    parents = set()
    for process in node.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            parents.add(process.parent())
    return [parent for parent in parents if parent and named(parent, "ray::RayActor.r")]


@pytest.mark.slow
def test_a_function_runs_on_the_nodes(address, cli):
    Path("twice.py").write_text(
        "import os\nfrom cktune.custom import function\n"
        "OPERATOR = function('twice', lambda x, n, k: k * x if k else os.abort(), reference=lambda x: 2 * x, "
        "inputs=lambda rng, n: {'x': rng.random(n)}, space={'k': [2, 0, 3]})"
    )
    cli(
        "run",
        "twice.py",
        "--sizes",
        "8",
        "9",
        "--ray",
        address,
        "--device",
        "cpu",
        "--budget",
        "1h",
        env=ray_cluster.OFFLINE,
    )
    found = sorted((trial["config"]["k"], trial["status"]) for trial in records("trial"))
    assert found == [(0, "crashed")] * 2 + [(2, "ok")] * 2 + [(3, "wrong")] * 2


@pytest.mark.slow
def test_a_sweep_finishes_while_an_actor_is_killed(address, start):
    assert address.startswith("127.0.0.1:")
    words = ("--ray", address, "--sizes", "16", "32", "-Pfault=none,aborts,waits", "-Ptag=0,1")
    process = start(*words, env=ray_cluster.OFFLINE)
    worker = waiting_worker()
    worker.parent().kill()
    until(lambda: gone(worker))
    Path("go").touch()
    output, errors = process.communicate(timeout=PATIENCE)
    assert process.returncode == 0, errors
    assert errors.count("takes its place") == 1 and "another device" not in errors
    counts = json.loads(output)
    assert (counts["measured"], counts["total"], counts["failed"]) == (12, 12, 4)
    trials = records("trial")
    assert len(trials) == 12
    assert all((trial["status"] == "ok") == (trial["config"]["fault"] != "aborts") for trial in trials)
    assert len(records("race")) == 2
    assert not Path("cache_of_the_nodes").exists()

    # A signal to the run ends its workers on the nodes too, a replacement among them.
    Path("go").unlink()
    Path("waiting").unlink(missing_ok=True)
    process = start("--ray", address, "-Pfault=waits", "-Ptag=7", env=ray_cluster.OFFLINE)
    waiting_worker().parent().kill()
    worker = waiting_worker()
    actor = worker.parent()
    process.send_signal(signal.SIGTERM)
    assert process.wait(PATIENCE) == 130
    until(lambda: gone(worker) and gone(actor))
    assert len(records("trial")) == 12


@pytest.mark.slow
@pytest.mark.parametrize("lost", ["actor", "node"])
def test_work_moves_on_from_an_actor_that_cannot_be_replaced(address, start, lost):
    words = ("--ray", address, "--sizes", "16", "32", "-Pfault=waits", "-Ptag=0")
    process = start(*words, env=ray_cluster.OFFLINE)
    # The driver is on the head, so it is the other node that suffers.
    node = max(raylets(), key=psutil.Process.create_time)
    until(Path("waiting").exists)
    killed = set()
    while len(killed) < (MAX_REPLACEMENTS + 1 if lost == "actor" else 1):
        actor = until(lambda: next((a for a in busy_actors(node) if a not in killed), None))
        killed.add(actor)
        if lost == "node":
            node.kill()
        actor.kill()
    Path("go").touch()
    output, errors = process.communicate(timeout=PATIENCE)
    assert process.returncode == 0, errors
    assert errors.count("Its work goes to another device") == 1
    assert ("after 3 replacements" if lost == "actor" else "cannot be replaced") in errors
    assert json.loads(output)["failed"] == 0 and len(records("race")) == 2
    until(lambda: not any(map(busy_actors, raylets())))


@pytest.mark.parametrize(
    ("address", "device", "message"),
    [
        ("local", "cpu", "HOST:PORT"),
        ("127.0.0.1:port", "cpu", "HOST:PORT"),
        ("127.0.0.1:1", "hip:1", "every GPU"),
    ],
)
def test_a_bad_address_or_device_is_refused_before_anything_is_contacted(address, device, message):
    with pytest.raises(InputError, match=message):
        tune({}, ray=address, device=device)


def test_an_address_where_nothing_listens_is_an_error_at_once():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(DeviceError, match="No Ray cluster answers"):
            tune({}, ray=f"127.0.0.1:{deaf.getsockname()[1]}")


@pytest.mark.slow
def test_each_actor_has_its_own_gpu_where_ray_is_told_to_hide_none(tmp_path, cli, hip_stand_in):
    archs, selection = ["gfx942", "gfx1100"], {"sizes": ["3x100"], "max_configs": 1}
    env = hip_stand_in("smoothquant", archs=archs, selection=selection)
    env |= {"RAY_EXPERIMENTAL_NOSET_HIP_VISIBLE_DEVICES": "1", "CKTUNE_CACHE": os.environ["CKTUNE_CACHE"]}
    with cluster(tmp_path, gpus=2, **env) as address:
        words = ["run", "smoothquant", "--sizes", "3x100", "--max-configs", "1", "--device", "hip"]
        cli(*words, "--ray", address, env=ray_cluster.OFFLINE)
    assert sorted(header["device"]["arch"] for header in records("header")) == sorted(archs)
