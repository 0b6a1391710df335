"""Cut formula text into tokens, and check that its quotes and brackets pair up."""

from __future__ import annotations

import re
from typing import NamedTuple

from gramfit.base import limits
from gramfit.errors import FormulaError, LimitError
from gramfit.formula.marks import marked
from gramfit.formula.syntax import Span

KEYWORDS = frozenset({"and", "or", "not", "in", "True", "False"})

# Any character beyond ASCII counts as a letter here, because `\w` leaves out combining marks.
_LETTER = r"(?:[A-Za-z_]|[^\x00-\x7f\s])"
_NAME = rf"\.*{_LETTER}(?:[A-Za-z0-9_.]|{_LETTER})*+"
_TOKEN = re.compile(
    rf"""(?P<name>{_NAME})
       | (?P<number>(?:[0-9]++(?:_[0-9]++)*+\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?)
       | (?P<string>"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')
       | (?P<quoted>`(?:[^`\\]|\\.)*+`)
       | (?P<symbol>%in%|\*\*|//|[<>=!]=|<>|&&|\|\||\.++|\S)""",
    re.VERBOSE | re.DOTALL,
)
_WHOLE_NAME = re.compile(_NAME)
_CLOSER = {"(": ")", "[": "]"}


class Token(NamedTuple):
    kind: str  # "name", "number", "string", "quoted" or "end"; a symbol or keyword is its own kind.
    text: str
    start: int
    end: int
    depth: int  # How many brackets enclose it.


def tokenize(source: str) -> list[Token]:
    """The tokens of the text, the last being of kind "end"."""
    if len(source) > limits.FORMULA_LENGTH:
        raise LimitError(
            f"The formula has {len(source):,} characters, past the limit of "
            f"{limits.FORMULA_LENGTH:,}. Write . for all the other columns, or shorten the names."
        )
    try:
        source.encode()
    except UnicodeEncodeError as error:
        message = "This is not valid Unicode. Check the encoding of the text."
        raise FormulaError(marked(Span(source, error.start, error.end), message)) from None

    def at(token: Token, message: str) -> str:
        return marked(Span(source, token.start, token.end), message)

    tokens: list[Token] = []
    opened: list[Token] = []
    for match in _TOKEN.finditer(source):
        text, kind = match.group(), match.lastgroup or ""
        if kind == "symbol" or text in KEYWORDS:
            kind = "**" if text == "^" else text
        token = Token(kind, text, match.start(), match.end(), len(opened))
        tokens.append(token)
        if kind == "name":
            if not text.isascii() and not is_plain_name(text):
                message = "This holds a character that no plain name can. Put a name in backticks."
                raise FormulaError(at(token, message))
        elif kind in _CLOSER:
            opened.append(token)
            if len(opened) > limits.FORMULA_NESTING:
                raise too_deep(Span(source, token.start, token.end))
        elif kind in (")", "]"):
            if not opened or _CLOSER[opened.pop().kind] != kind:
                raise FormulaError(at(token, f"This {kind} closes nothing. Check the brackets."))
        elif kind in ("'", '"', "`"):
            raise FormulaError(at(token, f"This quote is never closed. Add the second {kind}."))
    if opened:
        message = f"This bracket is never closed. Add the {_CLOSER[opened[-1].kind]}."
        raise FormulaError(at(opened[-1], message))
    return [*tokens, Token("end", "", len(source), len(source), 0)]


def require_text(text: object, what: str) -> str:
    if not isinstance(text, str):
        raise FormulaError(f"Expected {what}, not a value of type {type(text).__name__}.")
    return text


def too_deep(span: Span) -> LimitError:
    message = f"This is nested more than {limits.FORMULA_NESTING} levels deep. Simplify it."
    return LimitError(marked(span, message))


def is_plain_name(name: str) -> bool:
    """Whether the text is read as one name, with no backticks around it."""
    if name in KEYWORDS or not _WHOLE_NAME.fullmatch(name):
        return False
    return name.replace(".", "_").isidentifier()


def enclose(text: str, mark: str) -> str:
    """The text between quote marks, escaped so that `unenclose` gives it back."""
    return mark + text.replace("\\", "\\\\").replace(mark, "\\" + mark) + mark


def unenclose(text: str) -> str:
    """What stands between the quote marks. A backslash escapes only itself and the mark."""
    return re.sub(rf"\\([\\{text[0]}])", r"\1", text[1:-1])
