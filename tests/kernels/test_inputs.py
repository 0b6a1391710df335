"""Finding, screening and copying input columns, against the values themselves."""

import ctypes

import numpy as np
import pyarrow as pa
import pytest

from gramfit_kernels import addresses, columns, transposing
from tests.kernels.operands import inputs_for

pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def of_every_type(size):
    return [np.arange(c, c + size).astype(storage) for c, storage in enumerate(columns.STORAGES)]


def fill_addresses(batch, places, inputs):
    exported = batch.__arrow_c_array__()[1]
    return addresses.fill_addresses(pointer_in(exported, b"arrow_array"), np.int64(places), inputs)


@pytest.mark.parametrize("skipped", [0, 3])
def test_addresses_point_at_the_first_row_of_a_slice(skipped):
    arrays, places = of_every_type(10), [7, 0, 3, 1, 2, 6, 5, 4]
    batch = pa.record_batch(arrays, list("abcdefgh")).slice(skipped)  # Shares their memory.
    inputs = inputs_for(*(arrays[place] for place in places))
    inputs[:, columns.ADDRESS] = 0
    assert fill_addresses(batch, places, inputs)
    assert inputs[:, columns.ADDRESS].tolist() == [arrays[p][skipped:].ctypes.data for p in places]


def test_a_null_is_reported_only_in_a_column_that_is_asked_for():
    batch, inputs = pa.record_batch({"a": [1.0, 2.0], "b": [1.0, None]}), inputs_for(np.ones(2))
    assert [fill_addresses(batch, [place], inputs) for place in (0, 1)] == [True, False]


def list_complete_rows(values, absent, skipped=0, screen=False):
    arrays = [pa.array(column, mask=mask) for column, mask in zip(values, absent, strict=True)]
    batch = pa.record_batch(arrays, list("abc")).slice(skipped)
    exported, places, inputs = batch.__arrow_c_array__()[1], np.arange(3), inputs_for(*values)
    address, size = pointer_in(exported, b"arrow_array"), len(batch)
    addresses.fill_addresses(address, places, inputs)
    out = np.empty(size, np.bool_), np.empty(size, np.int32), np.empty(3, np.int64)
    count = addresses.list_complete_rows(address, places, inputs, screen, *out)
    return count >= 0 and (out[1][:count].tolist(), out[2].tolist())


@pytest.mark.parametrize("skipped", [0, 3, 8, 13, 199])
@pytest.mark.parametrize("share", [0.03, 0.5, 1])
def test_complete_rows_are_those_with_no_null(skipped, share):
    absent = np.random.default_rng(0).random((3, 203)) < [[share], [0], [share]]
    found, absent = list_complete_rows(np.ones((3, 203)), absent, skipped), absent[:, skipped:]
    assert found == (np.flatnonzero(~absent.any(axis=0)).tolist(), absent.sum(axis=1).tolist())


@pytest.mark.parametrize(("row", "screen"), [(5, False), (6, True)])
def test_a_nan_that_no_sweep_would_meet_is_reported(row, screen):
    values, absent = np.ones((3, 99)), np.zeros((3, 99), np.bool_)
    values[1, row], absent[0, 5] = np.nan, True
    assert not list_complete_rows(values, absent, screen=screen)


def append_rows(arrays, stores, held):
    return addresses.append_rows(inputs_for(*arrays), len(arrays[0]), inputs_for(*stores), held)


def test_appended_rows_follow_those_held():
    arrays = of_every_type(37)
    stores = [np.full(44, 99, array.dtype) for array in arrays]
    assert append_rows(arrays, stores, 5)
    assert [s.tolist() for s in stores] == [[99] * 5 + a.tolist() + [99] * 2 for a in arrays]


@pytest.mark.parametrize(
    "value", [*np.float64([np.nan, np.inf, -1e100]), *np.float32([np.nan, -np.inf])], ids=repr
)
def test_appending_reports_a_value_whose_products_could_overflow(value):
    array = np.append(np.ones(20, value.dtype), value)
    assert not append_rows([array], [np.empty_like(array)], 0)


def find_suspects(arrays):
    suspects = np.empty(len(arrays), np.int64)
    return suspects[: columns.find_suspects(inputs_for(*arrays), len(arrays[0]), suspects)].tolist()


@pytest.mark.parametrize("row", [0, 17, 40])
def test_suspects_are_the_columns_that_are_not_finite(row):
    arrays = [np.full(41, -1)]  # Its bits would be a NaN.
    for kind in (np.float64, np.float32):
        for value in (np.nan, np.finfo(kind).max, np.inf, -np.inf):
            arrays.append(np.where(np.arange(41) == row, value, 1).astype(kind))
    expected = [c for c, array in enumerate(arrays) if not np.isfinite(array).all()]
    assert find_suspects(arrays) == expected


def copy_columns(matrix, width):
    out = np.zeros((width, len(matrix) + 1))
    transposing.copy_columns(matrix.ctypes.data, matrix.shape[1], len(matrix), out)
    return out.view(np.int64)


@pytest.mark.parametrize("rows", [1, 16, 53])
@pytest.mark.parametrize("width", [4, 7, 9])
def test_transposing_changes_no_bit(rows, width):
    matrix = np.random.default_rng(0).integers(-(2**63), 2**63, (rows, 9))
    matrix[0, 0] = 0x7FF0000000000001  # A signalling NaN.
    assert copy_columns(matrix, width).tolist() == [[*c, 0] for c in matrix.T[:width].tolist()]
