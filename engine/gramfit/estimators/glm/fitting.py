"""From the first pass's sums to a maximum of the likelihood, on the rows that allow one."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from gramfit.design import Design
from gramfit.errors import DataError, FormulaError
from gramfit.estimators.glm import separation
from gramfit.estimators.glm.families import Family
from gramfit.estimators.glm.infinite import infinite_columns, notes_on_meaning
from gramfit.estimators.glm.likelihood import Likelihood
from gramfit.estimators.glm.newton import Maximum, Newton
from gramfit.estimators.glm.passes import Passes
from gramfit.estimators.glm.rules import FinalRule, ObservedRule
from gramfit.estimators.glm.start import level_means
from gramfit.estimators.glm.step_bound import greatest_magnitudes
from gramfit.estimators.least_squares import with_far_levels_centred
from gramfit.estimators.problem import Problem
from gramfit.formula import name_of
from gramfit.passes.rows import predictor_variables
from gramfit.solve import rounding
from gramfit.solve.digits import as_digits
from gramfit.solve.fixed_effects.singletons import Singletons
from gramfit.solve.fixed_effects.terms import FixedEffect
from gramfit.solve.solution import Solution
from gramfit.solve.working import DroppedLevels, SeparatingStep, WorkingSolution
from gramfit.sums.sums import Sums
from gramfit_kernels.likelihoods import LEAST_PER_SCORE

_FEW_TRIALS = 50  # For each effect. The bias of a binomial slope is about 1 over their number.

_MOST_USUAL_SQUARE = 1e2  # Of a row's working residual, on average.
_NEWTON_DIGITS = 10.0  # What its stopping rule leaves in the weights, and so in the errors.


def check_design(design: Design) -> None:
    formula = design.formula
    if design.instruments:
        raise FormulaError(
            "Instruments cannot be combined with family=. Leave out family= for two-stage least "
            "squares, or add the first stage's residuals as a term (a control function)."
        )
    if design.options.has_known_variance:
        raise FormulaError(
            "A family sets each row's variance, so it cannot be known beforehand. Leave out "
            'weight_kind="absolute", or family=.'
        )
    if design.responses[0] in predictor_variables(design):  # Each pass replaces it.
        name = name_of(formula.responses[0])
        raise FormulaError(f"{name} is both the response and in a term. Leave that term out.")


def maximum_likelihood(
    problem: Problem, family: Family, *, drops_singletons: bool
) -> tuple[Solution, Likelihood]:
    """The solution of the last weighted least-squares problem, which has the `FinalRule`."""
    rows = _Rows(with_far_levels_centred(problem), family, drops_singletons)
    iterations = 0
    while True:
        rows.leave_out_levels()
        try:
            newton = Newton(rows.passes, rows.rule, rows.observed, rows.mean_offset)
            found = newton.maximise()
        except DataError as error:  # It may be of a level that was left out.
            raise DataError(" ".join([str(error), *rows.notes])) from error.__cause__
        iterations += newton.iterations
        if isinstance(found, Maximum):
            break
        rows.leave_out_separated(found.step, found.terms)
    rows.check_separation()
    rule = FinalRule(family, rows.rule.left_out, rows.rule.observations, found.dispersion)
    weight_sum, notes = float(rows.observed.dense[0]), rows.notes
    infinite: tuple[str, ...] = ()
    solution = found.solution
    if rows.separated and (solution.aliased[0, solution.shown].any() or _has_references(solution)):
        kept, whole = rows.passes.solve(rows.observed), rows.passes.solve(rows.first)
        infinite = infinite_columns(kept.unpenalised, whole.unpenalised)
        notes += notes_on_meaning(kept, whole, infinite)
    if family.is_binomial:
        notes += _note_on_bias(found.solution, weight_sum)
    return WorkingSolution.under(rule, found.solution), Likelihood(
        family, found.deviance, found.null_deviance, found.loglik, iterations, weight_sum,
        rows.separated, rows.singletons, found.has_fractions, problem.sums, infinite, tuple(notes),
        _digits(found.solution, rows.observed),
    )  # fmt: skip


def _digits(solution: Solution, observed: Sums) -> float:
    """Fewer than usual if a row far out is so badly fitted that its weight was raised to a floor.

    Those weights add up to at most the floor's square times the working residuals' sum of squares.
    """
    squares = float(solution.rss[0, 0])
    if squares <= _MOST_USUAL_SQUARE * observed.dense[0]:
        return _NEWTON_DIGITS
    factor, basis = solution.solved.basis_inverse_cholesky[0], solution.basis
    sizes = np.abs(factor) @ greatest_magnitudes(observed)[rounding.structure(basis).slots]
    return min(_NEWTON_DIGITS, float(as_digits(LEAST_PER_SCORE**2 * squares * (sizes @ sizes))))


class _Rows:
    """The rows that are still in the fit, and their sums with the response as it was observed."""

    def __init__(self, problem: Problem, family: Family, drops_singletons: bool) -> None:
        assert problem.reading is not None
        first = _with_uncentred_response(problem.sums)
        design = first.design
        self._family, self._drops_singletons = family, drops_singletons
        self._response = name_of(design.formula.responses[0])
        self._mean = level_means(first, None)  # Any solution serves a pass that fits nothing.
        self._left_out: list[DroppedLevels | SeparatingStep] = []
        self._levels: list[separation.PerfectLevels] = []
        self._notes_on_rows: list[str] = []
        # The rank before rows were last left out as separated by columns, how many, and by which.
        self._unconfirmed: tuple[int, int, separation.DivergingTerms] | None = None
        self.passes = Passes(problem.model, problem.reading, first, problem.sample)
        self.first = self.observed = first
        self.separated = self.singletons = 0
        if design.offset or (first.shared and first is not problem.sums):
            self._sum_again()
        family.check_range(self._response, *self._response_range())
        self.mean_offset = separation.mean_response(self.observed) - separation.mean_response(first)

    @property
    def rule(self) -> ObservedRule:
        sums = self.observed
        is_frequency = sums.design.options.weight_kind == "frequency"
        return ObservedRule(
            self._family, tuple(self._left_out), sums.dense[0] if is_frequency else sums.n
        )

    @property
    def notes(self) -> list[str]:
        on_levels = separation.notes_on_levels(self._family, self._levels, self._response)
        return [*on_levels, *self._notes_on_rows]

    def leave_out_levels(self) -> None:
        """Those that are fitted perfectly, and singletons. Either may then make more of both."""
        while True:
            self._check_variation()
            if perfect := list(separation.perfect_levels(self._family, self.observed)):
                self._levels += perfect
                self._left_out += (each.levels for each in perfect)
                self.separated += self._sum_again()
            elif alone := list(self._singleton_levels()):
                self._left_out += alone
                self.singletons += self._sum_again()
            else:
                return

    def leave_out_separated(self, step: SeparatingStep, terms: separation.DivergingTerms) -> None:
        """A binomial fit is refused instead, unless only its fixed effects diverge."""
        rank = self._rank() if terms.columns else None
        self._left_out.append(step)
        self.separated += (count := self._sum_again())
        if rank is not None:
            self._unconfirmed = rank, count, terms
        if self._family.is_binomial and (terms.columns or not terms.fixed_effects):
            self.check_separation()
            raise separation.separation_error(count, terms, self._response)
        self._notes_on_rows.append(separation.note_on_rows(count, terms, self._response))

    def check_separation(self) -> None:
        """Leaving out separated rows lowers the rank. Rows that only lie far out do not."""
        if self._unconfirmed and self.observed.n:
            rank, count, terms = self._unconfirmed
            if self._rank() >= rank:
                raise separation.far_values_error(count, terms)

    def _response_range(self) -> list[float]:
        slot = self.observed.design.responses[0] + 1
        return [float(end) for end in self.observed.stats.extents[:, slot]]

    def _rank(self) -> int:
        return int(self.passes.solve(self.observed).rank[0])

    def _singleton_levels(self) -> Iterator[DroppedLevels]:
        sums, design = self.observed, self.observed.design
        terms = [FixedEffect(term, sums) for term in design.absorbed if self._drops_singletons]
        if found := Singletons.of(terms, design.responses, sums):
            for term, left in found.counts.items():
                yield DroppedLevels(term.key, term.table, left == 0)

    def _sum_again(self) -> int:
        """Returns how many rows have gone."""
        before = self.observed.n
        self.observed = self.passes.run(self._mean, self.rule)[0]
        return before - self.observed.n

    def _check_variation(self) -> None:
        if not self.observed.n:
            raise DataError(
                "No rows are left to fit, since each is a singleton or is fitted perfectly. Use "
                f"coarser factors. {' '.join(self.notes)}".strip()
            )
        lowest, highest = self._response_range()
        if lowest == highest and lowest in (0, self._family.highest):
            raise DataError(
                f"{self._response} is {lowest:g} in every row, so a {self._family.name} model has "
                "nothing to explain. Check the response, and where=."
            )


def _has_references(solution: Solution) -> bool:
    return any(coding.reference >= 0 for coding in solution.basis.codings.values())


def _with_uncentred_response(sums: Sums) -> Sums:
    """Every pass keeps the centres of the first, and the working response is not near y."""
    centres, slot = sums.centres.copy(), sums.design.responses[0] + 1
    if not centres[slot]:
        return sums
    centres[slot], moved = 0.0, sums.copy()
    moved.move_to(centres)
    return moved


def _note_on_bias(solution: Solution, weight_sum: float) -> Iterator[str]:
    """The incidental parameter problem (Neyman and Scott)."""
    effects = solution.effects
    if not effects or solution.shown.start == solution.basis.width:
        return
    trials = max(weight_sum, float(solution.counts[0])) / sum(effects.ranks.values())
    if trials < _FEW_TRIALS:
        yield (
            f"With only {trials:.3g} observations to each fixed effect, a binomial fit is biased "
            "away from zero, however many levels there are: at 2 rows a level, a logit slope of 1 "
            "comes out as 2. The errors do not allow for that. Use coarser effects, or least "
            "squares."
        )
