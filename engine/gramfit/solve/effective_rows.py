"""The effective number of rows of sums that forget, and the variance of what is fitted to them.

Row i has decay d, and its weight w is d times any weight of its own. A decay is no precision, so
the coefficients have covariance σ²·H⁻¹MH⁻¹, where H = XᵀWX and M = XᵀWDX, and the expected RSS is
σ²·(Σd − tr H⁻¹M). Σd/Σd² times the RSS is then nearly σ²χ², on Kish's (Σd)²/Σd² rows less what the
parameters take (Satterthwaite, 1946). A frequency weight stands for so many rows in each sum.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from gramfit.base.blas import one_blas_thread
from gramfit.base.caching import cached_property
from gramfit.design.layout import Key
from gramfit.solve.basis import Basis
from gramfit.solve.double_double import added, high
from gramfit.solve.factorisation import LAPACK_FROM
from gramfit.solve.fixed_effects.effects import Effects
from gramfit.solve.fixed_effects.products import Products
from gramfit.solve.rounding import EPSILON
from gramfit.solve.sparse import inner_products
from gramfit.solve.sparse_vectors import check_bytes, families_of
from gramfit.solve.system import Solved, System
from gramfit.sums.forgetting import with_squared_decays
from gramfit.sums.sums import Sums
from gramfit.sums.table import Table, TableRows
from gramfit_kernels.arrays import DDMatrix, Floats, Indices
from gramfit_kernels.sparse_rows import congruences

_SPANNED = 1e-9  # Of a level's sum of squares. If no more is left, other effects span it.


class EffectiveRows(NamedTuple):
    """Each array has a first axis for the systems."""

    rows: Floats
    rss_scale: Floats  # Σd/Σd²
    mean_decay: Floats  # Σwd/Σw
    gram: DDMatrix  # M, for the basis.
    norms: Floats  # As in a `System`, for M.

    @staticmethod
    def of(
        basis: Basis,
        sums: Sums,
        systems: int = 1,
        system_of: Callable[[Key, list[Indices]], Indices] | None = None,
        parts: Mapping[Key, TableRows] | None = None,
    ) -> EffectiveRows:
        """The last three arguments are as in `Basis.gram`."""
        layout, (decay, *variance) = sums.design.layout, sums.design.decay_slots
        tables: Mapping[Key, Table | TableRows] = parts or sums.tables
        key = layout.partition if system_of else ()
        table, entry = tables[key], layout.tables[key].entry
        codes, counts, values = table.occupied(0, table.size)
        owners = system_of(key, codes) if system_of else np.zeros(len(counts), np.int32)
        unit = variance[0] if variance else 0  # The reciprocal of a precision weight.
        weight, decayed, total, squares = (
            np.bincount(owners, values[:, 0, entry[pair]], systems)
            for pair in ((0, 0), (0, decay), (0, unit), (decay, unit))
        )
        squared = {
            at: TableRows(each.codes(), each.counts, each.sums.take(layout.decayed_entries(at), 2))
            for at, each in tables.items()
        }
        gram, scales = basis.gram(sums, key, systems, system_of, squared)
        norms = np.sqrt(np.abs(scales))
        return EffectiveRows(total**2 / squares, total / squares, decayed / weight, gram, norms)


def mean_decays(sums: Sums, labels: Key) -> Floats:
    """Σwd/Σw in each cell of some labels: a fixed effect's, or some of the partition's."""
    layout = sums.design.layout
    key = labels if labels in sums.tables else layout.partition
    codes, _, values = sums.tables[key].occupied(0, sums.tables[key].size)
    cells = np.unique([codes[key.index(at)] for at in labels], axis=1, return_inverse=True)[1]
    weight, decayed = (
        np.bincount(cells.ravel(), values[:, 0, layout.tables[key].entry[0, slot]])
        for slot in (0, sums.design.decay_slots[0])
    )
    return np.array(decayed / weight)


class Meat:
    """M in the coordinates that make H the identity, which is the meat of the sandwich."""

    def __init__(
        self, effective: EffectiveRows, system: System, solved: Solved, whitened: DDMatrix,
        effects: Effects | None,
    ) -> None:  # fmt: skip
        """`whitened` are the regressors that the residuals are orthogonal to."""
        rounded = high(whitened)
        relative = system.abs_error / np.where(system.norms > 0, system.norms, 1.0)
        is_rounded = solved.method == "LAPACK" and rounded.shape[1] >= LAPACK_FROM

        def whiten(grams: DDMatrix) -> Floats:
            if not is_rounded:
                return _congruences(whitened, grams)
            with one_blas_thread():
                return np.array(rounded @ high(grams) @ rounded.mT)

        if effects:
            matrices, trace = self._with_effects(effective.gram[0], whitened[0], effects)
        else:
            matrices, trace = whiten(effective.gram), 0.0
            relative = relative + is_rounded * np.sqrt(EPSILON)
        self.trace: Floats = np.trace(matrices, axis1=1, axis2=2) + trace
        """tr H⁻¹M: the rows' decays times their leverages, added up."""
        if solved.smooths:
            # The prior's part of the error, on the scale at which the strengths were chosen.
            penalty = np.eye(rounded.shape[1]) - whiten(system.gram)
            matrices += effective.mean_decay[:, None, None] * penalty
        self.errors: Floats = np.einsum("gks,gs->gk", np.abs(rounded), relative * effective.norms)
        self.errors **= 2
        """A bound on the rounding of the diagonal, which is therefore taken to be no smaller."""
        diagonal = np.einsum("gkk->gk", matrices)
        diagonal[:] = np.maximum(diagonal, self.errors)
        self.matrices: Floats = matrices

    def unit_variances(self, inverse_cholesky: Floats) -> Floats:
        with one_blas_thread():
            return np.array((self.matrices @ inverse_cholesky * inverse_cholesky).sum(1).clip(0))

    @cached_property
    def square_root(self) -> Floats:
        """The first system's, scaled first so that what has faded keeps its digits."""
        scales = np.sqrt(self.matrices[0].diagonal())
        scales[scales == 0] = 1.0
        values, vectors = np.linalg.eigh(self.matrices[0] / scales / scales[:, None])
        return np.array(np.sqrt(values.clip(0))[:, None] * vectors.T * scales)

    def of_level_means(self, functions: Any, whitened: Floats) -> Floats:
        """What the largest fixed effect's means add to the variance of some fitted values.

        Each row has these `functions` of that effect, and these `whitened` regressors.
        """
        shares = functions.multiply(self._inverse_squares).tocsr()
        own = (shares @ self._of_largest).multiply(shares).sum(axis=1)
        return np.array(own + 2 * np.vecdot(shares @ self._with_largest, whitened))

    def _with_effects(
        self, gram: DDMatrix, whitened: DDMatrix, effects: Effects
    ) -> tuple[Floats, float]:
        """The meat of the regressors with the effects partialled out, and the effects' trace."""
        sums, size = with_squared_decays(effects.sums), len(gram)
        width = size + sum(term.functions for term in effects.eliminated)
        check_bytes(64 * len(whitened) * width, f"{width - size:,} absorbed levels")
        extended = effects.extended(whitened)
        families = families_of(effects.system.basis) + effects.families
        products, blocks = [inner_products(whitened, gram)], []
        for term, at in effects.places():
            rows = Products(term, sums, families, 1).matrix()
            own = slice(at, at + term.functions)
            across = rows.transposed(width)(np.ascontiguousarray(extended[..., own]))
            products[0] = added(products[0], across[..., :size])
            products.append(rows(extended))
            blocks.append((term, own, rows.rounded(width)))
        (largest, first, of_largest), *others = blocks
        self._of_largest, self._with_largest = of_largest[:, first], high(products[1]).T.copy()
        self._inverse_squares = 1 / np.where(largest.squares[0] > 0, largest.squares[0], np.inf)
        trace = self._of_largest.diagonal() @ self._inverse_squares
        # Jacobi's approximation for any further large effect: its levels, less the largest's means,
        # are taken to be orthogonal.
        for term, own, rounded in others:
            means = Products(largest, effects.sums, term.families(0), 1).matrix(of_means=True)
            means = means.rounded(term.functions)
            squares = term.squares[0] - largest.squares[0] @ means.multiply(means)
            change = means.multiply(self._of_largest @ means - 2 * of_largest[:, own]).sum(axis=0)
            if (varies := squares > _SPANNED * term.squares[0]).any():
                decays = (rounded[:, own].diagonal() + change)[varies] / squares[varies]
                trace += effects.ranks[term] * decays.mean()
        meat = inner_products(extended, np.concatenate(products, axis=2))
        return high(meat)[None], float(trace)


def _congruences(factors: DDMatrix, grams: DDMatrix) -> Floats:
    count, rows, _, size = factors.shape
    side_by_side = np.ascontiguousarray(factors.transpose(1, 2, 0, 3)).reshape(rows, 2, -1)
    congruences(side_by_side, grams, np.empty((2, size)), out := np.empty((count, rows, rows)))
    return out
