"""The mergeable state: tables of sums about a centre, and bounds on their errors."""

from __future__ import annotations

import numpy as np

from gramfit.base import limits
from gramfit.base.labels import Value, as_boolean
from gramfit.design import Design
from gramfit.design.factors import Categorical
from gramfit.design.layout import Key
from gramfit.design.meanings import Meanings, ordering_column
from gramfit.errors import DataError, LimitError
from gramfit.formula import name_of
from gramfit.parallel.cores import in_threads
from gramfit.sums.centring import Move
from gramfit.sums.column_stats import ColumnStats
from gramfit.sums.level_centres import LevelCentres
from gramfit.sums.levels import Levels, Values
from gramfit.sums.measurements import refuse_measurements
from gramfit.sums.row_counts import RowCounts, require_nonnegative
from gramfit.sums.table import Table, TableRows
from gramfit_kernels import column_stats
from gramfit_kernels.arrays import Floats, Indices, Integers
from gramfit_kernels.centres import choose_common

_MANY_KEYS = 1 << 16  # Of a table that is worth a thread to merge.


class Sums(RowCounts):
    """Weighted sums of products of the design's columns, each less its centre.

    Changed only by the pass that makes it and by `merge`; `+` and `-` give new ones.
    """

    def __init__(
        self,
        design: Design,
        centres: Floats | None = None,
        offsets: LevelCentres | None = None,
        shared: Sums | None = None,
    ) -> None:
        """Sums of no rows. For `offsets` and `shared`, see `about_levels`."""
        super().__init__()
        layout = design.layout
        self.design = design
        self.centres = layout.origins if centres is None else centres
        self.offsets, self.shared = offsets or {}, shared
        self.levels: list[Levels] = [
            shared.levels[label].copy() if shared else Levels()
            for label in range(len(design.labels))
        ]
        self.tables = {key: Table(len(key), len(e.pairs)) for key, e in layout.tables.items()}
        self.stats = ColumnStats.of_no_rows(layout.slots)
        self.subtracted = False  # If so, the ranges may be wider than the rows that remain.
        self.window = 0  # With a half-life, that of all the rows. See `forgetting.py`.

    def about_levels(self, offsets: LevelCentres, recentred: Sums) -> Sums:
        """These rows as a second pass summed them, less their levels' offsets from the centres.

        The result keeps these sums' level codes, which index the offsets, and has them as `shared`.
        It can be solved, but not merged or saved.
        """
        sums = Sums(recentred.design, offsets=offsets, shared=self).merge(recentred)
        both = slice(min(len(self.centres), len(sums.centres)))  # One may have gained a weight.
        sums.stats.extents[:, both] = self.stats.extents[:, both]
        sums.stats.log_max_sum[both] = self.stats.log_max_sum[both]
        sums.stats.log_max_rows[both] = self.stats.log_max_rows[both]
        return sums

    @property
    def n(self) -> int:
        return self.tables[()].counts.item(0)

    @property
    def dense(self) -> Floats:
        """The high words of the dense table's entries."""
        dense: Floats = self.tables[()].sums[0, 0]
        return dense

    @property
    def squares(self) -> Floats:
        """Each summed column's weighted sum of squares about the centre."""
        return np.abs(self.dense.take(self.design.layout.diagonal))

    def shape(self, key: Key) -> tuple[int, ...]:
        """The number of levels of each of these labels."""
        return tuple([len(self.levels[label]) for label in key])

    def copy(self) -> Sums:
        copied = object.__new__(Sums)
        copied.__dict__.update(self.__dict__)
        copied.levels = [levels.copy() for levels in self.levels]
        copied.tables = {key: table.copy() for key, table in self.tables.items()}
        copied.stats, copied.missing = self.stats.copy(), self.missing.copy()
        return copied

    def without_rows(self, design: Design | None = None, centres: Floats | None = None) -> Sums:
        """Sums of no rows that have these level codes, and by default this design and centre."""
        empty = Sums(design or self.design, self.centres if centres is None else centres)
        for label, levels in enumerate(self.levels):
            empty.encode(label, levels.packed)
        return empty

    def __add__(self, other: Sums) -> Sums:
        return self.copy().merge(other)

    def __sub__(self, other: Sums) -> Sums:
        return self.copy().merge(other, sign=-1)

    def merge(self, other: Sums, sign: int = 1, threads: int | None = 1) -> Sums:
        """Add or subtract in place, and return self. After an error, self is of no use."""
        assert not (self.offsets and self.n), "centred by level"
        assert not (other.offsets and other.n), "centred by level"
        self.design = self.design.joined(other.design)
        if self.window != other.window and self.n and other.n:  # The earlier rows are forgotten.
            if other.window < self.window:
                return self.merge_left_out(other.forgotten())
            forgotten = self.forgotten()
            Sums.__init__(self, self.design)
            self.merge_left_out(forgotten)
        self.merge_left_out(other, sign)
        if other.n:
            self._merge_rows(other, sign, threads)
        if sign < 0:
            self._finish_subtraction()
        return self

    def learn(self, meanings: Meanings) -> None:
        """Bind what a batch shows of its columns, or refuse if earlier rows showed otherwise."""
        self.design = self.design.with_meanings(meanings)

    def _merge_rows(self, other: Sums, sign: int, threads: int | None) -> None:
        if not self.n:
            self.centres, self.window = other.centres, other.window
        move = None
        if self.centres is not other.centres and self.centres.tobytes() != other.centres.tobytes():
            if sign > 0:
                self.move_to(common_centres(self, other))
            move = Move(self.design.layout, other.centres, self.centres)
        theirs = move.stats(other.stats, other.dense) if move else other.stats
        self.stats.merge(theirs)
        if sign < 0:
            # The rounding error of the larger sums remains, so it becomes an absolute error.
            error = self.stats.abs_error[: self.design.layout.count]
            error[:] = np.hypot(error, column_stats.ROUNDING * np.sqrt(2 * self.squares))
        self.subtracted |= other.subtracted or sign < 0
        keys = [*other.tables]
        if sign > 0:
            keys.remove(())
            dense = other.tables[()]
            self.tables[()].add_dense(other.n, move.sums((), dense) if move else dense.sums)
        if keys or other.levels:
            self._merge_tables(other, keys, move, sign, threads)

    def _merge_tables(
        self, other: Sums, keys: list[Key], move: Move | None, sign: int, threads: int | None
    ) -> None:
        codes = [self.encode(label, levels.packed) for label, levels in enumerate(other.levels)]

        def merge_table(key: Key) -> None:
            table, part = self.tables[key], other.tables[key]
            sums = move.sums(key, part) if move else part.sums
            is_moved = move and self.design.layout.tables[key].pairs.any()
            rows = TableRows(part.codes(), part.counts, sums) if is_moved else part
            table.merge(rows, self.shape(key), [codes[label] for label in key], sign)

        is_large = threads != 1 and sum(t.size > _MANY_KEYS for t in other.tables.values()) > 1
        for _ in in_threads(merge_table, keys, threads if is_large else 1):
            pass

    def _finish_subtraction(self) -> None:
        require_nonnegative(min(table.counts.min(initial=0) for table in self.tables.values()))
        if not self.n:
            self.stats, self.subtracted = ColumnStats.of_no_rows(self.design.layout.slots), False

    def move_to(self, centres: Floats) -> None:
        if not self.n:
            self.centres = centres
        if centres.tobytes() == self.centres.tobytes():
            return
        move = Move(self.design.layout, self.centres, centres)
        self.stats, self.centres = move.stats(self.stats, self.dense), centres
        for key, table in self.tables.items():
            table.replace_sums(move.sums(key, table))

    def encode(self, label: int, values: Values) -> Indices:
        """The codes of a label's values, which become levels."""
        levels = self.levels[label]
        before = len(levels)
        codes = levels.encode(values)
        if before < len(levels) > limits.COLUMNS:
            if column := self.design.bare_texts.get(label):
                refuse_measurements(column, ((level, 1) for level in levels.values()))
            check_level_count(self.design, label, len(levels))
        if before < len(levels) and (pair := levels.spelt_twice()):
            raise _spelt_twice(name_of(self.design.labels[label].expression), *pair)
        return codes

    def level_order(self, label: int) -> Indices:
        """A label's codes in its declared order, and then in sorted order."""
        levels, column = self.levels[label], ordering_column(self.design.labels[label].expression)
        order = levels.order()
        if not (declared := dict(self.design.meanings.orders).get(column or "")):
            return order
        first = levels.encode(declared, insert=False)
        return np.concatenate([first[first >= 0], order[~np.isin(order, first)]])

    def level_counts(self, label: int) -> Integers:
        """The number of rows at each of a label's level codes."""
        key: Key = min((key for key in self.tables if label in key), key=len)
        table = self.tables[key]
        counts = np.zeros(len(self.levels[label]), np.int64)
        np.add.at(counts, table.codes()[key.index(label)], table.counts)
        return counts


def _spelt_twice(name: str, a: Value, b: Value) -> DataError:
    as_number = f"round({name}, 6)" if float in map(type, (a, b)) else f"{name} + 0"
    remedy = (
        f", or read it as a number, with C({as_number}). If not, store it as text in a typed "
        "format, such as Parquet."
    )
    if None not in map(as_boolean, (a, b)):
        remedy = " in all the data. If not, rename one."
    return DataError(
        f"{name} has the levels {a!r} and {b!r}, which may be one value that was written in two "
        f"ways. If so, write it alike{remedy}"
    )


def common_centres(a: Sums, b: Sums) -> Floats:
    """Centres that suit the rows of both states: those of `a`, where they still do."""
    layout, chosen = a.design.layout, a.centres.copy()
    entry = layout.tables[()].entry
    choose_common(a.dense, b.dense, b.centres, entry, layout.centred, layout.powered, chosen)
    return chosen


def check_bare_texts(design: Design, sums: Sums) -> None:
    """Refuse a model, the design of the sums or a sub-model, that makes levels of measurements."""
    for label, column in design.bare_texts.items():
        counts = sums.level_counts(label).tolist()
        refuse_measurements(column, zip(sums.levels[label].values(), counts, strict=True))


def check_level_count(design: Design, label: int, count: int) -> None:
    factors = (factor for subterm in design.spanned for factor in subterm.factors)
    if any(isinstance(factor, Categorical) and factor.label == label for factor in factors):
        limit, remedy = limits.COLUMNS, "Absorb it, as in `y ~ x | factor`, or group its levels."
    elif label in design.by:
        limit, remedy = limits.GROUPS, "Use coarser groups, or fit a part at a time with where=."
    elif any(factor.label == label for term in design.absorbed for factor in term.factors):
        limit, remedy = limits.ABSORBED_LEVELS, "Absorb a coarser factor."
    else:
        limit, remedy = limits.CLUSTERS, "Use coarser clusters."
    if count > limit:
        raise LimitError(
            f"{name_of(design.labels[label].expression)} has {count:,} levels or more, and the "
            f"limit is {limit:,}. {remedy}"
        )
