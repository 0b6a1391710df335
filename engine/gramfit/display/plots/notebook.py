"""Showing a figure in a Jupyter notebook exactly once, whether or not pyplot is in use."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# By the id of a figure that the running cell has yet to show, what shows it. The oldest is first.
_waiting: dict[int, Callable[[], None]] = {}


def show_once(figure: Figure, *, unasked: bool) -> None:
    """Until the cell ends, show the figure only if it has changed since it was last shown.

    Otherwise one that pyplot made would appear as the cell's value, and then again from pyplot.
    With `unasked`, it appears even if nothing displays it, as a figure of pyplot's does.
    """
    shell: Any = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if not hasattr(shell, "kernel"):
        return
    printers, key = shell.display_formatter.ipython_display_formatter.singleton_printers, id(figure)
    if key in printers:
        return
    is_shown = False

    def show(*_: object) -> None:
        nonlocal is_shown
        while key in _waiting and (oldest := next(iter(_waiting))) != key:
            _waiting[oldest]()  # So that figures appear in the order in which they were made.
        _waiting.pop(key, None)
        if figure.stale or not is_shown:
            del printers[key]  # Or formatting would call this again.
            try:
                shell.display_pub.publish(*shell.display_formatter.format(figure))
            finally:
                printers[key], figure.stale, is_shown = show, False, True

    def end_cell() -> None:
        shell.events.unregister("post_execute", end_cell)
        if key in _waiting:
            show()
        del printers[key]

    printers[key] = show
    if unasked:
        _waiting[key] = show
    shell.events.register("post_execute", end_cell)
