"""The summary that `run --model` and `report` lead with. The models are derived, and the times invented."""

import json
import shlex
from dataclasses import replace
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from cktune.api.report import read_ranking
from cktune.api.select import Request, select_for_run
from cktune.core.params import Params
from cktune.core.records import Timing
from tests.reporting.synthetic import GPU, MARKUP, OTHER_GPU, race, study, trial, write_log

DENSE = {"model_type": "llama", "hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 4}
DENSE |= {"num_attention_heads": 4, "num_key_value_heads": 2}
# One dense layer, then three with experts.
MIXED = DENSE | {"model_type": "qwen3_moe", "mlp_only_layers": [0], "moe_intermediate_size": 128}
MIXED |= {"num_experts": 8, "num_experts_per_tok": 2}


def halved(operator, tokens):
    """Each provider's times, the baseline's first. None is a failure."""
    return {"native": [10.0 * tokens, 5.0 * tokens]}


@pytest.fixture
def tune(tmp_path, monkeypatch):
    """Writes the log that a run of this model would, with the `times` given."""
    monkeypatch.chdir(tmp_path)

    def run(config, times=halved, path="config.json", results="results", device=GPU, changes=None, **request):
        Path(path).write_text(json.dumps(config))
        selections = select_for_run(Request(**{"model": Path(path), "tokens": ["1"]} | request), lambda _: 0)
        at = 10.0 * len(list(Path(results).rglob("*.jsonl")))
        records = []
        for operator, problem in ((s.operator, p) for s in selections for p in s.given):
            for provider, listed in times(operator.name, problem[operator.dimensions[0]]).items():
                own = {"study": len(records), "at": at + 2}
                facts = {"operator": operator.name, "problem": problem, "dimensions": operator.dimensions}
                facts |= {"provider": provider, "defaults": Params(problem), "total": 2, **(changes or {})}
                records.append(study(id=own["study"], at=at, **facts))
                records += (trial(n, t, "ok" if t else "wrong", **own) for n, t in enumerate(listed, 1))
                records += [race({n: t for n, t in enumerate(listed, 1) if t}, **own)] if listed else []
        write_log(Path(results), records, f"run{at}", device, at=at, model=selections[0].model)

    return run


def summaries():
    return read_ranking(Path("results")).models


def words_of(ran):
    assert ran.status == 0, ran.err
    return " ".join(ran.out.split())


def test_the_report_leads_with_each_operator_the_sum_what_is_not_covered_and_the_next_command(cktune, tune):
    tune(DENSE, tokens=["1..64"])
    out = cktune("report").out
    assert [" ".join(line.split()) for line in out.split("\n\n")[0].splitlines()] == [
        "One layer of config.json (llama, tp=1)",
        "Synthetic GPU (hip-gfx942-304cu-1002-74a1); stream timer, cold cache",
        "tokens operator calls baseline µs best µs gain kernel",
        "1 rotary 1 10.00 5.00 2.00x native",
        "gemm 4 40.00 20.00 2.00x native",
        "sum 50.00 25.00 2.00x",
        "8 rotary 1 80.00 40.00 2.00x native",
        "gemm 4 320.0 160.0 2.00x native",
        "sum 400.0 200.0 2.00x",
        "64 rotary 1 640.0 320.0 2.00x native",
        "gemm 4 2560.0 1280.0 2.00x native",
        "sum 3200.0 1600.0 2.00x",
        "A time is for all of an operator's calls in a layer.",
        "Not covered: attention; communication; norms and other elementwise steps. So",
        "this is no end-to-end gain.",
        "Export the configs for cktune.load():",
        "cktune export -o best.json",
    ]
    assert "differs" not in out and "gemm m=64" in out


def test_layers_that_differ_are_averaged(cktune, tune):
    tune(MIXED)
    ((layer,),) = (summary.times for summary in summaries())
    calls = {each.operator: each.calls for each in layer.operators}
    assert calls == {"topk": 0.75, "rotary": 1, "fused_moe": 0.75, "gemm": 2.5}
    assert (layer.baseline_us, layer.best_us) == (50, 25)
    said = words_of(cktune("report"))
    assert "the mean of all 4" in said and "part of gemm (the router)" in said


def test_a_mean_over_a_guessed_number_of_layers_says_so(cktune, tune):
    tune({key: value for key, value in MIXED.items() if "layers" not in key} | {"decoder_sparse_step": 2})
    assert "the mean of the first 2, as the config has no count" in words_of(cktune("report"))


def test_runs_of_one_model_add_up_wherever_its_file_is(tune):
    tune(MIXED, operator="fused_moe")
    assert {"topk", "rotary", "gemm"} <= set(summaries()[0].not_covered)
    tune(MIXED, operator="fused_moe", tokens=["4"], dtype="bfloat16")
    tune(MIXED, operator="rotary", tokens=["1,4"], path="moved.json")
    (summary,) = summaries()
    assert [(time.tokens, time.baseline_us) for time in summary.times] == [(1, 17.5), (4, 70)]
    assert "rotary" not in summary.not_covered and summary.model.path == "moved.json"


@pytest.mark.parametrize(
    ("other", "title"),
    [
        ({"config": MIXED}, "(qwen3_moe, tp=1)"),
        ({"ranks": 2}, "(llama, tp=2)"),
        ({"dtype": "float16"}, "tp=1 dtype=fp16)"),
        ({"operator": "gemm", "options": {"quant": "INT8"}}, "tp=1 quant=int8)"),
        ({"device": OTHER_GPU}, "(llama, tp=1) Another synthetic GPU"),
        ({"changes": {"timing": Timing("stream", "warm")}}, "warm cache tokens"),
    ],
    ids=str,
)
def test_another_model_split_format_device_or_timing_has_a_summary_of_its_own(cktune, tune, other, title):
    tune(DENSE)
    tune(**{"config": DENSE} | other)
    said = words_of(cktune("report"))
    assert said.count("One layer of") == 2 and title in said and "sum 50.00 25.00 2.00x" in said


@pytest.mark.parametrize(
    ("rotary", "row", "note"),
    [
        ({"native": [None, 5.0]}, "rotary 1 - 5.00 - native", "the baseline has no valid time at 1x4x64"),
        ({"native": [None, None]}, "rotary 1 - - - -", "no config passed at 1x4x64"),
        ({}, "rotary 1 - - - -", "not tuned"),
    ],
)
def test_an_operator_that_lacks_a_time_is_in_neither_sum(cktune, tune, rotary, row, note):
    tune(DENSE, lambda *at: rotary if at == ("rotary", 1) else halved(*at), tokens=["1,2"])
    said = words_of(cktune("report"))
    assert row in said and "sum 40.00 20.00 2.00x *" in said and "sum 100.0 50.00 2.00x A time" in said
    assert f"*: the sum for tokens=1 lacks rotary: {note}." in said


def test_a_run_cut_short_shows_the_token_counts_that_it_finished_and_how_much_it_tried(cktune, tune):
    def cut_short(operator, tokens):
        return {"native": [] if operator == "gemm" and tokens > 4 else [10.0]}

    tune(DENSE, cut_short, tokens=["1..64"])
    assert [time.tokens for time in summaries()[0].shown] == [1, 2, 4]
    said = words_of(cktune("report"))
    assert "sum 50.00 50.00 1.00x" in said and "Tried 19 of 70 configs, so a longer run may" in said
    assert "16 of the model's sizes have no result" in said


@pytest.mark.parametrize(("gemm", "unreached"), [({"native": []}, True), ({}, False)])
def test_an_operator_that_was_not_reached_asks_for_another_run_unlike_one_that_cannot_run(
    cktune, tune, gemm, unreached
):
    tune(DENSE, lambda *at: gemm if at[0] == "gemm" else halved(*at))
    said = words_of(cktune("report"))
    assert ("4 of the model's sizes have no result. Run again" in said) == unreached
    assert ("Tried 2 of 10 configs" in said) == unreached


def test_results_that_a_filter_hides_do_not_count_as_missing(cktune, tune):
    tune(DENSE)
    said = words_of(cktune("report", "rotary"))
    assert "One layer of" in said and "no result" not in said


def test_operators_with_the_same_gap_share_a_note(cktune, tune):
    tune(MIXED)
    tune(MIXED, operator="rotary", tokens=["2"])
    said = words_of(cktune("report"))
    assert "tokens=2 lacks topk, fused_moe, gemm: not tuned." in said and said.count("lacks") == 1


def test_the_command_under_an_overview_reads_the_same_results(cli, tmp_path):
    flags = "--sizes", *(f"{m}x64" for m in range(1, 14)), "--max-configs", 1, "--device", "cpu"
    ran = cli("run", "smoothquant", *flags, "--results", "my results")
    command = shlex.split(" ".join(ran.stdout.split()).partition("For whole configs: ")[2])
    assert cli(*command[1:]).stdout.count("Tried 1 of") == 13


def test_a_call_that_the_model_never_makes_is_shown_and_not_added(cktune, tune):
    tune(DENSE)
    tune(DENSE, operator="smoothquant")
    said = words_of(cktune("report"))
    assert "smoothquant - 20.00 10.00" in said and "sum 50.00 25.00" in said and "is in no sum" in said


def test_the_gain_is_over_the_fastest_untuned_kernel(cktune, tune):
    tune(DENSE, lambda *_: {"native": [100.0, 5.0], "torch": [10.0]}, operator="rotary")
    said = words_of(cktune("report"))
    assert "rotary 1 10.00 5.00 2.00x native" in said and "untuned kernel of any provider (torch)" in said


def test_a_win_within_the_noise_is_named_as_such(cktune, tune):
    tune(
        DENSE,
        lambda _, n: {"native": [10.0], "torch": [9.99 if n == 1 else 5.0]},
        operator="rotary",
        tokens=["1,2"],
    )
    assert "torch is fastest at 2 of 2 sizes, though at 1 by too little to tell." in words_of(
        cktune("report")
    )


def test_a_slower_shipped_baseline_inflates_no_gain(cktune, tune):
    tune(DENSE, lambda *_: {"native": [10.0, 5.0]}, operator="rotary")
    tune(DENSE, lambda *_: {"ck": [40.0]}, changes={"baseline_is_shipped": True}, operator="rotary")
    assert "rotary 1 10.00 5.00 2.00x native" in words_of(cktune("report"))


@pytest.mark.parametrize(
    ("winner", "command"),
    [
        ("native", "cktune export --results 'my runs' --provider native -o best.json"),
        ("ck", "cktune export --results 'my runs' --provider ck --format cpp -o tuned.hpp"),
        ("vllm", "cktune export --results 'my runs' --format vllm -o vllm-configs"),
        ("sglang", "cktune export --results 'my runs' --format sglang -o sglang-configs"),
        ("mine", "cktune export --results 'my runs' --provider=mine -o configs.json"),
        ("torch", "torch is fastest at 1 of 1 size. PyTorch needs no export."),
    ],
)
def test_the_next_command_is_the_winners(cktune, tune, winner, command):
    times = {"native": [20.0], "ck": [20.0], "vllm": [20.0]} | {winner: [20.0, 10.0]}
    tune(MIXED, lambda *_: times, operator="fused_moe", results="my runs")
    summary = cktune("report", "--results", "my runs").out.split("\n\n")[0]
    assert summary.splitlines()[-1].strip() == command and summary.count("is fastest") == 1
    if winner in ("native", "mine"):
        assert cktune(*shlex.split(command)[1:]).status == 0
        assert [e["provider"] for e in json.loads(Path(command.split()[-1]).read_text())["entries"]] == [
            winner
        ]


def test_each_provider_that_won_somewhere_gets_its_command(tune):
    tune(MIXED, lambda name, _: {"native": [20.0], "vllm": [10.0 if name == "fused_moe" else 30.0]})
    commands = [step.command for step in summaries()[0].steps]
    assert commands == ["cktune export -o best.json", "cktune export --format vllm -o vllm-configs"]


def test_with_nothing_to_export_the_next_command_gives_the_reasons(cktune, tune):
    tune(DENSE, lambda *_: {"native": [None]})
    assert "sum - - - * " in (said := words_of(cktune("report"))) and "cktune report --all" in said


def test_sizes_and_the_formats_for_programs_leave_the_summary_out(cktune, tune):
    tune(DENSE)
    assert "One layer" in cktune("report", "gemm").out
    for words in (["--sizes", "m=1"], ["--format", "json"], ["--format", "csv"]):
        assert "One layer" not in words_of(cktune("report", *words))


def test_markdown_leads_with_it_and_a_models_name_stays_text(cktune, tune):
    tune(DENSE | {"model_type": MARKUP})
    html = MarkdownIt("js-default", {"html": True}).render(cktune("report", "--format", "md").out)
    assert html.startswith("<h2>") and "<td>sum</td>" in html and "<script>" not in html
    assert "<code>cktune export -o best.json</code>" in html
    out = cktune("report").out
    assert "[red]x[/]" in out and "\x1b" not in out


def test_a_logged_model_that_lacks_a_later_option_still_finds_its_results(tune, monkeypatch):
    tune(DENSE)
    (before,) = summaries()
    monkeypatch.setattr("cktune.store.added_options.ADDED_OPTIONS", {"gemm": {"later": 0}})
    (after,) = summaries()
    assert replace(after, model=before.model, times=before.times) == before
    assert after.times[0].best_us == 25


def test_a_real_run_leads_with_the_summary_that_report_gives_later(cli, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(MIXED))
    ran = cli("run", "rotary", "--model", "config.json", "--tokens", 2, "--max-configs", 1, "--device", "cpu")
    (tmp_path / "config.json").unlink()
    summary = ran.stdout.split("\n\n")[0]
    assert summary.startswith("One layer of config.json") and "say nothing about a GPU" in summary
    assert summary == cli("report").stdout.split("\n\n")[0]
    assert cli(*ran.stderr.splitlines()[-1].split()[1:]).stderr.endswith("Wrote 1 config to best.json.\n")
