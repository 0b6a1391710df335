"""Each contestant in a process of its own, with its memory watched and capped."""

import atexit
import math
import multiprocessing
import time
import traceback
import warnings
from contextlib import ExitStack, closing
from pathlib import Path

import psutil

from benchmarks.problem import UnavailableError
from benchmarks.races import RACES
from benchmarks.targets import Result

WARM_UP_SCALE = 0.01


def run_race(
    name: str, entrants: list[str], folder: Path, scale: float, repeat: int, cap: float
) -> dict[str, Result]:
    """Quick contestants take turns, so that drift in the machine's speed touches them alike."""
    race = RACES[name]
    path = race.path(folder, scale)
    slow = [entrant for entrant in entrants if race.contestants[entrant].slow]
    quick = [entrant for entrant in entrants if entrant not in slow]
    heats = [(quick, path, repeat)]
    heats += [([entrant], race.path(folder, min(scale, WARM_UP_SCALE)), 1) for entrant in slow]
    results = {}
    for heat, warm_up_path, rounds in heats:
        with ExitStack() as stack:
            lanes = []
            for entrant in heat:
                lane = stack.enter_context(closing(_Lane(name, entrant, path, warm_up_path, cap)))
                lane.ask("warm up")
                lanes.append(lane)
                results[entrant] = lane.result
            for lane in lanes * rounds:
                wall, processor = lane.ask("run") or (math.inf, 0.0)
                if (seconds := wall / race.operations) < lane.result.seconds:
                    lane.result.seconds, lane.result.busy_cores = seconds, processor / wall
            for lane in lanes:
                lane.result.answer = lane.ask("answer", watched=False) or {}
    return {entrant: results[entrant] for entrant in entrants}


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
            pipe.send((time.perf_counter() - start, time.process_time() - used))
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
