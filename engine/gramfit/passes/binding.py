"""From a formula's text and a source to a design."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice

import pyarrow as pa

from gramfit.base.kinds import Kind, kind_of
from gramfit.base.labels import folded_name
from gramfit.design import Design, Options, Shape, factors_of, unknowns, with_factors
from gramfit.design.bases import Probe
from gramfit.design.meanings import Meanings
from gramfit.errors import FormulaError
from gramfit.expressions.evaluation import Functions, evaluate_columns, keep_mask
from gramfit.expressions.user_functions import UserFunction
from gramfit.formula import (
    Call,
    Column,
    Expression,
    Formula,
    check_columns,
    columns_of,
    parse_expression,
    parse_formula,
    uses_dot,
)
from gramfit.parallel import Reading, Runner
from gramfit.passes.first_rows import MOST_BATCHES, FirstRows, meanings_in
from gramfit.passes.model import Model
from gramfit.passes.reading.screening import blanked
from gramfit.sources import Request, Source
from gramfit.sources.batching import SchemaKey, positions, resolved
from gramfit.sources.streams import OneShotSource


def checked_functions(functions: Functions | None) -> Functions:
    if functions is None:
        return {}
    if not isinstance(functions, Mapping) or not all(map(callable, functions.values())):
        raise FormulaError('functions= must map names to functions. Write functions={"f": f}.')
    return {name: UserFunction(function) for name, function in functions.items()}


def bind(
    text: str, options: Options, source: Source, functions: Functions, ahead: Runner | None = None
) -> tuple[Model, Source]:
    """The model, and the source to read from then on. `ahead` may run passes to find ranges."""
    formula, schema, meanings = _formula_on(text, options, source, tuple(functions))
    # An iterator's first table may be empty or all null, and so show no types.
    if isinstance(source, OneShotSource) and pa.null() in schema.types:
        rows = FirstRows(source, Request(tuple(schema.names), others=frozenset(meanings.others)))
        later = (batch.data.schema for batch in islice(rows.batches(), MOST_BATCHES))
        schema, source = resolved(schema, later, schema.names), rows.source
    looks_ahead = ahead is not None and source.rereadable and _has_unknowns(text, formula.functions)
    if functions or looks_ahead:
        # With made-up ranges, so that a mistake is refused before any pass and not after.
        examples = unknowns.with_examples(factors_of(formula)) if looks_ahead else {}
        probe = _probe(options, schema, functions, None)
        design = Design.bind(with_factors(formula, examples), options, probe)
    else:
        design = _bind_plain(text, formula, options, SchemaKey(schema))
    design = design.with_meanings(meanings)
    if not (functions or looks_ahead or any(design.uses)):
        return Model(design), source
    rows = FirstRows(source, Model(design, functions).reader.request)
    design = design.with_meanings(meanings_in(rows, design, schema))
    if ahead is not None and looks_ahead:
        from gramfit.passes.lookahead import look_ahead

        formula = look_ahead(formula, Model(design, functions), Reading(source, ahead), probe)
    if functions or looks_ahead:
        probe = _probe(options, schema, functions, rows if functions else None)
        design = Design.bind(formula, options, probe).with_meanings(design.meanings)
    return Model(design, functions), rows.source


def refined(model: Model, source: Source) -> tuple[Model, Source]:
    """The model with any zone that it lacks and the source has, and the source."""
    design = model.design
    if design.uses.local_times <= dict(design.meanings.zones).keys():
        return model, source
    rows = FirstRows(source, model.reader.request)
    return model.with_design(design.with_meanings(meanings_in(rows, design, None))), rows.source


def submodel(design: Design, text: str | None) -> Design:
    """The model that the text names, to be solved from the design's sums."""
    if text is None:
        return design
    columns = columns_of(*factors_of(design.formula))
    return design.submodel(parse_formula(text, columns, design.formula.functions))


def _formula_on(
    text: str, options: Options, source: Source, functions: tuple[str, ...]
) -> tuple[Formula, pa.Schema, Meanings]:
    """The formula with `.` expanded, the schema of the columns used, and their namesakes."""
    if not isinstance(text, str):
        raise FormulaError(
            f"The formula is a {type(text).__name__}, not text. Give it first, as in "
            'gramfit.fit("y ~ x", source).'
        )
    formula = parse_formula(text, None, functions)
    schema = source.schema(_hints(formula, options))
    if uses_dot(text):
        formula = _with_dot(text, options, tuple(schema.names), functions)
        schema = source.schema(_hints(formula, options))
    return formula, *_used_schema(text, formula, options, SchemaKey(schema))


def _probe(
    options: Options, schema: pa.Schema, functions: Functions, rows: FirstRows | None
) -> Probe:
    """Finds shapes from the types alone, but only real rows show how wide a user's function is."""
    no_rows = pa.RecordBatch.from_arrays([pa.nulls(0, f.type) for f in schema], schema.names)
    where = None if options.where is None else parse_expression(options.where)
    if where is not None:
        keep_mask(where, no_rows, functions)

    def probe(expression: Expression) -> Shape:
        kind = kind_of(evaluate_columns(expression, no_rows, functions)[0].type)
        if rows and isinstance(expression, Call) and expression.user:
            for batch, _, _ in rows.batches():
                if where is not None:
                    batch = blanked(batch, keep_mask(where, batch, functions))
                columns = evaluate_columns(expression, batch, functions)
                if columns[0].null_count < len(batch):
                    return Shape(kind_of(columns[0].type), len(columns))
        return Shape(kind)

    return probe


@functools.lru_cache(maxsize=16)
def _has_unknowns(text: str, functions: tuple[str, ...]) -> bool:
    return not unknowns.is_complete(factors_of(parse_formula(text, None, functions)))


@functools.lru_cache(maxsize=16)
def _hints(formula: Formula, options: Options) -> Request:
    numbers = [*formula.responses, *map(parse_expression, filter(None, [options.weights]))]
    kinds = {number.name: Kind.NUMBER for number in numbers if isinstance(number, Column)}
    where = None if options.where is None else parse_expression(options.where)
    return Request(columns_of(*factors_of(formula), *options.expressions()), kinds, where)


@functools.lru_cache(maxsize=16)
def _with_dot(
    text: str, options: Options, names: tuple[str, ...], functions: tuple[str, ...]
) -> Formula:
    """`.` leaves out a column that serves as the weights, a group or a cluster."""
    roles = options.expressions()[options.where is not None :]
    taken = {role.name for role in roles if isinstance(role, Column)}
    with suppress(FormulaError):  # As in `. - w`, which names one of them.
        return parse_formula(text, [name for name in names if name not in taken], functions)
    return parse_formula(text, names, functions)


# Equal trees may be spelt differently, so the text is part of the next two caches' keys.
@functools.lru_cache(maxsize=16)
def _used_schema(
    text: str, formula: Formula, options: Options, key: SchemaKey
) -> tuple[pa.Schema, Meanings]:
    expressions, schema = (*factors_of(formula), *options.expressions()), key.schema
    check_columns(expressions, schema.names)
    used = columns_of(*expressions)
    places, folded = positions(schema.names, used, "the source"), {*map(folded_name, used)}
    others = sorted(
        name for name in {*schema.names}.difference(used) if folded_name(name) in folded
    )
    return pa.schema([schema.field(place) for place in places]), Meanings(others=tuple(others))


@functools.lru_cache(maxsize=8)
def _bind_plain(text: str, formula: Formula, options: Options, key: SchemaKey) -> Design:
    return Design.bind(formula, options, _probe(options, key.schema, {}, None))
