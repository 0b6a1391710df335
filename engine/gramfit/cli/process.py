"""The command as a process: its streams, its signals, and how it ends."""

import gc
import io
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

from gramfit.base.terminal import printable_lines
from gramfit.cli.arguments import parse, respelt
from gramfit.errors import GramfitError

FAILED, INTERRUPTED, PIPE_CLOSED = 1, 130, 141  # The last two are 128 + the signal, as in shells.
_SECONDS_TO_UNWIND = 0.7
_interrupted = threading.Event()
_ending = threading.Lock()


def main() -> None:
    """Run the command in `sys.argv`, and end the process."""
    gc.set_threshold(100_000)  # Importing Numba makes many objects, and no garbage to look for.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        _watch_for_interrupt()
        status = run(sys.argv[1:])
    except BaseException:
        if not _interrupted.wait(0.05):  # Libraries turn Ctrl-C into errors of their own.
            raise
        status = INTERRUPTED
    _end(status)


def run(words: Sequence[str]) -> int:
    """Run a command, and give its exit status."""
    try:
        arguments = parse(words)
    except SystemExit as stop:  # After help, or a message about the usage.
        return int(stop.code or 0)
    from gramfit.cli import commands

    try:
        commands.perform(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        return PIPE_CLOSED
    except GramfitError as error:
        return _fail(respelt(str(error)))
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        return _fail(f"{place}{error.strerror or error}")
    except MemoryError:
        return _fail("Memory ran out. Use fewer terms, levels or groups, or fewer --threads.")
    return 0


def _fail(message: str) -> int:
    if not _interrupted.is_set():
        print("gramfit:", printable_lines(message), file=sys.stderr)
    return FAILED


def _watch_for_interrupt() -> None:
    """Ctrl-C unwinds the main thread as usual, but the process ends soon even if that stalls.

    Python raises KeyboardInterrupt only between its own instructions, and the compiler both runs
    for seconds at a time and swallows exceptions.
    """
    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    signal.set_wakeup_fd(sender.detach())
    usual_hook = sys.unraisablehook
    sys.unraisablehook = lambda lost: (
        None if _interrupted.is_set() or lost.exc_type is KeyboardInterrupt else usual_hook(lost)
    )

    def watch() -> None:
        while receiver.recv(1)[0] != signal.SIGINT:
            pass
        _interrupted.set()
        time.sleep(_SECONDS_TO_UNWIND)
        _end(INTERRUPTED)

    threading.Thread(target=watch, name="gramfit-interrupt", daemon=True).start()


def _end(status: int) -> None:
    """Leave without dismantling the interpreter, which takes as long as a small fit."""
    with _ending:
        if status and _interrupted.is_set():
            os.write(2, b"gramfit: Interrupted.\n")
            os._exit(INTERRUPTED)
        for stream in filter(None, (sys.stdout, sys.stderr)):
            with suppress(OSError):
                stream.flush()
        os._exit(status)
