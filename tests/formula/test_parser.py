import math
import pickle
import random
from dataclasses import replace

import pytest

from gramfit.base import limits
from gramfit.errors import FormulaError, GramfitError, LimitError
from gramfit.formula import (
    Call,
    Column,
    Constant,
    Items,
    check_columns,
    columns_of,
    constant_value,
    name_of,
    parse_expression,
    parse_formula,
    parse_labels,
    quote,
    unparse,
    unparse_formula,
    uses_dot,
)


def names(terms):
    return [":".join(map(name_of, term)) for term in terms]


@pytest.mark.parametrize(
    ("text", "intercept", "terms"),
    [
        ("y ~ b + a + b", True, ["b", "a"]),
        ("y ~ b:a + a:b + a:a", True, ["b:a", "a"]),
        ("y ~ a*b + c", True, ["a", "b", "a:b", "c"]),
        ("y ~ (a + b + c)^2 - b:a", True, ["a", "b", "c", "a:c", "b:c"]),
        ("y ~ 0 + a", False, ["a"]),
        ("y ~ -1 + a", False, ["a"]),
        ("y ~ a - 1 + 1", True, ["a"]),
        ("y ~ 1", True, []),
        ("y ~ I(x^2) + I( x ** 2 )", True, ["I(x^2)"]),
        ("y ~ Sepal.Length + größe + मूल्य + .x", True, ["Sepal.Length", "größe", "मूल्य", ".x"]),
        (r"y ~ `a:b` + `it\`s` + pi", True, ["a:b", "it`s", "pi"]),
    ],
)
def test_terms_keep_the_order_and_spelling_typed(text, intercept, terms):
    formula = parse_formula(text)
    assert (formula.intercept, names(formula.terms)) == (intercept, terms)
    assert parse_formula(unparse_formula(formula)) == formula


def test_term_sets_match_formulaic():
    import formulaic

    rng = random.Random(1)

    def draw(depth):
        if depth == 0 or rng.random() < 0.2:
            return rng.choice("abcde")
        if rng.random() < 0.15:
            return f"({draw(depth - 1)} + f + g)**{rng.randint(1, 3)}"
        text = f"{draw(depth - 1)} {rng.choice('++-:*')} {draw(depth - 1)}"
        return f"({text})" if rng.random() < 0.5 else text

    for _ in range(100):
        text = f"y ~ {draw(3)}{rng.choice(['', ' - 1', ' + 0'])}"
        ours = parse_formula(text)
        found = {frozenset(map(name_of, term)) for term in ours.terms}
        found |= {frozenset("1")} if ours.intercept else set()
        theirs = formulaic.Formula(text).rhs
        assert found == {frozenset(factor.expr for factor in t.factors) for t in theirs}, text


def test_dot_is_every_column_but_responses_and_absorbed_factors():
    text = "log(y) + z ~ . - id | firm:year"
    formula = parse_formula(text, ["id", "b", "y", "firm", "z", "year", "a"])
    assert names(formula.terms) == ["b", "a"]
    assert names(formula.absorbed) == ["firm:year"]
    assert parse_formula(text).terms == ()
    assert uses_dot(text)
    assert not uses_dot("y ~ a.b + I(.5 * `.`)")
    with pytest.raises(FormulaError, match="Did you mean ids"):
        parse_formula(text, ["y", "z", "ids"])


def test_any_call_is_parsed_with_its_arguments():
    ((factor,),) = parse_formula("y ~ f(x, [1, -2.5], ref='a', raw=True)").terms
    arguments = (Column("x"), Items((Constant(1), Constant(-2.5))))
    assert factor == Call("f", arguments, (("ref", Constant("a")), ("raw", Constant(True))))


def test_a_call_that_gained_arguments_is_spelt_with_them():
    formula = parse_formula("y ~ bs( x )")
    factor = replace(formula.terms[0][0], keywords=(("knots", Items((Constant(-0.1),))),))
    assert unparse_formula(formula) == "y ~ bs( x )"
    assert unparse_formula(replace(formula, terms=((factor,),))) == "y ~ bs(x, knots=[-0.1])"


@pytest.mark.parametrize(
    ("parse", "text", "hint", "mark"),
    [
        (parse_formula, "y ~ a + x**2", "I(x**2)", "x**2"),
        (parse_formula, "y ~ 2*x", "I(2 * x)", "2"),
        (parse_formula, "y/2 ~ x", "I(y / 2)", "/"),
        (parse_formula, "y ~ a/b", "a + a:b", "/"),
        (parse_formula, "y ~ my col", "backticks", "col"),
        (parse_formula, "y ~ log(x", "never closed", "("),
        (parse_formula, "y ~ x + (a | g)", "after all the terms", "|"),
        (parse_formula, "y ~ I(x = 1)", "==", "="),
        (parse_formula, "y = x", "no ~", "y"),
        (parse_expression, "x = 1", "==", "="),
        (parse_expression, "a > 0 && b > 0", "Write and", "&&"),
        (parse_expression, "x IS NULL", "is_null", "IS"),
        (parse_expression, "x > 1e999", "too large", "1e999"),
        (parse_labels, "firm + year", "a:b", "firm + year"),
    ],
)
def test_errors_give_a_hint_and_mark_the_span(parse, text, hint, mark):
    with pytest.raises(FormulaError) as caught:
        parse(text)
    message, source, underline = str(caught.value).splitlines()
    assert hint in message
    assert source[underline.index("^") : len(underline)] == mark


def test_an_unknown_column_gets_the_nearest_name_in_a_short_message():
    expression = parse_expression("x + " * 1000 + "Distnace" + " + x" * 1000)
    with pytest.raises(FormulaError, match="Did you mean distance") as caught:
        check_columns([expression], ["x", "distance"])
    assert len(str(caught.value)) < 300


def test_pi_is_refused_where_it_could_be_a_column():
    assert columns_of(parse_expression("2 * pi * r")) == ("r",)
    assert columns_of(parse_expression("2 * `pi` * r")) == ("pi", "r")
    with pytest.raises(FormulaError, match="either"):
        check_columns([parse_expression("-pi * r")], ["pi", "r"])


def test_labels_are_expressions_joined_by_colons():
    assert names([parse_labels("month : hour(t) : id % 10")]) == ["month:hour(t):id % 10"]


@pytest.mark.parametrize("name", ["x", "a b", "`", "\\", "in", "pi", ".", "1x", "", "x²", "a\nb"])
def test_any_name_can_be_quoted(name):
    assert parse_expression(f"-{quote(name)}") == Call("-", (Column(name),))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("2*pi", math.tau),
        ("1/0.08", 1 / 0.08),
        ("[-1, 'a', True]", (-1, "a", True)),
        ("-2**2 + 7 - 3 - 1", -1),
        ("2^3^2", 512),
        ("7 // 2 * 3 % 5", 4),
        ("10**18 + 1", 1_000_000_000_000_000_001),
    ],
)
def test_constants_fold_as_in_python(text, value):
    assert constant_value(parse_expression(text)) == value


@pytest.mark.parametrize("text", ["x", "1/0", "9**9**9", "'a' * 3", "(-1)**0.5", "f(1, 2)", "f()"])
def test_what_is_no_finite_constant_is_refused(text):
    with pytest.raises(FormulaError):
        constant_value(parse_expression(text))


def test_long_chains_need_no_deep_recursion():
    columns = [f"x{i}" for i in range(limits.COLUMNS)]
    assert len(parse_formula("y ~ " + " + ".join(columns)).terms) == limits.COLUMNS
    mixed = "".join(f" {'+-'[i % 2]} {name}" for i, name in enumerate(columns))
    for text in (f"0{mixed}", " * ".join(columns), " or ".join(columns), " < ".join(columns)):
        expression = parse_expression(text)
        assert {pickle.loads(pickle.dumps(expression))} == {parse_expression(unparse(expression))}
        assert columns_of(expression) == tuple(columns)


def test_the_deepest_tree_allowed_can_be_compared_and_pickled():
    depth = limits.FORMULA_NESTING
    expression = parse_expression("f(k=" * depth + "x" + ")" * depth)
    assert pickle.loads(pickle.dumps(expression)) == parse_expression(unparse(expression))


@pytest.mark.parametrize(
    "terms",
    [
        "(" + " + ".join(f"x{i}" for i in range(60)) + ")**50",
        "*".join(f"x{i}" for i in range(40)),
        "*".join(["(" + " + ".join(f"x{i}" for i in range(12)) + ")**12"] * 2),
        ":".join(f"x{i}" for i in range(5000)),
        "(" * 1000 + "x" + ")" * 1000,
        "I(" + "-" * 5000 + "x)",
        "I(" + "x**" * 5000 + "x)",
        "I(" + "x*x/" * 5000 + "x)",
        "x + " * limits.FORMULA_LENGTH,
    ],
    ids=lambda terms: terms[:12],
)
def test_blow_ups_are_refused(terms):
    with pytest.raises(LimitError):
        parse_formula(f"y ~ {terms}")


def test_random_expressions_round_trip():
    rng = random.Random(2)
    operators = ["+", "+", "-", "-", "*", "/", "//", "%", "**", "<", "in", "not in", "and", "or"]

    def draw(depth):
        if depth == 0:
            return rng.choice(["a", "`b c`", "1", "0", "0.1", "1e-9", "pi", "True", "'\"\\\\'"])
        form = rng.choice(["{} @ {}"] * 5 + ["({} @ {})", "-{}", "(not {})", "f({}, k=[{}])"])
        form = form.replace("@", rng.choice(operators))
        return form.format(draw(depth - 1), draw(rng.randrange(depth)))

    for _ in range(2000):
        text = draw(3)
        expression = parse_expression(text)
        assert parse_expression(unparse(expression)) == expression, text


def test_any_text_parses_or_raises_a_gramfit_error():
    rng = random.Random(3)
    pieces = [
        *"+-*/:^|~.,()[]`'\"=<!%\\ 012é²\0\ud800",
        "a",
        "b",
        "f(",
        "I(",
        " not ",
        " in ",
        "1e",
    ]
    parsed = 0
    for _ in range(6000):
        text = "".join(rng.choices(pieces, k=rng.randint(0, 7)))
        for parse, prefix in ((parse_formula, "y ~ "), (parse_formula, ""), (parse_labels, "")):
            try:
                parse(prefix + text)
                parsed += 1
            except GramfitError:
                pass
    assert parsed > 100
