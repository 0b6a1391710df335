"""Moved to `to_arrow`."""

from gramfit.sources.to_arrow import arrow_column, polars_column

__all__ = ["arrow_column", "polars_column"]
