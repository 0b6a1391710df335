"""The report for a notebook."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape

from gramfit.base.terminal import printable
from gramfit.display.report import summary
from gramfit.display.report.outliers import outliers_of
from gramfit.estimators.estimates import Estimates

_LEFT = ' style="text-align: left"'


def as_html(estimates: Estimates) -> str:
    said = [*summary.facts(estimates).items(), *(("Note", note) for note in estimates.notes)]
    if outliers := outliers_of(estimates):
        option = f" {outliers.advice} where={outliers.where!r}" if outliers.where else ""
        said.append(("Note", outliers.sentence + option))
    facts = (f"<tr>{_tag('th', a, _LEFT)}{_tag('td', b, _LEFT)}</tr>" for a, b in said)
    return "\n".join(
        [
            # These classes stop a notebook from typesetting a name with dollar signs as TeX.
            '<div class="tex2jax_ignore mathjax_ignore">',
            f"<p>{_tag('code', summary.title(estimates))}</p>",
            *map(_table, summary.tables(estimates, every_term=False)),
            "<table>",
            *facts,
            "</table></div>",
        ]
    )


def _table(rows: list[list[str]]) -> str:
    head = f"<table><thead>{_row('th', rows[0])}</thead><tbody>"
    return "\n".join([head, *(_row("td", row) for row in rows[1:]), "</tbody></table>"])


def _row(tag: str, cells: Sequence[str]) -> str:
    return f"<tr>{_tag('th', cells[0], _LEFT)}{''.join(_tag(tag, c) for c in cells[1:])}</tr>"


def _tag(tag: str, text: str, attributes: str = "") -> str:
    return f"<{tag}{attributes}>{escape(printable(text))}</{tag}>"
