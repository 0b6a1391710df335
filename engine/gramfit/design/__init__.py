"""A formula bound to column kinds, ranges and knots. Nothing here sees a row."""

from gramfit.design.bases import Shape
from gramfit.design.design import Design, Summing
from gramfit.design.formulas import factors_of, with_factors
from gramfit.design.options import Options

__all__ = ["Design", "Options", "Shape", "Summing", "factors_of", "with_factors"]
