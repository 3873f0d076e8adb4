"""The scales of overdispersion: theta = 1 / A, rho = 1 / (1 + A), the concentration A, and alpha."""

import numpy as np

from polya._numerics.types import Array


def rho_of(theta: Array) -> Array:
    return np.divide(theta, 1 + theta, out=np.ones(np.shape(theta)), where=theta != np.inf)


def concentration_of(theta: Array | float) -> Array:
    with np.errstate(over="ignore"):
        return np.divide(1, theta, out=np.full(np.shape(theta), np.inf), where=theta != 0)


def theta_of(rho: float) -> float:
    return np.inf if rho == 1 else rho / (1 - rho)


def is_interior(theta: Array) -> Array:
    return (theta > 0) & (theta < np.inf)


def alpha_of(proportions: Array, theta: Array) -> Array:
    """(groups, K). A category that never occurs has alpha 0, also at rho = 0."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where((proportions == 0) & (theta == 0)[:, None], 0.0, proportions / theta[:, None])


def effective_draws(totals: Array, rho: Array | float) -> Array:
    """The independent draws that a row is worth, which is its weight in Williams (1982)."""
    return totals / (1 + (totals - 1) * rho)
