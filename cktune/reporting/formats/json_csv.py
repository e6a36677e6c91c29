"""Writes the ranked rows as JSON and CSV."""

from collections.abc import Collection

import pandas as pd

from cktune.reporting.labels import one_line

_ROWS_PER_CHUNK = 5000
_FORMULA_STARTS = ("=", "+", "-", "@")
_DERIVED = dict.fromkeys(("speedup", "gbps", "tflops", "copy_share", "occupancy"), 6)


def to_json(table: pd.DataFrame) -> str:
    """Returns the table as a JSON list, with one row on each line."""
    plain = table.assign(problem=table["problem"].map(vars), config=table["config"].map(vars))
    # Convert in chunks, or pandas would hold several copies of the whole text.
    chunks = (plain[start : start + _ROWS_PER_CHUNK] for start in range(0, len(plain), _ROWS_PER_CHUNK))
    lines = (chunk.round(_DERIVED).to_json(orient="records", lines=True).strip() for chunk in chunks)
    return "[\n{}\n]\n".format(",\n".join(text.replace("\n", ",\n") for text in lines))


def to_csv(table: pd.DataFrame) -> str:
    """Returns the table as CSV, with a column for each dimension, option, parameter and interval end."""
    interval = [ends or (None, None) for ends in table["ci_us"]]
    spread = {"ci_us": pd.DataFrame(interval, columns=["ci_low_us", "ci_high_us"], index=table.index)}
    taken = {*table.columns, *spread["ci_us"].columns}
    for name in ("problem", "config"):
        spread[name] = _expand_to_columns(table[name], taken)
        taken.update(spread[name].columns)
    table = table.round(_DERIVED)
    flat = pd.concat([spread.get(name, table[[name]]) for name in table.columns], axis="columns")
    for name in flat.select_dtypes(exclude=["number", "bool"]).columns:
        if any(_as_text(value) is not value for value in flat[name].unique()):
            flat[name] = pd.Series(map(_as_text, flat[name]), index=flat.index, dtype=object)
    return flat.rename(columns=_as_text).to_csv(index=False, lineterminator="\n")


def _expand_to_columns(mappings: "pd.Series[object]", taken: Collection[str]) -> pd.DataFrame:  # type: ignore[type-var]
    # The object dtype keeps integers from becoming floats where another operator's rows leave gaps.
    columns = pd.DataFrame([vars(mapping) for mapping in mappings], index=mappings.index, dtype=object)
    return columns.rename(columns=lambda name: f"{mappings.name}.{name}" if name in taken else name)


def _as_text(value: object) -> object:
    """Makes a cell safe for a spreadsheet, with an apostrophe before text that would run as a formula."""
    if not isinstance(value, str):
        return value
    text = value if value.isprintable() else "\n".join(map(one_line, value.splitlines()))
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
