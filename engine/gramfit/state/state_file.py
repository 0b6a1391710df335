"""A saved file: read whole, replaced atomically, and locked by one update at a time."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from gramfit.base.atomic_write import replacing
from gramfit.errors import StateError
from gramfit.state import file_format
from gramfit.state.container import CHECKSUM_BYTES, PREFIX, STATE, Format
from gramfit.state.state import State

PathLike = str | os.PathLike[str]


class StateFile:
    """`checksum` is that of the state last read or written here, which alone a write replaces."""

    def __init__(self, path: PathLike, format: Format = STATE) -> None:
        self._format, self._noun = format, format.noun
        name = os.fspath(path) if isinstance(path, os.PathLike) else path
        if not isinstance(name, str) or not name or "\0" in name:
            raise StateError(f"A {self._noun}'s path must be text or a Path. Give a file's name.")
        if "://" in name:  # Not quoted, since it may hold credentials.
            raise StateError(
                f"A {self._noun} is saved to and loaded from a local or mounted file, not a URI. "
                "Copy it to or from the object store."
            )
        self.name = name
        self.path = Path(os.path.realpath(os.path.expanduser(name)))  # A link stays a link.
        self.checksum: bytes | None = None
        self._locked = False

    def read(self) -> State:
        return file_format.from_bytes(self.read_bytes(), self.name)

    def write(self, state: State) -> None:
        self.write_chunks(file_format.to_chunks(state))

    def read_bytes(self) -> bytes:
        with self._failing("read", "Check the path and the permissions"):
            self._require_plain_file(self.path.stat())
            with self.path.open("rb", buffering=0) as stream:
                size = os.fstat(stream.fileno()).st_size
                self._format.check_prefix(stream.read(PREFIX.size), size, self.name)
                stream.seek(0)
                data = stream.readall()
        self.checksum = data[-CHECKSUM_BYTES:]
        return data

    def write_chunks(self, chunks: list[bytes]) -> None:
        """After any crash, the file holds either its old contents or the new."""
        remedy = "Any earlier file there is whole; check the folder, the space and the permissions"
        with self._failing(f"save the {self._noun}", remedy), self._sole_writer():
            self._require_replaceable()
            with replacing(self.path, locked=self._locked) as stream:
                stream.writelines(chunks)
        self.checksum = chunks[-1]

    @contextmanager
    def _sole_writer(self) -> Iterator[None]:
        """Where files can be locked, let no other save come between the check and the rename."""
        with ExitStack() as stack:
            with suppress(ImportError, OSError):
                import fcntl

                self._require_plain_file(self.path.stat())
                old = stack.enter_context(self.path.open("r+b"))
                fcntl.flock(old, fcntl.LOCK_EX)
                stack.callback(fcntl.flock, old, fcntl.LOCK_UN)
            yield

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Wait for other updates of this file. The system frees the lock of a killed process."""
        try:
            import fcntl
        except ImportError:
            raise StateError(
                f"Changing {self.name} in place needs POSIX file locks, which this system lacks. "
                "From Python, use gramfit.load, update and save, in one process at a time."
            ) from None

        with self._failing("lock", "Check that its folder exists and can be written to"):
            lock = self.path.with_name(f".{self.path.name}.lock").open("ab")
        with lock:
            with self._failing("lock", "Keep it on a filesystem that supports locks"):
                fcntl.flock(lock, fcntl.LOCK_EX)
            self._locked = True
            try:
                yield
            finally:
                self._locked = False
                fcntl.flock(lock, fcntl.LOCK_UN)  # A forked worker may hold the file open.

    def _require_replaceable(self) -> None:
        try:
            status = self.path.stat()
        except FileNotFoundError:
            return
        self._require_plain_file(status)
        with self.path.open("rb") as stream:
            if not self._format.may_begin(stream.read(PREFIX.size)):
                raise StateError(
                    f"{self.name} exists and is not a gramfit {self._noun}, so it was left alone. "
                    "Save under another name, or delete it first."
                )
            stream.seek(max(0, status.st_size - CHECKSUM_BYTES))
            if self.checksum not in (None, stream.read()):
                raise StateError(
                    f"{self.name} has changed since this state was loaded from it or saved to it, "
                    "and saving would lose that change. Load it again and repeat the update, as "
                    "update_state does under a lock; or save under another name."
                )

    def _require_plain_file(self, status: os.stat_result) -> None:
        if not stat.S_ISREG(status.st_mode):
            raise StateError(
                f"{self.name} is a folder, a pipe or a device. Give a {self._noun}'s file."
            )

    @contextmanager
    def _failing(self, action: str, remedy: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = error.strerror or error
            raise StateError(f"Cannot {action} {self.name}: {cause}. {remedy}.") from error
