"""The Dirichlet-tree multinomial (Dennis 1991; Minka 1999): a Dirichlet-multinomial at each node, given its total."""

from typing import NamedTuple

import numpy as np

from polya._distributions import mass, sampling
from polya._estimation.scales import concentration_of
from polya._numerics.special import sum_of_others
from polya._numerics.types import Array
from polya._tallies.block import Block
from polya._tallies.tree import Tree


class TreeLaw(NamedTuple):
    tree: Tree
    weights: Array  # (N, B): in proportion to each node's alpha
    concentration: Array  # (N,): NaN where it is unknown

    @classmethod
    def of(cls, tree: Tree, proportions: Array, theta: Array, mode: bool = False) -> "TreeLaw":
        """From estimates. A node that no count reaches, or that has one branch to take, has no use for a rho.

        Under a posterior `mode` new rows can reach any node, and one without counts has the prior's own mode.
        """
        idle = np.count_nonzero(proportions > 0, axis=1) < 2
        weights = np.where(np.isnan(proportions), tree.slots, proportions)
        return cls(tree, weights, concentration_of(np.where(idle, 1 if mode else 0, theta)))

    def logpmf(self, block: Block) -> Array:
        """NaN where a row needs a concentration that is unknown."""
        summed = self.tree.summed(block)
        value = np.zeros(len(summed.totals))
        for table, weights, concentration in zip(self.tree.split(summed), *self[1:], strict=True):
            rows = slice(None) if table.totals.all() else np.flatnonzero(table.totals)
            known = 1.0 if np.isnan(concentration) else concentration
            value[rows] += mass.logpmf(table.counts[:, rows].T, table.totals[rows], weights[: len(table.counts)], known)
            if np.isnan(concentration):
                value[table.totals > 1] = np.nan
        return value

    def draw(self, rng: np.random.Generator, totals: Array, size: tuple[int, ...]) -> Array:
        """Counts (*size, K)."""
        counts = np.empty((*size, self.tree.size), np.int64)
        width = self.tree.n_categories
        counts[..., width] = totals
        for node, own in enumerate(self.tree.branches):
            law = self.weights[node, : len(own)], self.concentration[node]
            counts[..., own] = sampling.dirichlet_multinomial(rng, counts[..., width + node], *law, size)
        return counts[..., :width]

    def moments(self) -> tuple[Array, Array]:
        """The mean of each vertex's share of the whole, and its variance over that mean."""
        shares = self.weights / self.weights.sum(axis=1, keepdims=True)
        spread = sum_of_others(shares) / (1 + self.concentration[:, None])
        return self.tree.moments(self.tree.by_vertex(shares, 1.0), self.tree.by_vertex(spread, 0.0))

    def by_category(self) -> tuple[Array, Array]:
        """Each category's proportion, and its rho, which is NaN at a proportion of 0 or 1."""
        mean, dispersion = (part[: self.tree.n_categories] for part in self.moments())
        rest = sum_of_others(mean)
        return mean, np.divide(dispersion, rest, out=np.full(len(mean), np.nan), where=mean * rest > 0)

    def relative_covariance(self) -> Array:
        """(K, K): the covariance of two categories' shares over the product of their means, off the diagonal."""
        mean, dispersion = (part[self.tree.n_categories :] for part in self.moments())
        rho = 1 / (1 + self.concentration)
        # It is that of the node at which their paths part.
        of_node = np.divide(dispersion, mean, out=np.zeros(len(mean)), where=mean > 0) * (1 - rho) - rho
        result = np.zeros((self.tree.n_categories,) * 2)
        below = self.tree.below
        for value, own in zip(of_node, self.tree.branches, strict=True):
            earlier: list[int] = []
            for branch in own:
                result[np.ix_(earlier, below[branch])] = value
                earlier += below[branch]
        return result + result.T
