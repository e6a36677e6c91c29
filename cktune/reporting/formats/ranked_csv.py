"""Writes the ranked CSV that a run leaves for each problem."""

import hashlib
import re
from pathlib import Path

from cktune.core.params import spell
from cktune.core.records import Study
from cktune.reporting.formats.json_csv import to_csv
from cktune.reporting.frame import to_frame
from cktune.reporting.labels import short_size, variant_of
from cktune.reporting.ranking import Ranking
from cktune.store.files import REFERENCE, write_atomically

_LONGEST_NAME = 100


def write_ranked_csvs(ranking: Ranking, results: Path) -> list[Path]:
    """Writes `results/<operator>/<device>/<problem>.csv` for each group, failures included."""
    paths = []
    for group in ranking.groups:
        folder = results / _folder_name(group.study.operator) / _folder_name(group.device.label)
        paths.append(folder / _file_name(group.study))
        write_atomically(paths[-1], to_csv(to_frame([group])))
    return paths


def _file_name(study: Study) -> str:
    variant = [spell(v) if name == "dtype" else f"{name}-{spell(v)}" for name, v in variant_of(study).items()]
    readable = "-".join([short_size(study), *variant, study.timing.timer, study.timing.cache])
    # The readable part leaves out defaults and odd characters, so it alone could name two problems.
    return f"{_slug(readable)}-{_digest(repr((sorted(study.problem.items()), study.timing)))}.csv"


def _folder_name(name: str) -> str:
    plain = name == _slug(name) and name not in ("", REFERENCE.name)
    return name if plain else f"{_slug(name)}_{_digest(name)}"


def _slug(text: str) -> str:
    return re.sub(r"[^a-z0-9_]+", "-", text.lower())[:_LONGEST_NAME].strip("-")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]
