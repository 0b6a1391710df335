"""Anything to a list of pieces; a piece to Arrow batches."""

from gramfit.sources.files import FileSource
from gramfit.sources.opening import open_source
from gramfit.sources.piece import Batch, Piece, Portion, Request, Source
from gramfit.sources.stores import File

__all__ = ["Batch", "File", "FileSource", "Piece", "Portion", "Request", "Source", "open_source"]
