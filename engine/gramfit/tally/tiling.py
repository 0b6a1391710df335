"""Covering the dense table's entries with as few of a kernel's tiles as is easy."""

from typing import NamedTuple

import numpy as np

from gramfit.design.layout import Entries
from gramfit_kernels.arrays import Flags, Indices

_PANEL = 8  # Left columns that stay in the first-level cache while the right ones stream past.
_MOST_SEARCHED = 400


class Tiling(NamedTuple):
    tiles: Indices  # (tiles, left columns + right columns)
    places: Indices  # For each entry, where in the tiles' sums it lies, or -1.


def tile(entries: Entries, shape: tuple[int, int], wanted: Flags | None = None) -> Tiling:
    """Tiles for the entries, or for those `wanted`."""
    entry, (height, width) = entries.entry, shape
    needed = np.zeros(len(entries.pairs), np.bool_)
    needed[entry] = True
    if wanted is not None:
        needed &= wanted
    count = len(entry)
    is_triangle = needed.sum() == count * (count + 1) // 2 or (
        wanted is None and count > _MOST_SEARCHED
    )
    order = list(range(count))[::-1] if is_triangle else _anchors(entry, needed.copy())
    tiles, sweeps = [], []
    for first in range(0, len(order), height):
        left = np.resize(order[first : first + height], height)
        right = np.arange(left[0] + 1) if is_triangle else _partners(entry[left], needed)
        rights = np.resize(right, (-(-len(right) // width), width))
        tiles.append(np.hstack([np.broadcast_to(left, (len(rights), height)), rights]))
        sweeps.append(first // _PANEL * count + np.arange(len(rights)))
    listed = np.vstack(tiles).astype(np.int32)[np.argsort(np.hstack(sweeps), kind="stable")]
    covered = entry[listed[:, None, :height], listed[:, height:, None]].reshape(len(listed), -1)
    size = height * width
    places = np.full(len(entries.pairs), -1, np.int32)
    places[covered] = 2 * size * np.arange(len(listed))[:, None] + np.arange(size)
    return Tiling(listed, places)


def _anchors(entry: Indices, needed: Flags) -> list[int]:
    """Columns whose products with all others give every needed entry, the most useful first."""
    anchors = []
    while needed.any():
        anchors.append(int(needed[entry].sum(axis=1).argmax()))
        needed[entry[anchors[-1]]] = False
    return anchors


def _partners(products: Indices, needed: Flags) -> Indices:
    """The columns that give a needed entry with these rows of them, which are then not needed."""
    partners = []
    for column in np.argsort(-needed[products].sum(axis=0), kind="stable").tolist():
        if needed[products[:, column]].any():
            needed[products[:, column]] = False
            partners.append(column)
    return np.array(sorted(partners), np.int32)
