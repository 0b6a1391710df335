"""The axes that a plot is drawn on, their look, and the file that they are saved to."""

from __future__ import annotations

import io
import os
import textwrap
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit.base.phrases import shortened
from gramfit.display.plots.notebook import show_once
from gramfit.errors import FormulaError, GramfitError, SourceError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Told apart with any common colour blindness.
DATA, MODEL, FAINT, INK = "#1f5f9e", "#d55e00", "#a9b4bf", "#444b52"
SERIES = (DATA, MODEL, "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#8a8a8a")
WIDTH, HEIGHT = 7.2, 4.4  # Inches.
_DOTS_PER_INCH, _SCREEN_DOTS_PER_INCH = 200, 110
_LETTERS_AN_INCH = 15.5  # Of a caption.
_NARROW = 4.5  # Inches, in which the names of twelve months would collide.
_TWO_LINES: dict[str, Any] = {"max_lines": 2, "placeholder": " ..."}
_LIKE_RANGES = 3  # Two axes whose ranges are within this factor are taken to have like units.

Destination = str | os.PathLike[str] | None


class MissingExtraError(GramfitError, ImportError):
    """A feature needs a library that is not installed."""


class Canvas:
    """All text is drawn here, so that a `$` in a name never starts mathematics."""

    def __init__(self, ax: Any, path: Destination, aspect: str | None = None) -> None:
        try:
            from matplotlib.figure import Figure
        except ImportError as error:
            raise MissingExtraError(
                "Plots need matplotlib. Install it with: pip install matplotlib"
            ) from error
        if aspect not in (None, "equal", "auto"):
            raise FormulaError(f'The aspect {aspect!r} is unknown. Use "equal" or "auto".')
        self._aspect = aspect
        self.owned, self._path = ax is None, None if path is None else Path(path).expanduser()
        self.ax: Any = ax or Figure((WIDTH, HEIGHT), layout="constrained").add_subplot()
        self.figure: Figure = self.ax.figure.figure  # The root, even from a subfigure.
        formats = self.figure.canvas.get_supported_filetypes()
        if self._path and self._path.suffix[1:].lower() not in formats:
            raise FormulaError(
                f"{self._path} does not name a picture format. End it in .png, .svg or .pdf."
            )
        inches = WIDTH - 0.6 if self.owned else max(2.3, self.ax.bbox.width / self.figure.dpi)
        self._line = int(_LETTERS_AN_INCH * inches)  # The letters of a caption that span the axes.
        if self.owned:
            self.ax.ticklabel_format(useOffset=False)  # An offset in the corner is easily missed.
        self.ax.spines[["top", "right"]].set_visible(False)
        self.ax.tick_params(labelsize=9, color=INK)

    def panels(self, count: int) -> list[Canvas]:
        """Divide the figure into two columns of panels, unless the axes are the caller's."""
        if count == 1 or not self.owned:
            return [self]
        rows = (count + 1) // 2
        self.ax.remove()
        self.figure.set_size_inches(1.3 * WIDTH, 0.8 * HEIGHT * rows)
        return [
            Canvas(self.figure.add_subplot(rows, 2, at + 1), None, self._aspect)
            for at in range(count)
        ]

    def name_rows(self, names: Sequence[str], spare_rows: int = 0) -> None:
        """List the names down the left, in a figure that has room for them."""
        self.name_ticks(self.ax.yaxis, names)
        self.ax.set_ylim(len(names) - 0.4, -0.6)
        self._line = min(self._line, 70)  # The names take some of the width.
        if self.owned:
            longest = max(len(text.get_text()) for text in self.ax.get_yticklabels())
            height = max(2.0, 1.2 + 0.27 * (len(names) + spare_rows))
            self.figure.set_size_inches(max(WIDTH, 5.4 + longest / _LETTERS_AN_INCH), height)

    def lay_out_map(self, image: Any, name: str, *, plain_numbers: bool) -> None:
        """Add a colour bar, and give both axes one scale if asked or if their units seem alike."""
        ratio = np.ptp(self.ax.get_ylim()) / np.ptp(self.ax.get_xlim())
        alike = plain_numbers and 1 / _LIKE_RANGES <= ratio <= _LIKE_RANGES
        width = self._line / _LETTERS_AN_INCH - 1  # Inches, less the colour bar's.
        if self._aspect == "equal" or (alike and not self._aspect):
            self.ax.set_aspect("equal")
            if self.owned:
                width = min(width, HEIGHT / ratio)
                self.figure.set_size_inches(max(width, 2) + 1.9, max(width * ratio, 1) + 1.3)
        self._line = int(_LETTERS_AN_INCH * (max(width, 2) + 0.4))
        beside = self.ax.inset_axes([1 + 0.12 / width, 0, 0.15 / width, 1])
        values = image.get_array()
        is_clipped = values.min() < image.norm.vmin or values.max() > image.norm.vmax
        bar = self.ax.figure.colorbar(image, cax=beside, **{"extend": "both"} if is_clipped else {})
        bar.set_label(clipped(name, 45), parse_math=False, usetex=False)
        bar.outline.set_visible(False)
        bar.ax.tick_params(labelsize=9)
        self.format_dates()

    def format_dates(self) -> None:
        from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, DateLocator

        for axis in (self.ax.xaxis, self.ax.yaxis):
            if isinstance(locator := axis.get_major_locator(), DateLocator):
                is_narrow = axis is self.ax.xaxis and self._line < _NARROW * _LETTERS_AN_INCH
                if is_narrow and isinstance(locator, AutoDateLocator):
                    locator = AutoDateLocator(locator.tz, 3, 8)  # type: ignore[no-untyped-call]
                    axis.set_major_locator(locator)
                axis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]

    def label(self, title: str, caption: str, x: str, y: str) -> None:
        plain = {"parse_math": False, "usetex": False}
        lines = textwrap.wrap(caption, self._line, max_lines=4)
        pad = 8 + 11 * len(lines)
        title = "\n".join(textwrap.wrap(clipped(title, 1_000), self._line * 7 // 10, **_TWO_LINES))
        self.ax.set_title(title, loc="left", fontsize=11, pad=pad, **plain)
        place = {"xycoords": "axes fraction", "textcoords": "offset points", "va": "bottom"}
        self.ax.annotate("\n".join(lines), (0, 1), (0, 5), color=INK, size=8.5, **place, **plain)
        self.ax.yaxis.set_offset_position("right")  # A power of ten would cover the caption.
        self.ax.set_xlabel(clipped(x, 70), **plain)
        self.ax.set_ylabel(clipped(y, 45), **plain)

    def name_ticks(
        self, axis: Any, names: Sequence[str], places: Iterable[int] = (), **style: Any
    ) -> None:
        texts = [*map(_on_one_line, shortened(names, 44))]
        axis.set_ticks(
            [*places] or range(len(names)), texts, parse_math=False, usetex=False, **style
        )

    def legend(self) -> None:
        if self.owned:  # Below the axes, where it hides nothing.
            self.figure.legend(loc="outside lower center", ncols=4, fontsize=8.5, frameon=False)
        else:
            self.ax.legend(fontsize=8.5, edgecolor="none")

    def finish(self) -> Figure:
        if self._path:
            form = self._path.suffix[1:].lower()
            picture = _rendered(self.figure, form, _DOTS_PER_INCH, cropped=self.owned)
            try:
                self._path.write_bytes(picture)
            except OSError as error:
                raise SourceError(
                    f"Cannot write {self._path}: {error.strerror}. Check the folder."
                ) from error
        if self.owned:  # A notebook knows how to show a figure only once pyplot has drawn one.
            vars(self.figure)["_repr_png_"] = partial(
                _rendered, self.figure, "png", _SCREEN_DOTS_PER_INCH
            )
        show_once(self.figure, unasked=self.owned and not self._path)
        return self.figure


def _rendered(figure: Figure, form: str, dots_per_inch: int, cropped: bool = True) -> bytes:
    """Cropping also takes in any label that a fixed aspect pushed over the edge."""
    picture = io.BytesIO()
    figure.savefig(
        picture, format=form, dpi=dots_per_inch, bbox_inches="tight" if cropped else None
    )
    return picture.getvalue()


def clipped(text: str, width: int) -> str:
    return _on_one_line(shortened([text], width)[0])


def legend_names(names: Iterable[str]) -> list[str]:
    """A legend would take `$` for mathematics, and skip a name that starts with an underscore."""
    texts = (_on_one_line(name).replace("$", r"\$") for name in shortened(names, 32))
    return [" " * text.startswith("_") + text for text in texts]


def _on_one_line(text: str) -> str:
    return "".join(c if c.isprintable() else " " for c in text)
