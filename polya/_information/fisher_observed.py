"""Observed Fisher information: minus the Hessian of the log-likelihood."""

import numpy as np

from polya._estimation.estimators import blocks, informative
from polya._estimation.likelihood import Likelihood, categories_first
from polya._estimation.table_estimate import GroupEstimates
from polya._information.fisher_matrix import FisherMatrix, InverseFisher
from polya._numerics.types import TINY, Array
from polya._tallies.tallies import Tallies


def observed(tallies: Tallies, proportions: Array, theta: Array) -> FisherMatrix:
    """Minus the Hessian at (G, K) proportions and a finite theta."""
    sums = np.empty((3, *tallies.sums.shape))
    score, curvature = np.empty((2, len(theta)))
    for groups in blocks(tallies):
        likelihood = Likelihood.of(tallies.take(groups), free=False)
        point = categories_first(proportions[groups]), theta[groups]
        sums[:, groups] = likelihood.sums(*point)[1].swapaxes(1, 2)
        score[groups], curvature[groups], *_ = likelihood.derivatives(*point)
    diagonal, cross, _ = sums[..., :-1]
    of_total = sums[0, :, -1]
    return FisherMatrix(
        proportions=proportions,
        theta=theta,
        diagonal=diagonal,
        cross=cross,
        of_theta=-curvature * informative(tallies, proportions),
        of_total=of_total,
        surplus=diagonal - of_total[:, None],
        score=score,
    )


def observed_covariance(fitted: GroupEstimates) -> InverseFisher:
    """The inverse at a maximum, for groups of any status. At a boundary theta is held there."""
    proportions, theta = fitted.point
    free = fitted.estimator.proportions is None
    finite = theta < np.inf
    proportions = np.nan_to_num(proportions)
    at = np.where(finite, theta, 0)
    found = observed(fitted.tallies, proportions, at).inverse(free, (at > 0) & (fitted.estimator.theta is None))
    # At rho = 1, as with totals of 1, each row is a single draw.
    single = ~finite
    rows = fitted.tallies.occurrences[single, -1:]
    found.inverse_information[single] = free * proportions[single] / (rows + TINY)
    found.dp_dtheta[single] = 0
    found.theta[single] = np.inf
    return found
