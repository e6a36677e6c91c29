"""The samples in tests/data/formats stand for users' files: every later version must read them."""

import json
from dataclasses import replace
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cktune.api.export import export_best
from cktune.api.report import read_ranking
from cktune.core.best import Best
from cktune.core.errors import InputError
from cktune.core.params import Config
from cktune.reporting.ranking import rank
from cktune.store.best import SCHEMA, best_schema, dump_best, read_best
from cktune.store.files import write_atomically
from tests.reporting.synthetic import timed

SAMPLES = Path(__file__).parents[1] / "data" / "formats"
EXPORT = SAMPLES / "best-v1.json"


def test_the_sample_log_exports_as_the_sample_export():
    ranking = read_ranking(SAMPLES)
    assert ranking.notes == [] and list(ranking.table["status"]) == ["ok", "ok", "edge", "wrong"]
    best = export_best(ranking).best
    assert replace(best, faults=()) == read_best(EXPORT)
    assert [len(fault.configs) for fault in best.faults] == [2]


def test_the_sample_log_of_a_model_gives_its_summary():
    (summary,) = read_ranking(SAMPLES.with_name("model_log")).models
    (layer,) = summary.times
    assert (summary.model.id.tp, layer.tokens, layer.baseline_us, layer.best_us) == (2, 8, 15.0, 7.5)
    assert "gemm" in summary.not_covered


def test_the_shipped_schema_is_current():
    assert json.loads(SCHEMA.read_text()) == best_schema(), "docs/formats.md says how to write it again"
    jsonschema.validate(json.loads(EXPORT.read_text()), best_schema())


def test_unknown_keys_are_ignored_and_optional_ones_may_be_absent(tmp_path):
    document = json.loads(EXPORT.read_text()) | {"later": 1}
    for key in ("dimensions", "details", "slowdown", "disturbed", "resources", "warnings"):
        del document["entries"][0][key]
    document["entries"][0]["device"]["later"] = 1
    (path := tmp_path / "best.json").write_text(json.dumps(document), encoding="utf-8-sig")
    jsonschema.validate(document, best_schema())
    assert read_best(path).entries[0].config == read_best(EXPORT).entries[0].config


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "Upgrade cktune"),
        ("cktune.best", "other", "format"),
        ('"format"', '"form"', "format"),
        ('"config"', '"konfig"', "entries.0.config"),
        ('"time_us": 10.0', '"time_us": 0', "impossible time"),
        ('"status": "ok"', '"status": "wrong"', "entries.0.status"),
        ("]\n}", "", "Invalid JSON"),
    ],
)
def test_a_bad_export_is_refused_with_the_cause(tmp_path, old, new, message):
    (path := tmp_path / "best.json").write_text(EXPORT.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        read_best(path)


TEXT = st.text('a1._µ"\\\n', max_size=6) | st.sampled_from(["1", "1.5", "true", "NaN"])
VALUES = st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.dictionaries(TEXT, VALUES, max_size=5))
def test_export_then_read_changes_no_value_and_no_type(tmp_path_factory, values):
    best = export_best(rank([timed({Config(values): 1.0})])).best
    write_atomically(path := tmp_path_factory.getbasetemp() / "round-trip.json", dump_best(best))
    read = read_best(path)
    assert read == best and repr(read.entries[0].config) == repr(Config(values))


def test_a_failed_write_leaves_the_old_file_and_no_draft(tmp_path, monkeypatch):
    def full_disk(_descriptor):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "best.json").write_text("kept")
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(InputError, match="No space left"):
        write_atomically(path, dump_best(Best(entries=())))
    assert [file.read_text() for file in tmp_path.iterdir()] == ["kept"]
