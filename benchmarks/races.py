"""The table of races."""

from dataclasses import dataclass, replace
from pathlib import Path

import datasets
from benchmarks import bases
from benchmarks.contestants import commands, held, ours, periods, smoothing
from benchmarks.peers import PEERS, Peer
from benchmarks.problem import Prepare, Problem
from benchmarks.targets import (
    OURS,
    Target,
    correct_digits,
    faster,
    megabytes,
    memory_share,
    seconds,
    seconds_beyond,
    serial_share,
    within,
)


@dataclass(frozen=True)
class Race:
    group: str
    problem: Problem
    targets: tuple[Target, ...]
    also: tuple[str, ...] = ()  # Peers that no target names.
    ours: Prepare = ours.fit
    cold: bool = False  # gramfit runs once, with no warm-up.
    operations: int = 1  # In one run.
    agreement: float = 6  # The digits that answers must share.

    @property
    def contestants(self) -> dict[str, Peer]:
        names = [*(target.peer for target in self.targets if target.peer), *self.also]
        return {OURS: Peer(self.ours, slow=self.cold)} | {name: PEERS[name] for name in names}

    def path(self, folder: Path, scale: float) -> Path:
        if self.problem.workload == FLIGHTS.workload:
            return datasets.reference_data(FLIGHTS.workload)
        return datasets.ensure(self.problem.workload, folder, scale)


TALL, WIDE, SMALL = Problem("tall"), Problem("wide"), Problem("tall_frame")
FLIGHTS = Problem(
    "real/nycflights13_flights.parquet",
    "arr_delay ~ dep_delay + distance",
    ("dep_delay", "distance"),
)
SURFACE = Problem("surface", "v ~ x + y + I(x**2) + I(y**2)", ("x", "y"), bases.quadratic)
SIGNAL = Problem("signal", "y ~ fourier(t, 32, period=1)", ("t",), bases.sawtooth)
METER = Problem(
    "meter",
    'load ~ time + fourier(time, 6, period="1d") + fourier(time, 4, period="365.25d")',
    ("time",),
    bases.trend_and_cycles,
    same_basis=False,
)
POLYNOMIAL_2D = Problem("surface", "v ~ poly(x, y, 8)", ("x", "y"), bases.polynomial_2d, False)
FOURIER_2D = replace(
    POLYNOMIAL_2D, formula="v ~ fourier(x, y, 6, period=1000)", basis=bases.fourier_2d
)
SPLINE = Problem(
    "signal",
    f"y ~ bs(t, knots={list(bases.SPLINE_KNOTS)}, domain=[0, 1000])",
    ("t",),
    bases.spline,
    same_basis=False,
)
FARES = Problem(
    "trips", "fare ~ distance + minutes + passengers", ("distance", "minutes", "passengers")
)
TRIPS = replace(FARES, formula=FARES.formula + " + payment + C(zone)", factors=("payment", "zone"))
TAXI_NUMBERS = (
    "trip_distance",
    "passenger_count",
    "fare_amount",
    "tolls_amount",
    "congestion_surcharge",
)
TAXI = Problem("taxi", "tip_amount ~ " + " + ".join(TAXI_NUMBERS), TAXI_NUMBERS)
TAXI_ZONES = replace(
    TAXI,
    formula=TAXI.formula + " + C(payment_type) + C(PULocationID)",
    factors=("payment_type", "PULocationID"),
)
BY_DRIVER = replace(FARES, factors=("driver",), options={"by": "driver"})
CLUSTERED = replace(BY_DRIVER, options={"cluster": "driver"})
PANEL = Problem("panel", "y ~ a + b + c | firm + year", ("a", "b", "c"), factors=("firm", "year"))
WORKERS = Problem(
    "workers", "y ~ a + b | worker + firm + year", ("a", "b"), factors=("worker", "firm", "year")
)
TWO_FACTORS = replace(
    FLIGHTS, formula=FLIGHTS.formula + " | tailnum + flight", factors=("tailnum", "flight")
)
TEN = tuple(f"x{j}" for j in range(10))
CLICKS = Problem(
    "clicks",
    f"y ~ {' + '.join(TEN)} + C(site)",
    TEN,
    factors=("site",),
    options={"family": "binomial"},
)
VISITS = replace(
    PANEL,
    workload="visits",
    formula="y ~ a + b + c | shop + year",
    factors=("shop", "year"),
    options={"family": "poisson"},
)
LARGE_CATEGORY = replace(
    FLIGHTS, formula="arr_delay ~ distance + tailnum", inputs=("distance",), factors=("tailnum",)
)
LAKE = Problem(
    "tall_lake", "y ~ " + " + ".join(f"x{j}" for j in range(10)), options={"where": "part == 7"}
)
UNTUNED = (
    *(f"k{k}" for k in (1, 3, 30, 250, 2000)),
    *("int8", "by_polars", "by_duckdb", "tiny_groups", "sorted", "half_null"),
)

RACES = {
    "tall": Race(
        "dense",
        TALL,
        (faster("polars", 2.2), within("decode", 1.35), megabytes(400)),
        also=("numpy-tuned", "numpy-plain", "duckdb", "onedal-stream", "sklearn-file"),
    ),
    "wide": Race(
        "dense",
        WIDE,
        (faster("numpy-plain", 2), faster("numpy-tuned")),
        ("decode", "onedal-stream"),
    ),
    "vwide": Race(
        "dense", Problem("vwide"), (faster("numpy-plain", 1.8),), ("decode", "numpy-tuned")
    ),
    "surface": Race(
        "dense", SURFACE, (within("decode", 1.5), correct_digits(14)), ("numpy-tuned", "polars")
    ),
    **{
        f"tall-{variant.replace('_', '-')}": Race(
            "variants", Problem(f"tall_{variant}"), (faster("numpy-tuned"),), ("decode",)
        )
        for variant in ("float32", "int32", "nulls", "one_group", "files")
    },
    "flights": Race("commands", FLIGHTS, (faster("statsmodels", 1.3),), ours=commands.gramfit_fit),
    "help": Race("commands", SMALL, (seconds(0.15),), ours=commands.gramfit_help),
    "compile": Race("commands", SMALL, (seconds(15),), ours=commands.gramfit_first_fit, cold=True),
    "update": Race(
        "states",
        SMALL,
        (faster("onedal-update", 10), seconds(80e-6)),
        ours=ours.updates,
        operations=held.UPDATES,
    ),
    "update-solve": Race(
        "states",
        SMALL,
        (faster("onedal-update", 2), seconds(250e-6)),
        ours=ours.updates_and_solves,
        operations=held.UPDATES,
    ),
    "merge": Race("states", SMALL, (seconds(1),), ("numpy-lstsq",), ours.merge),
    "ledger": Race(
        "states",
        Problem("crumbs"),
        (seconds_beyond("listing", 1),),
        ("numpy-once",),
        ours.add_one_file,
    ),
    "spark": Race("engines", TALL, (faster("mllib", 2),), ours=ours.fit_on_spark),
    "trips": Race("bases", TRIPS, (faster("polars", 2.2), faster("duckdb", 2)), ("decode",)),
    "taxi": Race("dense", TAXI, (faster("polars", 1.5),), ("decode", "duckdb", "numpy-tuned")),
    "taxi-zones": Race("bases", TAXI_ZONES, (faster("polars", 1.5),), ("decode", "duckdb")),
    "signal": Race("bases", SIGNAL, (faster("finufft", 2), faster("numpy-tuned", 8))),
    "meter": Race("bases", METER, (faster("numpy-tuned", 3),), ("decode",)),
    "poly-2d": Race("bases", POLYNOMIAL_2D, (faster("numpy-tuned", 3),)),
    "fourier-2d": Race("bases", FOURIER_2D, (faster("numpy-tuned", 3),)),
    "spline": Race("bases", SPLINE, (faster("numpy-tuned", 3),)),
    "star": Race(
        "periods",
        Problem("star", "y ~ 1"),
        (faster("nifty-ls", 6), megabytes(400)),
        ours=periods.search,
        agreement=3,  # The peer does not refine its peak.
    ),
    "long-series": Race(
        "periods",
        Problem("one_cycle", "y ~ fourier(t, 700, period=1)"),
        (within("finufft-toeplitz", 1.5),),
        ours=periods.series,
    ),
    "sorted-series": Race(
        "periods",
        Problem("one_cycle", "y ~ fourier(t, 150, period=1)"),
        (within("shuffled", 1.3),),
        ours=periods.sorted_series,
    ),
    "by-driver": Race("inference", BY_DRIVER, (faster("duckdb", 2),), ("polars",), ours.fit_many),
    "clustered": Race("inference", CLUSTERED, (faster("pyfixest", 30),)),
    # The peers iterate to a tolerance. Memory is set against that of the fastest.
    "panel": Race(
        "effects",
        PANEL,
        (
            *(faster(peer, 6) for peer in ("fereg", "fixest", "hdfe-stream")),
            memory_share("fereg", 0.25),
            serial_share(0.1),
            faster("pyfixest", 10),
            memory_share("pyfixest", 0.25),
        ),
        agreement=5,
    ),
    **{
        workload: Race(
            "effects",
            replace(WORKERS, workload=workload),
            (*(faster(peer, 3) for peer in ("fereg", "fixest", hdfe)), memory_share("fereg", 0.5)),
            ours=ours.fit_coefficients,
            agreement=5,
        )
        for workload, hdfe in (("workers", "hdfe-stream"), ("ring", "hdfe-stream-amg"))
    },
    "two-factors": Race(
        "effects",
        TWO_FACTORS,
        (faster("pyfixest-lsmr", 2),),
        ours=ours.fit_with_errors,
        agreement=5,
    ),
    "large-category": Race(
        "effects", LARGE_CATEGORY, (within("absorbed", 30),), ours=ours.fit_with_errors
    ),
    "clicks": Race("generalised", CLICKS, (faster("glum", 8), megabytes(400)), agreement=4),
    "visits": Race(
        "generalised",
        VISITS,
        (
            *(faster(peer, 3) for peer in ("fereg", "fixest", "hdfe-stream")),
            memory_share("fereg", 0.25),
        ),
        ours=ours.fit_coefficients,
        agreement=5,
    ),
    # The peers' knots or strengths differ a little, and bam rounds each variable to a grid.
    "curves": Race(
        "smoothing",
        Problem("curves", "y ~ " + " + ".join(f"s({x}, k=30)" for x in "abcd"), tuple("abcd")),
        (faster("bam", 30), megabytes(400)),
        ours=smoothing.ours,
        agreement=2,
    ),
    "terrain": Race(
        "smoothing",
        Problem("terrain", "y ~ te(x, z, k=60)", ("x", "z")),
        (
            within("scipy-sparse", 3),
            Target("error in the hole over the relief", 0.1, False, lambda a: a.answer["hole"]),
        ),
        ours=smoothing.ours,
        agreement=1,
    ),
    # The two deal the rows into different folds, so they may choose neighbouring penalties.
    "lasso": Race(
        "inference", WIDE, (faster("sklearn-lasso", 10),), ours=ours.cross_validate, agreement=1
    ),
    "predict": Race("inference", TALL, (within("read-write", 1.5),), ours=ours.predict),
    "csv": Race("sources", Problem("tall_csv"), (within("csv-parse", 1.2),)),
    # One partition in twenty should cost about a twentieth.
    "lake": Race("sources", LAKE, (faster("whole-lake", 15),), ("numpy-partition",)),
    **{
        f"{name}-{k}": Race(
            "memory",
            Problem(workload, container=container),
            (faster("sklearn", 10), faster("onedal", 2.5 if container == "C" else 2)),
            ours=ours.fit_in_memory,
        )
        for k, workload in ((10, "tall_frame"), (100, "wide_frame"))
        for name, container in (
            ("pandas", "pandas"),
            ("polars", "polars"),
            ("numpy-c", "C"),
            ("numpy-f", "F"),
        )
    },
    **{
        workload.replace("_", "-"): Race(
            "width", Problem(workload), (faster("numpy-tuned"),), ("decode",)
        )
        for workload in UNTUNED
    },
    "k1100": Race("width", Problem("k1100"), (faster("numpy-tuned", 1.1),), ("decode",)),
    "k61-small-groups": Race(
        "width", Problem("k61_small_groups"), (faster("numpy-tuned", 1.2),), ("decode",)
    ),
    "collinear": Race(
        "width", Problem("collinear"), (within("numpy-tuned", 2),), ("decode",), agreement=3
    ),
    **{
        f"rows-{size}": Race("width", Problem(f"rows_{size}"), (faster("statsmodels-ols"),))
        for size in ("100", "100k")
    },
    "tall-tenfold": Race("large", Problem("tall_tenfold"), (megabytes(400),), ("numpy-once",)),
    "clicks-tenfold": Race("large", replace(CLICKS, workload="clicks_tenfold"), (megabytes(400),)),
}

SPAWNING = {"commands", "engines"}  # Groups whose work is done by further processes, unwatched.
ON_REQUEST = {"large"}  # Groups that run only when named: this one writes 27 GB.
