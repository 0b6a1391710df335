"""Formula text to frozen trees and back. Nothing here runs the text as code or sees any data."""

from gramfit.formula.constants import constant_value
from gramfit.formula.expression_parser import parse_expression, parse_labels, with_carets_as_powers
from gramfit.formula.formula_parser import parse_formula, uses_dot
from gramfit.formula.marks import error_at, suggest
from gramfit.formula.names import check_columns
from gramfit.formula.spelling import name_of, quote, unparse, unparse_formula
from gramfit.formula.syntax import (
    INEQUALITIES,
    MAPPING,
    Call,
    Column,
    Constant,
    Expression,
    Formula,
    Items,
    Span,
    Term,
    columns_of,
    walk,
    with_operands,
    with_user_calls,
)

__all__ = [
    "INEQUALITIES",
    "MAPPING",
    "Call",
    "Column",
    "Constant",
    "Expression",
    "Formula",
    "Items",
    "Span",
    "Term",
    "check_columns",
    "columns_of",
    "constant_value",
    "error_at",
    "name_of",
    "parse_expression",
    "parse_formula",
    "parse_labels",
    "quote",
    "suggest",
    "unparse",
    "unparse_formula",
    "uses_dot",
    "walk",
    "with_carets_as_powers",
    "with_operands",
    "with_user_calls",
]
