"""Replays cktune's search on recorded spaces, and gives the mean fraction of the optimum that it finds.

    python benchmarks/search_replay.py FILE.csv.gz... --budgets 50,100,200 --seeds 20 --json

A file has a row for each config: its parameters, then `time_ms`, which is empty for a failure. A failure
costs an evaluation. As in a real run, a batch is chosen while the one before it is still being measured. A
recorded space has no baseline, so a random config stands in.

`--strategy` also takes Kernel Tuner's `pso`, `genetic_algorithm` and `hybrid_vndx`, which need
`pip install kernel_tuner==1.5.0`.
"""

import argparse
import importlib
import json
import math
import random
import sys
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cktune.core.params import Config
from cktune.search.config_table import ConfigTable
from cktune.search.search import Search, SearchOptions

RIVALS = {"pso": "pso", "genetic_algorithm": "genetic_algorithm", "hybrid_vndx": "gen_hybrid_vndx"}


class Recording:
    def __init__(self, path: Path) -> None:
        frame = pd.read_csv(path)
        parameters = frame.iloc[:, : list(frame).index("time_ms")]
        configs = [Config({str(k): v for k, v in row.items()}) for row in parameters.to_dict("records")]
        passed = frame["time_ms"].gt(0) & (frame["status"].eq("ok") if "status" in frame else True)
        self.times: dict[Config, float] = dict(
            zip(configs, frame["time_ms"].where(passed, math.inf), strict=True)
        )
        self.table = ConfigTable.of(list(self.times))
        self.optimum = min(self.times.values())


def replay_cktune(recording: Recording, strategy: str, budget: int, seed: int) -> list[float]:
    """The time of each evaluation, in order."""
    table = recording.table
    baseline = random.Random(seed).randrange(len(table))
    configs = ConfigTable(table.values, np.roll(table.codes, -baseline, axis=0))
    options = SearchOptions(seed=seed, max_configs=budget, strategy=strategy)
    queue: deque[Config] = deque()
    times = []
    with ThreadPoolExecutor(1) as model_executor:
        search = Search(configs, options, {}, model_executor)
        while search.left or queue:
            while (proposed := search.advance()) or search.pending_batch:
                queue += proposed
                if search.pending_batch:
                    search.pending_batch.result()
            times.append(recording.times[queue[0]])
            search.observe(queue.popleft(), times[-1] if times[-1] < math.inf else None)
    return times


def replay_kernel_tuner(recording: Recording, strategy: str, budget: int, seed: int) -> list[float]:
    """Its strategies at their defaults. A config that it asks for again costs nothing."""
    from kernel_tuner import util
    from kernel_tuner.interface import Options
    from kernel_tuner.searchspace import Searchspace

    names = list(recording.table.values)
    tried: dict[Config, float] = {}
    allowance = util.TuningBudget(max_fevals=budget)

    class Runner:
        def add_strategy_time(self, _seconds: float) -> None: ...

        def run(self, rows: list[list[Any]], _options: object) -> list[dict[str, Any] | None]:
            return [self._run(Config(dict(zip(names, row, strict=True)))) for row in rows]

        def _run(self, config: Config) -> dict[str, Any] | None:
            if config not in tried:
                if allowance.is_done():
                    return None
                allowance.add_evaluations()
                tried[config] = recording.times[config]
            failure = {"__error__": util.RuntimeFailedConfig()} if tried[config] == math.inf else {}
            return {**config, "time": tried[config], **failure}

    values = {name: sorted(listed) for name, listed in recording.table.values.items()}
    cache = {"tune_params": values, "cache": {str(config): dict(config) for config in recording.times}}
    space = Searchspace(None, None, None, from_cache=cache)
    options = Options(
        strategy_options=Options(max_fevals=budget),
        budget=allowance,
        objective=["time"],
        objective_higher_is_better=[False],
        tune_params=values,
        verbose=False,
    )
    random.seed(seed)
    np.random.seed(seed)
    with suppress(util.StopCriterionReached), redirect_stdout(sys.stderr):
        importlib.import_module(f"kernel_tuner.strategies.{RIVALS[strategy]}").tune(space, Runner(), options)
    return list(tried.values())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--budgets", default="50,100,200", type=lambda text: list(map(int, text.split(","))))
    parser.add_argument("--seeds", default=20, type=int)
    parser.add_argument("--strategy", default="model", choices=("model", "random", *RIVALS))
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if min(options.seeds, *options.budgets) < 1:
        parser.error("--seeds and --budgets must be 1 or more")
    try:
        recordings = {path.name: Recording(path) for path in options.files}
    except (OSError, ValueError) as error:
        parser.error(f"a file must be a CSV table of parameters followed by time_ms: {error}")
    replay = replay_kernel_tuner if options.strategy in RIVALS else replay_cktune

    found: dict[str, dict[int, float]] = {name: {} for name in recordings}
    evaluations, started = 0, time.process_time()
    for name, recording in recordings.items():
        for budget in options.budgets:
            runs = [replay(recording, options.strategy, budget, seed) for seed in range(options.seeds)]
            assert all(len(times) <= budget for times in runs)
            evaluations += sum(map(len, runs))
            found[name][budget] = float(np.mean([recording.optimum / min(times) for times in runs]))
    table = pd.DataFrame(found).T
    table.loc["mean"] = table.mean()
    print(json.dumps(found) if options.json else table.round(3))
    cost_ms = (time.process_time() - started) / evaluations * 1e3
    print(f"{evaluations:,} evaluations, at {cost_ms:.1f} ms of CPU time each", file=sys.stderr)


if __name__ == "__main__":
    main()
