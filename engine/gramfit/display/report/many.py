"""The report of many fits, for a terminal."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from gramfit.base import labels
from gramfit.base.phrases import short_formula, shortened
from gramfit.base.terminal import columns, printable
from gramfit.display.report.outliers import outliers_in
from gramfit.display.report.rounding import points_aligned, share, significant
from gramfit.display.report.summary import ERROR_FIGURES
from gramfit.display.report.text import labelled
from gramfit.estimators.stack import Stack, Status

_MOST_ROWS, _END_ROWS, _MOST_TERMS = 20, 5, 6
_FIGURES, _TERMS_WIDTH = 6, 100


def stack_as_text(stack: Stack) -> str:
    design, estimator, by = stack.problem.model.design, stack.estimator, stack.labels.by
    counts = np.bincount(stack.arrays.status.ravel())
    statuses = ", ".join(f"{n:,} {Status(at).text}" for at, n in enumerate(counts) if n)
    title = short_formula(design.text) + (f", by {', '.join(by)}" if by else "")
    facts = {
        "Fits": f"{stack.arrays.n.size:,}: {statuses}",
        "Rows": f"{stack.arrays.n[:, 0].sum():,} used, {stack.problem.sums.dropped:,} dropped",
    }
    if estimator.penalty is None:
        facts["Errors"] = f"{estimator.se_kind(design)}, in parentheses"
    else:
        facts["Penalty"] = str(estimator.penalty)
    if not np.isnan(stack.arrays.digits).all():
        facts["Digits"] = f"{int(np.nanmin(stack.arrays.digits))} or more correct"
    lines = [printable(title), "", *columns(_table(stack)), ""]
    lines += [labelled(label, text) for label, text in facts.items()]
    return "\n".join(lines + [labelled("Note", note) for note in notes_of_stack(stack)])


def notes_of_stack(stack: Stack) -> tuple[str, ...]:
    sums, formula = stack.problem.sums, stack.problem.model.design.formula
    notes = tuple(_failures(stack))
    outliers = outliers_in(sums.shared or sums, formula.terms, formula.responses)
    if not outliers or stack.arrays.n[:, 0].sum() != sums.n:
        return notes
    # No filter is offered, since it might remove the whole of a small group that lies apart.
    return (*notes, outliers.sentence + " All groups are pooled for this." * bool(stack.labels.by))


def _table(stack: Stack) -> list[list[str]]:
    """The headings, then the coefficients and errors of the first and last fits."""
    arrays, count = stack.arrays, stack.arrays.n.size
    every = count <= _MOST_ROWS
    shown = [*range(count)] if every else [*range(_END_ROWS), *range(count - _END_ROWS, count)]
    at = np.divmod(shown, len(stack.labels.responses))
    known = np.fmax(1, np.fmin(_FIGURES, arrays.digits[at])).astype(int).tolist()
    terms, width = [], 0
    for place, name in enumerate(shortened(stack.names[:_MOST_TERMS])):
        coef = points_aligned([*map(significant, arrays.coef[at][:, place], known)])
        errors = [*map(_error, arrays.se[at][:, place], known)]
        longest = max(map(len, errors))
        column = [name, *(a + b.ljust(longest) for a, b in zip(coef, errors, strict=True))]
        width += max(map(len, column))
        if place > 1 and width > _TERMS_WIDTH:
            break
        terms.append(column)
    if left := len(stack.names) - len(terms):
        terms.append([f"{left:,} more", *["..."] * len(shown)])
    table = [
        [", ".join(stack.labels.headings), *label_names(stack.labels.at(shown))],
        *terms,
        ["n", *(f"{n:,}" for n in arrays.n[at])],
        ["R-squared", *map(share, arrays.r2[at])],
        ["status", *(Status(status).text for status in arrays.status[at])],
    ]
    rows = [list(row) for row in zip(*table, strict=True)]
    if not every:
        rows.insert(_END_ROWS + 1, [f"... {count - len(shown):,} more"] + [""] * (len(table) - 1))
    return rows


def _error(se: float, known: int) -> str:
    return f" ({significant(se, min(known, ERROR_FIGURES))})" if se >= 0 else ""


def _failures(stack: Stack) -> Iterator[str]:
    """For each status that allows no numbers, the reason that its first fit gives."""
    statuses = stack.arrays.status.ravel()
    for status in np.unique(statuses[statuses >= Status.FAILED]):
        first, *others = np.flatnonzero(statuses == status).tolist()
        notes = stack.member(divmod(first, len(stack.labels.responses))).notes
        among = f" (the first of {len(others) + 1:,})" * bool(others)
        (name,) = label_names(stack.labels.at([first]))
        yield f"No fit for {name}{among}. {' '.join(notes)}"


def label_names(of_fits: Iterable[Any]) -> list[str]:
    """The labels of some fits, as a table shows them."""
    return shortened(
        ", ".join(map(labels.name, label if isinstance(label, tuple) else [label]))
        for label in of_fits
    )
