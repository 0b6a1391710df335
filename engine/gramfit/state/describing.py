"""A state in words, for `gramfit show` and for a repr."""

from dataclasses import asdict
from typing import Any

from gramfit.base.phrases import count_of
from gramfit.base.terminal import printable
from gramfit.design.variables import Local
from gramfit.formula import name_of
from gramfit.state.defaults import Defaults
from gramfit.state.ledger import ID_PREFIX, Ledger
from gramfit.state.state import State
from gramfit.sums.folds import summed, with_rows
from gramfit.sums.forgetting import at_latest_time, latest_time

_MOST_LISTED = 5


def summarise(state: State) -> str:
    settings = "".join(f", {name}={text}" for name, text in state.recipe.settings().items())
    sources = f" from {_sources(state.ledger)}" if state.ledger.entries else ""
    gaps = "".join(f"; {gap}" for gap in gaps_in(state.ledger))
    return f"{state.formula!r}{settings}: {count_of(state.n, 'row')}{sources}{gaps}"


def describe(state: State) -> str:
    ledger = state.ledger
    lines = [("formula", state.formula), *state.recipe.settings().items()]
    lines += _remembered(state.recipe.defaults)
    lines.append(("rows", f"{state.n:,} used, {state.dropped:,} left out"))
    latest, levels = _latest_and_levels(state)
    lines += [("latest", latest)] if latest else []
    lines += [("levels", f"{count:,} of {name}") for name, count in levels.items()]
    lines.append(("counted", _sources(ledger) or "no files"))
    keys = list(ledger.entries)
    if len(keys) > _MOST_LISTED:
        keys = [*keys[:2], f"({len(keys) - 4:,} more)", *keys[-2:]]
    lines += [("", key) for key in keys]
    lines += [("incomplete", gap) for gap in gaps_in(ledger)]
    return "\n".join(f"{name:<12}{printable(text)}" for name, text in lines)


def plain_values(state: State) -> dict[str, Any]:
    """What `describe` says, for JSON."""
    recipe, (latest, levels) = state.recipe, _latest_and_levels(state)
    return {
        "formula": state.formula,
        **asdict(recipe.options),
        "weight_kind": recipe.options.weights and recipe.options.weight_kind,
        "per_file": recipe.per_file,
        "functions": recipe.functions,
        "remembered": dict(_remembered(recipe.defaults)),
        "n": state.n,
        "dropped": state.dropped,
        "latest": latest,
        "levels": levels,
        "counted": list(state.ledger.entries),
        "incomplete": gaps_in(state.ledger),
    }


def _latest_and_levels(state: State) -> tuple[str | None, dict[str, int]]:
    """The latest time, if the state forgets; and how many levels each label has."""
    for sums in with_rows(summed((fold,) for fold in at_latest_time(state.folds))):
        levels = {
            name_of(label.expression): int((sums.level_counts(number) > 0).sum())
            for number, label in enumerate(sums.design.labels)
            if not isinstance(label.source, Local)
        }
        return latest_time(sums) if sums.design.forgetting else None, levels
    return None, {}


def gaps_in(ledger: Ledger) -> list[str]:
    """The signs that the state lacks a part of its data."""
    gaps = []
    if ledger.shards and (missing := ledger.missing_shards):
        listed = ", ".join(f"{index}/{count}" for index, count in missing[: 4 * _MOST_LISTED])
        more = ", ..." if len(missing) > 4 * _MOST_LISTED else ""
        gaps.append(f"missing {count_of(len(missing), 'shard')}: {listed}{more}")
    if ledger.listings and ledger.shards_disagree:
        gaps.append("its shards were made from different listings of the files")
    if ledger.pending:
        gaps.append("an update was interrupted, and running it again will finish it")
    if partial := sum(not entry.is_complete for entry in ledger.entries.values()):
        gaps.append(f"{count_of(partial, 'file')} counted only in part")
    return gaps


def _remembered(defaults: Defaults) -> list[tuple[str, str]]:
    settings = {
        "penalty": " or ".join(defaults.penalty) if defaults.penalty != ("None",) else "",
        "se": " or ".join(defaults.se) if defaults.se != ("classical",) else "",
        "csv": ", ".join(f"{name}={value!r}" for name, value in defaults.csv),
        "duplicates": defaults.duplicates,
        "deleted": defaults.deleted,
        "missing_columns": defaults.missing_columns,
    }
    return [(name, text) for name, text in settings.items() if text]


def _sources(ledger: Ledger) -> str:
    ids = sum(key.startswith(ID_PREFIX) for key in ledger.entries)
    counts = {"file": len(ledger.entries) - ids, "id": ids}
    return " and ".join(count_of(count, noun) for noun, count in counts.items() if count)
