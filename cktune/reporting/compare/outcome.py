"""Says in a line whether anything regressed, or that this could not be told."""

from collections import Counter
from collections.abc import Iterable, Iterator

from cktune.reporting.compare.changes import Change, Comparison


def summary_of(comparison: Comparison) -> str:
    """Returns the line that says whether anything regressed, with the count of each verdict."""
    parts = [f"Sizes: {_counted(size.winners for size in comparison.sizes)}."]
    if configs := [change for size in comparison.sizes for change in size.configs]:
        parts.append(f"Configs: {_counted(configs)}.")
    elif comparison.per_config:
        parts.append("No config is on both sides.")
    threshold = f"at a threshold of {comparison.threshold * 100:g}%"
    if comparison.regressed:
        return " ".join([f"Regression {threshold}.", *parts])
    if not comparison.unclear:
        outcome = f"No regression {threshold}."
    elif any(change.ratio and change.verdict != "unclear" for change in comparison.changes):
        outcome = f"Could not tell for some, and none of the others regressed {threshold}."
    else:
        outcome = f"Could not tell whether anything regressed {threshold}."
    return " ".join([outcome, *parts, *dict.fromkeys(_remedies(comparison))])


def _remedies(comparison: Comparison) -> Iterator[str]:
    """Yields what would settle each unclear size or config."""
    for size in comparison.sizes:
        for change in (c for c in (size.winners, *size.configs) if c.verdict == "unclear"):
            assert size.old and size.new and change.old and change.new
            if size.old.timing.cache != size.new.timing.cache:
                yield "Run both with the same --cache."
            elif change.old.disturbed or change.new.disturbed:
                yield "Run again on an idle device."
            else:
                yield "Some times are too noisy: run again with --fresh, or raise --threshold."


def _counted(changes: Iterable[Change]) -> str:
    return ", ".join(f"{n} {verdict}" for verdict, n in Counter(c.verdict for c in changes).most_common())
