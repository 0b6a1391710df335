"""A fit's passes, which refuse files that hold each other's rows."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from gramfit.errors import SourceError
from gramfit.parallel import Reading
from gramfit.parallel.runner import OnMerged
from gramfit.passes.gram_pass import GramPass
from gramfit.passes.key_counts import KeyCountPass
from gramfit.sources import FileSource
from gramfit.sources.streams import members_of
from gramfit.state.checksums import ChecksumPass, Checksums
from gramfit.state.ledger import Entry
from gramfit.state.rewrites import Comparison, Rereading
from gramfit.state.samples import may_share_rows


@dataclass(frozen=True, slots=True)
class CheckedReading(Reading):
    """Its first pass for sums also takes a checksum of each file's rows, as an update does.

    Unless a state needs them, it only screens the files, and reads the suspects again.
    """

    refuses_rewrites: bool
    needs_checksums: bool
    checksums: Checksums = field(default_factory=dict)

    def reduce(self, task: Any, on_merged: OnMerged[Any] | None = None) -> Any:
        files = next((m for m in members_of(self.source) if isinstance(m, FileSource)), None)
        is_first = not (self.checksums or isinstance(task, KeyCountPass))
        checks = files and is_first and self.refuses_rewrites and files.reads_several(task.request)
        if not (files and is_first and (checks or self.needs_checksums)):
            return self.runner.reduce(task, self.source, on_merged)
        hashing = ChecksumPass(task, task.reader, is_screen=not self.needs_checksums)
        on_value = on_merged and (lambda value, pieces: on_merged(value[0], pieces))
        value, found = self.runner.reduce(hashing, self.source, on_value)
        self.checksums.update(found)
        if checks and (refusal := self._refusal(files, hashing, found)):
            raise SourceError(refusal)
        return value

    def _refusal(self, files: FileSource, hashing: ChecksumPass, found: Checksums) -> str | None:
        if not may_share_rows([each.sample for each in found.values() if each.total]):
            return None
        reader = hashing.reader
        rereading = Rereading(files.whole_file, reader.design.columns, files.files[0].store)
        comparison = Comparison([], _entries(files, found), rereading)
        refusal = None if hashing.is_screen else comparison.rewrite_refusal()
        if hashing.is_screen and (names := comparison.suspects()):
            again = files.only(file for file in files.files if file.name in names)
            whole = self.runner.reduce(ChecksumPass(GramPass(reader), reader), again)[1]
            refusal = Comparison([], _entries(files, found | whole), rereading).rewrite_refusal()
        return refusal or comparison.overlap_refusal()


def _entries(files: FileSource, checksums: Checksums) -> dict[str, Entry]:
    return {
        name: Entry(
            "",
            1,
            ((0, 1),),
            f.stamp,
            f.size,
            checksum=c.total,
            is_varied=c.is_varied,
            sample=c.sample,
        )
        for f in files.files
        if (c := checksums.get(name := f.name))
    }
