"""Covering the dense table's entries with few of a kernel's tiles, by a greedy set cover."""

from collections.abc import Sequence

import numpy as np

from gramfit.design.layout import Entries
from gramfit_kernels.arrays import Flags, Indices
from gramfit_kernels.sweep import Tiling
from gramfit_kernels.tiles import FAST_TILE, TRIANGLE

_PANEL = 8  # Left columns that stay in the first-level cache while the right ones stream past.
_BAND = 96  # Right columns that stay in the second-level cache while the panels stream past.
_WORTH_SEARCHING = 0.8  # Of the triangle's entries. If more are needed, it is tiled whole.


def tile(
    entries: Entries, shape: tuple[int, int], unwanted: Indices | None = None, response: int = 0
) -> Tiling:
    """Tiles for the entries, but for those `unwanted`.

    Given a `response`, the tiles of its products and of the squares come first.
    """
    entry, (height, width) = entries.entry, shape
    needed = np.zeros(len(entries.pairs), np.bool_)
    needed[entry] = True
    if unwanted is not None:
        needed[unwanted] = False
    count = len(entry)
    share = needed.sum() / (count * (count + 1) // 2)
    if share > _WORTH_SEARCHING:
        tiles = _triangle(count, height, width)
    else:
        anchors = _anchors(entry, needed.copy())
        upright = _about(anchors, entry, needed.copy(), height, width)
        sideways = np.roll(_about(anchors, entry, needed.copy(), width, height), height, axis=1)
        tiles = min(upright, sideways, key=len)
    if response:
        has_square = (tiles[:, None, :height] == tiles[:, height:, None]).any(axis=(1, 2))
        is_first = has_square | (tiles[:, -1] < 0) | (tiles == response).any(axis=1)
        tiles = tiles[np.argsort(~is_first, kind="stable")]
    size = height * width
    covered = entry[tiles[:, None, :height], tiles[:, height:, None]].reshape(len(tiles), size)
    if (is_triangle := tiles[:, -1] < 0).any():
        left, right = np.resize(TRIANGLE, (size, 2)).T
        covered[is_triangle] = entry[tiles[is_triangle][:, left], tiles[is_triangle][:, right]]
        covered[is_triangle, len(TRIANGLE) :] = len(entries.pairs)
    places = np.full(len(entries.pairs) + 1, -1, np.int32)
    places[covered] = 2 * size * np.arange(len(tiles))[:, None] + np.arange(size)
    # Only a wave's square is ever left out, and the constant's is no smaller.
    diagonal = places[entry.diagonal()]
    diagonal = np.where(diagonal < 0, places[0], diagonal)
    return Tiling(shape != FAST_TILE, tiles, places[:-1], diagonal)


def _strip(left: Sequence[int], right: Sequence[int], height: int, width: int) -> Indices:
    """Tiles for a few columns times any number, padded by repeating columns."""
    rights = np.resize(right, (-(-len(right) // width), width))
    lefts = np.broadcast_to(np.resize(left, height), (len(rights), height))
    return np.hstack([lefts, rights]).astype(np.int32)


def _triangle(count: int, height: int, width: int) -> Indices:
    strips = []
    for top in range(count, 0, -height):
        left = range(max(top - height, 0), top)
        apart = (height, width) == FAST_TILE  # Only that kernel has triangular tiles.
        strips.append(_strip(left, range(left.start if apart else top), height, width))
        strips.append(_strip(left, [-1] * apart, height, width))
    tiles = np.vstack(strips)
    panels, rights = (count - 1 - tiles[:, 0]) // _PANEL, tiles[:, height]
    return tiles[np.lexsort([rights, panels, np.maximum(rights, 0) // _BAND])]


def _about(anchors: list[int], entry: Indices, needed: Flags, height: int, width: int) -> Indices:
    strips = [np.empty((0, height + width), np.int32)]
    for first in range(0, len(anchors), height):
        left = anchors[first : first + height]
        columns = np.argsort(-needed[entry[left]].sum(axis=0), kind="stable")
        products = entry[left].T[columns].ravel()
        # A column is taken if it is the first, in that order, to give some needed entry.
        found, firsts = np.unique(products, return_index=True)
        if right := np.unique(columns[firsts[needed[found]] // len(left)]).tolist():
            strips.append(_strip(left, right, height, width))
        needed[found] = False
    return np.vstack(strips)


def _anchors(entry: Indices, needed: Flags) -> list[int]:
    """Columns whose products with all others give every needed entry, the most useful first."""
    # The columns that give each entry, so that a step recounts only what it covers.
    givers = np.argsort(entry, axis=None) // len(entry)
    lengths = np.bincount(entry.ravel())
    ends, gains, anchors = lengths.cumsum(), needed[entry].sum(axis=1), []
    while gains.any():
        anchors.append(int(gains.argmax()))
        covered = np.unique(entry[anchors[-1]])
        covered = covered[needed[covered]]
        needed[covered] = False
        own = lengths[covered]
        places = np.repeat(ends[covered] - own.cumsum(), own) + np.arange(own.sum())
        gains -= np.bincount(givers[places], minlength=len(entry))
    return anchors
