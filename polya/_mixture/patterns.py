"""A table's distinct rows as a sparse incidence matrix, so that each step of EM is two sparse products."""

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
from scipy.special import gammaln

from polya._blocks import each, for_each, slices
from polya._estimation.priors import Prior
from polya._numerics.rising import log_rising
from polya._numerics.types import Array
from polya._tallies.block import Block, distinct
from polya._tallies.tallies import Tallies
from polya._tallies.tree import Tree

# These stand in for the limits, to rounding error.
_THETA_RANGE = (1e-25, 1e18)
LEAST_PROPORTION = 1e-100
_TERMS_AT_ONCE = 2**16
_ENTRIES_AT_ONCE = 2**18


@dataclass(frozen=True, eq=False)
class Patterns:
    block: Block  # sparse, and every row holds counts
    weights: Array
    cell: Array  # the distinct (cell, value) pairs, as in `Tallies`
    value: Array
    # (rows, pairs + 1), in blocks of rows. The last column holds each row's part of `Tallies.excess`.
    incidence: list[tuple[slice, Any]]
    prior: Prior | None = None  # of every component, if EM is to find the posterior mode
    tree: Tree | None = None  # if there is one, the pairs are those of its vertices

    @classmethod
    def of(cls, block: Block, weights: Array, tree: Tree | None = None) -> "Patterns":
        from scipy.sparse import csr_array

        table = block
        block = tree.summed(table) if tree else table
        assert block.row is not None
        rows = np.arange(len(weights))
        levels, level = distinct(np.concatenate([block.counts, block.totals]))
        cell = np.concatenate([block.categories, np.full(len(rows), block.n_categories)], dtype=np.int64)
        keys, pair = distinct(cell * len(levels) + level)
        values = np.append(np.ones(len(pair)), block.occupied() - 1)
        row = np.concatenate([block.row, rows, rows], dtype=np.int32)
        column = np.concatenate([pair, np.full(len(rows), len(keys))], dtype=np.int32)
        # This sorts each row, so the order of a sum does not depend on that of the table's columns.
        matrix = csr_array((values, (row, column)))
        # Every block has a sum for each pair, so it must have enough entries to pay for them.
        count = max(len(pair) // max(_ENTRIES_AT_ONCE, 4 * len(keys)), 1)
        incidence = [(part, matrix[part]) for part in slices(len(rows), -(-len(rows) // count))]
        cell, level = np.divmod(keys, len(levels))
        return cls(table, weights, cell, levels[level], incidence, tree=tree)

    def take(self, rows: Array, weights: Array) -> "Patterns":
        return replace(Patterns.of(self.block.take(rows), weights, self.tree), prior=self.prior)

    @cached_property
    def pooled(self) -> Tallies:
        """Of all the rows, as one component."""
        return self.tallies(np.ones((len(self.weights), 1)))

    @property
    def n_nodes(self) -> int:
        return len(self.tree.branches) if self.tree else 1

    def priors(self, count: int) -> Prior:
        """For `count` groups: each component's nodes in turn."""
        assert self.prior is not None
        return self.prior.take(np.arange(count) % self.n_nodes)

    def log_terms(self, proportions: Array, theta: Array) -> Array:
        """(pairs + 1, C): the terms of the rows' log densities, from (C, N, B) proportions and (C, N) theta.

        An unidentified theta counts as 0.
        """
        concentration = 1 / np.clip(np.nan_to_num(theta, nan=0.0), *_THETA_RANGE)
        alpha = np.maximum(proportions, LEAST_PROPORTION) * concentration[..., None]
        # A count adds a term as a branch, and takes one away as the total of a node.
        width = self.block.n_categories
        terms = np.zeros((len(self.cell) + 1, len(theta)))
        if self.tree is None:
            self._add_terms(terms, 0, alpha[:, 0].T, 1)
        else:
            by_vertex = np.ones((self.tree.size, len(theta)))
            by_vertex[np.concatenate(self.tree.branches)] = alpha[:, self.tree.slots].T
            self._add_terms(terms, 0, by_vertex[:width], 1)
            self._add_terms(terms, width + 1, by_vertex[width + 1 :], 1)
        self._add_terms(terms, width, concentration.T, -1)
        return terms

    def _add_terms(self, terms: Array, first: int, alpha: Array, sign: int) -> None:
        """log[(alpha)_x / x!], for the cells from `first` on, which have a row of `alpha` each."""
        own = slice(*self.cell.searchsorted([first, first + len(alpha)]))
        x = self.value[own, None].astype(float)
        cell = self.cell[own] - first

        def fill(part: slice) -> None:
            terms[own][part] += sign * (log_rising(alpha[cell[part]], x[part]) - gammaln(x[part] + 1))

        for_each(fill, slices(len(x), _TERMS_AT_ONCE // terms.shape[1]))

    def tallies(self, responsibilities: Array) -> Tallies:
        """A group for each node of each of C components, from the (rows, C) responsibilities."""
        count = responsibilities.shape[1]
        width = (self.tree.size if self.tree else self.block.n_categories) + 1

        def of(block: tuple[slice, Any]) -> Array:
            rows, incidence = block
            return (incidence.T @ (responsibilities[rows] * self.weights[rows, None])).T

        sums = reduce(np.add, each(of, self.incidence))
        weight, excess = sums[:, :-1].ravel(), sums[:, -1]
        cell, value = (self.cell + width * np.arange(count)[:, None]).ravel(), np.tile(self.value, count)
        if not weight.all():
            cell, value, weight = cell[weight > 0], value[weight > 0], weight[weight > 0]
        tallies = Tallies(count, width - 1, cell, value, weight, excess)
        return self.tree.by_node(tallies) if self.tree else tallies


def distinct_rows(block: Block, weights: Array | None) -> tuple[Patterns, Array]:
    """The rows, which must all hold counts, with repeats merged, and the categories that occur.

    Both come in an order that depends on the counts alone, so that a seed gives one answer however the table is
    sorted. Rows are told apart by a random linear hash of 64 bits.
    """
    weights = np.ones(len(block.totals)) if weights is None else weights
    block = block.sparse()
    assert block.row is not None
    x = block.counts.astype(float)
    copies = weights[block.row]
    traits = copies * x / block.totals[block.row], copies, copies * x
    sums = np.array([np.bincount(block.categories, trait, block.n_categories) for trait in traits])
    present = np.lexsort(sums.astype(np.float32))[::-1][: np.count_nonzero(sums[1])]
    rank = np.zeros(block.n_categories, np.intp)
    rank[present] = np.arange(len(present))
    block = Block(len(present), block.counts, block.totals, block.row, rank[block.categories])

    multipliers = np.random.default_rng(0).integers(0, 2**63, len(present), np.uint64) * np.uint64(2) + np.uint64(1)
    own = multipliers[block.categories]
    mixed = (block.counts.astype(np.uint64) + np.uint64(1)) * own
    entries = (mixed ^ (mixed >> np.uint64(31))) * own
    hashes = np.add.reduceat(entries, np.append(0, block.occupied().cumsum()[:-1]))
    _, first, pattern = np.unique(hashes, return_index=True, return_inverse=True)
    return Patterns.of(block.take(first), np.bincount(pattern, weights)), present
