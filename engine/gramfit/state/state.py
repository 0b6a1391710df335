"""`State`: sums together with the ledger of what they hold. No operation changes one."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from itertools import chain
from operator import attrgetter

from gramfit.design import Design
from gramfit.errors import StateError
from gramfit.state import encoding
from gramfit.state.defaults import Defaults
from gramfit.state.ledger import Ledger
from gramfit.state.recipe import Recipe
from gramfit.sums.downdating import difference
from gramfit.sums.folds import NO_ROWS, Folds, stacked, summed, with_rows
from gramfit.sums.forgetting import in_latest_windows, refuse_gaps, spans_of
from gramfit.sums.sums import Sums, check_bare_texts
from gramfit.sums.time_spans import Spans
from gramfit_kernels.arrays import Floats

_WINDOW = attrgetter("window")


class State:
    """Until it has rows, its design is provisional: the next source is bound afresh.

    With per_file, `untracked` holds the rows that came with neither a path nor an id. They and the
    entries' own sums add up to the total. The total is held as `subtotals` that are yet to be
    added together (see `stacked`), and is worked out again if there are none.
    """

    __slots__ = ("_subtotals", "design", "ledger", "recipe", "untracked")

    def __init__(
        self,
        recipe: Recipe,
        design: Design | None,
        ledger: Ledger,
        subtotals: tuple[Folds, ...],
        untracked: Folds,
    ) -> None:
        self.recipe, self.design, self.ledger = recipe, design, ledger
        self._subtotals, self.untracked = subtotals, untracked

    @staticmethod
    def empty(recipe: Recipe) -> State:
        nothing = (NO_ROWS,) * recipe.options.fold_count
        return State(recipe, None, Ledger(), (nothing,), nothing)

    @property
    def folds(self) -> Folds:
        if len(self.subtotals) > 1:
            self._subtotals = (summed(self._subtotals),)
        return self._subtotals[0]

    @property
    def subtotals(self) -> tuple[Folds, ...]:
        if not self._subtotals:
            own = (blob for entry in self.ledger.entries.values() for blob in entry.own_sums)
            decoded = (encoding.decode(blob, self.design, len(self.untracked)) for blob in own)
            self._subtotals = in_latest_windows((summed(chain([self.untracked], decoded)),))
        return self._subtotals

    @property
    def n(self) -> int:
        return sum(fold.n for subtotal in self.subtotals for fold in subtotal)

    @property
    def dropped(self) -> int:
        return sum(fold.dropped for subtotal in self.subtotals for fold in subtotal)

    @property
    def final_design(self) -> Design | None:
        """The design, once it is final: there are rows, or a filter has relied on it."""
        design = self.design
        if design is None or isinstance(self.subtotals[0][0], Sums) or self.n:
            return design
        filtered = any(fold.filtered for subtotal in self.subtotals for fold in subtotal)
        zones, orders = design.meanings.zones, design.meanings.orders
        return design if zones or any(order or filtered for _, order in orders) else None

    @property
    def formula(self) -> str:
        """As given until the design is final; then with `.` spelt out."""
        design = self.final_design
        return design.text if design else self.recipe.formula

    def with_ledger(self, ledger: Ledger) -> State:
        return State(self.recipe, self.design, ledger, self._subtotals, self.untracked)

    def with_defaults(self, defaults: Defaults) -> State:
        recipe = replace(self.recipe, defaults=defaults)
        return State(recipe, self.design, self.ledger, self._subtotals, self.untracked)

    @property
    def centres(self) -> Floats | None:
        """Those of the latest sums. New sums about them merge with no move."""
        latest = with_rows(self.subtotals[-1])
        return max(latest, key=_WINDOW).centres if latest else None

    def plus(self, design: Design, fresh: Folds, ledger: Ledger, *, tracked: bool) -> State:
        """With more rows, and the ledger that accounts for them. May change `fresh`."""
        for sums in with_rows(fresh):  # Which may have learnt more of their columns.
            design = design.joined(sums.design)
        if design.bare_texts and not self.n:  # Later, the rows are kept and solving refuses them.
            (total,) = summed((fold,) for fold in fresh)
            if isinstance(total, Sums):
                check_bare_texts(design, total)
        if design.forgetting:
            refuse_gaps(design, spans_of([fresh]), [spans_of(self.subtotals)])
        untracked = self.untracked
        if not (tracked or ledger.has_untracked_rows):
            ledger = replace(ledger, has_untracked_rows=True)
        if self.recipe.per_file and not tracked:
            untracked = summed((untracked, fresh))
        subtotals = stacked(self.subtotals, fresh)
        subtotals = in_latest_windows(subtotals) if design.forgetting else subtotals
        return State(self.recipe, design, ledger, subtotals, untracked)

    def without(self, keys: Collection[str]) -> State:
        """Without these entries, which have their own sums or no rows."""
        if not keys:
            return self
        subtotals = () if self.recipe.per_file else self._subtotals  # Summed again when needed.
        return State(self.recipe, self.design, self.ledger.without(keys), subtotals, self.untracked)

    def less(self, other: State) -> State:
        design, ledger = self._joined(other).design, self.ledger.less(other.ledger)
        if self.recipe.options.half_life and spans_of(
            [other.untracked if self.recipe.per_file else other.folds]
        ):
            raise StateError(
                "A state with half_life= cannot subtract rows, since they may have made it forget "
                "others. Make it with per_file=True, and take out whole files, or data with an id=."
            )
        if self.recipe.per_file:
            untracked = tuple(map(difference, self.untracked, other.untracked))
            return State(self.recipe, design, ledger, (), untracked)
        rest = tuple(map(difference, self.folds, other.folds))
        return State(self.recipe, design, ledger, (rest,), self.untracked)

    @staticmethod
    def merged(states: Iterable[State]) -> State:
        """Takes the states one at a time, so that they need not all be in memory."""
        ledgers: list[Ledger] = []
        untracked: list[Folds] = []
        defaults: list[Defaults] = []
        spans: list[Spans] = []
        leader: State | None = None  # Gives the design: the first with rows, or else the first.

        def checked() -> Iterator[Folds]:
            nonlocal leader
            for state in states:
                leader = (leader or state)._joined(state)
                if leader.final_design is None and (state.final_design or not leader.design):
                    leader = state
                ledgers.append(state.ledger)
                untracked.append(state.untracked)
                defaults.append(state.recipe.defaults)
                spans.append(spans_of(state.subtotals))
                yield from state.subtotals
            if leader is None:
                raise StateError("There are no states to merge. Give at least one.")

        total = in_latest_windows((summed(checked()),))
        assert leader is not None
        if leader.design and leader.design.forgetting:
            refuse_gaps(leader.design, (), spans)
        recipe = replace(leader.recipe, defaults=Defaults.merged(defaults))
        return State(recipe, leader.design, Ledger.merged(ledgers), total, summed(untracked))

    def _joined(self, other: State) -> State:
        """With what the other's design knows too. Refuses sums that mean something else."""
        if self.design is other.design and self.recipe == other.recipe:
            return self
        ours, theirs = self.final_design, other.final_design
        design = ours.joined(theirs) if ours and theirs else self.design
        self.recipe.check_alike(other.recipe, formulas=not (ours and theirs))
        return State(self.recipe, design, self.ledger, self._subtotals, self.untracked)
