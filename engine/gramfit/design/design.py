"""A formula and its options, bound to the kinds of a source's columns."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from itertools import chain
from textwrap import shorten
from typing import Any, NamedTuple

from gramfit.base import limits
from gramfit.base.caching import cached_property
from gramfit.base.kinds import Kind
from gramfit.design import unknowns
from gramfit.design.bases import Binder, Probe, Shape
from gramfit.design.budget import check_products, check_width
from gramfit.design.coding import Subterm, code_formula, least_width, least_width_of
from gramfit.design.expansion import spell_out_scaling
from gramfit.design.factors import Absorbed, Categorical, Numeric
from gramfit.design.formulas import canonical_settings, factors_of, require_alike, with_factors
from gramfit.design.half_life import Forgetting
from gramfit.design.layout import Layout
from gramfit.design.meanings import Meanings, Uses
from gramfit.design.options import Options
from gramfit.design.periods import period_number
from gramfit.design.variables import Label, Unsummed, Variable, without_identity
from gramfit.errors import FormulaError, LimitError, StateError
from gramfit.formula import (
    Call,
    Column,
    Expression,
    Formula,
    Span,
    Term,
    columns_of,
    error_at,
    name_of,
    parse_expression,
    parse_formula,
    parse_labels,
    unparse,
    unparse_formula,
    walk,
)

_NO_MEANINGS = Meanings()


def _less_offsets(formula: Formula) -> Term:
    """What least squares fits: each response less the offsets."""
    offsets = formula.offsets
    return tuple(Call("-", (y, *offsets)) if offsets else y for y in formula.responses)


class Summing(NamedTuple):
    """How the sums of one pass depart from those that a state keeps. Such sums are never saved."""

    by_cluster: bool = True  # If not, the clusters' labels are read but key no table.
    reweighted: bool = False  # The pass computes a weight for each row.
    further: tuple[Subterm, ...] = ()  # Subterms whose products are summed too.


_AS_SAVED = Summing()


@dataclass(frozen=True, eq=False)
class Design:
    """Everything about a model that does not depend on the rows. Equal if `meaning` is."""

    formula: Formula
    options: Options
    shapes: tuple[tuple[str, Shape], ...]  # Of each column and expression, by its spelling.
    variables: tuple[Variable, ...]
    labels: tuple[Label, ...]
    responses: tuple[int, ...]  # Variables.
    subterms: tuple[Subterm, ...]
    absorbed: tuple[Absorbed, ...]
    by: tuple[int, ...]  # Labels.
    clusters: tuple[tuple[int, ...], ...]  # With time=, the periods are the one clustering.
    where: Expression | None
    weights: Expression | None
    meanings: Meanings
    summing: Summing = _AS_SAVED
    instruments: tuple[Subterm, ...] = ()  # Summed, and in the basis, but with no coefficient.
    forgetting: Forgetting | None = None

    @staticmethod
    def bind(
        formula: Formula, options: Options, probe: Probe, within: Design | None = None
    ) -> Design:
        """Bind a formula. A sub-model `within` another numbers its variables and labels alike."""
        shapes: dict[str, Shape] = {}

        def recorded(expression: Expression) -> Shape:
            text = unparse(expression)
            return shapes.get(text) or shapes.setdefault(text, probe(expression))

        def labels_of(text: str) -> tuple[int, ...]:
            parts = parse_labels(text, formula.functions)
            return tuple(binder.category(part).label for part in parts)

        for factor in factors_of(formula):
            unknowns.require_complete(factor)
        for name in columns_of(*factors_of(formula), *options.expressions()):
            recorded(Column(name))
        binder = Binder(recorded, *((within.variables, within.labels) if within else ()))
        factors = dict.fromkeys(chain(*formula.terms, *formula.instruments))
        bound, width = {}, 0
        for factor in factors:
            bound[factor] = binder.factor(factor)
            width += least_width_of(bound[factor])
            check_width("The formula", width)
        subterms, instruments = code_formula(formula, bound)
        if not subterms:
            raise FormulaError("The formula has no terms and no intercept. Add something to fit.")
        check_width("The formula", least_width(subterms + instruments))
        check_products(
            [f.columns for f in subterm.factors if isinstance(f, Numeric)]
            for subterm in subterms + instruments
        )
        for factor in (*formula.responses, *formula.offsets) if formula.offsets else ():
            binder.number(factor)
        responses = tuple(map(binder.variable, _less_offsets(formula)))
        absorbed = tuple(
            Absorbed(
                tuple(replace(binder.category(factor), absorbed=True) for factor in term),
                tuple(map(binder.variable, slopes)),
            )
            for term, slopes in zip(formula.absorbed, formula.slopes, strict=True)
        )
        by = tuple(dict.fromkeys(label for text in options.by for label in labels_of(text)))
        clusters = tuple(map(labels_of, options.cluster))
        forgetting = None
        if options.time is not None and options.half_life:
            time = binder.number(parse_expression(options.time, formula.functions))
            precisions = options.weights is not None and options.weight_kind != "frequency"
            kind = recorded(time).kind
            forgetting = Forgetting.of(time, kind, options.half_life, options.max_gap, precisions)
        elif options.time is not None:
            period = period_number(parse_labels(options.time, formula.functions), recorded)
            clusters = ((binder.category(period).label,),)
        where = (
            None if options.where is None else parse_expression(options.where, formula.functions)
        )
        weights = None
        if options.weights is not None:
            weights = binder.number(parse_expression(options.weights, formula.functions))
        return Design(
            formula, options, tuple(shapes.items()), binder.variables.seen, binder.labels.seen,
            responses, subterms, absorbed, by, clusters, where, weights,
            within.meanings if within else Meanings(), instruments=instruments,
            forgetting=forgetting,
        )  # fmt: skip

    def with_meanings(self, more: Meanings) -> Design:
        """The design with more of its columns bound. Its sums are laid out as before."""
        return self if more in (self.meanings, _NO_MEANINGS) else _with_meanings(self, more)

    def summed(
        self,
        *,
        by_cluster: bool | None = None,
        reweighted: bool | None = None,
        further: tuple[Subterm, ...] | None = None,
    ) -> Design:
        """The design with these fields of its `summing` changed."""
        pairs = zip((by_cluster, reweighted, further), self.summing, strict=True)
        return _summed(self, Summing._make(old if new is None else new for new, old in pairs))

    def joined(self, other: Design) -> Design:
        """The design of two states' rows together. Refuses sums that mean different things."""
        if self is other:
            return self
        require_alike(self.meaning, other.meaning)
        if names := self._user_calls ^ other._user_calls:
            raise StateError(
                f"One state calls your own {min(names)}(), given in functions=, and the other the "
                "built-in one. Make both with the same functions."
            )
        if (self.variables, self.labels) != (other.variables, other.labels):
            raise StateError(
                "A term of the formula is a category in one state and a number in the other. "
                "Wrap it in C(), or store it alike in all the data."
            )
        return self.with_meanings(other.meanings)

    def submodel(self, formula: Formula) -> Design:
        """Another model, to be solved from this one's sums. Its bases take this one's unknowns."""
        shapes, supply = dict(self.shapes), unknowns.inheriting(factors_of(self.formula))
        formula = with_factors(
            formula, {factor: unknowns.completed(factor, supply) for factor in factors_of(formula)}
        )

        def probe(expression: Expression) -> Shape:
            # Anything else is either arithmetic on what was summed, or a new variable.
            spellings = map(unparse, (expression, without_identity(expression)))
            return next((shapes[text] for text in spellings if text in shapes), Shape(Kind.NUMBER))

        if formula.offsets and formula.offsets != self.formula.offsets:
            raise self._never_summed(formula.offsets[0])
        binder = Binder(probe, self.variables, self.labels)
        roles: list[tuple[Term, Callable[[Expression], object]]] = [
            ((*_less_offsets(formula), *chain(*formula.slopes)), binder.variable),
            (tuple(dict.fromkeys(chain(*formula.terms, *formula.instruments))), binder.factor),
            (tuple(dict.fromkeys(chain(*formula.absorbed))), binder.category),
        ]
        for factors, bind in roles:
            for factor in factors:
                if {*columns_of(factor)} - {*self.columns} or not unknowns.is_complete([factor]):
                    raise self._never_summed(factor)
                bind(factor)
                if (binder.variables.seen, binder.labels.seen) != (self.variables, self.labels):
                    raise self._never_summed(factor)
        return Design.bind(formula, self.options, probe, self)

    def _never_summed(self, factor: Expression) -> FormulaError:
        return error_at(
            factor,
            f"The sums lack {name_of(factor)}: they are of {shorten(self.text, 300)!r}. Solve a "
            "model made of those terms, or fit this one from the data.",
        )

    @property
    def spanned(self) -> tuple[Subterm, ...]:
        """The subterms whose products are needed: the model's own, and any instruments."""
        return self.subterms + self.instruments

    @cached_property
    def has_smooths(self) -> bool:
        return any(subterm.margins for subterm in self.subterms)

    @cached_property
    def layout(self) -> Layout:
        by_cluster, reweighted, further = self.summing
        partition = set(self.by).union(*self.clusters) if by_cluster else set(self.by)
        beside = tuple(dict.fromkeys([self.offset, self.observed])) if self.offset else ()
        variables, responses, decay = self.variables, self.responses, None
        if self.forgetting:
            variables += self.forgetting.variables
            decay, *variance = (slot - 1 for slot in self.decay_slots)
            responses += tuple(variance)  # So that every table has it.
            beside, reweighted = tuple(dict.fromkeys([*beside, self.forgetting.time])), True
        return Layout(
            variables, responses, self.spanned + further, self.absorbed, partition,
            self.weights, reweighted, beside, decay,
        )  # fmt: skip

    @property
    def decay_slots(self) -> range:
        """The slots of the variables of `forgetting`."""
        first = len(self.variables) + 1
        return range(first, first + len(self.forgetting.variables if self.forgetting else ()))

    @cached_property
    def offset(self) -> Unsummed | None:
        """The sum of the offsets, which the variables of the `responses` have had subtracted."""
        offsets = tuple(map(spell_out_scaling, self.formula.offsets))
        if not offsets:
            return None
        return Unsummed(Call("+", offsets) if offsets[1:] else without_identity(offsets[0]))

    @property
    def observed(self) -> Unsummed:
        """The first response with no offset subtracted. It is read only if there is one."""
        return Unsummed(without_identity(spell_out_scaling(self.formula.responses[0])))

    @cached_property
    def text(self) -> str:
        """The formula, with every range and knot spelt out."""
        return unparse_formula(self.formula)

    @cached_property
    def columns(self) -> dict[str, Kind]:
        """The stored columns that a pass reads, and the kind that each had when bound."""
        shapes = dict(self.shapes)
        return {name: shapes[unparse(Column(name))].kind for name in columns_of(*self._expressions)}

    @cached_property
    def _expressions(self) -> tuple[Expression, ...]:
        return (*factors_of(self.formula), *self.options.expressions(self.formula.functions))

    @cached_property
    def _user_calls(self) -> frozenset[str]:
        return frozenset(c.user for c in walk(self._expressions) if isinstance(c, Call) and c.user)

    @cached_property
    def meaning(self) -> dict[str, str]:
        """What two states must share in order to merge, each under the name that a user knows."""
        labelled = self.label_columns
        kinds = {
            f"kind of {name!r}": str(Kind.NUMBER if kind in (Kind.EMPTY, Kind.BOOLEAN) else kind)
            for name, kind in self.columns.items()
            if name not in labelled
        }
        widths = {f"width of {text}": str(s.width) for text, s in self.shapes if s.width > 1}
        return {**canonical_settings(self.formula, self.options), **kinds, **widths}

    @cached_property
    def label_columns(self) -> frozenset[str]:
        """The columns that serve only as labels, and so may be of any type in any file."""
        computed = [label.expression for label in self.labels]
        bare = {label.source.name for label in self.labels if isinstance(label.source, Column)}
        others: list[Expression] = [e for e in computed if not isinstance(e, Column)]
        others += [source.expression for source in self.layout.inputs]
        return frozenset(bare - set(columns_of(*others, *filter(None, [self.where]))))

    @cached_property
    def bare_texts(self) -> dict[int, str]:
        """By label, the text columns that are terms with no C(), and so may be measurements."""
        factors = chain(*self.formula.terms, *self.formula.instruments)
        bare = {f for f in factors if isinstance(f, Column)}
        return {self.labels.index(Label(f)): f.name for f in bare if f.name in self.meanings.texts}

    @cached_property
    def uses(self) -> Uses:
        factors = {
            f for subterm in self.spanned for f in subterm.factors if isinstance(f, Categorical)
        }
        return Uses.of(
            self._expressions,
            ((self.labels[f.label].expression, f.reference is not None) for f in factors),
            self.columns,
        )

    def to_json(self) -> str:
        return self._json

    @cached_property
    def _json(self) -> str:
        if len(self.text) > limits.FORMULA_LENGTH:
            raise LimitError(
                f"Spelt out, the formula has more than {limits.FORMULA_LENGTH:,} characters, so it "
                "cannot be saved or sent to workers. Use shorter names or fewer terms."
            )
        names = [name_of(factor) for factor in factors_of(self.formula)]
        saved = {"formula": self.text, "names": names, "options": asdict(self.options)}
        saved["functions"] = self.formula.functions
        return json.dumps({**saved, "shapes": self.shapes, "meanings": self.meanings.to_plain()})

    @staticmethod
    @functools.lru_cache(maxsize=32)
    def from_json(text: str) -> Design:
        """The inverse of `to_json`. Other text raises a GramfitError or a built-in error."""
        saved = json.loads(text)
        formula = parse_formula(saved["formula"], None, saved["functions"])
        typed: dict[Expression, Expression] = {
            factor: replace(factor, span=Span(name, 0, len(name)))
            for factor, name in zip(factors_of(formula), saved["names"], strict=True)
            if isinstance(factor, Call)
        }
        shapes = {key: Shape(Kind(kind), int(width)) for key, (kind, width) in saved["shapes"]}
        named = with_factors(formula, typed)
        design = Design.bind(named, Options(**saved["options"]), lambda e: shapes[unparse(e)])
        return design.with_meanings(Meanings.from_plain(saved["meanings"]))

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.to_json(), self.summing)


def _unpickled(text: str, summing: Summing) -> Design:
    return _summed(Design.from_json(text), summing)


# The next two are cached, since each design lays out its sums afresh.
@functools.lru_cache(maxsize=16)
def _summed(design: Design, summing: Summing) -> Design:
    return design if summing == design.summing else replace(design, summing=summing)


@functools.lru_cache(maxsize=16)
def _with_meanings(design: Design, more: Meanings) -> Design:
    meanings = design.meanings.joined(more, design.uses)
    return design if meanings == design.meanings else replace(design, meanings=meanings)
