"""`columns`: what a source holds, before any model is fitted to it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from gramfit.api.keywords import Csv
from gramfit.display.report import plain
from gramfit.display.report.columns import columns_as_text, spelt
from gramfit.parallel import Reading, Runner
from gramfit.passes.describing import ColumnSummary, describe_columns
from gramfit.state.defaults import Defaults


class Columns(Mapping[str, ColumnSummary]):
    """A source's columns by name, and its number of `rows`. Print it for a table.

    Each has a `kind`, a count of `missing` values, `lowest` and `highest` or `levels`, any time
    `zone`, the files that it is `absent_from`, and any `problem` that a model would meet.

    Examples
    --------
    >>> found = gramfit.columns({"x": [3, None, 1], "town": ["Oslo", "Bern", "Oslo"]})
    >>> found["x"].missing, found["town"].levels
    (1, ('Bern', 'Oslo'))
    """

    def __init__(self, rows: int, described: Sequence[ColumnSummary]) -> None:
        self.rows = rows
        self._by_name = {column.name: column for column in described}

    def __getitem__(self, name: str) -> ColumnSummary:
        return self._by_name[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_name)

    def __len__(self) -> int:
        return len(self._by_name)

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON.

        Examples
        --------
        >>> found.to_dict()["columns"][0]["highest"]
        3
        """
        return {"rows": self.rows, "columns": [*map(_as_dict, self.values())]}

    def __repr__(self) -> str:
        return columns_as_text(self.rows, [*self.values()])


def _as_dict(column: ColumnSummary) -> dict[str, Any]:
    return {
        name: spelt(value) if isinstance(value, np.datetime64 | np.timedelta64) else plain(value)
        for name, value in asdict(column).items()
    }


def columns(
    source: object,
    *,
    threads: int | None = None,
    executor: object = None,
    progress: bool | None = None,
    filesystem: object = None,
    csv: Csv | None = None,
) -> Columns:
    """Describe each column as a model would read it, in one pass and in flat memory.

    The parameters are those of `fit`.

    Examples
    --------
    >>> gramfit.columns({"x": [3, None, 1], "town": ["Oslo", "Bern", "Oslo"]})
    Column  Kind    Missing  Values
    x       number        1  1 to 3
    town    label         0  2 levels: Bern, Oslo
    <BLANKLINE>
    Rows       3
    """
    rows = Defaults(missing_columns="null").open(source, filesystem, csv)
    return Columns(*describe_columns(Reading(rows, Runner(threads, executor, progress))))
