"""`Model`: everything that says what to compute from a row."""

from __future__ import annotations

from dataclasses import dataclass, field

import pyarrow as pa

from gramfit.design import Design
from gramfit.expressions.evaluation import Evaluator
from gramfit.expressions.floats import to_float64
from gramfit.expressions.user_functions import Functions
from gramfit_kernels.arrays import Floats


@dataclass(frozen=True, slots=True, eq=False)
class Model:
    """A design and the user's functions that it calls. Sums hold only the design."""

    design: Design
    functions: Functions = field(default_factory=dict)

    def with_design(self, design: Design) -> Model:
        return self if design is self.design else Model(design, self.functions)

    def evaluator(self, batch: pa.RecordBatch, *, bounded: bool = False) -> Evaluator:
        return Evaluator(batch, self.functions, bounded)

    def weights_of(self, rows: pa.RecordBatch) -> Floats:
        """NaN where a row has none."""
        assert self.design.weights is not None
        return to_float64(self.evaluator(rows).values(self.design.weights))
