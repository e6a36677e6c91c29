"""`cktune.tune`."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from cktune.api.durations import read_seconds
from cktune.build.ck_headers import using_ck_headers
from cktune.operators.registry import find_operator
from cktune.store.files import expand_user
from cktune.tuning.observer import Observer
from cktune.tuning.run import run
from cktune.tuning.settings import RunSettings
from cktune.workloads.selection import Selection

if TYPE_CHECKING:
    import pandas as pd

_Size = str | Path | Mapping[str, int]


def tune(
    operator: str | Path,
    /,
    *,
    sizes: _Size | Iterable[_Size | Iterable[int]] = (),
    dtype: str | None = None,
    params: Mapping[str, object] | None = None,
    sweep: str | Path | None = None,
    max_configs: int | None = None,
    provider: str | None = None,
    ck_include: str | Path | None = None,
    device: str = "auto",
    results: str | Path = "results",
    budget: float | str | None = None,
    seed: int = 0,
    fresh: bool = False,
    retry_failed: bool = False,
    timeout: float | str = "60s",
    strategy: str = "auto",
    ray: str | None = None,
    timer: str | None = None,
    cache: str = "cold",
    **options: object,
) -> "pd.DataFrame":
    """Does what `cktune run` does, and returns a row for each config.

    The keywords are that command's flags, `params` is `-P`, and any further keyword is an option of the
    operator. A size may also be a tuple or a mapping.
    """
    selection = Selection(
        find_operator(str(operator)),
        [_word(size) for size in ([sizes] if isinstance(sizes, Mapping) else _values(sizes))],
        dtype,
        options,
        {name: _values(given) for name, given in (params or {}).items()},
        sweep,
        max_configs,
        provider=provider,
    )
    settings = RunSettings(
        device=device,
        results=expand_user(results),
        budget=None if budget is None else read_seconds("budget", budget),
        seed=seed,
        fresh=fresh,
        retry_failed=retry_failed,
        timeout=read_seconds("timeout", timeout),
        strategy=strategy,
        ray=ray,
        timer=timer,
        cache=cache,
    )
    with using_ck_headers(ck_include):
        return run([selection], settings, Observer()).ranking.table


def _word(size: object) -> str:
    if isinstance(size, Mapping):
        return ",".join(f"{name}={value}" for name, value in size.items())
    return "x".join(map(str, _values(size)))


def _values(given: object) -> list[object]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
