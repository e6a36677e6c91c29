"""What `call` asks of a GPU, with a driver that only takes notes and as little of PyTorch as it uses."""

import sys
from contextlib import contextmanager
from dataclasses import dataclass, replace
from types import SimpleNamespace
from unittest.mock import create_autospec

import numpy as np
import pytest

from cktune import CktuneWarning, DeviceError, InputError
from cktune.devices import discovery
from cktune.devices.driver import Card, Driver
from cktune.devices.hip_driver import HipDriver
from tests.dispatch.exports import CPU, MI300X, entry


@dataclass
class Tensor:
    address: int
    shape: tuple
    dtype: str
    device: str
    layout: str = "torch.strided"
    is_nested: bool = False

    def data_ptr(self):
        if self.layout != "torch.strided" or self.is_nested:
            raise RuntimeError("Cannot access data pointer of Tensor that doesn't have storage")
        return self.address

    def stride(self):
        return (*self.shape[1:], 1)


def tensors(base=0x1000, device="cuda:0"):
    kinds = {"x": ((5, 64), "bfloat16"), "smscale": ((64,), "float32"), "qy": ((5, 64), "int8")}
    kinds["yscale"] = ((5,), "float32")
    return {
        name: Tensor(base * number, shape, f"torch.{dtype}", device)
        for number, (name, (shape, dtype)) in enumerate(kinds.items(), 1)
    }


@pytest.fixture
def gpu(monkeypatch):
    state = SimpleNamespace(index=0, streams=[0, 0], capturing=False, launches=[])

    @contextmanager
    def device(index):
        before, state.index = state.index, index
        yield
        state.index = before

    def launch(call, stream):
        state.launches.append((state.index, stream, call.function, list(call.arguments[0].words[:4])))

    driver = create_autospec(Driver, instance=True)
    driver.configure_mock(kind="hip", count=2, timers=("stream",), launch=launch)
    driver.card.return_value = Card(MI300X.name, "gfx942", 304, 0, MI300X.pci_id, "", "", "")
    driver.select.side_effect = lambda index: setattr(state, "index", index)
    driver.function.side_effect = lambda module, symbol, lds: symbol
    driver.pack.side_effect = lambda arguments: HipDriver.pack(driver, arguments)
    driver.words.side_effect = lambda packed: HipDriver.words(driver, packed)
    torch = SimpleNamespace(
        Tensor=Tensor,
        strided="torch.strided",
        version=SimpleNamespace(hip="7.0"),
        cuda=SimpleNamespace(device=device, is_current_stream_capturing=lambda: state.capturing),
        _C=SimpleNamespace(
            _cuda_getDevice=lambda: state.index, _cuda_getCurrentRawStream=state.streams.__getitem__
        ),
    )
    monkeypatch.setitem(discovery.DRIVERS, "hip", lambda: driver)
    monkeypatch.setitem(sys.modules, "torch", torch)
    return state


def tuned_entry(device=MI300X, repeat_m=3):
    return entry("smoothquant", "8x64", {"repeat_m": repeat_m}, device=device)


def test_a_call_goes_to_the_current_stream_of_the_tensors_gpu(gpu, loaded):
    tuned = loaded(tuned_entry())
    tuned.call("smoothquant", **tensors())
    gpu.streams[:] = 7, 9
    tuned.call("smoothquant", **tensors(0x400))
    for _ in range(2):
        tuned.call("smoothquant", **tensors(0x400, "cuda:1"))
    first, second = [0x1000, 0x2000, 0x3000, 0x4000], [0x400, 0x800, 0xC00, 0x1000]
    seen = [(index, stream, addresses) for index, stream, _, addresses in gpu.launches]
    assert seen == [(0, 0, first), (0, 7, second), (1, 9, second), (1, 9, second)]
    assert gpu.index == 0


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        ({"layout": "torch.sparse_coo"}, "a sparse_coo tensor"),
        ({"is_nested": True}, "a nested tensor"),
        ({"address": 0, "device": "meta"}, "a meta tensor"),
        ({"address": 0}, "a tensor with no memory"),
    ],
)
def test_a_tensor_that_is_not_strided_memory_is_refused_by_name(gpu, loaded, change, kind):
    tuned, given = loaded(tuned_entry()), tensors()
    tuned.call("smoothquant", **given)
    odd = replace(given["smscale"], **change)
    with pytest.raises(InputError, match=f"smscale is {kind}"):
        tuned.call("smoothquant", **given | {"smscale": odd})
    with pytest.raises(InputError, match=f"smscale is {kind}"):
        tuned.prepare("smoothquant", smscale=odd, max_m=8)
    assert len(gpu.launches) == 1


def test_nothing_is_compiled_under_capture(gpu, loaded, tmp_path, monkeypatch):
    monkeypatch.setenv("CKTUNE_CACHE", str(tmp_path / "cache"))
    tuned, gpu.capturing = loaded(tuned_entry()), True
    with pytest.raises(DeviceError, match="once before the capture"):
        tuned.call("smoothquant", **tensors())
    assert not (tmp_path / "cache").exists()
    gpu.capturing = False
    tuned.call("smoothquant", **tensors())
    gpu.capturing = True
    loaded(tuned_entry()).call("smoothquant", **tensors())
    assert len(gpu.launches) == 2
    with pytest.raises(InputError, match="Prepare before"):
        tuned.prepare("smoothquant", smscale=tensors()["smscale"], max_m=8)


def test_another_devices_config_is_used_only_when_it_is_named(gpu, loaded):
    mi325x = replace(MI300X, pci_id="1002:74a5")
    loaded(tuned_entry(), tuned_entry(CPU, 2)).call("smoothquant", **tensors())
    loaded(tuned_entry(mi325x), device=mi325x.label).call("smoothquant", **tensors())
    with pytest.warns(CktuneWarning, match="baseline"):
        loaded(tuned_entry(mi325x), tuned_entry(CPU)).call("smoothquant", **tensors())
    own, lent, baseline = (symbol for _, _, symbol, _ in gpu.launches)
    assert own == lent != baseline
    with pytest.raises(InputError, match="x is on hip:0, and these configs are for cpu-gfx942"):
        loaded(tuned_entry(CPU), device="cpu").call("smoothquant", **tensors())


@pytest.mark.parametrize(
    ("stray", "place"), [(tensors(device="cuda:1")["smscale"], "hip:1"), (np.ones(64, np.float32), "cpu")]
)
def test_a_tensor_on_another_device_is_named(gpu, loaded, stray, place):
    with pytest.raises(InputError, match=f"smscale is on {place}, and x is on hip:0"):
        loaded(tuned_entry()).call("smoothquant", **tensors() | {"smscale": stray})


def test_a_call_creates_no_stream(gpu, loaded):
    loaded(tuned_entry()).call("smoothquant", **tensors())
    assert gpu.launches and not discovery.DRIVERS["hip"]().create_stream.called
