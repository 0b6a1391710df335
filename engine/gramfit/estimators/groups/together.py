"""The coefficients of many groups in the basis that they share, for predicting them in one pass."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gramfit.estimators.covariance import Classical
from gramfit.estimators.estimates import Estimates
from gramfit.estimators.estimator import estimates_with
from gramfit.estimators.groups.batches import batches_of, least_squares_of, penalised_of, stacked
from gramfit.estimators.groups.members import Members
from gramfit.estimators.least_squares import ENOUGH_DIGITS
from gramfit.estimators.stack import Stack, Status
from gramfit.estimators.two_stage import TwoStage
from gramfit.solve.basis import Basis
from gramfit.solve.groups.group_index import GroupIndex
from gramfit.solve.groups.partition import GroupBatch
from gramfit.solve.penalties import Penalty
from gramfit.solve.solution import Solution
from gramfit_kernels.arrays import DDVector, Flags


@dataclass(frozen=True, eq=False, kw_only=True)
class GroupCoefficients(Solution):
    """The solution of one group, with the fitted coefficients of each in turn."""

    group_index: GroupIndex
    fitted: DDVector  # (2, groups·functions)

    def fitted_coef(self, response: int) -> DDVector:
        return self.fitted


class Together(NamedTuple):
    estimates: Estimates
    serves: Flags  # By group. The others have something to report, or need sums of their own.


def together(stack: Stack, response: int) -> Together | None:
    """None if it would serve no group."""
    members, problem = stack.member, stack.problem
    design, serves = problem.model.design, stack.arrays.status[:, response] == Status.OK
    is_plain = not (design.absorbed or design.has_smooths)
    is_plain &= not (design.instruments and design.forgetting)
    if not (isinstance(members, Members) and is_plain and serves.any()):
        return None
    partition, basis, example = members.groups.partition, Basis(design, problem.sums), None
    serves[list(members.groups.far_sums)] = False
    fitted = np.zeros((2, len(partition), basis.size))
    for groups in batches_of(range(len(partition)), basis):
        batch = partition.batch(groups)
        solution, coef, is_sound = _solved(basis, batch, response, stack.estimator.penalty)
        own, fitted[:, batch.span] = serves[batch.span], coef.swapaxes(0, 1)
        own &= is_sound
        if example is None and own.any():
            example = solution, np.arange(len(own)) == own.argmax()
    if example is None:
        return None
    fitted[0, :, basis.place_of(design.responses[response])] += 1.0
    solution, chosen = example
    one = stacked([solution], chosen)
    found = GroupCoefficients(
        one.system,
        one.solved,
        one.counts,
        group_index=partition.group_index,
        fitted=fitted.reshape(2, -1),
    )
    return Together(estimates_with(problem, Classical(found, response)), serves)


@np.errstate(all="ignore")
def _solved(
    basis: Basis, batch: GroupBatch, response: int, penalty: Penalty | None
) -> tuple[Solution, DDVector, Flags]:
    """Least squares, each group's augmented coefficients, and whether those can be relied on."""
    solution = ordinary = least_squares_of(basis, batch)
    is_sound = ~ordinary.aliased.any(axis=1)
    if basis.model.instruments:
        solution = TwoStage.of_stack(ordinary)
    elif penalty is not None:
        widths = np.full(len(batch), basis.width)
        solution, is_minimum = penalised_of(ordinary, response, penalty, widths)
        is_sound, response = is_sound & is_minimum, 0
    is_sound &= solution.digits(response) >= ENOUGH_DIGITS
    return ordinary, solution.solved.augmented_coef[:, response], np.asarray(is_sound)
