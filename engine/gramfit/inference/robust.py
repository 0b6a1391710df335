"""Sandwich covariances: their small-sample factors, and when they are undefined."""

from __future__ import annotations

import itertools
from functools import cached_property

import numpy as np

from gramfit.design import Design
from gramfit.inference.clusters import ClusterScores
from gramfit.inference.frame import Frame
from gramfit.solve.digits import as_digits
from gramfit.solve.notes import listed
from gramfit.solve.solution import Solution
from gramfit.solve.sparse_vectors import families_of, keyed_products, keys_of
from gramfit_kernels.arrays import Flags, Floats

_CANCELLED = 1e-12  # Of the terms that a variance is the sum of: below this it is rounding.
_VANISHED = 1e-24  # Likewise, of the classical variance.
_SUM_ERROR = 2.0**-47  # Of a float64 sum of products, allowing for rows that repeat.


class Robust:
    """A covariance over the columns that a fit shows, from its `meat` in whitened coordinates."""

    def __init__(
        self,
        frame: Frame,
        kind: str,
        meat: Floats,
        clusters: tuple[int, ...] = (),
        undefined: str | None = None,
    ) -> None:
        """`clusters` counts those of each clustering. `undefined` says why there are no errors."""
        solution, solved = frame.solution, frame.solution.solved
        self.kind, self.clusters, self._undefined = kind, clusters, undefined
        self._names = solution.basis.names[solution.shown]
        self._aliased = solved.aliased[0, solution.shown]
        self._root = solved.root[0, frame.wanted, solution.shown]
        self._basis_root = solved.basis_root[0, frame.wanted]
        self._classical = solution.se[0, frame.response, solution.shown] ** 2
        self._meat = meat * np.sign(solution.variance[0, frame.response])  # NaN with no df left.
        # In whitened coordinates the classical meat is sigma² times the identity.
        self._scales = np.fmax(np.abs(meat.diagonal()), solution.variance[0, frame.response])
        self._scales *= _SUM_ERROR * frame.rounding_growth
        if undefined:
            self._meat = np.full_like(meat, np.nan)

    @cached_property
    def cov(self) -> Floats:
        lacking = self._aliased | self._negative | self._vanishing
        return np.where(lacking | lacking[:, None], np.nan, self._sandwich)

    @property
    def variances(self) -> Floats:
        return self.cov.diagonal()

    @property
    def digits(self) -> float:
        """Those that rounding the scores and their products leaves in the worst standard error."""
        errors = self._scales @ self._root**2 / self.variances / 2
        return float(as_digits(np.fmax.reduce(errors, initial=0.0)))

    def roots(self) -> tuple[Floats, Floats]:
        """R and B, such that the covariance is RᵀR over the columns and BᵀB over the basis."""
        values, vectors = self._spectrum
        half = np.sqrt(np.maximum(values, 0.0))[:, None] * vectors.T
        root = np.where(self._negative | self._vanishing, np.nan, half @ self._root)
        return np.where(self._aliased, 0.0, root), half @ self._basis_root

    @cached_property
    def notes(self) -> tuple[str, ...]:
        notes = [self._undefined] if self._undefined else []
        if self._negative.any():
            notes.append(
                f"The two-way clustered variance is negative for {self._list(self._negative)}, so "
                "there is no standard error. Cluster one way, or on a factor with more levels."
            )
        elif len(self.clusters) > 1 and self._is_indefinite():
            notes.append(
                "The two-way clustered covariance is negative in some directions. Joint tests, "
                "estimates and prediction intervals take it as zero in those, and so err wide."
            )
        if self._vanishing.any():
            notes.append(
                f"The residuals say nothing of the error in {self._list(self._vanishing)}, as when "
                "a coefficient rests on one row or one cluster, so there is no standard error."
            )
        return tuple(notes)

    @cached_property
    def _sandwich(self) -> Floats:
        cov = self._root.T @ self._meat @ self._root
        return np.array((cov + cov.T) / 2)

    @cached_property
    def _vanishing(self) -> Flags:
        sizes = np.abs(self._root)
        terms = (np.abs(self._meat) @ sizes * sizes).sum(axis=0)
        floor = _CANCELLED * terms + _VANISHED * self._classical
        return np.array(np.abs(self._sandwich.diagonal()) < floor)

    @cached_property
    def _negative(self) -> Flags:
        return np.array((self._sandwich.diagonal() < 0) & ~self._vanishing & ~self._aliased)

    @cached_property
    def _spectrum(self) -> tuple[Floats, Floats]:
        if np.isnan(self._meat).any():
            return self._meat.diagonal(), self._meat
        return np.linalg.eigh(self._meat)

    def _is_indefinite(self) -> bool:
        values = self._spectrum[0]
        return bool(values[0] < -_CANCELLED * abs(values[-1]))

    def _list(self, flags: Flags) -> str:
        return listed(itertools.compress(self._names, flags))


def heteroskedastic(frame: Frame, kind: str, meat: Floats, saturated: int) -> Robust:
    """HC0 to HC3, given the rows' outer products and the number of rows of leverage 1."""
    solution, undefined = frame.solution, None
    if kind == "HC1" and solution.df_resid[0] > 0:
        meat = meat * (solution.observations[0] / solution.df_resid[0])
    if saturated:
        undefined = (
            f"{kind} errors are undefined, because the leverage is 1 in {saturated:,} of the rows, "
            "as it is for the only row of a level. Use HC1, or leave such rows out."
        )
    return Robust(frame, kind, meat, undefined=undefined)


def clustered(solution: Solution, response: int = 0) -> Robust:
    """Clustered errors from sums by cluster.

    A cluster's score is its Gram matrix times the residual, which is taken a key at a time.
    """
    frame, sums = Frame(solution, response), solution.sums
    scores, split = ClusterScores(frame), sums.design.layout.partition
    families = families_of(solution.basis) + ([solution.effects.family] if solution.effects else [])
    for a, b in itertools.product(families, repeat=2):
        for codes, vectors in keyed_products(sums, split, a, b, frame.residual):
            if frame.is_whitened:
                scores.add_whitened(codes, vectors.as_matrix()(frame.directions))
            else:
                scores.add_sparse(codes, vectors, 0 if a.labels else a.breadth)
    for number, term in enumerate(solution.fixed_effects):
        for codes, _, _ in keys_of(sums, {*split, *term.key}):
            scores.meet(number, term.levels(codes), codes)
    return from_cluster_scores(frame, scores)


def clustered_by(design: Design) -> str:
    return f"clustered by {' and '.join(design.options.cluster)}"


def from_cluster_scores(frame: Frame, scores: ClusterScores) -> Robust:
    """One clustering's sandwich, or two's less that of their intersection, each by G/(G − 1)."""
    solution, ways = frame.solution, frame.solution.sums.design.options.cluster
    counts, products = zip(*scores.outer_products(frame), strict=True)
    kind, clusters = clustered_by(solution.sums.design), counts[: len(ways)]
    if min(clusters) < 2:
        undefined = (
            f"All the rows are in one cluster of {ways[clusters.index(min(clusters))]}, so "
            "clustered errors are undefined. Cluster on a finer factor."
        )
        return Robust(frame, kind, products[0], clusters, undefined)
    signed = zip((1, 1, -1), counts, products, strict=False)
    meat = sum(sign * count / (count - 1) * each for sign, count, each in signed)

    # A fixed effect that is nested in the clusters costs no degrees of freedom.
    df = float(solution.df_resid[0])
    for number, term in enumerate(solution.fixed_effects):
        df += solution.parameters_of(term) if scores.nests(number) else 0
    factor = (solution.observations[0] - 1) / df if df > 0 else np.nan
    return Robust(frame, kind, np.array(meat * factor), clusters)
