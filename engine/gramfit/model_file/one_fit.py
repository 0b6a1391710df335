"""One fit in a model file."""

from __future__ import annotations

import json
import math
from dataclasses import replace
from functools import partial

import numpy as np

from gramfit.base.caching import cached_property
from gramfit.design import Design
from gramfit.errors import StateError
from gramfit.estimators.covariance import CLASSICAL, Covariance
from gramfit.estimators.estimates import Estimates
from gramfit.estimators.estimator import Estimator, estimates_with
from gramfit.estimators.glm.families import Family
from gramfit.estimators.glm.likelihood import Likelihood
from gramfit.estimators.glm.rules import FinalRule
from gramfit.estimators.problem import Problem
from gramfit.inference.robust import Robust
from gramfit.inference.whitening import regressors
from gramfit.model_file.blocks import BlockReader, BlockWriter, Saved, number
from gramfit.passes.model import Model
from gramfit.solve.first_stage import FirstStage
from gramfit.solve.groups.missing_levels import with_present_references
from gramfit.solve.penalties import parse_penalty
from gramfit.solve.solution import Solution
from gramfit.solve.system import ChosenCurve
from gramfit.solve.working import WorkingSolution
from gramfit.state.defaults import Defaults
from gramfit.state.encoding import count_from, list_of, require
from gramfit.sums.sums import Sums
from gramfit_kernels.arrays import Floats

_AGREEMENT = 1e-5  # Relative, between the saved figures and those of solving again.
# The file's name for each array of a solution that a pass over the rows has refined.
_REFINED = {
    "coef": "coef",
    "rss": "rss",
    "inverse_cholesky": "inverse_cholesky",
    "residuals_in_basis": "augmented_coef",
    "inverse_cholesky_in_basis": "whitened",
}


def write_fit(estimates: Estimates, blocks: BlockWriter) -> Saved:
    solution, likelihood = estimates.solution, estimates.likelihood
    if isinstance(solution, FirstStage):
        raise StateError(
            "A first stage is saved only with its two-stage fit. Save that, and take first_stage "
            "from what load_model gives."
        )
    if math.isnan(solution.rss[0, 0]):
        raise StateError(" ".join(["This group has no fit to save.", *estimates.notes]))
    observed = likelihood.unweighted if likelihood else solution.sums.shared
    return {
        "sums": blocks.sums(solution.sums),
        "observed_sums": observed and blocks.sums(observed),
        "submodel": write_submodel(solution.basis.model, solution.sums.design),
        "response": estimates.response,
        "penalty": estimates.penalty and repr(estimates.penalty),
        "drops_singletons": bool(solution.singletons),
        "from_rows": _write_correction(solution.for_predicting, blocks),
        "smooths": [
            {"sp": each.sp, "constraints": blocks.array(each.constraints)}
            for each in solution.smooths
        ],
        "likelihood": likelihood and _write_likelihood(likelihood, solution),
        "covariances": [
            _write_covariance(each.covariance, blocks)
            for each in (estimates, *estimates.first_stage)
        ],
        "notes": estimates.extra_notes,
        "coef": blocks.array(estimates.coef),
        "se": blocks.array(estimates.se),
    }


def write_submodel(model: Design, whole: Design) -> Saved | None:
    """None if it is the model of the sums."""
    own, of_sums = (json.loads(design.to_json()) for design in (model, whole))
    return None if all(own[key] == of_sums[key] for key in ("formula", "names")) else dict(own)


def _write_correction(solution: Solution, blocks: BlockWriter) -> Saved | None:
    """What a further pass found, where the sums had left too few digits."""
    solved = solution.solved
    if solved.is_refined:
        return {name: blocks.array(getattr(solved, field)[0]) for name, field in _REFINED.items()}
    return {"rss": blocks.array(solved.rss[0])} if solution.rss_from_rows else None


def _write_likelihood(likelihood: Likelihood, solution: Solution) -> Saved:
    assert isinstance(solution, WorkingSolution)
    return {
        "family": likelihood.family.name,
        "link": likelihood.family.link,
        "observations": number(solution.rule.observations),
        "dispersion": number(solution.rule.dispersion),
        "deviance": number(likelihood.deviance),
        "null_deviance": number(likelihood.null_deviance),
        "loglik": number(likelihood.loglik),
        "weight_sum": number(likelihood.weight_sum),
        "digits": number(likelihood.digits),
        "iterations": likelihood.iterations,
        "separated": likelihood.separated,
        "singletons": likelihood.singletons,
        "has_fractions": bool(likelihood.has_fractions),
        "infinite": likelihood.infinite,
    }


def _write_covariance(covariance: Covariance, blocks: BlockWriter) -> Saved | None:
    """None if the sums give it."""
    if not isinstance(covariance, Robust):
        return None
    return {
        "kind": covariance.kind,
        "meat": blocks.array(covariance.meat),
        "df": number(covariance.df),
        "clusters": [*map(int, covariance.clusters)],
        "lags": covariance.lags,
        "details": covariance.details,
        "notes": covariance.notes,
    }


class FitReader:
    """Damage may raise any error."""

    def __init__(self, model: Model, defaults: Defaults, blocks: BlockReader) -> None:
        self._model, self._defaults, self.blocks = model, defaults, blocks
        self._solved: dict[str, list[Estimates]] = {}  # Several responses share one solution.

    def sums(self, number: int) -> Sums:
        return self.blocks.sums[count_from(number)]

    def problem(self, saved: Saved) -> Problem:
        sums = self.sums(saved["sums"])
        design = sums.design
        if saved["submodel"] is not None:
            design = design.submodel(Design.from_json(json.dumps(saved["submodel"])).formula)
        return Problem(self._model.with_design(design), sums, self._defaults)

    def fit(self, saved: Saved) -> Estimates:
        key = json.dumps([saved["sums"], saved["submodel"]])
        if key not in self._solved:
            self._solved[key] = self._solve(saved)
        found = self._solved[key][count_from(saved["response"])]
        fits = zip((found, *found.first_stage), saved["covariances"], strict=True)
        found, *first_stage = (self._with_covariance(*each) for each in fits)
        found = replace(found, first_stage=tuple(first_stage), extra_notes=_texts(saved["notes"]))
        self._check(found, saved)
        return found

    def _solve(self, saved: Saved) -> list[Estimates]:
        """Each response's estimates, with the errors that the sums give."""
        problem = self.problem(saved)
        design, sums = problem.model.design, problem.sums
        if design.by:  # The fit is of one group.
            design = with_present_references(design, sums)
            problem = problem._replace(model=problem.model.with_design(design))
        observed = None if saved["observed_sums"] is None else self.sums(saved["observed_sums"])
        if saved["likelihood"] is not None:
            assert observed is not None
            return [self._generalised(problem, saved, observed)]
        sums.shared, singletons = observed, "drop" if saved["drops_singletons"] else "keep"
        if design.has_smooths:
            solution = self._with_saved_smooths(problem, saved, None)
            solution = solution.without_singletons() if singletons == "drop" else solution
            return [estimates_with(problem, CLASSICAL.of(solution, 0, problem.model, None))]
        penalty = parse_penalty(saved["penalty"] or "None")
        estimator = Estimator(penalty=penalty, allow_few_rows=True, singletons=singletons)
        return estimator.estimate(problem._replace(correct=partial(self._corrected, saved)))

    def _corrected(self, saved: Saved, solution: Solution) -> Solution:
        found, solved = saved["from_rows"], solution.solved
        if found is None:
            return solution
        if list(found) == ["rss"]:
            rss = self.blocks.finite(found["rss"], solved.rss.shape[1:])
            return solution.with_rss(rss[:, 0].tolist())
        arrays: Saved = {
            field: self.blocks.finite(found[name], getattr(solved, field).shape[1:])[None]
            for name, field in _REFINED.items()
        }
        return replace(solution, solved=replace(solved, is_refined=True, **arrays))

    def _with_saved_smooths(
        self, problem: Problem, saved: Saved, dispersion: float | None
    ) -> Solution:
        curves = [
            ChosenCurve(tuple(map(float, each["sp"])), self.blocks.finite(each["constraints"]))
            for each in saved["smooths"]
        ]
        solution = Solution.unsmoothed(problem.sums, problem.model.design, allow_few_rows=True)
        return solution.smoothed(dispersion, chosen=curves)

    def _generalised(self, problem: Problem, saved: Saved, observed: Sums) -> Estimates:
        own = saved["likelihood"]
        family = Family.named(own["family"], own["link"])
        assert family is not None
        rule = FinalRule(family, (), float(own["observations"]), float(own["dispersion"]))
        dispersion = rule.dispersion if rule.dispersion > 0 else None
        plain = self._corrected(saved, self._with_saved_smooths(problem, saved, dispersion))
        solution = WorkingSolution.under(rule, plain)
        likelihood = Likelihood(
            family=family,
            deviance=float(own["deviance"]),
            null_deviance=float(own["null_deviance"]),
            loglik=float(own["loglik"]),
            weight_sum=float(own["weight_sum"]),
            digits=float(own["digits"]),
            iterations=count_from(own["iterations"]),
            separated=count_from(own["separated"]),
            singletons=count_from(own["singletons"]),
            has_fractions=own["has_fractions"] is True,
            infinite=_texts(own["infinite"]),
            unweighted=observed,
            notes=(),  # They are among those of the estimates.
        )
        found = estimates_with(problem, CLASSICAL.of(solution, 0, problem.model, None))
        return replace(found, likelihood=likelihood)

    def _with_covariance(self, estimates: Estimates, saved: Saved | None) -> Estimates:
        if saved is None:
            return estimates
        rows = regressors(estimates.solution)
        meat = self.blocks.array(saved["meat"], (rows.stop - rows.start,) * 2)
        return replace(estimates, covariance=_SavedCovariance(estimates, meat, saved))

    def _check(self, found: Estimates, saved: Saved) -> None:
        """No other release or processor may make another fit of the sums unnoticed."""
        coef, se = (self.blocks.array(saved[name], found.coef.shape) for name in ("coef", "se"))
        sizes = np.fmax(np.abs(coef), se)
        sizes += _AGREEMENT * np.fmax.reduce(sizes, initial=0.0) * (found.penalty is not None)
        tolerance = np.nan_to_num(sizes) * np.fmax(_AGREEMENT, 10 ** (1 - found.digits))
        for ours, theirs in ((found.coef, coef), (found.se, se)):
            agree = (np.abs(ours - theirs) <= tolerance) | (np.isnan(ours) & np.isnan(theirs))
            require(agree.all(), "its sums do not give its coefficients and errors")


class _SavedCovariance(Robust):
    def __init__(self, estimates: Estimates, meat: Floats, saved: Saved) -> None:
        kind, self._details = _texts([saved["kind"], saved["details"]])
        clusters, self._notes = tuple(map(count_from, saved["clusters"])), _texts(saved["notes"])
        solution, df = estimates.solution, float(saved["df"])
        super().__init__(solution, estimates.response, kind, meat, clusters, df=df)
        self.lags = None if saved["lags"] is None else count_from(saved["lags"])

    @property
    def details(self) -> str:
        return self._details

    @cached_property
    def notes(self) -> tuple[str, ...]:
        return self._notes


def _texts(saved: object) -> tuple[str, ...]:
    return tuple(list_of(str, saved))
