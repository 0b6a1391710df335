"""Peers that absorb fixed effects. Each keeps as little of its fit as it can be told to."""

import pyarrow.parquet as pq

from benchmarks.contestants.by_hand import scratch_folder
from benchmarks.contestants.r_peers import in_r

FIXEST_SCRIPT = """
fit <- getExportedValue("fixest", arguments[5])(
    formula, rows, vcov = "iid", lean = TRUE, notes = FALSE, nthreads = threads
)
c(coef(fit), fixest::se(fit))
"""


def _function(problem):
    """What the peers call the function that fits this model."""
    return {None: "feols", "poisson": "fepois"}[problem.options.get("family")]


def _in_pandas(feols, problem, path, **options):
    cluster = problem.options.get("cluster")
    columns = [*problem.numbers(path), *problem.factors]

    def run():
        fit = feols(
            problem.formula,
            pq.read_table(path, columns=columns).to_pandas(split_blocks=True, self_destruct=True),
            vcov={"CRV1": cluster} if cluster else "iid",
            copy_data=False,
            store_data=False,
            lean=True,
            **options,
        )
        return {"coef": fit.coef().to_numpy(), "se": fit.se().to_numpy()}

    return run


def pyfixest(problem, path):
    from pyfixest import feols

    return _in_pandas(feols, problem, path)


def pyfixest_lsmr(problem, path):
    """For badly connected factors, on which its alternating projections take many times as long."""
    from pyfixest import LsmrDemeaner, feols

    return _in_pandas(feols, problem, path, demeaner=LsmrDemeaner())


def fereg(problem, path):
    import fereg

    return _in_pandas(getattr(fereg, _function(problem)), problem, path)


def hdfe_stream(problem, path, preconditioner="jacobi"):
    import hdfe_stream

    stream = getattr(hdfe_stream, f"{_function(problem)}_stream")
    options = {"precond": preconditioner, "save_resid": False, "verbose": False}
    folder = scratch_folder()

    def run():
        fit = stream(problem.formula, str(path), workdir=folder, **options)
        return {"coef": fit.beta, "se": fit.se}

    return run


def hdfe_stream_multigrid(problem, path):
    return hdfe_stream(problem, path, "amg")


def fixest(problem, path):
    fit = in_r("fixest", FIXEST_SCRIPT, problem.formula, path, _function(problem))

    def run():
        values = fit()
        return {"coef": values[: len(values) // 2], "se": values[len(values) // 2 :]}

    return run
