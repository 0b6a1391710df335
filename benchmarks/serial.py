"""The share of a fit's processor time that more cores cannot shorten, and the speed-up it allows.

The fit runs on one thread. Whatever it does outside the pieces, such as binding, merging and
solving, counts in full. Within them, a timer's signal samples whether it holds the GIL. So this
needs a POSIX system and a Python that has a GIL, but no idle core.

    python -m benchmarks.serial DATA_FOLDER [CASE...]
"""

import ctypes
import signal
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import median
from unittest.mock import patch

import numba
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.races import RACES
from gramfit.parallel import threads
from gramfit_kernels.vectors import array_at

CASES = ("tall", "trips", "signal", "clicks")
TARGET = 0.02
RUNS = 7
CORES = (16, 64)
_PERIOD = 200e-6
_CLOCK = time.CLOCK_THREAD_CPUTIME_ID

_libc = ctypes.CDLL(None)
_clock_gettime, _holds_gil = _libc.clock_gettime, _libc.PyGILState_Check
_clock_gettime.argtypes, _holds_gil.argtypes = [ctypes.c_int, ctypes.c_void_p], []
_thread = _libc.pthread_self
_thread.argtypes, _thread.restype = [], ctypes.c_ssize_t
_MAIN = _thread()

# The clock's two words, the nanoseconds spent in each way, and whether a piece is being reduced.
_SECONDS, _NANOSECONDS, _OUTSIDE, _WITH_GIL, _FREE, _IN_PIECE = range(6)
_state = np.zeros(6, np.int64)
_STATE_AT = _state.ctypes.data


@numba.cfunc("void(intc)")
def _sample(number):
    """Put down the time since the last signal to what the thread is doing now."""
    if _thread() != _MAIN:
        return
    state = array_at(_STATE_AT, 6, np.int64)
    before = state[_SECONDS] * 10**9 + state[_NANOSECONDS]
    _clock_gettime(_CLOCK, _STATE_AT)
    way = _OUTSIDE if not state[_IN_PIECE] else _WITH_GIL if _holds_gil() else _FREE
    state[way] += state[_SECONDS] * 10**9 + state[_NANOSECONDS] - before


def shares_of(run: Callable[[], object]) -> tuple[float, float]:
    """The shares outside the pieces, and inside them with the GIL."""
    reduce_batches = threads.reduce_batches

    def marked(*arguments):
        _state[_IN_PIECE] = 1
        value = reduce_batches(*arguments)
        _state[_IN_PIECE] = 0
        return value

    _state[:] = 0
    _clock_gettime(_CLOCK, _STATE_AT)
    _libc.signal(signal.SIGALRM, _sample.ctypes)
    with patch.object(threads, "reduce_batches", marked):
        signal.setitimer(signal.ITIMER_REAL, _PERIOD, _PERIOD)
        try:
            run()
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    whole = _state[_OUTSIDE:_IN_PIECE].sum()
    return _state[_OUTSIDE] / whole, _state[_WITH_GIL] / whole


def speed_up(share: float, cores: int) -> float:
    """By Amdahl's law, which is cautious here: other threads work on while one holds the GIL."""
    return 1 / (share + (1 - share) / cores)


def main(folder: Path, cases: list[str]) -> int:
    warnings.simplefilter("ignore")
    print(f"Median of {RUNS}. The speed-ups are for {CORES} cores, given as many pieces.")
    missed = False
    for case in cases:
        race = RACES[case]
        problem = replace(race.problem, options={**race.problem.options, "threads": 1})
        run = race.ours(problem, race.path(folder, 1.0))
        run()
        threadpool_limits(1)  # Only this thread's time is counted.
        outside, with_gil = map(median, zip(*(shares_of(run) for _ in range(RUNS)), strict=True))
        share = outside + with_gil
        missed |= share > TARGET
        print(
            f"{case:<10} outside the pieces {outside:5.1%}, with the GIL {with_gil:5.1%}, in all "
            f"{share:5.1%} ({'MISSED' if share > TARGET else 'met'}: {TARGET:.0%}); speed-ups "
            + ", ".join(f"{speed_up(share, cores):.0f}" for cores in CORES),
            flush=True,
        )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:] or [*CASES]))
