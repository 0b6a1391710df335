"""A model's normal equations, and why some sums give none."""

from gramfit.design import Design
from gramfit.errors import DataError, FormulaError
from gramfit.solve import rounding
from gramfit.solve.basis import Basis
from gramfit.solve.double_double import high
from gramfit.solve.sparse import Sparse
from gramfit.solve.system import System
from gramfit.sums.sums import Sums
from gramfit_kernels.arrays import Floats


def system_of(sums: Sums, model: Design) -> System:
    """The model's normal equations, which may have fewer rows than columns."""
    check_sums(sums)
    if model.absorbed:
        raise FormulaError(
            "Penalties and cross-validation do not take fixed effects. Write the factors as "
            "C(...) terms."
        )
    if model.has_smooths:
        raise FormulaError(
            "Penalties and cross-validation do not take smooths, whose strengths REML chooses. "
            "Compare such fits by their aic, or write ns(x, df=5) in place of the smooth."
        )
    if model.instruments:
        raise FormulaError(
            "Penalties and cross-validation do not take instruments. Leave out one or the other."
        )
    return System.of(Basis.of(model, sums), sums)


def check_sums(sums: Sums) -> None:
    if not sums.n:
        raise DataError(f"There are no rows to fit. {why_no_rows(sums)}")
    rounding.check_range(sums)


def normal_equations(sums: Sums) -> tuple[Floats, Floats]:
    """XᵀWX and XᵀWy for the model's columns as written; the latter has a column a response."""
    basis = Basis.of(sums.design, sums)
    whole = high(Sparse.of(basis.rows(sums.centres)).congruence(basis.gram(sums)[0])[0])
    return whole[: basis.width, : basis.width].copy(), whole[: basis.width, basis.width :].copy()


def why_no_rows(sums: Sums) -> str:
    causes = [f"{count:,} lack {name}" for name, count in sums.missing.most_common(5) if count]
    causes += [f"{sums.filtered:,} fail where="] * (sums.filtered > 0)
    causes += [f"{sums.weightless:,} have zero weight"] * (sums.weightless > 0)
    if not causes:
        return "Check that the source holds data, and that where= matches some of it."
    return f"Of the rows read, {', '.join(causes)}. Change the filter, or leave out such a column."
