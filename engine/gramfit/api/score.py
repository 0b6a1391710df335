"""`Score`: how well a fit predicts some rows."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from gramfit.base.terminal import columns
from gramfit.display.report import plain
from gramfit.display.report.many import label_names
from gramfit.display.report.rounding import share, significant
from gramfit.display.report.text import labelled
from gramfit.errors import DataError
from gramfit.predict import PredictionCounts
from gramfit.predict.scoring import ErrorSums

_MOST_GROUPS_SHOWN = 20


NOT_FOR_SCORES = {
    "unseen": "A score always leaves out and counts the rows with unseen levels. Leave out unseen=."
}


@dataclass(frozen=True, slots=True, repr=False)
class Score:
    """A fit's errors on some rows, under its weights. With a family they are errors of the mean.

    Attributes
    ----------
    n, weight_sum
        The rows that were scored, and the sum of their weights.
    rmse, mae : float
        The root mean squared error, and the mean absolute error.
    r2 : float
        R² about these rows' own mean. It is negative if that mean would predict them better.
    deviance : float
        With a family, the sum over the rows. Otherwise NaN.
    counts : PredictionCounts
        How many rows were left out, and why.
    groups : mapping
        From `Fits`, the `Score` of each label that has rows here.

    Examples
    --------
    >>> score = line.score({"x": [4, 5, None], "y": [10.5, 10.7, 9]})
    >>> score.n, round(score.mae, 9), score.counts.missing
    (2, 1.0, 1)
    """

    n: int
    rmse: float
    mae: float
    r2: float
    deviance: float
    weight_sum: float
    counts: PredictionCounts
    groups: Mapping[Any, Score] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        """The figures as plain values, ready for JSON, with None for NaN.

        Examples
        --------
        >>> score.to_dict()["left_out"]
        {'missing': 1}
        """
        names = "n", "rmse", "mae", "r2", "deviance", "weight_sum"
        values = {name: plain(getattr(self, name)) for name in names}
        values["left_out"] = self.counts.causes
        groups = [{"label": plain(label)} | each.to_dict() for label, each in self.groups.items()]
        return values | {"groups": groups} if groups else values

    def __repr__(self) -> str:
        figures = self._figures()
        lines = [f"{name:<11}{text}" for name, text in figures.items()]
        lines[0] += " scored" + f"; left out {self.counts.reasons}" * bool(self.counts.causes)
        if self.counts.unseen:
            lines.insert(1, labelled("Unseen", self.counts.unseen_text))
        rows, shown = [["Group", *figures]], list(self.groups)[:_MOST_GROUPS_SHOWN]
        for label, name in zip(shown, label_names(shown), strict=True):
            rows.append([name, *self.groups[label]._figures().values()])
        if (more := len(self.groups) - _MOST_GROUPS_SHOWN) > 0:
            rows.append([f"... {more:,} more", *[""] * len(figures)])
        return "\n".join([*columns(rows), "", *lines] if self.groups else lines)

    def _figures(self) -> dict[str, str]:
        return {
            "Rows": f"{self.n:,}",
            "RMSE": significant(self.rmse, 6),
            "MAE": significant(self.mae, 6),
            "R-squared": share(self.r2),
            **({} if math.isnan(self.deviance) else {"Deviance": significant(self.deviance, 8)}),
        }


def score_of(
    sums: ErrorSums, *, has_family: bool = False, groups: Mapping[Any, ErrorSums] | None = None
) -> Score:
    """Refuses if no row could be scored, though a group may have none."""
    counts = sums.counts
    if not counts.predicted:
        cause = f"They were left out: {counts.reasons}." if counts.rows else "The source is empty."
        remedy = "Give rows that have the response and every term."
        if counts.unseen:
            remedy = f"Fit on data that has those levels: {counts.unseen_text}."
        elif counts.filtered:
            remedy = 'To score the rows that fail the filter too, give filtered="predict".'
        raise DataError(f"There are no rows to score. {cause} {remedy}")
    own = {label: _score(each, has_family, {}) for label, each in (groups or {}).items()}
    return _score(sums, has_family, own)


def _score(sums: ErrorSums, has_family: bool, groups: Mapping[Any, Score]) -> Score:
    weight = sums.weight or math.nan
    rmse, mae = math.sqrt(sums.squared_errors / weight), sums.absolute_errors / weight
    r2 = 1 - sums.squared_errors / (sums.total_squares or math.nan)
    deviance = sums.deviance if has_family else math.nan
    return Score(sums.counts.predicted, rmse, mae, r2, deviance, sums.weight, sums.counts, groups)
