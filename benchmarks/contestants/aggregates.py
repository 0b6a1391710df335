"""Peers that sum all the products in one streaming aggregate, grouped where there are levels."""

import numpy as np

COMPARED_GROUPS = range(0, 10_000, 100)


def _keys(problem):
    return [problem.options["by"]] if "by" in problem.options else list(problem.factors)


def _products(terms):
    """The upper triangle of the Gram matrix of [1, terms], after the count."""
    return [*terms, *((a, b) for i, a in enumerate(terms) for b in terms[i:])]


def polars_sums(problem, path):
    import polars as pl

    numbers, keys = problem.numbers(path), _keys(problem)
    terms = problem.terms({name: pl.col(name).cast(pl.Float64) for name in numbers})
    sums = [pl.len(), *((p[0] * p[1] if type(p) is tuple else p).sum() for p in _products(terms))]
    sums = [total.alias(f"s{i}") for i, total in enumerate(sums)]
    first_rows = pl.read_parquet(path, n_rows=9999)
    nullable = [name for name in numbers + keys if first_rows[name].has_nulls()]

    def run():
        rows = pl.scan_parquet(path)
        rows = rows.drop_nulls(nullable) if nullable else rows
        query = rows.group_by(keys).agg(sums) if keys else rows.select(sums)
        return _solve(problem, query.collect(engine="streaming").to_arrow(), len(terms) + 1)

    return run


def duckdb_sums(problem, path):
    import duckdb

    numbers, keys = problem.numbers(path), _keys(problem)
    products = _products([f"{name}::DOUBLE" for name in numbers])
    sums = ["count(*)", *(f"sum({' * '.join(p) if type(p) is tuple else p})" for p in products)]
    present = " AND ".join(f"{name} IS NOT NULL" for name in numbers + keys)
    query = f"SELECT {', '.join(keys + sums)} FROM source WHERE {present} GROUP BY ALL"
    connection = duckdb.connect()
    connection.execute("SET enable_progress_bar = false")
    connection.read_parquet(str(path)).create_view("source")
    return lambda: _solve(problem, connection.sql(query).to_arrow_table(), len(numbers) + 1)


def _solve(problem, table, size):
    """From a table of the keys, then the sums, with a row for each group."""
    keys = _keys(problem)
    sums = np.column_stack([column.to_numpy() for column in table.columns[len(keys) :]])
    grams = np.empty((len(table), size, size))
    i, j = np.triu_indices(size)
    grams[:, i, j] = grams[:, j, i] = sums
    labels = [table[key].to_numpy() for key in keys]
    if "by" in problem.options:
        coef = np.linalg.solve(grams[:, :-1, :-1], grams[:, :-1, -1:])[..., 0]
        return {"coef": coef[np.argsort(labels[0])][COMPARED_GROUPS]}
    if not keys:
        return problem.solve(grams[0])

    # Within a group each dummy is a constant, so its sums are multiples of the intercept's.
    dummies = np.hstack([values[:, None] == np.unique(values)[1:] for values in labels]) * 1.0
    across = dummies.T @ grams[:, 0]
    gram = np.block(
        [[grams.sum(axis=0), across.T], [across, dummies.T @ (dummies * grams[:, :1, 0])]]
    )
    order = [*range(size - 1), *range(size, len(gram)), size - 1]  # The response goes last.
    return problem.solve(gram[np.ix_(order, order)])
