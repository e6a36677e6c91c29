import math
import shutil
from dataclasses import replace

import pytest

from cktune.core.errors import InputError
from cktune.core.records import Measurement
from cktune.reporting.ranking import rank
from cktune.store.reader import find_logs, read_results
from tests.reporting.synthetic import BUILD, GPU, OTHER_GPU, config, race, study, trial, write_log

RECORDS = [
    study(),
    trial(1, 5.0),
    trial(2, status="wrong", reason="µ ≠ 1"),
    trial(3, 4.0),
    race({1: 5.0, 3: 4.0}),
]


def only_history(folder):
    [history] = read_results(folder).histories.values()
    return history


def records_in(results):
    return [record for h in results.histories.values() for record in (h.study, *h.trials.values(), *h.races)]


def test_records_read_back_equal(tmp_path):
    write_log(tmp_path, RECORDS)
    assert records_in(read_results(tmp_path)) == RECORDS


def test_a_log_cut_at_any_byte_gives_its_whole_records(tmp_path):
    path = write_log(tmp_path, RECORDS)
    data = path.read_bytes()
    with path.open("r+b") as file:
        for length in reversed(range(len(data))):
            file.truncate(length)
            results = read_results(tmp_path)
            whole = max(data[: length + 1].count(b"\n") - 1, 0)
            assert (records_in(results), results.notes) == (RECORDS[:whole], []), length


@pytest.mark.parametrize("damage", [b"\0" * 40, b'{"type": "trial"}', b"\xff\xfe", b"[" * 10_000])
def test_a_damaged_line_is_named_and_skipped(tmp_path, damage):
    path = write_log(tmp_path, RECORDS)
    lines = path.read_bytes().split(b"\n")
    lines[3] = damage
    path.write_bytes(b"\n".join(lines))
    results = read_results(tmp_path)
    assert records_in(results) == RECORDS[:2] + RECORDS[3:]
    assert [f"{path}: skipped damaged line 4." in note for note in results.notes] == [True]


def test_a_newer_format_is_named_and_left_out(tmp_path):
    write_log(tmp_path, RECORDS)
    newer = write_log(tmp_path, [study(m=1), trial(1, 1.0)], run="newer")
    newer.write_text(newer.read_text().replace('"version":1', '"version":2'))
    results = read_results(tmp_path)
    assert records_in(results) == RECORDS
    assert results.notes == [f"{newer} was left out: its format version 2 needs a newer cktune."]


def test_windows_line_ends_blank_lines_and_unknown_keys_change_nothing(tmp_path):
    path = write_log(tmp_path, RECORDS)
    path.write_bytes(b"\xef\xbb\xbf\r\n" + path.read_bytes().replace(b"}\n", b',"later":1}\r\n\r\n'))
    results = read_results(tmp_path)
    assert (records_in(results), results.notes) == (RECORDS, [])


def test_folders_merge_by_copying_and_a_duplicate_counts_once(tmp_path):
    write_log(tmp_path / "monday", RECORDS)
    write_log(tmp_path / "tuesday", [study(id=7), trial(4, 6.0, study=7)])
    once = rank([only_history(tmp_path)]).table
    shutil.copytree(tmp_path / "monday", tmp_path / "copy of monday")
    assert len(once) == 4 and rank([only_history(tmp_path)]).table.equals(once)


@pytest.mark.parametrize(("cut", "devices"), [(None, [GPU, OTHER_GPU]), (-9, [GPU])])
def test_joined_logs_never_credit_one_device_with_anothers_times(tmp_path, cut, devices):
    first = write_log(tmp_path, RECORDS)
    second = write_log(tmp_path, [study(at=5.0), trial(9, 1.0)], run="second", device=OTHER_GPU)
    first.write_bytes(first.read_bytes()[:cut] + second.read_bytes())
    second.unlink()
    histories = list(read_results(tmp_path).histories.values())
    assert [history.device for history in histories] == devices and config(9) not in histories[0].trials


def test_another_build_or_operator_is_another_history(tmp_path):
    write_log(
        tmp_path, [study(), study(id=1, build=replace(BUILD, source="2")), study(id=2, operator="topk")]
    )
    assert len(read_results(tmp_path).histories) == 3


def test_shipped_results_stay_apart_in_a_folder_that_was_copied_in(tmp_path):
    for m, folder in enumerate(("node/results", "node/results/reference", "trials/reference"), start=1):
        write_log(tmp_path / folder, [study(m=m)])
    assert [key.problem.m for key in read_results(tmp_path).histories] == [1, 3]


def test_the_newest_trial_stands_but_wrong_once_is_wrong(tmp_path):
    first = [trial(1, status="timeout"), trial(2, status="wrong")]
    write_log(tmp_path, [study(), *first, trial(1, 3.0, at=9.0), trial(2, 1.0, at=9.0)])
    assert [held.status for held in only_history(tmp_path).trials.values()] == ["ok", "wrong"]


def test_a_race_lapses_once_an_entrant_is_tried_again(tmp_path):
    write_log(tmp_path, [*RECORDS, trial(3, 9.0, at=9.0)])
    assert only_history(tmp_path).current_races() == []


def test_drift_marks_the_records_whose_control_slowed(tmp_path):
    controls = [10.0, 10.2, 13.0, 10.1, None, -1.0]
    trials = [trial(tile, 5.0, control_us=control) for tile, control in enumerate(controls)]
    write_log(tmp_path, [study(), *trials, race({1: 5.0}, control_us=12.0)])
    history = only_history(tmp_path)
    assert [held.config.tile for held in history.trials.values() if held.disturbed] == [2]
    assert history.races[0].disturbed


@pytest.mark.parametrize("time", [0.0, -1.0, math.nan, math.inf])
def test_an_impossible_time_never_ranks(tmp_path, time):
    broken = trial(2, measurement=Measurement(time, (time, time), (time,)))
    write_log(tmp_path, [study(), trial(1, 5.0), broken, trial(3, 6.0), race({1: 5.0, 3: time})])
    table = rank([only_history(tmp_path)]).table
    assert list(table["status"]) == ["ok", "ok", "launch_error"] and list(table["time_us"][:2]) == [5.0, 6.0]


def test_a_log_is_never_overwritten(tmp_path):
    write_log(tmp_path, RECORDS)
    with pytest.raises(InputError, match="Cannot write"):
        write_log(tmp_path, [])
    assert records_in(read_results(tmp_path)) == RECORDS


@pytest.mark.parametrize("target", ["scratch", "."])
def test_a_logs_folder_that_is_a_link_hides_no_trial(tmp_path, target):
    results, logs = tmp_path / "results", tmp_path / target
    results.mkdir()
    logs.mkdir(exist_ok=True)
    (results / "logs").symlink_to(logs)
    write_log(results, RECORDS)
    write_log(tmp_path / "other-results", [study(m=1), trial(1, 5.0)])
    assert len(only_history(results).trials) == 3


def test_links_that_loop_or_repeat_a_folder_read_each_log_once(tmp_path):
    log = write_log(tmp_path, RECORDS)
    for name, target in {"logs/up": tmp_path, "twin": log.parent, "itself": tmp_path / "itself"}.items():
        (tmp_path / name).symlink_to(target)
    assert find_logs(tmp_path) == [log]
