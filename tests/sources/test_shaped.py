"""Arrays of any shapes and xarray's objects, against the same cells flattened by NumPy."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import gramfit
from gramfit.errors import SourceError

RNG = np.random.default_rng(0)
ROW, COLUMN = np.ogrid[:700, :900]
IMAGE = 0.02 * ROW - 0.01 * COLUMN + RNG.normal(size=(700, 900))


def plane(image=IMAGE, kept=...):
    """The coefficients of 1, the row and the column."""
    design = np.stack(np.broadcast_arrays(1.0, ROW, COLUMN), axis=-1)
    return np.linalg.lstsq(design[kept].reshape(-1, 3), image[kept].ravel())[0]


@pytest.mark.parametrize("image", [IMAGE, np.asfortranarray(IMAGE)], ids=["C", "Fortran"])
def test_an_image_is_fitted_and_predicted_in_its_shape(image):
    cells = {"v": image, "row": ROW, "column": range(900), "unused": "text"}
    fit, (a, b, c) = gramfit.fit("v ~ row + column", cells, se="HC1"), plane()
    assert_allclose(fit.coef, [a, b, c], rtol=1e-9)
    assert_allclose(fit.predict(cells), a + b * ROW + c * COLUMN, atol=1e-10)
    assert fit.predict({"row": ROW[:3], "column": [1, 2]}).shape == (3, 2)
    assert fit.predict({"row": 1, "column": 2}).shape == (1,)


def test_masked_cells_are_missing():
    hidden = IMAGE > 10
    fit = gramfit.fit("v ~ r + c", {"v": np.ma.array(IMAGE, mask=hidden), "r": ROW, "c": COLUMN})
    assert_allclose(fit.coef, plane(kept=~hidden), rtol=1e-9)
    assert fit.dropped == hidden.sum()


def test_labels_along_a_middle_axis_keep_their_declared_order():
    cube, bands = RNG.normal(size=(5, 3, 7)), pd.Categorical([*"rgb"], [*"rgb"])
    means = cube.mean(axis=(0, 2))
    fit = gramfit.fit("v ~ band", {"v": cube.swapaxes(1, 2), "band": bands})
    assert fit.names == ("Intercept", "band[T.g]", "band[T.b]")
    assert_allclose(fit.coef, [means[0], *(means[1:] - means[0])])
    fits = gramfit.fit_many("v ~ 1", cells := {"v": cube, "band": np.c_[[*"rgb"]]}, by="band")
    assert_allclose(fits.predict(cells), np.broadcast_to(means[:, None], cube.shape))


@pytest.mark.parametrize(("columns", "advice"), [
    ({"y": np.arange(9.0)[:, None], "x": np.arange(9.0)}, "rows would be repeated"),
    ({"y": np.arange(9.0), "x": np.arange(9.0), "other": np.eye(9)}, "rows would be repeated"),
    ({"y": np.eye(9), "x": np.arange(8.0)}, "do not broadcast"),
    ({"y": xr.DataArray(np.eye(9)), "x": xr.DataArray(np.arange(9))}, "pair them by name"),
])  # fmt: skip
def test_shapes_that_would_make_up_rows_are_refused(columns, advice):
    with pytest.raises(SourceError, match=advice):
        gramfit.fit("y ~ x", columns)


@pytest.mark.parametrize("values", [IMAGE, IMAGE[:, 0]], ids=["grid", "series"])
def test_data_arrays_in_a_dict_must_have_the_same_coordinates(values):
    x = xr.DataArray(values, {"north": ROW.ravel()}, ("north", "east")[: values.ndim])
    assert gramfit.fit("y ~ x", {"x": x, "y": 2 * x})["x"] == pytest.approx(2)
    flipped = {"x": x, "y": 2 * x[::-1]}
    with pytest.raises(SourceError, match="coordinates"):
        gramfit.fit("y ~ x", flipped)
    assert gramfit.fit("y ~ x", xr.Dataset(flipped))["x"] == pytest.approx(2)


def test_a_data_array_offers_its_coordinates_and_dimensions():
    array = xr.DataArray(IMAGE, {"north": 2.0 * ROW.ravel()}, ("north", "east"))
    fit, (a, b, c) = gramfit.fit("value ~ north + east", array), plane()
    assert_allclose(fit.coef, [a, b / 2, c], rtol=1e-9)
    assert_allclose(fit.predict(array), a + b * ROW + c * COLUMN, atol=1e-10)
    assert gramfit.fit("value ~ east", array).predict(array).shape == IMAGE.shape


def test_a_dataset_pairs_dimensions_by_name_and_repeats_only_what_is_used():
    days = np.datetime64("2024-01-01", "ns") + np.arange(4) * np.timedelta64(1, "D")
    data = xr.Dataset(
        {
            "v": (("north", "east"), IMAGE),
            "slope": (("east", "north"), (ROW + 0 * COLUMN).T),
            "co2": ("time", [1.0, 3, 5, 7]),
        },
        {"time": days},
    )
    fit = gramfit.fit("v ~ slope + east", data)
    assert_allclose(fit.coef, plane(), rtol=1e-9)
    assert fit.n == IMAGE.size
    a, b, c = plane()
    residuals = data.v - fit.predict(data[["slope", "v"]])
    assert_allclose(residuals, IMAGE - (a + b * ROW + c * COLUMN), atol=1e-10)
    trend = gramfit.fit("co2 ~ time", data)
    assert (trend.n, trend["time"]) == (4, pytest.approx(2 / 86_400))
    xr.testing.assert_allclose(trend.predict(data), data.co2)


def test_a_dataset_learns_a_scale_from_all_the_rows_of_the_model():
    data = xr.Dataset({"v": (("a", "b"), IMAGE[:6, :50])}, {"a": np.arange(6.0) ** 2})
    a = data.a.to_numpy().repeat(50)
    expected = np.polyfit((a - a.mean()) / a.std(ddof=1), IMAGE[:6, :50].ravel(), 1)[::-1]
    assert_allclose(gramfit.fit("v ~ scale(a)", data).coef, expected)
