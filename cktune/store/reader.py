"""Reads every log under a results folder, keeping all that is whole and naming all that is not."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import ValidationError

from cktune.model.records import Header, Race, Study, Trial
from cktune.store.codec import LOG_VERSION, Record, decode, decode_stamp
from cktune.store.files import REFERENCE
from cktune.store.history import History, StudyKey, mark_drift

_LINES_NAMED = 5


@dataclass
class Results:
    histories: dict[StudyKey, History] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    """What was left out, and why."""

    def history(self, study: Study, header: Header) -> History:
        """The history that `study` belongs to, begun if there is none."""
        history = self.histories.setdefault(StudyKey.of(study, header.device), History(header.device, study))
        if study.at >= history.study.at:
            history.study, history.device = study, header.device
        return history


def read_results(folder: Path, operator: str | None = None) -> Results:
    """All results under `folder`, at any depth, apart from the shipped ones in its `reference` folder."""
    results = Results()
    for path in sorted(folder.rglob("*.jsonl")):
        if path.relative_to(folder).parts[0] == REFERENCE.name:
            continue
        try:
            _read_log(path, operator, results)
        except OSError as error:
            results.notes.append(f"{path} was left out: {error.strerror}.")
    return results


def _read_log(path: Path, operator: str | None, results: Results) -> None:
    studies: dict[int, Study] = {}
    timed: dict[int, list[Trial | Race]] = defaultdict(list)
    damaged: list[int] = []
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        header = _read_header(path, file.readline(), results.notes)
        if header is None:
            return
        for number, line in enumerate(file, start=2):
            record = _decode(line)
            if isinstance(record, Study):
                studies[record.id] = record
            elif isinstance(record, Trial | Race) and record.study in studies:
                if operator in (None, studies[record.study].operator):
                    timed[record.study].append(record)
            elif isinstance(record, Header):
                # Logs joined with `cat`: study ids start again under each header.
                _merge(header, studies, timed, operator, results)
                header, studies, timed = record, {}, defaultdict(list)
            elif line.strip() and (record or line.endswith("\n")):
                # A last line with no end is a record still being written, or cut off by a kill.
                damaged.append(number)
    _merge(header, studies, timed, operator, results)
    if damaged:
        more = f" and {len(damaged) - _LINES_NAMED} more" if len(damaged) > _LINES_NAMED else ""
        lines = ", ".join(map(str, damaged[:_LINES_NAMED]))
        results.notes.append(
            f"{path}: skipped damaged line {lines}{more}. Run again to measure what is missing."
        )


def _merge(
    header: Header,
    studies: dict[int, Study],
    timed: dict[int, list[Trial | Race]],
    operator: str | None,
    results: Results,
) -> None:
    for study in studies.values():
        if operator in (None, study.operator):
            history = results.history(study, header)
            for record in mark_drift(timed[study.id]):
                history.add(record)


def _read_header(path: Path, line: str, notes: list[str]) -> Header | None:
    try:
        stamp = decode_stamp(line)
    except ValidationError:
        stamp = None
    if stamp and stamp.format == "cktune.log" and stamp.version > LOG_VERSION:
        notes.append(f"{path} was left out: its format version {stamp.version} needs a newer cktune.")
    elif isinstance(header := _decode(line), Header):
        return header
    elif line.endswith("\n"):
        notes.append(f"{path} was left out: line 1 is not the header of a cktune log.")
    return None


def _decode(line: str) -> Record | None:
    try:
        return decode(line)
    except ValidationError:
        return None
