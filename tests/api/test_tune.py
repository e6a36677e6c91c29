"""`cktune.tune` takes all that `cktune run` does."""

import json
import math
import shutil
from pathlib import Path

import pytest

import cktune
from cktune.api.export import export_best
from cktune.api.report import read_ranking
from cktune.store.best import dump_best

EXAMPLE = Path(__file__).parents[2] / "examples/rmsnorm"
LLAMA = {"model_type": "llama", "hidden_size": 64, "num_attention_heads": 4, "intermediate_size": 64}


@pytest.mark.slow
def test_it_tunes_a_model_and_then_its_export(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA))
    common = {"device": "cpu", "results": tmp_path / "results"}
    table = cktune.tune(model=tmp_path / "config.json", tokens=[8], tp=2, max_configs=1, **common)
    sizes = [("rotary", 8, 2, 16), ("gemm", 8, 96, 64), ("gemm", 8, 64, 32), ("gemm", 8, 64, 64)]
    found = [(row.operator, *list(row.problem.values())[:3]) for row in table.itertuples()]
    assert sorted(found) == sorted(sizes)
    (tmp_path / "best.json").write_text(dump_best(export_best(read_ranking(common["results"])).best))
    again = cktune.tune(from_export=tmp_path / "best.json", **common)
    assert list(again.problem) == list(table.problem)
    assert list(again.time_us) != list(table.time_us)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [({}, "Say what to tune"), ({"model": "config.json", "tp": 0}, "tp must be a whole number")],
)
def test_a_bad_request_is_refused(keywords, message):
    with pytest.raises(cktune.InputError, match=message):
        cktune.tune(**keywords)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"params": ["vector_n=8"]}, "params must map names to values"),
        ({"max_configs": "many"}, "max_configs must be a whole number"),
        ({"max_configs": math.nan}, "max_configs must be a whole number"),
        ({"max_configs": 0}, "max_configs must be a whole number"),
        ({"seed": 1.5}, "seed must be a whole number"),
        ({"seed": None}, "seed must be a whole number"),
        ({"device": 0}, "Unknown device '0'"),
        ({"strategy": None}, "Unknown strategy 'None'"),
        ({"cache": False}, "Unknown cache mode 'False'"),
    ],
)
def test_a_keyword_of_the_wrong_kind_is_refused_before_anything_is_logged(tmp_path, keywords, message):
    with pytest.raises(cktune.InputError, match=message):
        cktune.tune("smoothquant", sizes="4x256", results=tmp_path, **keywords)
    assert not list(tmp_path.rglob("*.jsonl"))


@pytest.mark.slow
def test_max_configs_may_be_text_or_a_float(tmp_path):
    params = {"vector_n": 8, "thread_per_block_m": 1, "thread_per_block_n": 64, "repeat_n": 1, "repeat_m": 1}
    common = {"sizes": "4x256", "params": params, "device": "cpu", "results": tmp_path}
    counts = [len(cktune.tune("smoothquant", max_configs=n, **common)) for n in ("1", 2.0, math.inf, None)]
    assert counts[:2] == [1, 2]
    assert counts[2] == counts[3] > 2


@pytest.mark.slow
def test_an_operator_s_own_option_goes_before_a_keyword_of_the_same_name(tmp_path):
    file = shutil.copytree(EXAMPLE, tmp_path / "mine") / "rmsnorm.py"
    # The lock shows that a file need not be picklable to reach a worker.
    more = "import threading\nOPERATOR.lock = threading.Lock()\nOPERATOR.options = (Setting('tp', 1),)\n"
    file.write_text(file.read_text() + more)
    table = cktune.tune(file, sizes="3x64", tp=4, max_configs=1, device="cpu", results=tmp_path / "results")
    assert (table.problem[0].tp, table.status[0]) == (4, "ok")
