"""The report for a terminal. Its own words are ASCII, so that any encoding can show them."""

from __future__ import annotations

import shlex
import textwrap

from gramfit.base.terminal import columns, printable
from gramfit.display.report import summary
from gramfit.display.report.outliers import outliers_of
from gramfit.display.report.rounding import points_aligned
from gramfit.estimators.estimates import Estimates

_WIDTH, _LABEL_WIDTH = 100, 11


def as_text(estimates: Estimates, *, every_term: bool = False, for_shell: bool = False) -> str:
    """`for_shell` spells a suggested filter as the command line takes it."""
    lines = [printable(summary.title(estimates)), ""]
    for headings, *rows in summary.tables(estimates, every_term):
        names, *numbers = zip(*rows, strict=True)
        aligned = zip(names, *map(points_aligned, numbers), strict=True)
        lines += [*columns([headings, *aligned]), ""]
    lines += [labelled(label, text) for label, text in summary.facts(estimates).items()]
    lines += [labelled("Note", note) for note in estimates.notes]
    if outliers := outliers_of(estimates):
        lines.append(labelled("Note", f"{outliers.sentence} {outliers.advice}"))
        if where := outliers.where:  # Never wrapped, so that it pastes.
            option = f"--where {shlex.quote(where)}" if for_shell else f"where={where!r}"
            lines.append(" " * _LABEL_WIDTH + printable(option))
    return "\n".join(lines)


def labelled(label: str, text: str) -> str:
    return textwrap.fill(
        printable(text),
        _WIDTH,
        initial_indent=label.ljust(_LABEL_WIDTH),
        subsequent_indent=" " * _LABEL_WIDTH,
        break_long_words=False,
        break_on_hyphens=False,
    )
