"""Predictions for new rows."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from gramfit.errors import UnknownLevelError
from gramfit.scan import Runner, open_any
from gramfit.solve.rows import RowBasis, predictor_inputs
from gramfit.solve.solution import Solution
from gramfit.sources import Batch
from gramfit.terms.expressions import Functions
from gramfit.terms.reader import Reader
from gramfit_kernels.arrays import Floats


def predict(solution: Solution, response: int, functions: Functions, source: Any) -> Floats:
    basis, sums = solution.basis, solution.sums
    reader = Reader(sums.design, functions, *predictor_inputs(basis), predicting=True)
    fitted = solution.solved.residual[0, response].copy()
    fitted[0, basis.responses[response]] += 1.0
    centre = sums.centres[basis.model.responses[response] + 1]

    def for_piece(batches: Iterable[Batch]) -> list[Floats]:
        evaluator, parts = RowBasis(basis, sums, reader), []
        for batch in batches:
            block = reader.read(batch)
            values = np.full(block.size, np.nan)
            if block.count:
                positions = evaluator.positions(block)
                if any(at.min() < 0 for at in positions.values()):
                    raise UnknownLevelError("A level was never seen by the fit.")
                for rows in evaluator.rows(block, positions):
                    high, low = rows.combine(fitted)
                    values[block.positions()[rows.run]] = (high + centre) + low
            parts.append(values)
        return parts

    pieces = Runner().each(for_piece, open_any(source), reader.request)
    return np.concatenate([np.empty(0), *(part for parts in pieces for part in parts)])
