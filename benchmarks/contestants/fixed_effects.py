"""Peers that absorb fixed effects. Each keeps as little of its fit as it can be told to."""

import atexit
import shutil
import subprocess

import pyarrow.parquet as pq

from benchmarks.contestants.by_hand import CORES, scratch_folder
from benchmarks.problem import UnavailableError

# Says when the data is in memory, and then answers each line of input with a fit.
FIXEST_SCRIPT = """
arguments <- commandArgs(trailingOnly = TRUE)
if (!all(sapply(c("fixest", "nanoparquet"), requireNamespace, quietly = TRUE))) quit()
rows <- as.data.frame(nanoparquet::read_parquet(arguments[2]))
invisible(gc())
orders <- file("stdin", "r")
cat("ready", fill = TRUE)
while (length(readLines(orders, 1))) {
    fit <- getExportedValue("fixest", arguments[4])(
        as.formula(arguments[1]), rows, vcov = "iid", lean = TRUE, notes = FALSE,
        nthreads = as.integer(arguments[3])
    )
    writeLines(paste(sprintf("%.17g", c(coef(fit), fixest::se(fit))), collapse = " "))
}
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
    """In R, which has read the file before the clock starts."""
    if not shutil.which("Rscript"):
        raise UnavailableError("fixest needs Rscript on the PATH")
    script = scratch_folder() / "fit.R"
    script.write_text(FIXEST_SCRIPT)
    command = ("Rscript", script, problem.formula, path, str(CORES), _function(problem))
    r = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    atexit.register(r.kill)
    if not r.stdout.readline():
        if r.wait():
            raise RuntimeError(f"R could not read {path}")
        raise UnavailableError("R lacks fixest or nanoparquet")

    def run():
        print(file=r.stdin, flush=True)
        if not (values := [*map(float, r.stdout.readline().split())]):
            raise RuntimeError("R gave no fit")
        return {"coef": values[: len(values) // 2], "se": values[len(values) // 2 :]}

    return run
