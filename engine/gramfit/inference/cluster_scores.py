"""Each cluster's score, as a mergeable value, and the sum of the scores' outer products."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from gramfit.base.blas import one_blas_thread
from gramfit.design.layout import Key
from gramfit.inference.whitening import Whitening
from gramfit.passes.rows import dense_loadings
from gramfit.solve.double_double import added, high, widened
from gramfit.solve.sparse import Sparse, inner_products
from gramfit.solve.sparse_vectors import Codes, OuterProducts, Vectors, by_group, check_bytes
from gramfit.sums.table import Table
from gramfit_kernels.arrays import Floats, Indices, Integers
from gramfit_kernels.sparse_rows import add_images

_MOST_GRID_CELLS = 1 << 23
_MANY_KEYS = 1 << 19
_BUFFER_BYTES = 128 << 20
_MOST_SPREAD = 8  # Dense entries for each that is not zero: about the memory of a keyed one.
_BLAS_ROWS = 4096  # Scores to sum in float64. Equal ones round by up to `SUM_ERROR`.
_WORTH_BLAS = 4096  # Products that repay a call of their own.
_CHUNK = 1 << 20  # Dense entries to copy at a time.


class _BoundedTable:
    """A table whose codes have known ranges. If they make few cells, no key is looked up."""

    def __init__(self, shape: Sequence[int], entries: int, most_cells: int) -> None:
        self._shape, self._is_grid = shape, math.prod(shape) <= most_cells
        self.table = Table(1 if self._is_grid else len(shape), entries)

    def rows_for(self, codes: Sequence[Indices]) -> Indices:
        if not self._is_grid:
            return self.table.rows_for(list(map(np.ascontiguousarray, codes)))
        cells = codes[0]
        for size, following in zip(self._shape[1:], codes[1:], strict=True):
            cells = cells * np.int32(size) + following
        return self.table.rows_for([cells])

    def codes(self) -> list[Indices]:
        """The codes of each of the table's rows, of which some may be empty."""
        codes = self.table.codes()
        for size in reversed(self._shape[1:]) if self._is_grid else ():
            codes[:1] = np.divmod(codes[0], np.int32(size))
        return codes

    def merge(self, codes: Sequence[Indices], other: _BoundedTable) -> Indices:
        """Add the other's rows at these codes, and give their rows here."""
        rows = self.rows_for(codes)
        counts, sums = other.table.counts, other.table.sums
        # Sorted rows fill only the end of a piece's table.
        used = slice(int(np.argmax(counts != 0)) if len(counts) else 0, None)
        self.table.add(rows[used], counts[used], sums[used])
        return rows


class ClusterScores:
    """Double-double scores for each combination of some labels' levels.

    The first `width` entries of a score are dense. The others, which belong to the levels of
    categories and splines, are keyed by the cluster's row in the dense table and by their place.

    With fixed effects, such keys could be as many as the rows. So those entries are whitened as
    they come, and kept after the dense ones. Scores of whitened rows have only dense entries.
    """

    def __init__(self, key: Key, whitening: Whitening) -> None:
        solution, self.key, self.width, keyed = whitening.solution, key, whitening.size, 0
        self._by_function, images = None, 0
        if not whitening.scores_by_row:
            dense = len(dense_loadings(solution.basis).columns)
            # Responses come last among the dense functions, and need no score.
            used = np.flatnonzero(whitening.directions[:, 0, :dense].any(axis=0))
            self.width, keyed = int(used.max(initial=0)) + 1, solution.basis.size - dense
            if solution.effects:
                self._by_function, images, keyed = whitening.by_function, whitening.size, 0
        shape = [len(solution.sums.levels[label]) for label in key]
        clusters, most_cells = math.prod(shape), min(solution.sums.n, _MOST_GRID_CELLS)
        self._dense = _BoundedTable(shape, self.width + images, most_cells)
        self._keyed = _BoundedTable([clusters, solution.basis.size], 1, most_cells)
        # With nearly as many keys as rows, summing a piece would shrink it little and double the
        # work. The piece then holds its rows until it is merged.
        is_large = clusters * max(keyed, len(key) - 1) > _MANY_KEYS
        self._bytes_left = self._buffer_bytes = _BUFFER_BYTES if is_large else 0
        self._buffer: list[tuple[Codes, Floats | None, Vectors | None]] = []

    def add(self, codes: Codes, dense: Floats | None, keyed: Vectors | None = None) -> None:
        """Add to the clusters with these codes: dense entries (count, 2, width), and others."""
        self._buffer.append((codes, dense, keyed))
        self._bytes_left -= sum(
            array.nbytes for array in (dense, *(keyed or ())) if array is not None
        )
        if self._bytes_left <= 0:
            self._flush()

    def merge(self, other: ClusterScores) -> ClusterScores:
        """Add in place, and return self. The other's clusters may be finer."""
        codes = dict(zip(other.key, other._dense.codes(), strict=True))
        rows = self._dense.merge([codes[label] for label in self.key], other._dense)
        clusters, places = other._keyed.codes()
        self._keyed.merge([rows[clusters], places], other._keyed)
        for held in other._buffer:
            self._add(*held)
        return self

    def meat(self, key: Key, whitening: Whitening) -> tuple[int, Floats]:
        """The number of clusters that these labels make, and their whitened Σ score·scoreᵀ."""
        self._flush()
        if key != self.key:
            return ClusterScores(key, whitening).merge(self).meat(key, whitening)
        count = int(np.count_nonzero(self._dense.table.counts))
        if not self._whitens_in_float64(whitening):
            return count, whitening.of_products(self._outer_products(whitening)[None])[0]
        meat = np.zeros((whitening.size, 2, whitening.size))
        with one_blas_thread():
            for start in range(0, self._dense.table.size, _BLAS_ROWS):
                scores = self._in_float64(whitening, slice(start, start + _BLAS_ROWS))
                meat = added(meat, widened(outer_products(scores.T, np.array([len(scores)]))[0]))
        return count, high(meat)

    def whitened(self, whitening: Whitening) -> tuple[list[Indices], Floats]:
        """The codes of each cluster that has rows, and its whitened score (clusters, size)."""
        self._flush()
        dense = self._dense.table
        check_bytes(8 * dense.size * whitening.size, f"{dense.size:,} periods")
        if self._whitens_in_float64(whitening):
            with one_blas_thread():
                scores = self._in_float64(whitening, slice(None))
        else:
            scores = np.hstack([high(part(whitening.directions)) for part in self._matrices()]).T
        used = np.flatnonzero(dense.counts)
        return [codes[used] for codes in self._dense.codes()], scores[used]

    def _whitens_in_float64(self, whitening: Whitening) -> bool:
        return whitening.by_row or (whitening.may_round_scores and not self._keyed.table.size)

    def _in_float64(self, whitening: Whitening, rows: slice) -> Floats:
        """The whitened scores of these rows of the dense table."""
        sums = self._dense.table.sums[rows]
        if self._by_function is not None:  # The parts cancel, so they are added in double-double.
            dense, images = np.split(sums, [self.width], axis=2)
            directions = whitening.directions[..., : self.width]
            return high(added(inner_products(dense, directions), images))
        scores = high(sums)
        return (
            scores if whitening.by_row else scores @ high(whitening.directions)[:, : self.width].T
        )

    def _flush(self) -> None:
        for held in self._buffer:
            self._add(*held)
        self._buffer, self._bytes_left = [], self._buffer_bytes

    def _add(self, codes: Codes, dense: Floats | None, keyed: Vectors | None) -> None:
        rows = self._dense.rows_for([codes[label] for label in self.key])
        ones = np.ones(len(rows), np.int64)
        if dense is not None:
            self._dense.table.add(rows, ones, np.ascontiguousarray(dense))
        if keyed and self._by_function is not None:
            add_images(rows, *keyed, self._by_function, self._dense.table.sums)
            return
        for places, values in zip(keyed.indices.T, keyed.values.T, strict=True) if keyed else ():
            cells = self._keyed.rows_for([rows, places])
            self._keyed.table.add(cells, ones, np.column_stack(values.T)[:, :, None])

    def _outer_products(self, whitening: Whitening) -> Floats:
        """(size, words, size): in double-double, unless float64 serves and is quicker."""
        dense, keyed, size = self._dense.table, self._keyed.table, whitening.directions.shape[2]
        is_well_filled = dense.size * size <= _MOST_SPREAD * np.count_nonzero(keyed.counts)
        if whitening.may_round_products and is_well_filled:  # BLAS can then halve a fit's time.
            scores = np.zeros((dense.size, size))
            scores[tuple(self._keyed.codes())] = high(keyed.sums)[:, 0]
            scores[:, : self.width] += high(dense.sums)
            return np.array(scores.T @ scores)[:, None]
        total = OuterProducts(size)
        for part in self._matrices():
            total.add(part)
        return total.total()

    def _matrices(self) -> Iterator[Sparse]:
        """The scores, a run of the dense table's rows at a time."""
        dense, keyed = self._dense.table, self._keyed.table
        filled = np.flatnonzero(keyed.counts)
        clusters, places = (codes[filled] for codes in self._keyed.codes())
        step = max(_CHUNK // self.width, dense.size // 8)
        for start in range(0, dense.size, step):
            rows = np.flatnonzero(dense.counts[start : start + step]).astype(np.int32)
            leading = np.tile(np.arange(self.width, dtype=np.int32), (len(rows), 1))
            own = np.flatnonzero((clusters >= start) & (clusters < start + step))
            owners = clusters[own] - np.int32(start)
            lengths = np.bincount(owners, minlength=min(step, dense.size))
            lengths[rows] += self.width
            parts = [
                (rows, _vectors(leading, dense.sums.take(start + rows, axis=0))),
                (owners, _vectors(places[own, None], keyed.sums.take(filled[own], axis=0))),
            ]
            yield by_group(lengths, parts)


def outer_products(scores: Floats, counts: Integers) -> Floats:
    """(runs, size, size): Σ score·scoreᵀ over each run of so many columns, none of them empty."""
    starts = counts.cumsum() - counts
    # BLAS would add one row's squares in a single run, which rounds more than NumPy's pairs do.
    if len(scores) == 1 or scores.size * len(scores) < _WORTH_BLAS * len(counts):
        by_row = [np.add.reduceat(scores * each, starts, axis=1) for each in scores]
        return np.moveaxis(np.stack(by_row), -1, 0)
    with one_blas_thread():
        return np.stack([run @ run.T for run in np.split(scores, starts[1:], axis=1)])


def _vectors(indices: Indices, sums: Floats) -> Vectors:
    return Vectors(indices, np.ascontiguousarray(sums.swapaxes(0, 1)))
