"""The binary blocks of a model file, which hold arrays and sums. The header refers to them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gramfit.design import Design
from gramfit.design.factors import Categorical
from gramfit.state import encoding
from gramfit.state.encoding import Cursor, count_from, require, used_levels
from gramfit.sums.level_centres import Offsets, crossed_subterms
from gramfit.sums.sums import Sums

Saved = dict[str, Any]
"""An object in the header."""

FLOAT, INTEGER = "<f8", "<i8"


def number(value: float) -> float | str:
    """As JSON can hold it, and `float` reads it back."""
    return float(value) if math.isfinite(value) else str(float(value))


class BlockWriter:
    def __init__(self) -> None:
        self.blocks: list[bytes] = []
        self._sums: list[Saved] = []
        self._numbers: dict[Sums, int] = {}

    def contents(self) -> Saved:
        return {"sums": self._sums, "blocks": [*map(len, self.blocks)]}

    def array(self, values: NDArray[Any], dtype: str = FLOAT) -> Saved:
        return {"block": self._add(np.asarray(values, dtype).tobytes()), "shape": values.shape}

    def sums(self, sums: Sums) -> int:
        """Their number in the file. Those that several fits share are written once."""
        if sums not in self._numbers:
            own = _without_clusters(sums)
            centres = [self._centres(own, *each) for each in own.offsets.items()]
            self._numbers[sums] = len(self._sums)
            self._sums.append({
                "block": self._add(encoding.encode((own,))),
                "by_cluster": own.design.summing.by_cluster,
                "reweighted": own.design.summing.reweighted,
                "level_centres": centres,
            })  # fmt: skip
        return self._numbers[sums]

    def _centres(self, sums: Sums, variable: int, offsets: Offsets) -> Saved:
        cells = np.ix_(*(used_levels(sums, factor.label) for factor in offsets.factors))
        return {
            "variable": variable,
            "factors": [factor.name for factor in offsets.factors],
            "offsets": self.array(offsets.values[cells]),
            "squares": self.array(offsets.spreads[cells]),
        }

    def _add(self, block: bytes) -> int:
        self.blocks.append(block)
        return len(self.blocks) - 1


def _without_clusters(sums: Sums) -> Sums:
    """The covariance is saved, so the sums by cluster, which may be large, are not needed.

    Only groups keep them, since each is solved when it is asked for.
    """
    design = sums.design
    if design.by or not (design.clusters and design.summing.by_cluster):
        return sums
    own = sums.without_rows(design.summed(by_cluster=False)).merge_left_out(sums)
    own.stats, own.subtracted, own.offsets = sums.stats, sums.subtracted, sums.offsets
    for key, table in own.tables.items():
        whole, (left, right) = sums.tables[key], own.design.layout.tables[key].pairs.T
        values = whole.sums.take(design.layout.tables[key].entry[left, right], axis=2)
        rows = table.rows_for(whole.codes()) if key else np.zeros(1, np.int32)
        table.add(rows, whole.counts, values)
    return own


class BlockReader:
    """Damage may raise any error. Nothing is allocated for bytes that the file does not hold."""

    def __init__(self, header: Saved, cursor: Cursor, design: Design) -> None:
        self._blocks = [cursor.take(size) for size in header["blocks"]]
        require(not cursor.left, "bytes are left over")
        self.sums = [self._decoded(saved, design) for saved in header["sums"]]

    def array(
        self, saved: Saved, shape: tuple[int, ...] | None = None, dtype: str = FLOAT
    ) -> NDArray[Any]:
        """It must have the `shape`, if that is given."""
        own, cursor = tuple(map(count_from, saved["shape"])), Cursor(self._take(saved))
        require(shape in (None, own), "an array does not match its formula")
        values = cursor.array(dtype, *own)
        require(not cursor.left, "bytes are left over")
        return values

    def finite(self, saved: Saved, shape: tuple[int, ...] | None = None) -> NDArray[Any]:
        values = self.array(saved, shape)
        require(np.isfinite(values).all(), "a value is not finite")
        return values

    def _take(self, saved: Saved) -> memoryview:
        """Each block only once, or a small file could ask for any amount of memory."""
        at = count_from(saved["block"], len(self._blocks) - 1)
        block, self._blocks[at] = self._blocks[at], memoryview(b"")
        return block

    def _decoded(self, saved: Saved, design: Design) -> Sums:
        factors = (factor for subterm in design.spanned for factor in subterm.factors)
        named = {factor.name: factor for factor in factors if isinstance(factor, Categorical)}
        offsets = {
            count_from(each["variable"]): Offsets(
                tuple(named[name] for name in each["factors"]),
                self.finite(each["offsets"]),
                self.finite(each["squares"]),
            )
            for each in saved["level_centres"]
        }
        design = design.summed(
            by_cluster=saved["by_cluster"] is True,
            reweighted=saved["reweighted"] is True,
            further=crossed_subterms(design.spanned, offsets),
        )
        (sums,) = encoding.folds_from(*encoding.split_block(self._take(saved)), design, 1)
        require(isinstance(sums, Sums), "it has no rows")
        assert isinstance(sums, Sums)
        for variable, (own, values, spreads) in offsets.items():
            shape = sums.shape(tuple(factor.label for factor in own))
            fits = variable + 1 in design.layout.centred and values.shape == spreads.shape == shape
            require(own and fits, "its centres do not match its levels")
        sums.offsets = offsets
        return sums
