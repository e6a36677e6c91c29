"""`export --format vllm` and `sglang` from invented logs, and the reading of a server's file for an audit."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from cktune.api.export import export_best
from cktune.api.select import Request, select_for_run
from cktune.core.errors import InputError
from cktune.core.params import Config, Params, Problem
from cktune.core.server_choices import Choice, ServerChoices
from cktune.devices.targets import find_target
from cktune.exporters.formats import EXPORTERS
from cktune.operators.registry import find_operator, implementation_of
from cktune.reporting.filter import ResultFilter
from cktune.reporting.ranking import rank
from cktune.spec.problem import make_problem
from tests.reporting import synthetic

FILE = "E=8,N=64,device_name=Synthetic.json"
PRESENT = {1: 1, 16: 1, 64: 2, 4096: 2}
MOE = find_operator("fused_moe")


def entry(tile):
    """What the server holds has a key that is no parameter of ours."""
    return {"tile": tile, "SPLIT_K": 1}


def tuned(tokens, times, *, hidden=128, present=PRESENT, down=None, file=FILE, **changes):
    """`times` has a status in place of the time of a tile that failed."""
    present = {tokens: 1, **present}
    choices = {count: Choice(entry(tile), down, {"tile": tile}) for count, tile in present.items()}
    trials = [
        synthetic.trial(tile, *([None, time] if isinstance(time, str) else [time]), details=Params(tile=tile))
        for tile, time in times.items()
    ]
    raced = synthetic.race({tile: time for tile, time in times.items() if not isinstance(time, str)})
    fields = {
        "operator": "fused_moe",
        "provider": "vllm",
        "problem": Problem(tokens=tokens, hidden=hidden, dtype="bf16"),
        "dimensions": ("tokens", "hidden"),
        "defaults": Params(),
        "baseline": Config(tile=present[tokens]),
        "details": ServerChoices(file, choices, {"tile": 1}, {}).to_details(),
    }
    return synthetic.history(*trials, raced, **fields | changes)


def export(*histories, form="vllm", only=None):
    ranking, exporter = rank(histories), EXPORTERS[form]
    output = exporter.write(export_best(ranking, exporter.choose_provider(ranking, None), None, only))
    return {name: json.loads(text) for name, text in output.files.items()}, " ".join(output.warnings)


def tiles(*histories, **options):
    return {int(count): each["tile"] for count, each in export(*histories, **options)[0][FILE].items()}


def test_untuned_counts_keep_the_servers_own_entries():
    files, warnings = export(tuned(16, {1: 20, 5: 10}), tuned(20, {1: 20, 6: 10}))
    assert list(files[FILE].items()) == [
        ("1", entry(1)),
        ("16", {"tile": 5}),
        ("20", {"tile": 6}),
        ("64", entry(2)),
        ("4096", entry(2)),
    ]
    assert "AITER" in warnings


@pytest.mark.parametrize("time", [30, 19.9])
def test_a_config_that_is_not_clearly_faster_is_not_written(time):
    assert tiles(tuned(16, {1: 20, 5: time})) == PRESENT


def test_a_gain_on_a_disturbed_device_is_not_written():
    history = tuned(16, {1: 20, 5: 10})
    history.races[0] = replace(history.races[0], disturbed=True)
    assert tiles(history) == PRESENT


@pytest.mark.parametrize("status", ["wrong", "crashed", "compile_error"])
def test_a_config_that_failed_at_another_count_gives_way_even_if_that_count_is_not_exported(status):
    histories = tuned(16, {1: 20, 5: 10, 6: 15, 7: 25}), tuned(64, {2: 20, 5: status})
    assert tiles(*histories)[16] == tiles(*histories, only=ResultFilter(sizes=["tokens=16"]))[16] == 6
    assert tiles(tuned(16, {1: 20, 5: 10, 7: 25}), histories[1])[16] == 1


def test_a_present_choice_that_was_wrong_is_written_nowhere():
    histories = tuned(16, {1: 20, 2: 10}), tuned(64, {2: "wrong", 5: 90})
    assert tiles(*histories) == {1: 1, 16: 1, 64: 5, 4096: 5}
    assert "4096 tokens: the server's present choice gave wrong results" in export(*histories)[1]


@pytest.mark.parametrize("status", ["timeout", "compile_error", "crashed"])
def test_a_present_choice_that_could_not_be_timed_stays(status):
    history = tuned(16, {1: status, 5: 900})
    assert tiles(history) == PRESENT and "--retry-failed" in export(history)[1]


def test_a_count_that_was_tuned_against_an_older_choice_keeps_the_newer():
    histories = tuned(16, {1: 20, 5: 10}), tuned(64, {2: 20, 6: 10}, present={**PRESENT, 16: 3}, at=1.5)
    assert tiles(*histories) == {1: 1, 16: 3, 64: 6, 4096: 2}
    assert "older choice" in export(*histories)[1]


def test_two_problems_with_one_file_name_are_refused_until_one_is_chosen():
    histories = tuned(16, {1: 20, 5: 10}), tuned(64, {2: 20, 6: 10}, hidden=256)
    with pytest.raises(InputError, match=r"one file name .*hidden=128.*hidden=256.*--sizes"):
        export(*histories)
    assert tiles(*histories, only=ResultFilter(sizes=["hidden=256"])) == {**PRESENT, 64: 6}


def test_sglangs_second_file_is_kept_where_its_choice_is():
    history = tuned(
        16, {1: 20, 5: 10}, provider="sglang", down={"tile": 9}, file=f"configs/triton_3_6_0/{FILE}"
    )
    files, warnings = export(history, form="sglang")
    down = files[f"configs/triton_3_6_0/{FILE[:-5]}_down.json"]
    assert (down["1"], down["16"]) == ({"tile": 9}, {"tile": 5})
    assert "replaces all of SGLang's shipped files" in warnings


def test_a_format_takes_only_its_own_provider_and_writes_only_inside_its_folder():
    with pytest.raises(InputError, match="--provider sglang"):
        export(tuned(16, {1: 20}), form="sglang")
    with pytest.raises(InputError, match="damaged"):
        export(tuned(16, {1: 20}, file="../elsewhere.json"))


def test_the_command_writes_the_folder_and_says_how_to_use_it(cli, tmp_path):
    synthetic.save(tmp_path / "results", tuned(16, {1: 20, 5: 10}))
    assert "Name one with -o" in cli("export", "--format", "vllm", status=2).stderr
    said = cli("export", "--format", "vllm", "-o", "my configs", env={"COLUMNS": "400"}).stderr
    assert f"VLLM_TUNED_CONFIG_FOLDER='{tmp_path}/my configs'" in said
    assert json.loads((tmp_path / "my configs" / FILE).read_text())["16"] == {"tile": 5}


@pytest.mark.parametrize(("arch", "has_amd_keys"), [("gfx942", True), ("gfx1100", True), ("sm_90", False)])
def test_the_server_gets_the_amd_keys_on_amd_alone(arch, has_amd_keys):
    server, target = implementation_of(MOE, "vllm"), find_target(arch)
    problem = make_problem(MOE, dict(zip(MOE.dimensions, (64, 2048, 768, 128, 8), strict=True)))
    keys = server.plan(problem, server.config(), target).details
    assert ({"waves_per_eu", "matrix_instr_nonkdim", "kpack"} <= set(keys)) == has_amd_keys
    assert (server.invalid(problem, server.config(waves_per_eu=2), target) is None) == has_amd_keys


GOOD = {"BLOCK_SIZE_M": 32, "BLOCK_SIZE_N": 64, "BLOCK_SIZE_K": 64, "GROUP_SIZE_M": 4, "SPLIT_K": 1}
GOOD |= {"num_ctas": 1}


def audit(folder, body, name=FILE, provider="vllm"):
    path = Path(folder, name)
    path.write_bytes(body if isinstance(body, bytes) else json.dumps(body).encode())
    (selection,) = select_for_run(
        Request("fused_moe", ["7x128x64x8x2"], provider=provider, export=path), print
    )
    chosen = selection.choices(selection.problems(), find_target("gfx942"))
    return {problem.tokens: valid.configs[-1] for problem in chosen for valid in chosen[problem].values()}


def test_an_audit_takes_each_entry_however_the_file_was_saved(tmp_path):
    body = {"triton_version": "3.6.0", "64": GOOD | {"kpack": 2}, "1": GOOD}
    clean = audit(tmp_path, body)
    assert {tokens: (c.GROUP_SIZE_M, c.kpack, c.num_stages) for tokens, c in clean.items()} == {
        1: (4, 1, 2),
        64: (4, 2, 2),
    }
    saved = json.dumps(body, indent=1).replace("\n", "\r\n").encode("utf-8-sig")
    assert audit(tmp_path, saved, "renamed.json") == clean


@pytest.mark.parametrize(
    ("body", "changes", "message"),
    [
        ({"1": GOOD}, {"name": "E=8,N=128,device_name=X.json"}, "another layer than E=8, N=64"),
        ({"1": GOOD}, {"name": "E=8,N=64,device_name=X,dtype=int8_w8a16.json"}, "is for int8_w8a16"),
        ({"1": GOOD}, {"provider": None}, "--provider vllm or --provider sglang"),
        ({"1": GOOD | {"BLOCK_SIZE_N": 48}}, {}, "entry for 1 tokens: .*powers of two"),
        ({"1": GOOD | {"num_wraps": 4}}, {}, "Did you mean 'num_warps'"),
        ({"1": {"BLOCK_SIZE_M": 16}}, {}, "It has no BLOCK_SIZE_K"),
        ({"many": GOOD}, {}, "Each key of"),
        ([GOOD], {}, "must give a config"),
        (b'{"1": {},}', {}, "is not JSON"),
    ],
)
def test_a_file_that_cannot_be_audited_gets_the_cause(tmp_path, body, changes, message):
    with pytest.raises(InputError, match=message):
        audit(tmp_path, body, **changes)
