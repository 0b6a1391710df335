"""Running a peer in R, which has read the file before the clock starts."""

import atexit
import shutil
import subprocess

from benchmarks.contestants.by_hand import CORES, scratch_folder
from datasets import UnavailableError

# Says when the data is in memory, and then answers each line of input with a fit.
_SERVER = """
arguments <- commandArgs(trailingOnly = TRUE)
if (!all(sapply(c(arguments[1], "nanoparquet"), requireNamespace, quietly = TRUE))) quit()
formula <- as.formula(arguments[2])
rows <- as.data.frame(nanoparquet::read_parquet(arguments[3]))
threads <- as.integer(arguments[4])
invisible(gc())
orders <- file("stdin", "r")
cat("ready", fill = TRUE)
while (length(readLines(orders, 1))) writeLines(paste(sprintf("%.17g", {FIT}), collapse = " "))
"""


def in_r(package, fit, formula, path, *more):
    """A function that runs the R code `fit`, and gives the numbers that it ends with."""
    if not shutil.which("Rscript"):
        raise UnavailableError(f"{package} needs Rscript on the PATH")
    script = scratch_folder() / "fit.R"
    script.write_text(_SERVER.replace("FIT", fit))
    command = ("Rscript", script, package, formula, path, str(CORES), *more)
    r = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    atexit.register(r.kill)
    if not r.stdout.readline():
        if r.wait():
            raise RuntimeError(f"R could not read {path}")
        raise UnavailableError(f"R lacks {package} or nanoparquet")

    def run():
        print(file=r.stdin, flush=True)
        if not (values := [*map(float, r.stdout.readline().split())]):
            raise RuntimeError("R gave no fit")
        return values

    return run
