"""Sending each row to its place in the keyed tables."""

import math
from functools import partial

import numpy as np

from gramfit.design.layout import Key
from gramfit.passes.reading.block import Block
from gramfit.passes.reading.categories import Coder
from gramfit.passes.reading.reader import Reader
from gramfit.sums.sums import Sums
from gramfit.sums.table import Table, TableRows
from gramfit_kernels.arrays import Indices, Integers

_FEWEST_POOLED_ROWS = 8192
_MOST_POOLED_BYTES = 4 << 20


class KeyedAccumulation:
    """Adds blocks to the keyed tables of some sums.

    While the labels have few combinations, a row goes only to a pool that is keyed by them all,
    and the tables are totalled from that at the end.
    """

    def __init__(self, sums: Sums, reader: Reader, *, precoded: bool = False) -> None:
        """If `precoded`, the sums have the level codes that blocks may come with."""
        self._sums, self._layout, self._is_precoded = sums, sums.design.layout, precoded
        self._coders = [
            Coder(partial(sums.encode, label), untyped=reader.is_untyped(label))
            for label in range(len(sums.levels))
        ]
        self._pool: Table | None = None
        self._may_pool = len(sums.tables) > 1  # Clusters alone may key no table.
        self._keys: list[Indices] = []  # The kernel is given only their addresses.

    def prepare(self, block: Block) -> tuple[Integers, bool]:
        """Count the rows by key. Gives the kernel's tables, and whether they are the pool."""
        known = block.codes if self._is_precoded else {}
        codes = [
            known[label] if label in known else coder.codes(block.labels[label], block.rows)
            for label, coder in enumerate(self._coders)
        ]
        layout, self._keys = self._layout, []
        if pooled := self._pools(block):
            assert self._pool is not None
            every = tuple(range(len(codes)))
            described = [self._describe(self._pool, layout.finest.pairs, every, codes)]
        else:
            described = [
                self._describe(table, layout.tables[key].pairs, key, codes)
                for key, table in self._sums.tables.items()
                if key
            ]
        return np.array([row for row in described if row[-1]], np.int64).reshape(-1, 5), pooled

    def finish(self) -> None:
        """Empty the pool into the tables."""
        pool, self._pool = self._pool, None
        if pool is None:
            return
        tables, finest = self._sums.tables, self._layout.finest
        for key, table in tables.items():
            places = self._layout.in_finest(key)
            if not key:  # It has its count, and its other entries, from the sweeps.
                total = Table(0, len(finest.pairs))
                total.add(np.zeros(pool.size, np.int32), pool.counts, pool.sums)
                sums = np.zeros((1, 2, len(places)))
                sums[:, :, places >= 0] = total.sums[:, :, places[places >= 0]]
                table.add_dense(0, sums)
            elif len(tables) == 2 and len(key) == pool.width and not table.size:
                tables[key] = pool  # It has the same keys and entries.
            else:
                codes = pool.codes()
                own = TableRows([codes[at] for at in key], pool.counts, pool.sums.take(places, 2))
                table.merge(own, self._sums.shape(key))

    def _pools(self, block: Block) -> bool:
        if not self._may_pool or (self._pool is None and block.count < _FEWEST_POOLED_ROWS):
            return False
        entries = len(self._layout.finest.pairs)
        combinations = math.prod(map(len, self._sums.levels))
        size = min(combinations, block.count) + (self._pool.size if self._pool else 0)
        if min(size, combinations) * 16 * entries > _MOST_POOLED_BYTES:
            self._may_pool = False
            return False
        self._pool = self._pool or Table(len(self._coders), entries)
        return True

    def _describe(
        self, table: Table, pairs: Indices, key: Key, codes: list[Indices]
    ) -> tuple[int, ...]:
        keys = table.count([codes[label] for label in key], self._sums.shape(key))
        self._keys.append(keys)
        return table.sums.ctypes.data, keys.ctypes.data, pairs.ctypes.data, table.size, len(pairs)
