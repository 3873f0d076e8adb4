"""What each row's own proportions are likely to be, given its counts and a prior."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from polya._aliases import ByCategory, Category, Seed, with_shared_help
from polya._blocks import threads
from polya._data.counts import Counts
from polya._distributions import checks
from polya._distributions.labels import Labels
from polya._estimation.arguments import by_category
from polya._estimation.scales import alpha_of
from polya._estimation.table_estimate import FIX_RHO
from polya._information.hyperposterior import Hyperposterior
from polya._information.intervals import tail_probability
from polya._numerics import beta
from polya._numerics.types import Array
from polya._ranking import scores
from polya._ranking.learned import LearnedPrior
from polya._ranking.row_posteriors import RowPosteriors
from polya._ranking.tree_posteriors import Laws
from polya._report import MOST_ROWS, Grid, Summarised, Summary, label, labels, number, shown

# By default `rank` makes this many draws of all rows, or fewer down to the least, to stay within the values.
_RANK_DRAWS, _LEAST_RANK_DRAWS, _RANK_VALUES = 10_000, 200, 10**7
_MOST_RANK_VALUES = 2 * 10**8


class Interval(NamedTuple):
    low: pd.DataFrame | pd.Series
    high: pd.DataFrame | pd.Series


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(Summarised):
    """The law of each row's own proportions, which allows for the uncertainty of a fitted prior.

    It is the result of `polya.posterior`, and of the `posterior` method of every fitted model.

    Attributes
    ----------
    mean, alpha, counts
        Frames of rows by categories.
    has_intervals
        False if the prior takes rho as known to be 0 or 1.

    Examples
    --------
    >>> import pandas as pd
    >>> import polya
    >>> batters = pd.DataFrame({"hits": [1, 30, 45, 10, 62], "at_bats": [2, 100, 200, 90, 180]})
    >>> posterior = polya.fit(batters, successes="hits", trials="at_bats").posterior(batters)
    >>> round(posterior.prob_greater(4, 0), 2)
    0.73
    """

    _laws: Laws
    _index: pd.Index
    _categories: pd.Index
    _certain: str = ""  # why the posterior claims a certainty that the data cannot give, if it does
    _law: str = ""  # the name of the prior's law, where the caller could not otherwise tell

    @classmethod
    def of(cls, counts: Counts, categories: pd.Index, prior: Hyperposterior, remedy: str) -> Posterior:
        """Under a prior that has a group for each row."""
        return cls.of_nodes(counts, categories, prior, np.arange(prior.theta.shape[1]), True, remedy)

    @classmethod
    def under(cls, prior: LearnedPrior, counts: Counts, categories: pd.Index, by: Any = None) -> Posterior:
        """Under a prior that was learned from a table."""
        counts.require_dense()
        group = prior.groups(counts, by)
        return cls.of_nodes(counts, categories, prior.nodes, group, prior.has_seen(counts, group), FIX_RHO)

    @classmethod
    def of_nodes(
        cls, counts: Counts, categories: pd.Index, prior: Hyperposterior, group: Array, fitted: bool, remedy: str
    ) -> Posterior:
        counts.require_dense()
        block = counts.whole()[0]
        certain = ""
        if np.any(prior.theta == 0):
            certain = f"rho is 0, so every row would seem to have exactly the prior's proportions. {remedy}"
        elif np.any(prior.theta == np.inf):
            certain = f"rho is 1, so a category that a row lacks would seem impossible there. {remedy}"
        laws = RowPosteriors(prior, group, block.dense().astype(float), block.totals.astype(float), fitted)
        return cls(laws, counts.table.index, categories, certain)

    @property
    def mean(self) -> pd.DataFrame:
        """The shrunken proportions, rows by categories."""
        return self._frame(self._mean.T)

    @property
    def alpha(self) -> pd.DataFrame:
        """Of the Dirichlet with each row's means and total variance. For a known prior, its alpha plus the counts."""
        theta = np.concatenate([piece.dirichlets().nearest_theta() for piece in self._laws.pieces()])
        return self._frame(alpha_of(self._mean.T, theta))

    @property
    def counts(self) -> pd.DataFrame:
        """The counts that were seen."""
        return self._frame(self._laws.counts.T.astype(np.int64))

    @property
    def has_intervals(self) -> bool:
        """False if rho is taken as known to be 0 or 1, where an interval would claim more than the data can show."""
        return not self._certain

    def interval(
        self, category: Category = None, *, confidence_level: float = 0.95, workers: int | None = None
    ) -> Interval:
        """Equal-tailed credible intervals, (low, high): two frames, or two Series for one `category`.

        An interval goes on to 0 or 1 if the posterior's density is greatest there.
        """
        self._require_spread("A credible interval")
        tail = tail_probability(confidence_level)
        wanted = slice(None) if category is None else [self._position(category)]

        def ends(piece: Laws) -> tuple[Array, Array]:
            weight, a, b = piece.margins(wanted)
            own = piece.counts[wanted]
            return beta.interval_to_ends(weight[:, None], a, b, tail, np.array([own == 0, own == piece.totals]))

        with threads(workers):
            low, high = np.concatenate(list(map(ends, self._laws.pieces())), axis=-1)
        if category is None:
            return Interval(self._frame(low.T), self._frame(high.T))
        return Interval(pd.Series(low[0], self._index, name="low"), pd.Series(high[0], self._index, name="high"))

    def score(self, values: ByCategory, *, confidence_level: float = 0.95, workers: int | None = None) -> pd.DataFrame:
        """Each row's mean of `values`, one for each category, such as its mean star rating.

        `conf_low` and `conf_high` come from beta laws between the least and the greatest value, with the score's
        `mean` and `std`. For two distinct values they agree with `interval`.
        """
        self._require_spread("The uncertainty of a score")
        numbers, tail = self._values(None, values), tail_probability(confidence_level)
        with threads(workers):
            table = np.hstack([scores.table(piece, numbers, tail) for piece in self._laws.pieces()])
        return pd.DataFrame(table.T, self._index, ["mean", "std", "conf_low", "conf_high"])

    def prob_greater(
        self, row: Hashable, other: Hashable, *, category: Category = None, values: ByCategory | None = None
    ) -> float:
        """The probability that `row` has a higher proportion of `category`, or `score` of `values`, than `other` has.

        Rows go by label. With two categories, the default is the first, which is "success" where there is one.
        """
        self._require_spread("A comparison of two rows")
        numbers, rows = self._values(category, values), np.array([self._row(row), self._row(other)])
        return scores.prob_greater(self._laws.take(rows), numbers) if rows[0] != rows[1] else 0.0

    @with_shared_help
    def rank(
        self,
        category: Category | ByCategory = None,
        *,
        values: ByCategory | None = None,
        confidence_level: float = 0.95,
        n_resamples: int | None = None,
        rng: Seed = None,
        workers: int | None = None,
    ) -> pd.DataFrame:
        """Each row's rank among these rows, where 1 is the highest, from random draws of them all.

        Parameters
        ----------
        category, values
            Rank by the proportion of one category, or by the `score` of a value for each. Values may also come first,
            as a list, an array, a Series or a dict. With two categories, the default is the first.
        confidence_level
            The probability that a rank lies in its interval, at least.
        n_resamples
            The number of draws. By default 10,000, falling to 200 as the rows grow from 1,000 to 50,000.
        rng
            A seed or a generator. The same one gives the same answer.
        {workers}

        Returns
        -------
        DataFrame
            By row: `mean_rank`, the interval from `conf_low` to `conf_high`, and `prob_first`.

        Examples
        --------
        >>> import polya
        >>> rates = [[90, 10], [50, 50], [10, 90]]
        >>> polya.fit(rates).posterior(rates).rank(rng=0)["mean_rank"].round(1).tolist()
        [1.0, 2.0, 3.0]
        """
        self._require_spread("A rank")
        if values is None and not isinstance(category, Hashable):
            category, values = None, category
        numbers, tail, rows = self._values(category, values), tail_probability(confidence_level), len(self._index)
        size = int(np.clip(_RANK_VALUES // max(rows, 1), _LEAST_RANK_DRAWS, _RANK_DRAWS))
        size = size if n_resamples is None else int(checks.one_whole("n_resamples", n_resamples))
        if size < 1:
            raise ValueError(f"n_resamples must be 1 or more; got {n_resamples}.")
        if size * rows > _MOST_RANK_VALUES:
            raise ValueError(
                f"{size:,} draws of {rows:,} rows are over the limit of {_MOST_RANK_VALUES:,} ranks. "
                "Lower n_resamples=, or rank only the leading rows, with take()."
            )
        with threads(workers):
            table = scores.ranks(self._laws, numbers, size, tail, np.random.default_rng(rng))
        frame = pd.DataFrame(table.T, self._index, ["mean_rank", "conf_low", "conf_high", "prob_first"])
        return frame.astype({"conf_low": np.int64, "conf_high": np.int64})

    def rvs(self, size: checks.Size = None, *, rng: Seed = None) -> pd.DataFrame | np.ndarray:
        """Random proportions: one draw as a frame, or an array (*size, rows, K)."""
        self._require_spread("A draw")
        shape = checks.sample_shape(size, ())
        draws = self._laws.draws(np.random.default_rng(rng), int(np.prod(shape)))
        return self._frame(draws[0]) if size is None else draws.reshape(*shape, *draws.shape[1:])

    def summary(self) -> Summary:
        """The posterior means of the first few rows."""
        rows, width = self._mean.T[:MOST_ROWS, :5], len(self._categories)
        facts = {"Rows": f"{len(self._index):,}", "Categories": f"{width:,}: {labels(self._categories, width)}"}
        if self._law:
            facts["Prior"] = self._law
        lines = [(label(name), *map(number, row)) for name, row in zip(self._index, rows, strict=False)]
        caption = "Posterior means." + (" `mean` has them all." if rows.size < self._mean.size else "")
        grid = Grid(("row", *map(label, self._categories[:5])), lines, caption)
        return Summary.of("Posterior of each row's proportions", facts, [grid], [])

    def take(self, rows: Array) -> Posterior:
        """The posterior of the rows at these positions."""
        rows = np.atleast_1d(rows)
        return replace(self, _laws=self._laws.take(rows), _index=self._index[rows])

    @cached_property
    def _mean(self) -> Array:
        return self._laws.mean()

    def _values(self, category: Any, values: ByCategory | None) -> Array:
        """One number for each category. A proportion is the score of 1 for its category and 0 for the rest."""
        if values is not None:
            if category is not None:
                raise TypeError("Give either a category or values=, not both.")
            numbers = by_category("values", values, self._categories)
            checks.require("values", numbers, np.isfinite(numbers), "finite")
            return numbers
        if category is None and len(self._categories) > 2:
            names = labels(self._categories, len(self._categories))
            raise ValueError(f"Say which category= to compare, or give values= for them all: {names}.")
        return 1.0 * (np.arange(len(self._categories)) == (0 if category is None else self._position(category)))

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
