"""How the kernels can read an Arrow array where it lies."""

import functools
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gramfit.base.buffers import from_numpy, validity
from gramfit.base.kinds import Kind, kind_of
from gramfit.base.times import SECONDS_A_DAY
from gramfit.expressions.floats import PER_SECOND, decimal_numbers, stored_numbers, to_float64
from gramfit_kernels.columns import STORAGES

EPSILON = 2.0**-53
_TIME_ROUNDING = 2.0**-100  # Ticks become seconds in double-double.


class Storage(NamedTuple):
    code: int  # -1 if the array must be widened first.
    ticks: int
    width: int
    rounding: float  # How far, relatively, the type may have rounded the values.


def storage_of(arrow_type: pa.DataType) -> Storage:
    return _NUMBERS.get(arrow_type.id) or _storage_of(arrow_type)


@functools.lru_cache(maxsize=256)
def _storage_of(arrow_type: pa.DataType) -> Storage:
    types, ticks, rounding = pa.types, 1, 0.0
    if kind_of(arrow_type) in (Kind.TIME, Kind.DURATION):
        unit = "ms" if types.is_date64(arrow_type) else getattr(arrow_type, "unit", None)
        letter, rounding = "i", _TIME_ROUNDING
        ticks = PER_SECOND[unit] if unit else -SECONDS_A_DAY
    elif types.is_integer(arrow_type):
        letter = "i" if types.is_signed_integer(arrow_type) else "u"
    elif types.is_floating(arrow_type):
        letter, rounding = "f", float(np.finfo(f"f{arrow_type.byte_width}").eps) / 2
    else:
        return Storage(-1, 1, 8, 0.0)
    dtype = np.dtype(f"{letter}{arrow_type.byte_width}")
    code = STORAGES.index(dtype) if dtype in STORAGES else -1
    return Storage(code, ticks, dtype.itemsize, rounding)


# By the type's id, since hashing a type formats it as text.
_NUMBERS = {each.id: _storage_of(each) for each in map(pa.from_numpy_dtype, STORAGES)}


def widened(array: pa.Array) -> tuple[pa.Array, Storage]:
    """An array that the kernels cannot read, in a type that they can, with its own rounding."""
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    storage = storage_of(array.type)
    if storage.code >= 0:
        return array, storage
    if pa.types.is_decimal(array.type):
        array = from_numpy(decimal_numbers(array), validity(array))
        return array, storage_of(array.type)
    is_boolean = pa.types.is_boolean(array.type)
    values = stored_numbers(array).view(np.uint8) if is_boolean else to_float64(array)
    array = from_numpy(values, validity(array))
    return array, storage_of(array.type)._replace(rounding=storage.rounding)
