"""A table's distinct rows as a sparse incidence matrix, so that each step of EM is two sparse products."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import gammaln

from polya._blocks import each, slices
from polya._estimation.priors import Prior
from polya._numerics.least_squares import dot
from polya._numerics.rising import log_rising
from polya._numerics.types import Array
from polya._tallies.block import Block, distinct
from polya._tallies.tallies import Tallies
from polya._tallies.tree import Tree

# These stand in for the limits, to rounding error.
_THETA_RANGE = (1e-25, 1e18)
LEAST_PROPORTION = 1e-100
_TERMS_AT_ONCE = 2**16


@dataclass(frozen=True, eq=False)
class Patterns:
    block: Block  # sparse, and every row holds counts
    weights: Array
    tree: Tree  # of one node, for a plain mixture
    vertex: Array  # the distinct (vertex, value) pairs, as in `Tallies`
    value: Array
    incidence: Any  # sparse (rows, pairs)
    prior: Prior | None = None  # of every component, if EM is to find the posterior mode

    @classmethod
    def of(cls, block: Block, weights: Array, tree: Tree) -> "Patterns":
        from scipy.sparse import csr_array

        summed = tree.summed(block)
        levels, level = distinct(summed.counts)
        keys, pair = distinct(summed.categories * len(levels) + level)
        # This sorts each row, so the order of a sum does not depend on that of the table's columns.
        incidence = csr_array((np.ones(len(pair)), tuple(np.array([summed.row, pair], np.int32))))
        vertex, level = np.divmod(keys, len(levels))
        return cls(block, weights, tree, vertex, levels[level], incidence)

    def take(self, rows: Array, weights: Array) -> "Patterns":
        return replace(Patterns.of(self.block.take(rows), weights, self.tree), prior=self.prior)

    @cached_property
    def pooled(self) -> Tallies:
        """Of all the rows, as one component."""
        return self.tallies(np.ones((1, len(self.weights))))

    @property
    def n_nodes(self) -> int:
        return len(self.tree.branches)

    def priors(self, count: int) -> Prior:
        """For `count` groups: each component's nodes in turn."""
        assert self.prior is not None
        return self.prior.take(np.arange(count) % self.n_nodes)

    def log_terms(self, proportions: Array, theta: Array) -> Array:
        """(pairs, C): the terms of the rows' log densities, from (C, N, B) proportions and (C, N) theta.

        An unidentified theta counts as 0.
        """
        concentration = 1 / np.clip(np.nan_to_num(theta, nan=0.0), *_THETA_RANGE)
        alpha = np.maximum(proportions, LEAST_PROPORTION) * concentration[..., None]
        # A count adds a term as a branch, and takes one away as the total of a node. An alpha of 1 adds nothing.
        by_vertex = np.ones((self.tree.size, len(theta)))
        by_vertex[np.concatenate(self.tree.branches)] = alpha[:, self.tree.slots].T
        terms = self._terms(by_vertex, 0)
        of_nodes = self._terms(concentration.T, self.tree.n_categories)
        terms[-len(of_nodes) :] -= of_nodes
        return terms

    def _terms(self, alpha: Array, first: int) -> Array:
        """log[(alpha)_x / x!], for the vertices from `first` on, which have a row of `alpha` each."""
        own = self.vertex >= first
        x = self.value[own, None].astype(float)
        vertex = self.vertex[own] - first

        def of(part: slice) -> Array:
            return log_rising(alpha[vertex[part]], x[part]) - gammaln(x[part] + 1)

        return np.vstack(list(each(of, slices(len(x), _TERMS_AT_ONCE // alpha.shape[1]))))

    def tallies(self, responsibilities: Array) -> Tallies:
        """A group for each node of each of C components, from the (C, rows) responsibilities."""
        shares = responsibilities * self.weights
        sums = shares @ self.incidence
        component, pair = sums.nonzero()
        cell = component * (self.tree.size + 1) + self.vertex[pair]
        tallies = Tallies(len(sums), self.tree.size, cell, self.value[pair], sums[component, pair], np.zeros(len(sums)))
        tallies = self.tree.by_node(tallies)
        if self.n_nodes == 1:
            # As a difference of sums, this would lose a row of tiny weight.
            tallies.excess[:] = dot(shares, self._excess)
        return tallies

    @cached_property
    def _excess(self) -> Array:
        """Each row's part of `Tallies.excess`."""
        return self.block.occupied() - 1.0
