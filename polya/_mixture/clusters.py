"""What a mixture does whatever the law of its components: it weighs them, and assigns rows to them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pandas as pd
from scipy.special import softmax

from polya import plot
from polya._aliases import CountArgs, Table
from polya._data.counts import Counts
from polya._data.read import read_counts_like
from polya._fit import records
from polya._mixture.patterns import LEAST_PROPORTION
from polya._numerics.types import Array
from polya._storage.values import Record
from polya._tallies.block import Block
from polya._tallies.tallies import Tallies
from polya._trees.estimate import count_parameters
from polya._trees.models import RowModel

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class Clusters(RowModel):
    loglik: float
    nobs: float
    converged: bool
    _weights: Array
    _proportions: Array  # (C, K), or (C, N, B) for trees
    _theta: Array  # (C,), or (C, N)
    _tallies: Tallies  # a group for each theta, with the rows weighted by their responsibilities

    if TYPE_CHECKING:

        @property
        def proportions(self) -> pd.DataFrame: ...

    @property
    def weights(self) -> pd.Series:
        """Each component's share of the rows."""
        return pd.Series(self._weights, self._keys.view(), name="weight", copy=True)

    def predict(self, data: Table, **counts: Unpack[CountArgs]) -> pd.Series:
        """Each row's most probable component."""
        probabilities = self.predict_proba(data, **counts)
        return pd.Series(probabilities.to_numpy().argmax(axis=1), probabilities.index, name="component")

    def predict_proba(self, data: Table, **counts: Unpack[CountArgs]) -> pd.DataFrame:
        """The probability of each component for each row. A row without counts gets the weights.

        A row that no component could give goes to those in which the least of it is impossible.
        """
        possible = replace(
            self,
            _proportions=np.maximum(self._proportions, LEAST_PROPORTION),
            _theta=np.minimum(self._theta, 1 / LEAST_PROPORTION),
        )
        picked = read_counts_like(data, self._selection, counts)
        return pd.DataFrame(possible._chances(picked).T, picked.table.index, self._keys.view())

    def plot(self, *, categories: int = 15, ax: Axes | None = None) -> Axes:
        """Each component's proportions. See `polya.plot.components`."""
        return plot.components(self, categories=categories, ax=ax)

    @cached_property
    def _keys(self) -> pd.Index:
        return pd.RangeIndex(len(self._weights), name="component")

    def _log_density(self, block: Block, proportions: Array, theta: Array) -> Array:
        """Of the rows, under one component."""
        raise NotImplementedError

    def _log_joint(self, block: Block) -> Array:
        """(C, rows). A component whose rho is unidentified is taken as a multinomial."""
        theta = np.where(self._theta > 0, self._theta, 0)
        joint = np.full((len(theta), len(block.totals)), -np.inf)
        for c in np.flatnonzero(self._weights):
            joint[c] = np.log(self._weights[c]) + self._log_density(block, self._proportions[c], theta[c])
        return joint

    def _logpmf(self, block: Block) -> Array:
        return np.minimum(np.logaddexp.reduce(self._log_joint(block)), 0)

    @property
    def _n_parameters(self) -> int:
        """Every component counts whatever occurs in any."""
        each = count_parameters((self._proportions > 0).any(axis=0), np.isnan(self._theta).all(axis=0))
        return len(self._weights) * (each + 1) - 1

    def _chances(self, counts: Counts) -> Array:
        """(C, rows): of each component, given the row."""
        return np.hstack(counts.map_whole(lambda _, block, __: softmax(self._log_joint(block), axis=0)))

    def _fields(self) -> Record:
        return Record(
            loglik=self.loglik,
            nobs=self.nobs,
            converged=self.converged,
            weights=self._weights,
            proportions=self._proportions,
            theta=self._theta,
            tallies=records.write(self._tallies),
        )


def read_fields(record: dict[str, Any]) -> dict[str, Any]:
    return {
        "loglik": record["loglik"],
        "nobs": record["nobs"],
        "converged": record["converged"],
        "_weights": record["weights"],
        "_proportions": record["proportions"],
        "_theta": record["theta"],
        "_tallies": records.read(Tallies, record["tallies"]),
    }
