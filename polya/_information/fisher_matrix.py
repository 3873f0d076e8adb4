"""The Fisher information matrix, observed or expected, and its inverse, each held in O(K) numbers.

In the proportions and theta = 1 / A the matrix is diagonal but for theta's row and column, and it stays well
conditioned at the multinomial. Everything is inverted there, and only then carried to alpha or rho.
"""

from dataclasses import dataclass

import numpy as np

from polya._distributions import checks
from polya._estimation.scales import concentration_of
from polya._numerics.special import sum_of_others
from polya._numerics.types import TINY, Array


@dataclass(frozen=True, eq=False)
class FisherMatrix:
    """For G groups. A category that cannot occur has a `diagonal` of 0 here, and no freedom to vary."""

    proportions: Array  # (G, K)
    theta: Array  # (G,)
    diagonal: Array  # (G, K): of each proportion alone
    cross: Array  # (G, K): of each proportion with theta, up to a constant that the simplex removes
    of_theta: Array  # (G,)
    of_total: Array  # (G,): what `diagonal` would be for a category that took every count
    surplus: Array  # (G, K): `diagonal` less `of_total`, which would cancel for a dominant category
    score: Array | float = 0.0  # in theta; where it is not 0, the Hessian depends on theta's scale

    def inverse(self, free_proportions: bool = True, free_theta: Array | bool = True) -> "InverseFisher":
        inverse = np.divide(free_proportions, self.diagonal, out=np.zeros(self.diagonal.shape), where=self.diagonal > 0)
        # Centred on the least informed category, or the weighted mean would cancel against its own largest term.
        cross = self.cross - np.take_along_axis(self.cross, inverse.argmax(axis=1)[:, None], axis=1)
        centred = ((inverse * cross).sum(axis=1) / (inverse.sum(axis=1) + TINY))[:, None] - cross
        # The Schur complement: theta's information once the proportions are profiled out.
        profile = self.of_theta - (inverse * centred * centred).sum(axis=1)
        variance = np.divide(1, profile, out=np.full(len(profile), np.inf), where=profile > 0)
        return InverseFisher(
            proportions=self.proportions,
            theta=self.theta,
            inverse_information=inverse,
            dp_dtheta=inverse * centred,
            of_theta=np.where(free_theta, variance, 0),
        )

    def in_alpha(self) -> Array:
        """(K, K), for the first group."""
        matrix = np.full((len(self.diagonal[0]),) * 2, -self.of_total[0])
        np.fill_diagonal(matrix, self.surplus[0])
        return self.theta[0] ** 2 * matrix

    def in_rho(self) -> Array:
        """(K, K), for the first group, in the first K − 1 proportions and rho."""
        diagonal = self.diagonal[0]
        cross = self.cross[0]
        dtheta_drho = (1 + self.theta[0]) ** 2
        corner = self.of_theta * dtheta_drho**2 - 2 * self.score * dtheta_drho**1.5
        return _bordered(np.diag(diagonal[:-1]) + diagonal[-1], (cross[:-1] - cross[-1]) * dtheta_drho, corner[0])


@dataclass(frozen=True, eq=False)
class InverseFisher:
    """The proportions vary as they would at a known theta, and move along `dp_dtheta` as theta varies."""

    proportions: Array
    theta: Array
    inverse_information: Array  # (G, K): 1 / `FisherMatrix.diagonal`
    dp_dtheta: Array  # (G, K)
    of_theta: Array  # (G,): inf where theta is unidentified

    @property
    def interior(self) -> Array:
        return (self.theta > 0) & (self.theta < np.inf)

    def of_rho(self) -> Array:
        return self.of_theta / (1 + self.theta) ** 4

    def of_proportions(self) -> Array:
        """(G, K) variances."""
        return self.at_known_theta() + _times(self.dp_dtheta**2, self.of_theta[:, None])

    def of_alpha(self) -> Array:
        """(G, K) variances; infinite at rho = 0."""
        variance = self.at_known_theta() + _times(self.alpha_slope() ** 2, self.of_theta[:, None])
        return _times(variance, concentration_of(self.theta)[:, None] ** 2)

    def in_alpha(self) -> Array:
        """(K, K), for the first group."""
        alpha_slope = self.alpha_slope()[0]
        if np.isinf(self.of_theta[0]) or self.theta[0] == 0:
            return _times(np.outer(self.proportions[0], self.proportions[0]), np.array(np.inf))
        matrix = self._matrix_at_known_theta()
        matrix += np.outer(alpha_slope * self.of_theta[0], alpha_slope)
        matrix /= self.theta[0] ** 2
        return matrix

    def in_rho(self) -> Array:
        """(K, K), for the first group, in the first K − 1 proportions and rho."""
        dp_dtheta = self.dp_dtheta[0, :-1]
        variance = self.of_theta[0]
        inner = self._matrix_at_known_theta()[:-1, :-1] + _times(np.outer(dp_dtheta, dp_dtheta), variance)
        return _bordered(inner, _times(dp_dtheta, variance) / (1 + self.theta[0]) ** 2, self.of_rho()[0])

    def alpha_slope(self) -> Array:
        """theta times the derivative of alpha in theta."""
        return self.dp_dtheta - _times(self.proportions, concentration_of(self.theta)[:, None])

    def at_known_theta(self) -> Array:
        """(G, K) variances of the proportions."""
        inverse = self.inverse_information
        return inverse * (sum_of_others(inverse) / (inverse.sum(axis=1, keepdims=True) + TINY))

    def _matrix_at_known_theta(self) -> Array:
        inverse_information = self.inverse_information[0]
        matrix = np.outer(-inverse_information / (inverse_information.sum() + TINY), inverse_information)
        np.fill_diagonal(matrix, self.at_known_theta()[0])
        return matrix


def check_matrix(width: int, parametrization: str) -> None:
    if parametrization not in ("alpha", "rho"):
        raise ValueError(f"parametrization must be 'alpha' or 'rho'; got {parametrization!r}.")
    checks.require_matrix(width, "A fit's std_error and tidy() need no matrix.")


def as_matrix(source: FisherMatrix | InverseFisher, parametrization: str) -> Array:
    return source.in_alpha() if parametrization == "alpha" else source.in_rho()


def information_matrix(information: FisherMatrix, parametrization: str) -> Array:
    """A proportion of 0 is known exactly. Its information is infinite, and what it shares with others is undefined."""
    matrix = as_matrix(information, parametrization)
    absent = information.proportions[0] == 0
    places = np.flatnonzero(absent if parametrization == "alpha" else absent[:-1] | absent[-1])
    if parametrization == "rho":
        matrix[places, -1] = matrix[-1, places] = np.nan
        if absent[-1]:
            matrix[:-1, :-1] = np.inf
    matrix[places, places] = np.inf
    return matrix


def _times(left: Array, right: Array) -> Array:
    """A product in which 0 times infinity is 0."""
    return np.multiply(left, right, out=np.zeros(np.broadcast(left, right).shape), where=(left != 0) & (right != 0))


def _bordered(inner: Array, edge: Array, corner: float) -> Array:
    return np.block([[inner, edge[:, None]], [edge, corner]])
