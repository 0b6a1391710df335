"""One- and two-way clustered errors, from sums by cluster or from a second pass."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from gramfit.design import Design
from gramfit.design.layout import Key
from gramfit.inference.cluster_scores import ClusterScores
from gramfit.inference.robust import Robust
from gramfit.inference.whitening import Whitening
from gramfit.parallel import Reading
from gramfit.passes.model import Model
from gramfit.passes.reading.block import Block
from gramfit.passes.reading.reader import Reader
from gramfit.passes.residuals import FittedRows, ResidualPass
from gramfit.passes.rows import Rows, may_round
from gramfit.solve.effective_rows import mean_decays
from gramfit.solve.solution import Solution
from gramfit.solve.sparse_vectors import Codes, families_of, keyed_products, keys_of
from gramfit_kernels import sparse_rows
from gramfit_kernels.arrays import Flags, Floats, Indices
from gramfit_kernels.compiling import warm

_RUN_SCORES = 1 << 17  # Entries of whitened scores to hold at a time, which stay in cache.
_LONG_RUN = 16  # Rows of one cluster, on average, that repay summing them in vectors.
_FEWEST_CLUSTERS = 1.5  # Effective ones, with a half-life.
_Chosen = Flags | slice


def clustered_by(design: Design) -> str:
    return f"clustered by {' and '.join(design.options.cluster)}"


def from_sums(whitening: Whitening, response: int) -> Clusters:
    """A cluster's score is its Gram matrix times the coefficients, taken a key at a time."""
    solution = whitening.solution
    sums, effects = solution.sums, solution.effects
    found, split = Clusters.empty(whitening), sums.design.layout.partition
    coefficients = solution.extended_coef[response]
    families = families_of(solution.basis) + (effects.families if effects else [])
    choose = _without_singletons(solution, split)
    for a, b in itertools.product(families, repeat=2):
        for codes, scores in keyed_products(sums, split, a, b, coefficients):
            codes, kept = choose(codes)
            scores = scores.among(kept)
            if effects and whitening.scores_by_row:
                whitened = scores.as_matrix()(whitening.directions).swapaxes(0, 2)
                found.scores.add(codes, whitened)
            elif a.labels:
                found.scores.add(codes, None, scores)
            else:
                found.scores.add(codes, scores.values[..., : found.scores.width].swapaxes(0, 1))
    for number, term in enumerate(solution.fixed_effects):
        key = tuple(sorted({*split, *term.key}))
        choose = _without_singletons(solution, key)
        for codes, _, _ in keys_of(sums, key):
            codes, _ = choose(codes)
            found.nesting.update(number, term.levels(codes), codes)
    return found


def _without_singletons(solution: Solution, key: Key) -> Callable[[Codes], tuple[Codes, _Chosen]]:
    """A function that drops the keys whose cell in this table holds only singletons."""
    if not solution.singletons:
        return lambda codes: (codes, slice(None))
    table, left = solution.sums.tables[key], solution.singletons.counts_left(solution.sums, key)
    return lambda codes: _chosen(codes, left[table.find([codes[label] for label in key])] > 0)


def _chosen(codes: Codes, chosen: _Chosen) -> tuple[Codes, _Chosen]:
    return {label: each[chosen] for label, each in codes.items()}, chosen


def from_rows(whitening: Whitening, response: int, model: Model, reading: Reading) -> Clusters:
    task = _ClusterScorePass(model, whitening, response)
    found = reading.reduce(task)
    task.check([found])
    return found.value


def sandwich(whitening: Whitening, response: int, found: Clusters) -> Robust:
    """One clustering's sandwich, times G/(G − 1).

    With two, it is the sum of theirs less their intersection's (Cameron, Gelbach and Miller).
    """
    solution, design = whitening.solution, whitening.solution.sums.design
    ways, kind = clusterings(design), clustered_by(design)
    parts = [found.scores.meat(key, whitening) for key in ways]
    counts = tuple(count for count, _ in parts)
    sizes = [_effective_count(solution, key, n) for key, n in zip(ways, counts, strict=True)]
    if min(sizes) < _FEWEST_CLUSTERS:
        undefined = (
            f"All the {'recent ' * (min(counts) > 1)}rows are in one cluster of "
            f"{design.options.cluster[np.argmin(sizes)]}, so "
            "clustered errors are undefined. Cluster on a finer factor."
        )
        return Robust(solution, response, kind, np.zeros((whitening.size,) * 2), counts, undefined)
    meats = [(size, meat) for size, (_, meat) in zip(sizes, parts, strict=True)]
    if ways[1:]:
        count, shared = found.scores.meat(found.scores.key, whitening)
        meats.append((max(_effective_count(solution, found.scores.key, count), *sizes), shared))

    # A fixed effect that is nested in the clusters costs no degrees of freedom.
    df = float(solution.df_resid[0])
    for number, term in enumerate(solution.fixed_effects):
        if any(found.nesting.holds(number, key) for key in ways):
            cost = 1.0
            if effective := solution.effective:
                cost = effective.rss_scale[0] * mean_decays(solution.sums, term.key).mean()
            assert solution.effects
            df += cost * solution.effects.parameters_of(term, solution.singletons)
    meat = corrected_meat(meats, solution.observations[0], df)
    return Robust(solution, response, kind, meat, counts, df=min(sizes) - 1)


def corrected_meat(parts: Sequence[tuple[Any, Floats]], n: Any, df: Any) -> Floats:
    """With its small-sample factors. The numbers may be arrays with a last axis of systems.

    Each part is a clustering's G and Σ score·scoreᵀ. A third is the intersection of the first two.
    """
    signed = zip((1, 1, -1), parts, strict=False)
    meat = sum(sign * count / (count - 1) * each for sign, (count, each) in signed)
    return np.array(meat * ((n - 1) / np.where(df > 0, df, np.nan)))


def _effective_count(solution: Solution, key: Key, count: int) -> float:
    """With a half-life, Kish's effective number of clusters, by the mean decay of each."""
    if not solution.effective:
        return count
    decays = mean_decays(solution.sums, key)
    return min(count, float(decays.sum() ** 2 / (decays @ decays)))


def clusterings(design: Design) -> list[Key]:
    return [tuple(sorted(set(labels))) for labels in design.clusters]


class _Nesting:
    """Which fixed effects are nested in a cluster's label: each level has only one of its codes."""

    def __init__(self, solution: Solution, labels: Key) -> None:
        # By fixed effect and label: the label's code in each level, or -1. An entry is deleted as
        # soon as a level has a second code.
        self._codes = {
            (number, label): np.full(len(term.counts), -1, np.int32)
            for number, term in enumerate(solution.fixed_effects)
            for label in labels
        }

    def holds(self, term: int, labels: Key) -> bool:
        return all((term, label) in self._codes for label in labels)

    def update(self, term: int, levels: Indices, codes: Codes) -> None:
        """Take in rows that have these levels of a fixed effect, and these codes of the labels."""
        for label, own in codes.items():
            if (known := self._codes.get((term, label))) is not None:
                before = known[levels]
                known[levels] = np.where(before < 0, own, before)
                if (known[levels] != own).any():
                    del self._codes[term, label]

    def merge(self, other: _Nesting) -> _Nesting:
        self._codes = {at: known for at, known in self._codes.items() if at in other._codes}
        for (term, label), known in other._codes.items():
            levels = np.flatnonzero(known >= 0).astype(np.int32)
            self.update(term, levels, {label: known[levels]})
        return self


class Clusters(NamedTuple):
    scores: ClusterScores  # With two clusterings, those of their intersection.
    nesting: _Nesting

    @staticmethod
    def empty(whitening: Whitening) -> Clusters:
        solution = whitening.solution
        key = tuple(sorted(set().union(*solution.sums.design.clusters)))
        return Clusters(ClusterScores(key, whitening), _Nesting(solution, key))


class _ClusterScorePass(ResidualPass[Clusters]):
    def __init__(self, model: Model, whitening: Whitening, response: int) -> None:
        solution, self._whitening = whitening.solution, whitening
        reader = Reader.of(model.with_design(solution.sums.design))
        in_cache = max(1024, _RUN_SCORES // (whitening.size + 4))
        run_rows = in_cache if whitening.scores_by_row else None
        super().__init__(reader, solution, response, needs_columns=True, run_rows=run_rows)
        rss = solution.rss[0, response]
        self.is_exact = not (whitening.may_round_scores and may_round(solution, response, rss))

    def step(self, position: int) -> _ScoreStep:
        return _ScoreStep(self._whitening, self.is_exact)

    def merge_values(self, total: Clusters, part: Clusters) -> Clusters:
        return Clusters(total.scores.merge(part.scores), total.nesting.merge(part.nesting))

    def warm(self) -> None:
        super().warm()
        warm(sparse_rows.evaluate, sparse_rows.scale_columns, sparse_rows.sum_runs)
        warm(sparse_rows.add_images)


class _ScoreStep:
    def __init__(self, whitening: Whitening, is_exact: bool) -> None:
        self._whitening, self._found = whitening, Clusters.empty(whitening)
        self._is_exact = is_exact
        self._summed: list[tuple[Codes, Floats]] = []  # Few, so they are added once a block.

    def add(self, block: Block, runs: Iterator[FittedRows]) -> None:
        solution, (scores, nesting) = self._whitening.solution, self._found
        for run in runs:
            rows, codes, scales = run.rows, run.codes, run.weighted_residuals
            if self._whitening.scores_by_row:
                whitened = np.zeros((len(scales), 2, self._whitening.size))
                whitened[:, 0] = (self._whitening.of_rows(rows) * scales).T
                if solution.singletons:
                    codes, kept = _chosen(codes, solution.singletons.is_kept(codes))
                    whitened = whitened[kept]
                scores.add(codes, whitened)
            else:
                self._add_in_basis(rows, codes, scales)
            for number, term in enumerate(solution.fixed_effects):
                nesting.update(number, term.levels(codes), codes)
        if self._summed:
            every, dense = zip(*self._summed, strict=True)
            codes = {label: np.concatenate([each[label] for each in every]) for label in every[0]}
            scores.add(codes, np.concatenate(dense))
            self._summed = []

    def _add_in_basis(self, rows: Rows, codes: Codes, scales: Floats) -> None:
        """Neighbours that share a cluster, as when rows are sorted by it, are summed first."""
        scores, keyed = self._found.scores, None
        if len(rows.loadings) > 1:
            keyed = rows._replace(loadings=rows.loadings[1:]).vectors(scales)
        singletons = self._whitening.solution.singletons
        if singletons and not (kept := singletons.is_kept(codes)).all():
            dense = rows.dense(scales, scores.width)[kept]
            scores.add(_chosen(codes, kept)[0], dense, keyed and keyed.among(kept))
            return
        changes = reduce(np.logical_or, (each[1:] != each[:-1] for each in codes.values()))
        if np.count_nonzero(changes) * _LONG_RUN > len(scales):
            scores.add(codes, rows.dense(scales, scores.width), keyed)
            return
        edges = np.concatenate([[0], np.flatnonzero(changes) + 1, [len(scales)]])
        dense, columns = np.empty((len(edges) - 1, 2, scores.width)), rows.loadings[0].columns
        sparse_rows.sum_runs(
            rows.z, columns[: scores.width], scales[None], edges, self._is_exact, dense
        )
        self._summed.append(({label: each[edges[:-1]] for label, each in codes.items()}, dense))
        if keyed:
            scores.add(codes, None, keyed)

    def finish(self) -> Clusters:
        return self._found
