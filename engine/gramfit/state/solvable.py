"""A state's sums, once it is known that they may be solved."""

from gramfit.errors import DataError, StateError
from gramfit.state.describing import gaps_in
from gramfit.state.state import State
from gramfit.sums.downdating import check_digits_remain
from gramfit.sums.folds import summed
from gramfit.sums.forgetting import at_latest_time
from gramfit.sums.row_counts import RowCounts
from gramfit.sums.sums import Sums


def require_complete(state: State, allow_incomplete: bool) -> State:
    if not allow_incomplete and (gaps := gaps_in(state.ledger)):
        remedy = "Merge the shards that it lacks, or update it with all the data"
        if partial := [key for key, entry in state.ledger.entries.items() if not entry.is_complete]:
            undo = "remove it from the state" if state.recipe.per_file else "make the state again"
            remedy += (
                f". If a file that it has in part, such as {partial[0]}, has been deleted, restore "
                f"it first or {undo}"
            )
        raise StateError(
            f"The state is incomplete: {'; '.join(gaps)}. {remedy}; or give allow_incomplete=True "
            "to fit the rows that it has."
        )
    return state


def total_of(state: State) -> Sums:
    folds = at_latest_time(state.folds)
    return sums_of(state, folds[0] if len(folds) == 1 else summed((fold,) for fold in folds)[0])


def sums_of(state: State, fold: RowCounts) -> Sums:
    if not isinstance(fold, Sums):
        if state.design is None:
            raise DataError(
                "There are no rows to fit. Update the state with data that has usable rows."
            )
        return Sums(state.design).merge_left_out(fold)
    if fold.subtracted:
        check_digits_remain(fold)
    return fold
