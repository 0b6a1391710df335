"""Components against SciPy's, and peeling and aggregation against their definitions."""

import numpy as np
import pytest
from scipy.sparse import coo_array, csgraph, csr_array

from gramfit_kernels import graphs
from tests.kernels.operands import assert_within, joined, random_values, split


def test_components():
    a, b = np.random.default_rng(0).integers(0, 300, (2, 200), np.int32)
    parents = np.arange(300, dtype=np.int32)
    graphs.join(a, b, parents)
    graphs.flatten(parents)
    _, labels = csgraph.connected_components(coo_array((np.ones(200), (a, b)), (300, 300)))
    assert parents.tolist() == np.unique(labels, return_index=True)[1][labels].tolist()


@pytest.mark.parametrize("most_weight", [np.inf, 1.0])
def test_peeling(most_weight):
    rng = np.random.default_rng(1)
    nodes = rng.integers(0, 40, (110, 3)) + np.array([0, 40, 80])
    codes, values = np.column_stack([nodes, np.arange(110)]), abs(random_values(rng, 110, 2))
    kept = np.ones(110, bool)
    while (
        alone := kept
        & (np.bincount(nodes[kept].ravel(), minlength=120)[nodes] == 1).any(1)
        & (values[:, 0] <= most_weight)
    ).any():
        kept &= ~alone
    incidence = (nodes[:, :, None] == np.arange(120)).any(axis=1).T.astype(np.int64)
    counts, totals, sums = incidence.sum(axis=1), incidence @ codes, split(incidence @ values, 1)
    stack, peeled, emptied = np.empty((3, 121), np.int32)
    taken = graphs.peel(counts, totals, sums, 3, most_weight, stack, peeled, emptied)
    rows = totals[peeled[:taken], 3]
    assert 10 < taken < 110
    assert sorted(rows) == np.flatnonzero(~kept).tolist()
    assert counts.tolist() == (incidence @ kept).tolist()
    assert_within(1e-29, joined(sums[peeled[:taken]], 1), values[rows])
    assert not counts[nodes[rows, emptied[:taken]]].any()


def test_aggregates_are_disjoint_neighbourhoods_and_the_nodes_beside_them():
    rng, size = np.random.default_rng(2), 200
    upper = np.triu(rng.normal(size=(size, size)) ** 3 * (rng.random((size, size)) < 0.03), 1)
    entries = abs(upper + upper.T)
    is_strong = (entries >= 0.1 * entries.max(axis=1)) & (entries > 0)
    neighbours = [np.flatnonzero(row).tolist() for row in is_strong & is_strong.T]
    first = {}
    for node, near in enumerate(neighbours):
        if near and first.keys().isdisjoint([node, *near]):
            first |= dict.fromkeys([node, *near], node)
    expected = [
        next((first[each] for each in [node, *near] if each in first), -1)
        for node, near in enumerate(neighbours)
    ]
    matrix, roots = csr_array(upper + upper.T + 99 * np.eye(size)), np.empty(size, np.int32)
    graphs.aggregate(matrix.indptr, matrix.indices, matrix.data, 0.1, np.empty(size), roots)
    assert len(first) < np.count_nonzero(roots >= 0) < size
    assert roots.tolist() == expected
