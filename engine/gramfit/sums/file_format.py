"""A state as bytes: a prefix, a JSON header, encoded sums, and a checksum of all three."""

from __future__ import annotations

import hashlib
import json
import struct
from dataclasses import asdict
from itertools import pairwise
from typing import Any

from gramfit import limits
from gramfit.design import Design, Options
from gramfit.errors import StateError
from gramfit.sums import encoding
from gramfit.sums.encoding import Cursor, count_from, refusing_damage, require
from gramfit.sums.ledger import Entry, Ledger, Ranges
from gramfit.sums.recipe import Recipe
from gramfit.sums.state import State

MAGIC = b"\x89GRAMFIT"
VERSION = 1
PREFIX = struct.Struct("<8sQQQ")  # The magic, the version, and the file's and header's lengths.
_CHECKSUM_BYTES = 32


def to_chunks(state: State) -> list[bytes]:
    """The file's bytes, in order."""
    recipe, design, entries = state.recipe, state.settled_design, state.ledger.entries
    blobs = [encoding.encode(state.folds), encoding.encode(state.unnamed)]
    counted = entries.values()
    header = {
        "formula": recipe.formula,
        "options": asdict(recipe.options),
        "per_file": recipe.per_file,
        "functions": recipe.functions,
        "design": design and json.loads(design.to_json()),
        "total": len(blobs[0]),
        "unnamed": len(blobs[1]),
        "ledger": {
            "keys": list(entries),
            "fingerprints": [entry.fingerprint for entry in counted],
            "stamps": [entry.stamp for entry in counted],
            "parts": [entry.parts for entry in counted],
            "partial": {key: entry.ranges for key, entry in entries.items() if not entry.whole},
            "own": [[*map(len, entry.own)] for entry in counted] if recipe.per_file else None,
            "shards": sorted(state.ledger.shards),
            "interrupted": state.ledger.interrupted,
        },
    }
    chunks = [json.dumps(header, separators=(",", ":")).encode(), *blobs]
    chunks += [blob for entry in counted for blob in entry.own]
    size = PREFIX.size + sum(map(len, chunks)) + _CHECKSUM_BYTES
    chunks.insert(0, PREFIX.pack(MAGIC, VERSION, size, len(chunks[0])))
    checksum = hashlib.sha256()
    for chunk in chunks:
        checksum.update(chunk)
    return [*chunks, checksum.digest()]


def check_prefix(start: bytes, size: int, name: str) -> None:
    """Refuse, from its first bytes and its size, a file that is not worth reading."""
    if not MAGIC.startswith(start[: len(MAGIC)]):
        raise StateError(f"{name} is not a gramfit state. Give a file that gramfit saved.")
    with refusing_damage(name):
        require(size >= PREFIX.size + _CHECKSUM_BYTES, f"it has only {size} bytes")
    _, version, promised, _ = PREFIX.unpack_from(start)
    if version > VERSION:
        raise StateError(
            f"{name} is in format version {version}, and this gramfit reads version {VERSION}. "
            "Upgrade gramfit; if no newer one wrote the file, it is damaged."
        )
    with refusing_damage(name):
        require(version == VERSION, "its version is unknown")
        require(size == promised, f"it has {size:,} bytes where it should have {promised:,}")


def from_bytes(data: bytes, name: str) -> State:
    check_prefix(data[: PREFIX.size], len(data), name)
    with refusing_damage(name):
        body = memoryview(data)[:-_CHECKSUM_BYTES]
        require(hashlib.sha256(body).digest() == data[-_CHECKSUM_BYTES:], "its checksum is wrong")
        cursor = Cursor(body[PREFIX.size :])
        header = json.loads(bytes(cursor.take(PREFIX.unpack_from(data)[3])))
        options, names = Options(**header["options"]), _texts(header["functions"])
        recipe = Recipe.of(header["formula"], options, header["per_file"], names)
        design = None
        if header["design"] is not None:
            design = Design.from_json(json.dumps(header["design"]))
            recipe.check_alike(
                Recipe(recipe.formula, design.options, recipe.per_file, tuple(names))
            )
        total, unnamed = (
            encoding.decode_or_fail(cursor.take(header[part]), design, options.folds or 1)
            for part in ("total", "unnamed")
        )
        ledger = _ledger(header["ledger"], cursor, recipe.per_file)
        require(not cursor.left, "bytes are left over")
        return State(recipe, design, ledger, (total,), unnamed)


def _ledger(saved: dict[str, Any], cursor: Cursor, per_file: bool) -> Ledger:
    keys, parts = _texts(saved["keys"]), saved["parts"]
    require({*map(type, parts)} <= {int} and min(parts, default=1) > 0, "a file has no parts")
    whole = {count: ((0, count),) for count in {*parts}}
    own: list[tuple[bytes, ...]] = [()] * len(keys)
    if per_file:  # These stay encoded until a removal needs them.
        own = [tuple(bytes(cursor.take(size)) for size in sizes) for sizes in saved["own"]]
        require(all(own), "a file lacks its own sums")
    columns = (_texts(saved["fingerprints"]), _texts(saved["stamps"]), parts, map(whole.get, parts))
    entries = dict(zip(keys, map(Entry._make, zip(*columns, own, strict=True)), strict=True))
    require(len(entries) == len(keys), "a file is repeated")
    for key, ranges in saved["partial"].items():
        entries[key] = entries[key]._replace(ranges=_ranges(ranges, entries[key].parts))
    shards = frozenset((count_from(i, n - 1), count_from(n)) for i, n in saved["shards"])
    require(sum({n for _, n in shards}) <= 10 * limits.SHARDS, "it has too many shards")
    return Ledger(entries, shards, saved["interrupted"] is True)


def _ranges(saved: list[list[int]], parts: int) -> Ranges:
    ranges = tuple((count_from(start, parts), count_from(stop, parts)) for start, stop in saved)
    edges = [edge for run in ranges for edge in run]
    require(edges and all(a < b for a, b in pairwise(edges)), "row groups are out of order")
    return ranges


def _texts(saved: Any) -> list[str]:
    require(isinstance(saved, list) and {*map(type, saved)} <= {str}, "a name is not text")
    texts: list[str] = saved
    return texts
