"""What an exporter is given, and what it returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from cktune.core.best import Best
from cktune.exporters.faults import Faults
from cktune.exporters.winners import ExportableRows
from cktune.reporting.ranking import Ranking


@dataclass(frozen=True)
class Winners:
    best: Best
    exportables: Sequence[ExportableRows]
    """For each entry of `best`, every row that could have been chosen."""
    ranking: Ranking
    """All of the operator's results, whatever else the export was narrowed to."""
    faults: Faults


@dataclass(frozen=True)
class Folder:
    """What a format of several files returns. The others return their file's text."""

    files: Mapping[str, str]
    """Each file's text by its path in the folder."""
    warnings: Sequence[str] = ()
    notes: Sequence[str] = ()
    """What to do with the files. `{folder}` stands for where they were written."""
