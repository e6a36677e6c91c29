import csv
import itertools
import json
from dataclasses import replace

import jsonschema
import numpy as np
import pytest

from cktune.api.export import export_best
from cktune.api.report import read_ranking
from cktune.core.errors import InputError
from cktune.core.params import Params
from cktune.core.records import CPU_CAVEAT, Timing
from cktune.exporters.cover import best_cover
from cktune.store.best import SCHEMA, read_best
from tests.reporting.synthetic import ADDED, BUILD, CPU, history, race, save, timed, trial


@pytest.fixture
def export(cktune, results):
    def run(*histories, flags=()):
        ran = cktune("export", "--results", save(results, *histories), *flags)
        document = json.loads(ran.out)
        jsonschema.validate(document, json.loads(SCHEMA.read_text()))
        return document["entries"], ran.err

    return run


def tiles(entries):
    return [entry["config"]["tile"] for entry in entries]


def test_an_entry_is_as_the_contract_gives_it(export):
    made = history(trial(1, 20.0), trial(2, 9.0, details=Params(warps=4)), race({1: 20.0, 2: 10.0}))
    [entry], warnings = export(made)
    assert warnings == ""
    assert (
        entry.items()
        >= {
            "operator": "smoothquant",
            "provider": "native",
            "status": "ok",
            "device": {
                "kind": "hip",
                "arch": "gfx942",
                "compute_units": 304,
                "pci_id": "1002:74a1",
                "name": "Synthetic GPU",
            },
            "problem": {"m": 64, "n": 4096, "dtype": "bf16", "out": "int8", **ADDED},
            "dimensions": ["m", "n"],
            "config": {"tile": 2},
            "layout": None,
            "details": {"warps": 4},
            "time_us": 10.0,
            "ci_us": [9.9, 10.1],
            "baseline_us": 20.0,
            "timing": {"timer": "stream", "cache": "cold"},
            "search": {"tried": 2, "total": 4, "raced": True},
        }.items()
    )
    build = {"source": "source-1", "compiler": "clang 22", "driver": "6.3", "runtime": "6.3.3"}
    assert entry["build"].items() >= build.items()


def test_cold_timing_is_preferred_to_a_newer_warm_one(export):
    entries, _ = export(
        timed({1: 5.0, 2: 6.0}), timed({1: 3.0, 2: 2.0}, timing=Timing("stream", "warm"), at=1.5)
    )
    assert tiles(entries) == [1]


def test_an_older_builds_cold_winner_gives_way_to_the_newest_build(export):
    newer = {"timing": Timing("stream", "warm"), "build": replace(BUILD, runtime="7.1"), "at": 1.5}
    entries, warnings = export(
        timed({1: 5.0, 2: 6.0}),
        history(trial(1, status="wrong"), trial(2, 3.0), **newer),
        timed({1: 5.0}, m=5),
        history(trial(1, status="wrong"), m=5, **newer),
    )
    assert [(entry["config"]["tile"], entry["build"]["runtime"]) for entry in entries] == [(2, "7.1")]
    assert warnings.count("Left out smoothquant m=5") == 1


def test_each_layout_has_a_winner_and_it_is_a_raced_one(export):
    shuffled = [trial(tile, time, layout="shuffled") for tile, time in ((2, 6.0), (3, 6.5))]
    entries, _ = export(history(trial(1, 5.0, layout="plain"), *shuffled, race({1: 5.0, 2: 7.0})))
    assert [(entry["layout"], entry["config"]["tile"]) for entry in entries] == [
        ("plain", 1),
        ("shuffled", 2),
    ]


def test_an_edge_row_is_exported_only_for_a_known_fault(export):
    native = history(trial(1, 9.0), trial(2, 1.0, "edge"))
    faulty = history(trial(3, 5.0, "edge", known_fault=True, reason="ties repeat an index"), provider="ck")
    entries, warnings = export(native, faulty, history(trial(1, 1.0, "edge"), m=5))
    assert [(entry["status"], entry["config"]["tile"]) for entry in entries] == [("ok", 1), ("edge", 3)]
    assert "ties repeat an index" in entries[1]["warnings"][0] and "ties repeat an index" in warnings
    assert "Left out smoothquant m=5" in warnings
    assert tiles(export(flags=["--provider", "ck"])[0]) == [3]


def test_doubts_travel_with_the_entry(export):
    [entry], _ = export(
        history(trial(1, 5.0), race({1: 5.0}), trial(2, 4.0, at=9.0, disturbed=True), device=CPU)
    )
    assert entry["search"]["raced"] is False and entry["disturbed"] is True
    assert entry["warnings"][0] == CPU_CAVEAT and len(entry["warnings"]) == 3


@pytest.mark.parametrize(
    ("histories", "flags", "message"),
    [
        ([], [], "There is no folder"),
        ([history(trial(1, status="wrong"))], [], "Nothing to export"),
        ([timed({1: 1.0})], ["--provider", "nativ"], "Did you mean 'native'?"),
        ([timed({1: 1.0}, m=1), timed({2: 1.0}, m=2)], ["--cover", "1"], "Use --cover 2 or more"),
    ],
)
def test_with_nothing_to_export_an_existing_file_is_left_alone(cktune, results, histories, flags, message):
    kept = save(results, *histories).parent / "best.json"
    kept.write_text("kept")
    ran = cktune("export", "-o", kept, *flags)
    assert (ran.status, kept.read_text()) == (2, "kept") and message in ran.err


def test_cover_takes_the_all_rounder_and_states_its_cost(export):
    sizes = timed({1: 10.0, 2: 11.0, 3: 30.0}, m=1), timed({1: 30.0, 2: 12.0, 3: 10.0}, m=2)
    entries, said = export(*sizes, flags=["--cover", "1"])
    assert [(e["config"]["tile"], e["time_us"], e["slowdown"]) for e in entries] == [
        (2, 11, 1.1),
        (2, 12, 1.2),
    ]
    assert "the worst slowdown is 20.0%, at m=2 n=4096" in said
    assert tiles(export(flags=["--cover", "2"])[0]) == [1, 3]


def test_cover_does_not_flatter_a_config_screened_before_a_slow_race(export):
    drifted = history(trial(1, 10.0), trial(2, 12.0), race({1: 15.0}), m=1)
    entries, _ = export(drifted, timed({1: 30.0, 2: 10.0}, m=2), flags=["--cover", "1"])
    assert [entry["slowdown"] for entry in entries] == [1.2, 1.0]


def test_cover_never_uses_a_config_where_it_failed(export):
    failing = history(trial(1, 30.0), trial(2, 1.0, "wrong"), m=2)
    assert tiles(export(timed({1: 30.0, 2: 1.0}, m=1), failing, flags=["--cover", "1"])[0]) == [1, 1]


@pytest.mark.parametrize("seed", range(6))
def test_cover_is_as_good_as_trying_every_set(seed):
    slowdowns, limit = 1 + np.random.default_rng(seed).random((7, 9)), 1 + seed % 3
    slowdowns[seed, seed] = np.inf

    def worst(columns):
        return slowdowns[:, list(columns)].min(axis=1).max()

    chosen = best_cover(slowdowns, limit)
    assert len(chosen) <= limit and worst(chosen) == min(map(worst, itertools.combinations(range(9), limit)))


def test_cover_of_many_sizes_finds_their_clusters():
    distance = np.abs(np.arange(90)[:, None] // 30 * 10 + 5 - np.arange(30))
    assert sorted(best_cover(1 + distance / 10, 3)) == [5, 15, 25]


def test_a_size_with_no_passing_config_is_listed_as_unsolved(tmp_path):
    save(tmp_path, timed({1: 5.0}, m=16), history(trial(1, status="wrong"), m=32))
    best = export_best(read_ranking(tmp_path)).best
    assert [entry.problem.m for entry in best.entries] == [16]
    assert [unsolved.problem.m for unsolved in best.unsolved] == [32]


def test_a_warning_counts_a_size_once_however_many_providers_it_has(export):
    _, warnings = export(*(timed({1: 2.0}, device=CPU, provider=name) for name in ("native", "torch")))
    assert f"smoothquant, 1 size: {CPU_CAVEAT}" in " ".join(warnings.split())


def test_a_csv_export_says_how_each_time_was_taken_and_what_cover_costs(cktune, results):
    save(results, timed({1: 2.0, 2: 3.0}, m=1), timed({1: 5.0, 2: 4.0}, m=2))
    rows = csv.DictReader(
        cktune("export", "--results", results, "--cover", "1", "--format", "csv").out.splitlines()
    )
    assert [(row["timing.timer"], row["timing.cache"], row["cover.slowdown"]) for row in rows] == [
        ("stream", "cold", "1.0"),
        ("stream", "cold", "1.25"),
    ]


def test_reading_back_a_csv_export_asks_for_json(cktune, results, tmp_path):
    cktune("export", "--results", save(results, timed({1: 2.0})), "-o", tmp_path / "best.csv")
    with pytest.raises(InputError, match="Only JSON is read back"):
        read_best(tmp_path / "best.csv")
