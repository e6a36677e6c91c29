"""A runner whose worker is lost with its holder, as on a Ray cluster, with no cluster."""

from dataclasses import replace

import pytest

from cktune.core.errors import DeviceLost
from cktune.workers.host import LocalHost
from cktune.workers.process import LocalWorker, WorkerLost
from tests.tuning.driving import faults, records, tune

pytestmark = pytest.mark.slow


@pytest.fixture
def lose(monkeypatch):
    """Loses the worker at the n-th call of each named method. Later workers describe themselves anew."""

    def arrange(left, **changes):
        class Losable(LocalWorker):
            def call(self, request, timeout):
                if (name := request[0]) in left:
                    left[name] -= 1
                    if not left[name]:
                        Losable.replacements += 1
                        raise WorkerLost("It was lost.")
                reply = super().call(request, timeout)
                return replace(reply, **changes) if name == "open" and self.replacements else reply

        monkeypatch.setattr(LocalHost, "start_worker", lambda _: Losable())

    return arrange


@pytest.mark.parametrize("calls", [{"check": 2, "sample": 5}, {"set_up": 1, "load": 4, "sample": 1}])
def test_a_loss_in_any_call_fails_no_config_and_another_card_will_do(lose, calls):
    lose(calls, bus_id="0000:02:00.0")
    tune({"fault": ["none"], "tag": [0, 1]})
    assert max(calls.values()) <= 0
    assert faults() == [("none", "ok")] * 2 and len(records("race")) == 1


@pytest.mark.parametrize("changed", ["driver", "runtime"])
def test_a_replacement_with_other_software_is_not_used(lose, changed):
    lose({"check": 1}, **{changed: "newer"})
    with pytest.raises(DeviceLost, match=r"now has .*newer"):
        tune({"fault": ["none"]})
    assert not faults()
