"""Passes and a source simple enough to check by hand. Workers import them from here."""

import os
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import pyarrow as pa
from threadpoolctl import threadpool_info

from gramfit.errors import DataError
from gramfit.sources.piece import Batch, Piece, Request


@dataclass
class Total:
    """The exact sum of x, and each piece's position, in the order merged. Refuses a negative x."""

    column: str = "x"

    @property
    def request(self):
        return Request((self.column,))

    def empty(self):
        return {"sum": 0, "positions": [], "processes": set()}

    def reduce(self, batches, position):
        total = 0
        for batch in batches:
            assert batch.data.schema.names == [self.column]
            values = batch.data.column(0).to_pylist()
            if min(values, default=0) < 0:
                raise DataError(f"{min(values)} in {batch.origin}")
            total += sum(values)
        return {"sum": total, "positions": [position], "processes": {os.getpid()}}

    def merge(self, total, part):
        total["sum"] += part["sum"]
        total["positions"] += part["positions"]
        total["processes"] |= part["processes"]
        return total

    def warm(self):
        pass


class Shape(Total):
    """The order of merging, as nested pairs of positions."""

    def reduce(self, batches, position):
        return position

    def merge(self, total, part):
        return (total, part)


class BlasThreads(Total):
    def reduce(self, batches, position):
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@dataclass
class Fatal(Total):
    """Ends the worker that first meets piece 9, when it holds earlier values too."""

    marker: Path = None

    def reduce(self, batches, position):
        if position == 9 and not self.marker.exists():
            self.marker.touch()
            os._exit(1)
        return super().reduce(batches, position)


@dataclass
class Numbers:
    """A piece with one batch for each number. `before` is called ahead of each batch."""

    values: object
    before: object = field(default=lambda: None)
    portions: tuple = ()

    def batches(self):
        for row, value in enumerate(self.values):
            self.before()
            yield Batch(pa.record_batch({"x": [value]}), "the list", row)


@dataclass
class Listed:
    """A source of the given pieces. An exception among them is raised in its turn."""

    items: object
    rereadable = True

    def pieces(self, request):
        for item in self.items:
            if isinstance(item, Exception):
                raise item
            yield Piece(item.batches, partial(tuple, item.portions))

    def row_count(self):
        return 1000


def counting(pieces):
    """Pieces that hold 0, 1, 2 and so on, which are their portions too."""
    return Listed([Numbers([i], portions=(i,)) for i in range(pieces)])
