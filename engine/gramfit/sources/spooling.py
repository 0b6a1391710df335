"""A temporary copy of a source that can be read only once."""

import itertools
import shutil
import tempfile
import weakref
from pathlib import Path

import pyarrow as pa

from gramfit.errors import DataError, SourceError
from gramfit.sources.piece import Request, Source


class Spool:
    """A `folder` of Arrow streams that hold the requested columns. It lasts as long as this."""

    def __init__(self, source: Source, request: Request) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="gramfit-"))
        weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)
        batches = (batch.data for piece in source.pieces(request) for batch in piece.batches())
        try:
            for number, (schema, run) in enumerate(itertools.groupby(batches, lambda b: b.schema)):
                with pa.ipc.new_stream(self.folder / f"{number:09}.arrows", schema) as writer:
                    for batch in run:
                        writer.write_batch(batch)
        except OSError as error:
            raise SourceError(
                f"This source can be read only once, and copying it to {self.folder} failed: "
                f"{error}. Set TMPDIR to a folder with more room."
            ) from error
        if not any(self.folder.iterdir()):
            raise DataError("The source has no rows. Check that it was not read before.")
