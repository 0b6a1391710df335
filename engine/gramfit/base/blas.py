"""One BLAS thread a task, since the tasks fill the cores already."""

import sys
import threading
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from typing import Any


def one_blas_thread() -> AbstractContextManager[Any]:
    """Limit BLAS, if this is the main thread, as it is in a process pool's or Spark's workers.

    The limit is the whole process's, so threads that overlapped would restore each other's and
    leave it set. Dask's workers run tasks on other threads, but start with the limit in place.
    """
    if threading.current_thread() is not threading.main_thread():
        return nullcontext()
    limit: AbstractContextManager[Any] = _libraries(len(sys.modules)).limit(
        limits=1, user_api="blas"
    )
    return limit


@lru_cache(maxsize=1)
def _libraries(modules_imported: int) -> Any:
    """The search takes milliseconds, so it is repeated only after an import."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
