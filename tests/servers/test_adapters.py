"""The adapters run the real vLLM and SGLang, in Triton's interpreter. `.ci/install-servers` installs them."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
FOLDERS = {"vllm": "", "sglang": "configs/triton_3_6_0/"}
# In fp16's roundoff of the largest output. A result is rounded five times on its way.
TOLERANCE = 5

pytestmark = pytest.mark.slow


@pytest.fixture(params=list(FOLDERS))
def server(request):
    if missing := [name for name in ("torch", "triton", request.param) if not find_spec(name)]:
        pytest.skip(f"needs {', '.join(missing)}")
    return request.param


def test_an_adapter_runs_the_layer_and_reports_the_servers_lookup(server):
    """This is one test, so that parallel test workers do not each import the server."""
    env = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(map(str, (HERE.parents[1], HERE / "stand_ins"))),
        "TRITON_INTERPRET": "1",
        "STAND_IN_DEVICE_NAME": "AMD Instinct MI300X",
    }
    command = [sys.executable, HERE / "adapter_calls.py", server]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout.splitlines()[-1])

    # The bad configs fail, so the override reaches the kernel.
    refusals = {"bad config": "power of 2"}
    if server == "sglang":
        refusals |= {
            "bad down config": "power of 2",
            "gate_only gelu": "Unsupported activation",
            "padded rows": "contiguous",
        }
    for case, error in found["errors"].items():
        if case in refusals:
            assert refusals[case] in str(error), case
        else:
            assert isinstance(error, float) and error < TOLERANCE, (case, error)

    bare, shipped = found["without file"], found["with file"]
    assert bare["file_name"] == f"{FOLDERS[server]}E=4,N=48,device_name=AMD_Instinct_MI300X.json"
    assert bare["file_tokens"] == []
    assert bare["present_choice"] == found["after interrupt"] == [bare["default_choice"], None]

    package = Path(find_spec(server).origin).parent
    (file,) = package.rglob(Path(shipped["file_name"]).name)
    entries = json.loads(file.read_text())
    assert shipped["file_tokens"] == [int(tokens) for tokens in entries]
    assert shipped["present_choice"] == [entries["64"], None]
    assert shipped["default_choice"] != entries["64"]

    assert found["row_padding"] == 0
    assert any("def fused_moe_kernel(" in Path(source).read_text() for source in found["sources"])
    assert [name for name in found["late imports"] if name.partition(".")[0] in (server, "torch")] == []
