"""A pass is a fold over pieces: on threads, executors, Dask or Spark, whatever the value is."""

from gramfit.scan.frames import open_any
from gramfit.scan.runner import Runner
from gramfit.scan.task import Pass

__all__ = ["Pass", "Runner", "open_any"]
