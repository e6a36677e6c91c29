"""`cktune.tune`."""

from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cktune.api.durations import read_seconds
from cktune.api.select import Request, select_for_run
from cktune.core.errors import InputError
from cktune.core.size_syntax import MAX_WHOLE_NUMBER, whole_number
from cktune.operators.registry import find_operator
from cktune.store.files import expand_user
from cktune.tuning.observer import Observer
from cktune.tuning.run import run
from cktune.tuning.settings import RunSettings

if TYPE_CHECKING:
    import pandas as pd

_Size = str | Path | Mapping[str, int]


def tune(
    operator: str | Path | None = None,
    /,
    *,
    sizes: _Size | Iterable[_Size | Iterable[int]] = (),
    model: str | Path | None = None,
    tokens: str | int | Iterable[int] | None = None,
    tp: int | None = None,
    ep: int | None = None,
    from_export: str | Path | None = None,
    dtype: str | None = None,
    params: Mapping[str, object] | None = None,
    sweep: str | Path | None = None,
    max_configs: int | None = None,
    provider: str | Iterable[str] | None = None,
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

    The keywords are that command's flags: `params` is `-P`, and `from_export` is `--from`. Any further
    keyword is an option of the operator. A size may also be a tuple or a mapping.
    """
    if params and not hasattr(params, "items"):
        raise InputError(f"params must map names to values, such as {{'vector_n': [4, 8]}}, not {params!r}.")
    name = None if operator is None else str(operator)
    flags: dict[str, Any] = {"model": model, "tokens": tokens, "tp": tp, "ep": ep, "from_export": from_export}
    flags = {flag: value for flag, value in flags.items() if value is not None}
    # These keywords are newer than users' operators, which may have options of the same names.
    for option in find_operator(name).options if name else ():
        if option.name in flags:
            options[option.name] = flags.pop(option.name)
    request = Request(
        name,
        [_word(size) for size in ([sizes] if isinstance(sizes, Mapping) else _values(sizes))],
        dtype,
        options,
        {parameter: _values(given) for parameter, given in (params or {}).items()},
        sweep,
        None if max_configs is None else _config_limit(max_configs),
        None if provider is None else ",".join(map(str, _values(provider))),
        ck_include,
        model=Path(flags["model"]) if "model" in flags else None,
        tokens=list(map(str, _values(flags.get("tokens", ())))),
        ranks=whole_number("tp", flags["tp"]) if "tp" in flags else None,
        expert_ranks=whole_number("ep", flags["ep"]) if "ep" in flags else None,
        export=Path(flags["from_export"]) if "from_export" in flags else None,
    )
    settings = RunSettings(
        device=device if isinstance(device, str) else repr(device),
        results=expand_user(results),
        budget=None if budget is None else read_seconds("budget", budget),
        seed=int(seed) if isinstance(seed, Integral) else whole_number("seed", seed, minimum=0),
        fresh=fresh or request.export is not None,
        retry_failed=retry_failed,
        timeout=read_seconds("timeout", timeout),
        strategy=strategy,
        ray=ray,
        timer=timer,
        cache=cache,
    )
    observer = Observer()
    return run(select_for_run(request, observer.note), settings, observer).ranking.table


def _config_limit(given: Any) -> int:
    """Reads `max_configs`, which may also be a float, such as 1e6 or inf."""
    if isinstance(given, Real) and float(given) >= 1:
        return int(min(float(given), MAX_WHOLE_NUMBER))
    return whole_number("max_configs", given)


def _word(size: object) -> str:
    if isinstance(size, Mapping):
        return ",".join(f"{name}={value}" for name, value in size.items())
    return "x".join(map(str, _values(size)))


def _values(given: object) -> list[object]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
