"""Operations on a column of text cells.

They use patterns, not Python values: making an Arrow value from one imports pandas, which is slow.
"""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from gramfit.base.buffers import from_strings

FEW_CELLS = 50  # Cells that usually show how a column is spelt.


def cast_or_none(text: pa.Array, arrow_type: pa.DataType) -> pa.Array | None:
    """The cells by Arrow's own conversion, if that reads them all."""
    try:
        text[:FEW_CELLS].cast(arrow_type)  # A cast that fails is slow, so fail on a few cells.
        return text.cast(arrow_type)
    except pa.ArrowInvalid:
        return None


def _blanked(text: pa.Array, mask: pa.Array) -> pa.Array:
    return pc.if_else(mask, pa.nulls(len(text), text.type), text) if mask.true_count else text


def keep_matches(text: pa.Array, pattern: str, *, invert: bool = False) -> pa.Array:
    """The cells that match, and null for the others."""
    matches = pc.match_substring_regex(text, pattern)
    return _blanked(text, matches if invert else pc.invert(matches))


def count_matches(text: pa.Array, pattern: str) -> int:
    return int(pc.match_substring_regex(text, pattern).true_count)


def without(text: pa.Array, markers: Sequence[str]) -> pa.Array:
    return _blanked(text, pc.is_in(text, from_strings(markers).cast(text.type)))


def clean(cells: pa.Array, missing: tuple[str, ...]) -> pa.Array:
    """Without padding, and null where a cell is a marker of a missing value."""
    return without(pc.utf8_rtrim(pc.utf8_trim_whitespace(cells), "\0"), missing)
