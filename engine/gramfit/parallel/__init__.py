"""A pass is a fold over pieces: on threads, executors, Dask or Spark, whatever the value is."""

from gramfit.parallel.frames import open_any
from gramfit.parallel.runner import Runner
from gramfit.parallel.task import Pass

__all__ = ["Pass", "Runner", "open_any"]
