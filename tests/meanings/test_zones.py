"""A time is read on one clock, whatever zone stores it. Expected hours come from pandas."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gramfit
from gramfit.errors import DataError, StateError

NEW_YORK = "America/New_York"


def noon_peak(zone=NEW_YORK, start="2024-03-05"):
    """Ten days over a change of the clocks, with 100 at local noon and 0 otherwise."""
    t = pd.date_range(start, periods=240, freq="h", tz=zone)
    return pd.DataFrame({"t": t, "y": 100.0 * (t.hour == 12)})


def stored_in(rows, zone):
    return rows.assign(t=rows.t.dt.tz_convert(zone))


@pytest.mark.parametrize("zone", ["UTC", "Europe/Paris", "+05:30"])
def test_an_instant_is_predicted_alike_from_any_zone(zone):
    rows = noon_peak()
    fit = gramfit.fit("y ~ hour(t)", rows)
    assert fit.predict(stored_in(rows, zone)) == pytest.approx(rows.y, abs=1e-9)


def test_an_instant_is_predicted_alike_from_text_and_from_a_saved_state(tmp_path):
    rows = noon_peak()
    rows.to_csv(tmp_path / "rows.csv", index=False)
    gramfit.fit("y ~ hour(t)", rows, save=tmp_path / "state")
    fit = gramfit.load(tmp_path / "state").solve()
    assert fit.predict(tmp_path / "rows.csv") == pytest.approx(rows.y, abs=1e-9)


def test_rows_stored_in_utc_join_a_local_model(tmp_path):
    rows = noon_peak()
    rows.to_parquet(tmp_path / "a.parquet")
    stored_in(rows, "UTC").to_parquet(tmp_path / "b.parquet")
    updated = gramfit.Accumulator("y ~ hour(t)").update(rows).update(stored_in(rows, "UTC"))
    for fit in (gramfit.fit("y ~ hour(t)", tmp_path), updated.solve()):
        assert fit.n == 480
        assert fit.predict(rows) == pytest.approx(rows.y, abs=1e-9)


@pytest.mark.parametrize(("first", "second"), [("UTC", NEW_YORK), (NEW_YORK, "Europe/Paris")])
def test_rows_from_another_local_clock_are_refused_until_the_zone_is_named(first, second):
    parts = [stored_in(noon_peak(), zone) for zone in (first, second)]
    with pytest.raises(DataError, match=rf"is in {second}.*reads it in {first}.*tz="):
        gramfit.fit("y ~ hour(t)", parts)
    with pytest.raises(StateError, match=r"different clocks.*tz="):
        gramfit.merge(gramfit.Accumulator("y ~ hour(t)").update(part) for part in parts)
    formula = f'y ~ hour(t, tz="{NEW_YORK}")'
    merged = gramfit.merge(gramfit.Accumulator(formula).update(part) for part in parts)
    assert merged.solve().predict(parts[1]) == pytest.approx(parts[1].y, abs=1e-9)


def test_times_with_no_zone_are_ambiguous_beside_a_local_clock():
    rows = noon_peak()
    naive = rows.assign(t=rows.t.dt.tz_localize(None))
    with pytest.raises(DataError, match="may be local or UTC"):
        gramfit.fit("y ~ hour(t)", rows).predict(naive)
    with pytest.raises(DataError, match="reads it in no zone"):
        gramfit.fit("y ~ hour(t)", naive).predict(rows)


def test_times_with_no_zone_go_with_utc():
    rows = noon_peak("UTC")
    parts = [rows.assign(t=rows.t.dt.tz_localize(None)), stored_in(rows, "Etc/UTC")]
    merged = gramfit.merge(gramfit.Accumulator("y ~ hour(t)").update(part) for part in parts)
    assert merged.solve().predict(stored_in(rows, NEW_YORK)) == pytest.approx(rows.y, abs=1e-9)


def test_offsets_in_text_name_no_zone(tmp_path):
    t = pd.date_range("2024-03-30", periods=48, freq="h", tz="Europe/Paris")
    pd.DataFrame({"t": t, "y": t.hour}).to_csv(path := tmp_path / "paris.csv", index=False)
    with pytest.raises(DataError, match=r"offsets, such as \+01:00.*tz="):
        gramfit.fit("y ~ hour(t)", path)
    assert gramfit.fit('y ~ hour(t, tz="Europe/Paris")', path).r2 == pytest.approx(1)
    assert gramfit.fit("y ~ t", path, where="t >= '2024-03-31 00:00+01:00'").n == 24


def test_a_quoted_date_is_midnight_on_the_model_s_clock_in_every_file(tmp_path):
    rows = noon_peak().assign(y=np.arange(240.0))
    rows.to_parquet(tmp_path / "a.parquet")
    table = pa.Table.from_pandas(stored_in(rows, "UTC"))
    pq.write_table(table, tmp_path / "b.parquet", row_group_size=2)
    kept = rows[rows.t < pd.Timestamp("2024-03-08", tz=NEW_YORK)]
    for formula in ("y ~ 1", "y ~ center(y)"):
        fit = gramfit.fit(formula, tmp_path, where="t < '2024-03-08'", duplicates="count")
        assert (fit.n, fit.coef[0]) == (2 * len(kept), pytest.approx(kept.y.mean()))


def test_a_model_that_reads_no_clock_takes_any_zone():
    parts = [stored_in(noon_peak(), zone) for zone in (NEW_YORK, "Europe/Paris")]
    assert gramfit.fit('y ~ t + fourier(t, 1, period="1d")', parts).n == 480


def test_a_zone_outlasts_an_update_whose_rows_all_fail_the_filter():
    rows = noon_peak()
    state = gramfit.Accumulator("y ~ 1", where="t >= '2024-03-08'").update(rows[:24])
    assert state.update(stored_in(rows[24:], "UTC")).n == (rows.t >= "2024-03-08").sum()


def test_two_names_of_one_zone_are_one_clock():
    parts = [noon_peak(), noon_peak("US/Eastern", "2024-11-01")]
    states = [gramfit.Accumulator("y ~ hour(t)").update(part) for part in parts]
    for fit in (gramfit.fit("y ~ hour(t)", parts), gramfit.merge(states).solve()):
        assert fit.predict(parts[1]) == pytest.approx(parts[1].y, abs=1e-9)


def test_zones_that_agree_only_today_are_two_clocks():
    with pytest.raises(DataError, match="America/Detroit"):
        gramfit.fit("y ~ hour(t)", [noon_peak(), noon_peak("America/Detroit")])
