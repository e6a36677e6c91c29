import warnings

import pytest

import cktune
from cktune.workers.runner import DeviceRunner
from tests.dispatch.exports import write


@pytest.fixture(autouse=True)
def _no_unexpected_warning():
    with warnings.catch_warnings():
        warnings.simplefilter("error", cktune.CktuneWarning)
        yield


@pytest.fixture(autouse=True)
def _steady_times(monkeypatch):
    """A test that tunes on a busy host could get a disturbed entry, and so a warning from each call."""
    monkeypatch.setattr(DeviceRunner, "sample", lambda _runner, _candidate, count: [10.0] * count)


@pytest.fixture
def loaded(tmp_path):
    """loaded(*entries, **settings) is `cktune.load` of an export that holds just those."""
    return lambda *entries, **settings: cktune.load(write(tmp_path / "best.json", *entries), **settings)
