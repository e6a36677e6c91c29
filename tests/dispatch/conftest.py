import warnings

import pytest

import cktune
from tests.dispatch.exports import write


@pytest.fixture(autouse=True)
def _no_unexpected_warning():
    with warnings.catch_warnings():
        warnings.simplefilter("error", cktune.CktuneWarning)
        # Any test that tunes on a busy host may get a disturbed entry.
        warnings.filterwarnings(
            "ignore", ".*(Timed on a busy or drifting|was disturbed)", cktune.CktuneWarning
        )
        yield


@pytest.fixture
def loaded(tmp_path):
    """loaded(*entries, **settings) is `cktune.load` of an export that holds just those."""
    return lambda *entries, **settings: cktune.load(write(tmp_path / "best.json", *entries), **settings)
