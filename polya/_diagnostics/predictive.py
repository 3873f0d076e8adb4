"""Tail probabilities of each count under the posterior predictive law of its own category.

One category against the rest is beta-binomial, with a proportion and a rho of its own. A fitted row is judged by the
other rows. The method is our own: see "Outliers" in docs/mathematics/checks.md.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import logsumexp

from polya._blocks import for_each, slices
from polya._distributions import tails
from polya._estimation.estimators import Estimator, estimate
from polya._estimation.priors import FlatInLogVariance, Prior, weak_prior
from polya._estimation.scales import concentration_of, effective_draws, rho_of
from polya._estimation.table_estimate import TableEstimate
from polya._information.hyperposterior import Hyperposterior, hyperposterior
from polya._numerics.special import sum_of_others
from polya._numerics.types import TINY, Array
from polya._tallies.block import Block
from polya._tallies.tallies import Tallies, against_the_rest, tally

TAILS = {"two-sided": tails.log_two_sided, "greater": tails.log_at_least, "less": tails.log_at_most}
_CELLS_AT_ONCE = 2**18
# Leaving a row out changes its log p-value by a fraction of about its leverage × (1 − log p). Below this it stays in.
_LEAST_INFLUENCE = 0.01

Tail = Callable[[Array, Array, Array, Array, Array], Array]


def predictive_tails(
    fitted: TableEstimate, block: Block, weights: Array | None, alternative: str
) -> tuple[Array, Array]:
    """(K, rows) log p-values, and the K shares that are expected. Two categories have one row of two-sided ones."""
    x = block.dense()
    margins, prior = _margins(fitted, lambda: _fitted_rows(fitted, block, weights))
    share = fitted.proportions
    sides = [alternative]
    if len(x) == 2:
        # An outcome of one category is as likely as the matching outcome of the other.
        x = x[:1]
        sides += {"two-sided": [], "greater": ["less"], "less": ["greater"]}[alternative]
    elif prior.proportions is None:
        # The predictive mean would overstate a rare category's share: it is mostly the prior's where rho is large.
        share = estimate(margins, Estimator(theta=prior.theta)).proportions[:, 0]
    return np.vstack([_judged(TAILS[side], margins, prior, x, block.totals) for side in sides]), share


def predictive_margins(fitted: TableEstimate) -> Hyperposterior:
    """The law of a new row, with a group for each category against the rest. Two categories are one group."""
    what = "With three or more categories, a new row's interval"
    return hyperposterior(*_margins(fitted, lambda: _sampled_rows(fitted, what)))


def are_same_rows(tallies: Tallies, other: Tallies) -> bool:
    """As far as their tallies tell. Weights that were added in another order differ by rounding."""
    same_values = np.array_equal(tallies.cell, other.cell) and np.array_equal(tallies.value, other.value)
    return same_values and np.allclose(tallies.weight, other.weight, rtol=1e-9)


def _margins(fitted: TableEstimate, rows: Callable[[], tuple[Block, Array | None]]) -> tuple[Tallies, Prior]:
    """Each category against the rest, and their prior. `rows` gives the fitted rows, which only some fits need."""
    margins = fitted.tallies
    given = fitted.estimator.proportions
    theta = fitted.estimator.held_theta
    if margins.n_categories > 2:
        given = None if given is None else np.stack([given, sum_of_others(given)])
        if given is not None and theta is not None:
            # Where both are known, nothing else of the tallies or the prior is looked at.
            return margins, predictive_prior(margins, None, theta)._replace(proportions=given)
        margins = against_the_rest(*rows(), np.arange(margins.n_categories))
    return margins, predictive_prior(margins, given, theta)


def predictive_prior(tallies: Tallies, proportions: Array | None, theta: float | None) -> Prior:
    """The weak prior, but flat in the log of a row's variance.

    The weak prior itself favours a small rho as two more rows would, which is enough to spoil a far tail.
    """
    weak = weak_prior(tallies, proportions, theta)
    return weak._replace(spread=FlatInLogVariance(weak.spread.location))


def _judged(tail: Tail, margins: Tallies, prior: Prior, x: Array, n: Array) -> Array:
    """The log p-values of (K, rows) counts, each judged without its row. A category is a group of `margins`."""
    nodes = hyperposterior(margins, prior)
    log_pvalue = _by_category(tail, nodes, x, n)
    if prior.proportions is not None and prior.theta is not None:
        return log_pvalue
    category, row = np.nonzero((_leverage(margins, nodes, n) * (1 - log_pvalue) > _LEAST_INFLUENCE) & (n > 0))
    # A row counts as fitted if each of its counts occurs in the tallies.
    rows, row = np.unique(row, return_inverse=True)
    values = np.array(np.broadcast_arrays(x[:, rows], n[rows] - x[:, rows], n[rows]))
    cells = 3 * np.arange(len(x))[:, None] + np.arange(3)[:, None, None]
    seen = ((margins.find(cells, values) >= 0) | (values == 0)).all(axis=(0, 1))[row]
    category = category[seen]
    row = rows[row[seen]]
    cases, case = np.unique([category, x[category, row], n[row]], axis=1, return_inverse=True)
    found = np.empty(cases.shape[1])

    def leave_out(part: slice) -> None:
        k, count, total = cases[:, part]
        others = hyperposterior(_without(margins.take(k), count, total), prior.take(k))
        found[part] = _log_tail(tail, others, count[:, None], total[:, None])[:, 0]

    if len(found):
        for_each(leave_out, slices(len(found), _CELLS_AT_ONCE // (1 + len(margins.cell) // margins.n_groups)))
    log_pvalue[category, row] = found[case.ravel()]
    return log_pvalue


def _by_category(tail: Tail, nodes: Hyperposterior, x: Array, n: Array) -> Array:
    return np.vstack(
        [_log_tail(tail, nodes.take(part), x[part], n) for part in slices(len(x), _CELLS_AT_ONCE // max(len(n), 1))]
    )


def _log_tail(tail: Tail, nodes: Hyperposterior, x: Array, n: Array) -> Array:
    """(G, rows): the log of the mean tail over the nodes."""
    p = nodes.proportions[:, 0, :, None]
    q = nodes.proportions[:, 1, :, None]
    logs = tail(x, n, p, q, concentration_of(nodes.predictive_theta)[..., None])
    if len(logs) == 1:
        return logs[0] + 0.0
    return np.where(logs.any(axis=0), np.minimum(logsumexp(logs, axis=0, b=nodes.weight[..., None]), 0), 0.0)


def _leverage(margins: Tallies, nodes: Hyperposterior, n: Array) -> Array:
    """(G, rows): a row's share of the information, on the proportion or on rho, whichever is larger."""
    rho = (nodes.weight * rho_of(nodes.theta)).sum(axis=0)[:, None]
    totals, rows = margins.entries(2)
    on_mean = effective_draws(np.maximum(n, 1), rho) / (effective_draws(totals, rho) @ rows)[:, None]
    # Only the rows that hold the rarer side tell much of its spread.
    return np.maximum(on_mean, 1 / (margins.occurrences.min(axis=1, keepdims=True) + TINY))


def _without(margins: Tallies, count: Array, total: Array) -> Tallies:
    """The tallies with one row taken from each group, or as much of one as its weight allows."""
    entries = margins.find(np.arange(3 * len(count)).reshape(-1, 3), np.column_stack([count, total - count, total]))
    weight = margins.weight.copy()
    held = entries >= 0
    share = np.where(held, weight[entries], 1).min(axis=1, initial=1, keepdims=True)
    weight[entries[held]] -= np.broadcast_to(share, held.shape)[held]
    kept = weight > 0
    return replace(margins, cell=margins.cell[kept], value=margins.value[kept], weight=weight[kept])


def _fitted_rows(fitted: TableEstimate, block: Block, weights: Array | None) -> tuple[Block, Array | None]:
    """The fitted table or a sample of it, with its weights."""
    sample = fitted.sample
    if not (sample and sample.whole[0]) and are_same_rows(tally(block, weights), fitted.tallies):
        return block, weights
    return _sampled_rows(fitted, "With three or more categories, judging other rows")


def _sampled_rows(fitted: TableEstimate, what: str) -> tuple[Block, Array]:
    sample = fitted.require_rows(what)
    # A sample knows only as much as its own rows do.
    scale = 1.0 if sample.whole[0] else min(len(sample.weights) / fitted.nobs, 1.0)
    return sample.block, scale * sample.weights
