"""Pictures of a fit. Each call returns a matplotlib Figure, and leaves pyplot's state alone."""

from gramfit.plots.choosing import plot
from gramfit.plots.validation import plot_validation

__all__ = ["plot", "plot_validation"]
