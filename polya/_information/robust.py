"""What a fit's intervals rest on: the model's variances, corrected for few rows, and the sandwich's.

Each interval is the wider of the two that these give. Putting them together so is our own rule, which
docs/mathematics/intervals.md sets out under "Robust intervals".
"""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from polya._estimation.cox_reid import Profile, has_profile
from polya._estimation.scales import effective_draws, rho_of
from polya._estimation.table_estimate import TableEstimate, Variances
from polya._information.fisher_matrix import InverseFisher, as_matrix
from polya._information.fisher_observed import observed_covariance
from polya._information.sandwich import FULL_LEVERAGE, Sandwich
from polya._numerics.f_law import t_quantile
from polya._numerics.types import TINY, Array


class Leverage(NamedTuple):
    """Each row's part in the estimate of a proportion, by the weights of Williams (1982)."""

    rho: float
    totals: Array
    rows: Array  # with each total

    def of(self, totals: Array) -> Array:
        return effective_draws(totals, self.rho) / (self.rows @ effective_draws(self.totals, self.rho))

    @property
    def leaves_residuals(self) -> bool:
        """False if one row decides the estimate."""
        return bool(self.of(self.totals[-1:])[0] < FULL_LEVERAGE)

    def degrees_of_freedom(self) -> float:
        """The sandwich's degrees of freedom (Bell and McCaffrey 2002). For equal totals, the rows less one."""
        if not self.leaves_residuals:
            return 1.0
        leverage = self.of(self.totals)
        odds = leverage**2 / (1 - leverage)
        # Over all pairs of different rows, in a form that does not cancel when one row dominates.
        by_total = self.rows * odds
        pairs = 2 * by_total[1:] @ by_total.cumsum()[:-1] + (by_total * odds) @ np.maximum(self.rows - 1, 0)
        return 1 / float(np.clip(self.rows @ leverage**2 + pairs, TINY, 1))

    def inflation(self, rho: float) -> float:
        """The variance of the estimate if the truth is `rho`, over that at the rho which weighted the rows."""
        ratio = effective_draws(self.totals, self.rho) / effective_draws(self.totals, rho)
        return float((self.rows * self.of(self.totals)) @ ratio)


def rho_profile(fitted: TableEstimate, adjusted: bool = True) -> Profile | None:
    """None where the data say nothing about rho."""
    fixed = fitted.estimator.proportions
    return Profile(fitted.tallies, fixed, adjusted) if has_profile(fitted.tallies, fixed)[0] else None


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """The variances of a likelihood fit that has counts, as one group. Each is computed on first use."""

    fitted: TableEstimate

    def __getstate__(self) -> dict[str, TableEstimate]:
        return {"fitted": self.fitted}

    @cached_property
    def profile(self) -> Profile | None:
        """The adjusted profile of theta. None where rho was not estimated here, or the data say nothing about it."""
        profile: Any = rho_profile(self.fitted) if self.fitted.estimator.theta is None else None
        if profile is None:
            return None
        # Each search starts where the last ended, so a repeat would differ in rounding.
        profile.peaks = cache(profile.peaks)
        profile.interval = cache(profile.interval)
        return profile

    @cached_property
    def adjusted_theta(self) -> float:
        """The estimate without its bias toward 0. One row rules out no rho, so it gets the largest."""
        if self.fitted.estimator.theta is not None and not np.isnan(self.fitted.theta):
            return self.fitted.theta
        if self.profile is None:
            return np.inf
        return max(self.profile.theta_of(max(self.profile.peaks(), key=lambda peak: peak[1])[0]), self.fitted.theta)

    @cached_property
    def covariance(self) -> InverseFisher:
        return observed_covariance(self.fitted)

    @cached_property
    def model(self) -> Variances:
        """The model's variances, with the rows taken to vary as the adjusted rho says."""
        covariance = self.covariance
        inflation = self._leverage.inflation(self._adjusted_rho)
        more = (inflation - 1) * covariance.at_known_theta()
        alpha = covariance.of_alpha() + more / self.fitted.theta**2 if covariance.interior[0] else more * np.nan
        return Variances(alpha, covariance.of_proportions() + more, covariance.of_theta)

    @cached_property
    def sandwich(self) -> Variances:
        return self.fitted.sandwich or self._sandwich("The sandwich").variances()

    @property
    def robust(self) -> Variances:
        """The larger of the model's variance and the sandwich's."""
        alpha, proportions, theta = map(np.maximum, self.model[:3], self.sandwich[:3])
        return Variances(alpha, proportions, theta)

    @property
    def theta_ratio(self) -> float:
        """theta's robust variance over the model's. It is 1 at a boundary, where neither means anything."""
        return float(np.maximum(self.sandwich.theta[0] / (self.covariance.of_theta[0] or np.inf), 1))

    def margins(self, confidence_level: float) -> Array:
        """Half the width of each alpha's and then each proportion's interval, before the change of scale."""
        model, sandwich = self._quantiles(confidence_level)
        return np.maximum(model * np.sqrt(self.model[:2]), sandwich * np.sqrt(self.sandwich[:2]))

    @property
    def draws(self) -> float:
        """The independent draws that the rows are worth. Where nothing is known of rho, a row is worth one."""
        totals, rows = self.fitted.totals
        return float(rows @ effective_draws(totals, self._adjusted_rho))

    def matrix(self, parametrization: str) -> Array:
        """(K, K), for an interior fit: the robust variances, with the sandwich's correlations."""
        sandwich = self._sandwich("The robust covariance")
        covariance = self.covariance
        robust = self.robust
        in_alpha = parametrization == "alpha"
        of_rho = robust.theta / (1 + self.fitted.theta) ** 4
        variances = robust.alpha[0] if in_alpha else np.append(robust.proportions[0, :-1], of_rho)
        model = as_matrix(covariance, parametrization)
        if not np.isfinite(variances).all():
            return model
        matrix = sandwich.matrix((covariance.alpha_slope() if in_alpha else covariance.dp_dtheta)[0])
        kept = np.delete(np.arange(len(matrix)), -1 if in_alpha else -2)
        matrix = matrix[np.ix_(kept, kept)]
        # One row, or rows that agree exactly, leave only rounding errors, which have no correlations to give.
        if (np.diag(matrix) < 1e-20 * np.diag(model) * (self.fitted.theta**2 if in_alpha else 1)).any():
            matrix = model
        scale = np.sqrt(np.divide(variances, np.diag(matrix), out=np.zeros(len(matrix)), where=np.diag(matrix) > 0))
        return matrix * np.outer(scale, scale)

    @cached_property
    def _leverage(self) -> Leverage:
        return Leverage(rho_of(self.covariance.theta)[0], *self.fitted.totals)

    def _sandwich(self, what: str) -> Sandwich:
        return Sandwich(self.fitted.require_rows(what), self.fitted.tallies, self.covariance)

    @property
    def _adjusted_rho(self) -> float:
        return float(rho_of(np.array(self.adjusted_theta)))

    def _quantiles(self, confidence_level: float) -> tuple[float, float]:
        """Critical values for the model's standard error, and for the sandwich's."""
        fitted = self.fitted
        normal = float(t_quantile(np.inf, confidence_level))
        df = self._leverage._replace(rho=self._adjusted_rho).degrees_of_freedom()
        if self._leverage.leaves_residuals:
            return normal, float(t_quantile(df, confidence_level))
        if fitted.estimator.theta is not None:
            return normal, 0.0
        # With no sandwich to allow for the noise in rho, the model's interval must. Every category tells of rho.
        df = max(df * (int(np.count_nonzero(fitted.proportions)) - 1), 1)
        return float(t_quantile(df, confidence_level)), 0.0
