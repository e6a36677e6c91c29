from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cktune.core.records import Timing
from cktune.operators.registry import find_operator, select_implementations
from cktune.reporting.ranking import rank
from tests.reporting.synthetic import BUILD, GPU, OTHER_GPU, config, history, race, timed, trial


def table_of(*histories):
    table = rank(histories).table
    return table.set_index(table["config"].map(lambda config: config["tile"]))


def test_only_ok_rows_rank_and_a_wrong_kernel_shows_no_time():
    table = table_of(history(trial(1, 9.0), trial(2, 2.0, "edge", reason="NaN"), trial(3, 1.0, "wrong")))
    assert table["rank"].dropna().to_dict() == {1: 1}
    assert (table.loc[2, "time_us"], table.loc[2, "reason"]) == (2.0, "NaN")
    assert table.loc[3, ["time_us", "gbps", "speedup"]].isna().all()


def test_figures_follow_from_the_time():
    row = table_of(timed({1: 20.0, 2: 10.0}, bytes=20_000_000, flops=5_000_000_000)).loc[2]
    assert (row["gbps"], row["tflops"], row["speedup"], row["copy_share"]) == (2000, 500, 2, 0.5)


def test_race_times_replace_screening_times():
    table = table_of(history(trial(1, 5.0), trial(2, 6.0), race({1: 8.0, 2: 7.0})))
    assert table["time_us"].to_dict() == {2: 7.0, 1: 8.0}


def test_an_eliminated_config_never_outranks_the_races_winner():
    trials = trial(1, 20.0), trial(2, 5.0), trial(3, 5.0), trial(4, 6.0)
    assert list(table_of(history(*trials, race({1: 25.0, 2: 7.0, 3: 8.0}))).index) == [2, 3, 4, 1]
    assert list(table_of(history(*trials, race({1: 25.0, 2: 5.0, 3: 8.0}))).index) == [2, 4, 3, 1]
    assert list(table_of(history(*trials, race({1: 7.0, 2: 7.5}))).index) == [1, 2, 3, 4]


def test_a_config_tried_after_the_race_may_lead():
    table = table_of(history(trial(1, 7.0), race({1: 7.0}), trial(2, 6.0, at=4.0)))
    assert list(table["raced"].items()) == [(2, False), (1, True)]


def test_a_quiet_race_counts_before_a_later_disturbed_one():
    trials = trial(1, 5.0), trial(2, 5.0)
    noisy = race({1: 9.0, 2: 6.0}, at=4.0, disturbed=True)
    assert table_of(history(*trials, race({1: 5.0, 2: 6.0}), noisy)).index[0] == 1
    assert table_of(history(*trials, noisy))["disturbed"].all()


def test_tied_marks_those_whose_interval_meets_the_winners():
    assert table_of(timed({1: 10.0, 2: 10.15, 3: 10.3}))["tied"].to_dict() == {1: False, 2: True, 3: False}


def test_the_newest_build_is_ranked_and_the_rest_named():
    newer = timed({1: 9.0}, at=5.0, build=replace(BUILD, compiler="clang 23"))
    ranking = rank([newer, timed({1: 1.0, 2: 2.0})])
    assert list(ranking.table["time_us"]) == [9.0]
    [note] = ranking.notes
    assert "2 trials" in note and "compiler" in note


def test_a_newer_build_without_trials_hides_nothing():
    assert len(rank([timed({1: 1.0}), history(at=5.0, build=replace(BUILD, source="2"))]).table) == 1


@pytest.mark.parametrize(
    ("other", "groups"),
    [
        ({"device": OTHER_GPU}, 2),
        ({"device": replace(GPU, pci_id="1002:74a5")}, 2),
        ({"timing": Timing("stream", "warm")}, 2),
        ({"dtype": "fp16"}, 2),
        ({"provider": "ck", "device": replace(GPU, name="the same chip")}, 1),
    ],
)
def test_only_like_is_ranked_with_like(other, groups):
    assert len(rank([timed({1: 1.0}), timed({1: 2.0}, **other)]).groups) == groups


def test_providers_share_the_shipped_baseline():
    shipped = timed({7: 30.0}, provider="ck", baseline=config(7), baseline_is_shipped=True)
    table = table_of(timed({1: 20.0, 2: 10.0}), shipped)
    assert table["speedup"].to_dict() == {2: 3.0, 1: 1.5, 7: 1.0}
    assert list(table.index[table["baseline"]]) == [7]


def test_of_several_shipped_baselines_each_keeps_its_own_and_the_rest_share_the_fastest():
    slow = timed({7: 40.0, 8: 20.0}, provider="ck", baseline=config(7), baseline_is_shipped=True)
    fast = timed({9: 30.0}, provider="vllm", baseline=config(9), baseline_is_shipped=True)
    table = table_of(timed({1: 60.0, 2: 10.0}), slow, fast)
    assert table["speedup"].to_dict() == {2: 3.0, 8: 2.0, 9: 1.0, 7: 1.0, 1: 0.5}


@pytest.mark.parametrize("operator", ["fused_moe", "gemm"])
def test_gains_are_over_the_kernels_that_users_run_untuned(operator):
    providers = select_implementations(find_operator(operator), "native,torch,vllm,sglang")
    assert {each.provider for each in providers if each.baseline_is_shipped} == {"vllm", "sglang"}


def test_wrong_under_one_timing_is_wrong_under_all():
    warm = history(trial(2, status="wrong", at=9.0), timing=Timing("stream", "warm"))
    cold, _ = rank([timed({1: 9.0, 2: 1.0}), warm]).groups
    assert cold.winner.trial.config == config(1)


def test_an_edge_failure_under_one_timing_never_wins_under_another_nor_lends_its_time():
    edges = trial(2, 0.1, "edge", reason="a zero row"), trial(3, 0.1, "edge")
    cold, _ = rank([timed({1: 9.0, 2: 1.0}), history(*edges, timing=Timing("stream", "warm"))]).groups
    assert cold.winner.trial.config == config(1)
    assert [(row.time_us, row.trial.reason) for row in cold.edge] == [(1.0, "a zero row")]


def test_an_empty_ranking_still_has_its_columns():
    assert {"operator", "config", "rank", "time_us", "reason"} <= set(rank([]).table.columns)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(
    st.lists(
        st.tuples(st.floats(), st.sampled_from(["ok", "edge", "wrong", "timeout"])), min_size=1, max_size=8
    ),
    st.randoms(),
)
def test_ranks_are_the_valid_times_in_order_however_the_log_is_ordered(outcomes, shuffler):
    trials = [trial(tile, time, status, margin=0) for tile, (time, status) in enumerate(outcomes)]
    shuffler.shuffle(trials)
    ranked = table_of(history(*trials)).dropna(subset="rank")
    assert list(ranked["time_us"]) == sorted(
        t for t, status in outcomes if status == "ok" and 0 < t < float("inf")
    )
    assert list(ranked["rank"]) == list(range(1, len(ranked) + 1))


WARM = Timing("stream", "warm")


def cold_winner(*others, own=None):
    cold = own or timed({1: 9.0, 2: 1.0})
    [group] = (group for group in rank([cold, *others]).groups if group.study.timing == cold.study.timing)
    return group.winner.trial.config["tile"]


@pytest.mark.parametrize("at", [1.5, 9.0])
@pytest.mark.parametrize(("status", "winner"), [("crashed", 1), ("timeout", 1), ("launch_error", 2)])
def test_a_crash_or_timeout_under_one_timing_counts_under_all(status, winner, at):
    assert cold_winner(history(trial(2, status=status, at=at), timing=WARM)) == winner


def test_a_timeout_on_a_busy_device_counts_only_under_its_own_timing():
    assert cold_winner(history(trial(2, status="timeout", disturbed=True), timing=WARM)) == 2


@pytest.mark.parametrize(("crashed_at", "winner"), [(4.0, 2), (6.0, 1)])
def test_a_retry_clears_only_the_crashes_before_it(crashed_at, winner):
    retried = history(trial(2, 1.0, at=5.0, retried=True), timing=Timing("graph", "cold"))
    assert cold_winner(history(trial(2, status="crashed", at=crashed_at), timing=WARM), retried) == winner


def test_a_known_fault_hides_no_crash():
    known, crash = trial(1, 5.0, "edge", known_fault=True), trial(1, status="crashed", at=4.0)
    for histories in (
        [history(known, crash)],
        [history(crash, known)],
        [history(known), history(crash, timing=WARM)],
    ):
        assert set(rank(histories).table["status"]) == {"crashed"}
