"""`Model`: everything that says what to compute from a row."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field

import pyarrow as pa

from gramfit.design import Design
from gramfit.expressions.evaluation import evaluate
from gramfit.expressions.floats import to_float64
from gramfit.expressions.user_functions import Functions
from gramfit.passes.reading.reader import Reader
from gramfit_kernels.arrays import Floats


@dataclass(frozen=True, slots=True, eq=False)
class Model:
    """A design and the user's functions that it calls. Sums hold only the design."""

    design: Design
    functions: Functions = field(default_factory=dict)

    def with_design(self, design: Design) -> Model:
        return self if design is self.design else Model(design, self.functions)

    @property
    def reader(self) -> Reader:
        """The reader of all the design's inputs."""
        return Reader(self.design, self.functions) if self.functions else _reader(self.design)

    def weights_of(self, rows: pa.RecordBatch) -> Floats:
        """NaN where a row has none."""
        assert self.design.weights is not None
        return to_float64(evaluate(self.design.weights, rows, self.functions))


@functools.lru_cache(maxsize=8)
def _reader(design: Design) -> Reader:
    """Shared, since a reader remembers what it has learnt of schemas."""
    return Reader(design, {})
