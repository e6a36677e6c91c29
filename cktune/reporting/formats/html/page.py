"""Fills the page's template. The summary is plain HTML; the scripts draw the rest from embedded data."""

from itertools import groupby

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from plotly.offline import get_plotlyjs

from cktune.core.records import CPU_CAVEAT
from cktune.core.version import __version__
from cktune.reporting import labels, providers
from cktune.reporting.formats import columns
from cktune.reporting.formats.html.data import page_data
from cktune.reporting.formats.html.sections import describe_sections, setting_of
from cktune.reporting.formats.html.terms import REMARKS, TERMS
from cktune.reporting.formats.model_table import model_table
from cktune.reporting.group import RankingGroup, section_of
from cktune.reporting.model_summary import ModelSummary
from cktune.reporting.ranking import Ranking


def render_page(ranking: Ranking) -> str:
    environment = Environment(
        loader=PackageLoader(__package__, "assets"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters["remark"] = REMARKS.get
    alike = groupby(ranking.groups, key=section_of)
    sections = describe_sections([sorted(groups, key=_order) for _, groups in alike])
    return environment.get_template("page.html").render(
        sections=sections,
        models=[(summary, model_table(summary), _setting(summary)) for summary in ranking.models],
        notes=ranking.notes,
        data=page_data(sections),
        plotly=Markup(get_plotlyjs()),
        labels=labels,
        columns=columns,
        verdict=providers.verdict,
        terms=TERMS,
        version=__version__,
        cpu_caveat=CPU_CAVEAT,
    )


def _setting(summary: ModelSummary) -> str:
    winners = (row for time in summary.shown for each in time.operators for row in each.winners)
    return setting_of(summary.device, [row.study for row in winners])


def _order(group: RankingGroup) -> tuple[str, list[int]]:
    """Keeps a model's sizes together, as the terminal's overview does."""
    return str(labels.variant_of(group.study)), labels.shape_order(labels.size_of(group.study))
