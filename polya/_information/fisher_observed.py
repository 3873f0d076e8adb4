"""Observed Fisher information: minus the Hessian of the log-likelihood."""

import numpy as np

from polya._estimation.estimators import blocks, informative
from polya._estimation.likelihood import Likelihood, categories_first
from polya._information.fisher_matrix import Information
from polya._numerics.types import Array
from polya._tallies.tallies import Tallies


def observed(tallies: Tallies, proportions: Array, theta: Array) -> Information:
    """Minus the Hessian at (G, K) proportions and a finite theta."""
    diagonal, cross = np.empty((2, tallies.n_groups, tallies.n_categories + 1))
    score, curvature = np.empty((2, tallies.n_groups))
    for groups in blocks(tallies):
        likelihood = Likelihood.of(tallies.take(groups), free=False)
        point = categories_first(proportions[groups]), theta[groups]
        sums, slope = likelihood.sums(*point)[1], likelihood.derivatives(*point)
        diagonal[groups], cross[groups] = sums[0].T, sums[1].T
        score[groups], curvature[groups] = slope.score, slope.curvature
    of_theta = -curvature * informative(tallies, proportions)
    of_categories, of_total = diagonal[:, :-1], diagonal[:, -1]
    surplus = of_categories - of_total[:, None]
    return Information(proportions, theta, of_categories, cross[:, :-1], of_theta, of_total, surplus, score)
