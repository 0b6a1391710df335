import pickle
import re
import statistics
import tracemalloc
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gramfit
from gramfit.design import Options
from gramfit.errors import DataError, FormulaError, SourceError
from gramfit.formula import constant_value, parse_formula
from gramfit.parallel import Runner, open_any
from gramfit.passes.binding import Specification, bind
from gramfit.passes.lookahead import quantiles


class Recorder:
    """A runner that notes the columns of each pass, and can swap the rows after the first."""

    def __init__(self, later=None):
        self.passes, self._later = [], later

    def reduce(self, task, source, on_merged=None):
        source = open_any(self._later) if self._later and self.passes else source
        self.passes.append(task.request.columns)
        return Runner().reduce(task, source)


def found(term, rows, runner=None, **options):
    """The named arguments of the term once it is complete."""
    model, _ = bind(
        Specification(f"y ~ {term}", Options(**options)), open_any(rows), runner or Runner()
    )
    ((call,),) = parse_formula(model.design.text).terms
    return {name: constant_value(value) for name, value in call.keywords}


def type_7(values, steps):
    ordered = np.sort(values)
    places = (divmod(Fraction((len(values) - 1) * i, steps), 1) for i in range(1, steps))
    return tuple(
        float(Fraction(ordered[j]) * (1 - g) + Fraction(ordered[j + 1]) * g) for j, g in places
    )


SHAPES = {
    "normal": lambda rng, n: rng.normal(size=n),
    "heavy tails": lambda rng, n: rng.standard_cauchy(n) ** 3,
    "every magnitude": lambda rng, n: rng.choice([-1, 1], n) * 10 ** rng.uniform(-100, 100, n),
    "epochs and an outlier": lambda rng, n: np.append(1.7e9 + rng.uniform(0, 1, n - 1), -1e30),
    "ties": lambda rng, n: rng.integers(-20, 20, n) / 8,
}


@pytest.mark.parametrize("shape", SHAPES)
def test_knots_are_exact_quantiles_in_any_order_after_two_passes_over_one_column(shape):
    x = SHAPES[shape](np.random.default_rng(0), 400_001)
    for ordered in (x, np.sort(x), np.sort(x)[::-1]):
        runner = Recorder()
        values = found("bs(x, df=9)", {"x": ordered, "y": x}, runner)
        assert (values["knots"], values["domain"]) == (type_7(x, 7), (x.min(), x.max()))
        assert runner.passes == [("x",)] * (1 if shape == "ties" else 2)
    np.testing.assert_allclose(values["knots"], np.quantile(x, np.arange(1, 7) / 7), rtol=1e-9)


@pytest.fixture
def little_room(monkeypatch):
    monkeypatch.setattr(quantiles, "_FIRST_CAPACITY", 64)
    monkeypatch.setattr(quantiles, "_LATER_CAPACITY", 64)


@pytest.mark.usefixtures("little_room")
@pytest.mark.parametrize("shape", SHAPES)
def test_where_two_passes_have_too_little_room_more_follow(shape):
    x = SHAPES[shape](np.random.default_rng(1), 20_000)
    assert found("ns(x, df=5)", {"x": x, "y": x})["knots"] == type_7(x, 5)


@pytest.mark.usefixtures("little_room")
def test_rows_that_change_between_passes_are_noticed():
    x = np.random.default_rng(2).normal(size=5000)
    with pytest.raises(SourceError, match="different rows"):
        found("bs(x, df=5)", {"x": x, "y": x}, Recorder(later={"x": x[:2500], "y": x[:2500]}))


def test_memory_does_not_grow_with_the_rows():
    x, peaks = np.random.default_rng(3).normal(size=9_000_000), []
    for size in (3_000_000, 9_000_000):
        rows = pa.table({"x": x[:size], "y": x[:size]})
        tracemalloc.start()
        found("bs(x, df=9)", rows, Runner(threads=1))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < min(1.3 * peaks[0], x.nbytes / 4)


@pytest.mark.parametrize("shape", [*SHAPES, "subnormal"])
def test_the_mean_and_sd_are_exact_in_any_order(shape):
    rng = np.random.default_rng(4)
    x = SHAPES[shape](rng, 3000) if shape in SHAPES else rng.normal(size=3000) * 1e-308
    expected = {"mean": statistics.mean(x.tolist()), "sd": statistics.stdev(x.tolist())}
    for ordered in (x, np.sort(x)):
        rows = pa.Table.from_batches(pa.table({"x": ordered, "y": x}).to_batches(700))
        assert found("scale(x)", rows) == expected


@pytest.mark.parametrize(("kind", "per_unit"), [(pa.int64(), 1), (pa.timestamp("ns"), 10**9)])
def test_large_integers_and_nanoseconds_are_not_rounded_first(kind, per_unit):
    ticks = np.tile([0, 1, 5], 50_000) - 9 * 10**18
    values = found("scale(x)", {"x": pa.array(ticks, kind), "y": ticks})
    assert values["mean"] == (2 - 9 * 10**18) / per_unit
    assert values["sd"] == pytest.approx(
        (ticks - ticks[0]).std(ddof=1) / per_unit, rel=1e-14, abs=0
    )


def test_about_a_given_mean_the_sd_is_the_root_mean_square_as_in_r():
    assert found("scale(x, mean=0)", {"x": [3, 4], "y": [0, 1]})["sd"] == 5


def test_only_rows_that_pass_the_filter_and_have_weight_count():
    rows = {
        "x": [1, 2, 6, None, 100, 200, 300, float("nan")],
        "y": [None, 1, 1, 1, 1, 1, 1, 1],
        "w": [1, 5, 0.5, 1, 0, None, 1, 1],
    }
    options = {"where": "x != 300", "weights": "w"}
    assert found("scale(x)", rows, **options) == {"mean": 3, "sd": 7**0.5}
    assert found("ns(x, 2)", rows, **options) == {"knots": (2,), "domain": (1, 6)}


@pytest.mark.usefixtures("little_room")
@pytest.mark.parametrize("term", ["scale(x)", "bs(x, df=8)"])
def test_frequency_weights_stand_for_repeated_rows(term):
    rng = np.random.default_rng(5)
    x, w = rng.normal(size=2000), rng.integers(0, 12, 2000)
    weighted = found(term, {"x": x, "y": x, "w": w}, weights="w", weight_kind="frequency")
    assert weighted == found(term, {"x": x.repeat(w), "y": x.repeat(w)})


def test_as_in_r_only_values_inside_a_given_domain_place_the_knots():
    x = np.arange(101)
    assert found("ns(x, df=2, domain=[10, 30])", {"x": x, "y": x})["knots"] == (20,)


def test_the_filter_guards_a_transform():
    rows = {"d": [19700102, 0, 19700104], "y": [1, 2, 3]}
    assert found('center(date(d, "%Y%m%d"))', rows, where="d > 0") == {"mean": 2 * 86_400}


@pytest.fixture(scope="module")
def rows():
    x, z, y = np.random.default_rng(6).normal(-2, 3, (3, 500))
    return pa.table({"x": x, "z": z, "y": y})


def test_bases_share_passes_unless_nested(rows):
    for terms, passes in [
        ("x + poly(z, 3) + scale(x, 0, 1) + bs(z, domain=[-99, 99])", []),
        ("scale(x) + chebyshev(x, z, 3) + bs(z, df=5)", [("x", "z")]),
        ("bs(scale(x), df=5) + center(z)", [("x", "z"), ("x",)]),
    ]:
        bind(Specification(f"y ~ {terms}"), open_any(rows), runner := Recorder())
        assert runner.passes == passes


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ poly( scale(x),2 )",
        "scale(y) ~ bs(scale(x), df=5):center(z)",
        "y ~ legendre(x, I(-center(z)), 2)",
        "y ~ I(center(x)**2 - 1) + C(scale(z) > 0)",
        "y ~ ns(x, knots=[-3, 0]) + round(x=scale(z))",
    ],
)
def test_names_stay_as_typed_and_the_formula_reproduces_the_fit(rows, formula):
    fit = gramfit.fit(formula, rows)
    assert all(re.split(r"\[(?=\w)|:", name)[0] in formula for name in fit.names[1:])
    assert "mean=" not in "".join(fit.names)
    again = gramfit.fit(fit.formula, iter([rows]))
    assert again.formula == fit.formula
    np.testing.assert_allclose(again.coef, fit.coef, rtol=1e-13)
    design = fit._estimates.solution.basis.model
    copied = pickle.loads(pickle.dumps(design))
    assert (copied.subterms, copied.meaning) == (design.subterms, design.meaning)


def test_one_fit_never_gets_the_names_or_knots_of_another(rows):
    terms = ["I(x+1)", "I(x + 1.0)", "I(x+True)", "center(x)", "center( x )"]
    assert [gramfit.fit(f"y ~ {term}", rows).names[1] for term in terms] == terms
    for part in (rows[:100], rows[100:]):
        assert found("bs(x, df=4)", part)["knots"] == (np.median(part["x"]),)
    gramfit.fit("y ~ poly(x, 1)", rows)
    for degree in ("True", "1.0"):
        with pytest.raises(FormulaError, match="whole number"):
            gramfit.fit(f"y ~ poly(x, {degree})", rows)


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_files_on_an_executor_give_the_same_values(rows, tmp_path, process_pool, suffix):
    from pyarrow.csv import write_csv

    for start in range(0, 500, 100):
        write = pq.write_table if suffix == "parquet" else write_csv
        write(rows.slice(start, 100), tmp_path / f"{start}.{suffix}")
    term = "bs(scale(x), df=6)"
    assert found(term, tmp_path, Runner(executor=process_pool)) == found(term, rows)


@pytest.mark.parametrize(
    "term",
    [
        *("center(x)", "scale(x)", "scale(x, mean=3)", "chebyshev(x, 3)", "legendre(x, z, 2)"),
        *("bs(x)", "bs(x, df=6)", "ns(x, 3, domain=[5, 6])", "bs(x, knots=[-7, 9000])"),
        "bs(scale(x), df=5)",
    ],
)
def test_what_cannot_look_ahead_shows_a_call_that_it_accepts(rows, term):
    stream = iter(rows.to_batches())
    with pytest.raises(FormulaError, match="cannot look ahead"):
        gramfit.fit(f"y ~ {term}", stream)
    with pytest.raises(FormulaError, match="cannot look ahead") as refusal:
        gramfit.Accumulator(f"y ~ {term}").update(rows)
    shown = re.search("Write (.*) with values", str(refusal.value))[1]
    assert shown.startswith(term.split(")")[0])
    assert bind(Specification(f"y ~ {shown}"), open_any(rows))[0].design.text == f"y ~ {shown}"


@pytest.mark.parametrize("term", ["scale(x)", "bs(x, df=4)", "chebyshev(x, 2)"])
@pytest.mark.parametrize(
    ("x", "error", "message"),
    [
        ([1, 2, np.inf, 4, 5], DataError, "inf in row 3"),
        ([None] * 5, DataError, "no rows in which x"),
        ([], DataError, "no rows in which x"),
        ([7] * 5, FormulaError, "varies|one value"),
        (list("abcde"), FormulaError, "labels|text"),
    ],
)
def test_values_that_give_no_range_are_refused(term, x, error, message):
    with pytest.raises(error, match=message):
        gramfit.fit(f"y ~ {term}", {"x": pa.array(x), "y": np.arange(len(x))})


def test_a_mistake_is_refused_before_any_pass(rows):
    with pytest.raises(FormulaError, match="degree"):
        bind(Specification("y ~ scale(x) + poly(z)"), open_any(rows), runner := Recorder())
    assert runner.passes == []


def test_tied_knots_are_refused():
    with pytest.raises(FormulaError, match="tied values"):
        gramfit.fit("y ~ bs(x, df=9)", {"x": np.arange(99) % 3, "y": np.arange(99)})
