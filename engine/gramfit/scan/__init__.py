"""A pass is a fold over pieces: on threads, executors, Dask or Spark, whatever the value is."""

from gramfit.scan.blas import one_blas_thread
from gramfit.scan.frames import open_any
from gramfit.scan.runner import Runner
from gramfit.scan.task import Pass

__all__ = ["Pass", "Runner", "one_blas_thread", "open_any"]
