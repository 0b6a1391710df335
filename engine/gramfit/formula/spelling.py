"""Trees back to text that parses to the same trees."""

from __future__ import annotations

from gramfit.formula.expression_parser import INFIX, Precedence, parse_expression
from gramfit.formula.syntax import MAPPING, Call, Column, Constant, Expression, Formula, Items, Term
from gramfit.formula.tokens import enclose, is_plain_name


def quote(name: str) -> str:
    """A column's name as a formula must spell it: in backticks unless it is plain."""
    return name if name != "pi" and is_plain_name(name) else enclose(name, "`")


def name_of(expression: Expression) -> str:
    """What a report calls the expression: a column's bare name, or else the text as typed."""
    if isinstance(expression, Column):
        return expression.name
    return expression.span.text or unparse(expression)


def unparse(expression: Expression) -> str:
    """The one canonical spelling of the expression."""
    return _spell(expression)[0]


def unparse_formula(formula: Formula) -> str:
    """The formula with its terms multiplied out, each factor spelt as it was typed."""
    terms = ([] if formula.intercept else ["0"]) + [_term(term) for term in formula.exogenous]
    terms += [f"offset({_factor(offset)})" for offset in formula.offsets]
    if formula.instruments:
        sides = formula.terms[-formula.endogenous :], formula.instruments
        terms.append(f"[{' ~ '.join(' + '.join(map(_term, side)) for side in sides)}]")
    text = f"{' + '.join(map(_factor, formula.responses))} ~ {' + '.join(terms) or '1'}"
    absorbed = " + ".join(map(unparse_absorbed, formula.absorbed, formula.slopes))
    return f"{text} | {absorbed}" if absorbed else text


def unparse_absorbed(term: Term, slopes: Term) -> str:
    return _term(term) + f"[{', '.join(map(_factor, slopes))}]" * bool(slopes)


def _term(term: Term) -> str:
    return ":".join(map(_factor, term))


def _factor(factor: Expression) -> str:
    typed = factor.span.text if isinstance(factor, Call) else ""
    spelt = unparse(factor)
    # A call that has gained arguments since it was parsed may still carry its old span.
    return typed if typed and unparse(parse_expression(typed)) == spelt else spelt


def _spell(node: Expression) -> tuple[str, Precedence]:
    """The text, and how tightly its outermost operator binds."""
    if isinstance(node, Column):
        return quote(node.name), Precedence.ATOM
    if isinstance(node, Constant):
        # Unlike repr, str spells a NumPy float as it does Python's, with every digit.
        text = enclose(node.value, '"') if isinstance(node.value, str) else str(node.value)
        return text, Precedence.SIGN if text.startswith("-") else Precedence.ATOM
    if isinstance(node, Items):
        return f"[{', '.join(map(unparse, node.items))}]", Precedence.ATOM
    if node.function == MAPPING:
        entries = (f"{unparse(Constant(name))}: {unparse(value)}" for name, value in node.keywords)
        return f"{{{', '.join(entries)}}}", Precedence.ATOM
    if node.function == "not":
        return f"not {_within(node.arguments[0], Precedence.NOT)}", Precedence.NOT
    if node.function == "-" and len(node.arguments) == 1:
        return f"-{_within(node.arguments[0], Precedence.SIGN)}", Precedence.SIGN
    if node.function in INFIX:
        return _infix(node), INFIX[node.function]
    keywords = [f"{keyword}={unparse(value)}" for keyword, value in node.keywords]
    arguments = ", ".join([*map(unparse, node.arguments), *keywords])
    return f"{node.user or node.function}({arguments})", Precedence.ATOM


def _infix(node: Call) -> str:
    operator, precedence = node.function, INFIX[node.function]
    first, *rest = node.arguments
    if operator == "**":
        return f"{_within(first, Precedence.ATOM)}**{_within(rest[0], Precedence.SIGN)}"
    continues = (
        isinstance(first, Call) and precedence == Precedence.PRODUCT and first.function != operator
    )
    parts = [_within(first, precedence if continues else precedence + 1)]
    negated = [_negated(operand) if operator == "+" else None for operand in rest]
    mixed = None in negated  # With no plus sign left, the text would be read as a difference.
    for operand, subtrahend in zip(rest, negated, strict=True):
        if mixed and subtrahend is not None:
            parts += ["-", _within(subtrahend, precedence + 1)]
        else:
            parts += [operator, _within(operand, precedence + 1)]
    return " ".join(parts)


def _negated(node: Expression) -> Expression | None:
    """`x`, if the node is `-x`."""
    if isinstance(node, Call) and node.function == "-" and len(node.arguments) == 1:
        return node.arguments[0]
    if isinstance(node, Constant) and not isinstance(node.value, str) and node.value < 0:
        return Constant(-node.value)
    return None


def _within(node: Expression, weakest: int) -> str:
    text, precedence = _spell(node)
    return text if precedence >= weakest else f"({text})"
