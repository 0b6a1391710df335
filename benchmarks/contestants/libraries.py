"""Peers that are regression libraries."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.contestants import held
from benchmarks.contestants.by_hand import arrays


def coefficients(model):
    """The answer of a fitted estimator in scikit-learn's style."""
    return {"coef": np.r_[model.intercept_, np.ravel(model.coef_)]}


def _design(problem, rows):
    *terms, response = problem.terms(arrays(rows))
    return np.array(terms).T, response


def _load(problem, path):
    return _design(problem, pq.read_table(path, columns=problem.numbers(path)))


def sklearn_from_file(problem, path):
    from sklearn.linear_model import LinearRegression

    return lambda: coefficients(LinearRegression(copy_X=False).fit(*_load(problem, path)))


def statsmodels_from_file(problem, path):
    """Through arrays, which is several times quicker than its formulas."""
    from statsmodels.regression.linear_model import OLS

    def run():
        x, y = _design(problem, pq.ParquetFile(path).read(problem.numbers(path)))
        fit = OLS(y, np.column_stack([np.ones(len(y)), x])).fit()
        return lambda: {"coef": fit.params, "se": fit.bse}

    return run


def glum_from_file(problem, path):
    """Unpenalised, with the categories kept sparse. It gives no standard errors on the clock.

    At a tolerance of 1e-8 it can take minutes on ten million rows.
    """
    from glum import GeneralizedLinearRegressor
    from threadpoolctl import threadpool_limits

    threadpool_limits(1, "blas")  # Its threads would contend with glum's own.

    def run():
        rows = pq.read_table(path).to_pandas(split_blocks=True, self_destruct=True)
        response = rows.pop(problem.response)
        for factor in problem.factors:
            rows[factor] = rows[factor].astype("category")
        model = GeneralizedLinearRegressor(
            family=problem.options["family"], alpha=0, gradient_tol=1e-6, drop_first=True
        )
        return coefficients(model.fit(rows, response))

    return run


def sklearn_in_memory(problem, path):
    from sklearn.linear_model import LinearRegression

    x, y = held.inputs_and_response(problem, path)
    return lambda: coefficients(LinearRegression().fit(x, y))


def sklearn_lasso(problem, path):
    from sklearn.linear_model import LassoCV

    return lambda: coefficients(LassoCV(cv=5, precompute=True).fit(*_load(problem, path)))


def _onedal_stream(pairs):
    from sklearnex.linear_model import IncrementalLinearRegression

    model = IncrementalLinearRegression()
    for x, y in pairs:
        model.partial_fit(x, y, check_input=False)
    return coefficients(model)


def onedal_from_file(problem, path):
    def run():
        reader = pq.ParquetFile(path, memory_map=True, pre_buffer=False)
        return _onedal_stream(_design(problem, batch) for batch in reader.iter_batches())

    return run


def onedal_updates(problem, path):
    pairs = [_design(problem, batch) for batch in held.small_batches(path)]
    return lambda: _onedal_stream(pairs)


def onedal_in_memory(problem, path):
    from sklearnex.linear_model import LinearRegression

    x, y = held.inputs_and_response(problem, path)
    return lambda: coefficients(LinearRegression().fit(x, y))


def mllib(problem, path):
    from pyspark.ml.feature import VectorAssembler
    from pyspark.ml.regression import LinearRegression

    rows = held.spark_frame(path)
    assembler = VectorAssembler(inputCols=problem.numbers(path)[:-1], outputCol="features")
    regression = LinearRegression(labelCol=problem.response, solver="normal")

    def run():
        model = regression.fit(assembler.transform(rows))
        return {"coef": np.r_[model.intercept, model.coefficients.toArray()]}

    return run


def lstsq_of_the_states(problem, path):
    """One fit of all the rows that the merged states saw."""
    rows = pa.Table.from_batches(held.small_batches(path, held.STATES))
    x, y = _design(problem, rows)
    return lambda: {"coef": np.linalg.lstsq(np.column_stack([np.ones(len(y)), x]), y)[0]}
