"""From sums to `Fits`."""

from dataclasses import replace
from functools import partial

import numpy as np

from gramfit.api.fits import Fits
from gramfit.api.result import Fit
from gramfit.base import limits
from gramfit.errors import DataError, LimitError
from gramfit.estimators.groups.figures import Figures, Status
from gramfit.estimators.groups.keys import Keys
from gramfit.estimators.groups.members import Made, Method
from gramfit.estimators.groups.rereading import Rereader
from gramfit.estimators.groups.stack import solve_groups
from gramfit.estimators.least_squares import ENOUGH_DIGITS
from gramfit.inference.second_pass import ScorePass
from gramfit.parallel.threads import usable_cores
from gramfit.solve.basis import Basis
from gramfit.solve.groups.partition import Partition, check_group_count
from gramfit.solve.sparse_vectors import check_bytes
from gramfit.sums.sums import Sums


def count_groups(sums: Sums, _: object) -> None:
    """A pass limits the levels of each label by itself, but not their combinations."""
    if table := sums.tables.get(tuple(sorted(sums.design.by))):
        check_group_count(table.size)


def solve_fits(
    sums: Sums, method: Method, threads: int | None = None, again: Rereader | None = None
) -> Fits:
    model, first = method.model, method.from_sums
    if not model.by or not sums.n:  # With no rows, solving says why there are none.
        return by_response(sums, method, method.fits(sums))
    partition, basis = Partition(sums), Basis(replace(model, absorbed=()), sums)
    if method is not first:
        _check_room_for_scores(partition, basis, method.kind)
    figures, unanchored, by_levels = solve_groups(
        partition, basis, threads or usable_cores(), first
    )
    if again and 0 < len(blurred := _blurred(figures)) <= limits.GROUPS_READ_AGAIN:
        partition.apart = again.sums(partition, blurred)
        figures.status[blurred] = by_levels[blurred, None]

    made: Made = {}
    places = {name: place for place, name in enumerate(basis.names)}
    for group in partition.apart if method.is_plain else range(len(partition)):
        for response, fit in enumerate(_fit_alone(partition, group, first, figures)):
            if method is first:
                figures.record((group, response), fit, places)
            else:
                made[group, response] = fit
    if again and made:
        made = _with_robust_errors(made, method, partition, again)
        for at, fit in made.items():
            figures.record(at, fit, places)

    figures.withhold(unanchored)
    shown = method.shown
    figures = replace(figures, coef=figures.coef[..., shown], se=figures.se[..., shown])
    fit_at = partial(method.member, partition, figures.status, made)
    return Fits(Keys(model, partition), basis.names[shown], figures, fit_at, method, sums)


def _blurred(figures: Figures) -> list[int]:
    """The groups that sums about a centre of their own would serve better."""
    short = (figures.digits < ENOUGH_DIGITS) & (figures.status < Status.FAILED)
    return np.flatnonzero((short | (figures.status == Status.IMPRECISE)).any(axis=1)).tolist()


def _fit_alone(partition: Partition, group: int, method: Method, figures: Figures) -> list[Fit]:
    """A fit for each response; or none, and then the group's status says why."""
    if figures.status[group].min() < Status.FAILED:
        try:
            return method.fits(partition.alone(group))
        except DataError:
            figures.status[group] = np.maximum(figures.status[group], Status.FAILED)
    return []


def _check_room_for_scores(partition: Partition, basis: Basis, kind: str) -> None:
    if len(partition) > limits.GROUPS_READ_AGAIN:
        raise LimitError(
            f"There are {len(partition):,} groups, and with {kind} errors the limit is "
            f"{limits.GROUPS_READ_AGAIN:,}. Use coarser groups, or fit parts with where=."
        )
    check_bytes(128 * len(partition) * basis.size**2, f"{kind} errors by group")


def _with_robust_errors(fits: Made, method: Method, partition: Partition, again: Rereader) -> Made:
    """It takes a pass for each response."""
    made: Made = {}
    for response in range(len(method.model.responses)):
        solutions = {group: fit._solution for (group, at), fit in fits.items() if at == response}
        passes = {
            group: ScorePass.of(solution, response, method.kind, again.reader)
            for group, solution in solutions.items()
        }
        for group, errors in again.errors(partition, passes).items():
            made[group, response] = Fit(solutions[group], method.functions, response, errors)
    return made


def by_response(sums: Sums, method: Method, fits: list[Fit]) -> Fits:
    names = fits[0].names
    places = {name: place for place, name in enumerate(names)}
    figures = Figures.blank(np.array([fits[0].n]), len(fits), len(names))
    for response, fit in enumerate(fits):
        figures.record((0, response), fit, places)
    return Fits(Keys(method.model, None), names, figures, lambda _, at: fits[at], method, sums)
