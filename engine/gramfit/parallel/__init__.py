"""A pass reduces pieces to a value: on threads, executors, Dask or Spark, whatever the value is."""

from gramfit.parallel.dask_spark import open_any
from gramfit.parallel.reading import Reading
from gramfit.parallel.runner import Runner
from gramfit.parallel.task import Pass

__all__ = ["Pass", "Reading", "Runner", "open_any"]
