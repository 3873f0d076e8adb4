"""The Fisher information matrix, observed or expected, and its inverse, each held in O(K) numbers.

In the proportions and theta = 1 / A the matrix is diagonal but for theta's row and column, and it stays well
conditioned at the multinomial. Everything is inverted there, and only then carried to alpha or rho.
"""

from typing import NamedTuple

import numpy as np

from polya._distributions import checks
from polya._estimation.scales import concentration_of
from polya._estimation.table_estimate import Variances
from polya._numerics.special import sum_of_others
from polya._numerics.types import TINY, Array


class FisherMatrix(NamedTuple):
    """For G groups. A category that cannot occur has a `diagonal` of 0 here, and no freedom to vary."""

    proportions: Array  # (G, K)
    theta: Array  # (G,)
    diagonal: Array  # (G, K): of each proportion alone
    cross: Array  # (G, K): of each proportion with theta, up to a constant that the simplex removes
    of_theta: Array  # (G,)
    of_total: Array  # (G,): what `diagonal` would be for a category that took every count
    surplus: Array  # (G, K): `diagonal` less `of_total`, which would cancel for a dominant category
    score: Array  # (G,): in theta; where it is not 0, the Hessian depends on theta's scale

    def inverse(self, free_proportions: bool = True, free_theta: Array | bool = True) -> "InverseFisher":
        inverse = np.divide(free_proportions, self.diagonal, out=np.zeros(self.diagonal.shape), where=self.diagonal > 0)
        # Centred on the least informed category, or the weighted mean would cancel against its own largest term.
        cross = self.cross - np.take_along_axis(self.cross, inverse.argmax(axis=1, keepdims=True), axis=1)
        centred = np.average(cross, axis=1, weights=inverse + TINY, keepdims=True) - cross
        dp_dtheta = inverse * centred
        # The Schur complement: theta's information once the proportions are profiled out.
        profile = self.of_theta - (dp_dtheta * centred).sum(axis=1)
        variance = np.divide(1, profile, out=np.full(len(profile), np.inf), where=profile > 0)
        return InverseFisher(self.proportions, self.theta, inverse, dp_dtheta, np.where(free_theta, variance, 0))

    def matrix(self, parametrization: str) -> Array:
        """(K, K), for the first group: in alpha, or in the first K − 1 proportions and rho.

        A proportion of 0 is known exactly. Its information is infinite, and what it shares with rho is undefined.
        """
        proportions, theta, diagonal, cross, of_theta, of_total, surplus, score = (part[0] for part in self)
        width = len(proportions)
        check_matrix(width, parametrization)
        absent = proportions == 0
        if parametrization == "alpha":
            matrix = np.full((width, width), -(theta**2) * of_total)
            np.fill_diagonal(matrix, np.where(absent, np.inf, theta**2 * surplus))
            return matrix
        diagonal = np.where(absent, np.inf, diagonal)
        dtheta_drho = (1 + theta) ** 2
        cross = np.where(absent, np.nan, cross)
        corner = of_theta * dtheta_drho**2 - 2 * score * dtheta_drho**1.5
        return _bordered(np.diag(diagonal[:-1]) + diagonal[-1], (cross[:-1] - cross[-1]) * dtheta_drho, corner)


class InverseFisher(NamedTuple):
    """The proportions vary as they would at a known theta, and move along `dp_dtheta` as theta varies."""

    proportions: Array
    theta: Array
    inverse_information: Array  # (G, K): 1 / `FisherMatrix.diagonal`
    dp_dtheta: Array  # (G, K)
    of_theta: Array  # (G,): inf where theta is unidentified

    def slopes(self) -> Array:
        """(2, G, K): theta times the derivative of alpha in theta, and the derivative of the proportions."""
        alpha = _times(self.proportions, concentration_of(self.theta)[:, None])
        return np.array([self.dp_dtheta - alpha, self.dp_dtheta])

    def variances(self, inflation: float = 1) -> Variances:
        """`inflation` multiplies the part that a known theta would leave. Those of alpha are infinite at rho = 0."""
        alpha, proportions = inflation * self._at_known_theta() + _times(self.slopes() ** 2, self.of_theta[:, None])
        return Variances(_times(alpha, concentration_of(self.theta)[:, None] ** 2), proportions, self.of_theta)

    def matrix(self, parametrization: str) -> Array:
        """(K, K), for the first group: in alpha, or in the first K − 1 proportions and rho."""
        proportions, theta, inverse, dp_dtheta, variance = (part[0] for part in self)
        check_matrix(len(proportions), parametrization)
        matrix = np.outer(-inverse / (inverse.sum() + TINY), inverse)
        np.fill_diagonal(matrix, self._at_known_theta())
        if parametrization == "rho":
            matrix += _times(np.outer(dp_dtheta, dp_dtheta), variance)
            drho_dtheta = (1 + theta) ** -2
            edge = _times(dp_dtheta[:-1], variance) * drho_dtheta
            return _bordered(matrix[:-1, :-1], edge, variance * drho_dtheta**2)
        if np.isinf(variance) or theta == 0:
            return _times(np.outer(proportions, proportions), np.inf)
        slope = dp_dtheta - proportions / theta
        matrix += np.outer(slope * variance, slope)
        return matrix / theta**2

    def _at_known_theta(self) -> Array:
        """(G, K) variances of the proportions."""
        inverse = self.inverse_information
        return inverse * (sum_of_others(inverse) / (inverse.sum(axis=1, keepdims=True) + TINY))


def check_matrix(width: int, parametrization: str) -> None:
    if parametrization not in ("alpha", "rho"):
        raise ValueError(f"parametrization must be 'alpha' or 'rho'; got {parametrization!r}.")
    checks.require_matrix(width, "A fit's std_error and tidy() need no matrix.")


def _times(left: Array, right: Array | float) -> Array:
    """A product in which 0 times infinity is 0."""
    return np.multiply(left, right, out=np.zeros(np.broadcast(left, right).shape), where=(left != 0) & (right != 0))


def _bordered(inner: Array, edge: Array, corner: float) -> Array:
    return np.block([[inner, edge[:, None]], [edge, corner]])
