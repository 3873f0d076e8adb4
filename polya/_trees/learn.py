"""A binary tree found from a table. See "The learned tree" in docs/trees.md."""

from itertools import permutations
from typing import Any

import numpy as np

from polya._blocks import slices
from polya._data.counts import Counts
from polya._estimation.estimators import Estimator, estimate
from polya._estimation.loglik import log_likelihood
from polya._numerics.types import Array
from polya._tallies.block import Block
from polya._tallies.tallies import tally
from polya._tallies.tree import Tree
from polya._trees.naming import NamedTree, chain, from_linkage
from polya._trees.sample import Sample

# Clustering takes time in the square of this. Rarer categories count as one, within which they are split by halves.
_MOST_CLUSTERED = 1000
# Each round costs five fits of the tree, and later ones gain little.
_ROUNDS = 3
# In log-likelihood: Akaike's price of one more choice.
_LEAST_GAIN = 1.0
_ROUNDING = 1e-9
_CELLS_AT_ONCE = 2**20


def tree_of(counts: Counts, spec: Any) -> NamedTree:
    """From any `TreeSpec`."""
    categories = counts.selection.categories
    if not (isinstance(spec, str) and spec == "learned"):
        return NamedTree.of(spec, categories)
    return NamedTree(learn_tree(Sample.of(*counts.filled()[:2], categories)), categories)


def learn_tree(sample: Sample) -> Tree:
    """The search numbers the categories by abundance."""
    block = sample.ranked
    assert block.row is not None
    seen = int(np.count_nonzero(block.sums()))
    columns = min(seen, _MOST_CLUSTERED + 1)
    counts = np.zeros((columns, len(block.totals)), np.int64)
    np.add.at(counts, (np.minimum(block.categories, columns - 1), block.row), block.counts)
    tree = chain(columns)
    if columns > 2:
        starts = tree, _clustered(counts, sample.weights)
        splits = np.hstack([start.sums(counts)[np.transpose(start.branches)] for start in starts])
        tree = starts[_logliks(splits, sample).reshape(2, -1).sum(axis=1).argmax()]
        for _ in range(_ROUNDS):
            before, tree = tree, _interchanged(tree, counts, sample)
            if tree.branches == before.branches:
                break
    return _expanded(tree, seen, block.n_categories).relabelled(sample.order)


def _clustered(counts: Array, weights: Array) -> Tree:
    """Ward's (1963) clustering of the categories, by the correlations of their log shares."""
    from scipy.cluster.hierarchy import linkage

    logs = np.log((counts + 0.5) / counts.sum(axis=0))
    logs = (logs - np.average(logs, axis=1, weights=weights)[:, None]) * np.sqrt(weights / weights.sum())
    logs /= np.linalg.norm(logs, axis=1, keepdims=True) + _ROUNDING
    correlation = (logs @ logs.T)[np.triu_indices(len(logs), 1)]
    # Rounding must not decide between equal distances.
    return from_linkage(linkage(np.sqrt(np.maximum(1 - correlation, 0).round(6)), "ward"), len(counts))


def _interchanged(tree: Tree, counts: Array, sample: Sample) -> Tree:
    """One round of nearest-neighbour interchanges (Robinson 1971).

    Each turns ((kept, raised), lowered) into ((kept, lowered), raised). That changes only two nodes, so all are tried
    at once, and the best that share no node are taken.
    """
    width = tree.n_categories
    branches = dict(enumerate(tree.branches, width))
    sums = tree.sums(counts)
    # Set against a large branch, a rare one can get a rho near 0, under which one bloom of it is all but impossible.
    common = np.average(sums > 0, axis=1, weights=sample.weights) >= 0.5
    moves = [
        (upper, lower, kept, raised, lowered)
        for upper, own in branches.items()
        for lower, lowered in permutations(own)
        for kept, raised in permutations(branches.get(lower, ()), 2)
        if common[kept] and common[raised] and common[lowered]
    ]
    if not moves:
        return tree
    upper, lower, kept, raised, lowered = np.transpose(moves)
    # One call fits the nodes as they are, and the two new ones of each move.
    new = [sums[kept], sums[lowered]], [sums[kept] + sums[lowered], sums[raised]]
    logliks = _logliks(np.hstack([sums[np.transpose(tree.branches)], *new]), sample)
    gain = logliks[width - 1 :].reshape(2, -1).sum(axis=0) - logliks[upper - width] - logliks[lower - width]
    changed: set[int] = set()
    for move in np.argsort(-gain.round(6), kind="stable")[: np.count_nonzero(gain > _LEAST_GAIN)]:
        above, below, *parts = moves[move]
        if changed.isdisjoint((above, below)):
            changed |= {above, below}
            branches[above] = [below, parts[1]]
            branches[below] = [parts[0], parts[2]]
    return Tree.grown(width, width, lambda vertex: branches.get(vertex, vertex))[0]


def _logliks(splits: Array, sample: Sample) -> Array:
    """The beta-binomial's maximum for each of many nodes, from the (2, nodes, rows) counts of their branches."""
    left, right = splits
    parts = []
    for part in slices(len(left), _CELLS_AT_ONCE // left.shape[1]):
        node, row = np.nonzero(left[part] + right[part])
        pairs = np.array([left[part][node, row], right[part][node, row]])
        weights = None if (sample.weights == 1).all() else sample.weights[row]
        tallies = tally(Block(2, pairs, pairs.sum(axis=0)), weights, node, len(left[part]))
        parts.append(log_likelihood(tallies, *estimate(tallies, Estimator())[:2]))
    return np.concatenate(parts)


def _expanded(tree: Tree, seen: int, width: int) -> Tree:
    """With its last category standing for all up to `seen`, and the branch to the largest category first.

    Nothing says what the categories beyond those go with, so they part from the others at the root.
    """
    last = tree.n_categories - 1

    def expand(item: Any) -> int | list:
        if item is None:
            return [last + 1 if last else 0] + [range(seen, width)] * (seen < width)
        if isinstance(item, range):
            return item[0] if len(item) == 1 else [item[: len(item) // 2], item[len(item) // 2 :]]
        if item <= last:
            return item if item < last else [range(last, seen)]
        return sorted(tree.branches[item - last - 1], key=lambda branch: min(tree.below[branch]))

    return Tree.grown(width, None, expand)[0]
