"""Operations on a column of text cells.

They use patterns, not Python values: making an Arrow value from one imports pandas, which is slow.
"""

import re

import pyarrow as pa
import pyarrow.compute as pc

GLANCE = 50  # Cells that usually show how a column is spelt.


def cast_or_none(text: pa.Array, arrow_type: pa.DataType) -> pa.Array | None:
    """The cells by Arrow's own conversion, if that reads them all."""
    try:
        text[:GLANCE].cast(arrow_type)  # A cast that fails is slow, so let it fail on a few cells.
        return text.cast(arrow_type)
    except pa.ArrowInvalid:
        return None


def keep_matches(text: pa.Array, pattern: str, *, invert: bool = False) -> pa.Array:
    """The cells that match, and null for the others."""
    matches, nulls = pc.match_substring_regex(text, pattern), pa.nulls(len(text), text.type)
    return pc.if_else(matches, nulls, text) if invert else pc.if_else(matches, text, nulls)


def count_matches(text: pa.Array, pattern: str) -> int:
    return int(pc.match_substring_regex(text, pattern).true_count)


def without_markers(text: pa.Array, missing: tuple[str, ...]) -> pa.Array:
    return keep_matches(text, f"^(?:{'|'.join(map(re.escape, missing))})$", invert=True)


def clean(cells: pa.Array, missing: tuple[str, ...]) -> pa.Array:
    """Without padding, and null where a cell is a marker of a missing value."""
    text = pc.utf8_trim_whitespace(cells)
    if pc.starts_with(text, '"').true_count:
        # Arrow takes a quote that follows padding for part of the cell.
        text = pc.utf8_trim_whitespace(pc.replace_substring_regex(cells, r'^ +"(.*)" *$', r"\1"))
    return without_markers(pc.utf8_rtrim(text, "\0"), missing)


def one_array(column: pa.ChunkedArray) -> pa.Array:
    """Unlike `combine_chunks` alone, this does not copy a single chunk."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
