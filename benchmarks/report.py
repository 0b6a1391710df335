"""One race's results, as text."""

from collections import Counter
from collections.abc import Mapping

from benchmarks.peers import REFEREE
from benchmarks.races import SPAWNING, Race
from benchmarks.targets import OURS, Result, shared_digits


def print_results(race: Race, results: Mapping[str, Result]) -> Counter[str]:
    """Print a line for each contestant and each target, and count the verdicts."""
    verdicts: Counter[str] = Counter()
    judges = [name for name in (REFEREE, OURS, *results) if name in results]
    judge = next((name for name in judges if results[name].answer.keys() - {"n"}), None)
    for name, result in results.items():
        if result.problem:
            verdicts["unavailable" if result.unavailable else "FAILED"] += 1
            print(f"  {name:<16} no result: {result.problem.splitlines()[0]}")
            continue
        ratio = f"{result.ratio:7.2f}×" if result.ratios else ""
        line = f"  {name:<16}{len(result.runs):>2} ×{_duration(result.seconds):>10}{ratio}"
        if race.group not in SPAWNING:
            line += f" {result.megabytes:7,.0f} MB"
        if judge and name != judge:
            digits = shared_digits(result.answer, results[judge].answer, strict=judge == REFEREE)
            if digits is not None:
                line += "  " + _agreement(name, judge, digits, digits >= race.agreement, verdicts)
        print(line)
    for target in race.targets:
        judged = target.judge(results)
        verdict = "not judged" if judged is None else "met" if judged[1] else "MISSED"
        verdicts[verdict] += 1
        figure = f" {judged[0]:.3g}" if judged else ""
        bound = f"at {'least' if target.at_least else 'most'} {target.bound:g}"
        print(f"  {verdict}: {target.what}{figure}, target {bound}")
    return verdicts


def _agreement(name: str, judge: str, digits: float, enough: bool, verdicts: Counter[str]) -> str:
    if enough:
        return f"agrees with {judge} to {digits:.1f} digits"
    if judge == REFEREE and name != OURS:
        return f"this peer is wrong: {digits:.1f} correct digits"
    verdicts["DISAGREED"] += 1
    return f"DISAGREES with {judge}: {digits:.1f} digits shared"


def _duration(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.1f} µs"
    return f"{seconds * 1e3:.1f} ms" if seconds < 1 else f"{seconds:.2f} s"
