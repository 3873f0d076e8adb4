"""Sites from a table of features by samples, or from the partitions of one."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from polya._extras import require
from polya._inference.many_sites.batches import CELLS_AT_ONCE, Advance, Batch, InMemory, Work
from polya._inference.sites import Sites
from polya._numerics.least_squares import Partition
from polya._numerics.types import Array


@dataclass(frozen=True, eq=False)
class Features(InMemory):
    """Checked counts, features by samples, dense or CSR. A site is a feature out of its trials, or those of one key."""

    counts: Any
    trials: Any  # like `counts`, or (1, samples) for all features; None with `key`
    key: Array | None  # each feature's site
    clusters: Partition | None
    expected: Array | None  # (features, samples or 1)

    @property
    def size(self) -> int:
        return math.prod(self.counts.shape)

    def batches(self, depth: int) -> Iterator[Batch]:
        rows = np.arange(self.counts.shape[1])[None, None]
        for sites, cells, counts in self._pairs(depth) if self.key is None else self._by_key(self.key, depth):
            frequency = (np.einsum("skn->sn", counts) > 0)[:, None].astype(float)
            expected = None if self.expected is None else self.expected[sites, None]
            yield Batch(
                data=Sites(counts, frequency, self.clusters), rows=rows, sites=sites, cells=cells, expected=expected
            )

    def rows(self, features: Array) -> Array:
        """The counts of the features that a mask marks."""
        return dense(self.counts[np.flatnonzero(features)])

    def _pairs(self, depth: int) -> Iterator[tuple[Array, Array, Array]]:
        for sites in self._split(np.arange(self.counts.shape[0]), 2 * depth):
            own = dense(self.counts[sites])
            trials = dense(self.trials if self.trials.shape[0] == 1 else self.trials[sites])
            yield sites, 2 * sites[:, None] + np.arange(2), np.stack([own, np.maximum(trials - own, 0)], axis=1)

    def _by_key(self, key: Array, depth: int) -> Iterator[tuple[Array, Array, Array]]:
        """Sites of one width at a time, so that each costs what it holds."""
        order = np.argsort(key, kind="stable")
        widths = np.bincount(key)
        starts = widths.cumsum() - widths
        for width in np.unique(widths):
            for sites in self._split(np.flatnonzero(widths == width), width * depth):
                cells = order[starts[sites, None] + np.arange(width)]
                yield sites, cells, dense(self.counts[cells.ravel()]).reshape(len(sites), width, -1)

    def _split(self, sites: Array, width: int) -> list[Array]:
        return np.array_split(sites, min(len(sites) * width * self.counts.shape[1] // CELLS_AT_ONCE + 1, len(sites)))


@dataclass(frozen=True, eq=False)
class Partitions:
    """Delayed `Features`, each of whole sites, which are worked through on Dask's workers."""

    parts: list[Any]
    order: Array  # of the sites, from the partitions' order to the result's
    starts: Array  # each later partition's first feature

    def rows(self, features: Array) -> Array:
        dask = require("dask", "dask")
        return np.vstack(dask.compute(*map(dask.delayed(Features.rows), self.parts, np.split(features, self.starts))))

    def collect(self, work: Work, by_cell: bool, depth: int, advance: Advance = int) -> list[Array]:
        dask = require("dask", "dask")
        results = []
        task = dask.delayed(work, traverse=False)
        for waiting in dask.persist(
            *(dask.delayed(Features.collect)(part, task, by_cell, depth) for part in self.parts)
        ):
            results.append(waiting.compute())
            advance(len(results[-1][0]))
        return [np.concatenate(values)[slice(None) if by_cell else self.order] for values in zip(*results, strict=True)]


def dense(values: Any) -> Array:
    return values if isinstance(values, np.ndarray) else values.toarray()
