"""The power of `compare` for two groups, and the rows that it takes, to plan a study."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtri, chndtr, ndtr, ndtri

from polya._aliases import ByCategory, with_shared_help
from polya._blocks import each, slices, threads
from polya._comparison.frames import known_rho
from polya._comparison.group_means import GroupMeans
from polya._distributions import checks
from polya._distributions.beta_binomial import BetaBinomial
from polya._distributions.dirichlet_multinomial import DirichletMultinomial
from polya._distributions.labels import split
from polya._estimation.scales import effective_draws
from polya._inference.evidence import examine
from polya._inference.hypotheses import Hypothesis
from polya._inference.mean_test import mean_test
from polya._inference.sites import Sites
from polya._inference.weights import Weighting, discounted, weigh
from polya._numerics.least_squares import Partition
from polya._numerics.types import TINY, Array

# With more rows of equal weight in each group, the test has its large-sample law.
_MOST_SIMULATED_ROWS = 100
# It does not if a group expects fewer independent draws of some category.
_FEW_DRAWS = 20
# Below this share, a study depends on its rows and its rate only through their product, so a smaller one stands in.
_RARE, _STAND_IN_CELLS = 0.05, 8000
# Tables of this size take up to a minute.
_MOST_CELLS = 100_000
# As many tables are simulated as have this many counts, within these bounds. The fewest give an error of a point.
_CELLS, _FEWEST_TABLES, _MOST_TABLES = 4 * 10**6, 2500, 10_000
_CELLS_AT_ONCE = 2**18
_MOST_ROWS = 10**15
# Equally likely values of a standard normal variable.
_DEVIATIONS = ndtri((np.arange(16) + 0.5) / 16)
# So small a part of the rows changes the power by less than the error of a simulation.
_SIMULATED_TOLERANCE = 0.02


@with_shared_help
def power(
    proportions: ByCategory,
    other: ByCategory,
    *,
    n: ArrayLike,
    nobs: int,
    rho: float,
    level: float = 0.05,
    margin: float = 0,
    allocation: float = 1,
    workers: int | None = None,
) -> float:
    """The chance that `polya.compare` finds a difference between two groups, or shows that the second is no worse.

    If a group is worth 100 rows of equal weight or fewer, the test is run on 2,500 to 10,000 tables that are simulated
    with a fixed seed, so the answer is the same every time and its standard error is at most a point. So it is if a
    group expects fewer than 20 independent draws of some category. Otherwise it is from the test's large-sample law.

    Parameters
    ----------
    proportions, other
        The two groups' true mean proportions. For two categories, each may be one number: the rate of the first.
    n
        The total of a row, or a list of pilot totals, from which each row's is drawn.
    nobs
        The rows in the first group.
    rho
        The true correlation of two draws in one row, as a fit of pilot data gives it.
    level
        The test rejects at p-values below this.
    margin
        Above 0, asks for non-inferiority: the chance that the first of two categories has a `conf_low` above
        `-margin`, at a confidence level of 1 − `level`. Where a lower rate is better, give the rates of the other.
    allocation
        The second group's rows over the first's. They are rounded up.
    {workers}

    Returns
    -------
    float
        From 0 to 1.

    References
    ----------
    Williams, D. A. (1982). Extra-binomial variation in logistic linear models. Applied Statistics 31, 144-148.

    Examples
    --------
    >>> import polya
    >>> round(polya.power(0.10, 0.12, n=[5, 20, 60], nobs=800, rho=0.1), 2)
    0.9
    """
    plan = Plan.of(proportions, other, n, rho, level, margin, allocation)
    nobs = checks.one_whole("nobs", nobs)
    if plan.sizes(nobs).min() < 2:
        raise ValueError("A comparison needs 2 or more rows in each group. Raise nobs or allocation.")
    with threads(workers):
        return plan.power(nobs)


@with_shared_help
def sample_size(
    proportions: ByCategory,
    other: ByCategory,
    *,
    n: ArrayLike,
    rho: float,
    power: float = 0.8,
    level: float = 0.05,
    margin: float = 0,
    allocation: float = 1,
    workers: int | None = None,
) -> int:
    """The rows that the first of two groups needs, for `polya.compare` to have some power.

    It is the `nobs` at which `polya.power` reaches `power`. Where that is simulated, the search stops within 2%.

    Parameters
    ----------
    proportions, other, n, rho, level, margin, allocation
        As in `polya.power`.
    power
        The chance that is wanted.
    {workers}

    Returns
    -------
    int
        The second group needs `allocation` times as many, rounded up.

    Examples
    --------
    >>> import polya
    >>> polya.sample_size(0.10, 0.12, n=[5, 20, 60], rho=0.1)
    602
    """
    plan = Plan.of(proportions, other, n, rho, level, margin, allocation)
    power = float(checks.probability("power", power))
    if not plan.level < power < 1:
        raise ValueError(f"power must be above level and below 1, such as 0.8; got {power}.")
    if plan.shares.shape[1] < 2 or plan.large_sample(_MOST_ROWS) < power:
        raise ValueError(
            "No number of rows gives that power. The groups must differ or, with margin=, the rate in other must be "
            "above that in proportions less the margin."
        )
    fewest = max(math.floor(1 / plan.allocation + 1e-9) + 1, 2)
    nobs = _least(lambda rows: plan.large_sample(rows) >= power, fewest, fewest, 0)
    if not plan.is_small(nobs):
        return nobs
    with threads(workers):
        return _least(lambda rows: plan.power(rows) >= power, fewest, nobs, _SIMULATED_TOLERANCE)


def _least(suffices: Callable[[int], bool], fewest: int, rows: int, tolerance: float) -> int:
    """Step up from a guess at the `rows` until they suffice, or down until they do not, and then bisect."""
    low, high = fewest - 1, math.inf
    while high - low > max(1, tolerance * low):
        if suffices(rows):
            high = rows
        else:
            low = rows
        rows = int(np.clip((low + high) / 2, max(0.8 * rows, low + 1), 1.25 * rows + 1))
    return int(high)


class Plan(NamedTuple):
    """A study of two groups, but for its size."""

    shares: Array  # (2, K), of the categories that occur
    totals: Array
    rho: float
    level: float
    margin: float
    allocation: float
    noise: float  # of the estimate of rho

    @classmethod
    def of(
        cls,
        proportions: ByCategory,
        other: ByCategory,
        n: ArrayLike,
        rho: float,
        level: float,
        margin: float,
        allocation: float,
    ) -> Plan:
        shares = _two_groups(proportions, other)
        if any(map(np.ndim, (level, margin, allocation))):
            raise ValueError("level, margin and allocation are each one number. For arms of 1 to 2, allocation is 2.")
        totals = np.ravel(checks.whole("n", n))
        level = float(checks.probability("level", level))
        margin = float(checks.probability("margin", margin))
        allocation = float(checks.numbers("allocation", allocation))
        if not totals.any():
            raise ValueError("A comparison needs a total n above 0.")
        if not 0 < level <= 0.5:
            raise ValueError(
                "level is the p-value below which the test rejects: above 0 and at most 0.5, such as 0.05; "
                f"got {level}."
            )
        if not 1e-3 <= allocation <= 1e3:
            raise ValueError(f"allocation is a ratio of the groups' rows, from 0.001 to 1,000; got {allocation}.")
        if margin and shares.shape[1] != 2:
            raise ValueError("margin= is for one rate. Give that of the category which matters, in each group.")
        shares = shares[:, shares.any(axis=0) | (margin > 0)]
        rho = known_rho(rho)
        return cls(shares, totals, rho, level, margin, allocation, _noise_of_rho(shares, totals, rho))

    def sizes(self, nobs: int) -> Array:
        # 1.1 × 50 is 55.00000000000001.
        return np.array([nobs, math.ceil(self.allocation * nobs * (1 - 1e-15))])

    def power(self, nobs: int) -> float:
        if self.shares.shape[1] < 2:
            return 0.0
        if not self.is_small(nobs):
            return self.large_sample(nobs)
        rows = max(int(_STAND_IN_CELLS / (1 + self.allocation) / self.shares.shape[1]), 1)
        rare = np.arange(self.shares.shape[1]) != self.shares.sum(axis=0).argmax()
        scaled = self.shares * rare * nobs / rows
        margin = self.margin * nobs / rows
        if rows < nobs and self.sizes(rows).min() > _MOST_SIMULATED_ROWS and scaled.sum(axis=1).max() + margin < _RARE:
            scaled[:, ~rare] = 1 - scaled.sum(axis=1, keepdims=True)
            return self._replace(shares=scaled, margin=margin).simulated(rows)
        return self.simulated(nobs)

    def weights(self, nobs: int, deviations: Array | float) -> tuple[Array, Array]:
        """Each group's rows with counts, and the test's weight for each pilot total, over their mean.

        The weights rest on an estimate of rho, which lies so many standard `deviations` from the truth.
        """
        n = self.totals[self.totals > 0]
        rows = self.sizes(nobs) * (len(n) / len(self.totals))
        rho = self.rho + np.ravel(deviations) * self.noise / np.sqrt(rows.sum())
        weights = discounted(n, rho.clip(0), rows.sum() - 2, 1 / np.mean(1 / n))[:, 0]
        return rows, weights / weights.mean(axis=1, keepdims=True)

    def draws(self, nobs: int, deviations: Array | float) -> Array:
        """(deviations, 2): the independent draws that each group is worth under those weights."""
        rows, weights = self.weights(nobs, deviations)
        variance = weights**2 / effective_draws(self.totals[self.totals > 0], self.rho)
        return rows / variance.mean(axis=1, keepdims=True)

    def is_small(self, nobs: int) -> bool:
        rows, weights = self.weights(nobs, 0)
        few_rows = round(rows.min() / np.mean(weights**2)) <= _MOST_SIMULATED_ROWS
        return few_rows or self.draws(nobs, 0).min() * self.shares.mean(axis=0).min() < _FEW_DRAWS

    def large_sample(self, nobs: int) -> float:
        """Averaged over the estimate of rho. One that is too high wastes the deep rows."""
        return float(np.mean([self.at_draws(draws) for draws in self.draws(nobs, _DEVIATIONS)]))

    def at_draws(self, draws: Array) -> float:
        """The test takes its variance at the pooled proportions, and the far end of an interval at each group's own."""
        pooled = draws @ self.shares / draws.sum()
        null = pooled * (1 / draws).sum() + TINY
        variances = self.shares * (1 - self.shares) / draws[:, None] + TINY
        change = self.shares[1] - self.shares[0]
        df = len(change) - 1
        critical = chdtri(df, self.level)
        if not self.margin:
            scale = max((variances / null).sum() / df, 1e-6)
            return float(1 - chndtr(critical / scale, df, min((change**2 / null).sum() / scale, 1e9)))
        error = np.sqrt(variances[:, 0].sum())
        # The least change that shows non-inferiority. Above 0, it is the test's error that sets the interval's end.
        least = np.sqrt(critical) * error - self.margin
        slopes = np.array([-1.0, 1.0])
        if least > 0:
            least *= np.sqrt(null[0] * pooled[1]) / error
        else:
            # The error is estimated too, and moves with each group's rate.
            slopes -= np.sqrt(critical) * (0.5 - self.shares[:, 0]) / (draws * error)
        return float(ndtr((change[0] - least) / np.sqrt(slopes**2 @ variances[:, 0])))

    def simulated(self, nobs: int) -> float:
        sizes = self.sizes(nobs)
        if (cells := int(sizes.sum()) * self.shares.shape[1]) > _MOST_CELLS:
            raise ValueError(
                f"This study's power must be simulated, and its {cells:,} counts are over the limit of "
                f"{_MOST_CELLS:,}. Merge the rarest categories, here and in the comparison, or even out the groups."
            )
        rng = np.random.default_rng(0)
        arm = np.repeat([0, 1], sizes)
        groups = Partition(arm[None, None], 2)
        hypothesis = Hypothesis.of_groups(groups)
        tables = min(max(_CELLS // cells, _FEWEST_TABLES), _MOST_TABLES)

        def draw(part: slice) -> Sites:
            n = rng.choice(self.totals, (part.stop - part.start, len(arm)))
            counts = np.asarray(DirichletMultinomial(n, proportions=self.shares[arm], rho=self.rho).rvs(rng=rng))
            return Sites(np.ascontiguousarray(counts.swapaxes(1, 2)), (n[:, None] > 0) * 1.0)

        def rejected(sites: Sites) -> int:
            rows = weigh(sites, hypothesis.full, Weighting())
            test = mean_test(examine(rows, hypothesis))
            if not self.margin:
                return int((test.log_pvalue < np.log(self.level)).sum())
            first = np.zeros(sites.counts.shape[:2], np.intp)
            change = GroupMeans.of(rows, groups).pair(first, first + 1)[0]
            low = change.interval(1 - self.level, test.take(np.s_[:, None]))[0]
            return int((low[:, 0] > -self.margin).sum())

        return sum(each(rejected, map(draw, slices(tables, _CELLS_AT_ONCE // cells + 1)))) / tables


def _noise_of_rho(shares: Array, totals: Array, rho: float) -> float:
    """The standard deviation of the test's moment estimate of rho, times the root of the rows, by the delta method."""
    n, rows = np.unique(totals[totals > 0], return_counts=True)
    p = shares.mean(axis=0)[:, None].clip(1e-12, 1 - 1e-12)
    law = BetaBinomial(n, p=p, rho=rho)
    first = effective_draws(n, 1 / (1 + rows.sum() / (rows @ (1 / n))))
    relative = 1 / effective_draws(n, rho)
    # Each squared residual is set against a variance at the estimated mean, which takes up this much of the residual.
    slope = (1 - 2 * p) * np.average(relative, weights=rows * first) / (law.std() / n)
    variance = (law.kurtosis() - 1 - 2 * slope * law.skewness() + slope**2).mean(axis=0).clip(0) / max(len(p) - 1, 1)
    return np.sqrt(rows.sum() * rows @ (variance * (first * relative) ** 2)) / (rows @ (first * (1 - 1 / n)) + 1e-9)


def _two_groups(proportions: ByCategory, other: ByCategory) -> Array:
    """(2, K), matched by label."""
    first, labels = split("proportions", _as_list("proportions", proportions))
    second = labels.match("other", _as_list("other", other))[0]
    first, second = (checks.shares(checks.numbers(*pair)) for pair in (("proportions", first), ("other", second)))
    if first.ndim != 1 or first.shape != second.shape:
        raise ValueError(
            f"proportions and other need one value a category; got shapes {first.shape} and {second.shape}."
        )
    return np.array([first / first.sum(), second / second.sum()])


def _as_list(name: str, value: ByCategory) -> ByCategory:
    return [rate := float(checks.proportion(name, value)), 1 - rate] if np.isscalar(value) else value
