"""Writing a file so that, after any crash, it holds either its old contents or all the new."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(target: Path, *, locked: bool = False) -> Iterator[BinaryIO]:
    """A hidden temporary file, which takes the target's place and permissions at the end.

    Under a lock on the target its name is fixed, so that killed runs do not leave one each.
    """
    name = target.name if locked else f"{target.name[:50]}.{os.urandom(8).hex()}"
    temporary = target.with_name(f".{name}.tmp")
    try:
        temporary.unlink(missing_ok=True)
        with temporary.open("xb") as stream:
            with suppress(FileNotFoundError):
                shutil.copymode(target, temporary)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        temporary.replace(target)
    except BaseException:
        with suppress(OSError):
            temporary.unlink()
        raise
    _sync_folder(target.parent)


def _sync_folder(folder: Path) -> None:
    """Make a rename last through a power cut, where the system can.

    Windows and some mounts refuse, and the file is in its place by now whatever they say.
    """
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
