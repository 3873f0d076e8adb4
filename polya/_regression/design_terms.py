"""A fitted formula's design: the hypotheses about its coefficients, and its rows with some covariates set."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from polya._data.tables import as_frame
from polya._inference.hypotheses import Hypothesis, MeanModel, groups_in, require_room_for_clusters, with_siblings
from polya._numerics.least_squares import Partition
from polya._numerics.types import Array
from polya._regression.fitting.design import Columns, require_room
from polya._regression.formula import Formula
from polya._report import listed, shown, type_name

MOST_PAIRWISE_ROWS = 5 * 10**7


@dataclass(frozen=True, eq=False)
class DesignTerms:
    """A `place` is a column's position in the design."""

    formula: Formula
    covariates: pd.DataFrame
    x: Columns
    clustered_rows: int  # the most in one site, or 0 without clusters
    offset: Array | None = None
    linear: bool = False

    @cached_property
    def model(self) -> MeanModel:
        return MeanModel.of(self.x.dense, self.x.levels, self.offset, self.linear)

    def dropping(self, places: list[int]) -> Hypothesis:
        """These coefficients are 0."""
        x = self.x
        if x.levels is not None and set(range(len(x.dense), x.width)) <= set(places):
            dense = [place for place in places if place < len(x.dense)]
            kept = np.vstack([np.ones(x.dense.shape[1]), np.delete(x.dense, dense, axis=0)])
            null = MeanModel.of(kept, None, self.offset, self.linear)
            full = self.model._replace(columns=np.hstack([null.columns, x.dense[None, dense]]))
            return Hypothesis(null, full, x.levels)
        x = self._with_columns(places)
        return self._hypothesis(np.delete(x.dense, places, axis=0), x.dense[places], x, places)

    def along(self, direction: Sequence[tuple[int, float]]) -> Hypothesis:
        """This combination of the coefficients is 0: each one's place and factor, of which the first is 1."""
        places = [place for place, _ in direction]
        x = self._with_columns(places)
        kept = x.dense.copy()
        for place, factor in direction[1:]:
            kept[place] -= factor * kept[places[0]]
        return self._hypothesis(np.delete(kept, places[0], axis=0), kept[places[:1]], x, places)

    def with_values(self, values: Mapping[Hashable, Any]) -> Columns:
        """Of the fitted rows, with these covariates set."""
        frame = self.covariates.copy()
        for name, value in values.items():
            if name not in frame:
                self.formula.refuse_random(name)
                raise ValueError(f"{shown(name)} is no covariate of the formula. Name one of {listed(frame.columns)}.")
            if not pd.api.types.is_scalar(value):
                raise ValueError(f"Give {shown(name)} one value, for all rows. To set each row's own, pass a frame.")
            frame[name] = value
        return self.formula.columns(as_frame(frame))._replace(random=self.x.random)

    @cached_property
    def factors(self) -> dict[Hashable, tuple[Partition, pd.Index]]:
        """The covariates that stand for groups, with their levels."""
        found = {}
        for name, column in self.covariates.items():
            declared = any(text.startswith((f"C({name}", f"C(`{name}")) for text in self.formula.levels)
            two_values = column.iloc[[0, column.ne(column.iloc[0]).argmax()]]
            if column.dtype.kind in "Ob" or declared or column.isin(two_values).all():
                levels = pd.Categorical(column)
                groups = Partition(levels.codes.astype(np.intp)[None, None], len(levels.categories))
                found[name] = groups, levels.categories
        return found

    def at_each_level(self, factor: Hashable, most: int, tests: int) -> tuple[pd.Index, list[Columns]]:
        """A factor's levels, up to the `most`, and the fitted rows at each. Each pair is to get so many `tests`."""
        names = {key: name for name in self.factors for key in (name, f"C({name})")}
        if not pd.api.types.is_hashable(factor) or factor not in names:
            self.formula.refuse_random(factor)
            remedy = f"Name one of {listed(list(self.factors))}" if names else "The formula has none"
            raise ValueError(f"{shown(factor)} is no factor. {remedy}. For two values of a quantity, use contrast().")
        levels = self.factors[names[factor]][1]
        if len(levels) > most:
            raise ValueError(
                f"pairwise() is limited to {most} levels, and {shown(factor)} has {len(levels):,}. "
                "Use contrast() for the pairs that matter."
            )
        if math.comb(len(levels), 2) * tests > MOST_PAIRWISE_ROWS:
            raise ValueError(
                f"pairwise() is limited to {MOST_PAIRWISE_ROWS:,} pairs × sites or categories. "
                "Use contrast() for those that matter."
            )
        return levels, [self.with_values({names[factor]: level}) for level in levels]

    def _with_columns(self, places: list[int]) -> Columns:
        """The absorbed levels become columns if one of them is tested, or the intercept, which is their baseline."""
        x = self.x
        if x.levels is not None and (max(places) >= len(x.dense) or not np.ptp(x.dense[places], axis=1).all()):
            require_room("a test of the factor with the most levels", x.width, len(self.covariates), 1)
            return Columns(np.vstack([x.dense, x.codes == np.arange(x.n_levels)[:, None]]))
        return x

    def _hypothesis(self, kept: Array, tested: Array, x: Columns, places: list[int]) -> Hypothesis:
        require_room_for_clusters(len(x.dense), len(tested), self.clustered_rows)
        groups = groups_in(x.dense[with_siblings(self.formula.term_places, places)])
        return Hypothesis.of_columns(kept, tested, self.model._replace(levels=x.levels and self.model.levels), groups)


def check_sides(*sides: Any) -> None:
    """Of a contrast."""
    for side in sides:
        if pd.api.types.is_scalar(side) or isinstance(side, pd.Series):
            raise TypeError(
                "Each side of a contrast is a frame of covariates, or a dict such as {'arm': 'B'}, "
                f"not a {type_name(side)}."
            )
