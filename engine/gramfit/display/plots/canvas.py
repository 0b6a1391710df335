"""The axes that a plot is drawn on, their look, and the file that they are saved to."""

from __future__ import annotations

import io
import os
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gramfit.errors import FormulaError, GramfitError, SourceError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Told apart with any common colour blindness.
DATA, MODEL, FAINT, INK = "#1f5f9e", "#d55e00", "#a9b4bf", "#444b52"
WIDTH, HEIGHT = 7.2, 4.4  # Inches.
_DOTS_PER_INCH = 130

Destination = str | os.PathLike[str] | None


class MissingExtraError(GramfitError, ImportError):
    """A feature needs a library that is not installed."""


class Canvas:
    """All text is drawn here, so that a `$` in a name never starts mathematics."""

    def __init__(self, ax: Any, path: Destination) -> None:
        try:
            from matplotlib.figure import Figure
        except ImportError as error:
            raise MissingExtraError(
                "Plots need matplotlib. Install it with: pip install matplotlib"
            ) from error
        self.owned, self._path = ax is None, None if path is None else Path(path).expanduser()
        self.ax: Any = ax or Figure((WIDTH, HEIGHT), layout="constrained").add_subplot()
        self.figure: Figure = self.ax.figure.figure  # The root, even from a subfigure.
        formats = self.figure.canvas.get_supported_filetypes()
        if self._path and self._path.suffix[1:].lower() not in formats:
            raise FormulaError(
                f"{self._path} does not name a picture format. End it in .png, .svg or .pdf."
            )
        self._line = 110 if self.owned else 60  # The letters of a caption that span the axes.
        self.ax.spines[["top", "right"]].set_visible(False)
        self.ax.tick_params(labelsize=9, color=INK)

    def panels(self, count: int) -> list[Canvas]:
        """Divide the figure into two columns of panels, unless the axes are the caller's."""
        if count == 1 or not self.owned:
            return [self]
        rows = (count + 1) // 2
        self.ax.remove()
        self.figure.set_size_inches(1.3 * WIDTH, 0.8 * HEIGHT * rows)
        return [Canvas(self.figure.add_subplot(rows, 2, at + 1), None) for at in range(count)]

    def size_for_rows(self, rows: int) -> None:
        """Make the figure as tall as a list of so many names needs."""
        self._line = min(self._line, 70)  # The names take some of the width.
        if self.owned:
            self.figure.set_figheight(max(2.0, 1.2 + 0.27 * rows))

    def label(self, title: str, caption: str, x: str, y: str) -> None:
        plain = {"parse_math": False, "usetex": False}
        lines = textwrap.wrap(caption, self._line, max_lines=4)
        pad = 8 + 11 * len(lines)
        title = textwrap.shorten(clipped(title, 1_000), self._line * 2 // 3, placeholder=" …")
        self.ax.set_title(title, loc="left", fontsize=11, pad=pad, **plain)
        place = {"xycoords": "axes fraction", "textcoords": "offset points", "va": "bottom"}
        self.ax.annotate("\n".join(lines), (0, 1), (0, 5), color=INK, size=8.5, **place, **plain)
        self.ax.yaxis.set_offset_position("right")  # A power of ten would cover the caption.
        self.ax.set_xlabel(clipped(x, 70), **plain)
        self.ax.set_ylabel(clipped(y, 45), **plain)

    def name_ticks(self, axis: Any, names: Sequence[str], **style: Any) -> None:
        texts = [clipped(name, 40) for name in names]
        axis.set_ticks(range(len(names)), texts, parse_math=False, usetex=False, **style)

    def colour_bar(self, image: Any, name: str) -> None:
        bar = self.ax.figure.colorbar(image, ax=self.ax, pad=0.02)
        bar.set_label(clipped(name, 45), parse_math=False, usetex=False)
        bar.outline.set_visible(False)
        bar.ax.tick_params(labelsize=9)

    def legend(self) -> None:
        if self.owned:  # Below the axes, where it hides nothing.
            self.figure.legend(loc="outside lower center", ncols=4, fontsize=8.5, frameon=False)
        else:
            self.ax.legend(fontsize=8.5, edgecolor="none")

    def finish(self) -> Figure:
        if self._path:
            picture = io.BytesIO()  # Drawn in full before the file is touched.
            self.figure.savefig(picture, format=self._path.suffix[1:].lower(), dpi=_DOTS_PER_INCH)
            try:
                self._path.write_bytes(picture.getvalue())
            except OSError as error:
                raise SourceError(
                    f"Cannot write {self._path}: {error.strerror}. Check the folder."
                ) from error
        return self.figure


def clipped(text: str, width: int) -> str:
    """On one line, with the middle left out: a name's end often tells it from its neighbours."""
    text = "".join(c if c.isprintable() else " " for c in text)
    return text if len(text) <= width else f"{text[: width // 2]}…{text[1 - width // 2 :]}"
