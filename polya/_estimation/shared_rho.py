"""One rho for many groups of rows, each group with proportions of its own.

The profile likelihood is inconsistent here, even when adjusted: its bias in each group stays as groups are added. An
analysis of variance has none. In a group's category with proportion p, the variance components between and within
rows have means rho·p(1 − p) and (1 − rho)·p(1 − p), so (1 − rho)·between − rho·within has mean 0 whatever p is.

The components are those of Weir and Cockerham (1984), "Estimating F-statistics for the analysis of population
structure", Evolution 38, for haploid data. The weights and the standard error are our own: see
docs/mathematics/shared-rho.md.
"""

from typing import NamedTuple

import numpy as np

from polya._estimation.cox_reid import Profile, has_profile
from polya._estimation.estimators import pooled_proportions
from polya._estimation.integration import spread_of
from polya._numerics.types import TINY, Array
from polya._tallies.tallies import Tallies, pool

# A difference below this fraction of its terms is rounding error.
_ROUNDING = 1e-15
# A rare category's term has a variance in proportion to p (p + 1.5 rho), where normal theory has p².
_KURTOSIS = 1.5
# In the standard error, the model's variance counts for as much as the variation between this many groups.
_MODEL_GROUPS = 10


def shared_theta(tallies: Tallies, fixed: Array | None) -> tuple[float, float]:
    """The estimate and its standard error. Unless the proportions are fixed, the tallies must hold `squares`."""
    useful = has_profile(tallies, fixed)
    if not useful.any():
        return np.nan, np.nan
    if fixed is not None:
        # With no proportions to estimate, the groups are one sample.
        return Profile(pool([tallies], [np.zeros(tallies.n_groups, np.intp)], 1), fixed).maximum()
    if not tallies.excess.any():
        return np.inf, np.nan
    anova = _Anova.of(tallies, useful)
    if anova.within.any():
        return anova.estimate()
    # The only rows that mix categories have no other row to be compared with. They still rule out rho = 1, and only
    # the likelihood can say by how much.
    return Profile(tallies.take(np.flatnonzero(useful | (tallies.excess > 0)))).maximum()


class _Anova(NamedTuple):
    """A one-way analysis of variance of each category's draws, by row, in each of G groups."""

    between: Array  # (G, K): the variance component between rows
    within: Array  # (G, K): the mean square within rows
    proportions: Array  # (G, K)
    df_within: Array  # (G,)
    # (3, G): the traces of P, PD and (PD)², where D holds the totals and P takes out the group's mean. The first is
    # the degrees of freedom between rows.
    traces: Array
    largest: float

    @classmethod
    def of(cls, tallies: Tallies, useful: Array) -> "_Anova":
        assert tallies.squares is not None
        traces = _traces(tallies)
        # Only weights below 1 can fail the second condition: they leave too little of a row to compare with the rest.
        groups = np.flatnonzero(useful & (traces[1] > traces[0]))
        traces = traces[:, groups]
        sums = tallies.sums[groups]
        squares = tallies.squares[groups]
        counts = sums[:, :-1]
        proportions = pooled_proportions(sums)
        df_within = sums[:, -1] - tallies.occurrences[groups, -1]
        within = np.maximum(counts - squares, 0) * ((tallies.excess[groups] > 0) / df_within)[:, None]
        surplus = squares - counts * proportions - traces[0, :, None] * within
        surplus[np.abs(surplus) <= _ROUNDING * counts] = 0
        return cls(
            between=surplus / traces[1, :, None],
            within=within,
            proportions=proportions,
            df_within=df_within,
            traces=traces,
            largest=tallies.largest[groups, -1].max(initial=1),
        )

    def estimate(self) -> tuple[float, float]:
        """theta and its standard error."""
        rho = self._largest_root()
        between, within = self._weighted(rho)
        if rho == 0 or between.sum() <= 0:
            return 0.0, np.nan
        theta = float(between.sum() / within.sum())
        # The sandwich over groups, steadied by the model's variance where they are few.
        leverage = (between + within) / (between + within).sum()
        sandwich = ((between - theta * within) ** 2 / np.maximum(1 - leverage, _ROUNDING)).sum()
        df = max(1 / (leverage @ leverage) - 1, 0)
        variance = np.average([sandwich, self._model_variance(theta / (1 + theta))], weights=[df, _MODEL_GROUPS])
        return theta, float(np.sqrt(variance) / within.sum())

    def _largest_root(self) -> float:
        """The largest rho that solves the equation. Near 0 the deepest group rules, and can make a false root."""
        from scipy.optimize import brentq

        def equation(rho: float) -> float:
            between, within = np.sum(self._weighted(rho), axis=1)
            return between / (between + within) - rho

        high = 1.0
        while high > 0:
            # Once n·rho is small in every row, the weights no longer change.
            low = high / 4 if high * self.largest > 0.1 else 0.0
            if equation(low) > 0:
                return float(brentq(equation, low, high, xtol=TINY, rtol=1e-12, disp=False))
            high = low
        return 0.0

    def _weights(self, rho: float) -> tuple[Array, Array]:
        """The weights of the groups and of the categories. Each is its term's slope in rho over its variance.

        A weight that followed a group's own proportions would be correlated with its term, and bring back the bias.
        So a group's depends only on its totals, and a category's on all groups together.
        """
        df, linear, quadratic = self.traces
        mean = (1 - rho) * df + rho * linear
        variance = (1 - rho) ** 2 * df + 2 * rho * (1 - rho) * linear + rho**2 * quadratic + mean**2 / self.df_within
        of_groups = linear**2 / (2 * variance)
        spread = self.proportions * (1 - self.proportions)
        slope = of_groups @ spread
        return of_groups, slope / (of_groups @ spread**2 + _KURTOSIS * rho * slope + TINY)

    def _weighted(self, rho: float) -> tuple[Array, Array]:
        """Each group's weighted components, between and within."""
        of_groups, of_categories = self._weights(rho)
        return of_groups * (self.between @ of_categories), of_groups * (self.within @ of_categories)

    def _model_variance(self, rho: float) -> float:
        """The variance of Σ (between − theta·within), by normal theory and the kurtosis of rare categories."""
        of_groups, of_categories = self._weights(rho)
        p = self.proportions
        df = self.traces[0, :, None]
        spread = p * (1 - p)
        # The variance of m rows has a relative variance of 2 / (m − 1) + kurtosis / m.
        variances = (spread**2 + _KURTOSIS * rho * df / (df + 1) * spread * (1 - 2 * p) ** 2) @ of_categories**2
        covariances = spread_of(p**2 * of_categories, axis=1)
        return float(of_groups @ (variances + covariances))


def _traces(tallies: Tallies) -> Array:
    """`_Anova.traces`, from terms that do not cancel where one row holds nearly all of a group's counts."""
    group = tallies.cell // (tallies.n_categories + 1)

    def total(terms: Array) -> Array:
        """The sum over each group's row totals."""
        return tallies.by_cell(tallies.weight * terms)[:, -1]

    n = tallies.value.astype(float)
    draws = tallies.sums[group, -1]
    own = n * n / draws
    rest = n * (draws - n) / draws
    df = tallies.occurrences[:, -1] - 1
    linear = total(rest)
    quadratic = total(rest**2 + own * (total(own)[group] - own))
    # Cauchy and Schwarz's bound, which fractional weights could break.
    return np.array([df, linear, np.maximum(quadratic, linear**2 / np.where(df > 0, df, np.inf))])
