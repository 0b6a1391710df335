import argparse
import multiprocessing
import sys
import textwrap
from collections import Counter
from functools import partial

from benchmarks import remove_handicaps
from benchmarks.cliffs import machine
from benchmarks.cliffs.cases import PREAMBLE
from benchmarks.cliffs.measuring import LIMIT, Outcome, measure
from gramfit_kernels.compiling import compile_all


def seeds(text: str) -> range:
    first, _, end = text.partition(":")
    return range(int(first), int(end or int(first) + 1))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.cliffs",
        description="Time random calls against estimates of the work that they need. "
        f"Exits 1 if one fails, or takes over {LIMIT} times its estimate.",
    )
    add = parser.add_argument
    add(
        "seeds", nargs="*", type=seeds, default=[range(200)], help="such as 7 or 0:200, the default"
    )
    add("--cap", type=float, default=3, help="processor seconds past its limit to stop a case")
    add(
        "--wall",
        action="store_true",
        help="time by the clock, against the work shared among the cores",
    )
    add(
        "--all", action="store_true", help="print the code of every case, not only of the slow ones"
    )
    return parser.parse_args()


def line(outcome: Outcome) -> str:
    figures = f"{outcome.ratio:.1f}× ({outcome.seconds:.3f} s for {outcome.estimate:.3f} s)"
    return f"seed {outcome.seed}: {outcome.verdict} {outcome.detail.strip() or figures}"


def main() -> int:
    arguments = parse_arguments()
    remove_handicaps()  # They are read when NumPy loads, so the cases run in a new process.
    outcomes = []
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.apply(compile_all)
        prices = pool.apply(machine.measured)._asdict()
        print(
            "Nanoseconds:", ", ".join(f"{name} {1e9 * cost:.3g}" for name, cost in prices.items())
        )
        print(f"Each case's code runs after this, and its last statements are timed:\n{PREAMBLE}\n")
        timed = partial(measure, cap=arguments.cap, wall=arguments.wall)
        for outcome in pool.imap(timed, (seed for some in arguments.seeds for seed in some)):
            outcomes.append(outcome)
            print(line(outcome), flush=True)
            if arguments.all or outcome.verdict != "met":
                print(textwrap.indent(outcome.code, "    "), flush=True)
    timed_cases = sorted((each for each in outcomes if each.seconds), key=lambda each: -each.ratio)
    if timed_cases:
        print("\nThe worst:", *map(line, timed_cases[:10]), sep="\n  ")
        print(f"The median: {timed_cases[len(timed_cases) // 2].ratio:.1f}×")
    verdicts = Counter(outcome.verdict for outcome in outcomes)
    print(", ".join(f"{count} {verdict}" for verdict, count in sorted(verdicts.items())))
    return int(any(verdict.isupper() for verdict in verdicts))


if __name__ == "__main__":
    sys.exit(main())
