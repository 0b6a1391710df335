"""Graphs of the levels of fixed effects: connected components, singletons and aggregates."""

import numpy as np

from gramfit_kernels.arrays import DDVector, Floats, Indices, Integers
from gramfit_kernels.compiling import inlined, kernel
from gramfit_kernels.double_double import add


@inlined
def _root(parents: Indices, node: int) -> int:
    at, parent = np.uint32(node), np.uint32(parents[np.uint32(node)])
    while parent != at:
        parents[at] = parents[parent]  # Path halving.
        at = np.uint32(parents[at])
        parent = np.uint32(parents[at])
    return int(at)


@kernel("i4[1] i4[1] i4[1]!")
def join(first: Indices, second: Indices, parents: Indices) -> None:
    """Union–find: join each pair of nodes. A parent is never greater than its child."""
    for edge in range(len(first)):
        a, b = _root(parents, first[edge]), _root(parents, second[edge])
        parents[np.uint32(max(a, b))] = min(a, b)


@kernel("i4[1]!")
def flatten(parents: Indices) -> None:
    """Make each node's parent its root."""
    for node in range(len(parents)):
        parents[node] = parents[parents[node]]


@kernel("i8[1]! i8[2]! f8[3]! i8 f8 i4[1]! i4[1]! i4[1]!")
def peel(
    counts: Integers,
    totals: Integers,
    sums: DDVector,
    terms: int,
    most_weight: float,
    stack: Indices,
    peeled: Indices,
    emptied: Indices,
) -> int:
    """Take out each row that is alone in a node, until none is left, and give their number.

    A row lies in one node of each of the `terms`. Over its rows, a node has their `counts`, the
    `totals` of their nodes and then of any other codes, and `sums` (2, values) that start with the
    weight. So a node of one row describes that row, which stays if it is over `most_weight`.

    For each row taken, `peeled` gets a node that goes on describing it, and `emptied` the first
    term in which it was alone. Those two and `stack`, which is scratch, have a place for each node.
    """
    waiting = taken = 0
    for node in range(len(counts)):
        stack[waiting] = node
        waiting += counts[node] == 1
    while waiting:
        waiting -= 1
        node = stack[waiting]
        if counts[node] != 1 or sums[node, 0, 0] > most_weight:
            continue
        for term in range(terms - 1, -1, -1):
            other = totals[node, term]
            counts[other] -= 1
            if counts[other] == 0:
                emptied[taken] = term
                continue
            for j in range(totals.shape[1]):
                totals[other, j] -= totals[node, j]
            for j in range(sums.shape[2]):
                sums[other, 0, j], sums[other, 1, j] = add(
                    sums[other, 0, j], sums[other, 1, j], -sums[node, 0, j], -sums[node, 1, j]
                )
            if counts[other] == 1:
                stack[waiting] = other
                waiting += 1
        peeled[taken] = node
        taken += 1
    return taken


@kernel("i4[1] i4[1] f8[1] f8 f8[1]! i4[1]!")
def aggregate(
    starts: Indices, indices: Indices, values: Floats, share: float, least: Floats, roots: Indices
) -> None:
    """Vaněk, Mandel and Brezina's aggregates of a symmetric CSR matrix. `least` is scratch.

    Two nodes are neighbours if their entry is at least a `share` of the largest off the diagonal in
    both rows; with one row, a node that meets most others would gather them all. In order, each
    free node whose neighbours are all free is their root. The rest take the root of their first
    neighbour that got one so, or else −1.
    """
    for i in range(len(roots)):
        least[i], roots[i] = 0.0, -1
        for p in range(starts[i], starts[i + 1]):
            least[i] = max(least[i], share * abs(values[p]) * (indices[p] != i))
    for i in range(len(roots)):
        is_root = False
        for p in range(starts[i], starts[i + 1] if roots[i] < 0 else 0):
            if _are_neighbours(i, indices[p], values[p], least):
                is_root = roots[indices[p]] < 0
                if not is_root:
                    break
        for p in range(starts[i], starts[i + 1] if is_root else 0):
            if _are_neighbours(i, indices[p], values[p], least):
                roots[i] = roots[indices[p]] = i
    for i in range(len(roots)):
        for p in range(starts[i], starts[i + 1] if roots[i] == -1 else 0):
            if roots[indices[p]] >= 0 and _are_neighbours(i, indices[p], values[p], least):
                roots[i] = -2 - roots[indices[p]]  # Negative for now, so that none follows it.
                break
    for i in range(len(roots)):
        roots[i] = max(roots[i], -2 - roots[i])


@inlined
def _are_neighbours(i: int, j: int, entry: float, least: Floats) -> bool:
    return bool(i != j and entry != 0 and abs(entry) >= max(least[i], least[j]))
