"""The Dirichlet-tree multinomial distribution."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from polya._aliases import ByCategory, Seed
from polya._data.tables import as_table, is_sparse
from polya._distributions import checks
from polya._distributions.dirichlet_multinomial import DirichletMultinomial
from polya._distributions.labels import CategoryValues, Labels, RowValues, split
from polya._distributions.parameters import show
from polya._numerics.special import sum_of_others
from polya._numerics.types import Array
from polya._report import labels, shown
from polya._tallies.block import Block
from polya._trees.law import TreeLaw
from polya._trees.naming import NamedTree, chain, index_of

# An alpha of inf or of 0 would lose its node's shares. This and its inverse give the same law, to rounding error.
_HUGE = 1e50


class DirichletTreeMultinomial:
    """The counts of `n` draws that pass down a tree, each node with Dirichlet probabilities of its own.

    Parameters
    ----------
    n : array_like of int
        The total of each row.
    tree : tuple
        Nested tuples of the categories' labels. An array of counts has the categories in this order.
    alpha : dict
        The parameter of each branch. A branch's key is its category's label, or the tuple of the node it leads to.

    References
    ----------
    Dennis, S. Y. (1991). On the hyper-Dirichlet type 1 and hyper-Liouville distributions. Communications in Statistics:
    Theory and Methods 20, 4069-4081.

    Examples
    --------
    >>> import polya
    >>> conifers = ("pine", "fir")
    >>> wood = polya.DirichletTreeMultinomial(12, (conifers, "oak"), {conifers: 1, "oak": 1, "pine": 20, "fir": 10})
    >>> wood.mean().to_dict()
    {'pine': 4.0, 'fir': 2.0, 'oak': 6.0}
    """

    __slots__ = ("_flat", "_law", "_named")

    def __init__(self, n: ArrayLike, tree: tuple, alpha: Mapping[Hashable, float]) -> None:
        if not isinstance(tree, tuple) or not isinstance(alpha, Mapping | pd.Series):
            raise TypeError("tree must be nested tuples of labels, and alpha a dict from each branch to its parameter.")
        given = dict(alpha.items())
        named = NamedTree.of(tree, index_of(_leaves(tree, given)))
        branches = named.keys
        if not branches:
            raise ValueError("tree must have two or more categories.")
        if lacking := [key for key in branches if key not in given]:
            raise ValueError(f"alpha lacks the branch {shown(lacking[0])}. Give a parameter for every branch.")
        if extra := given.keys() - set(branches):
            raise ValueError(f"alpha has {shown(extra.pop())}, which is no branch of the tree.")
        weights = np.zeros(named.tree.slots.shape)
        weights[named.tree.slots] = checks.pseudocount("alpha", [given[key] for key in branches])
        self._set(n, named, _checked(named, weights))

    @classmethod
    def generalized(cls, n: ArrayLike, a: ByCategory, b: ByCategory) -> DirichletTreeMultinomial:
        """The generalized Dirichlet-multinomial of Connor and Mosimann (1969), with categories numbered from 0.

        Category k takes a Beta(a[k], b[k]) share of what the earlier ones left. So there are K − 1 of each, as in the
        `alpha` and `beta` of R's MGLM.
        """
        if isinstance(a, Mapping | pd.Series) and isinstance(b, Mapping | pd.Series) and [*a.keys()] != [*b.keys()]:
            raise ValueError("a and b go by position, so they must have the same labels in the same order.")
        first = checks.pseudocount("a", split("a", a)[0])
        second = checks.pseudocount("b", split("b", b)[0])
        if first.ndim != 1 or first.shape != second.shape or not len(first):
            raise ValueError(
                f"a and b must each list a value for every category but the last; got shapes {first.shape} and "
                f"{second.shape}."
            )
        named = NamedTree(chain(len(first) + 1), pd.RangeIndex(len(first) + 1))
        return cls._of(n, named, _checked(named, np.column_stack([first, second])), labelled=False)

    @classmethod
    def _of(cls, n: ArrayLike, named: NamedTree, law: TreeLaw, labelled: bool = True) -> DirichletTreeMultinomial:
        distribution = cls.__new__(cls)
        distribution._set(n, named, law, labelled)
        return distribution

    def _set(self, n: ArrayLike, named: NamedTree, law: TreeLaw, labelled: bool = True) -> None:
        self._named = named
        self._law = law
        # A law with the same totals, labels and possible rows, which checks and matches the arguments.
        ones = pd.Series(1.0, named.categories)
        self._flat = DirichletMultinomial(n, ones if labelled else ones.to_numpy())

    def __repr__(self) -> str:
        categories = self._named.categories
        tree = f"<{len(self._law.weights):,} nodes over {labels(categories, len(categories))}>"
        return f"DirichletTreeMultinomial(n={show(self._n)}, tree={tree})"

    @property
    def n(self) -> RowValues:
        """The total of each row."""
        return self._flat.n

    @property
    def categories(self) -> pd.Index | None:
        """The labels, if any were given."""
        return self._flat.categories

    @property
    def tree(self) -> tuple:
        """Nested tuples of the categories' labels."""
        return self._named.nested

    @property
    def alpha(self) -> dict[Hashable, float]:
        """The parameter of each branch. Where a node's rho is 0 or 1, they sum to 1e50 or to 1e-50."""
        tree, weights, concentration = self._law
        finite = np.where(concentration > 0, np.nan_to_num(concentration, posinf=_HUGE), 1 / _HUGE)
        alpha = weights * (finite / weights.sum(axis=1))[:, None]
        return dict(zip(self._named.keys, alpha[tree.slots].tolist(), strict=True))

    def logpmf(self, counts: ByCategory) -> RowValues:
        """The log probability of each row of counts: −inf outside the support, as when its total is not n."""
        values, named = self._flat._matched(as_table(counts).data.toarray() if is_sparse(counts) else counts)
        support = self._flat._parameters.logpmf(values)
        possible = np.isfinite(support)
        rows = np.broadcast_to(values, (*possible.shape, values.shape[-1]))[possible].astype(np.int64)
        result = np.array(support)
        result[possible] = self._law.logpmf(Block(rows.shape[1], rows.T, rows.sum(axis=1)))
        return named.by_row(result)

    def pmf(self, counts: ByCategory) -> RowValues:
        """The probability of each row of counts."""
        return np.exp(self.logpmf(counts))

    def rvs(self, size: checks.Size = None, *, rng: Seed = None) -> CategoryValues:
        """Random counts (*size, K), each row with probabilities of its own. `rng` is a seed or a Generator."""
        shape = checks.sample_shape(size, self._n.shape)
        return self._flat._labels.by_category(self._law.draw(np.random.default_rng(rng), self._n, shape))

    def mean(self) -> CategoryValues:
        """The mean of each count: n times the product of the mean shares along its path."""
        return self._flat._labels.by_category(self._n[..., None] * self._law.by_category()[0])

    def var(self) -> CategoryValues:
        """The variance of each count."""
        return self._flat._labels.by_category(self._variance())

    def std(self) -> CategoryValues:
        """The standard deviation of each count."""
        return np.sqrt(self.var())

    def cov(self) -> CategoryValues:
        """The covariance of the counts, (..., K, K). Two categories under one node can be positively correlated."""
        p = self._law.by_category()[0]
        checks.require_matrix(len(p), "var() needs no matrix.")
        n = self._n[..., None, None].astype(float)
        cov = n * np.outer(p, p) * ((n - 1) * self._law.relative_covariance() - 1)
        cov[..., np.arange(len(p)), np.arange(len(p))] = self._variance()
        return Labels(self.categories, self.categories).by_category(cov)

    @property
    def _n(self) -> Array:
        return self._flat._parameters.n

    def _variance(self) -> Array:
        p, rho = self._law.by_category()
        n = self._n[..., None]
        return n * p * sum_of_others(p) * (1 + (n - 1) * np.nan_to_num(rho))


def _leaves(tree: tuple, alpha: Mapping[Hashable, Any]) -> list[Hashable]:
    """A tuple is a label, and no node, if it has a parameter and nothing within it has."""
    leaves = []
    waiting = list(reversed(tree))
    while waiting:
        item = waiting.pop()
        if isinstance(item, tuple) and (item not in alpha or any(part in alpha for part in item)):
            waiting.extend(reversed(item))
        else:
            leaves.append(item)
    return list(dict.fromkeys(leaves))


def _checked(named: NamedTree, alpha: Array) -> TreeLaw:
    total = alpha.sum(axis=1)
    checks.require("The sum of alpha at each node", total, total > 0, "positive")
    return TreeLaw(named.tree, alpha, total)
