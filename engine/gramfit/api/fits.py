"""`Fits`: the public view of a `Stack`, as a mapping from label to `Fit`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal, NoReturn, overload

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gramfit import model_file
from gramfit.api.keywords import Csv, Filtered, Unseen, refusing_keywords, refusing_table_keywords
from gramfit.api.result import Fit, no_attribute_error
from gramfit.api.score import NOT_FOR_SCORES, Score, score_of
from gramfit.api.tables import to_pandas
from gramfit.base.buffers import from_numpy, from_strings
from gramfit.base.caching import cached_property
from gramfit.display import report
from gramfit.display.report.values import row_options
from gramfit.errors import FormulaError, GramfitError
from gramfit.estimators.covariance import StudentT, chi_squared_p
from gramfit.estimators.stack import Stack, Status
from gramfit.parallel import Runner
from gramfit.predict import NewRows, Prediction, PredictionOptions
from gramfit.predict.by_group import GroupPrediction
from gramfit.predict.counts import PredictionCounts
from gramfit.predict.scoring import ErrorSums, error_sums, error_sums_by_group
from gramfit_kernels.arrays import Floats, Integers

if TYPE_CHECKING:
    from pandas import DataFrame

_STATUS_TEXTS = [status.text for status in Status]
_BY_TERM, _BY_FIT = ("coef", "se", "t", "p"), ("n", "df_resid", "sigma", "r2", "digits")


class UnknownLabelError(GramfitError, KeyError):
    """A label that no fit has."""

    __str__ = Exception.__str__


class Fits(Mapping[Any, Fit]):
    """A mapping from the label of a group or a response to its `Fit`.

    Its attributes are those of `Fit`, as read-only arrays with a row for each of `labels`. They
    hold NaN where a fit has no such number, and `status` says why. `dropped` and `missing` count
    the rows of all the groups together.

    Examples
    --------
    The examples of the methods use these `lines`.

    >>> shops = {"g": ["a", "a", "b", "b"], "x": [0, 1, 0, 1], "y": [1, 3, 5, 4]}
    >>> lines = gramfit.fit_many("y ~ x", shops, by="g")
    >>> lines.labels, lines.coef[:, 1]
    (('a', 'b'), array([ 2., -1.]))
    """

    __eq__, __hash__ = object.__eq__, object.__hash__  # A mapping's own would make every Fit.

    def __init__(self, stack: Stack) -> None:
        self._stack, self._labels = stack, stack.labels
        design, sums = stack.problem.model.design, stack.problem.sums
        self.formula, self.names = design.text, stack.names
        self.se_kind, self.penalty = stack.estimator.se_kind(design), stack.estimator.penalty
        self.by, self.responses = stack.labels.by, stack.labels.responses
        self.dropped, self.missing = sums.dropped, dict(+sums.missing)
        self.coef: Floats = _by_fit(stack.arrays.coef)
        self.se: Floats = _by_fit(stack.arrays.se)
        self.n: Integers = _by_fit(stack.arrays.n)
        self.df_resid: Floats = _by_fit(stack.arrays.df_resid)
        self.df_inference: Floats = _by_fit(stack.arrays.df_inference)
        self.rss: Floats = _by_fit(stack.arrays.rss)
        self.r2: Floats = _by_fit(stack.arrays.r2)
        self.digits: Floats = _by_fit(stack.arrays.digits)

    @cached_property
    def labels(self) -> tuple[Any, ...]:
        """In sorted order of group, and within a group in the formula's order of responses."""
        return tuple(self._labels.at(np.arange(len(self))))

    @cached_property
    def status(self) -> NDArray[np.object_]:
        """For each fit, "ok" or what is wrong with it."""
        return _by_fit(np.array(_STATUS_TEXTS, object)[self._stack.arrays.status])

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """Sentences on the fits that failed, and on far-out values. Each fit has its own too."""
        return report.notes_of_stack(self._stack)

    @property
    def _scaled_rss(self) -> Floats:
        return np.array(self.rss * _by_fit(self._stack.arrays.rss_scale))

    @cached_property
    def sigma(self) -> Floats:
        """Each fit's residual standard deviation; 1 with absolute weights."""
        variance = self._scaled_rss / np.where(self.df_resid > 0, self.df_resid, np.nan)
        return _read_only(np.sqrt(np.where(self.chi2 >= 0, 1.0, variance)))

    @cached_property
    def chi2(self) -> Floats:
        """With absolute weights, each fit's χ² on `df_resid` degrees of freedom; else NaN."""
        is_known = self._stack.problem.model.design.options.has_known_variance
        return _read_only(np.where(is_known, self._scaled_rss, np.nan))

    @cached_property
    def chi2_p(self) -> Floats:
        """The chance of so large a `chi2`, if the model and the stated errors are right."""
        return _read_only(chi_squared_p(self.chi2, self.df_resid))

    @cached_property
    def t(self) -> Floats:
        """Each coefficient over its standard error."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return _read_only(self.coef / self.se)

    @cached_property
    def p(self) -> Floats:
        """Two-sided p-values, from Student's t."""
        return _read_only(StudentT(self.df_inference[:, None]).p_values(self.t))

    def __len__(self) -> int:
        return len(self.n)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.labels)

    def __contains__(self, label: object) -> bool:
        return self._labels.find(label) >= 0

    def __getitem__(self, label: object) -> Fit:
        if (number := self._labels.find(label)) < 0:
            raise UnknownLabelError(
                f"There is no fit for {label!r}. The labels are values of "
                f"{', '.join(self._labels.headings)} that have usable rows, such as "
                f"{self._labels.at([0])[0]!r}."
            )
        return Fit(self._stack.member(divmod(number, len(self.responses))))

    @overload
    def predict(
        self, source: object, *, response: str | None = ..., return_counts: Literal[False] = ...,
        unseen: Unseen = ..., filtered: Filtered = ..., threads: int | None = ...,
        progress: bool | None = ..., filesystem: object = ..., csv: Csv | None = ...,
    ) -> Floats: ...  # fmt: skip
    @overload
    def predict(
        self, source: object, *, response: str | None = ..., return_counts: Literal[True],
        unseen: Unseen = ..., filtered: Filtered = ..., threads: int | None = ...,
        progress: bool | None = ..., filesystem: object = ..., csv: Csv | None = ...,
    ) -> tuple[Floats, PredictionCounts]: ...  # fmt: skip
    @refusing_table_keywords(
        "Predictions by group have no place for {}=. Ask one group's fit, as in "
        "fits[label].predict_table(...)."
    )
    def predict(
        self,
        source: object,
        *,
        response: str | None = None,
        return_counts: bool = False,
        unseen: Unseen = "error",
        filtered: Filtered = "nan",
        threads: int | None = None,
        progress: bool | None = None,
        filesystem: object = None,
        csv: Csv | None = None,
    ) -> Floats | tuple[Floats, PredictionCounts]:
        """One value for each input row, from the fit of its own group; NaN where there is none.

        Parameters
        ----------
        response : str, optional
            Chooses among several. The other parameters are those of `Fit.predict`.

        Examples
        --------
        >>> lines.predict({"g": ["b", "a"], "x": 2})
        array([3., 5.])
        """
        rows = NewRows(source, filesystem, csv, Runner(threads, None, progress))
        prediction = self._prediction(response, rows, PredictionOptions(unseen, filtered))
        values = prediction.array()
        return (values, prediction.counts) if return_counts else values

    def predict_to(
        self,
        source: object,
        path: str | PathLike[str],
        *,
        response: str | None = None,
        keep: str | Sequence[str] | None = (),
        residuals: bool = False,
        unseen: Unseen = "error",
        filtered: Filtered = "nan",
        threads: int | None = None,
        progress: bool | None = None,
        filesystem: object = None,
        csv: Csv | None = None,
    ) -> PredictionCounts:
        """Stream what `predict` gives to a Parquet file, as `Fit.predict_to` does.

        Examples
        --------
        >>> lines.predict_to(shops, "by_shop.parquet", keep="g")
        Predicted 4 rows to by_shop.parquet.
        """
        rows = NewRows(source, filesystem, csv, Runner(threads, None, progress))
        options = PredictionOptions(unseen, filtered, keep=keep, residuals=residuals)
        return self._prediction(response, rows, options).write(path)

    @refusing_keywords(NOT_FOR_SCORES)
    def score(
        self,
        source: object,
        *,
        response: str | None = None,
        filtered: Filtered = "nan",
        threads: int | None = None,
        executor: object = None,
        progress: bool | None = None,
        filesystem: object = None,
        csv: Csv | None = None,
    ) -> Score:
        """How well each row is predicted by its own group's fit: over all, and in `groups`.

        Parameters
        ----------
        response : str, optional
            Chooses among several. The other parameters are those of `Fit.score`.

        Examples
        --------
        >>> score = lines.score({"g": ["a", "b"], "x": [2, 2], "y": [6, 0]})
        >>> score.mae, score.groups["b"].mae
        (2.0, 3.0)
        """
        rows = NewRows(source, filesystem, csv, Runner(threads, executor, progress))
        at, applies = self._place_of(response), PredictionOptions(filtered=filtered).applies_filter
        if self._labels.partition is None:
            return score_of(error_sums(self._stack.member((0, at)), rows, filtered=applies))
        found = error_sums_by_group(self._stack, at, rows, filtered=applies)
        groups = sorted(found.keys() - {-1})
        labels = self._labels.at(np.array(groups, np.int64) * len(self.responses) + at)
        by_label = {label: found[group] for label, group in zip(labels, groups, strict=True)}
        return score_of(reduce(ErrorSums.merge, found.values(), ErrorSums()), groups=by_label)

    def save_model(self, path: str | PathLike[str]) -> None:
        """Write all the fits, as `Fit.save_model` does one.

        Examples
        --------
        >>> lines.save_model("lines.model")
        >>> gramfit.load_model("lines.model")["b"].coef
        array([ 5., -1.])
        """
        model_file.save(self._stack, path)

    def _place_of(self, response: str | None) -> int:
        if response not in self.responses and (response or len(self.responses) > 1):
            raise FormulaError(
                f"response={response!r} chooses none of the responses. Give one of "
                f"{', '.join(map(repr, self.responses))}."
            )
        return self.responses.index(response) if response else 0

    def _prediction(
        self, response: str | None, rows: NewRows, options: PredictionOptions
    ) -> Prediction:
        at = self._place_of(response)
        if self._labels.partition is None:
            return Prediction(self._stack.member((0, at)), rows, options)
        return GroupPrediction(self._stack, at, rows, options)

    def to_arrow(self) -> pa.Table:
        """One row for each term of each fit.

        Examples
        --------
        >>> lines.to_arrow().select(["g", "term", "coef"]).to_pylist()[1]
        {'g': 'a', 'term': 'x', 'coef': 2.0}
        """
        fits, terms = np.divmod(np.arange(self.coef.size), len(self.names))
        figures = {
            "term": _texts(self.names, terms),
            **{name: from_numpy(getattr(self, name).ravel()) for name in _BY_TERM},
            **{name: from_numpy(getattr(self, name)[fits]) for name in _BY_FIT},
            "status": _texts(_STATUS_TEXTS, self._stack.arrays.status.ravel()[fits]),
        }
        table: dict[str, pa.Array] = {}
        for heading, array in zip(self._labels.headings, self._labels.arrays(fits), strict=True):
            while heading in figures or heading in table:
                heading += "_"
            table[heading] = array
        return pa.Table.from_pydict(table | figures)

    def to_pandas(self) -> DataFrame:
        """What `to_arrow` gives, as a pandas DataFrame whose index is the label and the term.

        Examples
        --------
        >>> float(lines.to_pandas().loc[("a", "x"), "coef"])
        2.0
        """
        table = self.to_arrow()
        return to_pandas(table, table.column_names[: len(self._labels.headings) + 1])

    def to_dict(self) -> dict[str, Any]:
        """The arrays as plain values, ready for JSON, with None for NaN.

        Examples
        --------
        >>> lines.to_dict()["coef"]
        [[1.0, 2.0], [5.0, -1.0]]
        """
        shared = ("formula", "by", "responses", "names", "se_kind", "penalty", "dropped", "missing")
        each = ("labels", "status", *_BY_TERM, *_BY_FIT, "df_inference", "rss", "notes")
        values = {name: report.plain(getattr(self, name)) for name in (*shared, *each)}
        return values | row_options(self._stack.problem.model.design.options)

    if not TYPE_CHECKING:  # Or a type checker would accept any attribute.

        def __getattr__(self, name: str) -> NoReturn:
            raise no_attribute_error(self, name, "fits[label]")

    def __repr__(self) -> str:
        return report.stack_as_text(self._stack)


def _by_fit(array: NDArray[Any]) -> NDArray[Any]:
    """A read-only view, with one axis for the groups and the responses."""
    groups, responses, *rest = array.shape
    return _read_only(array.reshape(groups * responses, *rest))


def _read_only(array: NDArray[Any]) -> NDArray[Any]:
    array.flags.writeable = False
    return array


def _texts(texts: Any, places: NDArray[Any]) -> pa.Array:
    dictionary = from_strings(texts).cast(pa.string())
    return pa.DictionaryArray.from_arrays(from_numpy(places.astype(np.int32)), dictionary)
