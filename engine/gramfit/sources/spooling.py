"""A temporary copy of a source that can be read only once."""

import itertools
import shutil
import tempfile
import weakref
from pathlib import Path

import pyarrow as pa

from gramfit.errors import DataError, SourceError
from gramfit.sources.opening import open_source
from gramfit.sources.piece import Request, Source


def spooled(source: Source, request: Request) -> Source:
    """The requested columns, in a folder of Arrow streams that lasts as long as the result."""
    folder = Path(tempfile.mkdtemp(prefix="gramfit-"))
    try:
        _copy(source, request, folder)
        copy = open_source(folder)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    weakref.finalize(copy, shutil.rmtree, folder, ignore_errors=True)
    return copy


def _copy(source: Source, request: Request, folder: Path) -> None:
    batches = (batch.data for piece in source.pieces(request) for batch in piece.batches())
    try:
        for number, (schema, run) in enumerate(itertools.groupby(batches, lambda b: b.schema)):
            with pa.ipc.new_stream(folder / f"{number:09}.arrows", schema) as writer:
                for batch in run:
                    writer.write_batch(batch)
    except OSError as error:
        raise SourceError(
            f"This source can be read only once, and copying it to {folder} failed: {error}. Set "
            "TMPDIR to a folder with more room."
        ) from error
    if not any(folder.iterdir()):
        raise DataError("The source has no rows. Check that it was not read before.")
