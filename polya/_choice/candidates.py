"""Fit each law to a sample of a table, and keep the simplest that no other clearly beats.

See "Choosing a law" in docs/trees.md.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from polya._blocks import each
from polya._choice.trend import TreeTrend, fit_trend
from polya._data.counts import Counts
from polya._data.selection import Selection
from polya._estimation.loglik import log_likelihood
from polya._mixture import em
from polya._mixture.distinct_rows import DistinctRows
from polya._mixture.starts import grown_mixture
from polya._mixture.tree_mixture import TreeMixture
from polya._tallies.tallies import pool, tally
from polya._tallies.tree import Tree
from polya._trees.estimate import estimate_nodes, node_priors
from polya._trees.law import TreeLaw
from polya._trees.learn import learn_tree
from polya._trees.models import TreeModel
from polya._trees.naming import NamedTree, star
from polya._trees.sample import Sample
from polya._trees.tree_fit import TreeFit

# Fewer rows keep the Dirichlet, since a posterior does not allow for the uncertainty of the choice itself.
FEWEST_ROWS = 30
# A tree's posterior takes some calls for each node, which in a wider table would take minutes.
MOST_CATEGORIES = 5000
_FOLDS = 5
# No further fold is run once so many rows have been held out.
_ENOUGH_HELD_OUT = 800
_MOST_COMPONENTS = 8
_ROWS_A_PARAMETER = 10
# EM takes time for each distinct count, so where totals are large it runs on a part of the sample.
_MOST_DISTINCT_COUNTS = 8000


class Candidate(NamedTuple):
    loglik: float
    n_parameters: int
    bic: float
    held_out_gain: float = math.nan  # over the Dirichlet, for a row
    held_out_error: float = math.nan


class Choice(NamedTuple):
    candidates: dict[str, Candidate]
    name: str = "Dirichlet"
    best: TreeFit | TreeTrend | TreeMixture | None = None  # None for the Dirichlet


def choose(counts: Counts) -> Choice:
    selection = counts.selection.without_rows()
    width = len(selection.categories)
    if width > MOST_CATEGORIES:
        return Choice({})
    block, weights, _ = counts.filled()
    nobs = len(block.totals) if weights is None else weights.sum()
    sample = Sample.of(block, weights, selection.categories)
    if min(len(sample.weights), sample.weights.sum()) < FEWEST_ROWS:
        return Choice({})
    candidates = simple_candidates(sample)
    choice = Choice(candidates)
    law = _fitted(learn_tree(sample), sample)
    tree = _scored(law, 2 * width - 2, sample)
    least = min(candidates["Dirichlet"].bic, tree.bic)
    # With two categories the tree is the Dirichlet.
    if width > 2:
        gain, error = _held_out_gain(sample)
        candidates["tree"] = tree._replace(held_out_gain=gain, held_out_error=error)
        if gain > error:
            least = tree.bic
            choice = Choice(candidates, "tree")
    for name, model in _richer(sample, law, tree, selection):
        candidates[name] = Candidate(model.loglik, model._n_parameters, model.bic)
        if model.bic < least and not _worse_for_few_counts(model, choice.best, sample):
            least = model.bic
            choice = Choice(candidates, name, model)
    if choice.name == "tree":
        return choice._replace(best=TreeFit._of_counts(counts, NamedTree(law.tree, selection.categories), "map"))
    if isinstance(choice.best, TreeTrend | TreeMixture) and sample.weights.sum() < nobs - 0.5:
        # A rare category's prior must come from all the rows, since the sample may lack it.
        return choice._replace(best=_on_all_rows(choice.best, counts))
    return choice


def _worse_for_few_counts(model: TreeModel, leader: TreeModel | None, sample: Sample) -> bool:
    """Than a trend that leads. A mixture ignores the totals, and the rows of the least totals are shrunk the most."""
    if not isinstance(leader, TreeTrend):
        return False
    totals = sample.block.totals
    few = sample.take(np.flatnonzero(totals <= np.quantile(totals, 0.25)))
    return bool(few.weights @ (model._logpmf(few.block) - leader._logpmf(few.block)) < 0)


def _on_all_rows(model: TreeTrend | TreeMixture, counts: Counts) -> TreeTrend | TreeMixture:
    """The slopes, and each row's chances of the components, stay those of the sample's fit."""
    tree = model._named.tree
    block, weights = counts.whole()
    if isinstance(model, TreeTrend):
        priors = node_priors(tree, tree.tallies(block, weights))
        lines = [
            line if line.slope else line._replace(prior=own) for line, own in zip(model._lines, priors, strict=True)
        ]
        return replace(model, _lines=lines)
    chances = model._chances(counts) * (1 if weights is None else weights)
    parts = list(each(partial(tally, tree.summed(block)), chances))
    return replace(model, _tallies=tree.by_node(pool(parts, list(np.c_[: len(parts)]), len(parts))))


def simple_candidates(sample: Sample) -> dict[str, Candidate]:
    """The multinomial and the Dirichlet, as trees of one node."""
    width = sample.block.n_categories
    root = star(sample.order.tolist())
    pooled = root.tallies(sample.block, sample.weights).sums[:, :-1]
    return {
        "multinomial": _scored(TreeLaw(root, pooled, np.array([np.inf])), width - 1, sample),
        "Dirichlet": _scored(_fitted(root, sample), width, sample),
    }


def _richer(
    sample: Sample, law: TreeLaw, tree: Candidate, selection: Selection
) -> Iterator[tuple[str, TreeTrend | TreeMixture]]:
    """The tree with a trend, and ever larger mixtures of it for as long as their BIC falls."""
    if trend := fit_trend(sample, law, selection):
        yield "tree with a trend", trend
    most = min(int(sample.weights.sum()) // (_ROWS_A_PARAMETER * (tree.n_parameters + 1)), _MOST_COMPONENTS)
    if most < 2 or sample.block.totals.max() < 2:
        return
    table = DistinctRows.of(sample.distinct(), selection, NamedTree(law.tree, selection.categories), "map")
    patterns = table.patterns
    before = tree.bic
    rows = np.arange(0, len(patterns.weights), math.ceil(len(patterns.vertex) / _MOST_DISTINCT_COUNTS))
    searched = patterns.take(rows, patterns.weights[rows])
    state = em.step(searched, np.ones((1, 1, len(rows))))
    rng = np.random.default_rng(0)
    for size in range(2, min(most, len(rows)) + 1):
        state, converged = grown_mixture(searched, state, rng)
        mixture = table.result(em.e_step(patterns, *state[:3]), bool(converged.all()))
        yield f"mixture of {size} trees", mixture
        if mixture.bic >= before:
            return
        before = mixture.bic


def _held_out_gain(sample: Sample) -> tuple[float, float]:
    """The tree's over the Dirichlet, with its standard error. Each fold learns its own, since BIC misses the search."""
    fold = np.arange(len(sample.weights)) % _FOLDS
    folds = min(math.ceil(_ENOUGH_HELD_OUT * _FOLDS / len(fold)), _FOLDS)
    gain = np.zeros(len(fold))
    ties = np.random.default_rng(0).permutation(len(sample.order))[sample.order.argsort()].tolist()
    for held in range(folds):
        training = sample.take(np.flatnonzero(fold != held))
        test = sample.block.take(np.flatnonzero(fold == held))
        # The sample's order of abundance would tell the search which categories the held-out rows have.
        # So the fold finds its own, with ties broken at random.
        own = Sample.of(training.block, training.weights, ties)
        tree, dirichlet = (_fitted(tree, training).logpmf(test) for tree in (learn_tree(own), star(own.order.tolist())))
        gain[fold == held] = tree - dirichlet
    weights = sample.weights * (fold < folds)
    mean = np.average(gain, weights=weights)
    return float(mean), math.sqrt(weights @ (gain - mean) ** 2) / weights.sum()


def _fitted(tree: Tree, sample: Sample) -> TreeLaw:
    found = estimate_nodes(tree, tree.tallies(sample.block, sample.weights), "map")
    return TreeLaw.of(tree, found.proportions, found.theta, mode=True)


def _scored(law: TreeLaw, n_parameters: int, sample: Sample) -> Candidate:
    shares = law.weights / law.weights.sum(axis=1, keepdims=True)
    loglik = float(log_likelihood(law.tree.tallies(sample.block, sample.weights), shares, 1 / law.concentration).sum())
    return Candidate(loglik, n_parameters, math.log(sample.weights.sum()) * n_parameters - 2 * loglik)
