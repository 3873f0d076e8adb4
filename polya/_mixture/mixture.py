"""A mixture of Dirichlet-multinomials."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Unpack

import numpy as np
import pandas as pd

from polya._aliases import CountArgs, Table
from polya._data.read import read_counts_like
from polya._data.selection import Selection
from polya._estimation.priors import weak_prior
from polya._estimation.scales import concentration_of
from polya._fit import records
from polya._fit.by_group import ByGroup
from polya._fit.logpmf import block_logpmf
from polya._fit.summary import model_name
from polya._information.hyperposterior import Hyperposterior, hyperposterior
from polya._mixture.clusters import Clusters, read_fields
from polya._mixture.summary import summarise
from polya._numerics.types import Array
from polya._ranking.learned import LearnedPrior
from polya._ranking.posterior import Posterior
from polya._report import Summary
from polya._storage.values import Record
from polya._tallies.block import Block
from polya._tallies.tallies import pool


@dataclass(frozen=True, eq=False, repr=False)
class Mixture(ByGroup, Clusters):
    """The result of `polya.fit_mixture`. Components are numbered from 0, the heaviest first.

    Methods that take `data` pick its columns as `Fit`'s do.

    Attributes
    ----------
    weights, rho, concentration, status
        Series by component.
    alpha, proportions
        Frames of components by categories.
    loglik, aic, bic, nobs, converged
        As in a `Fit`.

    Examples
    --------
    >>> import polya
    >>> plots = polya.datasets.rodents()
    >>> polya.fit_mixture(plots, 2, rng=0).predict(plots).value_counts().tolist()
    [15, 9]
    """

    def summary(self) -> Summary:
        """The components, and the categories that set each apart."""
        components = pd.concat([self.status, self.weights, self.rho], axis=1)
        law = model_name(len(self._selection.categories))
        return summarise(law, self._facts(), components, self.proportions, self.converged)

    def tidy(self) -> pd.DataFrame:
        """For each component, a row for each alpha and proportion, the concentration, rho and the weight.

        The columns are `component` and those of `Fit.tidy()` as far as `estimate`. A mixture has no standard errors.
        """
        frame = self._tidy(None)
        weights = frame[frame["parameter"] == "rho"].assign(parameter="weight", estimate=self._weights)
        return pd.concat([frame, weights]).sort_index(kind="stable", ignore_index=True)

    def posterior(self, data: Table, **counts: Unpack[CountArgs]) -> Posterior:
        """What each row's own proportions are likely to be: pulled toward each component by the chance of being in it.

        It allows for the uncertainty of each component's proportions and rho.
        """
        picked = read_counts_like(data, self._selection, counts)
        return Posterior.under(self._learned, picked, self._selection.categories)

    def _record(self) -> Record:
        return Record(mixture=Record(self._fields(), selection=records.write(self._selection)))

    @classmethod
    def _from_record(cls, record: dict[str, Any]) -> Mixture:
        return cls(records.read(Selection, record["selection"]), **read_fields(record))

    def _log_density(self, block: Block, proportions: Array, theta: Array) -> Array:
        return block_logpmf(block, proportions, float(concentration_of(theta)))

    @cached_property
    def _learned(self) -> LearnedPrior:
        """One node for each component that holds rows."""
        used = np.flatnonzero(self._weights)
        tallies = self._tallies.take(used)
        whole = weak_prior(pool([tallies], [np.zeros(len(used), np.intp)], 1))
        p, theta = hyperposterior(tallies, whole.take(np.zeros(len(used), np.intp))).predictive()
        nodes = Hyperposterior(self._weights[used, None], theta[:, None], p.T[..., None], np.zeros((len(used), 1)))
        return LearnedPrior(nodes)
