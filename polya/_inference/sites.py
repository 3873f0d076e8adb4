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
    """Over the rows, whose axis is kept with a length of 1."""
    return (dot(values, weights) / (weights.sum(axis=-1) + TINY))[..., None]
