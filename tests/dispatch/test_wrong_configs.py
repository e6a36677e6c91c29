"""A config that gave wrong results at one size serves no size at which it was not checked."""

from dataclasses import replace
from pathlib import Path

import pytest

import cktune
from cktune import CktuneWarning, InputError
from cktune.api.export import export_best
from cktune.dispatch.session import Session
from cktune.operators.registry import find_operator
from cktune.reporting.ranking import rank
from cktune.spec.problem import option_defaults
from cktune.store.best import dump_best
from tests.dispatch.exports import CPU, MI300X, entry, stale
from tests.dispatch.test_call import smoothquant_tensors
from tests.dispatch.test_prepare import assert_mixed, batch, moe, weights
from tests.reporting.synthetic import history, race, trial

SQ = "smoothquant"
RMSNORM = Path(__file__).parents[2] / "examples/rmsnorm/rmsnorm.py"
BAD, GOOD = {"repeat_m": 2}, {"repeat_m": 3}
WRONG_ELSEWHERE = "passed here, but gave wrong results"


def study(made, status="ok", *, operator=None, **changes):
    """The history in which the config of the entry `made` had this status."""
    records = [trial(made.config, None if status == "wrong" else 10.0, status, layout=made.layout, **changes)]
    return history(
        *records,
        *([race({made.config: 10.0})] if status == "ok" else []),
        device=made.device,
        operator=made.operator,
        problem=made.problem,
        dimensions=made.dimensions,
        defaults=option_defaults(find_operator(str(operator or made.operator)), made.problem),
        build=made.build,
        baseline=made.config,
    )


@pytest.fixture
def exported(tmp_path):
    """exported(*histories) gives the loaded export, and whether `export` warned of a wrong config."""

    def export(*histories, cover=None, **settings):
        result = export_best(rank(histories), cover=cover)
        (tmp_path / "best.json").write_text(dump_best(result.best))
        warned = any(WRONG_ELSEWHERE in warning for warning in result.warnings)
        return cktune.load(tmp_path / "best.json", **settings), warned

    return export


def winners():
    return study(entry(SQ, "8x64", BAD)), study(entry(SQ, "512x64", GOOD))


@pytest.mark.parametrize("settings", [{}, {"strict": True}, {"cover": 2}])
@pytest.mark.parametrize(("status", "options"), [("wrong", {}), ("edge", {}), ("wrong", {"x_stride": 256})])
def test_it_serves_only_where_it_won_and_warns_there(exported, settings, status, options):
    tuned, warned = exported(*winners(), study(entry(SQ, "3x64", BAD, **options), status), **settings)
    assert warned
    assert tuned.config(SQ, m=9, n=64).repeat_m == 3
    assert tuned.config(SQ, m=8, n=64, x_stride=128).repeat_m == 3
    with pytest.warns(CktuneWarning, match=f"{WRONG_ELSEWHERE} for smoothquant m=3 n=64") as caught:
        assert tuned.config(SQ, m=8, n=64).repeat_m == 2
    assert len(caught) == 1


@pytest.mark.parametrize(
    "other",
    [
        lambda: study(entry(SQ, "3x64", BAD, dtype="fp16"), "wrong"),
        lambda: study(entry(SQ, "3x64", BAD, out="fp8"), "wrong"),
        lambda: study(entry(SQ, "3x64", BAD, device=MI300X), "wrong"),
        lambda: study(stale(entry(SQ, "3x64", BAD)), "wrong"),
        lambda: study(entry(SQ, "3x64", BAD), "edge", known_fault=True),
    ],
    ids=["dtype", "switch", "device", "source", "known fault"],
)
def test_a_fault_of_another_kernel_does_not_count(exported, other):
    tuned, warned = exported(*winners(), other(), device=CPU.label)
    assert not warned
    assert tuned.config(SQ, m=9, n=64).repeat_m == 2


def test_a_fault_of_todays_source_counts_against_an_older_entry(exported):
    tuned, _ = exported(
        study(stale(entry(SQ, "8x64", BAD))), winners()[1], study(entry(SQ, "3x64", BAD), "wrong")
    )
    assert tuned.config(SQ, m=9, n=64).repeat_m == 3


@pytest.mark.parametrize("strict", [False, True])
def test_a_baseline_that_was_wrong_is_no_fall_back(exported, strict):
    tuned, _ = exported(study(entry(SQ, "8x64")), study(entry(SQ, "3x64"), "wrong"), strict=strict)
    refusal = "the baseline gave wrong results for smoothquant m=3 n=64"
    with pytest.raises(InputError, match=refusal):
        tuned.config(SQ, m=9, n=64)
    with pytest.raises(InputError, match=refusal):
        tuned.call(SQ, **smoothquant_tensors(m=9))


def test_an_operator_whose_file_is_not_loaded_warns_too(exported):
    good, bad = entry(RMSNORM, "4x256"), entry(RMSNORM, "3x256")
    tuned, _ = exported(study(good, operator=RMSNORM), study(bad, "wrong", operator=RMSNORM))
    with pytest.warns(CktuneWarning, match=WRONG_ELSEWHERE):
        assert tuned.config("rmsnorm", **good.problem) == good.config


@pytest.mark.slow
def test_a_prepared_layer_has_loaded_what_takes_its_place(exported, monkeypatch):
    bad, good = moe(4, pipeline="fused"), moe(64, pipeline="split")
    wrong = replace(bad, problem=moe(100, routing="skewed").problem)
    tuned, warned = exported(study(bad), study(good), study(wrong, "wrong"))
    assert warned
    with pytest.warns(CktuneWarning, match=WRONG_ELSEWHERE):
        layer = tuned.prepare("fused_moe", **weights(), max_tokens=4)
        assert layer.config(tokens=4) == bad.config
    assert layer.config(tokens=3) == good.config
    monkeypatch.setattr(Session, "load", lambda *_: None)
    layer.call(**(tensors := batch(3)))
    assert_mixed(**tensors, **weights())
