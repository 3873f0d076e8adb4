"""A table as EM sees it, and the way back from EM's state to a labelled mixture."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from polya._data.selection import Selection
from polya._errors import warn_unconverged
from polya._estimation.priors import weak_prior
from polya._mixture import em
from polya._mixture.mixture import Mixture
from polya._mixture.patterns import Patterns
from polya._mixture.starts import best_mixture
from polya._mixture.tree_mixture import TreeMixture
from polya._numerics.least_squares import dot
from polya._trees.naming import NamedTree, star
from polya._trees.sample import Sample

# A prior would give a share to the padding of a node with fewer branches than others.
EVEN_NODES = "needs a tree whose nodes all have the same number of branches."


class DistinctRows(NamedTuple):
    rows: Sample
    selection: Selection
    named: NamedTree | None
    patterns: Patterns  # with the categories numbered by the rows' `order`

    @classmethod
    def of(cls, rows: Sample, selection: Selection, named: NamedTree | None, method: str) -> DistinctRows:
        if named:
            tree = named.tree.relabelled(rows.order.argsort())
        else:
            # Only a prior gives a share to the categories that never occur, which come last.
            width = len(rows.order) if method == "map" else int(np.count_nonzero(rows.block.sums()))
            tree = star(range(width))
        patterns = Patterns.of(replace(rows.ranked, n_categories=tree.n_categories), rows.weights, tree)
        if method == "map":
            if not tree.slots.all():
                raise ValueError(f"method='map' {EVEN_NODES} Use method='em', or a binary tree.")
            patterns = replace(patterns, prior=weak_prior(patterns.pooled))
        return cls(rows, selection, named, patterns)

    def fit(
        self, size: int, starts: int, seed: int, advance: Callable[[int], object], smaller: em.State | None = None
    ) -> tuple[Mixture | TreeMixture, em.State]:
        rng = np.random.default_rng([seed, size])
        state, converged = best_mixture(self.patterns, size, starts, rng, advance, smaller)
        if not converged:
            warn_unconverged(f"EM stopped short of the maximum. {size} components may be more than the data support.")
        return self.result(state, converged), state

    def result(self, state: em.State, converged: bool) -> Any:
        """A `Mixture` or a `TreeMixture`, with the heaviest component first."""
        block, copies, order = self.rows
        heaviest = np.argsort(-state.weights[0], kind="stable")
        weights, shares, theta, responsibilities = (part[0, heaviest] for part in state[:4])
        common = np.nan, self.patterns.pooled.nobs, converged, weights
        mixture: Mixture | TreeMixture
        if self.named:
            tallies = self.patterns.tallies(responsibilities)
            mixture = TreeMixture(self.selection, self.named, *common, shares, theta, tallies)
        else:
            proportions = np.zeros((len(weights), len(order)))
            proportions[:, order[: shares.shape[2]]] = shares[:, 0]
            proportions[weights == 0] = np.nan
            tallies = Patterns.of(block, copies, star(range(len(order)))).tallies(responsibilities)
            mixture = Mixture(self.selection, *common, proportions, theta[:, 0], tallies)
        return replace(mixture, loglik=float(dot(mixture._logpmf(block), copies)))
