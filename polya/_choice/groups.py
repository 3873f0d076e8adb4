"""Groups that differ within the law of the whole table. See "Groups" in docs/trees.md."""

from dataclasses import replace

import numpy as np

from polya._choice.trend import TreeTrend
from polya._data.counts import Counts
from polya._information.hyperposterior import Hyperposterior
from polya._mixture.em import LEAST_RESPONSIBILITY
from polya._mixture.tree_mixture import TreeMixture
from polya._numerics.types import Array
from polya._ranking.borrowing import grouped_hyperposterior, learned_alpha
from polya._ranking.posterior import Posterior
from polya._tallies.tallies import tally
from polya._trees.models import TreeModel

# Further rounds move the means little.
_ROUNDS = 5


def posterior_by_group(counts: Counts, model: TreeModel, group: Array) -> Posterior:
    """At each node of each component, the groups borrow from each other."""
    tree = model._named.tree
    block, weights = counts.whole()
    # A row without counts is no member of any component.
    weights = np.where(block.totals > 0, 1.0 if weights is None else weights, 0.0)
    chances = np.ones((1, len(group)))
    if isinstance(model, TreeMixture):
        chances = _chances_by_group(model, counts, weights, group)
    priors: list[list[Hyperposterior]] = [[] for _ in chances]
    groups = []
    for node, table in enumerate(tree.split(tree.summed(block))):
        if isinstance(model, TreeTrend) and model._lines[node].slope:
            priors[0].append(model._lines[node].prior_by_group(table, model._log_total(block.totals), weights, group))
            groups.append(np.arange(len(group)))
            continue
        for own, chance in zip(priors, chances, strict=True):
            own.append(grouped_hyperposterior(tally(table, weights * chance, group, group.max() + 1), None, None))
        groups.append(group)
    posterior = model._posterior_under(priors, counts, fitted=True, groups=groups, weight=chances)
    return replace(posterior, _law=f"{model._name}, by group")


def _chances_by_group(model: TreeMixture, counts: Counts, weights: Array, group: Array) -> Array:
    """(C, rows), with the components' weights learned from the other rows of each row's group.

    This is the collapsed update of Asuncion et al. (2009), with a Dirichlet prior that is learned from all the groups.
    """
    chances = pooled = np.maximum(model._predictive._chances(counts), LEAST_RESPONSIBILITY)
    for _ in range(_ROUNDS):
        members = np.array([np.bincount(group, weights * chance) for chance in chances])
        others = members[:, group] - np.minimum(weights, 1) * chances
        chances = pooled * (1 + others / learned_alpha(np.rint(members)))
        chances /= chances.sum(axis=0)
    return chances
