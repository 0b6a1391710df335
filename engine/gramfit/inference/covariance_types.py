"""The robust covariances that can be asked for, and what each needs."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Integral

from gramfit.design import Design, Options
from gramfit.errors import FormulaError
from gramfit.estimators.covariance import (
    CLASSICAL,
    Covariance,
    CovarianceType,
    GroupErrors,
)
from gramfit.inference import clusters
from gramfit.inference.autocorrelation import MOST_SPAN, NeweyWest
from gramfit.inference.clusters_by_group import autocorrelated_errors, clustered_errors
from gramfit.inference.heteroskedastic import Heteroskedastic
from gramfit.inference.whitening import Whitening
from gramfit.parallel import Reading
from gramfit.passes.model import Model
from gramfit.solve.groups.partition import GroupBatch
from gramfit.solve.solution import Solution


def covariance_type(se: str | None, options: Options, lags: int | None = None) -> CovarianceType:
    """What `se=`, `cluster=`, `time=` and `lags=` ask for together."""
    if options.half_life and (se not in (None, "classical", "clustered") or lags is not None):
        raise FormulaError(
            "A state with half_life= keeps neither the rows that HC errors need nor the periods "
            f"of HAC errors, so it takes no {f'se={se!r}' if lags is None else 'lags='}. For "
            "robust errors, make it with cluster=, such as cluster='trunc(t, \"day\")'."
        )
    has_periods = options.time is not None and not options.half_life
    implied = "clustered" if options.cluster else "HAC" if has_periods else "classical"
    name = implied if se is None else se
    if name == "HAC":
        if options.time is None:
            raise FormulaError(
                "HAC errors need each row's period. Name it in time=, as a column of whole numbers "
                'or as trunc(t, "day").'
            )
        return Autocorrelated(name, _checked_lags(lags))
    if lags is not None:
        raise FormulaError('lags= is for HAC errors. Give time= and se="HAC", or leave it out.')
    if name == "classical":
        return CLASSICAL
    if name == "clustered":
        if not options.cluster:
            raise FormulaError(
                "Clustered errors need sums by cluster. Name the clusters in cluster=."
            )
        return Clustered(name)
    if name not in ("HC0", "HC1", "HC2", "HC3"):
        raise FormulaError(
            f'se={se!r} is unknown. Use "classical", "HC0", "HC1", "HC2", "HC3" or "HAC", or give '
            "cluster= for clustered errors."
        )
    if implied != "classical":
        option = "cluster" if options.cluster else "time"
        raise FormulaError(
            f'se="{name}" treats the rows as independent, and {option}= does not. Give one of them.'
        )
    return Heteroskedastic(name)


def _checked_lags(lags: object) -> int | None:
    if lags is None:
        return None
    if isinstance(lags, bool) or not isinstance(lags, Integral) or not 0 <= int(lags) < MOST_SPAN:
        raise FormulaError(
            f"lags={lags!r} is no number of periods. Give a whole number from 0 up, or leave it "
            "out to have it chosen."
        )
    return int(lags)


@dataclass(frozen=True)
class Clustered(CovarianceType):
    """By the columns that the design's `cluster` names."""

    def kind(self, design: Design) -> str:
        return clusters.clustered_by(design)

    def of(
        self, solution: Solution, response: int, model: Model, reading: Reading | None
    ) -> Covariance:
        whitening = Whitening(solution)
        sums_serve = solution.sums.design.layout.partition and not solution.solved.is_refined
        if reading is None or sums_serve:
            found = clusters.from_sums(whitening, response)
        else:
            found = clusters.from_rows(whitening, response, model, reading)
        return self.sandwich(whitening, response, found)

    def of_groups(self, solution: Solution, response: int, batch: GroupBatch) -> GroupErrors | None:
        return clustered_errors(solution, response, batch)

    def sandwich(self, whitening: Whitening, response: int, found: clusters.Clusters) -> Covariance:
        return clusters.sandwich(whitening, response, found)


@dataclass(frozen=True)
class Autocorrelated(Clustered):
    """HAC errors, whose clusters are the periods that the design's `time` names."""

    lags: int | None = None  # By default they are chosen from the scores.

    def kind(self, design: Design) -> str:
        return self.name

    def of_groups(self, solution: Solution, response: int, batch: GroupBatch) -> GroupErrors | None:
        return autocorrelated_errors(solution, response, batch, self.lags)

    def sandwich(self, whitening: Whitening, response: int, found: clusters.Clusters) -> Covariance:
        return NeweyWest(whitening, response, found.scores, self.lags)
