"""`Estimator`: the one route from sums to `Estimates`."""

from __future__ import annotations

from dataclasses import dataclass, replace

from gramfit.design import Design
from gramfit.errors import DataError, FormulaError
from gramfit.estimators.covariance import CLASSICAL, Covariance, CovarianceType, NoCovariance
from gramfit.estimators.estimates import Estimates
from gramfit.estimators.glm.families import Family
from gramfit.estimators.glm.fitting import check_design, maximum_likelihood
from gramfit.estimators.least_squares import least_squares, with_far_levels_centred
from gramfit.estimators.problem import Problem
from gramfit.estimators.two_stage import TwoStage
from gramfit.solve.equations import system_of
from gramfit.solve.penalised import PenalisedEquations
from gramfit.solve.penalties import Penalty, checked_penalty, strengths
from gramfit.solve.solution import Solution


@dataclass(frozen=True, slots=True)
class Estimator:
    """The solving options, checked before any row is read."""

    covariance: CovarianceType = CLASSICAL
    penalty: Penalty | None = None
    allow_few_rows: bool = False  # Whether to alias the later columns if they outnumber the rows.
    singletons: str = "drop"
    family: Family | None = None
    # Replaces `covariance` in a Poisson fit whose response turns out not to be whole numbers.
    for_fractions: CovarianceType | None = None

    def __post_init__(self) -> None:
        if self.singletons not in ("drop", "keep"):
            raise FormulaError(f'singletons={self.singletons!r} is unknown. Use "drop" or "keep".')
        if self.penalty is None:
            return
        if self.family:
            raise FormulaError("A penalty cannot be combined with family=. Leave out one of them.")
        if self.covariance != CLASSICAL:
            raise FormulaError(
                f"A penalised fit has no standard errors, so it cannot have {self.covariance.name} "
                'ones. Leave out penalty=, or give se="classical".'
            )
        strengths(checked_penalty(self.penalty), 1.0)

    def check(self, design: Design) -> None:
        """Refuse a model that it cannot estimate."""
        if self.family:
            check_design(design)
        if design.has_smooths and self.penalty is not None:
            raise FormulaError(
                "A smooth has its own penalty, so it cannot be combined with penalty=. Leave that "
                "out, or write ns(x, df=5) in place of the smooth."
            )
        if design.has_smooths and self.covariance != CLASSICAL:
            raise FormulaError(
                f"With a smooth the errors cannot be {self.covariance.kind(design)}, since REML "
                'takes the rows to be independent and alike. Give se="classical", or write '
                "ns(x, df=5) in place of the smooth."
            )
        if self.penalty is not None and design.absorbed:
            raise FormulaError(
                "A penalty cannot be combined with fixed effects. Write the factors as C(...) "
                "terms, which are then penalised too."
            )
        if self.penalty is not None and design.instruments:
            raise FormulaError("A penalty cannot be combined with instruments. Leave out penalty=.")

    def se_kind(self, design: Design) -> str:
        return self.covariance.kind(design) if self.penalty is None else NoCovariance.kind

    def estimate(self, problem: Problem) -> list[Estimates]:
        """The estimates of each response, from all the problem's rows."""
        if self.family:
            return [self._generalised(problem, self.family)]
        if self.penalty is not None:
            problem = with_far_levels_centred(problem)
            design, sums = problem.model.design, problem.sums
            systems = (system_of(sums, each) for each in each_response(design))
            return [
                penalised_estimates(problem, PenalisedEquations(s), self.penalty) for s in systems
            ]
        if problem.model.design.has_smooths:
            problem = with_far_levels_centred(problem)
            return [self._smoothed(problem, each) for each in each_response(problem.model.design)]
        solution = least_squares(problem, self.allow_few_rows)
        solution = solution.without_singletons() if self.singletons == "drop" else solution
        estimates = self._with_covariances(problem, solution)
        if not isinstance(solution, TwoStage):
            return estimates
        first_stage = tuple(self._with_covariances(problem, solution.first_stage))
        return [replace(each, first_stage=first_stage) for each in estimates]

    def _smoothed(self, problem: Problem, design: Design) -> Estimates:
        threads = problem.reading.runner.threads if problem.reading else None
        solution = Solution.of(problem.sums, design, threads=threads).checked()
        solution = solution.without_singletons() if self.singletons == "drop" else solution
        return self._with_covariances(problem, solution)[0]

    def _with_covariances(self, problem: Problem, solution: Solution) -> list[Estimates]:
        model = problem.model.with_design(solution.sums.design)
        return [
            estimates_with(problem, self.covariance.of(solution, response, model, problem.reading))
            for response in range(len(solution.basis.responses))
        ]

    def _generalised(self, problem: Problem, family: Family) -> Estimates:
        drops = self.singletons == "drop"
        solution, likelihood = maximum_likelihood(problem, family, drops_singletons=drops)
        covariance, notes, design = self.covariance, likelihood.notes, solution.sums.design
        has_precision_weights = design.weights and design.options.weight_kind == "precision"
        if likelihood.has_fractions and covariance == CLASSICAL:
            if family.is_binomial and not has_precision_weights:
                raise DataError(
                    "The response has fractions, and classical errors need the number of trials "
                    'behind each. Give those as weights=, with no weight_kind=, or use se="HC1".'
                )
            if self.for_fractions and not family.is_binomial:
                if design.has_smooths:
                    raise DataError(
                        "The response has fractions, so its unit would set how smooth a Poisson "
                        'fit is. Give counts with an offset(), or use family="gamma". If its '
                        'variance does equal its mean, give se="classical".'
                    )
                covariance = self.for_fractions
                notes += (
                    f"The response has fractions, so the errors are {covariance.name}: classical "
                    "ones would depend on its unit.",
                )
        elif covariance == CLASSICAL and family.has_known_dispersion and has_precision_weights:
            notes += (
                "Classical errors take each weight as that many observations. For sampling "
                'weights, or weights in another unit, use se="HC1".',
            )
        found = covariance.of(solution, 0, problem.model.with_design(design), problem.reading)
        return replace(estimates_with(problem, found), extra_notes=notes, likelihood=likelihood)


def penalised_estimates(
    problem: Problem, equations: PenalisedEquations, penalty: Penalty
) -> Estimates:
    """A path passes the same `equations` for each penalty, since each solve starts the next."""
    l1, l2 = strengths(penalty, equations.weight)
    found = equations.solver.minimise(l1, l2).as_stack()
    solution = equations.solution(found, l2, problem.sums.tables[()].counts)
    return estimates_with(problem, NoCovariance(solution, 0), penalty)


def estimates_with(
    problem: Problem, covariance: Covariance, penalty: Penalty | None = None
) -> Estimates:
    """The estimates of the solution and response that the covariance belongs to."""
    solution = covariance.solution
    model = problem.model.with_design(solution.sums.design)
    return Estimates(model, solution, covariance.response, covariance, penalty, problem.defaults)


def each_response(design: Design) -> list[Design]:
    if len(design.responses) == 1:
        return [design]
    return [
        replace(design, formula=replace(design.formula, responses=(written,)), responses=(number,))
        for written, number in zip(design.formula.responses, design.responses, strict=True)
    ]
