"""What a fit's errors and intervals rest on: the model's variances, corrected for few rows, and the sandwich's.

Each interval is the wider of the two that these give. Putting them together so is our own rule, which
docs/mathematics/intervals.md sets out under "Robust intervals".
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from polya._estimation.cox_reid import Profile, has_profile
from polya._estimation.scales import effective_draws, is_interior, rho_of
from polya._estimation.table_estimate import GroupEstimates, StandardErrors, TableEstimate, Variances
from polya._information.fisher_matrix import InverseFisher
from polya._information.fisher_observed import observed_covariance
from polya._information.sandwich import FULL_LEVERAGE, Sandwich
from polya._numerics.f_law import t_quantile
from polya._numerics.types import TINY, Array


@dataclass(frozen=True, eq=False)
class GroupUncertainty:
    """The variances of any number of groups. Each is computed on first use."""

    fitted: GroupEstimates

    def __getstate__(self) -> dict[str, GroupEstimates]:
        """A pickle leaves out what can be computed again."""
        return {"fitted": self.fitted}

    @cached_property
    def covariance(self) -> InverseFisher:
        return observed_covariance(self.fitted)

    @cached_property
    def errors(self) -> StandardErrors:
        """From the observed information: NaN on the edge of a range, and otherwise 0 for what was held fixed.

        They describe the maximum, so other methods get none.
        """
        proportions, theta = self.fitted.point
        estimator = self.fitted.estimator
        alpha, of_p = np.full((2, *proportions.shape), np.nan)
        of_theta: Array | float = np.nan
        interior = is_interior(theta)
        if estimator.maximises_likelihood:
            alpha, of_p, of_theta, _ = self.covariance.variances()
            edge = (proportions == 0) | (np.count_nonzero(proportions, axis=1, keepdims=True) == 1)
            unknown = np.isnan(proportions) | (edge & (estimator.proportions is None))
            alpha[unknown] = of_p[unknown] = alpha[~interior] = np.nan
        if estimator.shared_error is not None:
            of_theta = estimator.shared_error**2
        return Variances(alpha, of_p, np.where(interior, of_theta, np.nan)).errors(theta)

    @cached_property
    def sandwich(self) -> Variances:
        return self.fitted.sandwich or self._sandwich("The sandwich").variances()

    def _sandwich(self, what: str) -> Sandwich:
        return Sandwich(self.fitted.require_rows(what), self.fitted.tallies, self.covariance)


class Uncertainty(GroupUncertainty):
    """Of a single table. The rest is for a likelihood fit that has counts."""

    fitted: TableEstimate

    @cached_property
    def profile(self) -> Profile | None:
        """The adjusted profile of theta. None where rho was not estimated here, or the data say nothing about it."""
        return rho_profile(self.fitted) if self.fitted.estimator.theta is None else None

    @cached_property
    def adjusted_theta(self) -> float:
        """The estimate without its bias toward 0. One row rules out no rho, so it gets the largest."""
        theta = self.fitted.theta
        if self.profile:
            return max(self.profile.theta_of(self.profile.top.v), theta)
        return np.inf if self.fitted.estimator.theta is None or np.isnan(theta) else theta

    @cached_property
    def draws(self) -> Array:
        """The independent draws that a row of each distinct total is worth, at the estimate and at the adjusted rho."""
        rho = rho_of(np.append(self.covariance.theta, self.adjusted_theta))
        return effective_draws(self.fitted.totals[0], rho[:, None])

    @cached_property
    def model(self) -> Variances:
        """The model's variances, with the rows weighted by the estimate but varying as the adjusted rho says."""
        rows = self.fitted.totals[1]
        weight, adjusted = self.draws
        return self.covariance.variances(np.average(weight / adjusted, weights=rows * weight))

    @property
    def robust(self) -> StandardErrors:
        """The larger of the model's error and the sandwich's. They are NaN wherever `errors` are."""
        theta = self.covariance.theta
        larger = map(np.maximum, self.model.errors(theta), self.sandwich.errors(theta))
        return StandardErrors(*map(np.maximum, self.errors, larger))

    @property
    def theta_ratio(self) -> float:
        """theta's robust variance over the model's. It is 1 at a boundary, where neither means anything."""
        return float(np.maximum(self.sandwich.theta[0] / (self.covariance.of_theta[0] or np.inf), 1))

    def margins(self, confidence_level: float) -> Array:
        """Half the width of each alpha's and then each proportion's interval, before the change of scale."""
        rows = self.fitted.totals[1]
        leverage, adjusted = self.draws / (self.draws @ rows)[:, None]
        df = _degrees_of_freedom(adjusted, rows)
        for_model = t_quantile(np.inf, confidence_level)
        leaves_residuals = leverage[-1] < FULL_LEVERAGE
        for_sandwich = t_quantile(df, confidence_level) if leaves_residuals else 0.0
        if not leaves_residuals and self.fitted.estimator.theta is None:
            # With no sandwich to allow for the noise in rho, the model's interval must. Every category tells of rho.
            df = max(df * (np.count_nonzero(self.fitted.proportions) - 1), 1)
            for_model = t_quantile(df, confidence_level)
        margins = np.maximum(for_model * np.sqrt(self.model[:2]), for_sandwich * np.sqrt(self.sandwich[:2]))
        return np.where(np.isnan(self.errors[:2]), np.nan, margins)

    def matrix(self, parametrization: str) -> Array:
        """(K, K), for an interior fit: the robust variances, with the sandwich's correlations."""
        model = self.covariance.matrix(parametrization)
        sandwich = self._sandwich("The robust covariance")
        alpha, proportions, _, rho = self.robust
        alpha_slope, dp_dtheta = self.covariance.slopes()[:, 0]
        if parametrization == "alpha":
            errors = alpha[0]
            matrix = sandwich.matrix(alpha_slope)[:-1, :-1] / self.fitted.theta**2
        else:
            errors = np.append(proportions[0, :-1], rho)
            matrix = np.delete(np.delete(sandwich.matrix(dp_dtheta), -2, axis=0), -2, axis=1)
        if np.isinf(errors).any():
            return model
        # One row, or rows that agree exactly, leave only rounding errors, which have no correlations to give.
        if (matrix.diagonal() < 1e-20 * model.diagonal()).any():
            matrix = model
        own = np.sqrt(matrix.diagonal())
        scale = np.divide(errors, own, out=np.zeros(len(own)), where=own * errors > 0)
        return matrix * np.outer(scale, scale)


def rho_profile(fitted: TableEstimate, adjusted: bool = True) -> Profile | None:
    """None where the data say nothing about rho."""
    fixed = fitted.estimator.proportions
    return Profile(fitted.tallies, fixed, adjusted) if has_profile(fitted.tallies, fixed)[0] else None


def _degrees_of_freedom(leverage: Array, rows: Array) -> float:
    """The sandwich's (Bell and McCaffrey 2002), for so many `rows` of each leverage. If equal, the rows less one."""
    if leverage[-1] >= FULL_LEVERAGE:
        return 1.0
    odds = leverage**2 / (1 - leverage)
    # Over all pairs of different rows, in a form that does not cancel when one row dominates.
    by_total = rows * odds
    pairs = 2 * by_total[1:] @ by_total.cumsum()[:-1] + (by_total * odds) @ np.maximum(rows - 1, 0)
    return 1 / np.clip(rows @ leverage**2 + pairs, TINY, 1)
