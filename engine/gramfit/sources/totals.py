"""Telling from its numbers that a table's last row is the total of the others."""

import numpy as np
import pyarrow as pa

from gramfit.base.buffers import validity, view_values
from gramfit_kernels.arrays import Floats

_MANY_ROWS = 100


def closing_total(
    data: pa.RecordBatch, labelled: list[int], is_whole: bool
) -> tuple[int, str] | None:
    """The last row with no value missing, and a column in which it seems to be a total.

    The `labelled` rows begin with a word such as Total, as may a firm's name.
    Unless `is_whole`, the batch is only the end of the table.
    """
    is_complete = np.ones(len(data), np.bool_)
    for valid in map(validity, data.columns):
        is_complete &= True if valid is None else valid
    for row in np.flatnonzero(is_complete)[-1:].tolist():
        for name, column in zip(data.schema.names, data.columns, strict=True):
            if column.type in (pa.float64(), pa.int64()):
                stored = np.float64 if column.type == pa.float64() else np.int64
                values = view_values(column[: row + 1].drop_null(), stored).astype(np.float64)
                with np.errstate(all="ignore"):
                    above = values[:-1][values[:-1] != 0]
                    if _is_total(values[-1], above, is_whole, labelled == [row]):
                        return row, name
    return None


def _is_total(last: float, above: Floats, is_whole: bool, is_labelled: bool) -> bool:
    """A few small numbers add up by chance, as do 0, 1, 2, 3 and any series that doubles."""
    is_sum = abs(last - above.sum()) <= 1e-10 * abs(last)
    if is_labelled and len(above) >= 2 and (is_sum or not is_whole):
        return True
    if len(above) < 3 or last in (0, 2 * above[-1]) or not np.isfinite(last + above.sum()):
        return False
    if not is_whole:
        return bool(len(above) >= _MANY_ROWS and above.min() > 0 and last >= above.sum())
    if not is_sum:
        return False
    digits = len(f"{abs(last):.9e}".partition("e")[0].rstrip("0")) - 1
    ratio = abs(last) / abs(above).max()
    return bool(digits >= 6 or (digits >= 3 and ratio > 1) or (len(above) >= 10 and ratio > 2))
