import datetime
import json

import numpy as np
import pyarrow as pa
import pytest

import gramfit


def means(labels, name="by"):
    """Each label has two rows, whose mean is its position."""
    y = np.repeat(np.arange(len(labels)), 2) + np.tile([-1.0, 1.0], len(labels))
    return gramfit.fit_many("y ~ 1", pa.table({"y": y, name: np.repeat(labels, 2)}), by=name)


def test_labels_are_equal_when_written_alike():
    fits = means([10, 7, -1])
    assert list(fits) == [-1, 7, 10]
    assert [fits[label]["Intercept"] for label in (7, 7.0, "7", np.int8(7), (7,))] == [1] * 5
    assert not any(label in fits for label in (8, "007", 7.5, None, (7, 7), (), [], 2**70))
    assert fits.get(8) is None
    with pytest.raises(KeyError, match=r"no fit for 8.*such as -1"):
        fits[8]


@pytest.mark.parametrize(
    "labels",
    [
        ["north", "south"],
        [False, True],
        [0.5, 2.0],
        [datetime.date(2024, 1, 1), datetime.date(2024, 1, 2)],
        [datetime.datetime(2024, 1, 1), datetime.datetime(2024, 1, 1, 8, 30)],
    ],
)
def test_every_kind_of_label_is_found_and_exported(labels):
    fits = means(labels)
    assert [fits[label]["Intercept"] for label in (*labels, *fits)] == [0, 1, 0, 1]
    assert fits.to_arrow()["by"].to_pylist() == labels
    assert len(json.loads(json.dumps(fits.to_dict(), allow_nan=False))["labels"]) == 2


def test_the_table_has_a_row_for_each_term_of_each_fit(rows):
    fits = gramfit.fit_many("y + v ~ x", rows, by="store")
    table, fit = fits.to_arrow(), fits["b", "v"]
    assert table.num_rows == 6 * 2 * 2
    row = table.to_pylist()[7]
    assert row == pytest.approx(
        {
            "store": "b", "response": "v", "term": "x", "coef": fit["x"], "se": fit.se[1],
            "t": fit.t[1], "p": fit.p[1], "n": fit.n, "df_resid": fit.df_resid, "sigma": fit.sigma,
            "r2": fit.r2, "digits": fit.digits, "status": "ok",
        }
    )  # fmt: skip


def test_a_label_column_never_displaces_a_figure():
    table = means([5, 6], name="n").to_arrow()
    assert (table["n_"].to_pylist(), table["n"].to_pylist()) == ([5, 6], [2, 2])


def test_json_has_null_for_a_missing_number():
    data = {"x": np.array([1, 2, 3]), "y": np.array([3.0, 5, 9]), "by": np.array([1, 1, 2])}
    got = json.loads(json.dumps(gramfit.fit_many("y ~ x", data, "by").to_dict(), allow_nan=False))
    assert got["coef"] == [[1, 2], [None, None]]
    assert (got["labels"], got["status"]) == ([1, 2], ["no residual df", "too few rows"])


def test_the_arrays_are_read_only():
    fits = means([1, 2])
    for array in (fits.coef, fits.se, fits.p, fits.n, fits.status):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0


def test_many_fits_print_briefly_and_safely():
    text = str(means([f"\x1b[2J{number:04}" for number in range(3000)]))
    assert len(text.splitlines()) < 20
    assert "\x1b" not in text
    assert all(part in text for part in ("0000", "2,990 more", "2999", "3,000 ok", "6,000 used"))


@pytest.mark.parametrize(
    ("options", "said"),
    [({"cluster": "till"}, "clustered by till"), ({"penalty": gramfit.Ridge(2)}, "Ridge(alpha=2")],
)
def test_fits_say_how_they_were_made(rows, options, said):
    fits = gramfit.fit_many("y ~ x", rows, by="store", **options)
    assert said in str(fits)
    assert fits.se_kind == fits["a"].se_kind


def test_a_groups_fit_does_not_claim_that_no_row_was_dropped(rows):
    notes = gramfit.fit_many("y ~ x", rows, by="store")["a"].notes
    assert f"together lost {rows.x.isna().sum()}" in notes[-1]
