"""The posterior of each row's proportions under a Dirichlet tree, or a mixture of C trees.

The tree is conjugate (Dennis 1991), so each node has the posterior of its own table, whatever the others'. Means,
variances and draws are products along the branches. See "Posteriors" in docs/trees.md.
"""

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from polya._blocks import slices
from polya._estimation.integration import spread_of
from polya._estimation.scales import rho_of
from polya._information.hyperposterior import Hyperposterior
from polya._numerics.special import sum_of_others
from polya._numerics.types import TINY, Array
from polya._ranking.row_posteriors import Dirichlets, RowPosteriors
from polya._tallies.block import Block
from polya._tallies.tree import Tree

_CELLS_AT_ONCE = 2**20
# Each node takes some calls, which so many rows pay for.
_FEWEST_ROWS = 256


class _Moments(NamedTuple):
    """Each is (vertices, C, rows)."""

    mean: Array  # of the vertex's share of the whole
    dispersion: Array  # that share's variance over its mean
    rho: Array  # of a node's own posterior


class TreePosteriors(NamedTuple):
    tree: Tree
    priors: list[list[Hyperposterior]]  # by component and node
    weight: Array  # (C, rows): the probability of each component, given the row
    groups: list[Array]  # by node: each row's group in its priors
    counts: Array  # (K, rows)
    totals: Array
    fitted: bool

    @property
    def share_nodes(self) -> bool:
        """Never, since each row is of a component of its own."""
        return False

    def take(self, rows: Array | slice) -> "TreePosteriors":
        return self._replace(
            weight=self.weight[:, rows],
            groups=[group[rows] for group in self.groups],
            counts=self.counts[:, rows],
            totals=self.totals[rows],
        )

    def pieces(self) -> Iterator["TreePosteriors"]:
        size = max(_CELLS_AT_ONCE // (self.tree.size * len(self.priors)), _FEWEST_ROWS)
        return map(self.take, slices(len(self.totals), size))

    def merged(self, values: Array) -> tuple["TreePosteriors", Array]:
        """Sums of a tree's categories need not follow a tree, so none are merged."""
        return self, values

    def mean(self) -> Array:
        """(K, rows)."""
        return np.hstack([piece._mean() for piece in self.pieces()])

    def margins(self, wanted: slice | list[int]) -> tuple[Array, Array, Array]:
        """A product of beta variables is taken as the beta law with its mean and variance."""
        mean, dispersion, _ = (part[: len(self.counts)].swapaxes(0, 1) for part in self._moments())
        rest = sum_of_others(mean, 1)
        concentration = 1 / _theta(dispersion, rest)
        return self.weight, (mean * concentration)[:, wanted], (rest * concentration)[:, wanted]

    def dirichlets(self) -> Dirichlets:
        """With each component's means, and the sum of its variances."""
        mean, dispersion, _ = (part[: len(self.counts)] for part in self._moments())
        return Dirichlets(self.weight, mean.swapaxes(0, 1), _theta((mean * dispersion).sum(axis=0), spread_of(mean)))

    def for_score(self, values: Array, contrast: bool = False) -> Dirichlets:
        """Dirichlets under which the mean of these values has its own mean and variance."""
        mean, dispersion, rho = self._moments(contrast)
        leaves = mean[: len(values)]
        score = self.tree.sums(leaves * (values - values.min())[:, None, None]) / (mean + TINY)
        # The law of total variance, node by node: under a tree, and for a single draw.
        variance, single = np.zeros((2, *self.weight.shape))
        for vertex, own in enumerate(self.tree.branches, len(values)):
            between = (mean[own] * (score[own] - score[vertex]) ** 2).sum(axis=0)
            variance += between * rho[vertex] * (mean[vertex] + dispersion[vertex])
            single += between
        return Dirichlets(self.weight, leaves.swapaxes(0, 1), _theta(variance, single))

    def draws(self, rng: np.random.Generator, size: int) -> Array:
        """(size, rows, K)."""
        chance = rng.random((size, len(self.totals)))
        chosen = (chance > self.weight.cumsum(axis=0)[:-1, None]).sum(axis=0)
        shares = np.ones((self.tree.size, *chance.shape))
        for component, _, own, node in self._nodes():
            draw, row = np.nonzero(chosen == component)
            shares[np.c_[own], draw, row] = node.draws(rng, size, (draw, row)).T
        return np.moveaxis(self.tree.products(shares)[: len(self.counts)], 0, -1)

    def _nodes(self) -> Iterator[tuple[int, int, list[int], RowPosteriors]]:
        """Each component's posterior at each node, with the node's vertex and branches."""
        tables = self.tree.split(self.tree.summed(Block(len(self.counts), self.counts, self.totals)))
        for node, (own, table) in enumerate(zip(self.tree.branches, tables, strict=True)):
            counts = table.counts.astype(float)
            totals = table.totals.astype(float)
            for component, priors in enumerate(self.priors):
                posterior = RowPosteriors(priors[node], self.groups[node], counts, totals, self.fitted)
                yield component, len(self.counts) + node, own, posterior

    def _mean(self) -> Array:
        shares = np.ones((self.tree.size, *self.weight.shape))
        for component, _, own, node in self._nodes():
            shares[own, component] = node.mean()
        return np.einsum("cr,kcr->kr", self.weight, self.tree.products(shares)[: len(self.counts)])

    def _moments(self, contrast: bool = False) -> _Moments:
        shares = np.ones((self.tree.size, *self.weight.shape))
        spread, rho = np.zeros((2, *shares.shape))
        for component, vertex, own, node in self._nodes():
            laws = node.dirichlets(contrast)
            shares[own, component] = (laws.weight[:, None] * laws.mean).sum(axis=0)
            rho[vertex, component] = rho_of(laws.nearest_theta())
            spread[own, component] = rho[vertex, component] * sum_of_others(shares[own, component], 0)
        return _Moments(*self.tree.moments(shares, spread), rho)


Laws: TypeAlias = RowPosteriors | TreePosteriors


def _theta(variance: Array, single: Array) -> Array:
    """Of the Dirichlet that has this variance where a single draw has that."""
    return (variance + TINY) / np.maximum(single - variance, 1e-15 * single + TINY)
