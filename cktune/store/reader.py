"""Reads every log under a results folder. It keeps the intact records and notes what it skips."""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, TextIO

from pydantic import ValidationError

from cktune.core.collector import collector_paused
from cktune.core.model_layers import ModelLayers
from cktune.core.records import DeviceId, Header, Race, Study, Timing, Trial
from cktune.store.added_options import model_with_added_options, with_added_options
from cktune.store.codec import LOG_VERSION, Record, decode, decode_stamp
from cktune.store.files import REFERENCE
from cktune.store.history import History, StudyKey, mark_drift

_LINES_NAMED = 5
_LONGEST_LINE = 64 * 2**20


class ModelRun(NamedTuple):
    """A run with `--model`."""

    model: ModelLayers
    device: DeviceId
    timing: Timing
    at: float


@dataclass
class Results:
    """The history of each study in a results folder."""

    histories: dict[StudyKey, History] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    """Messages that say what was left out, and why."""
    model_runs: list[ModelRun] = field(default_factory=list)

    def history(self, study: Study, header: Header) -> History:
        """Returns the history that `study` belongs to, creating it if needed."""
        history = self.histories.setdefault(StudyKey.of(study, header.device), History(header.device, study))
        if study.at >= history.study.at:
            history.study, history.device = study, header.device
        return history


# Records hold no cycles, and searching them for cycles takes a third of a large report's time.
@collector_paused()
def read_results(folder: Path) -> Results:
    """Reads all of `find_logs(folder)`."""
    results = Results()
    for path in find_logs(folder):
        try:
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                for run in _read_runs(file, path, results.notes):
                    run.add_to(results)
        except OSError as error:
            results.notes.append(f"{path} was left out: {error.strerror}.")
    return results


def find_logs(folder: Path) -> list[Path]:
    """Returns the logs under `folder`, at any depth, except copies of the shipped reference results.

    It follows symbolic links, but enters no folder twice. Where a link leads to an ancestor of `folder`, it
    reads that ancestor's files and skips its subfolders, which are not these results.
    """
    root = Path(os.path.realpath(folder))
    seen = {root}
    logs: list[Path] = []
    for parent, folders, files in os.walk(folder, followlinks=True):
        logs += (Path(parent, name) for name in files if name.endswith(".jsonl"))
        inside = [Path(parent, name) for name in sorted(folders)]
        folders.clear()
        if Path(parent).resolve() in root.parents:
            continue
        for path in inside:
            if not _is_shipped(path.relative_to(folder)) and path.resolve() not in seen:
                seen.add(path.resolve())
                folders.append(path.name)
    return sorted(logs)


def _is_shipped(path: Path) -> bool:
    """Returns whether `path`, relative to a results folder, is within the shipped reference results.

    Copying a checkout's results into another folder copies `results/reference` too.
    """
    return path.parts[0] == REFERENCE.name or (REFERENCE.parent.name, REFERENCE.name) in pairwise(path.parts)


@dataclass
class _Run:
    header: Header
    studies: dict[int, Study] = field(default_factory=dict)
    timed: dict[int, list[Trial | Race]] = field(default_factory=lambda: defaultdict(list))

    def add_to(self, results: Results) -> None:
        header = self.header
        if header.model and self.studies:
            timing = next(iter(self.studies.values())).timing
            model = model_with_added_options(header.model)
            results.model_runs.append(ModelRun(model, header.device, timing, header.at))
        for study in self.studies.values():
            history = results.history(study, header)
            for record in mark_drift(self.timed[study.id]):
                history.add(record)


def _read_runs(file: TextIO, path: Path, notes: list[str]) -> Iterator[_Run]:
    """Yields the runs in a log: one, or several if logs were joined with `cat`."""
    lines = enumerate(iter(partial(file.readline, _LONGEST_LINE), ""), start=1)
    run: _Run | None = None
    damaged: list[int] = []
    for number, line in lines:
        record = _decode(line)
        if run and isinstance(record, Trial | Race) and record.study in run.studies:
            run.timed[record.study].append(record)
        elif run and isinstance(record, Study):
            if run.studies.setdefault(record.id, record) != record:
                # Going on would credit another run's times to this run's device.
                notes.append(f"{path} was left out from line {number}: a run with no header starts there.")
                break
        elif version := _newer_version(line):
            where = f" from line {number}" if run else ""
            notes.append(f"{path} was left out{where}: its format version {version} needs a newer cktune.")
            break
        elif isinstance(record, Header):
            if run:
                yield run
            run = _Run(record)
        elif line.strip() and (record or line.endswith("\n") or len(line) == _LONGEST_LINE):
            # A last line with no end is not damaged: it is still being written, or was cut off by a kill.
            if not run:
                notes.append(f"{path} was left out: line {number} is not the header of a cktune log.")
                break
            damaged.append(number)
    if run:
        yield run
    if damaged:
        more = f" and {len(damaged) - _LINES_NAMED} more" if len(damaged) > _LINES_NAMED else ""
        named = ", ".join(map(str, damaged[:_LINES_NAMED]))
        notes.append(f"{path}: skipped damaged line {named}{more}. Run again to measure what is missing.")


def _newer_version(line: str) -> int | None:
    """Returns the format version if `line` is a header that needs a newer cktune, else None."""
    try:
        stamp = decode_stamp(line)
    except ValidationError:
        return None
    return stamp.version if stamp.format == "cktune.log" and stamp.version > LOG_VERSION else None


def _decode(line: str) -> Record | None:
    try:
        record = decode(line)
    except ValidationError:
        return None
    return with_added_options(record) if isinstance(record, Study) else record
