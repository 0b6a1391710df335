"""How many cores this process may use."""

import math
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

# Where cgroup versions 2 and 1 keep a quota and its period, by the name of the controller.
_QUOTA_FILES = {"": ("cpu.max",), "cpu": ("cpu.cfs_quota_us", "cpu.cfs_period_us")}


def usable_cores() -> int:
    """The cores that this process may use, within its affinity mask and its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([cores or 1, *_core_quotas()])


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
