"""A table's distinct rows as a sparse incidence matrix, so that each step of EM is two sparse products."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import gammaln

from polya._estimation.priors import Prior
from polya._numerics.rising import log_rising
from polya._numerics.types import Array
from polya._tallies.block import Block, distinct
from polya._tallies.tallies import Tallies

# These stand in for the limits, to rounding error.
_THETA_RANGE = (1e-25, 1e18)
LEAST_PROPORTION = 1e-100
_LOG_GAMMA_UP_TO = 1e4
_TERMS_AT_ONCE = 2**14


@dataclass(frozen=True, eq=False)
class Patterns:
    block: Block  # sparse, and every row holds counts
    weights: Array
    cell: Array  # the distinct (cell, value) pairs, as in `Tallies`
    value: Array
    incidence: Any  # (rows, pairs)
    prior: Prior | None = None  # of every component, if EM is to find the posterior mode

    @classmethod
    def of(cls, block: Block, weights: Array) -> "Patterns":
        from scipy.sparse import csr_array

        assert block.row is not None
        rows = np.arange(len(weights))
        cell = np.concatenate([block.categories, np.full(len(rows), block.n_categories)]).astype(np.int64)
        levels, level = distinct(np.concatenate([block.counts, block.totals]))
        keys, pair = distinct(cell * len(levels) + level)
        incidence = csr_array((np.ones(len(pair)), (np.concatenate([block.row, rows]), pair)), (len(rows), len(keys)))
        return cls(block, weights, keys // len(levels), levels[keys % len(levels)], incidence)

    def take(self, rows: Array, weights: Array) -> "Patterns":
        return replace(Patterns.of(self.block.sparse_rows(rows), weights), prior=self.prior)

    @cached_property
    def pooled(self) -> Tallies:
        """Of all the rows, as one group."""
        return self.tallies(np.ones((len(self.weights), 1)))

    def priors(self, count: int) -> Prior:
        """For `count` components, as groups."""
        assert self.prior is not None
        return self.prior.take(np.zeros(count, np.intp))

    def log_densities(self, proportions: Array, theta: Array) -> Array:
        """(rows, C), for (C, K) proportions and (C,) theta. NaN, where it is unidentified, counts as 0."""
        concentration = 1 / np.clip(np.nan_to_num(theta, nan=0.0), *_THETA_RANGE)
        alpha = np.vstack([np.maximum(proportions.T, LEAST_PROPORTION) * concentration, concentration])
        x, terms = self.value[:, None].astype(float), np.empty((len(self.cell), len(theta)))
        moderate, log_gamma = concentration.max() < _LOG_GAMMA_UP_TO, gammaln(alpha)
        step = max(_TERMS_AT_ONCE // len(theta), 1)
        for part in (slice(start, start + step) for start in range(0, len(x), step)):
            a = alpha[self.cell[part]]
            terms[part] = gammaln(a + x[part]) - log_gamma[self.cell[part]] if moderate else log_rising(a, x[part])
        terms -= self._log_factorials
        terms[self.cell.searchsorted(self.block.n_categories) :] *= -1
        return self.incidence @ terms

    def tallies(self, responsibilities: Array) -> Tallies:
        """One group for each of C components, from the (rows, C) responsibilities."""
        weights, width = responsibilities * self.weights[:, None], self.block.n_categories + 1
        count, weight = responsibilities.shape[1], (self.incidence.T @ weights).T.ravel()
        cell, value = (self.cell + width * np.arange(count)[:, None]).ravel(), np.tile(self.value, count)
        if not weight.all():
            cell, value, weight = cell[weight > 0], value[weight > 0], weight[weight > 0]
        return Tallies(count, width - 1, cell, value, weight, (np.diff(self.incidence.indptr) - 2.0) @ weights)

    @cached_property
    def _log_factorials(self) -> Array:
        return gammaln(self.value + 1.0)[:, None]


def distinct_rows(block: Block, weights: Array | None) -> tuple[Patterns, Array]:
    """The rows, which must all hold counts, with repeats merged, and the categories that occur.

    Both come in an order that depends on the counts alone, so that a seed gives one answer however the table is
    sorted. Rows are told apart by a random linear hash of 64 bits.
    """
    weights = np.ones(len(block.totals)) if weights is None else weights
    block = block.sparse_rows(np.arange(len(weights))) if block.row is None else block
    assert block.row is not None
    entries, x = weights[block.row], block.counts.astype(float)
    traits = [
        np.bincount(block.categories, entries * terms, block.n_categories).astype(np.float32)
        for terms in (x / block.totals[block.row], 1, x)
    ]
    present = np.lexsort(traits)[::-1][: len(np.unique(block.categories))]
    rank = np.zeros(block.n_categories, np.intp)
    rank[present] = np.arange(len(present))
    block = Block(len(present), block.counts, block.totals, block.row, rank[block.categories])

    multipliers = np.random.default_rng(0).integers(0, 2**63, len(present), np.uint64) * np.uint64(2) + np.uint64(1)
    mixed = (block.counts.astype(np.uint64) + np.uint64(1)) * multipliers[block.categories]
    mixed ^= mixed >> np.uint64(31)
    hashes = np.add.reduceat(mixed * multipliers[block.categories], np.append(0, block.occupied().cumsum()[:-1]))
    _, first, pattern = np.unique(hashes, return_index=True, return_inverse=True)
    return Patterns.of(block.sparse_rows(first), np.bincount(pattern, weights)), present
