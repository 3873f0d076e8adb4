"""The power of `compare` for two groups, to plan a study."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtri, chndtr

from polya._aliases import ByCategory, with_shared_help
from polya._blocks import each, slices, threads
from polya._comparison.frames import known_rho
from polya._distributions import checks
from polya._distributions.dirichlet_multinomial import DirichletMultinomial
from polya._distributions.labels import split
from polya._estimation.scales import effective_draws
from polya._inference.hypotheses import Hypothesis
from polya._inference.mean_test import gather, mean_test
from polya._inference.sites import Sites
from polya._inference.weights import Weighting
from polya._numerics.least_squares import Partition
from polya._numerics.types import Array

# With more rows a group, the test has its large-sample law.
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


@with_shared_help
def power(
    proportions: ByCategory,
    other: ByCategory,
    *,
    n: ArrayLike,
    nobs: int,
    rho: float,
    level: float = 0.05,
    workers: int | None = None,
) -> float:
    """The chance that `polya.compare` finds a difference between two groups of `nobs` rows each.

    Up to 100 rows a group, the test is run on 2,500 to 10,000 tables that are simulated with a fixed seed, so the
    answer is the same every time and its standard error is at most a point. So it is for more rows, if a group expects
    fewer than 20 independent draws of some category. Otherwise it is a noncentral chi-square's.

    Parameters
    ----------
    proportions, other
        The two groups' true mean proportions. For two categories, each may be one number: the rate of the first.
    n
        The total of a row, or a list of pilot totals, from which each row's is drawn.
    nobs
        The rows in each group.
    rho
        The true correlation of two draws in one row, as a fit of pilot data gives it.
    level
        The test rejects at p-values below this.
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
    shares, totals = _two_groups(proportions, other), np.ravel(checks.whole("n", n))
    nobs, level = checks.one_whole("nobs", nobs), float(checks.probability("level", level))
    if nobs < 2 or not totals.any():
        raise ValueError("A comparison needs nobs of 2 or more, and a total n above 0.")
    if not 0 < level <= 0.5:
        raise ValueError(
            f"level is the p-value below which the test rejects: above 0 and at most 0.5, such as 0.05; got {level}."
        )
    with threads(workers):
        return _power(shares[:, shares.any(axis=0)], totals, nobs, known_rho(rho), level)


def _power(shares: Array, totals: Array, nobs: int, rho: float, level: float) -> float:
    if shares.shape[1] < 2:
        return 0.0
    if nobs * np.count_nonzero(totals) <= _MOST_SIMULATED_ROWS * len(totals):
        return _simulated(shares, totals, nobs, rho, level)
    draws = nobs * effective_draws(totals[totals > 0], rho).sum() / len(totals)
    if draws * shares.mean(axis=0).min() < _FEW_DRAWS:
        rows, scaled = min(nobs, _STAND_IN_CELLS // (2 * shares.shape[1])), shares.copy()
        rare = np.arange(shares.shape[1]) != shares.sum(axis=0).argmax()
        scaled[:, rare] *= nobs / max(rows, 1)
        if rows > _MOST_SIMULATED_ROWS and scaled[:, rare].sum(axis=1).max() < _RARE:
            scaled[:, ~rare] = (1 - scaled[:, rare].sum(axis=1, keepdims=True)).clip(0)
            return _simulated(scaled, totals, rows, rho, level)
        return _simulated(shares, totals, nobs, rho, level)
    noncentrality, df = draws / 2 * ((shares[1] - shares[0]) ** 2 / shares.mean(axis=0)).sum(), shares.shape[1] - 1
    return float(1 - chndtr(chdtri(df, level), df, min(noncentrality, 1e9)))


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


def _simulated(shares: Array, totals: Array, nobs: int, rho: float, level: float) -> float:
    if (cells := 2 * nobs * shares.shape[1]) > _MOST_CELLS:
        raise ValueError(
            f"This study's power must be simulated, and its {cells:,} counts are over the limit of {_MOST_CELLS:,}. "
            "Merge the rarest categories, here and in the comparison."
        )
    rng, arm = np.random.default_rng(0), np.repeat([0, 1], nobs)
    tables = min(max(_CELLS // cells, _FEWEST_TABLES), _MOST_TABLES)

    def draw(part: slice) -> Sites:
        n = rng.choice(totals, (part.stop - part.start, 2 * nobs))
        counts = np.asarray(DirichletMultinomial(n, proportions=shares[arm], rho=rho).rvs(rng=rng))
        return Sites(np.ascontiguousarray(counts.swapaxes(1, 2)), (n[:, None] > 0) * 1.0)

    def rejected(sites: Sites) -> int:
        test = mean_test(gather(sites, Hypothesis.of_groups(Partition(arm[None, None], 2)), Weighting()))
        return int((test.log_pvalue < np.log(level)).sum())

    return sum(each(rejected, map(draw, slices(tables, _CELLS_AT_ONCE // cells + 1)))) / tables
