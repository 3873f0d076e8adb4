"""What a regression is without its rows: arrays, labels and formulas, which is all that predictions need."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, Literal

import numpy as np
import pandas as pd

from polya._data.selection import Selection
from polya._data.tables import RawTable
from polya._numerics.types import Array
from polya._regression import offsets
from polya._regression.fitting.coefficients import Coefficients
from polya._regression.fitting.design import Columns
from polya._regression.formula import Formula
from polya._regression.levels.factors import RandomFactor, codes_of

Method = Literal["quasi", "mle"]
# A combination of coefficients: each one's place in the design, and its factor. The first factor is 1.
Direction = tuple[tuple[int, float], ...]
# A score test takes a fit of its own, so the levels of a factor with more columns get Wald's.
MOST_SCORED_COLUMNS = 12


def direction_of(change: Array) -> Direction:
    places = np.flatnonzero(np.abs(change) > 1e-9 * np.abs(change).max())
    return tuple(zip(places.tolist(), (change[places] / change[places[0]]).round(9).tolist(), strict=True))


@dataclass(frozen=True, eq=False)
class RegressionEstimates:
    selection: Selection
    order: Array  # of the categories that occur, with the reference last
    method: Method
    mean: Formula
    spread: Formula | None  # None where rho was given
    rho: float | None
    offsets: list[tuple[int, Any]]  # a category's position, and the column of its offset
    found: Coefficients  # of the means; under "mle", of the concentration too
    column_means: Array  # of the dense columns, over the fitted rows
    of_factors: Array  # whether each column belongs to a factor, or holds only 0 and 1
    nobs: float
    converged: bool
    n_iter: int
    factors: list[RandomFactor]

    @property
    def reference(self) -> Hashable:
        return self.selection.categories[self.order[-1]]

    @property
    def absent(self) -> Array:
        """The categories that are not in `order`."""
        return np.delete(np.arange(len(self.selection.categories)), self.order)

    @property
    def terms(self) -> dict[str, list[int]]:
        return self.mean.term_places

    @cached_property
    def is_one_way(self) -> bool:
        """Whether the formula is one factor, with a baseline."""
        names = self.mean.names
        levels = all("[T." in name for name in names[1:]) and ":" not in "".join(self.mean.terms)
        return names[:1] == ["Intercept"] and len(self.mean.terms) == 1 and levels and not self.offsets

    def are_bounded(self, places: list[int]) -> bool:
        """Whether these coefficients are finite for every category."""
        return bool(np.isfinite(self.found.layout.split(self.found.estimate)[0][:, places]).all())

    def is_scored(self, direction: Direction) -> bool:
        """Whether the hypothesis that it is 0 gets the test of mean proportions, and not Wald's.

        A combination that compares nothing, as the intercept does, is a prediction, and has a band's interval.
        With random intercepts, only an unbounded one is so tested, and by its likelihood ratio.
        """
        places = [place for place, _ in direction]
        if abs(sum(sign for place, sign in direction if place in self.of_constant)) > 1e-6:
            return False
        if self.factors:
            return not self.are_bounded(places)
        return self.method == "quasi" and self._of_many.isdisjoint(places)

    @cached_property
    def of_constant(self) -> set[int]:
        """The places of the intercept, or of the factor that has a column for every level in its stead."""
        for term, own in self.mean.spans.items():
            if term == "1" or (self.mean.levels.get(term) and len(own) == len(self.mean.levels[term] or ())):
                return set(self.mean.places[own].tolist())
        return set()

    @cached_property
    def _of_many(self) -> set[int]:
        dense = self.found.layout.dense
        many = (own for own in self.terms.values() if len(own) > MOST_SCORED_COLUMNS or own[0] >= dense)
        alone = self.is_one_way or (len(self.terms) == 1 and not self.found.layout.levels)
        return set() if alone else set(chain(*many))

    def covariates(self, table: RawTable) -> tuple[Columns, Array | None]:
        """In the design's basis, and the offset."""
        return self.found.mean.basis(self.columns(table)), self.offset(table)

    def columns(self, table: RawTable) -> Columns:
        levels = self.found.levels
        return self.mean.columns(table)._replace(random=levels and codes_of(self.factors, levels.factor, table))

    def offset(self, table: RawTable) -> Array | None:
        return offsets.of_ratios(dict(self.offsets), table, slice(None), self.order)

    def proportions(self, table: RawTable) -> Array:
        return self.of_all(self.found.proportions(*self.covariates(table)))

    def of_all(self, values: Array, absent: float = 0.0) -> Array:
        """From the model's categories on the first axis, to the caller's."""
        full = np.full((len(self.selection.categories), *values.shape[1:]), absent)
        full[self.order[: len(values)]] = values
        return full

    def by_category(self, values: Array) -> pd.DataFrame:
        """Terms by categories, from the order of the parameters."""
        others = np.arange(len(self.selection.categories)) != self.order[-1]
        return pd.DataFrame(self._of_mean(values).T, pd.Index(self.mean.names), self.selection.categories[others])

    def in_tidy_order(self, values: Array) -> Array:
        """From the parameters of the means, followed by those of the concentration."""
        return np.append(self._of_mean(values), values[self.n_mean_parameters :])

    @property
    def n_mean_parameters(self) -> int:
        return self.found.layout.size - self.found.layout.spread

    def _of_mean(self, values: Array) -> Array:
        full = self.of_all(self.found.layout.split(values)[0][:, self.mean.places], np.nan)
        return np.delete(full, self.order[-1], axis=0)
