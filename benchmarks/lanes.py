"""Each contestant in a process of its own, with its memory watched and capped."""

import atexit
import multiprocessing
import time
import traceback
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import psutil

from benchmarks.races import RACES
from benchmarks.targets import OURS, Result, Timing
from datasets import UnavailableError

WARM_UP_SCALE = 0.01
PEER_SECONDS = 20  # A heat ends early once each of its peers has run for so long.


def run_race(
    name: str, entrants: list[str], folder: Path, scale: float, repeat: int, cap: float
) -> dict[str, Result]:
    """Contestants take turns, so that drift in the machine's speed touches them alike.

    The quick peers run in one heat. Each slow one has its own, since it may need much memory.
    """
    race = RACES[name]
    path = race.path(folder, scale)
    peers = [entrant for entrant in entrants if entrant != OURS]
    heats = [[peer for peer in peers if not race.contestants[peer].slow]]
    heats += [[peer] for peer in peers if race.contestants[peer].slow]
    results = {}

    @contextmanager
    def started(heat: list[str]) -> Iterator[list[_Lane]]:
        with ExitStack() as stack:
            lanes = []
            for entrant in heat:
                slow = race.contestants[entrant].slow
                warm_up_path = race.path(folder, min(scale, WARM_UP_SCALE)) if slow else path
                lane = stack.enter_context(closing(_Lane(name, entrant, path, warm_up_path, cap)))
                lane.ask("warm up")
                lanes.append(lane)
                results[entrant] = lane.result
            yield lanes
            for lane in lanes:
                lane.result.answer = lane.ask("answer", watched=False) or {}

    with started([OURS] if OURS in entrants else []) as ours:
        for heat in heats:
            with started(heat) as theirs:
                _take_turns(ours, theirs, 1 if race.cold else repeat, race.operations)
    return {entrant: results[entrant] for entrant in entrants}


def _take_turns(ours: list["_Lane"], theirs: list["_Lane"], rounds: int, operations: int) -> None:
    """`ours` holds gramfit's lane, unless it was left out."""
    for _ in range(rounds):
        our_run = None
        for lane in ours + theirs:
            if not (run := lane.ask("run")):
                continue
            lane.result.runs.append(Timing(run.wall / operations, run.processor / operations))
            our_run = run if lane in ours else our_run
            if our_run:
                lane.result.ratios.append(run.wall / our_run.wall)
        spent = [operations * sum(run.wall for run in lane.result.runs) for lane in theirs]
        if theirs and min(spent) > PEER_SECONDS:
            return


class _Lane:
    def __init__(self, race: str, entrant: str, path: Path, warm_up_path: Path, cap: float) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, far_end = context.Pipe()
        self._child = context.Process(
            target=_serve, args=(far_end, race, entrant, path, warm_up_path)
        )
        self._child.start()
        far_end.close()
        self._watch = psutil.Process(self._child.pid)
        self._cap, self._spawns = cap, RACES[race].contestants[entrant].spawns
        self.result = Result()

    def ask(self, order: str, watched: bool = True):
        """The child's reply, or None once it has failed."""
        if self.result.problem:
            return None
        try:
            family = [self._watch, *(self._watch.children() if self._spawns else ())]
            self._pipe.send(order)
            while not self._pipe.poll(0.01):
                # A limit on address space would count mapped files and unused reservations.
                memories = [process.memory_info() for process in family]
                private = sum(each.rss - getattr(each, "shared", 0) for each in memories) / 1e6
                if watched:
                    self.result.megabytes = max(self.result.megabytes, private)
                if private > self._cap:
                    for process in family:
                        process.kill()
                    self.result.problem = f"stopped at the memory cap of {self._cap:,.0f} MB"
                    return None
            reply = self._pipe.recv()
        except (EOFError, OSError, psutil.NoSuchProcess):
            reply = Result(problem="its process died")
        if isinstance(reply, Result):
            self.result.problem, self.result.unavailable = reply.problem, reply.unavailable
            return None
        return reply

    def close(self) -> None:
        self._pipe.close()
        self._child.join(10)
        self._child.kill()


def _serve(pipe, race_name: str, entrant: str, path: Path, warm_up_path: Path) -> None:
    """Obey orders until the pipe closes."""
    warnings.simplefilter("ignore")
    race = RACES[race_name]
    prepare = race.contestants[entrant].prepare
    try:
        pipe.recv()
        run = prepare(race.problem, warm_up_path)
        if not race.cold:
            run()
        if warm_up_path != path:
            run = prepare(race.problem, path)
        pipe.send(None)
        answer = None
        while pipe.recv() == "run":
            answer = None  # Or the last run's results would count towards this one's memory.
            start, used = time.perf_counter(), time.process_time()
            answer = run()
            pipe.send(Timing(time.perf_counter() - start, time.process_time() - used))
        pipe.send(answer() if callable(answer) else answer)
    except (EOFError, KeyboardInterrupt):
        pass
    except Exception as error:
        unavailable = isinstance(error, UnavailableError) or (
            isinstance(error, ModuleNotFoundError) and not str(error.name).startswith("gramfit")
        )
        if not unavailable:
            traceback.print_exc()
        pipe.send(Result(problem=f"{type(error).__name__}: {error}", unavailable=unavailable))
    finally:
        # A multiprocessing child skips these, and they remove scratch files and stop Spark.
        atexit._run_exitfuncs()
