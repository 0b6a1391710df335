"""The options that belong to a model."""

from collections.abc import Collection
from dataclasses import dataclass
from numbers import Integral

from gramfit.base import limits
from gramfit.design.half_life import checked_length
from gramfit.errors import FormulaError
from gramfit.formula import Expression, parse_expression, parse_labels

WEIGHT_KINDS = ("precision", "frequency", "absolute")


@dataclass(frozen=True, slots=True)
class Options:
    """What, beside the formula, decides which rows count and how they are summed."""

    where: str | None = None
    weights: str | None = None
    weight_kind: str = "precision"
    by: tuple[str, ...] = ()
    cluster: tuple[str, ...] = ()
    folds: int | None = None
    fold_by: str | None = None
    time: str | None = None  # The periods of HAC errors, or with a half-life each row's time.
    half_life: str | float | None = None
    max_gap: str | float | None = None

    def __post_init__(self) -> None:
        for name, given in (("by", self.by), ("cluster", self.cluster)):
            if not isinstance(given, tuple):
                listed = () if given is None else given if isinstance(given, list) else [given]
                object.__setattr__(self, name, given := tuple(listed))
            for text in given:
                _require_text(name, text)
        for name in ("where", "weights", "fold_by", "time"):
            if (text := getattr(self, name)) is not None:
                _require_text(name, text)
        if self.weight_kind not in WEIGHT_KINDS:
            raise FormulaError(
                f'weight_kind={self.weight_kind!r} is unknown. Use "precision" for weights of '
                '1/variance in any unit, "absolute" if those variances are known, or "frequency" '
                "for counts of repeated rows."
            )
        if self.weight_kind == "absolute" and self.weights is None:
            raise FormulaError(
                'weight_kind="absolute" needs each row\'s known variance. Add weights="1/err**2".'
            )
        if self.folds is None and self.fold_by is not None:
            raise FormulaError("fold_by= needs the number of folds. Add folds=5, say.")
        if self.folds is not None:
            if not isinstance(self.folds, Integral) or not 2 <= self.folds <= limits.FOLDS:
                raise FormulaError(
                    f"folds={self.folds!r} is out of range. Give a number from 2 to {limits.FOLDS}."
                )
            object.__setattr__(self, "folds", int(self.folds))
        if len(self.cluster) > 2:
            raise FormulaError("cluster= takes one or two clusterings. Leave the others out.")
        if self.half_life is not None or self.max_gap is not None:
            self._check_forgetting()
        elif self.cluster and self.time is not None:
            raise FormulaError(
                "time= is for HAC errors, and cluster= for clustered ones. Give one of them."
            )

    def _check_forgetting(self) -> None:
        for name in ("half_life", "max_gap"):
            if (given := getattr(self, name)) is not None:
                object.__setattr__(self, name, checked_length(name, given))
        if self.half_life is None:
            raise FormulaError("max_gap= is for a state that forgets. Add half_life=, or drop it.")
        if self.time is None:
            raise FormulaError("half_life= needs each row's time. Name its column in time=.")
        if self.folds:
            raise FormulaError(
                "folds= cannot be combined with half_life=, since each fold would be predicted "
                "from later rows. Predict each new batch before adding it, and score that."
            )

    @property
    def fold_count(self) -> int:
        """The sets of sums that a state keeps. One that forgets has one for each of two windows."""
        return 2 if self.half_life else self.folds or 1

    @property
    def has_known_variance(self) -> bool:
        return self.weight_kind == "absolute"

    def expressions(self, functions: Collection[str] = ()) -> tuple[Expression, ...]:
        """Those of every option, beginning with `where`. `functions` names the user's own."""
        single = [text for text in (self.where, self.weights) if text is not None]
        found = [parse_expression(text, functions) for text in single]
        for text in (*self.by, *self.cluster, *filter(None, [self.fold_by, self.time])):
            found += parse_labels(text, functions, clusters=text in self.cluster)
        return tuple(found)


def _require_text(option: str, given: object) -> None:
    if not isinstance(given, str):
        raise FormulaError(
            f"{option}= takes a column's name or an expression, as text. "
            "Add the values to the data as a column, and give its name."
        )
