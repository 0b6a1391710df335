"""A fit's passes, which refuse files that hold each other's rows."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from gramfit.errors import SourceError
from gramfit.parallel import Reading
from gramfit.parallel.runner import OnMerged
from gramfit.passes.gram_pass import GramPass
from gramfit.passes.key_counts import KeyCountPass
from gramfit.passes.reading.reader import Reader
from gramfit.sources import FileSource
from gramfit.sources.streams import members_of
from gramfit.state.checksums import ChecksumPass, Checksums
from gramfit.state.ledger import Entry
from gramfit.state.rewrites import (
    Rewrites,
    names_suggest_rewrite,
    rewrite_refusal,
    with_counts_that_add_up,
)


@dataclass(frozen=True, slots=True)
class CheckedReading(Reading):
    """Its first pass for sums also counts each file's rows, and hashes them only if it must."""

    refuses_rewrites: bool
    needs_checksums: bool
    checksums: Checksums = field(default_factory=dict)

    def reduce(self, task: Any, on_merged: OnMerged[Any] | None = None) -> Any:
        files = next((m for m in members_of(self.source) if isinstance(m, FileSource)), None)
        is_first = not (self.checksums or isinstance(task, KeyCountPass))
        checks = files is not None and len(files.files) > 1 and self.refuses_rewrites
        if not (files and is_first and (checks or self.needs_checksums)):
            return self.runner.reduce(task, self.source, on_merged)
        hashes = self.needs_checksums or names_suggest_rewrite([f.name for f in files.files])
        counting = ChecksumPass(task, task.reader, of_files=True, hashes=hashes)
        on_value = on_merged and (lambda value, pieces: on_merged(value[0], pieces))
        value, checksums = self.runner.reduce(counting, self.source, on_value)
        self.checksums.update(checksums)
        if checks:
            _refuse_rewrites(files, checksums if hashes else self._of_suspects(files, task.reader))
        return value

    def _of_suspects(self, source: FileSource, reader: Reader) -> Checksums:
        """Reads again the files whose numbers of rows suggest a compaction."""
        found = self.checksums
        counts = {name: found[name].used for file in source.files if (name := file.name) in found}
        if not (counts and (suspects := with_counts_that_add_up(counts))):
            return {}
        task = ChecksumPass(GramPass(reader), reader, of_files=True)
        again = source.only(file for file in source.files if file.name in suspects)
        return self.runner.reduce(task, again)[1]


def _refuse_rewrites(source: FileSource, checksums: Checksums) -> None:
    entries = {
        file.name: Entry("", 1, ((0, 1),), size=found.used, checksum=found.telling)
        for file in (source.files if checksums else ())
        if (found := checksums.get(file.name))
    }
    if pair := Rewrites({}).enter(entries):
        raise SourceError(rewrite_refusal(pair))
