"""`GroupStack`: the estimates of each group of `by`."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gramfit.base import limits
from gramfit.errors import DataError
from gramfit.estimators.covariance import CLASSICAL, Classical, CovarianceOf, StackedErrors
from gramfit.estimators.estimates import Estimates
from gramfit.estimators.estimator import Estimator, each_response, estimates_with
from gramfit.estimators.groups.batches import is_plain, solve_batch, stacked
from gramfit.estimators.groups.rereading import Rereader
from gramfit.estimators.least_squares import ENOUGH_DIGITS
from gramfit.estimators.problem import Problem
from gramfit.estimators.stack import ResponseStack, Stack, Status
from gramfit.parallel import Reading
from gramfit.parallel.cores import usable_cores
from gramfit.solve.basis import Basis
from gramfit.solve.groups.missing_levels import with_present_references
from gramfit.solve.groups.own_levels import OwnLevels, own_levels
from gramfit.solve.groups.partition import Partition
from gramfit.solve.solution import Solution, Unsolved
from gramfit.solve.sparse_vectors import check_bytes
from gramfit.sums.sums import Sums

_BATCH_CELLS = 1 << 17  # Entries of Gram matrices to solve at a time, which stay in cache.
_ROBUST_BYTES = 128  # For each entry of a group's Gram matrix: its solution, sums and meat.
_SOLVED_ALONE = 20_000  # Groups whose own solutions are held at a time, for one pass.
_NOTES = {
    Status.NO_REFERENCE_LEVEL: (
        "This group lacks the reference level that the others use, so its own first level serves."
    ),
    Status.IMPRECISE: (
        "This group's values are too far from the others', for their spread, to be fitted from "
        "shared sums. Use fit_many on data that can be read twice, or fit it alone with where=."
    ),
    Status.TOO_FEW_ROWS: "This group has fewer rows than the model has columns.",
}
_DROPPED = "Dropped rows are not counted by group. All the groups together lost {:,}."


def stack_of(problem: Problem, estimator: Estimator) -> Stack:
    """The problem's sums must not change afterwards."""
    is_grouped = problem.model.design.by and problem.sums.n  # With no rows, solving says why.
    return (GroupStack if is_grouped else ResponseStack)(problem, estimator)


class GroupStack(Stack):
    """It keeps the arrays, and what the sums cannot give. A member is solved when asked for."""

    def __init__(self, problem: Problem, estimator: Estimator) -> None:
        design, reading = problem.model.design, problem.reading
        self._partition = partition = Partition(problem.sums)
        basis = Basis(replace(design, absorbed=()), problem.sums)
        own = own_levels(partition, basis)
        shown = slice(1 if design.absorbed else 0, None)  # Fixed effects hold the intercept.
        needs_rows = estimator.covariance.needs_rows
        if needs_rows:
            needed = _ROBUST_BYTES * len(partition) * own.basis.size**2
            check_bytes(needed, f"{estimator.covariance.name} errors by group")
        super().__init__(problem, estimator, basis.names[shown], partition)
        self._from_sums = replace(estimator, covariance=CLASSICAL) if needs_rows else estimator
        self._own_sums: dict[int, Sums] = {}  # Of far groups, each about a centre of its own.
        self._robust: dict[tuple[int, int], CovarianceOf] = {}  # Of the groups solved alone.
        self._stacked: list[StackedErrors] = []  # Of the others, by response.
        self._systems = np.full(len(partition), -1)  # Each group's place among those others.

        threads = (reading and reading.runner.threads) or usable_cores()
        level_status, without_reference, solutions = self._solve_batches(own, threads)
        if reading and 0 < len(far := self._far_groups()) <= limits.GROUPS_READ_AGAIN:
            self._own_sums = Rereader(problem.model.reader, reading).sums(partition, far)
            self.status[far] = level_status[far, None]
        if reading and needs_rows:
            if not design.absorbed and own.columns is None:
                self._add_stacked_errors(solutions, reading)
            alone = np.flatnonzero(self._systems < 0).tolist()
            for start in range(0, len(alone), _SOLVED_ALONE):
                self._add_robust_errors(alone[start : start + _SOLVED_ALONE], reading)
        else:
            for group in self._own_sums if is_plain(estimator, design) else range(len(partition)):
                for response, estimates in enumerate(self._solve_alone(group)):
                    self._put((group, response), estimates)
        for array in (self.coef, self.se):
            np.copyto(array, np.nan, where=without_reference[:, None])
        self._blank_failures()

    def member(self, group: int, response: int) -> Estimates:
        status, problem = Status(self.status[group, response]), self._problem_of(group)
        note = _NOTES.get(status)
        if status <= Status.FAILED:
            try:
                found = self._with_robust_errors(self._one(problem, response), group)
            except DataError as error:
                note = str(error)
            else:
                lost = self.problem.sums.dropped
                notes = (note, _DROPPED.format(lost) if lost else None)
                return replace(found, extra_notes=tuple(filter(None, notes)))
        solution = Unsolved(problem.sums, problem.model.design)
        blank = estimates_with(problem, Classical(solution, response))
        return replace(blank, extra_notes=(str(note),))

    def _one(self, problem: Problem, response: int) -> Estimates:
        """Only this response's penalty is minimised; least squares solves all at once."""
        if self.estimator.penalty is None:
            return self._from_sums.estimate(problem)[response]
        model = problem.model.with_design(each_response(problem.model.design)[response])
        return self._from_sums.estimate(problem._replace(model=model))[0]

    def _with_robust_errors(self, classical: Estimates, group: int) -> Estimates:
        solution, response = classical.solution, classical.response
        if (system := int(self._systems[group])) >= 0:
            return replace(
                classical, covariance=self._stacked[response].covariance(system, solution)
            )
        robust = self._robust.get((group, response))
        return replace(classical, covariance=robust(solution)) if robust else classical

    def _problem_of(self, group: int) -> Problem:
        sums, model = self._own_sums.get(group) or self._partition.alone(group), self.problem.model
        design = with_present_references(model.design, sums)
        return Problem(model.with_design(design), sums, self.problem.defaults)

    def _solve_batches(
        self, own: OwnLevels, threads: int
    ) -> tuple[NDArray[np.uint8], NDArray[np.bool_], list[Solution]]:
        """Fill the arrays by least squares.

        Gives what `Batch` says of missing levels, and the solutions if robust errors need them.
        """
        count, step = len(self._partition), max(1, _BATCH_CELLS // own.basis.size**2)
        design = self.problem.model.design
        level_status = np.empty(count, np.uint8)
        without_reference = np.empty((count, len(self.names)), np.bool_)

        @np.errstate(all="ignore")  # A group that overflows gets a status, not a warning.
        def solve(at: slice) -> Solution | None:
            batch = solve_batch(own, at, design, self._from_sums)
            solution, self.status[at], level_status[at], lacking = batch
            own.put(self.coef, at, solution.coef, np.nan)
            own.put(self.se, at, solution.se, np.nan)
            own.put(without_reference, at, lacking, False)
            self.rss[at], self.r2[at] = solution.rss, solution.r2
            self.df_resid[at] = self.df_inference[at] = solution.df_resid[:, None]
            for response in range(len(self.keys.responses)):
                self.digits[at, response] = solution.digits(response)
            return solution if self.estimator.covariance.needs_rows else None

        batches = [slice(start, start + step) for start in range(0, count, step)]
        if threads == 1 or len(batches) == 1:
            solutions = list(map(solve, batches))
        else:
            with ThreadPoolExecutor(threads) as pool:
                solutions = list(pool.map(solve, batches))
        return level_status, without_reference, list(filter(None, solutions))

    def _far_groups(self) -> list[int]:
        """Those that sums about a centre of their own would serve better."""
        short = (self.digits < ENOUGH_DIGITS) & (self.status < Status.FAILED)
        return np.flatnonzero((short | (self.status == Status.IMPRECISE)).any(axis=1)).tolist()

    def _solve_alone(self, group: int) -> list[Estimates]:
        """For each response; or for none, and then the group's status says why."""
        if self.status[group].min() < Status.FAILED:
            try:
                return self._from_sums.estimate(self._problem_of(group))
            except DataError:
                self.status[group] = np.maximum(self.status[group], Status.FAILED)
        return []

    def _add_stacked_errors(self, solutions: list[Solution], reading: Reading) -> None:
        """For the groups of full rank but for absent levels. It takes a pass for each response."""
        chosen = self.status.max(axis=1) < Status.COLLINEAR
        chosen[list(self._own_sums)] = False
        if not chosen.any():
            return
        solution, directory = stacked(solutions, chosen), self._partition.directory.among(chosen)
        solutions.clear()  # With a million groups, the copy is large.
        self._systems[chosen] = np.arange(len(solution.counts))
        for response in range(len(self.keys.responses)):
            errors = self.estimator.covariance.of_stack(
                solution, response, self.problem.model, reading, directory
            )
            self._stacked.append(errors)
            at = chosen, response
            self.se[at], self.digits[at] = errors.se, np.minimum(self.digits[at], errors.digits)
            lacking = (np.isnan(errors.se) & ~solution.solved.aliased).any(axis=1)
            self.status[at] = np.maximum(self.status[at], lacking * Status.NO_STANDARD_ERRORS)

    def _add_robust_errors(self, groups: list[int], reading: Reading) -> None:
        """For groups that must be solved alone. It takes a pass for each response."""
        classical = {group: members for group in groups if (members := self._solve_alone(group))}
        solutions = {group: members[0].solution for group, members in classical.items()}
        for response in range(len(self.keys.responses) if solutions else 0):
            covariances = self.estimator.covariance.of_groups(
                solutions, response, self.problem.model, reading, self._partition.directory
            )
            for group, covariance in covariances.items():
                self._robust[group, response] = covariance
                estimates = self._with_robust_errors(classical[group][response], group)
                self._put((group, response), estimates)
