"""Importing gramfit changes nothing in the host process."""

import subprocess
import sys

SCRIPT = """
import ctypes, gc, logging, os, signal, sys, threading, warnings
import numba, numpy, pyarrow, pyarrow.parquet

class Usage(ctypes.Structure):  # glibc's mallinfo2, whose fourth field counts mapped blocks.
    _fields_ = [("counts", ctypes.c_size_t * 10)]

def maps_large_blocks():
    libc = ctypes.CDLL(None) if sys.platform == "linux" else None
    if not hasattr(libc, "mallinfo2"):
        return None
    libc.mallinfo2.restype = Usage
    before = libc.mallinfo2().counts[3]
    libc.malloc(6 << 20)  # Never freed, since that would itself move the threshold.
    return libc.mallinfo2().counts[3] > before

def settings():
    return {
        "allocator": maps_large_blocks(),
        "environment": dict(os.environ),
        "collector": (gc.isenabled(), gc.get_threshold()),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "hooks": (sys.excepthook, sys.stdout, sys.stderr, logging.root.handlers[:]),
        "interpreter": (sys.getrecursionlimit(), sys.getswitchinterval(), sys.path[:]),
        "threads": threading.active_count(),
        "warnings": warnings.filters[:],
        "numpy": (numpy.geterr(), numpy.get_printoptions()),
        "arrow": (pyarrow.cpu_count(), pyarrow.default_memory_pool().backend_name),
    }

before = settings()
from gramfit import *
after = settings()
print([name for name in before if before[name] != after[name]])
"""


def test_importing_every_public_name_leaves_the_settings_of_the_process_alone():
    run = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert run.stdout.strip() == "[]", run.stderr
