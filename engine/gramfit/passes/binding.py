"""From a formula's text and a source to a design."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import islice
from types import MappingProxyType
from typing import NamedTuple

import pyarrow as pa

from gramfit.base.caching import cached_property
from gramfit.base.kinds import Kind, is_text, kind_of
from gramfit.base.labels import folded_name
from gramfit.design import Design, Options, Shape, factors_of, unknowns, with_factors
from gramfit.design.bases import Probe
from gramfit.design.meanings import Meanings
from gramfit.errors import FormulaError
from gramfit.expressions.evaluation import Evaluator
from gramfit.expressions.user_functions import Functions, UserFunction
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
from gramfit.passes.first_rows import MOST_BATCHES, FirstRows, Unsettled, meanings_in
from gramfit.passes.lookahead import look_ahead
from gramfit.passes.model import Model
from gramfit.passes.reading.reader import Reader
from gramfit.passes.reading.screening import blanked
from gramfit.sources import Request, Source
from gramfit.sources.batching import SchemaKey, positions, resolved
from gramfit.sources.piece import without_absent
from gramfit.sources.streams import OneShotSource


def checked_functions(functions: Functions | None) -> Functions:
    if functions is None:
        return {}
    if not isinstance(functions, Mapping) or not all(map(callable, functions.values())):
        raise FormulaError('functions= must map names to functions. Write functions={"f": f}.')
    return {name: UserFunction(function) for name, function in functions.items()}


class Specification(NamedTuple):
    """A `Model` as it was typed, before it is bound to any source."""

    formula: str
    options: Options = Options()
    functions: Functions = MappingProxyType({})


def bind(given: Specification, source: Source, ahead: Runner | None = None) -> tuple[Model, Source]:
    """The model, and the source to read from then on, which replays any rows that binding took.

    The columns' types settle most of a model. The first rows add time zones, orders of levels and
    the widths of the user's functions. Domains, knots and means that the formula leaves out need
    whole passes, which are run only if there is a runner to look `ahead`.
    """
    parsed = _parse(given, source, is_whole=ahead is not None)
    if isinstance(source, OneShotSource) and pa.null() in parsed.schema.types:
        parsed, source = _with_later_types(parsed, source)
    if ahead is not None and source.rereadable and parsed.has_unknowns:
        return _bind_to_rows(parsed, source, ahead)
    if given.functions:
        return _bind_to_rows(parsed, source, None)
    return _settled(Model(parsed.design), source, parsed.unsettled)


def bind_zones(model: Model, source: Source) -> tuple[Model, Source]:
    """For a later source: the model with any time zone that it still lacks, and the source."""
    return _settled(model, source, Unsettled.of(model.design))


def submodel(design: Design, text: str | None) -> Design:
    """The model that the text names, to be solved from the design's sums."""
    if text is None:
        return design
    columns = columns_of(*factors_of(design.formula))
    return design.submodel(parse_formula(text, columns, design.formula.functions))


@dataclass(frozen=True, eq=False)
class _Parsed:
    """A formula and its options, checked against a source's names."""

    formula: Formula
    options: Options
    schema: pa.Schema  # Of the columns used.
    case_variants: tuple[str, ...]  # The source's other columns that differ from those by case.
    functions: Functions = field(default_factory=dict)

    @cached_property
    def has_unknowns(self) -> bool:
        return not unknowns.is_complete(factors_of(self.formula))

    @cached_property
    def design(self) -> Design:
        """For a formula with no unknowns. It takes each user's function to give one column."""
        return self.bind(self.formula)

    @cached_property
    def draft(self) -> Design:
        """As `design`, with made-up values for the unknowns."""
        examples = unknowns.with_examples(factors_of(self.formula))
        return self.bind(with_factors(self.formula, examples))

    @cached_property
    def unsettled(self) -> Unsettled:
        return Unsettled.of(self.design, self.schema)

    def bind(self, formula: Formula, rows: FirstRows | None = None) -> Design:
        design = Design.bind(formula, self.options, self.probe(rows))
        texts = (column.name for column in self.schema if is_text(column.type))
        return design.with_meanings(Meanings.of({}, {}, self.case_variants, texts=texts))

    def probe(self, rows: FirstRows | None = None) -> Probe:
        """Finds shapes from the types, but only real `rows` show how wide a user's function is."""
        nulls = [pa.nulls(0, each) for each in self.schema.types]
        no_rows = Evaluator(pa.RecordBatch.from_arrays(nulls, self.schema.names), self.functions)
        where = None
        if self.options.where is not None:
            where = parse_expression(self.options.where, self.functions)
            no_rows.keep_mask(where)  # Raises if it is no condition.

        def shape_of(expression: Expression) -> Shape:
            kind = kind_of(no_rows.columns(expression)[0].type)
            if rows and isinstance(expression, Call) and expression.user:
                for batch in (each.data for each in rows.batches()):
                    if where is not None:
                        batch = blanked(batch, replace(no_rows, batch=batch).keep_mask(where))
                    columns = replace(no_rows, batch=batch).columns(expression)
                    if columns[0].null_count < len(batch):
                        return Shape(kind_of(columns[0].type), len(columns))
            return Shape(kind)

        return shape_of


def _bind_to_rows(parsed: _Parsed, source: Source, ahead: Runner | None) -> tuple[Model, Source]:
    """For a model that the types alone cannot settle."""
    # A draft with made-up ranges comes first, so that a mistake is refused before any pass.
    formula = parsed.formula
    draft = Model(parsed.draft if ahead else parsed.design, parsed.functions)
    draft, rows = _with_meanings(draft, source, Unsettled.of(draft.design, parsed.schema))
    if ahead:
        formula = look_ahead(formula, draft, Reading(source, ahead), parsed.probe())
    design = parsed.bind(formula, rows) if parsed.functions else _bound(parsed, formula)
    return draft.with_design(design.with_meanings(draft.design.meanings)), rows.source


def _settled(model: Model, source: Source, unsettled: Unsettled) -> tuple[Model, Source]:
    """The model with the zones and orders that the first rows show, if it needs any."""
    if not any(unsettled):
        return model, source
    model, rows = _with_meanings(model, source, unsettled)
    return model, rows.source


def _with_meanings(model: Model, source: Source, unsettled: Unsettled) -> tuple[Model, FirstRows]:
    rows = FirstRows(source, Reader.of(model).request)
    return model.with_design(model.design.with_meanings(meanings_in(rows, unsettled))), rows


def _with_later_types(parsed: _Parsed, source: Source) -> tuple[_Parsed, Source]:
    """An iterator's first table may be empty or all null, and so show no types."""
    names = parsed.schema.names
    rows = FirstRows(source, Request(tuple(names), others=frozenset(parsed.case_variants)))
    later = (batch.data.schema for batch in islice(rows.batches(), MOST_BATCHES))
    return replace(parsed, schema=resolved(parsed.schema, later, names)), rows.source


def _parse(given: Specification, source: Source, *, is_whole: bool) -> _Parsed:
    """Unless the source `is_whole`, a column that its files may lack can come in a later one."""
    text, options, functions = given.formula, given.options, tuple(given.functions)
    if not isinstance(text, str):
        raise FormulaError(
            f"The formula is a {type(text).__name__}, not text. Give it first, as in "
            'gramfit.fit("y ~ x", source).'
        )
    query = _query(text, options, functions, None)
    schema = source.schema(query.hints)
    if uses_dot(text):
        query = _query(text, options, functions, tuple(schema.names))
        schema = source.schema(query.hints)
    parsed = _checked(query, SchemaKey(schema), is_whole)
    return replace(parsed, functions=given.functions) if functions else parsed


@dataclass(frozen=True, slots=True, eq=False)
class _Query:
    """A formula and its options, and what a source needs to know of them to give its schema."""

    formula: Formula
    options: Options
    hints: Request


# The next three are cached, since binding afresh takes several times as long as a small fit.
@functools.lru_cache(maxsize=8)
def _bound(parsed: _Parsed, formula: Formula) -> Design:
    return parsed.bind(formula)


@functools.lru_cache(maxsize=16)
def _query(
    text: str, options: Options, functions: tuple[str, ...], names: tuple[str, ...] | None
) -> _Query:
    """`.` stands for the `names`, less any that serves as the weights, a group or a cluster."""
    formula = parse_formula(text, None, functions)
    if names is not None:
        roles = replace(options, where=None).expressions()
        taken = {role.name for role in roles if isinstance(role, Column)}
        try:
            formula = parse_formula(text, [name for name in names if name not in taken], functions)
        except FormulaError:  # As in `. - w`, which names one of them.
            formula = parse_formula(text, names, functions)
    numbers = [*formula.responses, *formula.offsets]
    numbers += map(parse_expression, filter(None, [options.weights]))
    kinds = {number.name: Kind.NUMBER for number in numbers if isinstance(number, Column)}
    where = None if options.where is None else parse_expression(options.where, functions)
    columns = columns_of(*factors_of(formula), *options.expressions())
    return _Query(formula, options, Request(columns, kinds, where))


@functools.lru_cache(maxsize=16)
def _checked(query: _Query, key: SchemaKey, is_whole: bool) -> _Parsed:
    """Raises unless the schema has every column that is named."""
    schema, used = without_absent(key.schema) if is_whole else key.schema, query.hints.columns
    check_columns((*factors_of(query.formula), *query.options.expressions()), schema.names)
    fields = [schema.field(place) for place in positions(schema.names, used, "the source")]
    folded = {*map(folded_name, used)}
    variants = sorted(name for name in {*schema.names} - {*used} if folded_name(name) in folded)
    return _Parsed(query.formula, query.options, pa.schema(fields), tuple(variants))
