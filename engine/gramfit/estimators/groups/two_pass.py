"""Covariances by group that need a second pass, for as many groups at a time as memory allows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gramfit.estimators.covariance import Covariances, TwoPassType
from gramfit.estimators.estimates import Estimates
from gramfit.estimators.groups.batches import Results, stacked
from gramfit.estimators.groups.rereading import ByGroup
from gramfit.estimators.problem import Problem
from gramfit.estimators.stack import Status
from gramfit.estimators.two_stage import TwoStage
from gramfit.passes.accumulate import accumulate
from gramfit.solve.groups.partition import Partition
from gramfit.solve.solution import Solution
from gramfit_kernels.arrays import Indices, Integers

PASS_CELLS = 1 << 23  # Entries of Gram matrices to hold for one pass, at about 120 bytes each.
_ALONE_CELLS = 400  # The objects of a group that is solved alone take as much as this many more.

Part = tuple[Sequence[int] | Integers, Sequence[Covariances]]
"""Groups that shared a `Solution` in a second pass, and their covariances for each response."""


class TwoPassErrors(NamedTuple):
    """The covariances that second passes found."""

    parts: Sequence[Sequence[Covariances]]  # By part, then by response and any first stage.
    places: Indices  # (groups, 2): each one's part, or -1 for none, and its system in that part.

    @staticmethod
    def of(parts: Sequence[Part], group_count: int) -> TwoPassErrors:
        places = np.full((group_count, 2), -1, np.int32)
        for number, (groups, _) in enumerate(parts):
            places[groups, 0], places[groups, 1] = number, np.arange(len(groups))
        return TwoPassErrors([covariances for _, covariances in parts], places)

    def added_to(self, classical: Estimates, group: int) -> Estimates:
        part, system = self.places[group].tolist()
        if part < 0:
            return classical
        return _with_errors(classical, self.parts[part], system)


def _with_errors(classical: Estimates, found: Sequence[Covariances], system: int) -> Estimates:
    """`found` has the covariances of each response, and then those of any first stage."""
    of_first = found[len(found) - len(classical.first_stage) :]
    return replace(
        classical,
        covariance=found[classical.response].covariance(system, classical.solution),
        first_stage=tuple(_with_errors(each, of_first, system) for each in classical.first_stage),
    )


def errors_together(
    out: Results,
    problem: Problem,
    covariance: TwoPassType,
    partition: Partition,
    groups: range,
    batches: Iterable[Solution],
) -> list[Part]:
    """Fill in the errors of those consecutive groups that have full rank but for absent levels."""
    assert problem.reading is not None
    solutions, arrays, run = list(batches), out.arrays, slice(groups.start, groups.stop)
    chosen = np.zeros(len(partition), np.bool_)
    chosen[run] = out.is_final[run] & (arrays.status[run].max(axis=1) < Status.COLLINEAR)
    chosen[out.to_read_again()] = False
    if not chosen.any():
        return []
    solution, group_index = stacked(solutions, chosen[run]), partition.group_index.among(chosen)
    solutions.clear()  # `solution` is a copy, and a large one.
    stages = [solution]
    if solution.basis.model.instruments:
        solution = TwoStage.of_stack(solution)
        stages = [solution, solution.first_stage]
    found = []
    for stage in stages:
        for response in range(len(stage.basis.responses)):
            reweighting, finish = covariance.second_pass(stage, response, group_index)
            found.append(finish(accumulate(problem.model, problem.reading, reweight=reweighting)))
    for response in range(len(solution.basis.responses)):
        se, digits = found[response].se_and_digits(solution)
        arrays.se[chosen, response] = se
        lacking = np.asarray((np.isnan(se) & ~solution.aliased[:, solution.shown]).any(axis=1))
        arrays.limit((chosen, response), digits, lacking)
    return [(np.flatnonzero(chosen), found)]


def errors_alone(
    parts: list[Part],
    problem: Problem,
    covariance: TwoPassType,
    partition: Partition,
    solved: Iterator[tuple[int, list[Estimates]]],
) -> Iterator[tuple[int, list[Estimates]]]:
    """The same estimates with their covariances, which `parts` gains too."""
    assert problem.reading is not None
    while held := _for_one_pass(solved):
        found: dict[int, list[Covariances]] = {group: [] for group in held}
        fits = {group: [*each, *each[0].first_stage] for group, each in held.items()}
        for place in range(max(map(len, fits.values()))):
            chosen = {group: each[place] for group, each in fits.items() if place < len(each)}
            split = ByGroup.of(partition, chosen)
            passes = {
                group: covariance.second_pass(each.solution, each.response)
                for group, each in chosen.items()
            }
            rules = {group: each.reweighting for group, each in passes.items()}
            sums = accumulate(problem.model, problem.reading, split=split, reweight=rules)
            for group in chosen:
                found[group].append(passes.pop(group).finish(sums.pop(group)))
            rules.clear()
        del fits, chosen
        for group, covariances in found.items():
            parts.append(([group], covariances))
            yield group, [_with_errors(each, covariances, 0) for each in held.pop(group)]


def _for_one_pass(solved: Iterator[tuple[int, list[Estimates]]]) -> dict[int, list[Estimates]]:
    """The next groups, until their solutions fill the memory that a second pass may hold."""
    held, cells = {}, 0
    for group, members in solved:
        held[group] = members
        cells += members[0].solution.basis.size ** 2 + _ALONE_CELLS
        if cells >= PASS_CELLS:
            break
    return held
