"""The methods of `Fit` that test hypotheses."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from gramfit.api.attributes import FitAttributes
from gramfit.inference import anova_tables, hypotheses, instrument_tests
from gramfit.inference.hypotheses import wald
from gramfit.inference.test_results import Anova, Estimate, FTest, InstrumentTests


class FitHypotheses(FitAttributes):
    def f_test(self) -> FTest:
        """Test that the terms explain nothing beyond a constant, or beyond the fixed effects.

        Examples
        --------
        >>> print(line.f_test())
        F(1, 2) = 26.8889, p = 0.0352
        """
        return hypotheses.f_test(self._estimates)

    def anova(self, against: str | None = None, *, type: Literal[1, 2] = 1) -> Anova:
        """Test each term.

        Parameters
        ----------
        against : str, optional
            The formula of a nested model, to test what the fit adds to it instead.
        type : {1, 2}
            Whether a term is added to those before it, or to all that do not contain it.

        Examples
        --------
        >>> round(line.anova()["x"].sum_sq, 9)
        24.2
        """
        return anova_tables.anova(self._estimates, against, type)

    def wald(self, hypotheses: str | Sequence[str]) -> FTest:
        """Test jointly that terms or coefficients are zero, and that equations hold.

        Examples
        --------
        >>> print(line.wald("Intercept = 1, x = 2"))
        F(2, 2) = 0.111111, p = 0.9
        """
        return wald(self._estimates, hypotheses)

    def estimate(self, text: str, level: float = 0.95) -> Estimate:
        """A function of the coefficients, with its delta-method error and interval.

        Examples
        --------
        >>> line.estimate("Intercept + 10*x").value
        22.7
        """
        return hypotheses.estimate(self._estimates, text, level)

    def vif(self) -> dict[str, float]:
        """Each column's variance inflation factor; inf if it is aliased.

        Examples
        --------
        >>> round(gramfit.fit("y ~ x + I(x**2)", rows).vif()["x"], 9)
        12.25
        """
        return hypotheses.vif(self._estimates)

    def instrument_tests(self) -> InstrumentTests:
        """The `first_stage` F of each endogenous column, and the `wu_hausman` and `sargan` tests.

        The first use the fit's own kind of error, and the other two assume classical errors.

        Examples
        --------
        >>> instrumented = gramfit.fit("y ~ [x ~ z]", rows | {"z": [0, 0, 1, 1]})
        >>> print(instrumented.instrument_tests().first_stage["x"])
        F(1, 2) = 8, p = 0.106
        """
        return instrument_tests.instrument_tests(self._estimates)
