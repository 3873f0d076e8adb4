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
    diagonal, cross = np.empty((2, tallies.n_groups, tallies.n_categories + 1))
    score, curvature = np.empty((2, tallies.n_groups))
    for groups in blocks(tallies):
        likelihood = Likelihood.of(tallies.take(groups), free=False)
        point = categories_first(proportions[groups]), theta[groups]
        sums = likelihood.sums(*point)[1]
        slope = likelihood.derivatives(*point)
        diagonal[groups] = sums[0].T
        cross[groups] = sums[1].T
        score[groups] = slope.score
        curvature[groups] = slope.curvature
    of_theta = -curvature * informative(tallies, proportions)
    of_categories = diagonal[:, :-1]
    of_total = diagonal[:, -1]
    surplus = of_categories - of_total[:, None]
    return FisherMatrix(
        proportions=proportions,
        theta=theta,
        diagonal=of_categories,
        cross=cross[:, :-1],
        of_theta=of_theta,
        of_total=of_total,
        surplus=surplus,
        score=score,
    )


def observed_covariance(fitted: GroupEstimates) -> InverseFisher:
    """The inverse at a maximum, for groups of any status. At a boundary theta is held there."""
    proportions, theta = fitted.point
    free = fitted.estimator.proportions is None
    finite = theta < np.inf
    proportions = np.where(proportions > 0, proportions, 0)
    at = np.where(finite, theta, 0)
    found = observed(fitted.tallies, proportions, at).inverse(free, (at > 0) & (fitted.estimator.theta is None))
    # At rho = 1, as with totals of 1, each row is a single draw.
    single_draws = free * proportions / (fitted.tallies.occurrences[:, -1:] + TINY)
    return InverseFisher(
        proportions=proportions,
        theta=np.where(finite, theta, np.inf),
        inverse_information=np.where(finite[:, None], found.inverse_information, single_draws),
        dp_dtheta=found.dp_dtheta * finite[:, None],
        of_theta=found.of_theta,
    )
