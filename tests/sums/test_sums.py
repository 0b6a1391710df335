"""The sums that a pass makes, against exact sums of the stored values."""

from decimal import Decimal
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest
from flint import arb, ctx, fmpq

import gramfit
from gramfit.design import Options
from gramfit.passes.binding import Specification, bind
from gramfit.passes.gram_pass import GramPass
from gramfit.passes.model import Model
from gramfit.passes.reading.reader import Reader
from gramfit.sources import Batch, open_source
from tests.exact import Product, exact_gram


def sums_of(formula, *batches, **options):
    design = bind(Specification(formula, Options(**options)), open_source(batches[0]))[0].design
    chosen = (Batch(batch.select(list(design.columns)), "test", 0) for batch in batches)
    return GramPass(Reader(Model(design))).reduce(chosen, 0)


def centred_columns(sums, variables):
    """Each summed monomial about the sums' centres, exactly."""
    about = zip(variables, sums.centres[1:], strict=False)
    centred = [[Fraction(value) - Fraction(c) for value in column.tolist()] for column, c in about]
    one = np.ones(len(variables[0]), int)
    monomials = sums.design.layout.monomials
    return [Product([one, *(centred[v] for v, p in m for _ in range(p))]) for m in monomials]


def worst_error(words, entry, exact):
    """Of the entries that a table holds, relative to the columns' norms."""
    return max(
        abs(Fraction(words[0, e]) + Fraction(words[1, e]) - exact[i][j])
        / np.sqrt(float(exact[i][i] * exact[j][j]))
        for (i, j), e in np.ndenumerate(entry)
        if e >= 0
    )


@pytest.mark.parametrize("rows", [3, 15, 16, 17, 255, 256, 257, 513, 1100])
@pytest.mark.parametrize("weights", [None, "w"])
def test_the_exact_kernel_keeps_twenty_eight_digits_at_any_length(rows, weights):
    rng = np.random.default_rng(rows)
    a, b, y = rng.lognormal(size=rows), rng.normal(size=rows) + 1e6, rng.normal(size=rows)
    w = rng.lognormal(0, 5, rows)
    batch = pa.record_batch({"a": a, "b": b, "y": y, "w": w})
    sums = sums_of("y ~ poly(a, b, 3)", batch, weights=weights)
    exact = exact_gram(centred_columns(sums, [a, b, y]), w if weights else None)
    assert worst_error(sums.tables[()].sums[0], sums.design.layout.tables[()].entry, exact) < 1e-28


@pytest.mark.parametrize(("rows", "levels"), [(300, 5), (9_000, 3), (9_000, 4_000)])
@pytest.mark.parametrize("in_order", [False, True])
def test_sums_by_key_are_exact_too(rows, levels, in_order):
    rng = np.random.default_rng(levels)
    g = rng.integers(0, levels, rows)
    g = np.sort(g) if in_order else g
    a, b, c, y = rng.choice([0.1, 0.7, 1e-3], size=(4, rows)) + np.c_[[0, 1e3, 0, 5]]
    batch = pa.record_batch({"a": a, "b": b, "c": c, "y": y, "g": g})
    sums = sums_of("y ~ a + b + c", batch, by="g")
    table, entry = sums.tables[(0,)], sums.design.layout.tables[(0,)].entry
    for row, level in list(enumerate(sums.levels[0].values()))[:3]:
        exact = exact_gram(centred_columns(sums, [x[g == level] for x in (a, b, c, y)]))
        assert table.counts[row] == (g == level).sum()
        assert worst_error(table.sums[row], entry, exact) < 5e-29
    exact = exact_gram(centred_columns(sums, [a, b, c, y]))
    assert worst_error(sums.tables[()].sums[0], sums.design.layout.tables[()].entry, exact) < 5e-29


def test_a_cosine_and_a_sine_are_within_a_rounding_or_so_at_any_time():
    times = np.random.default_rng(0).uniform(-1, 1, 60) * np.geomspace(1e-3, 1e15, 60)
    for t in times:
        acc = gramfit.Accumulator("y ~ 0 + fourier(t, 3, period=7)")
        found = acc.update({"t": [t], "y": [1.0]}).rhs()
        with ctx.workprec(200):
            angle = 2 * arb(fmpq(*t.as_integer_ratio())) / 7
            true = [float(f(j * angle)) for j in (1, 2, 3) for f in (arb.cos_pi, arb.sin_pi)]
        assert found == pytest.approx(true, abs=1.7e-16, rel=0)


SECONDS = [-86_400, 0, 172_800, 1_699_920_000]
TYPES = {
    **{
        str(kind): (pa.array([info.min, 0, 1, info.max], kind), [info.min, 0, 1, info.max])
        for name in ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
        for kind, info in [(pa.type_for_alias(name), np.iinfo(name))]
    },
    "near 2**51": (pa.array([2**51 - 1, 2**51, -(2**51), -(2**51) - 1]),) * 2,
    **{
        f"float{b}": (pa.array(np.array([-1.5, 0, 0.25, 2e3], f"f{b // 8}")),) * 2 for b in (16, 32)
    },
    "decimal": (pa.array(map(Decimal, ["0.35", "-1.10", "0", "7.77"])), [0.35, -1.1, 0, 7.77]),
    "boolean": (pa.array([True, False, True, True]), [1, 0, 1, 1]),
    "date32": (pa.array([s // 86_400 for s in SECONDS], pa.date32()), SECONDS),
    "date64": (pa.array([s * 1000 for s in SECONDS], pa.date64()), SECONDS),
    "time32": (pa.array([0, 500, 1250, 86_399_000], pa.time32("ms")), [0, 0.5, 1.25, 86_399]),
    "time64": (
        pa.array([0, 5, 15, 25], pa.time64("us")),
        [Fraction(n, 10**6) for n in (0, 5, 15, 25)],
    ),
    **{
        f"{kind.__name__}[{unit}]": (pa.array([s * ticks for s in SECONDS], kind(unit)), SECONDS)
        for kind in (pa.timestamp, pa.duration)
        for unit, ticks in {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}.items()
    },
}


@pytest.mark.parametrize("name", TYPES)
@pytest.mark.parametrize("with_nulls", [False, True])
def test_every_stored_type_gives_the_sums_of_its_values(name, with_nulls):
    array, values = TYPES[name]
    values = values.to_pylist() if isinstance(values, pa.Array) else values
    between = [pa.nulls(3, array.type)] * with_nulls
    column = pa.concat_arrays([array, array, *between, array]).slice(4)  # At an offset.
    acc = gramfit.Accumulator("x ~ y").update(pa.table({"x": column, "y": np.ones(len(column))}))
    assert acc.rhs()[0] == float(2 * sum(map(Fraction, values)))
    assert (acc.n, acc.dropped) == (8, 3 * with_nulls)
