"""Renders a ranking as a file's text. Each format imports its libraries only when it is used."""

from collections.abc import Callable

from cktune.core.errors import InputError
from cktune.reporting.formats.markdown import ranking_markdown
from cktune.reporting.ranking import Ranking


def _csv(ranking: Ranking, top: int | None) -> str:
    from cktune.reporting.formats.json_csv import to_csv
    from cktune.reporting.frame import to_frame

    return to_csv(to_frame(ranking.groups, top))


def _json(ranking: Ranking, top: int | None) -> str:
    from cktune.reporting.formats.json_csv import to_json
    from cktune.reporting.frame import to_frame

    return to_json(to_frame(ranking.groups, top))


def _html(ranking: Ranking, _top: int | None) -> str:
    """Renders the HTML page. It ignores `top`, since the plots need every config."""
    try:
        from cktune.reporting.formats.html.page import render_page
    except ModuleNotFoundError as error:
        raise InputError(
            f"The HTML report needs {error.name}, "
            "from the `html` extra: `pip install 'jinja2>=3.1' 'plotly>=6'`."
        ) from error
    return render_page(ranking)


FORMATS: dict[str, Callable[[Ranking, int | None], str]] = {
    "csv": _csv,
    "json": _json,
    "md": ranking_markdown,
    "html": _html,
}
