"""Time each feature on 100, 100,000 and 20 million trips, beside decoding and statsmodels.

usage: python -m benchmarks.features DATA_FOLDER [FEATURE ...]
"""

import sys
import time
import warnings
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq
import statsmodels.formula.api as smf

import datasets
import gramfit
from benchmarks.contestants.by_hand import map_row_groups
from gramfit.formula import columns_of, parse_formula

PLAIN = "fare ~ distance + minutes"
SPLINE = "fare ~ bs(distance, df=8) + minutes"
# The formula, gramfit's options, and statsmodels' formula where it differs or None if it has none.
FEATURES = {
    "plain": (PLAIN, {}, PLAIN),
    "filter": (PLAIN, {"where": "passengers > 2"}, PLAIN),
    "transform": (f := "fare ~ log(distance) + minutes", {}, f.replace("log", "np.log")),
    "powers": ("fare ~ poly(distance, minutes, 3)", {}, None),
    "chebyshev": ("fare ~ chebyshev(minutes, 8)", {}, None),
    "categories": (f := f"{PLAIN} + payment * C(passengers)", {}, f),
    "spline, knots found": (SPLINE, {}, SPLINE),
    "weights": (PLAIN, {"weights": "minutes"}, PLAIN),
    "HC1": (PLAIN, {"se": "HC1"}, PLAIN),
    "HC3": (PLAIN, {"se": "HC3"}, PLAIN),
    "clusters": (PLAIN, {"cluster": "zone"}, PLAIN),
    "two-way clusters": (PLAIN, {"cluster": ["zone", "driver"]}, None),
    "fixed effects": (f"{PLAIN} | zone + payment", {}, None),
    "lasso": (PLAIN, {"penalty": gramfit.Lasso(0.01)}, None),
    "spline, category, weights, clusters": (
        f := f"{SPLINE} + payment",
        {"weights": "minutes", "cluster": "zone"},
        f,
    ),
}


def best(run, repeats):
    times = []
    while len(times) < repeats and sum(times) < 2:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times)


def by_gramfit(formula, path, options):
    return gramfit.fit(formula, path, **options).se


def by_statsmodels(formula, path, options):
    import numpy as np  # noqa: F401 (Its formulas look names up here.)

    rows = pq.ParquetFile(path).read().to_pandas()
    rows = rows.query(options["where"]) if "where" in options else rows
    model = smf.wls(formula, rows, weights=rows[options["weights"]] if "weights" in options else 1)
    if "cluster" in options:
        return model.fit(cov_type="cluster", cov_kwds={"groups": rows[options["cluster"]]}).bse
    return model.fit(cov_type=options.get("se", "nonrobust")).bse


def decode(formula, path, options):
    parsed, names = parse_formula(formula), pq.read_schema(path).names
    used = columns_of(*parsed.responses, *sum(parsed.terms + parsed.absorbed, ()))
    columns = [name for name in names if name in used or name in str(options.values())]
    return sum(map_row_groups(lambda batches: sum(map(len, batches)), path, columns))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    folder, names = Path(sys.argv[1]), sys.argv[2:] or FEATURES
    *small, large = (datasets.ensure(f"trips{size}", folder) for size in ("_100", "_100k", ""))
    print("| Feature | 100 rows | statsmodels | 100,000 | statsmodels | 20 million | Decoding |")
    print("| --- |" + " --: |" * 6)
    for name in names:
        formula, options, theirs = FEATURES[name]
        cells = []
        by_gramfit(formula, small[1], options)  # Compiles.
        for path in small:
            cells.append(best(partial(by_gramfit, formula, path, options), 8))
            cells.append(theirs and best(partial(by_statsmodels, theirs, path, options), 3))
        cells += [best(partial(run, formula, large, options), 2) for run in (by_gramfit, decode)]
        shown = ("" if cell is None else f"{cell * 1e3:,.{int(cell < 0.1)}f}" for cell in cells)
        print(f"| {name} | {' | '.join(shown)} |", flush=True)
