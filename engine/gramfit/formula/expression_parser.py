"""Parse arithmetic, comparisons and logic, with Python's precedence."""

from __future__ import annotations

import json
import math
from collections.abc import Collection, Iterable, Iterator
from enum import IntEnum
from functools import lru_cache
from itertools import pairwise

from gramfit.base import limits
from gramfit.errors import FormulaError
from gramfit.formula.marks import error_at, marked
from gramfit.formula.syntax import (
    INEQUALITIES,
    MAPPING,
    Call,
    Column,
    Constant,
    Expression,
    Items,
    Span,
    Term,
    children,
    columns_of,
    with_user_calls,
)
from gramfit.formula.tokens import KEYWORDS, Token, require_text, tokenize, too_deep, unenclose


class Precedence(IntEnum):
    """How tightly an operator holds its operands."""

    OR = 1
    AND = 2
    NOT = 3
    COMPARISON = 4
    SUM = 5
    PRODUCT = 6
    SIGN = 7
    POWER = 8
    ATOM = 9


INFIX = {
    "or": Precedence.OR,
    "and": Precedence.AND,
    **dict.fromkeys(("==", "!=", *INEQUALITIES, "in", "not in"), Precedence.COMPARISON),
    **dict.fromkeys(("+", "-"), Precedence.SUM),
    **dict.fromkeys(("*", "/", "//", "%"), Precedence.PRODUCT),
    "**": Precedence.POWER,
}

_HINTS = {
    "^": "Write a:b, with no brackets around it, to combine labels, or a**b for a power.",
    "=": "Write == to compare.",
    "<>": "Write != for 'not equal'.",
    "%in%": "Write x in [1, 2].",
    "is": "Write is_null(x) or not is_null(x).",
    "between": "Write low <= x <= high.",
    "!": "Write not instead.",
    **dict.fromkeys(("&", "&&", "and"), "Write and, in lower case, between two conditions."),
    **dict.fromkeys(("|", "||", "or"), "Write or, in lower case, between two conditions."),
    **dict.fromkeys(("in", "not"), "Write x in [1, 2] or x not in [1, 2], in lower case."),
}
_LONGEST_NUMBER = 400


def parse_expression(text: str, functions: Collection[str] = ()) -> Expression:
    """One expression, as `where=` and `weights=` take. `functions` names the user's own."""
    tree = _parse_expression(require_text(text, "an expression as text, such as 'x > 0'"))
    return with_user_calls(tree, functions)


def parse_labels(text: str, functions: Collection[str] = (), *, clusters: bool = False) -> Term:
    """Expressions joined by colons, as `by=` and `cluster=` take, or by carets, as in fixest."""
    tokens = tokenize(require_text(text, "labels as text, such as 'month:day'"))
    if any(token.kind == "," and not token.depth for token in tokens):
        several = f"For two-way clustering, write cluster={_split(text, ',')}. " * clusters
        raise FormulaError(f"{text!r} is a list. {several}To combine labels, write a:b.")
    factors = _joined(text)
    if "^" in text:
        factors = _joined(text, colons=set(_carets(factors)))
    for factor in factors:
        if isinstance(factor, Constant | Items):
            raise error_at(factor, "Labels must come from a column. Name one, without quotes.")
        if isinstance(factor, Call) and factor.function == "+" and clusters:
            raise error_at(
                factor,
                f"For two-way clustering, write cluster={_split(text, '+')}. For one cluster for "
                "each combination of labels, write a:b, and for arithmetic I(...).",
            )
        if isinstance(factor, Call) and factor.function in ("+", "*"):
            raise error_at(factor, "Write a:b to combine labels, or I(...) for arithmetic.")
    return tuple(dict.fromkeys(with_user_calls(factor, functions) for factor in factors))


def _split(text: str, symbol: str) -> str:
    """Such as `a + b`, as the list `["a", "b"]`."""
    cuts = [token.start for token in tokenize(text) if token.kind == symbol and not token.depth]
    parts = [text[start + 1 : end].strip() for start, end in pairwise([-1, *cuts, len(text)])]
    return json.dumps(parts if cuts else ["a", "b"], ensure_ascii=False)


def with_carets_as_powers(text: str) -> str:
    """Labels from a version 1 state, where `a^b` was a power, spelt so that it still is."""
    carets = set(_carets(_joined(text)))
    return "".join("**" if at in carets else character for at, character in enumerate(text))


def _joined(text: str, colons: Collection[int] = ()) -> list[Expression]:
    """The expressions between colons, and between the tokens that start at these places."""
    parser = ExpressionParser(text)
    parser.tokens = [t._replace(kind=":") if t.start in colons else t for t in parser.tokens]
    factors = [parser.whole_expression()]
    while parser.accept(":"):
        factors.append(parser.whole_expression())
    parser.expect("end", "a colon or the end")
    return factors


def _carets(nodes: Iterable[Expression]) -> Iterator[int]:
    """Where a ^ has columns on both sides, and is outside any function's arguments."""
    for node in nodes:
        if isinstance(node, Call) and (node.function in INFIX or node.function == "not"):
            yield from _carets(node.arguments)
            if node.function == "**" and all(map(columns_of, node.arguments)):
                base, exponent = (operand.span for operand in node.arguments)
                if (at := base.source.find("^", base.end, exponent.start)) >= 0:
                    yield at


@lru_cache(maxsize=256)
def _parse_expression(text: str) -> Expression:
    parser = ExpressionParser(text)
    expression = parser.whole_expression()
    parser.expect("end", "an operator")
    return expression


class ExpressionParser:
    """A cursor over the tokens of one text."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.tokens = tokenize(source)
        self.position = 0
        self._recursion = 0
        self._chains = 0
        # By id, since hashing a node visits its whole tree. The node is kept to reserve its id.
        self._heights: dict[int, tuple[int, Expression]] = {}

    @property
    def token(self) -> Token:
        return self.tokens[self.position]

    def advance(self) -> Token:
        self.position += 1
        return self.tokens[self.position - 1]

    def accept(self, kind: str) -> bool:
        found = self.tokens[self.position].kind == kind
        self.position += found
        return found

    def expect(self, kind: str, wanted: str) -> None:
        if not self.accept(kind):
            raise self.unexpected(wanted, _HINTS.get(self.token.text.lower()))

    def span_from(self, first: Token) -> Span:
        """From the token to the last one consumed."""
        return Span(self.source, first.start, self.tokens[self.position - 1].end)

    def error(self, message: str) -> FormulaError:
        """An error that marks the next token."""
        return FormulaError(marked(Span(self.source, self.token.start, self.token.end), message))

    def unexpected(self, wanted: str, hint: str | None = None) -> FormulaError:
        if self.token.kind == "end":
            return self.error(f"The text ends too soon. Add {wanted}.")
        hint = hint or "A column name with spaces or symbols goes in `backticks`."
        return self.error(f"Expected {wanted} here. {hint}")

    def whole_expression(self) -> Expression:
        """An expression in which a lone `pi`, being no use as a constant, is a column."""
        expression = self.expression()
        return Column("pi", expression.span) if expression.span.text == "pi" else expression

    def expression(self, weakest: int = Precedence.OR) -> Expression:
        """As much as operators that bind at least so tightly can join."""
        first = self.token
        self._recursion += 1
        if self._recursion > 3 * limits.FORMULA_NESTING:
            raise too_deep(self.span_from(first))
        left = self._operand(weakest)
        while (precedence := INFIX.get(self._operator(), 0)) >= weakest:
            if precedence == Precedence.POWER:
                self.advance()
                left = self._call("**", first, left, self.expression(Precedence.SIGN))
            elif precedence == Precedence.COMPARISON:
                left = self._comparisons(first, left)
            elif precedence == Precedence.SUM:
                left = self._sum(first, left)
            else:
                operator, operands = self.token.kind, [left]
                while self.accept(operator):
                    operands.append(self.expression(precedence + 1))
                left = self._call(operator, first, *operands)
        self._recursion -= 1
        return left

    def column_or_call(self) -> Column | Call:
        """What the next token, a plain or quoted name, begins."""
        name = self.advance()
        if name.kind == "quoted":
            return Column(unenclose(name.text), self.span_from(name))
        if not self.accept("("):
            return Column(name.text, self.span_from(name))
        arguments: list[Expression] = []
        keywords: dict[str, Expression] = {}
        while not self.accept(")"):
            if self.token.kind == "name" and self.tokens[self.position + 1].kind == "=":
                keyword = self.token.text
                if name.text == "I":
                    self.advance()
                    raise self.error(_HINTS["="])
                if keyword in keywords:
                    raise self.error(f"{keyword}= is given twice. Remove one.")
                self.position += 2
                keywords[keyword] = self.expression()
            elif keywords:
                raise self.error("This argument has no name. Put it before the named ones.")
            else:
                arguments.append(self.expression())
            if self.token.kind != ")":
                self.expect(",", "an operator, a comma or )")
        call = Call(name.text, tuple(arguments), tuple(keywords.items()), self.span_from(name))
        self._check_height(call)
        return call

    def _operator(self) -> str:
        kind = self.token.kind
        return "not in" if kind == "not" and self.tokens[self.position + 1].kind == "in" else kind

    def _sum(self, first: Token, left: Expression) -> Expression:
        rest: list[tuple[str, Expression, Span]] = []
        while self.token.kind in ("+", "-"):
            sign = self.advance()
            rest.append((sign.kind, self.expression(Precedence.PRODUCT), self.span_from(sign)))
        if all(sign == "-" for sign, _, _ in rest):
            return self._call("-", first, left, *(operand for _, operand, _ in rest))
        signed = (self._negate(node, span) if sign == "-" else node for sign, node, span in rest)
        return self._call("+", first, left, *signed)

    def _comparisons(self, first: Token, left: Expression) -> Expression:
        """One comparison, or a chain such as `a < b < c`, which is `a < b and b < c`."""
        links: list[Expression] = []
        start, chains_before = first, self._chains
        while INFIX.get(operator := self._operator()) == Precedence.COMPARISON:
            if self._chains > chains_before:  # Each level of such nesting would double the tree.
                raise error_at(left, "One chain of comparisons holds another. Join them with and.")
            self.position += len(operator.split())
            next_start = self.token
            right = self.expression(Precedence.SUM)
            links.append(self._call(operator, start, left, right))
            start, left = next_start, right
        if len(links) == 1:
            return links[0]
        self._chains += 1
        return self._call("and", first, *links)

    def _operand(self, weakest: int) -> Expression:
        token = self.token
        if token.kind in ("name", "quoted"):
            node = self.column_or_call()
            is_pi = token.text == "pi" and isinstance(node, Column)
            return Constant(math.pi, node.span) if is_pi else node
        if token.kind in ("number", "string", "True", "False"):
            value = self._literal()
            return Constant(value, self.span_from(self.advance()))
        if token.kind in ("(", "["):
            return self._bracketed()
        if token.kind == "{" and ":" in (t.kind for t in self.tokens[self.position + 2 :][:1]):
            return self._mapping()
        if self.accept("+"):
            return self.expression(Precedence.SIGN)
        if self.accept("-"):
            return self._negate(self.expression(Precedence.SIGN), self.span_from(token))
        if weakest <= Precedence.NOT and self.accept("not"):
            return self._call("not", token, self.expression(Precedence.NOT))
        hint = _HINTS["!"] if token.kind in ("!", "~") else None
        if token.kind in KEYWORDS:
            hint = f"A column named {token.text} goes in `backticks`."
        raise self.unexpected("a column or a value", hint)

    def _literal(self) -> bool | int | float | str:
        kind, text = self.token.kind, self.token.text
        if kind == "string":
            return unenclose(text)
        if kind != "number":
            return kind == "True"
        if len(text) > _LONGEST_NUMBER or math.isinf(float(text)):
            raise self.error("This number is too large for float64. Write a smaller one.")
        return int(text) if text.replace("_", "").isdigit() else float(text)

    def _bracketed(self) -> Expression:
        opener = self.advance()
        closer = ")" if opener.kind == "(" else "]"
        items: list[Expression] = []
        while not self.accept(closer):
            items.append(self.expression())
            if len(items) == 1 and closer == ")" and self.accept(closer):
                return items[0]
            if self.token.kind != closer:
                self.expect(",", f"an operator, a comma or {closer}")
        node = Items(tuple(items), self.span_from(opener))
        self._check_height(node)
        return node

    def _mapping(self) -> Call:
        opener, entries = self.advance(), []
        while not self.accept("}"):
            if self.token.kind not in ("string", "name"):
                raise self.error('Expected a name in quotes here, as in {"M2": 12.42}.')
            key = self.advance()
            self.expect(":", "a colon")
            name = unenclose(key.text) if key.kind == "string" else key.text
            entries.append((name, self.expression()))
            if self.token.kind != "}":
                self.expect(",", "an operator, a comma or }")
        node = Call(MAPPING, (), tuple(entries), self.span_from(opener))
        self._check_height(node)
        return node

    def _negate(self, operand: Expression, span: Span) -> Expression:
        if isinstance(operand, Constant) and not isinstance(operand.value, bool | str):
            return Constant(-operand.value, span)
        node = Call("-", (operand,), (), span)
        self._check_height(node)
        return node

    def _call(self, operator: str, first: Token, *operands: Expression) -> Call:
        node = Call(operator, operands, (), self.span_from(first))
        self._check_height(node)
        return node

    def _check_height(self, node: Expression) -> None:
        """Keep trees low enough to hash, compare, pickle and evaluate by recursion."""
        below = (self._heights.get(id(child)) for child in children(node))
        height = 1 + max((entry[0] for entry in below if entry), default=0)
        if height > limits.FORMULA_NESTING:
            raise too_deep(node.span)
        self._heights[id(node)] = (height, node)
