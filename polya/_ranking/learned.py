"""A prior together with the table that it was learned from, and how it meets rows, fitted or new."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from polya._data.counts import Counts
from polya._data.groups import groups_of, unite
from polya._errors import CountsError
from polya._estimation.estimators import Estimator
from polya._estimation.priors import weak_prior
from polya._information.hyperposterior import Hyperposterior, hyperposterior
from polya._numerics.types import Array
from polya._ranking.borrowing import grouped_hyperposterior
from polya._report import shown
from polya._tallies.block import Block
from polya._tallies.tallies import Tallies, tally

# Keys of two of these kinds never name the same group. They go by the names of pandas' `infer_dtype`.
_KINDS = {
    **dict.fromkeys(["integer", "floating", "mixed-integer-float", "decimal"], "numbers"),
    **dict.fromkeys(["date", "datetime", "datetime64"], "dates"),
    "string": "text",
    "boolean": "true or false",
    "interval": "intervals",
    "period": "periods",
}


@dataclass(frozen=True, eq=False)
class LearnedPrior:
    """With `keys`, the last group of `nodes` is for any key that is not among them."""

    nodes: Hyperposterior
    tallies: Tallies | None = None  # None if every row counts as new
    keys: pd.Index | None = None
    by_label: bool = False  # whether the keys are those of the columns that they are named for

    @classmethod
    def of(cls, tallies: Tallies, estimator: Estimator, keys: pd.Index | None = None) -> LearnedPrior:
        """What the `estimator` held fixed counts as known."""
        if keys is None:
            return cls(
                hyperposterior(tallies, weak_prior(tallies, estimator.proportions, estimator.held_theta)), tallies
            )
        if estimator.held_theta is None:
            require_repeated_draws(tallies)
        tallies = replace(tallies, n_groups=len(keys) + 1, excess=np.append(tallies.excess, 0), squares=None)
        return cls(grouped_hyperposterior(tallies, estimator.proportions, estimator.held_theta), tallies, keys)

    def groups(self, counts: Counts, by: Any) -> Array:
        """Each row's group in `nodes`."""
        if self.keys is None:
            return np.zeros(len(counts.table.index), np.intp)
        if by is None and not self.by_label:
            raise ValueError(
                "The fit's groups were given as values, not as a column's label. Give each row's group with by=."
            )
        codes, keys = groups_of(counts.table, list(self.keys.names) if by is None else by)
        if keys.nlevels != self.keys.nlevels:
            raise ValueError(f"The fit's groups have {self.keys.nlevels} keys each, but by= gives {keys.nlevels}.")
        (known, asked), united = unite(_comparable(self.keys, keys))
        position = np.full(len(united), len(self.keys))
        position[known] = np.arange(len(known))
        return position[asked][codes]

    def has_seen(self, counts: Counts, group: Array) -> bool:
        """Whether these are fitted rows: whether every count and total occurs in its group's tallies.

        One answer for all the rows keeps their posteriors in the order of their counts.
        """
        if self.nodes.settled or self.tallies is None:
            return self.nodes.settled
        fitted = self.tallies

        def occur(rows: slice, block: Block, weights: Array | None) -> bool:
            return fitted.holds(tally(block, weights, None if self.keys is None else group[rows], fitted.n_groups))

        return all(counts.map(occur, 16 * fitted.n_groups))


def require_repeated_draws(tallies: Tallies) -> None:
    if tallies.value.max(initial=0) == 1:
        raise CountsError(
            "Every row is a single draw, which cannot show how the rows of a group differ. To shrink each group's "
            "rate, sum its rows first, as with df.groupby(...).sum(), and leave out by=."
        )


def _comparable(fitted: pd.Index, asked: pd.Index) -> list[pd.Index]:
    """Both, with their dates in one type. Keys of another kind are refused, or every row would seem of a new group."""
    pairs = []
    for level in range(fitted.nlevels):
        pair = [keys.get_level_values(level) for keys in (fitted, asked)]
        types = [pd.api.types.infer_dtype(part.dropna().astype(object)) for part in pair]
        mine, theirs = map(_KINDS.get, types)
        if mine and theirs and mine != theirs:
            name = "" if pair[0].name is None else f" in {shown(pair[0].name)}"
            raise ValueError(
                f"The fit's keys{name} are {mine}, but those of these rows are {theirs}. "
                "Give each row's group with by=, made as it was for the fit."
            )
        if mine == theirs == "dates" and "date" in types:
            pair = [pd.DatetimeIndex(part.astype(object)) for part in pair]
        pairs.append(pair)
    return [pd.MultiIndex.from_arrays(levels) if levels[1:] else levels[0] for levels in zip(*pairs, strict=True)]
