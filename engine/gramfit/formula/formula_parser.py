"""Parse `responses ~ terms | absorbed`, multiplying out the operators between terms as R does.

Instruments stand among the terms as `[endogenous ~ instruments]`, or last, as in fixest.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import chain

from gramfit.base import limits
from gramfit.errors import FormulaError, LimitError
from gramfit.formula.expression_parser import INFIX, ExpressionParser
from gramfit.formula.marks import marked
from gramfit.formula.names import check_columns
from gramfit.formula.spelling import name_of
from gramfit.formula.syntax import (
    Call,
    Column,
    Expression,
    Formula,
    Items,
    Term,
    columns_of,
    with_user_calls,
)
from gramfit.formula.tokens import KEYWORDS, Token, require_text, tokenize

_Terms = dict[frozenset[int], tuple[int, ...]]
"""Terms in order: from each one's set of factor numbers to those numbers as typed."""

# Products whose terms nearly all coincide could take minutes and still end within the limit.
_STEPS = 100 * limits.COLUMNS
_EXPECTED = "a formula as text, such as 'y ~ x'"
_INSTRUMENTS = "Write instruments once, as in y ~ x + [d1 + d2 ~ z1 + z2] | firm."


def parse_formula(
    text: str, columns: Sequence[str] | None = None, functions: Collection[str] = ()
) -> Formula:
    """The formula, with `.` standing for the other `columns`, or for nothing if none are given.

    `functions` names the user's own, which hide any built-in ones of those names.
    """
    others = tuple(columns) if uses_dot(text) and columns is not None else None
    return _parse_formula(text, others, tuple(sorted(functions)))


def uses_dot(text: str) -> bool:
    """Whether the formula's terms depend on which columns the data has."""
    return "." in require_text(text, _EXPECTED) and _uses_dot(text)


@lru_cache(maxsize=256)
def _uses_dot(text: str) -> bool:
    return any(token.kind == "." for token in tokenize(text))


@lru_cache(maxsize=256)
def _parse_formula(
    text: str, columns: tuple[str, ...] | None, functions: tuple[str, ...]
) -> Formula:
    return _FormulaParser(text, columns, functions).formula()


def _with_slopes(terms: Sequence[Term]) -> dict[Term, Term]:
    """Each combination of factors once, with all the slopes that were given to it."""
    spelt: dict[frozenset[Expression], Term] = {}
    found: dict[Term, Term] = {}
    for term in terms:
        factors: Term = tuple(factor for factor in term if not isinstance(factor, Items))
        factors = spelt.setdefault(frozenset(factors), factors)
        slopes = chain(*(factor.items for factor in term if isinstance(factor, Items)))
        found[factors] = tuple(dict.fromkeys([*found.get(factors, ()), *slopes]))
    return found


def _offset_in(term: Term) -> Expression | None:
    """`x`, if the term is `offset(x)`."""
    match term:
        case (Call("offset", (argument,), ()),):
            return argument
    return None


class _FormulaParser(ExpressionParser):
    def __init__(
        self, source: str, columns: tuple[str, ...] | None, functions: tuple[str, ...]
    ) -> None:
        super().__init__(source)
        self._columns, self._functions = columns, functions
        self._others: list[str] | None = None  # What `.` stands for, where it is allowed.
        self._intercept, self._absorbing = True, False
        self._numbers: dict[Expression, int] = {}
        self._factors: list[Expression] = []
        self._steps = 0
        self._bracket = range(0)  # The tokens of `[endogenous ~ instruments]`.

    def formula(self) -> Formula:
        responses = self._responses()
        start = self.position
        # The instruments and absorbed factors are read first, since `.` leaves them out.
        endogenous, instruments = self._instrumented(start)
        bars = (i for i, token in enumerate(self.tokens) if token.kind == "|" and not token.depth)
        absorbed: dict[Term, Term] = {}
        if bar := next(bars, None):
            self.position = bar + 1
            self._absorbing = True
            absorbed = _with_slopes(self._spell_out(self._sum_of_terms()))
            self._close("end")
        used = set(columns_of(*responses, *chain(*absorbed, *absorbed.values())))
        used.update(columns_of(*chain(*self._spell_out(endogenous | instruments))))
        self._others = [name for name in self._columns or () if name not in used]
        self.position, self._absorbing = start, False
        exogenous = self._sum_of_terms(outermost=True)
        self._close("|" if bar else "end")
        self._refuse_both(endogenous, exogenous, "exogenous")
        for factor in chain(*self._spell_out(endogenous | instruments)):
            if factor in responses:
                raise FormulaError(
                    f"{name_of(factor)} is a response, so it cannot be an endogenous term or an "
                    f"instrument. {_INSTRUMENTS}"
                )
        excluded = {key: term for key, term in instruments.items() if key not in exogenous}
        if endogenous and not excluded:
            raise FormulaError(
                "There are too few instruments: each is also a term of the model. Add one that "
                "the model leaves out."
            )
        terms = self._spell_out(exogenous)
        offsets = tuple(found for term in terms if (found := _offset_in(term)))
        terms = tuple(term for term in terms if not _offset_in(term)) + self._spell_out(endogenous)
        return Formula(
            responses, self._intercept, terms, tuple(absorbed), self._functions,
            tuple(absorbed.values()), offsets, len(endogenous), self._spell_out(excluded),
        )  # fmt: skip

    def _instrumented(self, start: int) -> tuple[_Terms, _Terms]:
        """The endogenous terms and their instruments. In fixest's form, it cuts them off."""
        tokens = self.tokens
        tilde = next((at for at in range(start, len(tokens)) if tokens[at].kind == "~"), None)
        if tilde is None:
            return {}, {}
        outer = [at for at in range(start, tilde) if not tokens[at].depth]
        bars = [at for at in outer if tokens[at].kind == "|"]
        in_bracket = tokens[tilde].depth == 1 and tokens[outer[-1]].kind == "[" and not bars
        if not (in_bracket or (bars and not tokens[tilde].depth)):
            self.position = tilde
            raise self.error(f"A formula has one ~, and + between its terms. {_INSTRUMENTS}")
        opening = outer[-1] if in_bracket else bars[-1]
        self.position = opening + 1
        endogenous = self._sum_of_terms()
        self._close("~")
        instruments = self._sum_of_terms()
        self._close("]" if in_bracket else "end")
        if in_bracket:
            self._bracket = range(opening, self.position)
        else:
            self.tokens = [*tokens[:opening], tokens[opening]._replace(kind="end")]
        if not (endogenous and instruments):
            raise FormulaError(
                f"The formula lacks a term on one side of its second ~. {_INSTRUMENTS}"
            )
        self._refuse_both(endogenous, instruments, "its own instrument")
        return endogenous, instruments

    def _refuse_both(self, endogenous: _Terms, others: _Terms, role: str) -> None:
        for term in self._spell_out({key: endogenous[key] for key in endogenous if key in others}):
            name = ":".join(map(name_of, term))
            raise FormulaError(
                f"{name} is both endogenous and {role}. Leave out one of the two. With x "
                "exogenous, an interaction is x + [d + d:x ~ z + z:x]."
            )

    def _factor(self) -> Expression:
        return with_user_calls(self.column_or_call(), self._functions)

    def _responses(self) -> tuple[Expression, ...]:
        if not any(token.kind == "~" for token in self.tokens):
            raise self.error("The formula has no ~. Write the response, ~, then the terms: y ~ x.")
        arithmetic = "Arithmetic on a response goes inside I(), as in I(y / 2) ~ x."
        responses: list[Expression] = []
        while not responses or self.accept("+"):
            if self.token.kind not in ("name", "quoted"):
                plain = self.token.kind in ("~", ".")
                raise self.unexpected("a response", "Name one: y ~ x." if plain else arithmetic)
            responses.append(self._factor())
        if not self.accept("~"):
            hint = arithmetic if self.token.kind in INFIX else None
            if self.token.kind == ",":
                hint = "Join several responses with +."
            raise self.unexpected("~", hint)
        if len(responses) > limits.COLUMNS:
            raise self._too_many(self.tokens[0])
        return tuple(dict.fromkeys(responses))

    def _close(self, kind: str) -> None:
        if self.accept(kind):
            return
        found, hint = self.token.kind, None
        if found == "/":
            hint = "Write I(a / b) to divide, or a + a:b to nest b within a."
        elif found in INFIX:
            hint = "Arithmetic and comparisons go inside I(), as in I(x > 0)."
        elif found == "|":
            hint = "One | comes after all the terms, as in y ~ x | firm + year."
        elif found == "[":
            hint = "Slopes by level go after the bar, and end their term: y ~ x | firm[year]."
        elif found in ("~", ","):
            hint = _INSTRUMENTS if found == "~" else "A formula has + between its terms."
        raise self.unexpected("+ or another operator between terms", hint)

    def _sum_of_terms(self, outermost: bool = False) -> _Terms:
        first = self.token
        terms: _Terms = {}
        while True:
            adding = True
            while self.token.kind in ("+", "-"):
                adding ^= self.advance().kind == "-"
            if outermost and self._at_intercept():
                self._intercept = adding == (self.advance().text == "1")
            elif outermost and adding and self.position in self._bracket:
                self.position = self._bracket.stop
            elif adding:
                self._add(terms, self._product(), first)
            else:
                self._remove(terms, self._product())
            if self.token.kind not in ("+", "-"):
                return terms

    def _at_intercept(self) -> bool:
        if self.token.text not in ("0", "1"):
            return False
        return self.tokens[self.position + 1].kind in ("+", "-", "|", "end")

    def _product(self) -> _Terms:
        first = self.token
        terms = self._interaction()
        while self.accept("*"):
            right = self._interaction()
            crossed = self._cross(terms, right, first)
            self._add(terms, right, first)
            self._add(terms, crossed, first)
        return terms

    def _interaction(self) -> _Terms:
        first = self.token
        terms = self._power()
        while self.token.kind == ":" or self._at_combining_caret():
            self.advance()
            terms = self._cross(terms, self._power(), first)
        if self._absorbing and self.token.kind == "[":
            terms = self._cross(terms, self._main_effects([self._slopes()]), first)
        return terms

    def _slopes(self) -> Items:
        """As in `firm[year]`. Until the terms are complete, the list counts as one more factor."""
        first = self.advance()
        slopes: list[Expression] = []
        while not slopes or self.accept(","):
            if self.token.kind not in ("name", "quoted"):
                hint = "Write firm[x] or firm[x, z]. Each level always gets a constant too."
                raise self.unexpected("a column", hint)
            slopes.append(self._factor())
        if not self.accept("]"):
            raise self.unexpected("a comma or ]", "Arithmetic goes inside I(), as in I(x**2).")
        return Items(tuple(slopes), self.span_from(first))

    def _at_combining_caret(self) -> bool:
        """After the bar, `a^b` is `a:b`, as in fixest."""
        is_caret = self._absorbing and self.token.text == "^"
        return is_caret and self.tokens[self.position + 1].kind != "number"

    def _power(self) -> _Terms:
        first, start = self.token, self.position
        base = self._group()
        if self._at_combining_caret() or not self.accept("**"):
            return base
        exponent = self.token.text
        if len(base) == 1 and all(t.kind != "." for t in self.tokens[start : self.position]):
            self.position += self.token.kind == "number"
            message = (
                "Between terms a power crosses them, so this would change nothing. "
                "For a power of a column write I(x**2) or poly(x, 2)."
            )
            raise FormulaError(marked(self.span_from(first), message))
        if self.token.kind != "number" or not exponent.isdigit() or float(exponent) < 1:
            raise self.unexpected("a whole number from 1 up", "Arithmetic goes inside I().")
        self.advance()
        terms, newest = dict(base), base
        for _ in range(int(min(float(exponent), len(base))) - 1):
            crossed = self._cross(newest, base, first)
            newest = {key: term for key, term in crossed.items() if key not in terms}
            self._add(terms, newest, first)
        return terms

    def _group(self) -> _Terms:
        first = self.token
        if first.kind in ("name", "quoted"):
            return self._main_effects([self._factor()])
        if self.accept("("):
            terms = self._sum_of_terms()
            self._close(")")
            return terms
        if first.kind == "." and self._others is not None:
            span = self.span_from(self.advance())
            self._spend(len(self._others), first)
            return self._main_effects([Column(name, span) for name in self._others])
        hint = None
        if first.kind == "number" and self._absorbing:
            hint = "Name each absorbed factor. With none, leave out its bar: y ~ x | d ~ z."
        elif first.kind == "number":
            hint = (
                "The only numbers among the terms are 0 and 1, for the intercept, outside any "
                "brackets. Arithmetic goes inside I(), as in I(2 * x)."
            )
        elif first.kind == "string" or first.kind in KEYWORDS:
            hint = "If this names a column, put it in `backticks`."
        elif first.kind == ".":
            hint = "Name each absorbed factor, endogenous term and instrument."
        elif first.kind == "[":
            hint = _INSTRUMENTS
        raise self.unexpected("a term", hint)

    def _main_effects(self, factors: list[Expression]) -> _Terms:
        terms: _Terms = {}
        for factor in factors:
            number = self._numbers.setdefault(factor, len(self._factors))
            if number == len(self._factors):
                self._factors.append(factor)
            terms[frozenset((number,))] = (number,)
        return terms

    def _add(self, terms: _Terms, more: _Terms, first: Token) -> None:
        self._spend(len(more), first)
        for key, term in more.items():
            terms.setdefault(key, term)
        if len(terms) > limits.COLUMNS:
            raise self._too_many(first)

    def _remove(self, terms: _Terms, unwanted: _Terms) -> None:
        absent = [term for key, term in unwanted.items() if terms.pop(key, None) is None]
        if absent and self._columns is not None:
            # Or a misspelling in `. - name` would quietly leave that column in the model.
            check_columns((self._factors[n] for term in absent for n in term), self._columns)

    def _cross(self, left: _Terms, right: _Terms, first: Token) -> _Terms:
        terms: _Terms = {}
        for left_key, left_term in left.items():
            self._spend(len(right), first)
            for right_key, right_term in right.items():
                if (key := left_key | right_key) not in terms:
                    terms[key] = left_term + tuple(n for n in right_term if n not in left_key)
            if len(terms) > limits.COLUMNS:
                raise self._too_many(first)
        if any(len(key) > limits.DEGREE for key in terms):
            message = f"This interaction has more than {limits.DEGREE} factors. Use fewer."
            raise LimitError(marked(self.span_from(first), message))
        return terms

    def _spend(self, steps: int, first: Token) -> None:
        self._steps += steps
        if self._steps > _STEPS:
            raise self._too_many(first)

    def _too_many(self, first: Token) -> LimitError:
        message = (
            f"This multiplies out to more than {limits.COLUMNS:,} terms, which is the limit. "
            "Use fewer columns or lower-order interactions."
        )
        return LimitError(marked(self.span_from(first), message))

    def _spell_out(self, terms: _Terms) -> tuple[Term, ...]:
        return tuple(tuple(self._factors[number] for number in term) for term in terms.values())
