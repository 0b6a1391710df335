"""Sources with many keys are cut into fewer pieces, which changes no result."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gramfit
from gramfit.passes.gram_pass import GramPass

ROWS = 2_200_000


@pytest.fixture
def pieces(monkeypatch):
    """The positions of the pieces that were summed."""
    positions, start = [], GramPass.start
    monkeypatch.setattr(GramPass, "start", lambda *a: positions.append(a[1]) or start(*a))
    return positions


def saved(rows, form, folder):
    if form == "files":
        for number in range(20):
            pq.write_table(
                rows.slice(number * ROWS // 20, ROWS // 20), folder / f"{number}.parquet"
            )
    elif form == "file":
        pq.write_table(rows, folder / "all.parquet", row_group_size=ROWS // 22)
    return rows if form == "table" else folder


@pytest.mark.parametrize("form", ["table", "file", "files"])
@pytest.mark.parametrize("firms", [300, 300_000])
def test_only_many_unsorted_keys_make_pieces_longer(form, firms, pieces, tmp_path):
    rng = np.random.default_rng(0)
    firm, (x, y) = rng.integers(firms, size=ROWS), rng.normal(size=(2, ROWS))
    source = saved(pa.table({"firm": firm, "x": x, "y": x + y}), form, tmp_path)
    one, three = (gramfit.fit("y ~ x | firm", source, threads=threads) for threads in (1, 3))

    counts = np.bincount(firm).clip(min=1)
    x, y = (z - (np.bincount(firm, z) / counts)[firm] for z in (x, x + y))
    assert one["x"] == three["x"] == pytest.approx(x @ y / (x @ x), rel=1e-12)
    assert one.n + one.singletons == ROWS
    assert max(pieces) < 5 if firms > 300 else max(pieces) > 14


def test_a_poisson_fit_in_long_pieces_solves_its_score_equations():
    rng = np.random.default_rng(0)
    shop, year, x = (
        rng.integers(60_000, size=ROWS),
        rng.integers(20, size=ROWS),
        rng.normal(size=ROWS),
    )
    rows = {"shop": shop, "year": year, "x": x, "y": rng.poisson(np.exp(1 + x / 4 + year / 50))}
    residuals = rows["y"] - gramfit.fit("y ~ x | shop + year", rows, family="poisson").predict(rows)
    scores = [residuals @ x, *np.bincount(year, residuals), *np.bincount(shop, residuals)]
    assert np.abs(scores).max() < 1e-6
