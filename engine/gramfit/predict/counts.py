"""How many rows got a prediction, and why the others did not."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import islice

from gramfit.base import labels
from gramfit.base.phrases import count_of, listed
from gramfit.errors import DataError, UnknownLevelError

MOST_LEVELS_KEPT = 1_000
_MOST_LEVELS_SHOWN = 30
_CAUSES = {
    "filtered": "filtered out by where=",
    "missing": "with a missing value",
    "outside": "outside a term's domain",
    "unseen": "with an unseen level",
    "inestimable": "that the fit cannot estimate",
    "weightless": "with zero weight",
}


@dataclass(slots=True, repr=False)
class PredictionCounts:
    """A row without a prediction counts under the first of these causes that applies."""

    rows: int = 0
    filtered: int = 0
    missing: int = 0
    outside: int = 0
    unseen: int = 0
    inestimable: int = 0
    unseen_levels: dict[str, list[labels.Value]] = field(default_factory=dict)
    first_inestimable: str | None = None  # Where that row lies.
    path: str | None = None  # The file written, if any.
    weightless: int = 0  # Only a score leaves these out.
    blank: str = "NaN"  # What stands for no prediction: in a table or a file, "null".

    @property
    def causes(self) -> dict[str, int]:
        """The causes that left any row without a prediction, and their counts."""
        return {cause: count for cause in _CAUSES if (count := getattr(self, cause))}

    @property
    def reasons(self) -> str:
        return ", ".join(f"{count:,} {_CAUSES[cause]}" for cause, count in self.causes.items())

    @property
    def unseen_text(self) -> str:
        return "; ".join(f"{name} has {_listed(each)}" for name, each in self.unseen_levels.items())

    @property
    def predicted(self) -> int:
        return self.rows - sum(self.causes.values())

    def add(self, other: PredictionCounts) -> None:
        self.rows += other.rows
        for cause, count in other.causes.items():
            setattr(self, cause, getattr(self, cause) + count)
        for name, levels in other.unseen_levels.items():
            self.note_unseen(name, levels)
        self.first_inestimable = self.first_inestimable or other.first_inestimable

    def note_unseen(self, name: str, levels: list[labels.Value]) -> None:
        distinct = {labels.identity(v): v for v in [*self.unseen_levels.get(name, ()), *levels]}
        self.unseen_levels[name] = list(islice(distinct.values(), MOST_LEVELS_KEPT))

    def refusal(self, aliased: tuple[str, ...]) -> DataError:
        """The error for the unseen levels, or else for the rows that cannot be estimated."""
        remedy = (
            f'Fit on data that has such rows, or pass unseen="nan" to get {self.blank} for them.'
        )
        if self.unseen:
            return UnknownLevelError(
                f"The fit never saw a level in {count_of(self.unseen, 'row')}: "
                f"{self.unseen_text}. {remedy}"
            )
        cause = (
            f"It dropped {listed(aliased)} as empty, constant or collinear in its data, which does "
            "not hold in these rows."
            if aliased
            else "Its data do not determine the fixed effects there, as when no rows connect the "
            "levels, or a level's slope is unknown."
        )
        return DataError(
            f"The fit cannot estimate {count_of(self.inestimable, 'row')}, starting with "
            f"{self.first_inestimable}. {cause} {remedy}"
        )

    def __str__(self) -> str:
        done = (
            f"Predicted {self.predicted:,} of {count_of(self.rows, 'row')}" if self.causes else None
        )
        return (
            (done or f"Predicted {count_of(self.rows, 'row')}")
            + (f" to {self.path}" if self.path else "")
            + (f"; {self.blank} for {self.reasons}." if self.causes else ".")
        )

    __repr__ = __str__


def _listed(levels: list[labels.Value]) -> str:
    alike = labels.alike(levels)
    shown = (alike[at] for at in labels.order(alike)[:_MOST_LEVELS_SHOWN])
    text = ", ".join(repr(v[:80]) if isinstance(v, str) else labels.name(v) for v in shown)
    if len(levels) <= _MOST_LEVELS_SHOWN:
        return text
    at_least = "at least " * (len(levels) == MOST_LEVELS_KEPT)
    return f"{text} and {at_least}{len(levels) - _MOST_LEVELS_SHOWN:,} more"
