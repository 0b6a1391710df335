"""The same rows give the same fit through every source, cut and order of updates, or a refusal.

The expected fit is NumPy's least squares on a design matrix that pandas builds from the rows.
"""

import pickle
from functools import partial

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pytest

import gramfit

GRADES = ["low", "medium", "high", "top"]
CITIES = {"Bern": ["Bern"], "Z\u00fcrich": ["Z\u00fcrich", "Zu\u0308rich"]}
ZONES = ["UTC", "Europe/Paris", "America/New_York", "Asia/Kolkata"]
SEEDS = range(60)


def written(suffix, write):
    def route(rows, path):
        write(rows, path.with_suffix(suffix))
        return path.with_suffix(suffix)

    return route


def in_polars(rows):
    return pl.from_pandas(rows.astype({"grade": str})).cast({"grade": pl.Enum(GRADES)})


FAITHFUL = {  # These keep the zone and the order of levels.
    "pandas": lambda rows, _: rows,
    "Arrow": lambda rows, _: pa.Table.from_pandas(rows),
    "Polars": lambda rows, _: in_polars(rows),
    "Parquet": written(".parquet", lambda rows, path: rows.to_parquet(path, row_group_size=16)),
    "Polars' Parquet": written(".parquet", lambda rows, path: in_polars(rows).write_parquet(path)),
    "only its own levels": lambda rows, _: rows.assign(
        grade=rows.grade.cat.remove_unused_categories()
    ),
    "Feather": written(".feather", pyarrow.feather.write_feather),
}
LOSSY = {
    "CSV": written(".csv", lambda rows, path: rows.to_csv(path, index=False)),
    "JSON Lines": written(
        ".jsonl",
        lambda rows, path: rows.to_json(
            path, orient="records", lines=True, date_format="iso", double_precision=15
        ),
    ),
    "DuckDB": lambda rows, _: duckdb.from_df(rows),
    "UTC": lambda rows, _: rows.assign(t=rows.t.dt.tz_convert("UTC")),
    "plain text": lambda rows, _: rows.astype({"grade": str}),
    "sorted categories": lambda rows, _: rows.assign(grade=pd.Categorical(rows.grade.astype(str))),
    "float32": lambda rows, _: rows.astype({"dose": "f4"}),
    "capitals": lambda rows, _: rows.rename(columns=str.upper),
}


def dummies(values):
    return pd.get_dummies(values, drop_first=True, dtype=float).to_numpy()


class Case:
    def __init__(self, seed):
        self.random = random = np.random.default_rng(seed)
        n, zone = 240, random.choice(ZONES)
        hours = pd.to_timedelta(random.integers(0, 24 * 60, n), "h")
        city = random.choice(list(CITIES), n)
        self.rows = rows = pd.DataFrame({
            "t": (pd.Timestamp("2024-02-20", tz="UTC") + hours).tz_convert(zone),
            "grade": pd.Categorical(random.choice(GRADES, n), GRADES, ordered=True),
            "city": [str(random.choice(CITIES[name])) for name in city],
            "dose": random.choice([0.1, 0.2, 1.7], n),
            "x": random.normal(size=n),
            "y": random.normal(size=n),
        })  # fmt: skip
        terms = {
            "x": rows[["x"]].to_numpy(),
            "grade": dummies(rows.grade),
            "city": dummies(city),
            "C(dose)": dummies(rows.dose),
            "weekday(t)": dummies(rows.t.dt.day_of_week),
            "I(grade > 'medium'):x": ((rows.grade > "medium") * rows.x).to_numpy()[:, None],
        }
        chosen = ["x", *(term for term in list(terms)[1:] if random.random() < 0.6)]
        self.formula = "y ~ " + " + ".join(chosen)
        filters = {None: rows.x < np.inf, "t >= '2024-03-01'": rows.t >= "2024-03-01"}
        self.where = list(filters)[random.integers(2)]
        kept = filters[self.where].to_numpy()
        matrix = np.hstack([np.ones((n, 1)), *(terms[term] for term in chosen)])
        self.coef = np.linalg.lstsq(matrix[kept], rows.y[kept])[0]
        self.predictions = np.where(kept, matrix @ self.coef, np.nan)

    def sources(self, routes, folder):
        """The rows cut into parts, each by a route of its own, in any order."""
        folder.mkdir()
        parts = np.array_split(self.random.permutation(len(self.rows)), self.random.integers(1, 6))
        ways = self.random.choice(list(routes), len(parts))
        return [
            routes[way](self.rows.iloc[part].reset_index(drop=True), folder / str(number))
            for number, (way, part) in enumerate(zip(ways, parts, strict=True))
        ]

    def fit(self, sources):
        def empty():
            return gramfit.Accumulator(self.formula, where=self.where)

        match self.random.integers(3):
            case 0:
                return gramfit.fit(self.formula, sources, where=self.where)
            case 1:
                return gramfit.merge(empty().update(source) for source in sources).solve()
        state = empty()
        for source in sources:
            state = pickle.loads(pickle.dumps(state.update(source)))  # As saved and loaded.
        return state.solve()


@pytest.mark.parametrize("seed", SEEDS)
def test_formats_that_keep_zone_and_order_give_the_same_coefficients(seed, tmp_path):
    case = Case(seed)
    fit = case.fit(case.sources(FAITHFUL, tmp_path / "parts"))
    assert fit.coef == pytest.approx(case.coef, abs=1e-9)
    for name, route in (FAITHFUL | LOSSY).items() if seed < 12 else ():
        predictions = fit.predict(route(case.rows, tmp_path / "new"))
        assert predictions == pytest.approx(case.predictions, abs=1e-9, nan_ok=True), name


@pytest.mark.parametrize("key", ["city", "dose", "grade"])
@pytest.mark.parametrize("seed", SEEDS[:8])
def test_a_column_means_the_same_in_the_names_of_partition_folders(seed, key, tmp_path):
    def route(rows, name="rest"):
        rows.to_parquet(tmp_path / name, partition_cols=[key])
        return tmp_path / name

    case = Case(seed)
    assert_agrees_with_earlier_rows(case, route)
    if key != "grade":  # Folders declare no order.
        assert case.fit([route(case.rows, "all")]).coef == pytest.approx(case.coef, abs=1e-9)


@pytest.mark.parametrize("seed", SEEDS[:8])
def test_a_column_means_the_same_in_dask(seed):
    import dask.dataframe as dd

    case, route = Case(seed), partial(dd.from_pandas, npartitions=3)
    assert_agrees_with_earlier_rows(case, route)
    fit = gramfit.fit(case.formula, route(case.rows), where=case.where)
    assert fit.coef == pytest.approx(case.coef, abs=1e-9)
    with pytest.raises(gramfit.GramfitError, match="must be the whole source"):
        gramfit.fit(case.formula, [case.rows, route(case.rows)])


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS[:3])
def test_a_column_means_the_same_in_spark(seed, spark):
    """Spark keeps neither the zone nor the order."""
    assert_agrees_with_earlier_rows(
        Case(seed), lambda rows: spark.createDataFrame(pa.table(rows.astype({"grade": str})))
    )


def assert_agrees_with_earlier_rows(case, route):
    """After some rows that say what the columns mean, the route must agree with them."""
    state = gramfit.Accumulator(case.formula, where=case.where).update(case.rows[:40])
    fit = state.update(route(case.rows[40:].reset_index(drop=True))).solve()
    assert fit.coef == pytest.approx(case.coef, abs=1e-9)
    assert fit.predict(case.rows) == pytest.approx(case.predictions, abs=1e-9, nan_ok=True)


def test_any_mixture_of_formats_gives_the_same_predictions_or_a_refusal(tmp_path):
    """One part keeps everything, so that the rows as a whole still say what their columns mean."""
    refusals = []
    for seed in SEEDS:
        case = Case(seed)
        anchor, rest = case.rows[:40], case.rows[40:]
        whole, case.rows = case.rows, rest
        sources = case.sources(FAITHFUL | LOSSY, tmp_path / str(seed))
        sources.insert(case.random.integers(len(sources) + 1), anchor)
        try:
            predictions = case.fit(sources).predict(whole)
        except gramfit.GramfitError as error:
            refusals.append(str(error))
        else:
            assert predictions == pytest.approx(case.predictions, abs=1e-9, nan_ok=True), seed
    assert all("tz=" in text or "Declare one order" in text for text in refusals), refusals
    assert len(refusals) < len(SEEDS) / 2
