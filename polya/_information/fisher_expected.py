"""Expected Fisher information, exactly, at a cost that does not grow with the totals.

In alpha it is diag(D) − c·11ᵀ, with D_k = E[ψ′(α_k) − ψ′(α_k + X_k)] and c = ψ′(A) − ψ′(A + n). Paul, Balasooriya and
Banerjee (2005) give the matrix as sums over the support. The way it is computed here is our own. Newton's series for ψ
and the factorial moments of X_k turn the sum over its support into an integral of positive terms:

    G_k = α_k D_k − A c = ∫∫ (t^α_k − t^A) s^(A−1) · b^n [(s/b)^n − 1 + n (1 − s/b)] / ((1 − s)(1 − t)²) ds dt

over the unit square, where b = 1 − t (1 − s). Every entry of the information follows from G without cancelling.
The trapezoid rule in logit t and log(−log s) converges geometrically, and the integral in s serves all categories.
"""

import numpy as np
from numpy.polynomial.chebyshev import chebpts1, chebvander
from scipy.special import expit, factorial

from polya._blocks import slices
from polya._information.fisher_matrix import FisherMatrix
from polya._numerics.quadrature import node_powers, step_weights
from polya._numerics.special import polynomial, sum_of_others
from polya._numerics.types import Array

_SPACING = 0.3
# The integrand falls as the square of either variable, so this is e**-32 of the integral.
_LOG_START = -16.0
_LOG_DECAY = 36.0
_MULTINOMIAL_BELOW = 1e-40
_EXP_SERIES = tuple(1 / factorial(range(7, 1, -1)))
_PANEL_NODES = 18
_CATEGORIES_AT_ONCE = 256


def expected(proportions: Array, theta: float, totals: Array, rows: Array) -> FisherMatrix:
    """For (K,) proportions, a finite theta, and `rows` rows with each of the sorted, distinct `totals`."""
    present = proportions > 0
    largest = max(int(totals[-1]), 1)
    weights = step_weights(np.zeros(len(totals), np.intp), totals, rows, 1, largest)[0]
    of_total = weights @ (1 + node_powers(largest)[1] * theta) ** -2.0
    gap = np.zeros(len(proportions))  # G / theta³
    several = totals > 1
    others = sum_of_others(proportions)
    divisor = np.where(present, proportions, np.inf)
    if theta < _MULTINOMIAL_BELOW:
        gap = others / divisor * (rows @ (totals * (totals - 1.0)) / 2)
    elif several.any():
        gap[present] = _gaps(proportions[present] / theta, *_fewer(totals[several], rows[several])) / theta**3
    diagonal = (of_total + theta**2 * gap) / divisor
    surplus = (of_total * others + theta**2 * gap) / divisor
    return FisherMatrix(
        proportions=proportions[None],
        theta=np.array([theta]),
        diagonal=diagonal[None],
        cross=-theta * gap[None],
        of_theta=np.array([proportions @ gap]),
        of_total=np.array([of_total]),
        surplus=surplus[None],
        score=np.zeros(1),
    )


def _gaps(alpha: Array, totals: Array, rows: Array) -> Array:
    concentration = alpha.sum()
    longest = totals.max()
    last = min(_LOG_DECAY + np.log(longest), np.log(np.expm1(min(_LOG_DECAY / alpha.min(), 100))))
    logit = np.arange(_LOG_START - np.log(max(concentration, 1)), last + _SPACING, _SPACING)
    first = _LOG_START - np.log(max(concentration, longest))
    w = np.exp(np.arange(first, np.log(_LOG_DECAY / concentration) + _SPACING, _SPACING))
    t = expit(-logit)[:, None]
    complement = expit(logit)[:, None]
    u = -np.expm1(-w)

    log_b = np.log1p(-np.minimum(t * u, 1 - 2**-53))
    log_ratio = -np.minimum(np.log1p(complement * np.expm1(np.minimum(w, 200))), 40)
    single = _exp_remainder(log_ratio)
    inner = np.zeros(log_b.shape)
    for n, weight in zip(totals, rows, strict=True):
        inner += weight * np.exp(n * log_b) * (_exp_remainder(n * log_ratio) - n * single)
    kernel = inner @ (w * np.exp(-concentration * w) / u) * (t / complement)[:, 0] * _SPACING**2

    y = np.logaddexp(0, logit)
    others = sum_of_others(alpha)
    parts = slices(len(alpha), _CATEGORIES_AT_ONCE)
    return np.concatenate(
        [(np.exp(-alpha[part, None] * y) * -np.expm1(-others[part, None] * y)) @ kernel for part in parts]
    )


def _exp_remainder(z: Array) -> Array:
    """exp(z) − 1 − z, for z ≤ 0."""
    remainder = np.expm1(z) - z
    small = z > -0.02
    z = z[small]
    remainder[small] = z * z * polynomial(_EXP_SERIES, z)
    return remainder


def _fewer(totals: Array, rows: Array) -> Array:
    """(2, m) totals and rows. The information is smooth in log n, so crowded totals give way to interpolation nodes."""
    position = np.log2(totals) / 2
    panel = position.astype(int)
    nodes = chebpts1(_PANEL_NODES)
    parts = []
    for index in np.unique(panel):
        inside = panel == index
        if inside.sum() <= _PANEL_NODES:
            parts.append((totals[inside], rows[inside]))
        else:
            moments = rows[inside] @ chebvander(2 * (position[inside] - index) - 1, _PANEL_NODES - 1)
            weights = np.linalg.solve(chebvander(nodes, _PANEL_NODES - 1).T, moments)
            parts.append((4.0 ** (index + (nodes + 1) / 2), weights))
    return np.hstack(parts, dtype=float)
