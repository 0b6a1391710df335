"""Which columns of new rows a prediction reads, and how much of the fit's filter applies."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, cast

from gramfit.design import Design
from gramfit.design.layout import Input
from gramfit.formula import Call, Column, Expression, columns_of
from gramfit.formula.syntax import children
from gramfit.parallel import Runner
from gramfit.passes.model import Model
from gramfit.passes.reading.block import Block
from gramfit.passes.reading.reader import Reader
from gramfit.sources import Batch, Request, Source
from gramfit.sources.shaped import ShapedSource
from gramfit.state.defaults import Defaults
from gramfit_kernels.arrays import Floats


class NewRows(NamedTuple):
    """Any source as the user gave it, and how to read it."""

    source: Any
    filesystem: object = None
    csv: Mapping[str, object] | None = None
    runner: Runner = Runner()

    def open(self, defaults: Defaults) -> Source:
        source = defaults.open(self.source, self.filesystem, self.csv)
        return replace(source, is_grid=True) if isinstance(source, ShapedSource) else source


def in_shape_of(source: Source, request: Request, values: Floats) -> Floats:
    """The rows' values, in the shape of any arrays that the rows came from."""
    if not isinstance(source, ShapedSource):
        return values
    values = values.reshape(source.shape(request))
    return cast(Floats, source.labelled(values)) if source.labelled else values


def applicable_filter(design: Design, available: Collection[str]) -> Expression | None:
    """The conditions of `where=` that the columns can answer. An unknown response passes."""
    if design.where is None:
        return None
    responses, conditions = columns_of(*design.formula.responses), []
    for condition in _conjuncts(design.where):
        names = columns_of(condition)
        if all(name in available for name in names):
            unknown = [Call("is_null", (Column(name),)) for name in names if name in responses]
            conditions.append(Call("or", (condition, *unknown)) if unknown else condition)
    if len(conditions) > 1:
        return Call("and", tuple(conditions))
    return conditions[0] if conditions else None


def _conjuncts(condition: Expression) -> Iterator[Expression]:
    if isinstance(condition, Call) and condition.function == "and":
        for part in condition.arguments:
            yield from _conjuncts(part)
    else:
        yield condition


def columns_needing_values(design: Design) -> set[str]:
    """The columns of the formula and the weights that no rule for missing values covers."""
    labels = {label.expression for label in design.labels if not label.missing_is_level}
    pending = [*labels, *(source.expression for source in design.layout.inputs)]
    names = set()
    while pending:
        node = pending.pop()
        if isinstance(node, Column):
            names.add(node.name)
        elif not (isinstance(node, Call) and node.function in ("fill_null", "is_null")):
            pending += children(node)
    return names


def reader_of(
    model: Model, inputs: Collection[Input], labels: Collection[int], where: Expression | None
) -> Reader:
    """A reader of these inputs under another filter."""
    if model.functions:
        return _reader(model, frozenset(inputs), tuple(labels), where)
    return _shared_reader(model.design, frozenset(inputs), tuple(labels), where)


def _reader(
    model: Model, inputs: frozenset[Input], labels: tuple[int, ...], where: Expression | None
) -> Reader:
    design = model.design if where == model.design.where else replace(model.design, where=where)
    return Reader(model.with_design(design), inputs, labels, predicting=True)


@functools.lru_cache(maxsize=32)  # Spares short calls the cost.
def _shared_reader(design: Design, *selection: Any) -> Reader:
    return _reader(Model(design), *selection)


def read(reader: Reader, batch: Batch) -> Block:
    """The block of a batch that may hold more columns than the reader's."""
    return reader.read(batch.with_data(batch.data.select(reader.request.columns)))
