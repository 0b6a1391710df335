"""The report of many fits, for a terminal."""

import numpy as np

from gramfit.base import labels
from gramfit.base.terminal import columns, printable
from gramfit.display.report.rounding import share, significant
from gramfit.estimators.covariance import CLASSICAL
from gramfit.estimators.stack import Stack, Status

_MOST_ROWS, _END_ROWS, _MOST_TERMS = 20, 5, 6


def stack_as_text(stack: Stack) -> str:
    design, estimator, by = stack.problem.model.design, stack.estimator, stack.labels.by
    counts = np.bincount(stack.arrays.status.ravel())
    statuses = ", ".join(f"{n:,} {Status(at).text}" for at, n in enumerate(counts) if n)
    title = design.text + (f", by {', '.join(by)}" if by else "")
    lines = [printable(title), "", *columns(_table(stack)), ""]
    lines.append(f"Fits       {stack.arrays.n.size:,}: {statuses}")
    lines.append(
        f"Rows       {stack.arrays.n[:, 0].sum():,} used, {stack.problem.sums.dropped:,} dropped"
    )
    if estimator.penalty is not None:
        lines.append(f"Penalty    {estimator.penalty}")
    elif estimator.covariance != CLASSICAL:
        lines.append(f"Errors     {printable(estimator.se_kind(design))}")
    if not np.isnan(stack.arrays.digits).all():
        lines.append(f"Digits     {int(np.nanmin(stack.arrays.digits))} or more correct")
    return "\n".join(lines)


def _table(stack: Stack) -> list[list[str]]:
    """The headings, then the coefficients of the first and last fits."""
    count, names = stack.arrays.n.size, stack.names[:_MOST_TERMS]
    more = [f"{len(stack.names) - len(names):,} more"] * (names != stack.names)
    every = count <= _MOST_ROWS
    shown = [*range(count)] if every else [*range(_END_ROWS), *range(count - _END_ROWS, count)]
    rows = [[", ".join(stack.labels.headings), *names, *more, "n", "R-squared", "status"]]
    for number, label in zip(shown, stack.labels.at(shown), strict=True):
        at = divmod(number, len(stack.labels.responses))
        known = int(np.fmax(1, np.fmin(6, stack.arrays.digits[at])))
        name = ", ".join(map(labels.name, label if isinstance(label, tuple) else [label]))
        coef = [significant(value, known) for value in stack.arrays.coef[at][: len(names)]]
        rest = (
            f"{stack.arrays.n[at]:,}",
            share(stack.arrays.r2[at]),
            Status(stack.arrays.status[at]).text,
        )
        rows.append([name, *coef, *["..."] * len(more), *rest])
    if not every:
        gap = f"... {count - len(shown):,} more"
        rows.insert(_END_ROWS + 1, [gap] + [""] * (len(rows[0]) - 1))
    return rows
