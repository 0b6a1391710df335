"""Numbers as text, with no more figures than are known or useful."""

import math
import re
from collections.abc import Sequence

UNDEFINED = "-"


def significant(value: float, figures: int) -> str:
    if math.isnan(value):
        return UNDEFINED
    if value == 0 or figures < 1:
        return "0"
    if math.isinf(value):
        return str(value)
    rounded = f"{value:.{figures - 1}e}"
    power = int(rounded.partition("e")[2])
    return f"{value:.{figures - 1 - power}f}" if -5 <= power < figures else rounded


def figures_within(value: float, error: float) -> int:
    """The significant figures of a value that has this absolute error."""
    if not (0 < abs(value) < math.inf and 0 < error < math.inf):
        return 17
    return math.floor(math.log10(abs(value)) - math.log10(error) + 1e-9)


def statistic(value: float) -> str:
    return f"{value:z.2f}" if abs(value) < 1e6 else significant(value, 3)


def probability(p: float) -> str:
    if p < 1e-16:
        return "<1e-16"
    return f"{p:.1e}" if p < 1e-4 else UNDEFINED if math.isnan(p) else f"{p:.4f}"


def share(value: float) -> str:
    """A value from 0 to 1, with decimals enough to tell it from either.

    With instruments, R² can also be negative.
    """
    if value < 0:
        return significant(value, 4)
    if not 0 < value < 1:
        return significant(value, 1)
    if value < 0.01:
        return significant(value, 3)
    return f"{value:.{min(16, max(4, 1 - math.floor(math.log10(1 - value))))}f}"


def count(value: float) -> str:
    return f"{int(value):,}" if float(value).is_integer() else f"{value:,.2f}"


def points_aligned(cells: Sequence[str]) -> list[str]:
    """Padded on the right so that, set flush right, the numbers' units line up."""
    tails = [len(re.sub(r"^[^.e]*", "", c)) if c[-1:].isdigit() else 0 for c in cells]
    longest = max(tails, default=0)
    return [cell + " " * (longest - tail) for cell, tail in zip(cells, tails, strict=True)]
