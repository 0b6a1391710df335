"""The state that `fit(save=)` writes."""

from dataclasses import replace
from typing import Any

from gramfit.api.accumulator import Accumulator, holding
from gramfit.estimators.least_squares import read_problem
from gramfit.estimators.problem import Problem
from gramfit.parallel import Reading
from gramfit.passes.accumulation import KernelPolicy
from gramfit.passes.gram_pass import GramPass
from gramfit.passes.model import Model
from gramfit.sources import FileSource, Source
from gramfit.sources.streams import members_of
from gramfit.state.checksums import ChecksumPass, Checksums
from gramfit.state.defaults import Defaults
from gramfit.state.entries import entries_of
from gramfit.state.ledger import Ledger
from gramfit.state.mutable_state import MutableState
from gramfit.state.recipe import Recipe
from gramfit.state.state import State
from gramfit.sums.folds import fold_of
from gramfit.sums.sums import Sums


def read_with_checksums(
    model: Model, reading: Reading, defaults: Defaults
) -> tuple[Problem, Checksums]:
    """As `read_problem`, with the checksums of the files' rows from its first pass."""
    checksums = Checksums()
    if not any(isinstance(member, FileSource) for member in members_of(reading.source)):
        return read_problem(model, reading, defaults), checksums

    def first_pass(model: Model, reading: Reading, policy: KernelPolicy, on_merged: Any) -> Sums:
        task = ChecksumPass(GramPass(model.reader, policy), model.reader, of_files=True)
        on_sums = on_merged and (lambda value, pieces: on_merged(value[0], pieces))
        value: tuple[Sums, Checksums] = reading.reduce(task, on_sums)
        checksums.update(value[1])
        return value[0]

    return read_problem(model, reading, defaults, first_pass), checksums


def accumulator_of(
    model: Model, sums: Sums, source: Source, defaults: Defaults, checksums: Checksums
) -> Accumulator:
    """An accumulator of sums of the whole source, whose files it marks as counted."""
    design, ledger = sums.design, Ledger()
    for member in members_of(source):
        if isinstance(member, FileSource):
            files = {file.path: file for file in member.files}
            ledger = ledger.with_entries(entries_of(member.portions(), files, checksums))
        else:
            ledger = replace(ledger, has_untracked_rows=True)
    empty = State.empty(Recipe.of(design.text, design.options, False, model.functions))
    state = State(empty.recipe, design, ledger, ((fold_of(sums),),), empty.untracked)
    return holding(MutableState(state.with_defaults(defaults), model.functions))
