"""`Fits`: a mapping from label to `Fit`, held as arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gramfit.api.result import Fit
from gramfit.base import labels
from gramfit.base.buffers import from_numpy, from_strings
from gramfit.base.terminal import columns, printable
from gramfit.errors import FormulaError, GramfitError
from gramfit.estimators.groups.figures import Figures, Status
from gramfit.estimators.groups.keys import Keys
from gramfit.estimators.groups.members import Method
from gramfit.sums.sums import Sums
from gramfit_kernels.arrays import Floats, Integers

_STATUS_TEXTS = [status.text for status in Status]
_BY_TERM, _BY_FIT = ("coef", "se", "t", "p"), ("n", "df_resid", "sigma", "r2", "digits")
_MOST_ROWS, _END_ROWS, _MOST_TERMS = 20, 5, 6


class UnknownLabelError(GramfitError, KeyError):
    """A label that no fit has."""

    __str__ = Exception.__str__


class Fits(Mapping[Any, Fit]):
    """Arrays are read-only, with a row for each of `labels` and a column for each of `names`.

    They hold NaN where a fit has no such number, and `status` says why.
    """

    __eq__, __hash__ = object.__eq__, object.__hash__  # A mapping's own would make every Fit.

    def __init__(
        self,
        keys: Keys,
        names: tuple[str, ...],
        figures: Figures,
        fit_at: Callable[[int, int], Fit],
        method: Method,
        sums: Sums,
    ) -> None:
        self._keys, self._fit_at = keys, fit_at
        self.formula, self.names = method.model.text, names
        self.se_kind, self.penalty = method.se_kind, method.penalty
        self.by, self.responses = keys.by, keys.responses
        self.dropped = sums.dropped
        """The rows left out of all the groups together."""
        self.missing = {name: count for name, count in sums.missing.items() if count}
        self.coef: Floats = _by_fit(figures.coef)
        self.se: Floats = _by_fit(figures.se)
        self.n: Integers = _by_fit(figures.n)
        self.df_resid: Floats = _by_fit(figures.df_resid)
        self.df_inference: Floats = _by_fit(figures.df_inference)
        self.rss: Floats = _by_fit(figures.rss)
        self.r2: Floats = _by_fit(figures.r2)
        self.digits: Floats = _by_fit(figures.digits)
        self._status = _by_fit(figures.status)

    @cached_property
    def labels(self) -> tuple[Any, ...]:
        """In sorted order of group, and within a group in the formula's order of responses."""
        return tuple(self._keys.at(np.arange(len(self))))

    @cached_property
    def status(self) -> NDArray[np.object_]:
        """For each fit, "ok" or what is wrong with it."""
        return _read_only(np.array(_STATUS_TEXTS, object)[self._status])

    @cached_property
    def sigma(self) -> Floats:
        return _read_only(np.sqrt(self.rss / np.where(self.df_resid > 0, self.df_resid, np.nan)))

    @cached_property
    def t(self) -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):
            return _read_only(self.coef / self.se)

    @cached_property
    def p(self) -> Floats:
        """Two-sided, from Student's t."""
        from scipy.special import stdtr

        return _read_only(2 * stdtr(self.df_inference[:, None], -np.abs(self.t)))

    def __len__(self) -> int:
        return len(self.n)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.labels)

    def __contains__(self, label: object) -> bool:
        return self._keys.find(label) >= 0

    def __getitem__(self, label: Any) -> Fit:
        if (number := self._keys.find(label)) < 0:
            raise UnknownLabelError(
                f"There is no fit for {label!r}. The labels are values of "
                f"{', '.join(self._keys.headings)} that have usable rows, such as "
                f"{self._keys.at([0])[0]!r}."
            )
        return self._fit_at(*divmod(number, len(self.responses)))

    def predict(self, source: Any, *, response: str | None = None, **options: Any) -> Floats:
        """One value an input row, from the fit of the row's own group; NaN where there is none.

        `response` chooses among several. The options are those of `Fit.predict`.
        """
        from gramfit.predict.by_group import predict_by_group

        if response not in self.responses and (response or len(self.responses) > 1):
            raise FormulaError(
                f"response={response!r} chooses none of the responses. Give one of "
                f"{', '.join(map(repr, self.responses))}."
            )
        at = self.responses.index(response) if response else 0
        if (partition := self._keys.partition) is None:
            values: Floats = self._fit_at(0, at).predict(source, **options)
            return values
        if for_one := {"keep", "residuals", "interval", "level", "return_counts"} & options.keys():
            raise FormulaError(
                f"Predictions by group have no place for {min(for_one)}=. Ask one group's fit, as "
                "in fits[label].predict_table(...)."
            )
        return predict_by_group(
            partition, lambda group: self._fit_at(group, at)._estimates, source, **options
        )

    def to_arrow(self) -> pa.Table:
        """One row for each term of each fit."""
        fits, terms = np.divmod(np.arange(self.coef.size), len(self.names))
        figures = {
            "term": _texts(self.names, terms),
            **{name: from_numpy(getattr(self, name).ravel()) for name in _BY_TERM},
            **{name: from_numpy(getattr(self, name)[fits]) for name in _BY_FIT},
            "status": _texts(_STATUS_TEXTS, self._status[fits]),
        }
        table: dict[str, pa.Array] = {}
        for heading, array in zip(self._keys.headings, self._keys.arrays(fits), strict=True):
            while heading in figures or heading in table:
                heading += "_"
            table[heading] = array
        return pa.Table.from_pydict(table | figures)

    def to_dict(self) -> dict[str, Any]:
        """The arrays as plain values, ready for JSON."""
        from gramfit.display.report.plain import plain

        shared = ("formula", "by", "responses", "names", "se_kind", "penalty", "dropped", "missing")
        each = ("labels", "status", *_BY_TERM, *_BY_FIT, "df_inference", "rss")
        return {name: plain(getattr(self, name)) for name in (*shared, *each)}

    def __repr__(self) -> str:
        counts = np.bincount(self._status)
        statuses = ", ".join(f"{n:,} {_STATUS_TEXTS[at]}" for at, n in enumerate(counts) if n)
        rows = self.n.sum() // len(self.responses)
        title = self.formula + (f", by {', '.join(self.by)}" if self.by else "")
        lines = [printable(title), "", *columns(self._table()), ""]
        lines.append(f"Fits       {len(self):,}: {statuses}")
        lines.append(f"Rows       {rows:,} used, {self.dropped:,} dropped")
        if self.penalty is not None:
            lines.append(f"Penalty    {self.penalty}")
        elif self.se_kind != "classical":
            lines.append(f"Errors     {printable(self.se_kind)}")
        if not np.isnan(self.digits).all():
            lines.append(f"Digits     {int(np.nanmin(self.digits))} or more correct")
        return "\n".join(lines)

    def _table(self) -> list[list[str]]:
        """The headings, then the coefficients of the first and last fits."""
        from gramfit.display.report.rounding import share, significant

        count, names = len(self), self.names[:_MOST_TERMS]
        more = [f"{len(self.names) - len(names):,} more"] * (names != self.names)
        every = count <= _MOST_ROWS
        shown = [*range(count)] if every else [*range(_END_ROWS), *range(count - _END_ROWS, count)]
        rows = [[", ".join(self._keys.headings), *names, *more, "n", "R-squared", "status"]]
        for at, label in zip(shown, self._keys.at(shown), strict=True):
            known = int(np.fmax(1, np.fmin(6, self.digits[at])))
            rows.append([
                ", ".join(map(labels.name, label if isinstance(label, tuple) else [label])),
                *(significant(value, known) for value in self.coef[at, : len(names)]),
                *["..."] * len(more),
                f"{self.n[at]:,}", share(self.r2[at]), _STATUS_TEXTS[self._status[at]],
            ])  # fmt: skip
        if not every:
            gap = f"... {count - len(shown):,} more"
            rows.insert(_END_ROWS + 1, [gap] + [""] * (len(rows[0]) - 1))
        return rows


def _by_fit(array: NDArray[Any]) -> NDArray[Any]:
    groups, responses, *rest = array.shape
    return _read_only(array.reshape(groups * responses, *rest))


def _read_only(array: NDArray[Any]) -> NDArray[Any]:
    array.flags.writeable = False
    return array


def _texts(texts: Any, places: NDArray[Any]) -> pa.Array:
    dictionary = from_strings(texts).cast(pa.string())
    return pa.DictionaryArray.from_arrays(from_numpy(places.astype(np.int32)), dictionary)
