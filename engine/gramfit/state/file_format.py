"""A state as bytes: its header and its encoded sums."""

from __future__ import annotations

import gc
import io
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from itertools import pairwise
from operator import attrgetter
from typing import Any

from gramfit.base import limits
from gramfit.design import Design, Options
from gramfit.state import encoding, version_1
from gramfit.state.container import STATE
from gramfit.state.defaults import OF_FITS, Defaults
from gramfit.state.encoding import Cursor, count_from, list_of, refusing_damage, require
from gramfit.state.ledger import Entry, Ledger, Ranges, Shard, incomplete
from gramfit.state.recipe import Recipe
from gramfit.state.samples import SAMPLE_LENGTHS
from gramfit.state.state import State

# The ledger's parallel lists, with the field of `Entry` and the type that each holds.
_COLUMNS = {
    "fingerprints": ("fingerprint", str),
    "stamps": ("stamp", str),
    "parts": ("parts", int),
    "sizes": ("size", int),
    "links": ("link", str),
    "inodes": ("inode", int),
    "ctimes": ("ctime", int),
    "rowless": ("has_no_rows", bool),
    "checksums": ("checksum", int),
    "varied": ("is_varied", bool),
}


def to_chunks(state: State) -> list[bytes]:
    """The file's bytes, in order."""
    recipe, design, ledger = state.recipe, state.final_design, state.ledger
    entries = ledger.entries
    blobs = [encoding.encode(state.folds), encoding.encode(state.untracked)]
    counted = entries.values()
    samples = [entry.sample for entry in counted]
    header = {
        "formula": recipe.formula,
        "options": asdict(recipe.options),
        "per_file": recipe.per_file,
        "functions": recipe.functions,
        "defaults": asdict(recipe.defaults) | {"csv": dict(recipe.defaults.csv)},
        "design": design and json.loads(design.to_json()),
        "total": len(blobs[0]),
        "unnamed": len(blobs[1]),
        "ledger": {
            "keys": list(entries),
            **{
                name: _packed([*map(attrgetter(field), counted)])
                for name, (field, _) in _COLUMNS.items()
            },
            # Most are the fingerprints again.
            "portable_hashes": _packed(
                [e.portable_hash == e.fingerprint or e.portable_hash for e in counted]
            ),
            "samples": [*map(len, samples)],
            "partial": {key: entries[key].ranges for key in incomplete(entries)},
            "own": [[*map(len, entry.own_sums)] for entry in counted] if recipe.per_file else None,
            "copies": {key: entry.copies for key, entry in entries.items() if entry.copies},
            "shards": sorted(ledger.shards),
            "listings": sorted(ledger.listings),
            "interrupted": bool(ledger.pending),
            "pending": sorted(ledger.pending),
            "unnamed": ledger.has_untracked_rows,
        },
    }
    blobs += [blob for entry in counted for blob in entry.own_sums]
    return STATE.to_chunks(header, [*blobs, b"".join(samples)])


def _packed(column: list[Any]) -> Any:
    """Just its value, if it has only one."""
    return column[0] if column and column.count(column[0]) == len(column) else column


def from_bytes(data: bytes, name: str) -> State:
    version, header, cursor = STATE.parsed(data, name)
    with refusing_damage(name):
        if version == 1:
            header = version_1.upgraded_header(header)
        options, names = Options(**header["options"]), _texts(header["functions"])
        recipe = Recipe.of(header["formula"], options, header["per_file"], names)
        recipe = replace(recipe, defaults=_defaults(header["defaults"]))
        design = None
        if header["design"] is not None:
            design = Design.from_json(json.dumps(header["design"]))
            recipe.check_alike(
                Recipe(recipe.formula, design.options, recipe.per_file, tuple(names))
            )
        count = options.fold_count

        def block(size: int) -> bytes | memoryview:
            data = cursor.take(size)
            return version_1.upgraded_block(data, design, count) if version == 1 else data

        total, untracked = (
            encoding.folds_from(*encoding.split_block(block(header[part])), design, count)
            for part in ("total", "unnamed")
        )
        with _collector_paused():
            ledger = _ledger(header["ledger"], block, cursor, recipe.per_file)
        require(not cursor.left, "bytes are left over")
        return State(recipe, design, ledger, (total,), untracked)


def _defaults(saved: dict[str, Any]) -> Defaults:
    saved = {"lags": [], "missing_columns": None} | saved  # Older states have neither.
    of_fits: dict[str, Any] = {name: tuple(_texts(saved[name])) for name in OF_FITS}
    fitted = Defaults(**of_fits)
    return fitted.overridden(
        saved["csv"], saved["duplicates"], saved["deleted"], saved["missing_columns"]
    )


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Entries form no cycles, and searching them again and again would double a large load."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _ledger(
    saved: dict[str, Any],
    block: Callable[[int], bytes | memoryview],
    cursor: Cursor,
    per_file: bool,
) -> Ledger:
    def column(name: str) -> list[Any]:
        return values if isinstance(values := saved[name], list) else [values] * len(keys)

    keys = _texts(saved["keys"])
    columns = {field: list_of(kind, column(name)) for name, (field, kind) in _COLUMNS.items()}
    hashes = zip(columns["fingerprint"], column("portable_hashes"), strict=True)
    columns["portable_hash"] = _texts([first if own is True else own for first, own in hashes])
    parts = columns["parts"]
    require(min(parts, default=1) > 0, "a file has no parts")
    whole = {count: ((0, count),) for count in {*parts}}
    own: list[tuple[bytes, ...]] = [()] * len(keys)
    if per_file:  # These stay encoded until a removal needs them.
        own = [tuple(bytes(block(size)) for size in sizes) for sizes in saved["own"]]
        require(all(own), "a file lacks its own sums")
    sizes = list_of(int, column("samples"))
    require({*sizes} <= SAMPLE_LENGTHS, "a sample has the wrong size")
    columns["sample"] = [*map(io.BytesIO(cursor.take(sum(sizes))).read, sizes)]
    columns |= {"ranges": [*map(whole.get, parts)], "own_sums": own, "copies": [()] * len(keys)}
    rows = zip(*(columns[field] for field in Entry._fields), strict=True)
    entries = dict(zip(keys, map(partial(tuple.__new__, Entry), rows), strict=True))
    require(len(entries) == len(keys), "a file is repeated")
    for key, ranges in saved["partial"].items():
        entries[key] = entries[key]._replace(ranges=_ranges(ranges, entries[key].parts))
    for key, copies in saved["copies"].items():
        entries[key] = entries[key]._replace(copies=tuple(_texts(copies)))
    shards = frozenset(_shard(*shard) for shard in saved["shards"])
    require(sum({n for _, n in shards}) <= 10 * limits.SHARDS, "it has too many shards")
    listings = frozenset((_shard(*shard), str(a), str(b)) for shard, a, b in saved["listings"])
    pending = frozenset(_texts(saved["pending"]))
    return Ledger(entries, shards, listings, pending, saved["unnamed"] is not False)


def _shard(index: int, count: int) -> Shard:
    return count_from(index, count - 1), count_from(count)


def _ranges(saved: list[list[int]], parts: int) -> Ranges:
    ranges = tuple((count_from(start, parts), count_from(stop, parts)) for start, stop in saved)
    edges = [edge for run in ranges for edge in run]
    require(edges and all(a < b for a, b in pairwise(edges)), "row groups are out of order")
    return ranges


def _texts(saved: Any) -> list[str]:
    return list_of(str, saved)
