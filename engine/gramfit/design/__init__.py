"""A formula bound to column kinds, ranges and knots. Nothing here sees a row."""

from gramfit.design.bases import Shape
from gramfit.design.design import Design, Options, Summing, factors_of, with_factors

__all__ = ["Design", "Options", "Shape", "Summing", "factors_of", "with_factors"]
