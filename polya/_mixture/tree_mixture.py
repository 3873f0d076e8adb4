"""A mixture of Dirichlet trees."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from polya._data.counts import Counts
from polya._estimation.scales import rho_of
from polya._information.hyperposterior import Hyperposterior
from polya._mixture.clusters import Clusters, read_fields
from polya._mixture.summary import summarise
from polya._numerics.types import Array
from polya._ranking.posterior import Posterior
from polya._report import Summary
from polya._storage.values import Record
from polya._tallies.block import Block
from polya._trees.estimate import node_priors
from polya._trees.law import TreeLaw
from polya._trees.models import TreeModel, read_tree
from polya._trees.nodes import node_frame


@dataclass(frozen=True, eq=False, repr=False)
class TreeMixture(Clusters, TreeModel):
    """The result of `polya.fit_mixture` with a tree. The components share the tree, and are numbered as a `Mixture`'s.

    Attributes
    ----------
    tree
        Nested tuples of the categories' labels.
    weights
        A Series by component.
    nodes
        `TreeFit.nodes`, by component and node.
    proportions, rho
        Frames of components by categories, as the tree implies them.
    loglik, aic, bic, nobs, converged
        As in a `Fit`.

    Examples
    --------
    >>> import polya
    >>> polya.fit_mixture(polya.datasets.rodents(), 2, tree="chain", rng=0).nodes.shape
    (14, 4)
    """

    @property
    def nodes(self) -> pd.DataFrame:
        """By component and node: its `branches`, their mean `shares` of it, its `rho`, and its `status`."""
        frames = [node_frame(self._named, *own) for own in zip(self._proportions, self._theta, strict=True)]
        return pd.concat(frames, keys=self._keys)

    @property
    def proportions(self) -> pd.DataFrame:
        """Each component's mean share of each category."""
        return self._by_category(0)

    @property
    def rho(self) -> pd.DataFrame:
        """`TreeFit.rho` of each component."""
        return self._by_category(1)

    def summary(self) -> Summary:
        """The components, and the categories that set each apart."""
        components = self.weights.to_frame().assign(**{"rho at the root": rho_of(self._theta[:, 0])})
        return summarise("Dirichlet-tree", self._facts(), components, self.proportions, self.converged)

    def tidy(self) -> pd.DataFrame:
        """For each component, a row for its weight, and for each node's proportions and rho. There are no errors."""
        rows = []
        for (component, node), branches, shares, rho, _ in self.nodes.itertuples():
            if node == "root":
                rows.append((component, None, "weight", None, self._weights[component]))
            rows += [(component, node, "proportion", *own) for own in zip(branches, shares, strict=True)]
            rows.append((component, node, "rho", None, rho))
        frame = pd.DataFrame(rows, columns=["component", "node", "parameter", "branch", "estimate"], dtype=object)
        return frame.astype({"component": np.int64, "estimate": float})

    def _posterior(self, counts: Counts) -> Posterior:
        counts.require_dense()
        predictive = self._predictive
        priors = [
            [
                Hyperposterior.known(shares[:width, None], theta)
                for shares, theta, width in zip(*own, self._named.tree.widths, strict=True)
            ]
            for own in zip(predictive._proportions, predictive._theta, strict=True)
        ]
        return self._posterior_under(priors, counts, fitted=True, weight=predictive._chances(counts))

    @property
    def _name(self) -> str:
        return f"Mixture of {len(self._weights)} Dirichlet tree" + "s" * (len(self._weights) > 1)

    @cached_property
    def _predictive(self) -> TreeMixture:
        """With each node's Dirichlet widened by what its rows leave uncertain."""
        proportions = np.zeros(self._proportions.shape)
        theta = np.zeros(self._theta.shape)
        for node, prior in zip(np.ndindex(theta.shape), node_priors(self._named.tree, self._tallies), strict=True):
            shares, [theta[node]] = prior.predictive()
            proportions[node][: len(shares)] = shares[:, 0]
        return replace(self, _proportions=proportions, _theta=theta)

    def _log_density(self, block: Block, proportions: Array, theta: Array) -> Array:
        return TreeLaw.of(self._named.tree, proportions, theta).logpmf(block)

    def _by_category(self, part: int) -> pd.DataFrame:
        laws = (TreeLaw.of(self._named.tree, *own) for own in zip(self._proportions, self._theta, strict=True))
        values = np.where(self._weights[:, None] > 0, [law.by_category()[part] for law in laws], np.nan)
        return pd.DataFrame(values, self._keys.view(), self._selection.categories)

    def _record(self) -> Record:
        return Record(tree_mixture=Record(self._fields(), **self._tree_record()))

    @classmethod
    def _from_record(cls, record: dict[str, Any]) -> TreeMixture:
        return cls(**read_fields(record), **read_tree(record))
