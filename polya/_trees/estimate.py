"""Estimates and priors of a tree's nodes, each a group on the core that fits tables."""

import numpy as np

from polya._estimation.estimators import Estimates, Estimator, estimate
from polya._estimation.priors import weak_prior
from polya._information.hyperposterior import Hyperposterior, hyperposterior
from polya._numerics.types import Array
from polya._tallies.tallies import Tallies
from polya._tallies.tree import Tree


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


def count_parameters(occurs: Array | np.bool_, unidentified: Array | np.bool_) -> int:
    """An alpha for each of the (N, B) branches that occurs, less one at each node whose rho is unidentified."""
    return int(np.maximum(occurs.sum(axis=-1) - unidentified, 0).sum())


def node_priors(tree: Tree, padded: Tallies) -> list[Hyperposterior]:
    """What the tallies leave uncertain about each group, under its weak prior."""
    priors: dict[int, Hyperposterior] = {}
    for groups, tallies in tree.by_width(padded):
        together = hyperposterior(tallies, weak_prior(tallies))
        priors |= {group: together.take(slice(place, place + 1)) for place, group in enumerate(groups.tolist())}
    return [priors[group] for group in range(padded.n_groups)]
