"""Pictures of a fit. Each call returns a matplotlib Figure, and leaves pyplot's state alone."""

from gramfit.display.plots.choosing import plot
from gramfit.display.plots.validation import plot_validation

__all__ = ["plot", "plot_validation"]
