"""The term that puts Cox and Reid's adjustment on a scale of the proportions orthogonal to theta.

As theta grows, the proportions that best mimic a given law move along (p − s / Σs) / theta, where s is the
reciprocal of each one's expected information. An orthogonal scale moves with that flow, and the log of its
Jacobian grows at the flow's divergence.

Only the shape of s in alpha matters, so a count's law is taken as negative binomial. Alpha times its information is
then the mean of T(exp(−Z / alpha)) over an exponential Z, where T(t) = log((1 + r) / (1 + r·t)) / (1 − t) and
r = (n − 1)·theta. That is exact for huge totals, and to second order in theta for any.

This construction is our own: see "The adjusted profile" in docs/mathematics/intervals.md.
"""

import numpy as np

from polya._numerics.types import Array
from polya._tallies.tallies import Tallies

# The information is smooth in log alpha, and is interpolated from a grid of this spacing.
_ALPHA_SPACING = 0.2


def typical_totals(tallies: Tallies) -> tuple[Array, Array]:
    """The mean total in each octave, and the rows there."""
    is_total = tallies.cell % (tallies.n_categories + 1) == tallies.n_categories
    totals = tallies.value[is_total]
    weight = tallies.weight[is_total]
    octave = np.frexp(totals)[1]
    rows = np.bincount(octave, weight)
    return np.bincount(octave, weight * totals)[rows > 0] / rows[rows > 0], rows[rows > 0]


def divergence(proportions: Array, theta: float, totals: Array, rows: Array) -> float:
    """The divergence of the flow, summed over the groups of (groups, K) proportions."""
    if theta == 0:
        return 0.0
    present = proportions > 0
    log_alpha = np.log(np.where(present, proportions, proportions.max()) / theta)
    grid = np.arange(np.floor(log_alpha.min() / _ALPHA_SPACING), log_alpha.max() / _ALPHA_SPACING + 2) * _ALPHA_SPACING
    level, elasticity = (np.interp(log_alpha, grid, curve) for curve in _shape(np.exp(grid), theta, totals, rows))
    total = (proportions / level).sum(axis=1, keepdims=True)
    spread = (present * (1 - elasticity) * (1 - proportions / level / total) / (level * total)).sum(axis=1)
    return float((present.sum(axis=1) - 1 - spread).sum() / theta)


def _shape(alpha: Array, theta: float, totals: Array, rows: Array) -> tuple[Array, Array]:
    """Alpha times its information, up to a factor, and the derivative of its log in log alpha."""
    # The trapezoid rule in log Z, over all but about 1e-5 of the exponential law.
    z = np.exp(np.arange(-12, 3.1, 0.6))
    weight = z * np.exp(-z) / (z * np.exp(-z)).sum()
    exponent = (-z / alpha[:, None])[..., None]
    t = np.exp(exponent)
    gap = -np.expm1(exponent)
    r = np.maximum(totals - 1, 0.5) * theta
    values = (np.log1p(r * gap / (1 + r * t)) / gap) @ rows
    level = values @ weight
    return level, (values - level[:, None]) @ (weight * (1 - z)) / level
