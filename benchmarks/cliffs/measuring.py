"""One case, timed under a cap and set against its estimate."""

import io
import shutil
import signal
import sys
import time
import warnings
from contextlib import redirect_stderr, redirect_stdout, suppress
from typing import NamedTuple

import pyarrow.compute as pc
from threadpoolctl import threadpool_limits

from benchmarks.cliffs import inputs, machine, work
from benchmarks.cliffs.cases import PREAMBLE, Case, draw
from benchmarks.contestants.by_hand import CORES
from gramfit.errors import GramfitError

LIMIT = 3  # The most that a case may take, over its estimate.


class Outcome(NamedTuple):
    seed: int
    code: str
    seconds: float = 0.0
    estimate: float = 1.0
    verdict: str = "met"
    detail: str = ""

    @property
    def ratio(self) -> float:
        return self.seconds / self.estimate


class _OverCap(BaseException):
    """Not an `Exception`, so that no handler in the timed code takes it for its own."""


def measure(seed: int, cap: float, wall: bool) -> Outcome:
    case, names, messages = draw(seed), {}, io.StringIO()
    outcome = Outcome(seed, f"{case.set_up}\n{case.call}")
    warnings.simplefilter("ignore")
    exec(PREAMBLE, names)
    try:
        # BLAS's idle threads spin, which would count as processor time.
        blas = threadpool_limits(None if wall else 1, "blas")
        with blas, redirect_stdout(io.StringIO()), redirect_stderr(messages):
            if _time(case.set_up, names, 4 * cap, wall)[1]:
                return outcome._replace(verdict="CAPPED", detail="in the set-up")
            estimate = _estimate(case, names) / (CORES if wall else 1)
            modules, cap = len(sys.modules), cap + LIMIT * estimate * (CORES if wall else 1)
            seconds, capped = _time(case.call, names, cap, wall)
            # The first run may have loaded kernels or modules, or met a busy machine.
            if seconds > LIMIT * estimate and (not capped or len(sys.modules) > modules):
                seconds, capped = min((seconds, capped), _time(case.call, names, cap, wall))
    except (GramfitError, AssertionError) as error:  # A command's refusal fails an assertion.
        return outcome._replace(verdict="refused", detail=str(error) or messages.getvalue())
    except Exception as error:
        return outcome._replace(verdict="FAILED", detail=repr(error))
    finally:
        shutil.rmtree(names["folder"])
    verdict = "CAPPED" if capped else "MISSED" if seconds > LIMIT * estimate else "met"
    return outcome._replace(seconds=seconds, estimate=estimate, verdict=verdict)


def _estimate(case: Case, names: dict) -> float:
    def read():
        inputs.decode(names["source"])
        for label in case.labels:
            pc.dictionary_encode(names["rows"][label])

    return work.seconds(case.work, machine.measured(), machine.least_time(read, 2))


def _time(code: str, names: dict, cap: float, wall: bool) -> tuple[float, bool]:
    """The seconds, and whether the cap of processor time ended the run."""

    def stop(*_):
        raise _OverCap

    clock, capped = time.perf_counter if wall else time.process_time, True
    signal.signal(signal.SIGPROF, stop)
    start = clock()
    try:
        with suppress(_OverCap):
            signal.setitimer(signal.ITIMER_PROF, cap)
            exec(code, names)
            capped = False
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return clock() - start, capped
