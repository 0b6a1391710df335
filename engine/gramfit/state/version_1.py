"""Upgrading states of format version 1. What that lacked is unknown, and matches anything."""

import json
import re
from typing import Any
from zlib import crc32

from gramfit.base import labels
from gramfit.design import Design
from gramfit.design.meanings import Meanings
from gramfit.formula import with_carets_as_powers
from gramfit.state import encoding
from gramfit.state.defaults import OF_FITS
from gramfit.sums.folds import Folds, with_rows

_STATS_NAMES = {
    "stored": "stored_error",
    "computed": "computed_error",
    "peak": "max_block_norm",
    "dust": "abs_error",
    "bulk": "log_max_sum",
    "bulk_rows": "log_max_rows",
    "spikes": "block_norms",
    "spike_guesses": "block_norm_guesses",
    "spike_squares": "block_norm_squares",
}
_UNKNOWN = {"portable_hashes": "", "links": "", "inodes": 0, "ctimes": 0}
_UNKNOWN |= {"rowless": False, "checksums": 0, "varied": False, "samples": 0}


def upgraded_header(header: dict[str, Any]) -> dict[str, Any]:
    ledger, design = header["ledger"], header["design"]
    added: dict[str, Any] = {
        **_UNKNOWN,
        "sizes": [int(stamp.partition(":")[0] or 0) for stamp in ledger["stamps"]],
        "copies": {},
        "listings": [],
        # Of the files that an interrupted update set out to read, the last it reached is known.
        "pending": ledger["keys"][-1:] if ledger["interrupted"] else [],
        "unnamed": True,
    }
    if design:
        design |= {"options": _with_powers(design["options"]), "functions": header["functions"]}
        design["meanings"] = Meanings().to_plain()
        ordered = Design.from_json(json.dumps(design)).uses.ordered  # These levels stay sorted.
        design["meanings"] = Meanings.of({}, dict.fromkeys(ordered, ())).to_plain()
    return header | {
        "options": _with_powers(header["options"]),
        "defaults": {"csv": {}, "duplicates": None, "deleted": None}
        | {name: [] for name in OF_FITS},
        "ledger": added | ledger,
    }


def _with_powers(options: dict[str, Any]) -> dict[str, Any]:
    """`a^b` in these options was a power and not a combination."""
    texts = {name: [*map(with_carets_as_powers, options[name])] for name in ("by", "cluster")}
    fold_by = options["fold_by"] and with_carets_as_powers(options["fold_by"])
    return options | texts | {"fold_by": fold_by}


def upgraded_block(data: memoryview, design: Design | None, count: int) -> bytes:
    heads, arrays = encoding.split_block(data)
    for head in (head for head in heads if head["n"]):
        head["stats"] = [_STATS_NAMES.get(name, name) for name in head["record"]]
        head["levels"] = [[*map(_level, s)] if type(s) is list else s for s in head["levels"]]
    folds = encoding.folds_from(heads, arrays, design, count)
    for sums in with_rows(folds):
        sums.stats.computed_error[:] = 0.0  # It was a relative bound, which `stored` includes.
    return encoding.encode(folds)


def _level(saved: Any) -> Any:
    """A UUID was held as its bytes, decoded with escapes."""
    if not isinstance(saved, str):
        return saved
    data = re.sub(rb"\\x([89a-f][0-9a-f])", lambda m: bytes([int(m[1], 16)]), saved.encode())
    return labels.canonical(data) if labels.is_uuid(data) else saved


def id_fingerprint(folds: Folds) -> str:
    """What an id's rows were known by: their number, and a checksum of the columns' ranges."""
    ranges = (sums.stats.extents[:, sums.design.layout.centred] for sums in with_rows(folds))
    spelt = " ".join(f"{end + 0.0:.12g}" for ends in ranges for end in ends.flat)
    rows = sum(fold.n + fold.dropped for fold in folds)
    return f"{rows:,} {'row' if rows == 1 else 'rows'} (checksum {crc32(spelt.encode()):08x})"
