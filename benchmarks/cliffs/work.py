"""The work that a case needs, counted from the textbook method and never from gramfit's times.

Sums by level never expand to dummies, the largest factor is eliminated before the solve, and a
series is summed by its recurrences. What must be exact is counted in double-double.
"""

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from benchmarks.cliffs.machine import Prices

EXACT = 20  # The operations of a multiplication and an addition in double-double.
CACHED_ENTRIES = 2**17  # A megabyte.
NEWTON_STEPS = 6
GRADIENT_STEPS = 20  # Of conjugate gradients, for factors that are well connected.
DESCENT_SWEEPS = 50
REML_STEPS = 30
SPREADING_WIDTH = 12  # The cells that a non-uniform Fourier transform adds each value to.
# Python's share, in calls: of any fit, of each pass, of each term, and of each batch or file.
FIT_CALLS, PASS_CALLS, TERM_CALLS, BATCH_CALLS = 2000, 500, 50, 50


class Term(NamedTuple):
    text: str
    columns: tuple[str, ...]
    dense: int = 0  # Columns that are nonzero in every row.
    series: int = 0  # The same, but their products with each other are again such a series.
    sparse: int = 0  # Columns of which few are nonzero in a row,
    nonzero: int = 0  # and how many.
    functions: int = 0  # Sines or logarithms for each row.
    looks_ahead: int = 0  # Passes that find a range or knots.
    smooth: bool = False


@dataclass
class Shape:
    """What the work depends on. Each label is given by its number of levels."""

    rows: int
    terms: list[Term]
    batches: int = 1
    responses: int = 1
    absorbed: list[int] = field(default_factory=list)
    slopes: int = 0  # The levels of the fixed effect that has a slope too.
    clusters: list[int] = field(default_factory=list)  # Or periods.
    groups: int = 1
    lags: int = 0
    se: str | None = None
    family: str | None = None
    penalised: bool = False
    streaming: bool = False

    def total(self, name: str) -> int:
        return sum(getattr(term, name) for term in self.terms)

    @property
    def dense(self) -> int:
        return 1 + self.total("dense") + self.responses

    @property
    def nonzero(self) -> int:
        return self.dense + self.total("series") + self.total("nonzero")

    @property
    def size(self) -> int:
        return self.dense + self.total("series") + self.total("sparse")


def seconds(work: Counter[str], prices: Prices, reading: float) -> float:
    """`reading` is the time to decode the source and to number its labels."""
    priced = prices._asdict() | {"reading": reading}
    return sum(count * priced[name] for name, count in work.items())


def times(count: float, work: Counter[str]) -> Counter[str]:
    return Counter({name: count * amount for name, amount in work.items()})


def _by_key(visits: float, entries: float, keys: float) -> Counter[str]:
    """Adding to, or reading, a run of entries for each visit of a table."""
    misses = visits * math.ceil(entries / 8) * (keys * entries > CACHED_ENTRIES)
    return Counter(scatter=visits * (1 + entries / 2), miss=misses, value=2 * keys * entries)


def calls_of_pass(shape: Shape) -> int:
    return PASS_CALLS + shape.batches * (BATCH_CALLS + 2 * len(shape.terms) + shape.total("dense"))


def _evaluation(shape: Shape) -> Counter[str]:
    """One reading of the rows, and the model's columns on them."""
    per_row = Counter(
        value=shape.dense + 2 * shape.total("nonzero"), function=shape.total("functions")
    )
    per_row["product"] = EXACT * shape.total("series")
    return times(shape.rows, per_row) + Counter(reading=1, call=calls_of_pass(shape))


def summing(shape: Shape) -> Counter[str]:
    rows, dense, groups = shape.rows, shape.dense, shape.groups
    series = [term.series for term in shape.terms if term.series]
    crossed = sum(series) * (dense + 2) + (math.prod(series) if series[1:] else 0)
    work = _evaluation(shape)
    if groups > 1:
        work += _by_key(rows, dense**2 / 2 + crossed, groups)
    else:
        work["product"] += rows * (dense**2 / 2 + EXACT * crossed)
    if shape.slopes:  # Its products with the other columns and effects, and their elimination.
        work += _by_key(rows, shape.nonzero + len(shape.absorbed), groups * shape.slopes)
        work["product"] += EXACT * groups * shape.slopes * shape.size**2 / 2
    if shape.streaming and shape.clusters:  # With no second pass, a cluster needs all its products.
        keys = min(rows, groups * math.prod(shape.clusters))
        work += _by_key(rows, shape.nonzero**2 / 2, keys)
    keyed = [(term.sparse, term.nonzero) for term in shape.terms if term.sparse]
    keyed += [(levels, 1) for levels in shape.absorbed]
    for index, (levels, nonzero) in enumerate(keyed):
        work += _by_key(rows, nonzero * (dense + sum(series)), min(rows, groups * levels))
        for others, their_nonzero in keyed[:index]:
            pairs = min(rows, groups * levels * others)
            work += _by_key(rows, nonzero * their_nonzero, pairs) + _by_key(rows, 1, pairs)
    return work


def solving(shape: Shape) -> Counter[str]:
    size, smooth = shape.size, any(term.smooth for term in shape.terms)
    factors = [term.sparse for term in shape.terms if term.nonzero == 1 and not shape.penalised]
    largest = max(shape.absorbed or factors or [0])
    kept = size if shape.absorbed else size - largest
    exact = kept - sum(term.sparse for term in shape.terms if term.smooth)
    work = Counter(value=10 * size * kept, product=EXACT * (exact**3 / 3 + largest * kept**2 / 2))
    if smooth:
        work += times(REML_STEPS, Counter(product=kept**3 / 2, call=200, value=5 * kept**2))
    if shape.penalised:
        work["value"] += DESCENT_SWEEPS * size**2
    if shape.absorbed[1:]:
        pairs = min(shape.rows / shape.groups, math.prod(shape.absorbed))
        steps = min(GRADIENT_STEPS, sum(shape.absorbed) - largest)
        work += times(2 * steps, _by_key(pairs, size, sum(shape.absorbed)))
    python = FIT_CALLS + TERM_CALLS * (len(shape.terms) + shape.total("dense")) + 10 * size
    return times(shape.groups, work + Counter(call=1)) + Counter(call=python)


def predicting(shape: Shape, variances: bool = False) -> Counter[str]:
    work = _evaluation(shape) + Counter(value=shape.rows * (shape.nonzero + 5))
    for levels in (*shape.absorbed, *(term.sparse for term in shape.terms if term.sparse)):
        work += _by_key(shape.rows, 1, levels)
    if shape.groups > 1:
        work += _by_key(shape.rows, shape.nonzero, shape.groups)
    work["function"] += shape.rows * bool(shape.family)
    if variances:  # A quadratic form in each row's nonzero columns.
        sparse = shape.total("nonzero") + len(shape.absorbed)
        work["product"] += shape.rows * shape.nonzero**2 + shape.size**3 / 3
        work += _by_key(shape.rows * sparse, shape.nonzero, shape.size + sum(shape.absorbed))
    return work + Counter(call=FIT_CALLS + 10 * shape.size)


def errors(shape: Shape) -> Counter[str]:
    """Beyond the classical ones. Each needs the residuals, so a further pass."""
    if shape.streaming or not (shape.se or shape.clusters):
        return Counter()
    size = shape.size
    work = predicting(shape, variances=shape.se == "HC3")
    responses, one = shape.responses, replace(shape, responses=1)
    if responses > 1:  # Each has residuals and a meat of its own, but they share the reading.
        return work + times(responses, errors(one) - predicting(one, variances=shape.se == "HC3"))
    work["product"] += shape.groups * 2 * size**3
    for levels in shape.absorbed:  # The regressors less their effects.
        work += _by_key(shape.rows, size, levels)
    if not shape.clusters:
        return work + summing(shape) - _evaluation(shape)
    crossing = [math.prod(shape.clusters)] if shape.clusters[1:] else []
    for clusters in (*shape.clusters, *crossing):
        clusters = min(shape.rows, clusters * shape.groups)
        width = min(size, shape.nonzero * shape.rows / clusters)  # A score's nonzero entries.
        work += _by_key(shape.rows, shape.nonzero, clusters) + _by_key(shape.rows, 1, clusters)
        work += Counter(product=clusters * width**2, value=clusters * width * (1 + shape.lags))
    return work


def fitting(shape: Shape) -> Counter[str]:
    work = summing(shape) + solving(shape)
    if shape.family:
        step = work + predicting(shape) - _evaluation(shape) + Counter(function=2 * shape.rows)
        work += times(NEWTON_STEPS, step)
    ahead = max((term.looks_ahead for term in shape.terms), default=0)
    work += times(ahead, Counter(reading=1, scatter=shape.rows, call=PASS_CALLS))
    return work + errors(shape)


def reporting(shape: Shape) -> Counter[str]:
    """A test solves again at most, and a table has a few numbers for each coefficient."""
    lines = shape.groups * shape.size + sum(shape.absorbed)
    return solving(shape) + Counter(
        product=EXACT * shape.size**3 / 3, write=8 * lines, function=20 * lines
    )


def searching(shape: Shape, cycles: int, harmonics: int) -> Counter[str]:
    """A period search: the fit, a transform of each column, and a solve at each frequency."""
    size, cells, frequencies = shape.size, 10 * harmonics * cycles, 5 * harmonics * cycles
    work = fitting(shape) + predicting(shape) + _by_key(shape.rows * size, SPREADING_WIDTH, cells)
    work["product"] += shape.rows * SPREADING_WIDTH * EXACT
    work["value"] += size * cells * math.log2(cells) + frequencies * (2 * harmonics) ** 2 * (
        size + harmonics
    )
    return work


def saving(shape: Shape, sums: bool) -> Counter[str]:
    """Writing and reading back a state's sums, or a fit's coefficients and covariance."""
    labels = sum(shape.absorbed) + shape.groups + sum(shape.clusters) * sums
    entries = shape.groups * shape.size**2 + sum(shape.absorbed) * shape.size
    if sums:
        entries += sum(shape.clusters) * shape.groups * shape.size * shape.nonzero / 2
        entries += min(shape.rows, math.prod(shape.absorbed)) * len(shape.absorbed[1:])
    return Counter(write=2 * entries + 4 * labels, call=2 * FIT_CALLS + 10 * shape.size)
