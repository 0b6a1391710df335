import ast
import re
import shlex

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gramfit
from gramfit.display.report import as_text

ROWS = 20_000


def pasted(fit):
    """The filter that the report suggests, read as Python would read it."""
    match = re.search(r"where=(.*)$", str(fit))
    return match and ast.literal_eval(match[1])


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    x = rng.normal(size=ROWS)
    return {"x": x, "y": 2 * x + rng.normal(size=ROWS), "g": np.arange(ROWS) % 2}


@pytest.mark.parametrize("wild", [50, -50, 1e6, -1e12, 1e37])
@pytest.mark.parametrize("offset", [0, 1e6])
def test_the_advice_leaves_out_the_wild_row_and_no_other(rows, wild, offset):
    rows["x"][777] = wild
    rows["x"] += offset
    mended = gramfit.fit("y ~ x", rows, where=pasted(gramfit.fit("y ~ x", rows)))
    assert mended.n == len(rows["x"]) - 1
    assert mended["x"] == pytest.approx(2, abs=0.05)


def test_smaller_wild_values_hidden_by_a_larger_go_too(rows):
    rows["x"][[5, 5000, 15000]] = 1e9, 1e5, 1e4
    assert gramfit.fit("y ~ x", rows, where=pasted(gramfit.fit("y ~ x", rows))).n == 19_997


def test_the_advice_keeps_the_filter_and_quotes_names(rows):
    rows["x"][0] = 1e6
    rows = {"it's `x`": rows["x"], "y": rows["y"], "g": np.array(["a'\"", "b"])[rows["g"]]}
    formula, where = r"y ~ `it's \`x\``", r"""g == "a'\"" or g == "c" """
    fit = gramfit.fit(formula, rows, where=where)
    assert gramfit.fit(formula, rows, where=pasted(fit)).n == ROWS // 2 - 1
    assert shlex.split(as_text(fit._estimates, for_shell=True).splitlines()[-1]) == [
        "--where",
        pasted(fit),
    ]


@pytest.mark.parametrize(
    ("kind", "step", "stray"),
    [
        (pa.timestamp("s"), 600, 0),
        (pa.timestamp("s", "Asia/Tokyo"), 1, 1_700_000_000 - 7200),
        (pa.timestamp("s", "America/Lima"), 1, 1_700_000_000 + 7200),
        (pa.timestamp("s"), 600, 253_402_214_400),
        (pa.duration("s"), 1, 0),
    ],
)
def test_the_advice_works_on_times(rows, kind, step, stray):
    seconds = 1_700_000_000 + step * (np.arange(ROWS) % 100)
    seconds[9] = stray
    rows["t"] = pa.array(seconds, kind)
    where = pasted(gramfit.fit("y ~ t", rows))
    assert ('"' in where) == pa.types.is_timestamp(kind)
    assert gramfit.fit("y ~ t", rows, where=where).n == 19_999


def test_the_advice_works_on_a_transform(rows):
    rows["x"] = np.exp(rows["x"])
    rows["x"][:2] = 0, 1e-200
    where = pasted(gramfit.fit("y ~ log(x)", rows, where="x > 0"))
    assert gramfit.fit("y ~ log(x)", rows, where=where).n == 19_998


def test_ordinary_columns_rare_flags_and_unused_columns_get_no_note(rows):
    rows |= {"flag": (np.arange(ROWS) == 3) * 5.0, "one": np.ones(ROWS), "z": rows["x"] ** 2}
    rows["z"][0] = 1e9
    sums = gramfit.Accumulator("y ~ x + flag + one + z").update(rows)
    assert pasted(sums.solve()).startswith("z <=")
    assert pasted(sums.solve("y ~ x + flag + one")) is None


def test_a_subtracted_value_is_not_reported(rows):
    stray = gramfit.Accumulator("y ~ x").update({"x": [500.0], "y": [0.0]})
    both = gramfit.Accumulator("y ~ x").update(rows) + stray
    assert pasted(both.solve())
    assert pasted((both - stray).solve()) is None


@pytest.mark.parametrize("response", ["y", "I(y / 2)", "I(y - x)", "log(y**2)"])
@pytest.mark.parametrize("wild_x", [False, True])
def test_a_wild_response_is_named_but_never_filtered(rows, response, wild_x):
    rows["y"][3] = 1e100
    rows["x"][7] += 1e6 * wild_x
    fit = gramfit.fit(f"{response} ~ x", rows)
    for text in (" ".join(str(fit).split()), fit._repr_html_()):
        assert "a filter on it would bias the fit" in text
        assert ("where=" in text) == wild_x
    assert fit.to_dict()["suggested_where"] == pasted(fit)
    assert re.fullmatch(r"x <= [\d.]+" if wild_x else "None", str(pasted(fit)))


@pytest.mark.parametrize("seed", range(5))
def test_a_long_tail_gets_no_note_until_a_value_is_far_beyond_it(seed):
    rng = np.random.default_rng(seed)
    x = rng.lognormal(size=200_000)
    rows = {"x": x, "y": rng.normal(size=len(x)) - x}
    assert x.max() > x.mean() + 20 * x.std()
    assert "Far-out" not in str(gramfit.fit("y ~ x", rows))
    x[0] = 999
    assert "x reaches 999" in str(gramfit.fit("y ~ x", rows))


@pytest.mark.parametrize("where", [None, "month == 1", "month == 6", 'origin == "JFK"'])
def test_the_delays_of_flights_get_no_note(reference_data, where):
    flights = reference_data / "real/nycflights13_flights.parquet"
    assert "Far-out" not in str(gramfit.fit("arr_delay ~ dep_delay", flights, where=where))


def test_following_the_advice_gives_taxis_a_plausible_fare(reference_data):
    taxis, formula = str(reference_data / "real/green_*.parquet"), "fare_amount ~ trip_distance"
    raw = gramfit.fit(formula, taxis)
    assert "trip_distance reaches 224,481" in str(raw)
    mended = gramfit.fit(formula, taxis, where=pasted(raw))
    assert raw["trip_distance"] < 0.001
    assert 2.5 < mended["trip_distance"] < 3.5  # Dollars a mile.
    assert 0 < raw.n - mended.n < raw.n / 500


@pytest.mark.parametrize("spread", [1, 2, 3])
@pytest.mark.parametrize("wild", [1, 1e6, 1e12])
@pytest.mark.parametrize("sign", [1, -1])
def test_the_advice_drops_few_rows_of_sorted_data(spread, wild, sign):
    rng = np.random.default_rng(0)
    x = sign * np.sort(np.append(rng.lognormal(0, spread, 100_000), wild))
    rows = {"x": x, "y": rng.normal(size=len(x))}
    where = pasted(gramfit.fit("y ~ x", rows))
    assert (where is None) == (spread == wild == 1)
    assert gramfit.fit("y ~ x", rows, where=where).n > 0.95 * len(x)


def test_the_note_is_among_the_notes_once(rows):
    rows["x"][0] = 1e6
    fit = gramfit.fit("y ~ x", rows)
    assert [note[:7] for note in fit.notes] == ["Far-out"]
    assert fit.to_dict()["notes"] == [*fit.notes]
    assert str(fit).count("Far-out") == 1


@pytest.mark.parametrize("order", ["dep_delay", "arr_delay"])
def test_the_delays_of_flights_get_no_note_when_sorted(reference_data, order):
    path = reference_data / "real/nycflights13_flights.parquet"
    flights = pq.read_table(path, columns=["arr_delay", "dep_delay"]).sort_by(order)
    assert not gramfit.fit("arr_delay ~ dep_delay", flights).notes


def test_groups_get_the_note_but_no_filter_that_might_remove_one(rows, tmp_path):
    assert not gramfit.fit_many("y ~ x", rows, by="g").notes
    rows["x"][0] = 100
    fits = gramfit.fit_many("y ~ x", rows, by="g")
    fits.save_model(tmp_path / "model")
    for each in (fits, gramfit.load_model(tmp_path / "model")):
        assert "x reaches 100" in each.notes[0]
        assert each.to_dict()["notes"] == [*each.notes]
        assert "Far-out" in str(each)
        assert not pasted(each)


def test_the_faded_start_of_a_trend_is_not_far_out():
    t = np.arange(ROWS) / 10
    rows = {"t": t, "y": np.random.default_rng(0).normal(t)}
    assert not gramfit.Accumulator("y ~ t", half_life=30, time="t").update(rows).solve().notes
