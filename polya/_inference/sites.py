"""The counts that a test is made on. A single table is a batch of one site."""

from typing import NamedTuple

import numpy as np

from polya._numerics.least_squares import Partition, dot
from polya._numerics.types import TINY, Array


class Sites(NamedTuple):
    """Sites with equally many categories. One with fewer rows is padded with rows of frequency 0."""

    counts: Array  # (sites, K, rows)
    frequency: Array  # (sites, 1, rows): how often each row occurs; 0 for one without counts
    clusters: Partition | None = None

    @property
    def totals(self) -> Array:
        """(sites, 1, rows), and 1 for a row without counts."""
        totals = np.einsum("skn->sn", self.counts)[:, None].astype(float)
        return totals + (totals == 0)


def weighted_mean(values: Array, weights: Array) -> Array:
    """The mean over the rows, whose axis is kept with a length of 1."""
    return (dot(values, weights) / (weights.sum(axis=-1) + TINY))[..., None]


def occurring(shares: Array, weights: Array) -> Array:
    """(sites, k): whether a category is neither absent nor the only one. A mean could round to just under 1."""
    return (dot(shares, weights) > 0) & (dot(1 - shares, weights) > 0)
