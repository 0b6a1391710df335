"""One fit, applied to the batches of one source."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gramfit.base.kinds import Kind
from gramfit.design.factors import Categorical, Discrete
from gramfit.errors import SourceError
from gramfit.estimators.estimates import Estimates
from gramfit.estimators.groups.together import GroupCoefficients
from gramfit.formula import columns_of, name_of, suggest
from gramfit.passes.group_finder import GroupFinder
from gramfit.passes.reading.block import Block
from gramfit.passes.reading.categories import Coder
from gramfit.passes.rows import RowEvaluator, Rows, dense_loadings, predictor_inputs
from gramfit.passes.working import observed_slots
from gramfit.predict.counts import MOST_LEVELS_KEPT, PredictionCounts
from gramfit.predict.derivative import Derivative
from gramfit.predict.estimability import NullVector
from gramfit.predict.intervals import Intervals
from gramfit.predict.reading import applicable_filter, columns_needing_values, read, reader_of
from gramfit.predict.some_terms import SomeTerms
from gramfit.solve.sparse_vectors import Codes
from gramfit.sources import Batch, Request, Source
from gramfit.sources.piece import without_absent
from gramfit.sums.levels import Levels
from gramfit_kernels.arrays import Flags, Floats, Indices


class Predicted(NamedTuple):
    batch: Batch
    columns: dict[str, Floats]  # By `Predictor.outputs`, with one value for each row of the batch.
    counts: PredictionCounts


class Predictor:
    """Threads may share one. Its request never prunes, so that every input row is answered."""

    def __init__(
        self,
        estimates: Estimates,
        source: Source,
        *,
        keep: Sequence[str] = (),
        verbatim: Sequence[str] = (),
        residuals: bool = False,
        intervals: Intervals | None = None,
        filtered: bool = True,
        link_scale: bool = False,
        derivative: str | None = None,
        terms: SomeTerms | None = None,
        scoring: bool = False,
        kept_for: str = "keep= names",
    ) -> None:
        """`keep` adds columns to read. A text file's `verbatim` ones stay text, unless needed.

        When `scoring`, a row needs its response, which is an output. The weights are read too.
        """
        residuals, link_scale = residuals or scoring, link_scale or scoring
        solution = estimates.solution if intervals or terms else estimates.solution.for_predicting
        self._solution = solution
        self._response, self._intervals = estimates.response, intervals
        basis, design = solution.basis, solution.sums.design
        model = estimates.model.with_design(design)
        variable = solution.response_variable(estimates.response)
        self._centre = solution.sums.centres[variable + 1]
        self._family = estimates.likelihood.family if estimates.likelihood else None
        self._link_scale = link_scale
        self._slot = observed_slots(solution)[0] if self._family else variable + 1
        self._effects = None if terms else solution.effects
        self._derivative = None
        if derivative is not None:
            self._derivative = Derivative(replace(estimates, solution=solution), derivative)
        of_columns = NullVector.of(solution, penalised=estimates.penalty is not None)
        self._null_vectors = [*filter(None, [of_columns, NullVector.among_effects(solution)])]
        if terms and solution.effects:  # Without the effects, no row can be tested.
            self._null_vectors = []
        self._wanted = [self._slot] * residuals + [*(self._effects.slots if self._effects else ())]
        self._offset = basis.layout.inputs[basis.model.offset] if basis.model.offset else None
        self._offset = None if terms else self._offset
        self._wanted += [self._offset] if self._offset else []
        self._wanted += self._derivative.slots if self._derivative else ()
        if intervals or self._null_vectors:
            self._wanted += dense_loadings(basis).columns.tolist()
        self._coefficients = terms.fitted_coef() if terms else solution.fitted_coef(self._response)
        self.outputs = ("prediction", *["residual"] * residuals, *["low", "high"] * bool(intervals))
        self.outputs += ("response",) * scoring

        inputs, labels = predictor_inputs(basis)
        labels = sorted({*labels, *(self._effects.labels if self._effects else ())})
        self._groups = solution.group_index if isinstance(solution, GroupCoefficients) else None
        labels = sorted({*labels, *design.by}) if self._groups else labels
        with_response = {*inputs, *(s for s, at in basis.layout.inputs.items() if at == self._slot)}
        hints = reader_of(model, with_response, labels, design.where).request
        weight = design.weights if scoring else intervals.weights if intervals else None
        weights = columns_of(weight) if weight else ()
        kinds = dict.fromkeys(verbatim, Kind.LABEL) | dict.fromkeys(weights, Kind.NUMBER)
        kinds.update(hints.kinds)
        hints = replace(hints, kept=frozenset(keep).difference(hints.columns, weights))
        self.schema: pa.Schema = source.schema(
            replace(hints, columns=tuple(dict.fromkeys([*kinds, *keep])), kinds=kinds, where=None)
        )
        names = stored = without_absent(self.schema).names
        if len(stored) < len(self.schema):
            needed_values = columns_needing_values(design)
            names = [n for n in self.schema.names if n in stored or n not in needed_values]
        where = applicable_filter(design, stored) if filtered else None
        self._reader = reader_of(model, inputs, labels, where)
        self._residual_reader = (
            reader_of(model, with_response, labels, where) if residuals else None
        )
        needed = (self._residual_reader or self._reader).request.columns
        require_columns(
            self._reader.request.columns, names, "the model uses", "Add it to the rows."
        )
        if scoring:
            require_columns([*needed, *weights], names, "a score needs", "Add it to the rows.")
            self._reader, self._residual_reader = self._residual_reader or self._reader, None
        require_columns(needed, names, "residuals need", "Add it, or do without residuals.")
        require_columns(weights, names, "a prediction interval needs", "Add each row's weight.")
        require_columns(keep, stored, kept_for, "Check the name.")
        columns = tuple(dict.fromkeys([*needed, *weights, *keep]))
        self.request: Request = replace(
            hints,
            columns=columns,
            kinds={name: kinds[name] for name in columns if name in kinds},
            where=None,
            others=hints.others.union(hints.columns).difference(columns),
        )

    def predicted(self, batches: Iterable[Batch]) -> Iterator[Predicted]:
        basis, sums = self._solution.basis, self._solution.sums
        finder = GroupFinder(self._groups, self._reader) if self._groups else None
        count = self._coefficients.shape[1] // basis.size if finder else 1
        evaluator = RowEvaluator(
            basis, sums, self._reader, self._coefficients, self._wanted, groups=count
        )
        evaluate = partial(self._evaluate, evaluator, finder)
        for batch in batches:
            block = read(self._reader, batch)
            lacking = block.size - block.count - block.filtered - block.outside
            counts = PredictionCounts(block.size, block.filtered, lacking, block.outside)
            paired = read(self._residual_reader, batch) if self._residual_reader else None
            if paired is None or paired.count == block.count:
                columns = evaluate(batch, paired or block, counts)
            else:  # Some rows lack only the response, and still get their prediction.
                columns = evaluate(batch, block, counts)
                again = evaluate(batch, paired, PredictionCounts())
                columns["residual"] = again["residual"]
            if self._intervals:
                half_width = self._intervals.half_width(columns.pop("variance"), batch)
                centre = columns["prediction"]
                columns.update(low=centre - half_width, high=centre + half_width)
            if self._family and not (self._link_scale or self._derivative):
                for name in columns.keys() - {"residual"}:
                    columns[name] = self._family.mean(columns[name])
            yield Predicted(batch, columns, counts)

    def _evaluate(
        self,
        evaluator: RowEvaluator,
        finder: GroupFinder | None,
        batch: Batch,
        block: Block,
        counts: PredictionCounts,
    ) -> dict[str, Floats]:
        names: list[str] = [name for name in self.outputs if name not in ("low", "high")]
        names += ["variance"] * bool(self._intervals)
        if not block.count:
            return {name: np.full(block.size, np.nan) for name in names}
        positions, codes, unseen = self._look_up(evaluator, block, counts)
        columns = {name: np.empty(block.count) for name in names}
        inestimable = np.zeros(block.count, np.bool_)
        slopes = self._derivative.of_inputs(batch, block) if self._derivative else {}
        groups, effects = finder.groups(block) if finder else None, (self._effects, codes)
        for rows, (high, low) in evaluator.runs(block, positions, groups=groups, effects=effects):
            here = {label: each[rows.run] for label, each in codes.items()}
            prediction = self._uncentred(high, low, rows, columns["prediction"][rows.run])
            if "response" in columns and self._family:
                columns["response"][rows.run] = rows.z[0, self._slot]
            elif "response" in columns:
                response, response_low = rows.z[:, self._slot]
                self._uncentred(response, response_low, rows, columns["response"][rows.run])
            if "residual" in columns and self._family:
                columns["residual"][rows.run] = rows.z[0, self._slot] - self._family.mean(
                    prediction
                )
            elif "residual" in columns:
                response, response_low = rows.z[:, self._slot]
                columns["residual"][rows.run] = (response - high) + (response_low - low)
            inestimable[rows.run] = self._is_inestimable(rows, here)
            if self._derivative:
                of_columns = self._derivative.of_rows(rows, slopes)
                inestimable[rows.run] |= self._is_inestimable(of_columns, here)
                prediction[:], rows = self._differentiated(prediction, rows, of_columns)
            if self._intervals:
                columns["variance"][rows.run] = self._intervals.variances(rows, here)
        inestimable &= ~unseen
        if inestimable.any():
            counts.inestimable = int(np.count_nonzero(inestimable))
            row = batch.first_row + int(block.positions()[inestimable.argmax()]) + 1
            counts.first_inestimable = f"row {row:,} of {batch.origin}"
        refused = unseen | inestimable if counts.unseen or counts.inestimable else None
        return {name: _spread(values, block, refused) for name, values in columns.items()}

    def _uncentred(self, high: Floats, low: Floats, rows: Rows, out: Floats) -> Floats:
        """A double-double value, plus the response's centre and any offset."""
        np.add(high, self._centre, out=out)
        if self._offset:
            out += rows.z[0, self._offset]
            out += rows.z[1, self._offset]
        out += low
        return out

    def _is_inestimable(self, rows: Rows, codes: Codes) -> Flags:
        found = np.zeros(rows.z.shape[2], np.bool_)
        for null_vector in self._null_vectors:
            found |= null_vector.inestimable(rows)
        for term in self._effects.eliminated if self._effects else ():
            found |= term.lacks_slope(self._solution.sums, rows.z, term.levels(codes))
        return found

    def _differentiated(self, eta: Floats, rows: Rows, of_columns: Rows) -> tuple[Floats, Rows]:
        """The prediction's derivative, and that one's gradient by the coefficients."""
        slope = of_columns.combine(self._coefficients).sum(axis=0)
        if self._offset:
            slope += of_columns.z[0, self._offset]
        if self._link_scale or not self._family:
            return slope, of_columns
        first, of_logarithm = self._family.mean_slopes(eta)
        gradient = first * (of_columns.z + of_logarithm * slope * rows.z)
        return first * slope, rows._replace(z=gradient)

    def _look_up(
        self, evaluator: RowEvaluator, block: Block, counts: PredictionCounts
    ) -> tuple[dict[Discrete, Indices], Codes, Flags]:
        """The rows' positions in each factor, their fixed effects' codes, and which are unseen."""
        positions = evaluator.positions(block, self._solution.basis.only_in_instruments)
        codes = Codes()
        unseen_in: dict[tuple[int, ...], Flags] = {
            (factor.label,): at < 0
            for factor, at in positions.items()
            if isinstance(factor, Categorical) and at.min() < 0
        }
        if self._effects:
            codes = {label: evaluator.codes(block, label) for label in self._effects.labels}
            for term in self._effects.terms:
                if (absent := ~term.has_rows(codes)).any():
                    unseen_in[term.key] = absent
            codes = {label: np.maximum(each, 0) for label, each in codes.items()}
        unseen = np.zeros(block.count, np.bool_)
        for labels, flags in unseen_in.items():
            unseen |= flags
            self._name_levels(labels, block, block.positions()[flags], counts)
        counts.unseen = int(np.count_nonzero(unseen))
        return positions, codes, unseen

    def _name_levels(
        self, labels: tuple[int, ...], block: Block, rows: Indices, counts: PredictionCounts
    ) -> None:
        found = [Levels() for _ in labels]
        codes = [
            Coder(levels.encode, untyped=self._reader.is_untyped(label)).codes(
                block.labels[label], rows
            )
            for label, levels in zip(labels, found, strict=True)
        ]
        values = [levels.values() for levels in found]
        if len(labels) > 1:  # An absorbed interaction, whose levels are combinations.
            cells = np.unique(np.stack(codes, axis=1), axis=0)[:MOST_LEVELS_KEPT].tolist()
            spelt = (zip(values, cell, strict=True) for cell in cells)
            values = [[":".join(str(own[code]) for own, code in cell) for cell in spelt]]
        known = self._solution.sums.design.labels
        name = ":".join(name_of(known[label].expression) for label in labels)
        counts.note_unseen(name, values[0][:MOST_LEVELS_KEPT])


def _spread(values: Floats, block: Block, refused: Flags | None) -> Floats:
    """From the rows that count to all the block's rows, with NaN for the others."""
    if refused is not None:
        values[refused] = np.nan
    if block.count == block.size:
        return values
    spread = np.full(block.size, np.nan)
    spread[block.rows] = values
    return spread


def require_columns(wanted: Iterable[str], names: list[str], purpose: str, remedy: str) -> None:
    present = set(names)
    for name in wanted:
        if name not in present:
            nearest = suggest(name, names)
            hint = f" The nearest name is {nearest!r}." if nearest else ""
            if "," in name:
                hint = " Give several names separately, not joined by commas."
            raise SourceError(f"There is no column {name!r}, which {purpose}. {remedy}{hint}")
