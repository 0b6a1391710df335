"""The fitted function on rows of data, less the response's centre, in double-double."""

import threading
from collections.abc import Collection, Iterator

import numpy as np

from gramfit.design.factors import Discrete
from gramfit.passes.harmonics import wave_program
from gramfit.passes.level_pass import recentred
from gramfit.passes.reading.block import Block
from gramfit.passes.rows import RowLoadings, Rows
from gramfit.solve.solution import Solution
from gramfit.sums.column_stats import ColumnStats
from gramfit_kernels.arrays import Floats, Indices, aligned_zeros
from gramfit_kernels.combination import combine
from gramfit_kernels.linear_maps import add_combination
from gramfit_kernels.packing import STRIDE

_RUN_CELLS = 1 << 17  # Small enough to stay in cache.


class _Scratch(threading.local):
    """Fresh, so that a slot that is never read, such as the response's, stays zero."""

    def __init__(self, slots: int) -> None:
        self.z = aligned_zeros(4 * slots, STRIDE)
        self.tail_of = np.zeros(4 * slots, np.int64)
        self.stats = ColumnStats.of_no_rows(slots)


class FittedFunction:
    """Its dense terms are summed as they are packed. Only slots needed later are written out."""

    def __init__(self, solution: Solution, response: int, wanted: Collection[int]) -> None:
        """`wanted` are the slots that the caller will read from each run's rows."""
        self._basis, self._centres = solution.basis, solution.sums.centres
        basis, self._wanted = solution.basis, set(wanted)
        self._loadings = RowLoadings(basis)
        self._combination = solution.solved.residual[0, response].copy()
        self._combination[0, basis.responses[response]] += 1.0
        dense = basis.loadings(basis.segments[()], {})
        self._by_slot = np.zeros((2, basis.layout.count))
        self._by_slot[:, dense.columns] = self._combination[:, dense.places[0]]
        breadth = len(wanted) + sum(basis.breadth(s) for s in basis.segments.values() if s.factors)
        self._step = max(1024, _RUN_CELLS // (breadth + 2) // 512 * 512)
        layout, self._scratch = basis.layout, _Scratch(basis.layout.slots)
        if wave_program not in layout.memo:
            layout.memo[wave_program] = wave_program(layout)
        self._waves = layout.memo[wave_program]

    def runs(
        self, block: Block, positions: dict[Discrete, Indices]
    ) -> Iterator[tuple[Rows, Floats]]:
        """The rows that count, a run at a time, and the function's values (2, rows) on them."""
        layout, scratch = self._basis.layout, self._scratch
        block = recentred(block, self._basis.offsets, positions)
        for start in range(0, block.count, self._step):
            run = slice(start, min(start + self._step, block.count))
            loadings = self._loadings.at(positions, run)
            copied = self._wanted.union(*(each.columns.tolist() for each in loadings[1:]))
            values = np.empty((2, run.stop - start))
            z = np.empty((2, layout.count, run.stop - start))
            combine(
                block.inputs, block.size, block.rows, start, self._centres, layout.frequencies,
                self._waves, layout.products, scratch.z, scratch.tail_of, scratch.stats.values,
                self._by_slot, np.fromiter(copied, np.int32), values, z,
            )  # fmt: skip
            for keyed in loadings[1:]:
                add_combination(z, *keyed, self._combination, values)
            yield Rows(run, z, loadings), values
