"""A package can ask about the GPU as it loads, and the process that will fork never touches the GPU."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

SCRIPT = """
from types import SimpleNamespace

import torch

from cktune.operators.serving.gpu_queries import answered_by_child

asked = []

def properties(device=None):
    asked.append(device)
    return SimpleNamespace(name=f"GPU {device}", major=9, minor=4, uuid=object())

def broken(device=None):
    raise RuntimeError("no driver")

torch.backends.cuda.is_built = lambda: True
torch.cuda.is_available = lambda: False
torch.cuda.device_count = lambda: 2
torch.cuda.get_device_properties = properties
with answered_by_child():
    assert torch.cuda.is_available()
    assert torch.cuda.get_device_capability() == (9, 4)
    names = [torch.cuda.get_device_name(device) for device in (None, 1, "cuda:1")]
    assert names == ["GPU 0", "GPU 1", "GPU 1"]
    kept = torch.cuda.get_device_properties
assert asked == [] and torch.cuda.get_device_properties is properties
kept(1)
assert asked == [1]

torch.cuda.get_device_properties = broken
with answered_by_child():
    assert not torch.cuda.is_available()
"""


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("torch"), reason="needs torch")
def test_a_child_answers_only_within_the_block_and_only_if_it_saw_a_gpu():
    root = Path(__file__).resolve().parents[2]
    done = subprocess.run([sys.executable, "-c", SCRIPT], cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
