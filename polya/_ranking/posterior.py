"""What each row's own proportions are likely to be, given its counts and a prior."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import betainccinv, betaincinv

from polya._aliases import ByCategory, Seed
from polya._data.counts import Counts
from polya._distributions import checks, sampling
from polya._distributions.labels import Labels
from polya._estimation.arguments import by_category
from polya._estimation.scales import alpha_of
from polya._information.intervals import tail_probability
from polya._numerics import beta
from polya._numerics.special import sum_of_others
from polya._numerics.types import Array
from polya._report import MOST_ROWS, Grid, Summarised, Summary, label, labels, number, shown


class Interval(NamedTuple):
    low: pd.DataFrame | pd.Series
    high: pd.DataFrame | pd.Series


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(Summarised):
    """A Dirichlet law for each row's proportions. The prior is taken as known.

    It is the result of `Fit.posterior` and `Regression.posterior`.

    Attributes
    ----------
    mean, alpha, counts
        Frames of rows by categories.
    has_intervals
        False if the prior's rho is 0 or 1.

    Examples
    --------
    >>> import pandas as pd
    >>> import polya
    >>> batters = pd.DataFrame({"hits": [1, 30, 45, 10, 62], "at_bats": [2, 100, 200, 90, 180]})
    >>> posterior = polya.fit(batters, successes="hits", trials="at_bats").posterior(batters)
    >>> round(posterior.prob_greater(4, 0), 2)
    0.77
    """

    _mean: Array  # (K, rows)
    _theta: Array  # (rows,): 1 / the sum of the posterior's alpha
    _raw: Array  # (K, rows): the counts
    _index: pd.Index
    _categories: pd.Index
    _certain: str = ""  # why the posterior claims a certainty that the data cannot give, if it does

    @classmethod
    def of(
        cls, counts: Counts, categories: pd.Index, proportions: Array, theta: Array | float, remedy: str
    ) -> Posterior:
        """The prior's proportions are (K, 1) or (K, rows), and its theta is one number or one a row."""
        counts.require_dense()
        block = counts.whole()[0]
        raw = block.dense().astype(float)
        with np.errstate(divide="ignore"):
            posterior_theta = 1 / (1 / np.asarray(theta, float) + block.totals)
        certain = ""
        if np.any(theta == 0):
            certain = f"rho is 0, so every row would seem to have exactly the prior's proportions. {remedy}"
        elif np.any(theta == np.inf):
            certain = f"rho is 1, so a category that a row lacks would seem impossible there. {remedy}"
        mean = posterior_mean(raw, block.totals, proportions, theta)
        return cls(mean, posterior_theta, raw, counts.table.index, categories, certain)

    @property
    def mean(self) -> pd.DataFrame:
        """The shrunken proportions, rows by categories."""
        return self._frame(self._mean.T)

    @property
    def alpha(self) -> pd.DataFrame:
        """The prior's alpha plus each row's counts."""
        return self._frame(alpha_of(self._mean.T, self._theta))

    @property
    def counts(self) -> pd.DataFrame:
        """The counts that were seen."""
        return self._frame(self._raw.T.astype(np.int64))

    @property
    def has_intervals(self) -> bool:
        """False if the prior's rho is 0 or 1, where an interval would claim more than the data can show."""
        return not self._certain

    def interval(self, category: Hashable | None = None, *, confidence_level: float = 0.95) -> Interval:
        """Equal-tailed credible intervals, (low, high): two frames, or two Series for one `category`."""
        a, b = self._margins("A credible interval")
        if category is None:
            return Interval(*(self._frame(ends.T) for ends in _beta_interval(a, b, confidence_level)))
        k = self._position(category)
        low, high = _beta_interval(a[k], b[k], confidence_level)
        return Interval(pd.Series(low, self._index, name="low"), pd.Series(high, self._index, name="high"))

    def score(self, values: ByCategory, *, confidence_level: float = 0.95) -> pd.DataFrame:
        """Each row's mean of `values`, one for each category, such as its mean star rating.

        `mean` and `std` are exact. `conf_low` and `conf_high` come from the beta law with those moments between the
        least and greatest value, which is exact for two distinct values.
        """
        self._require_spread("The uncertainty of a score")
        values = by_category("values", values, self._categories)
        checks.require("values", values, np.isfinite(values), "finite")
        # Only the categories that a row can have set its range.
        reached = np.where(self._mean > 0, values[:, None], np.nan)
        least = np.fmin.reduce(reached)
        width = np.fmax.reduce(reached) - least
        scaled = np.nan_to_num((reached - least) / np.where(width > 0, width, 1))
        mean, rest = (scaled * self._mean).sum(axis=0), ((1 - scaled) * self._mean).sum(axis=0)
        variance = ((scaled - mean) ** 2 * self._mean).sum(axis=0) * self._theta / (1 + self._theta)
        strength = np.divide(mean * rest, variance, out=np.full(len(mean), 2.0), where=variance > 0) - 1
        ends = _beta_interval(mean * strength, rest * strength, confidence_level)
        columns = {"mean": least + width * mean, "std": width * np.sqrt(variance)}
        columns |= {"conf_low": least + width * ends[0], "conf_high": least + width * ends[1]}
        return pd.DataFrame(columns, self._index)

    def prob_greater(self, row: Hashable, other: Hashable, *, category: Hashable | None = None) -> float:
        """The probability that `row` has a higher proportion of `category` than `other` has. Rows go by label.

        With two categories, the default is the first, which is "success" where there is one.
        """
        self._require_spread("A comparison of two rows")
        if category is None and len(self._categories) > 2:
            raise ValueError(f"Say which category= to compare: {labels(self._categories, len(self._categories))}.")
        k, rows = 0 if category is None else self._position(category), [self._row(row), self._row(other)]
        alpha = self._mean[:, rows] / self._theta[rows]
        first, second = zip(alpha[k], np.delete(alpha, k, axis=0).sum(axis=0), strict=True)
        return beta.prob_greater(first, second) if rows[0] != rows[1] else 0.0

    def rvs(self, size: checks.Size = None, *, rng: Seed = None) -> pd.DataFrame | np.ndarray:
        """Random proportions: one draw as a frame, or an array (*size, rows, K)."""
        self._require_spread("A draw")
        shape = (*checks.sample_shape(size, ()), len(self._index))
        draws = sampling.dirichlet(np.random.default_rng(rng), self._mean.T, 1 / self._theta, shape)
        return self._frame(draws) if size is None else draws

    def summary(self) -> Summary:
        """The posterior means of the first few rows."""
        rows, width = self._mean.T[:MOST_ROWS, :5], len(self._categories)
        facts = {"Rows": f"{len(self._index):,}", "Categories": f"{width:,}: {labels(self._categories, width)}"}
        lines = [(label(name), *map(number, row)) for name, row in zip(self._index, rows, strict=False)]
        caption = "Posterior means." + (" `mean` has them all." if rows.size < self._mean.size else "")
        grid = Grid(("row", *map(label, self._categories[:5])), lines, caption)
        return Summary.of("Posterior of each row's proportions", facts, [grid], [])

    def take(self, rows: Array) -> Posterior:
        """The posterior of the rows at these positions."""
        mean, raw = self._mean[:, rows], self._raw[:, rows]
        return Posterior(mean, self._theta[rows], raw, self._index[rows], self._categories, self._certain)

    def _margins(self, what: str) -> tuple[Array, Array]:
        """Each proportion's beta law."""
        self._require_spread(what)
        alpha = self._mean / self._theta
        return alpha, sum_of_others(alpha, axis=0)

    def _require_spread(self, what: str) -> None:
        if self._certain:
            raise ValueError(f"{what} would mislead here: {self._certain} The posterior means are in `mean`.")

    def _position(self, category: Hashable) -> int:
        return Labels(self._categories).position(category, len(self._categories))

    def _row(self, name: Hashable) -> int:
        found = np.ravel(np.arange(len(self._index))[self._index.get_loc(name) if name in self._index else []])
        if len(found) != 1:
            raise ValueError(f"{len(found)} rows have the index label {shown(name)}. Name one row by its label.")
        return int(found[0])

    def _frame(self, values: Array) -> pd.DataFrame:
        return pd.DataFrame(values, index=self._index.view(), columns=self._categories.view(), copy=True)


def posterior_mean(
    counts: Array, totals: Array, proportions: Array, theta: Array | float, out: Array | None = None
) -> Array:
    """(K, rows): the prior's proportions and each row's own, weighted by A and by its total."""
    # This stands in for rho = 1, where a row without counts must keep the prior's proportions.
    theta = np.minimum(theta, 2.0**900)
    mean = np.multiply(counts, theta, out=out)
    mean += proportions
    mean /= 1 + theta * totals
    if np.any(theta == 2.0**900):
        mean[(counts == 0) & (totals > 0) & (theta == 2.0**900)] = 0
    return mean


def _beta_interval(a: Array, b: Array, confidence_level: float) -> tuple[Array, Array]:
    """Quantiles are slow, and most rows of a long table repeat an earlier one."""
    tail = tail_probability(confidence_level)
    codes, laws = pd.factorize((a + 1j * b).ravel())
    codes = codes.reshape(a.shape)
    a, b = laws.real, laws.imag
    low, high = (
        np.where((a > 0) & (b > 0), inverse(a, b, tail), a > 0)[codes] for inverse in (betaincinv, betainccinv)
    )
    return low, high
