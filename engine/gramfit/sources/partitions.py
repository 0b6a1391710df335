"""Hive partitions: folders named `key=value`, whose keys are columns."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from gramfit.base import buffers
from gramfit.base.buffers import from_numpy, from_strings
from gramfit.base.kinds import Kind
from gramfit.base.times import SECONDS_A_DAY, parse_iso
from gramfit.errors import SourceError
from gramfit.formula import INEQUALITIES
from gramfit.formula.syntax import Call, Column, Constant, walk
from gramfit.sources.batching import MissingColumnError
from gramfit.sources.piece import Batch, Request, absent_field
from gramfit.sources.pruning import Bounds
from gramfit.sources.stores import File

_NULL = "__HIVE_DEFAULT_PARTITION__"
# What pandas, Dask, Polars and DuckDB call a missing number, time or boolean.
_MARKERS = frozenset({"NULL", "null", "None", "nan", "NaN", "<NA>", "NaT"})
_DECIMAL = r"-?(\d{1,15}|\d+\.\d+|\d+(\.\d+)?[eE][-+]?\d+|inf|Infinity)"


def keys_above(name: str) -> Mapping[str, str | None]:
    """The keys of the folders above a file, with their values as they are spelt."""
    return keys_in(name.rpartition("/")[0])


@lru_cache(maxsize=1_024)
def keys_in(folder: str) -> Mapping[str, str | None]:
    pairs = (segment.split("=", 1) for segment in folder.split("/") if segment.find("=") > 0)
    return {unquote(key): None if text == _NULL else unquote(text) for key, text in pairs}


class KeyTexts:
    """The values that each key takes in some files."""

    def __init__(self, files: Iterable[File]) -> None:
        # Folders with the same keys are gathered, so that their keys are renamed together.
        self._alike: dict[tuple[str, ...], list[set[str | None]]] = {}
        for folder in {file.name.rpartition("/")[0]: None for file in files if "=" in file.name}:
            keys = keys_in(folder)
            gathered = self._alike.setdefault(tuple(keys), [set() for _ in keys])
            for texts, text in zip(gathered, keys.values(), strict=True):
                texts.add(text)
        self.names = {key for keys in self._alike for key in keys}

    def as_named_by(self, request: Request) -> dict[str, set[str | None]]:
        named: dict[str, set[str | None]] = {}
        for keys, gathered in self._alike.items():
            for key, texts in zip(request.renamed(keys), gathered, strict=True):
                named.setdefault(key, set()).update(texts)
        return named


def _days(text: str) -> np.int32:
    if len(text) > len("2024-01-31"):
        raise ValueError("It has a time of day.")
    return np.int32(parse_iso(text).ticks // SECONDS_A_DAY)


def _microseconds(text: str) -> np.int64:
    time = parse_iso(text)
    return np.int64(time.ticks * 10**6 // time.per_second)


def _boolean(text: str) -> bool:
    return bool(("false", "true").index(text.lower()))


class _KeyType(NamedTuple):
    kind: Kind
    arrow: pa.DataType
    parse: Callable[[str], Any]
    spelling: str  # What every value must look like, unless the model asks for this kind.
    missing: frozenset[str] = _MARKERS

    def holds(self, texts: Collection[str], *, strictly: bool) -> bool:
        try:
            list(map(self.parse, texts))
        except (ValueError, OverflowError):
            return False
        return not strictly or all(re.fullmatch(self.spelling, text) for text in texts)


_TEXT = _KeyType(Kind.LABEL, pa.string(), str, "")
_ABSENT = _KeyType(Kind.EMPTY, pa.null(), str, "")
_KEY_TYPES = (
    _KeyType(Kind.NUMBER, pa.int64(), np.int64, r"-?\d+"),
    # Longer whole numbers are codes, which would round to the same float.
    _KeyType(Kind.NUMBER, pa.float64(), float, _DECIMAL),
    _KeyType(Kind.TIME, pa.date32(), _days, r"\d{4}-\d\d-\d\d"),
    _KeyType(Kind.TIME, pa.timestamp("us"), _microseconds, r"\d{4}-\d\d-\d\d([ T]\d\d:.*)?"),
    _KeyType(Kind.BOOLEAN, pa.bool_(), _boolean, r"(?i)true|false"),
)


def key_type(key: str, texts: Iterable[str | None], request: Request) -> _KeyType:
    """The one type of a key in all files: the kind asked for, or the one that its values spell."""
    present = [text for text in texts if text is not None and text not in _MARKERS]
    kind = Kind.LABEL if _is_compared_as_text(key, present, request) else request.kinds.get(key)
    if asked := [candidate for candidate in _KEY_TYPES if candidate.kind == kind]:
        for candidate in asked:
            if candidate.holds(present, strictly=False):
                return candidate
        raise SourceError(
            f"The model uses the partition key {key!r} as a {kind}, but not all of its values "
            f"{sorted(present)[-5:]} are. Write C({key}) to use it as a category."
        )
    for candidate in _KEY_TYPES if present or kind is None else ():
        if candidate.holds(present, strictly=True):
            return _TEXT if kind == Kind.LABEL else candidate
    return _TEXT._replace(missing=frozenset())  # Among words, "None" is one more.


def _is_compared_as_text(key: str, texts: Collection[str], request: Request) -> bool:
    """Whether the filter compares a key of digits with digits in quotes, as in `month >= '03'`.

    Text puts "10" before "3", so this is refused unless zeros pad them all to one width.
    """
    uses = [
        (node.function, operand.value)
        for node in walk(filter(None, [request.where]))
        if isinstance(node, Call) and Column(key) in node.arguments
        for operand in walk(node.arguments)
        if isinstance(operand, Constant) and isinstance(operand.value, str)
    ]
    quoted = [text for _, text in uses if text.isdecimal()]
    if not quoted or not texts or not all(map(str.isdecimal, texts)):
        return False
    spelt, is_label = [*texts, *quoted], request.kinds.get(key) == Kind.LABEL
    is_text = is_label or any(re.match(r"0\d", text) for text in spelt)
    only_matched = not any(operator in INEQUALITIES for operator, _ in uses)
    matches = only_matched and (is_label or set(quoted).issubset(texts))
    if is_text and (matches or len(set(map(len, spelt))) == 1):
        return True
    raise SourceError(
        f"where= compares the partition key {key!r} with the text {quoted[0]!r}, but its folders "
        f"hold numbers, such as {max(texts)}. Write {int(quoted[0])} without quotes."
    )


class PartitionColumns(NamedTuple):
    """The keys that a request uses, and how to add them to what the files store."""

    request: Request
    types: Mapping[str, _KeyType]

    def with_absent(self, name: str) -> "PartitionColumns":
        """With a column that a file lacks, which is added as a key is, but with no value."""
        return self._replace(types={**self.types, name: _ABSENT})

    def values(self, file: File) -> dict[str, Any]:
        return {key: self._value(file, key) for key in self.types}

    def _value(self, file: File, key: str) -> Any:
        if self.types[key].kind is Kind.EMPTY:
            return None
        keys = keys_above(file.name)
        if key not in keys:
            keys = dict(zip(self.request.renamed([*keys]), keys.values(), strict=True))
        if key not in keys:
            raise MissingColumnError(
                key,
                f"There is no column {key!r} for {file.name}, which lies in no folder {key}=.... "
                "Move it into its partition, or leave it out.",
            )
        text, of_type = keys[key], self.types[key]
        return None if text is None or text in of_type.missing else of_type.parse(text)

    def bounds(self, file: File, key: str) -> Bounds | None:
        value = self._value(file, key) if key in self.types else None
        if value is None:
            return None
        kind, arrow = self.types[key][:2]
        if kind == Kind.TIME:
            value = int(value) * SECONDS_A_DAY if arrow == pa.date32() else int(value) / 1e6
        elif isinstance(value, np.integer):
            value = int(value)
        return Bounds(kind, value, value)

    def add_to(self, batches: Iterator[Batch], file: File) -> Iterator[Batch]:
        if not self.types:
            return batches
        return self._widened(batches, self.values(file))

    def _widened(self, batches: Iterator[Batch], values: Mapping[str, Any]) -> Iterator[Batch]:
        made: dict[str, pa.Array] = {}  # A file's batches share them.
        for batch in batches:
            data, rows = batch.data, batch.data.num_rows
            for at, name in enumerate(self.request.columns):
                if name in values:
                    kind, arrow = self.types[name][:2]
                    if name not in made or len(made[name]) < rows:
                        made[name] = _repeated(values[name], arrow, rows)
                    field = absent_field(name) if kind is Kind.EMPTY else name
                    data = data.add_column(at, field, made[name].slice(0, rows))
            yield batch.with_data(data)


def _repeated(value: Any, of_type: pa.DataType, rows: int) -> pa.Array:
    if value is None:
        return pa.nulls(rows, of_type)
    is_label = isinstance(value, str)
    values = buffers.empty(rows, np.int32 if is_label else np.asarray(value).dtype)
    values.fill(0 if is_label else value)
    if is_label:
        return pa.DictionaryArray.from_arrays(from_numpy(values), from_strings([value]), safe=False)
    return from_numpy(values).view(of_type)
