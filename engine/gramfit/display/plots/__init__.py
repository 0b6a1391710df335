"""Pictures of a fit. Each call returns a matplotlib Figure, and leaves pyplot's state alone."""

from gramfit.display.plots.choosing import KINDS_WITH_ROWS, PlotKind, check_kind, plot
from gramfit.display.plots.validation import plot_validation

__all__ = ["KINDS_WITH_ROWS", "PlotKind", "check_kind", "plot", "plot_validation"]
