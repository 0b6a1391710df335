"""How many cores this process may use, and spreading work in memory over them."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TypeVar

from gramfit.base.futures import submit_ahead

T = TypeVar("T")
R = TypeVar("R")

# Where cgroup versions 2 and 1 keep a quota and its period, by the name of the controller.
_QUOTA_FILES = {"": ("cpu.max",), "cpu": ("cpu.cfs_quota_us", "cpu.cfs_period_us")}


def usable_cores() -> int:
    """The cores that this process may use, within its affinity mask and its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([cores or 1, *_core_quotas()])


def in_threads(function: Callable[[T], R], items: Sequence[T], threads: int | None) -> Iterator[R]:
    """As `map`, with a few results made ahead. By default there is a thread for each core."""
    threads = 1 if len(items) < 2 else min(len(items), threads or usable_cores())
    if threads == 1:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(threads)
    try:
        futures = submit_ahead(lambda item: pool.submit(function, item), items, 2 * threads)
        yield from (future.result() for future in futures)
    finally:  # Without waiting, so that Ctrl-C is heard at once.
        pool.shutdown(wait=False, cancel_futures=True)


@cache
def _core_quotas() -> tuple[int, ...]:
    """The quotas, in cores, of this process's control group and of each group above it."""
    groups = dict.fromkeys(_QUOTA_FILES, "/")
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            groups |= dict.fromkeys(controllers.split(","), path)
    quotas = []
    for controller, names in _QUOTA_FILES.items():
        own = Path(groups[controller].lstrip("/"))
        for group in (own, *own.parents):  # A container may see its own group as the root.
            folder = Path("/sys/fs/cgroup", controller, group)
            with suppress(OSError, ValueError):  # No such group, or a quota of "max".
                quota, period = " ".join((folder / name).read_text() for name in names).split()
                quotas.append(math.ceil(int(quota) / int(period)))
    return tuple(quota for quota in quotas if quota > 0)  # Version 1 writes -1 for none.
