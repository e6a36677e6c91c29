"""`cktune report`. It reads only the logs, so it needs no device, kernel or compiler."""

from dataclasses import replace
from pathlib import Path

from cktune.api.spelling import as_logged
from cktune.core.collector import collector_paused
from cktune.core.errors import InputError
from cktune.reporting.filter import ResultFilter
from cktune.reporting.model_summary import summarise_models
from cktune.reporting.ranking import Ranking, rank
from cktune.store.files import REFERENCE, expand_user
from cktune.store.reader import read_results


def results_folder(results: Path | None, reference: bool) -> Path:
    if reference and results:
        raise InputError("--results and --reference each name the results to read. Give one of them.")
    return REFERENCE if reference else expand_user(results or "results")


@collector_paused()
def read_ranking(folder: Path, selection: ResultFilter | None = None) -> Ranking:
    """Ranks the logs under `folder`. It is an error if there are none, or none that `selection` keeps."""
    if folder.is_file():
        raise InputError(f"{folder} is a file. Name the results folder that holds the logs.")
    results = read_results(folder)
    histories = [history for history in results.histories.values() if history.trials]
    if not histories:
        raise InputError(" ".join([*results.notes[:1], _nothing_in(folder)]))
    if selection:
        histories = as_logged(selection, [history.study for history in histories]).apply(histories)
    ranking = rank(histories)
    # Sizes pick some of a layer's calls, whose sum would mean nothing.
    runs = [] if selection and selection.sizes else results.model_runs
    models = summarise_models(runs, ranking.groups, folder, list(results.histories.values()))
    return replace(ranking, notes=results.notes + ranking.notes, models=models)


def _nothing_in(folder: Path) -> str:
    if folder == REFERENCE:
        return "This installation holds no reference results. Reinstall cktune, or tune with `cktune run`."
    cause = f"The folder {folder} holds no results" if folder.exists() else f"There is no folder {folder}"
    return f"{cause}. Tune with `cktune run`, name another folder, or see `cktune report --reference`."
