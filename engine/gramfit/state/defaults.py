"""The options that a state remembers. A call overrides them, and no merge compares them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gramfit.errors import FormulaError
from gramfit.parallel import open_any
from gramfit.sources import Source
from gramfit.sources.missing_columns import allowing_missing_columns
from gramfit.sources.text.options import TextOptions

_ANSWERS = {
    "duplicates": ("skip", "count"),
    "deleted": ("keep", "remove"),
    "missing_columns": ("error", "null"),
}
OF_FITS = ("se", "penalty", "singletons", "lags")


@dataclass(frozen=True, slots=True)
class Defaults:
    csv: tuple[tuple[str, Any], ...] = ()
    duplicates: str | None = None
    deleted: str | None = None
    missing_columns: str | None = None
    # Of the fits that saved the sums, as text. There are several if unlike ones were merged.
    se: tuple[str, ...] = ()
    penalty: tuple[str, ...] = ()
    singletons: tuple[str, ...] = ()
    lags: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for name, (one, other) in _ANSWERS.items():
            if (answer := getattr(self, name)) not in (None, one, other):
                raise FormulaError(f'{name}={answer!r} is unknown. Use "{one}" or "{other}".')

    def overridden(
        self,
        csv: Mapping[str, Any] | None = None,
        duplicates: str | None = None,
        deleted: str | None = None,
        missing_columns: str | None = None,
    ) -> Defaults:
        """With what a call gave. A text option that it gave as None is forgotten."""
        options = {**dict(self.csv), **(csv or {})}
        return replace(
            self,
            csv=tuple(sorted((k, _plain(v)) for k, v in options.items() if v is not None)),
            duplicates=self.duplicates if duplicates is None else duplicates,
            deleted=self.deleted if deleted is None else deleted,
            missing_columns=self.missing_columns if missing_columns is None else missing_columns,
        )

    def with_call_options(
        self,
        csv: Mapping[str, Any] | None,
        duplicates: str | None,
        missing_columns: str | None,
        deleted: str | None = None,
    ) -> Defaults:
        """As `overridden`, but checked now, so that no later call inherits a mistake."""
        if csv is None and duplicates is None and deleted is None and missing_columns is None:
            return self
        TextOptions.parse(csv)
        return self.overridden(csv, duplicates, deleted, missing_columns)

    def open(self, source: Any, filesystem: object, csv: Mapping[str, Any] | None) -> Source:
        """The source, read with these options and a call's own `csv`."""
        opened = open_any(source, filesystem=filesystem, csv=self._csv_for(source, csv))
        return allowing_missing_columns(opened) if self.missing_columns == "null" else opened

    def _csv_for(self, source: Any, csv: Mapping[str, Any] | None) -> Mapping[str, Any] | None:
        """The text options to open a source with. One that can name no file takes no defaults."""
        if self.csv and isinstance(source, str | os.PathLike | Sequence | Iterator):
            return {**dict(self.csv), **(csv or {})} if isinstance(csv, Mapping | None) else csv
        return csv

    @staticmethod
    def merged(every: Sequence[Defaults]) -> Defaults:
        """Each text option is the first state's that has it. Unlike answers are asked for again."""
        return Defaults(
            tuple(sorted({k: v for each in reversed(every) for k, v in each.csv}.items())),
            agreed(each.duplicates for each in every),
            agreed(each.deleted for each in every),
            agreed(each.missing_columns for each in every),
            **{
                name: tuple(sorted({text for each in every for text in getattr(each, name)}))
                for name in OF_FITS
            },
        )


def agreed(answers: Iterable[str | None]) -> str | None:
    """The answer, if all who gave one gave the same."""
    given = set(answers) - {None}
    return given.pop() if len(given) == 1 else None


def _plain(value: Any) -> Any:
    """An option's value as JSON can hold it. The readers take numbers as text too."""
    if isinstance(value, str | bool) or not isinstance(value, Iterable):
        return value if isinstance(value, bool) else str(value)
    return tuple(sorted(map(str, value)) if isinstance(value, set) else map(str, value))
