"""A fit for other libraries' tables: pandas, and maketables through its plug-in attributes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from gramfit.api.attributes import FitAttributes
from gramfit.base.buffers import from_numpy, from_strings
from gramfit.design.factors import Categorical
from gramfit.errors import FormulaError, GramfitError
from gramfit.formula.spelling import name_of, unparse_absorbed
from gramfit.inference.hypotheses import f_test
from gramfit.inference.instrument_tests import instrument_tests

if TYPE_CHECKING:
    from pandas import DataFrame

# maketables' name for each attribute. It shows a name that it does not know as it stands.
_STATISTICS = {
    "N": "n",
    "adj_r2": "r2_adj",
    "ll": "loglik",
    **{name: name for name in ("r2", "r2_within", "aic", "bic", "df_resid")},
    **{name: name for name in ("deviance", "null_deviance")},
}


def to_pandas(table: pa.Table, index: Sequence[str]) -> DataFrame:
    try:
        import pandas  # noqa: F401
    except ImportError:
        raise GramfitError("to_pandas() needs pandas. Install it, or use to_arrow().") from None
    return table.to_pandas().set_index(list(index))


class FitTables(FitAttributes):
    def to_arrow(self) -> pa.Table:
        """The table of coefficients, with 95% limits.

        Examples
        --------
        >>> line.to_arrow().column_names
        ['term', 'coef', 'se', 't', 'p', 'low', 'high']
        """
        numbers = self.coef, self.se, self.t, self.p, *self._estimates.conf_int().T
        arrays = [from_strings(self.names).cast(pa.string()), *map(from_numpy, numbers)]
        return pa.Table.from_arrays(arrays, ["term", "coef", "se", "t", "p", "low", "high"])

    def to_pandas(self) -> DataFrame:
        """What `to_arrow` gives, as a pandas DataFrame whose index is the term.

        Examples
        --------
        >>> float(line.to_pandas().loc["x", "coef"])
        2.2
        """
        return to_pandas(self.to_arrow(), ["term"])

    @property
    def __maketables_coef_table__(self) -> DataFrame:
        """Without columns that have no estimate, or are a smooth's and mean little one by one."""
        table = self.to_pandas().rename(columns={"coef": "b", "low": "ci95l", "high": "ci95u"})
        table = table[~self._estimates.in_smooths & table["b"].notna()]
        design = self._estimates.solution.basis.model
        for factor in {f for subterm in design.subterms for f in subterm.factors}:
            if isinstance(factor, Categorical):
                # maketables ends a category's name at the first comma in C(), or at any bracket.
                inner = name_of(design.labels[factor.label].expression)
                if "," in inner or "[" in inner:
                    plain = inner.replace("[", "(").replace("]", ")")
                    table.index = table.index.str.replace(f"{factor.name}[", f"{plain}[")
        return table

    @property
    def __maketables_depvar__(self) -> str:
        return self.response

    @property
    def __maketables_fixef_string__(self) -> str | None:
        formula = self._estimates.solution.basis.model.formula
        names = map(unparse_absorbed, formula.absorbed, formula.slopes)
        return "+".join(name.replace("+", "plus") for name in names) or None  # It splits at +.

    @property
    def __maketables_default_stat_keys__(self) -> list[str]:
        of_fit = ["deviance", "ll", "aic"] if self.family else ["r2"]
        of_fit += ["r2_within"] * (not math.isnan(self.r2_within))
        of_fit += ["fstat_1st"] * bool(self._estimates.first_stage)
        return ["N", "se_type", *["n_clusters"] * bool(self.n_clusters), *self._settings, *of_fit]

    def __maketables_stat__(self, key: str) -> Any:
        """None for a statistic that the fit does not have."""
        estimates = self._estimates
        with suppress(FormulaError):  # As for the likelihood of a penalised fit.
            if key in _STATISTICS:
                is_of_family = key in ("deviance", "null_deviance")
                return None if is_of_family and not self.family else getattr(self, _STATISTICS[key])
            if key == "se_type":  # No label can replace it, and _ would be unescaped in LaTeX.
                return self.se_kind.replace("_", " ")
            if key == "n_clusters":
                return " and ".join(f"{count:,}" for count in estimates.covariance.clusters) or None
            if key == "rmse":
                return math.sqrt(self.rss / self.weight_sum)
            if key in ("fvalue", "f_pvalue"):
                return getattr(f_test(estimates), "f" if key == "fvalue" else "p")
            if key == "fstat_1st":  # With several endogenous columns, that of the weakest.
                return min(test.f for test in instrument_tests(estimates).first_stage.values())
        return self._settings.get(key)

    @property
    def _settings(self) -> dict[str, str | float]:
        """What a reader must know of the fit, and maketables has no name for."""
        said: dict[str, str | float] = {f"edf of {name}": edf for name, edf in self.edf.items()}
        if self.family:
            said["Family"] = f"{self.family} ({self.link})"
        if self.penalty is not None:
            said["Penalty"] = str(self.penalty)
        return said
