"""The quasi-likelihood fit of the mean proportions (Wedderburn 1974; Williams 1982).

It is the multinomial's fit, with each row's counts scaled to sum to its weight. So it needs only the means to be right.
"""

from dataclasses import replace

import numpy as np

from polya._inference.hypotheses import MeanModel
from polya._inference.sites import Sites, weighted_mean
from polya._inference.weights import WeightedSites, Weighting, weigh
from polya._numerics.least_squares import Partition
from polya._numerics.types import Array
from polya._regression.fitting.coefficients import Solution, best_fit
from polya._regression.fitting.design import Columns, Design
from polya._regression.fitting.likelihood import RegressionModel, predictions
from polya._regression.fitting.newton import TOLERANCE, newton_raphson


def fit_quasi(
    model: RegressionModel, mean: Design, clusters: Partition | None, weighting: Weighting
) -> tuple[Solution, WeightedSites]:
    """A first fit gives the weights, and a second the estimate."""
    no_spread = empty_design(model)
    multinomial = replace(model, concentration=no_spread.basis, fixed=np.inf)
    first: list[Solution] = []

    def first_means(shares: Array, weights: Array) -> Array:
        first.append(best_fit(replace(multinomial, weights=weights.ravel() / model.totals), mean, no_spread))
        return predictions(*first[0].model.predictors(first[0].optimum.parameters))[0][None, : shares.shape[1]]

    rows = weigh(sites_of(model, clusters), MeanModel(mean.basis[None], mean.columns.levels), weighting, first_means)
    # Scaled so that the inverse information is the covariance, if the rows vary as rho says.
    weights = rows.weights * model.frequency
    dispersion = weighted_mean(rows.weights * (1 + (rows.totals - 1) * np.nan_to_num(rows.rho)) / rows.totals, weights)
    weights = (weights / dispersion).ravel() / model.totals
    if not first:
        return best_fit(replace(multinomial, weights=weights), mean, no_spread), rows
    final = replace(first[0].model, weights=weights)
    optimum = newton_raphson(final, first[0].optimum.parameters, TOLERANCE)
    optimum = optimum._replace(n_iter=first[0].optimum.n_iter + optimum.n_iter)
    return first[0]._replace(model=final, optimum=optimum), rows


def at_means(model: RegressionModel, means: Solution) -> RegressionModel:
    """The likelihood of the concentration alone, with the log ratios held where they were fitted."""
    ratios = means.model.predictors(means.optimum.parameters)[0]
    return replace(model, mean=Columns(np.zeros((0, len(model.totals)))), offset=ratios)


def empty_design(model: RegressionModel) -> Design:
    return Design.of(Columns(np.zeros((0, len(model.totals)))), model.weights)


def sites_of(model: RegressionModel, clusters: Partition | None) -> Sites:
    return Sites(model.counts[None], model.frequency[None, None], clusters)
