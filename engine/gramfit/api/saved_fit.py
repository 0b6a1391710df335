"""The state that `fit(save=)` writes."""

from dataclasses import replace

from gramfit.api.accumulator import Accumulator, holding
from gramfit.passes.model import Model
from gramfit.sources import FileSource, Source
from gramfit.sources.streams import members_of
from gramfit.state.checksums import Checksums
from gramfit.state.defaults import Defaults
from gramfit.state.entries import copy_key, entries_of, with_copies
from gramfit.state.ledger import Ledger
from gramfit.state.mutable_state import MutableState
from gramfit.state.recipe import Recipe
from gramfit.state.state import State
from gramfit.sums.folds import fold_of
from gramfit.sums.sums import Sums


def accumulator_of(
    model: Model, sums: Sums, source: Source, defaults: Defaults, checksums: Checksums
) -> Accumulator:
    """An accumulator of sums of the whole source, whose files it marks as counted."""
    design, ledger = sums.design, Ledger()
    for member in members_of(source):
        if isinstance(member, FileSource):
            files = {file.path: file for file in member.files}
            ledger = ledger.with_entries(entries_of(member.portions(), files, checksums))
            ledger = with_copies(ledger, ((copy_key(f), path) for f, path in member.repeats))
        else:
            ledger = replace(ledger, has_untracked_rows=True)
    empty = State.empty(Recipe.of(design.text, design.options, False, model.functions))
    state = State(empty.recipe, design, ledger, ((fold_of(sums),),), empty.untracked)
    return holding(MutableState(state.with_defaults(defaults), model.functions))
