"""gramfit, through its public names alone."""

import gramfit
from benchmarks.contestants import held
from benchmarks.contestants.aggregates import COMPARED_GROUPS
from benchmarks.contestants.by_hand import KEPT_COLUMN, scratch_folder, written_predictions
from benchmarks.contestants.libraries import coefficients
from benchmarks.problem import parquet_files


def _answer(fit):
    return lambda: {"coef": fit.coef, "se": fit.se, "rss": fit.rss, "n": fit.n + fit.dropped}


def fit(problem, source):
    return lambda: _answer(gramfit.fit(problem.formula, source, **problem.options))


def fit_coefficients(problem, path):
    """Leaves the errors out of the answer, for peers that count degrees of freedom otherwise."""
    return lambda: {"coef": gramfit.fit(problem.formula, path, **problem.options).coef}


def fit_with_errors(problem, path, formula=None):
    """Has every standard error worked out on the clock, and answers for the numeric terms."""

    def run():
        fit = gramfit.fit(formula or problem.formula, path)
        places = [fit.names.index(name) for name in problem.inputs]
        return {"coef": fit.coef[places], "se": fit.se[places]}

    return run


def fit_absorbed(problem, path):
    numbers, factors = (" + ".join(names) for names in (problem.inputs, problem.factors))
    return fit_with_errors(problem, path, f"{problem.response} ~ {numbers} | {factors}")


def fit_unfiltered(problem, path):
    def run():
        gramfit.fit(problem.formula, path)

    return run


def fit_in_memory(problem, path):
    if problem.container in ("pandas", "polars"):
        return fit(problem, held.frame(problem, path))
    from gramfit.sklearn import GramRegressor

    x, y = held.inputs_and_response(problem, path)
    return lambda: coefficients(GramRegressor().fit(x, y))


def fit_on_spark(problem, path):
    return fit(problem, held.spark_frame(path))


def fit_many(problem, path):
    def run():
        fits = gramfit.fit_many(problem.formula, path, **problem.options)
        return lambda: {"coef": [fits[group].coef for group in COMPARED_GROUPS]}

    return run


def cross_validate(problem, path):
    def run():
        sums = gramfit.Accumulator(problem.formula, folds=5).update(path)
        return {"coef": sums.cross_validate(penalty=gramfit.Lasso()).fit.coef}

    return run


def predict(problem, path):
    model, output = gramfit.fit(problem.formula, path), scratch_folder() / "predictions.parquet"

    def run():
        model.predict_to(path, output, keep=[KEPT_COLUMN])
        return lambda: written_predictions(output)

    return run


def updates(problem, path, solving=False):
    batches = held.small_batches(path)

    def run():
        sums = gramfit.Accumulator(problem.formula)
        for batch in batches:
            sums.update(batch)
            if solving:
                sums.solve().coef  # noqa: B018
        return _answer(sums.solve())

    return run


def updates_and_solves(problem, path):
    return updates(problem, path, solving=True)


def merge(problem, path):
    batches = held.small_batches(path, held.STATES)
    states = [gramfit.Accumulator(problem.formula).update(batch) for batch in batches]
    return lambda: _answer(gramfit.merge(states).solve())


def add_one_file(problem, path):
    """What a nightly job does: load the state, update it from the whole folder, and save it."""
    before, after = (scratch_folder() / name for name in ("before.state", "after.state"))
    gramfit.Accumulator(problem.formula).update(parquet_files(path)[:-1]).save(before)

    def run():
        gramfit.load(before).update(path).save(after)
        return lambda: _answer(gramfit.load(after).solve())()

    return run
