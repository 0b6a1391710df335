"""The share of a fit's processor time that more cores cannot shorten, and the speed-up it allows.

The fit runs on one thread. Whatever it does outside the pieces, such as binding, merging and
solving, counts in full. Within them, a second thread asks for the GIL at regular moments, and has
to wait if the fit holds it. So this needs two idle cores, and a Python that has a GIL.

    python -m benchmarks.serial DATA_FOLDER [CASE...]
"""

import ctypes
import sys
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from statistics import median
from threading import Event
from typing import NamedTuple
from unittest.mock import patch

import numba
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.races import RACES
from gramfit.parallel import threads

CASES = ("tall", "trips", "signal", "clicks")
TARGET = 0.02
RUNS = 7
CORES = (16, 64)
_PERIOD = 250e-6
_LEAST_WAIT = 8e-6  # Taking a free GIL is quicker, and being woken for it slower.
_CLOCK = time.CLOCK_MONOTONIC
_clock_gettime = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_void_p)(
    ("clock_gettime", ctypes.CDLL(None))
)


class Shares(NamedTuple):
    """Of the time on one thread."""

    outside: float  # The pieces.
    with_gil: float  # Inside them.


def _now() -> float:
    return time.clock_gettime(_CLOCK)


@numba.njit("f8(f8, i8[::1])", nogil=True)
def _spin_until(due, timespec):
    while True:
        _clock_gettime(_CLOCK, timespec.ctypes.data)
        now = timespec[0] + 1e-9 * timespec[1]
        if now >= due:
            return now


def _probe(done: Event) -> list[tuple[float, bool]]:
    """Regular moments, and whether another thread held the GIL at each."""
    samples, timespec, due = [], np.zeros(2, np.int64), _now()
    while not done.is_set():
        asked = _spin_until(due, timespec)
        given = _now()
        due += (asked - due) // _PERIOD * _PERIOD  # Past any moments that it had no core for.
        while due <= given:
            samples.append((due, given - asked > _LEAST_WAIT))
            due += _PERIOD
    return samples


def shares_of(run: Callable[[], object]) -> Shares:
    pieces, done, reduce_batches = [], Event(), threads.reduce_batches

    def timed(*arguments):
        pieces.append(_now())
        value = reduce_batches(*arguments)
        pieces.append(_now())
        return value

    with ThreadPoolExecutor(1) as pool, patch.object(threads, "reduce_batches", timed):
        samples, start = pool.submit(_probe, done), _now()
        try:
            run()
        finally:
            whole = _now() - start
            done.set()
    moments, held = np.array(samples.result()).T
    inside = np.diff(pieces)[::2].sum() / whole
    return Shares(1 - inside, inside * held[np.searchsorted(pieces, moments) % 2 == 1].mean())


def speed_up(share: float, cores: int) -> float:
    """By Amdahl's law, which is cautious here: other threads work on while one holds the GIL."""
    return 1 / (share + (1 - share) / cores)


def main(folder: Path, cases: list[str]) -> int:
    warnings.simplefilter("ignore")
    sys.setswitchinterval(1e-5)  # So that a wait ends before the next moment.
    print(f"Median of {RUNS}. The speed-ups are for {CORES} cores, given as many pieces.")
    missed = False
    for case in cases:
        race = RACES[case]
        problem = replace(race.problem, options={**race.problem.options, "threads": 1})
        run = race.ours(problem, race.path(folder, 1.0))
        run()
        threadpool_limits(1)  # The probe needs the other core.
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
