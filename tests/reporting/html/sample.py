"""Invented results for the page, and ways to read it."""

from dataclasses import replace
from pathlib import Path

from cktune.core.model_layers import ModelCall, ModelId, ModelLayers
from cktune.core.params import Config, Params, Problem
from cktune.core.records import Resources, Timing
from cktune.reporting.model_summary import summarise_models
from cktune.reporting.ranking import rank
from cktune.store.reader import ModelRun
from tests.reporting.synthetic import BUILD, GPU, MARKUP, history, study, swept, timed, trial

MARKED_UP, HOPELESS, MOE, ROUNDED, GRAPH, MAIN = (f"#section-{index}" for index in range(6))
TOKENS = (1, 2, 3, 4, 32, 512, 3000, 4096)
# Exact halves, which JavaScript rounds up, and times that six digits would turn into halves.
AWKWARD_TIMES = (0.125, 2.625, 8.0, 12.3449996, 12.345001, 99.996, 100.25, 960.0, 10000.5, 3e7, 5e10)
AWKWARD_CONFIG = Config(scale=1.0, tiny=1e-5, big=2**63 + 1, rank="it's $x,y=1", pad=True)


def smoothquant():
    largest = swept(4096)
    small = swept(16)
    for made in (small, largest):
        made.trials = {c.replace(pad_n=True): padded(t) for c, t in made.trials.items()}
        made.races = [replace(r, entrants=tuple(map(padded, r.entrants))) for r in made.races]
        made.study = replace(made.study, baseline=made.study.baseline.replace(pad_n=True))
    config = Config(vector_n=16, threads=64, hint=False, pad_n=True)
    largest.add(trial(config, status="wrong", reason="qy[3, 5] is off"))
    largest.add(trial(config.replace(threads=128), status="compile_error", reason="too many registers"))
    largest.add(trial(config.replace(threads=256), 90.0, status="edge", reason="NaN for a row of zeros"))
    largest.add(trial(config.replace(threads=512), 200.0))
    newer = timed({1: 9.0, 2: 8.0}, m=512, n=8192, build=replace(BUILD, driver="7.0"))
    return [small, largest, newer, timed({1: 4.0}, m=16, n=8192, timing=Timing("graph", "cold"))]


def padded(record):
    return replace(record, config=record.config.replace(pad_n=True))


def moe():
    for hidden, dtype in ((2048, "bf16"), (2048, "fp16"), (4096, "bf16")):
        for tokens in TOKENS:
            time = hidden / 128 + tokens / 4 + (dtype == "fp16")
            native = [Config(block_m=m, block_n=128, block_k=64) for m in (16, 32)]
            vllm = [Config(BLOCK_SIZE_M=m, num_warps=4) for m in (16, 64)]
            for provider, (baseline, best), factor in (("native", native, 1), ("vllm", vllm, 1.5)):
                yield timed(
                    {baseline: 2 * factor * time, best: factor * time},
                    operator="moe",
                    provider=provider,
                    baseline=baseline,
                    problem=Problem(
                        tokens=tokens, hidden=hidden, intermediate=768, experts=128, topk=8, dtype=dtype
                    ),
                    dimensions=("tokens", "hidden", "intermediate", "experts", "topk"),
                    bytes=hidden * 10**4,
                    flops=tokens * hidden * 10**5,
                    peak_tflops=1300.0,
                )


def rounded():
    trials = (
        trial(AWKWARD_CONFIG.replace(tile=tile), time, resources=Resources(tile, 512 * tile, 2560, tile / 8))
        for tile, time in enumerate(AWKWARD_TIMES)
    )
    baseline = AWKWARD_CONFIG.replace(tile=1)
    return history(*trials, operator="rounded", baseline=baseline, bytes=9000, flops=10**6, copy_gbps=9.0)


def marked_up():
    link = "<a href='#'>link</a>"
    configs = [Config({link: link, "b": 1}), Config({link: MARKUP, "b": 2})]
    return history(
        *(trial(config, 1.0 + index) for index, config in enumerate(configs)),
        trial(3, status="wrong", reason=MARKUP),
        operator=MARKUP,
        provider=link,
        out=MARKUP + " a&size=b#%41+",
        device=replace(GPU, name=MARKUP),
    )


def ranking():
    hopeless = history(trial(1, status="crashed"), operator="hopeless")
    ranked = rank([*smoothquant(), *moe(), rounded(), marked_up(), hopeless])
    call = ModelCall("smoothquant", 4, (), {m: study(m, 8192).problem for m in (16, 512, 4096)})
    model = ModelLayers(ModelId("", 1, 1, Params()), MARKUP, "llama", 2, (call,), ("smoothquant",))
    run = ModelRun(model, GPU, study().timing, 0.0)
    return replace(ranked, models=summarise_models([run], ranked.groups, Path("results")))


def cells(page, head, section=MAIN):
    """Returns the text of a column of a section's table."""
    place = page.locator(f"{section} thead tr > *").all_text_contents().index(head) + 1
    return page.locator(f"{section} tbody tr:not(.detail) td:nth-child({place})").all_text_contents()


def drawn(page, section, name):
    """Scrolls to a plot, and returns it once it is drawn."""
    page.locator(f"{section} [data-plot={name}]").evaluate("plot => plot.scrollIntoView({block: 'center'})")
    plot = page.locator(f"{section} [data-plot={name}][data-drawn]")
    plot.wait_for()
    return plot
