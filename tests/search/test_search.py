"""The search and large spaces, with no device."""

import itertools
import math
import threading
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from cktune.core.params import Config
from cktune.devices.targets import find_target
from cktune.operators.registry import find_operator
from cktune.search.constraints import evaluate_constraint
from cktune.search.search import Search, SearchOptions
from cktune.workloads.selection import Selection
from tests.search.spaces import every_config

VALUES = {"threads": (32, 64, 96, 128, 256, 512), "repeat": (1, 2, 3, 4, 6, 8), "unroll": (0, 1, 2, 4, 8)}
VALUES |= {"vector": (1, 2, 4, 8), "hint": ("none", "load", "both"), "pad": (False, True), "fixed": (1,)}
SPACE = [Config(dict(zip(VALUES, row, strict=True))) for row in itertools.product(*VALUES.values())]


def time_of(config):
    if config.repeat * config.vector > 32:
        return None
    misfit = math.log2(config.threads / 128) ** 2 + math.log2(config.repeat * config.vector / 16) ** 2
    return 10 + misfit + 4 / config.vector + abs(config.unroll - 2) + 2 * (config.hint != "load") + config.pad


def tried(configs=SPACE, time_of=time_of, known=None, **options):
    queue, order = deque(), []
    with ThreadPoolExecutor(1) as model_executor:
        search = Search(configs, SearchOptions(**options), known or {}, model_executor)
        while search.left or queue:
            while (proposed := search.advance()) or search.pending_batch:
                queue += proposed
                if search.pending_batch:
                    search.pending_batch.result()
            order.append(queue.popleft())
            search.observe(order[-1], time_of(order[-1]))
    return order


@pytest.mark.slow
def test_the_model_finds_in_2_percent_of_a_space_what_chance_does_not():
    optimum = min(filter(None, map(time_of, SPACE)))

    def excess(strategy):
        runs = (tried(strategy=strategy, max_configs=80, seed=seed) for seed in range(4))
        return np.mean([min(filter(None, map(time_of, order))) / optimum - 1 for order in runs])

    assert excess("auto") < 0.01 < 0.05 < excess("random")


@pytest.mark.parametrize("strategy", ["auto", "exhaustive", "random", "model"])
@pytest.mark.parametrize("timer", [time_of, lambda _: None], ids=["times", "all fail"])
def test_every_strategy_tries_each_config_once_and_the_baseline_first(strategy, timer):
    configs = SPACE[::97]
    known = {config: timer(config) for config in configs[5:9]}
    order = tried(configs, timer, known, strategy=strategy)
    assert order[0] == configs[0]
    assert Counter([*order, *known]) == Counter(configs)


def test_the_seed_decides_the_order():
    first, again, other = (tried(strategy="model", max_configs=24, seed=seed) for seed in (1, 1, 2))
    assert first == again != other


def test_the_model_works_while_trials_are_still_queued_and_is_never_waited_for():
    free = threading.Event()
    with ThreadPoolExecutor(1) as model_executor:
        search = Search(SPACE, SearchOptions(strategy="model"), {}, model_executor)
        queue = search.advance() + search.advance()
        search.pending_batch.result()
        queue += search.advance()
        assert len(queue) == 11
        model_executor.submit(free.wait)
        try:
            while not search.pending_batch:
                search.observe(queue[-1], time_of(queue.pop()))
                assert search.advance() == []
            assert len(queue) == 4
            assert search.advance() == []
        finally:
            free.set()
    assert len(search.advance()) == 4


@pytest.mark.parametrize(
    ("rule", "most_calls"),
    [
        (lambda c: 1 if c.threads > 128 else 2 if c["vector"] * c.fixed > 2 and c.hint == "both" else 0, 40),
        (lambda c: int(c.get("absent", c.pad)), 2),
        (lambda c: len(str(c)), len(SPACE) + 1),
        (lambda c: len(vars(c)), len(SPACE) + 1),
        (lambda c: int(c.replace(pad=True) == c), len(SPACE) + 1),
    ],
)
def test_judging_by_blocks_equals_judging_each_config(rule, most_calls):
    calls = itertools.count()
    found = evaluate_constraint(VALUES, lambda config: (next(calls), rule(config))[1])
    assert found.ravel().tolist() == list(map(rule, SPACE))
    assert next(calls) <= most_calls


def test_a_union_of_products_is_chosen_as_if_config_by_config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("sweep.toml").write_text(
        "[[space]]\nrepeat_m = [1, 2, 3]\nrepeat_n = [1, 2, 3, 4, 8]\nvector_n = [1, 2, 4, 8, 16]\n"
        "thread_per_block_n = [32, 64, 256, 1024]\ntwo_pass = [false, true]\npad_n = [true, false]\n"
        "max3 = [true, false]\n[[space]]\nrepeat_n = [16, 8]\nvector_n = [8, 4]\n[[space]]\nrepeat_n = [16]\n"
    )
    selection, target = (
        Selection(find_operator("smoothquant"), ["8x1000"], sweep="sweep.toml"),
        find_target("gfx942"),
    )
    (space,), (problem,) = selection.spaces, selection.problems()
    rules = {
        config: space.implementation.invalid(problem, config, target)
        for config in every_config(space, target)
    }
    baseline = space.implementation.baseline(problem, target)
    choice = space.choose(problem, target)
    assert list(choice.configs) == [baseline, *(c for c, rule in rules.items() if not rule and c != baseline)]
    assert choice.dropped == Counter(filter(None, rules.values()))
    assert all((config in choice.configs) == (not rule) for config, rule in rules.items())
