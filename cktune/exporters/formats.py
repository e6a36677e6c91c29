"""The formats of `cktune export`."""

from collections.abc import Callable
from dataclasses import dataclass

from cktune.exporters import servers
from cktune.exporters.ck_header.select import cpp_header, cpp_provider
from cktune.exporters.output import Folder, Winners
from cktune.reporting.ranking import Ranking
from cktune.store.best import dump_best


@dataclass(frozen=True)
class Exporter:
    write: Callable[[Winners], str | Folder]
    choose_provider: Callable[[Ranking, str | None], str | None] = lambda ranking, asked: asked
    """Returns the provider whose winners it takes, or None for all. Raises if it can take none."""
    is_folder: bool = False


def _json(winners: Winners) -> str:
    return dump_best(winners.best)


def _csv(winners: Winners) -> str:
    from cktune.exporters.csv import to_table
    from cktune.reporting.formats.json_csv import to_csv

    return to_csv(to_table(winners.best))


def _cpp(winners: Winners) -> str:
    return cpp_header(winners.ranking, winners.best, winners.faults)


EXPORTERS = {
    "json": Exporter(_json),
    "csv": Exporter(_csv),
    "cpp": Exporter(_cpp, cpp_provider),
    **{each.name: Exporter(each.write, each.choose_provider, is_folder=True) for each in servers.SERVERS},
}
