"""What is found for each batch of sites. These run on Dask's workers too."""

from collections.abc import Iterator, Sequence

import numpy as np

from polya._inference.batches import each_category
from polya._inference.hypotheses import Hypothesis, MeanModel
from polya._inference.mean_test import gather
from polya._inference.sites import Sites, weighted_mean
from polya._inference.weights import Weighting, weigh
from polya._numerics.least_squares import dot
from polya._numerics.types import TINY, Array
from polya._sites.sources import Batch

Results = Iterator[tuple[Array, Sequence[Array]]]
# A coefficient is unbounded if its variance is this many times that at the pooled mean: separated rows are left with
# a hundred-thousandth of their weight, and rows that hold a count with far more.
_UNBOUNDED = 3e3
_RANK_TOLERANCE = 1e-12


def evidence(hypothesis: Hypothesis, weighting: Weighting, at_full: bool, by_cell: bool, batch: Batch) -> Results:
    """Of each site or, `by_cell`, of each of its categories against the rest."""
    for positions, sites, rows in _units(batch, by_cell):
        yield positions, gather(sites, hypothesis.take(rows), weighting, at_full)


def coefficients(model: MeanModel, to_terms: Array, weighting: Weighting, by_cell: bool, batch: Batch) -> Results:
    """The quasi-likelihood logit coefficients of a first category, and their variances at rho = 0.

    The model's columns are a basis of the design, and `to_terms` takes their coefficients to those of its terms.
    """
    for positions, sites, rows in _units(batch, by_cell):
        own = model.take(rows)
        weighted = weigh(sites, own, weighting)
        weights = weighted.weights * sites.frequency
        columns = own.columns
        means, predictor = own.fit_logit(weighted.shares, weights)
        pooled = weighted_mean(weighted.shares, weights)
        plain, even, known = _covariance(columns, weights, to_terms)
        estimate = (to_terms @ plain @ ((columns * weights) @ predictor.swapaxes(1, 2)))[..., 0]
        inverse, variance, informed = _covariance(columns, weights * means * (1 - means), to_terms)
        at_pooled, occurs = even / np.maximum(pooled * (1 - pooled), 1e-30)[:, 0], ((pooled > 0) & (pooled < 1))[:, 0]
        bounded = (variance < _UNBOUNDED * at_pooled) & informed & occurs
        # An unbounded coefficient has moved some rows' logits far, unless even its sign is open.
        moved = np.abs(estimate) > np.sqrt(even * weights.sum(axis=2))
        estimate = np.where(bounded, estimate, np.where(moved, np.copysign(np.inf, estimate), np.nan))
        sampling = dot(
            (to_terms @ inverse @ columns) ** 2, weights * weighted.weights * means * (1 - means) / weighted.totals
        )
        yield positions, (np.where(known, estimate, np.nan), np.where(known & bounded, sampling, np.nan))


def _units(batch: Batch, by_cell: bool) -> Iterator[tuple[Array, Sites, Array]]:
    if not by_cell:
        yield batch.sites, batch.data, batch.rows
        return
    for part, sites in each_category(batch.data):
        yield batch.cells[:, part].ravel(), sites, batch.rows.repeat(len(part) if len(batch.rows) > 1 else 1, axis=0)


def _covariance(columns: Array, weights: Array, to_terms: Array) -> tuple[Array, Array, Array]:
    """Of weighted least squares: the inverse information, each term's variance, and whether a site's rows fix it."""
    information = (columns * weights) @ columns.swapaxes(1, 2)
    values, vectors = np.linalg.eigh(information)
    informed = (values > _RANK_TOLERANCE * values[:, -1:]) & (values > TINY)
    precision = informed / np.where(informed, values, 1)
    inverse = (vectors * precision[:, None]) @ vectors.swapaxes(1, 2)
    loadings = (to_terms @ vectors) ** 2
    known = (loadings * ~informed[:, None]).sum(axis=2) < 1e-8 * loadings.sum(axis=2)
    return inverse, dot(loadings, precision[:, None]), known
