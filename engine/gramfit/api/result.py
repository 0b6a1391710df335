"""`Fit`: the public view of one set of `Estimates`."""

from __future__ import annotations

from collections.abc import Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal, overload

import pyarrow as pa

from gramfit import model_file
from gramfit.api.hypotheses import FitHypotheses
from gramfit.api.keywords import (
    Csv,
    Filtered,
    Interval,
    Scale,
    Unseen,
    refusing_keywords,
    refusing_table_keywords,
)
from gramfit.api.score import NOT_FOR_SCORES, Score, score_of
from gramfit.api.tables import FitTables
from gramfit.base.phrases import matching_name
from gramfit.design import Design
from gramfit.display import plots, report
from gramfit.display.plots import PlotKind
from gramfit.errors import FormulaError
from gramfit.formula import suggest
from gramfit.inference import effects, spectrum
from gramfit.inference.test_results import UnknownTermError
from gramfit.parallel import Runner
from gramfit.predict import NewRows, Prediction, PredictionCounts, PredictionOptions
from gramfit.predict.scoring import error_sums
from gramfit_kernels.arrays import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_IN_DICT = (
    *("formula", "response", "names", "coef", "se", "t", "p", "cov", "n", "dropped", "missing"),
    "singletons",
    *("aliased", "weight_sum", "df_resid", "df_inference", "rss", "sigma", "r2", "r2_within"),
    *("digits", "orthogonal", "se_kind", "lags", "penalty", "r2_adj", "n_clusters"),
)
_OF_FAMILIES = (
    *("family", "link", "deviance", "null_deviance", "loglik", "aic", "iterations", "separated"),
)


def check_one_fit(design: Design) -> None:
    if len(design.responses) > 1:
        raise FormulaError(
            "The formula has several responses. Use fit_many or solve_many, or write their sum as "
            "I(a + b)."
        )


def no_attribute_error(owner: object, name: str, one_fit: str) -> AttributeError:
    """For what holds several fits. `one_fit` is the code that takes one of them out."""
    hint = f" Ask one of its fits, as in {one_fit}.{name}." * hasattr(Fit, name)
    return AttributeError(f"{type(owner).__name__} has no attribute {name!r}.{hint}")


class Fit(FitTables, FitHypotheses):
    """A fitted model. Print it for a report.

    Arrays follow `names`, and hold NaN for a column that was dropped as collinear.

    Examples
    --------
    The examples of the methods use these `rows` and this `line`.

    >>> rows = {"x": [0, 1, 2, 3], "y": [1, 3, 4, 8]}
    >>> line = gramfit.fit("y ~ x", rows)
    >>> line["x"], line.rss
    (2.2, 1.8)
    """

    @property
    def first_stage(self) -> dict[str, Fit]:
        """Each endogenous column's fit to the instruments and exogenous terms. Empty with none."""
        return {each.response_name: Fit(each) for each in self._estimates.first_stage}

    def __getitem__(self, name: str) -> float:
        if (name := matching_name(str(name), self.names)) not in self.names:
            nearest = suggest(name, self.names)
            hint = f"Did you mean {nearest!r}?" if nearest else "See `names` for those it has."
            raise UnknownTermError(f"The fit has no coefficient {name!r}. {hint}")
        return float(self._estimates.coef[self.names.index(name)])

    def conf_int(self, level: float = 0.95) -> Floats:
        """Each coefficient's lower and upper limit, shaped (k, 2), at a `level` from 0.5 to 1.

        Examples
        --------
        >>> line.conf_int()[1].round(2)
        array([0.37, 4.03])
        """
        return self._estimates.conf_int(level)

    def to_dict(self) -> dict[str, Any]:
        """The fit as plain values, ready for JSON, with None for NaN.

        Examples
        --------
        >>> line.to_dict()["coef"]
        [0.7, 2.2]
        """
        names = _IN_DICT + _OF_FAMILIES * bool(self.family)
        names += ("chi2", "chi2_p") * (self.chi2 >= 0) + ("edf", "sp") * bool(self.edf)
        values = {name: report.plain(getattr(self, name)) for name in names}
        return values | report.derived_values(self._estimates)

    @overload
    def predict(
        self, source: object, *, return_counts: Literal[False] = ..., unseen: Unseen = ...,
        scale: Scale = ..., derivative: str | None = ..., terms: str | Sequence[str] | None = ...,
        filtered: Filtered = ..., threads: int | None = ..., progress: bool | None = ...,
        filesystem: object = ..., csv: Csv | None = ...,
    ) -> Floats: ...  # fmt: skip
    @overload
    def predict(
        self, source: object, *, return_counts: Literal[True], unseen: Unseen = ...,
        scale: Scale = ..., derivative: str | None = ..., terms: str | Sequence[str] | None = ...,
        filtered: Filtered = ..., threads: int | None = ..., progress: bool | None = ...,
        filesystem: object = ..., csv: Csv | None = ...,
    ) -> tuple[Floats, PredictionCounts]: ...  # fmt: skip
    @refusing_table_keywords(
        "predict gives a single array, which has no place for {}=. Use predict_table or predict_to."
    )
    def predict(
        self,
        source: object,
        *,
        scale: Scale = "response",
        derivative: str | None = None,
        terms: str | Sequence[str] | None = None,
        return_counts: bool = False,
        unseen: Unseen = "error",
        filtered: Filtered = "nan",
        threads: int | None = None,
        progress: bool | None = None,
        filesystem: object = None,
        csv: Csv | None = None,
    ) -> Floats | tuple[Floats, PredictionCounts]:
        """One value for each input row, in order; NaN where there is none.

        Parameters
        ----------
        source, threads, progress, filesystem, csv
            As in `gramfit.fit`. Arrays broadcast together, and give the result their shape.
        scale : {"response", "link"}
            With a `family`, whether to give the mean or the linear predictor.
        derivative : str, optional
            A column, to give the prediction's derivative by it; per second for a time.
        terms : str or sequence of str, optional
            Terms of the formula, to predict from those and the intercept alone.
        return_counts : bool
            Whether to return too how many rows got NaN, and why.
        unseen : {"error", "nan"}
            For a row with a level that the fit never saw, or that it cannot estimate.
        filtered : {"nan", "predict"}
            For a row that fails the fit's `where`.

        Examples
        --------
        >>> line.predict({"x": [10, None]})
        array([22.7,  nan])
        >>> line.predict({"x": [10]}, derivative="x")
        array([2.2])
        """
        rows = NewRows(source, filesystem, csv, Runner(threads, None, progress))
        options = PredictionOptions(unseen, filtered, scale, derivative=derivative, terms=terms)
        prediction = Prediction(self._estimates, rows, options)
        values = prediction.array()
        return (values, prediction.counts) if return_counts else values

    def predict_table(
        self,
        source: object,
        *,
        scale: Scale = "response",
        derivative: str | None = None,
        terms: str | Sequence[str] | None = None,
        keep: str | Sequence[str] | None = (),
        residuals: bool = False,
        interval: Interval | None = None,
        level: float = 0.95,
        return_counts: bool = False,
        unseen: Unseen = "error",
        filtered: Filtered = "nan",
        threads: int | None = None,
        progress: bool | None = None,
        filesystem: object = None,
        csv: Csv | None = None,
    ) -> pa.Table | tuple[pa.Table, PredictionCounts]:
        """Predictions as an Arrow table, with null where `predict` gives NaN.

        Parameters
        ----------
        keep : str or sequence of str
            Columns of the source to copy, ahead of `prediction`.
        residuals : bool
            Whether to add `residual`, for which the rows need the response.
        interval : {"confidence", "prediction"}, optional
            Adds `low` and `high`, for the mean response or for a new observation.
        level : float
            Of the interval. The other parameters are those of `predict`.

        Examples
        --------
        >>> line.predict_table(rows, keep="x", interval="confidence").column_names
        ['x', 'prediction', 'low', 'high']
        """
        rows = NewRows(source, filesystem, csv, Runner(threads, None, progress))
        options = PredictionOptions(
            unseen, filtered, scale, keep, residuals, interval, level, derivative, terms
        )
        prediction = Prediction(self._estimates, rows, options)
        table = prediction.table()
        return (table, prediction.counts) if return_counts else table

    def predict_to(
        self,
        source: object,
        path: str | PathLike[str],
        *,
        scale: Scale = "response",
        derivative: str | None = None,
        terms: str | Sequence[str] | None = None,
        keep: str | Sequence[str] | None = (),
        residuals: bool = False,
        interval: Interval | None = None,
        level: float = 0.95,
        unseen: Unseen = "error",
        filtered: Filtered = "nan",
        threads: int | None = None,
        progress: bool | None = None,
        filesystem: object = None,
        csv: Csv | None = None,
    ) -> PredictionCounts:
        """Stream what `predict_table` gives to a Parquet file, which appears whole or not at all.

        Examples
        --------
        >>> line.predict_to(rows, "fitted.parquet", residuals=True)
        Predicted 4 rows to fitted.parquet.
        """
        rows = NewRows(source, filesystem, csv, Runner(threads, None, progress))
        options = PredictionOptions(
            unseen, filtered, scale, keep, residuals, interval, level, derivative, terms
        )
        return Prediction(self._estimates, rows, options).write(path)

    @refusing_keywords(NOT_FOR_SCORES)
    def score(
        self,
        source: object,
        *,
        filtered: Filtered = "nan",
        threads: int | None = None,
        executor: object = None,
        progress: bool | None = None,
        filesystem: object = None,
        csv: Csv | None = None,
    ) -> Score:
        """How well the fit predicts these rows, under its weights, from one pass.

        A row that lacks a prediction, the response or a weight is left out, and counted.

        Parameters
        ----------
        source, threads, executor, progress, filesystem, csv
            As in `gramfit.fit`.
        filtered : {"nan", "predict"}
            Whether a row that fails the fit's `where` is left out, or scored.

        Examples
        --------
        >>> round(line.score(rows).mae, 9)
        0.55
        """
        rows = NewRows(source, filesystem, csv, Runner(threads, executor, progress))
        applies_filter = PredictionOptions(filtered=filtered).applies_filter
        sums = error_sums(self._estimates, rows, filtered=applies_filter)
        return score_of(sums, has_family=bool(self.family))

    def save_model(self, path: str | PathLike[str]) -> None:
        """Write the whole fit, atomically, for `gramfit.load_model`. The file holds no code.

        Examples
        --------
        >>> line.save_model("line.model")
        """
        model_file.save(self._estimates, path)

    def plot(
        self,
        kind: PlotKind | None = None,
        source: object = None,
        *,
        x: str | Sequence[str] | None = None,
        aspect: Literal["equal", "auto"] | None = None,
        path: str | PathLike[str] | None = None,
        ax: Axes | None = None,
        threads: int | None = None,
        progress: bool | None = None,
        filesystem: object = None,
        csv: Csv | None = None,
    ) -> Figure:
        """Draw the fit with matplotlib.

        Parameters
        ----------
        kind : {"coefficients", "event", "fit", "qq", "residuals", "smooths", "spectrum"}, optional
            By default, the one that tells most about the model. "event" is an event study, and
            "qq" a normal quantile plot of the residuals.
        source, threads, progress, filesystem, csv
            As in `gramfit.fit`. The kinds "fit", "qq" and "residuals" need rows.
        x : str or sequence of str, optional
            The column to draw along, or two for a surface or a map of residuals. For an event
            study, the column of periods, and then any that its term must also use.
        aspect : {"equal", "auto"}, optional
            Whether a map's axes share one scale. By default they do if both hold plain numbers
            whose ranges are within a factor of 3.
        path : path, optional
            A picture file to save to.
        ax : matplotlib.axes.Axes, optional
            Where to draw, in place of a new figure.

        Examples
        --------
        >>> figure = line.plot("residuals", rows, path="residuals.svg")
        """
        rows = NewRows(source, filesystem, csv, Runner(threads, None, progress))
        return plots.plot(self._estimates, kind, x, ax, path, rows, aspect)

    def effects(self) -> pa.Table:
        """One row for each level of each fixed effect: `factor`, `level`, `effect` and `n`.

        `component` numbers the connected sets of the two largest factors. The levels follow in
        their own types, in a column for each key. A slope has rows of its own, and a `centre`.

        Examples
        --------
        >>> panel = gramfit.fit("y ~ x | firm", rows | {"firm": ["a", "a", "b", "b"]})
        >>> panel.effects()["effect"].to_pylist()
        [0.5, -1.5]
        """
        return effects.effects_table(self._estimates.solution, self._estimates.response)

    def harmonics(self) -> spectrum.Harmonics:
        """One row for each harmonic, as amplitude·cos(2π·frequency·(x − origin) − phase).

        Examples
        --------
        >>> wave = gramfit.fit("y ~ fourier(x, 1, period=4)", rows | {"y": [3, 4, -3, -4]})
        >>> wave.harmonics()["amplitude"].to_pylist()
        [5.0]
        """
        return spectrum.harmonics(self._estimates)

    def __repr__(self) -> str:
        return report.as_text(self._estimates)

    def _repr_html_(self) -> str:
        return report.as_html(self._estimates)
