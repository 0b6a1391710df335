import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path

import psutil

from benchmarks import remove_handicaps
from benchmarks.contestants.by_hand import CORES
from benchmarks.lanes import run_race
from benchmarks.peers import PEERS
from benchmarks.races import ON_REQUEST, RACES
from benchmarks.report import print_results
from benchmarks.targets import OURS
from datasets import UnavailableError


def parse_arguments() -> argparse.Namespace:
    groups: dict[str, list[str]] = {}
    for name, race in RACES.items():
        groups.setdefault(race.group, []).append(name)
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description="Race gramfit against its peers. Exits 1 on a miss, fault or disagreement.",
        epilog="groups and their cases:\n"
        + "\n".join(f"  {group:<10} {' '.join(names)}" for group, names in groups.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help="cases or groups; by default all groups but large")
    add("--data", type=Path, default=Path(tempfile.gettempdir(), "data"), help="keeps the inputs")
    add("--scale", type=float, default=1.0, help="a multiple of the usual rows; targets assume 1")
    add("--repeat", type=int, default=7, help="alternating runs, of which the median counts")
    add(
        "--only", default="", metavar="A,B", help="run these contestants alone, e.g. gramfit,decode"
    )
    add("--skip", default="", metavar="A,B", help="leave these contestants out")
    add("--lean", action="store_true", help="leave out the peers that no target names")
    add("--memory", type=float, metavar="GB", help="a contestant's cap; by default 3/4 of free RAM")
    arguments = parser.parse_args()

    arguments.only, arguments.skip = (
        set(names.split(",")) - {""} for names in (arguments.only, arguments.skip)
    )
    if unknown := set(arguments.cases) - {*RACES, *groups}:
        parser.error(f"no such case or group: {', '.join(sorted(unknown))}; --help lists them")
    if unknown := (arguments.only | arguments.skip) - {OURS, *PEERS}:
        parser.error(f"no such contestant: {min(unknown)}; choose from {OURS}, {', '.join(PEERS)}")
    if arguments.scale <= 0 or arguments.repeat < 1:
        parser.error("--scale and --repeat must be positive")
    wanted = arguments.cases or [group for group in groups if group not in ON_REQUEST]
    arguments.cases = list(dict.fromkeys(n for case in wanted for n in groups.get(case, [case])))
    return arguments


def main() -> int:
    arguments = parse_arguments()
    remove_handicaps()
    cap = 1e3 * (arguments.memory or 0.75e-9 * psutil.virtual_memory().available)
    print(f"{CORES} cores, scale {arguments.scale:g}, median of {arguments.repeat}")
    print("Each line: runs, time, time over gramfit's, peak private memory of its process")
    verdicts: Counter[str] = Counter()
    for name in arguments.cases:
        race = RACES[name]
        left_out = arguments.skip | set(race.also if arguments.lean else ())
        wanted = (arguments.only or race.contestants.keys()) - left_out
        entrants = [entrant for entrant in race.contestants if entrant in wanted]
        print(f"\n{name}", flush=True)
        try:
            results = run_race(
                name, entrants, arguments.data, arguments.scale, arguments.repeat, cap
            )
        except UnavailableError as error:
            print(f"  not run: {error}")
            verdicts["unavailable"] += 1
        else:
            verdicts += print_results(race, results)
    print("\n" + ", ".join(f"{count} {verdict}" for verdict, count in sorted(verdicts.items())))
    return int(any(verdict.isupper() for verdict in verdicts))


if __name__ == "__main__":
    sys.exit(main())
