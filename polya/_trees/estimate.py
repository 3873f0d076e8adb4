"""Estimates and priors of a tree's nodes, each a group on the core that fits tables."""

import numpy as np

from polya._data.counts import Counts
from polya._estimation.estimators import Estimates, Estimator, estimate
from polya._estimation.priors import weak_prior
from polya._information.hyperposterior import Hyperposterior, hyperposterior
from polya._numerics.types import Array
from polya._ranking.posterior import Posterior
from polya._ranking.tree_posteriors import TreePosteriors
from polya._tallies.tallies import Tallies
from polya._tallies.tree import Tree
from polya._trees.law import TreeLaw
from polya._trees.naming import NamedTree


def estimate_nodes(tree: Tree, padded: Tallies, method: str) -> Estimates:
    """From the tallies of `Tree.by_node`. The proportions are padded with 0."""
    count = padded.n_groups
    found = Estimates(np.zeros(tree.slots.shape), np.empty(count), np.empty(count, int), np.empty(count, bool))
    for nodes, tallies in tree.by_width(padded):
        own = estimate(tallies, Estimator(method))
        found.proportions[nodes, : tallies.n_categories] = own.proportions
        for whole, part in zip(found[1:], own[1:], strict=True):
            whole[nodes] = part
    return found


def law_of(tree: Tree, found: Estimates, method: str) -> TreeLaw:
    if method != "map":
        return TreeLaw.of(tree, found.proportions, found.theta)
    # The prior gives a share even to a node without counts, which then has the prior's own mode.
    proportions = np.where(np.isnan(found.proportions), tree.slots, found.proportions)
    return TreeLaw.of(tree, proportions, np.nan_to_num(found.theta, nan=1.0))


def node_priors(tree: Tree, padded: Tallies) -> list[Hyperposterior]:
    """What the tallies leave uncertain about each group, under its weak prior."""
    priors: dict[int, Hyperposterior] = {}
    for groups, tallies in tree.by_width(padded):
        together = hyperposterior(tallies, weak_prior(tallies))
        priors |= {group: together.take(slice(place, place + 1)) for place, group in enumerate(groups.tolist())}
    return [priors[group] for group in range(padded.n_groups)]


def tree_posterior(
    counts: Counts,
    named: NamedTree,
    priors: list[list[Hyperposterior]],
    law: str,
    *,
    fitted: bool = False,
    groups: list[Array] | None = None,
    weight: Array | None = None,
) -> Posterior:
    """The arguments are those of `TreePosteriors`, with one group and one component by default. `law` is its name."""
    counts.require_dense()
    block = counts.whole()[0]
    rows = len(block.totals)
    laws = TreePosteriors(
        tree=named.tree,
        priors=priors,
        weight=np.ones((1, rows)) if weight is None else weight,
        groups=groups or [np.zeros(rows, np.intp)] * len(priors[0]),
        # A dense block may be the caller's own array.
        counts=block.dense().copy(),
        totals=block.totals,
        fitted=fitted,
    )
    return Posterior(laws, counts.table.index, named.categories, _law=law)
