"""Where sites come from: a long table, a table of features by samples, or the partitions of one."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from polya._blocks import each
from polya._extras import require
from polya._inference.batches import CELLS_AT_ONCE, SiteRows, in_order
from polya._inference.sites import Sites
from polya._numerics.least_squares import Partition
from polya._numerics.types import Array


class Batch(NamedTuple):
    data: Sites
    rows: Array  # (sites or 1, 1, rows): their positions in the design
    sites: Array  # their positions among all sites
    cells: Array  # (sites, K): the positions of their categories, among those of all sites


# Gives arrays with a first axis of sites, or of cells, and their positions.
Work = Callable[[Batch], Iterable[tuple[Array, Sequence[Array]]]]
Advance = Callable[[int], object]


class InMemory:
    def batches(self, depth: int) -> Iterator[Batch]:
        """The work on each count is `depth` times that under a narrow design."""
        raise NotImplementedError

    @property
    def size(self) -> int:
        raise NotImplementedError

    def collect(self, work: Work, by_cell: bool, depth: int, advance: Advance = int) -> list[Array]:
        """The results of all batches, in order."""
        parts: list[tuple[Array, Sequence[Array]]] = []
        for count, results in each(lambda batch: (len(batch.sites), list(work(batch))), self.batches(depth), self.size):
            parts += results
            advance(count)
        return in_order(parts)


@dataclass(frozen=True, eq=False)
class LongTable(InMemory):
    rows: SiteRows

    @property
    def size(self) -> int:
        return self.rows.block.counts.size

    def batches(self, depth: int) -> Iterator[Batch]:
        width = self.rows.block.n_categories
        for sites in self.rows.batches(depth=depth):
            yield Batch(*self.rows.take(sites), sites, sites[:, None] * width + np.arange(width))


@dataclass(frozen=True, eq=False)
class Features(InMemory):
    """Checked counts, features by samples, dense or CSR. A site is a feature out of its trials, or those of one key."""

    counts: Any
    trials: Any  # like `counts`, or (1, samples) for all features; None with `key`
    key: Array | None  # each feature's site
    clusters: Partition | None

    @property
    def size(self) -> int:
        return math.prod(self.counts.shape)

    def batches(self, depth: int) -> Iterator[Batch]:
        rows = np.arange(self.counts.shape[1])[None, None]
        for sites, cells, counts in self._pairs(depth) if self.key is None else self._by_key(self.key, depth):
            frequency = (np.einsum("skn->sn", counts) > 0)[:, None].astype(float)
            yield Batch(Sites(counts, frequency, self.clusters), rows, sites, cells)

    def _pairs(self, depth: int) -> Iterator[tuple[Array, Array, Array]]:
        for sites in self._split(np.arange(self.counts.shape[0]), 2 * depth):
            own = _dense(self.counts[sites])
            trials = _dense(self.trials if self.trials.shape[0] == 1 else self.trials[sites])
            yield sites, 2 * sites[:, None] + np.arange(2), np.stack([own, np.maximum(trials - own, 0)], axis=1)

    def _by_key(self, key: Array, depth: int) -> Iterator[tuple[Array, Array, Array]]:
        """Sites of one width at a time, so that each costs what it holds."""
        order, widths = np.argsort(key, kind="stable"), np.bincount(key)
        starts = widths.cumsum() - widths
        for width in np.unique(widths):
            for sites in self._split(np.flatnonzero(widths == width), width * depth):
                cells = order[starts[sites, None] + np.arange(width)]
                yield sites, cells, _dense(self.counts[cells.ravel()]).reshape(len(sites), width, -1)

    def _split(self, sites: Array, width: int) -> list[Array]:
        return np.array_split(sites, min(len(sites) * width * self.counts.shape[1] // CELLS_AT_ONCE + 1, len(sites)))


@dataclass(frozen=True, eq=False)
class Partitions:
    """Delayed `Features`, each of whole sites, which are worked through on Dask's workers."""

    parts: list[Any]
    order: Array  # of the sites, from the partitions' order to the result's

    def collect(self, work: Work, by_cell: bool, depth: int, advance: Advance = int) -> list[Array]:
        dask, results = require("dask", "dask"), []
        task = dask.delayed(work, traverse=False)
        for waiting in dask.persist(
            *(dask.delayed(Features.collect)(part, task, by_cell, depth) for part in self.parts)
        ):
            results.append(waiting.compute())
            advance(len(results[-1][0]))
        return [np.concatenate(values)[slice(None) if by_cell else self.order] for values in zip(*results, strict=True)]


def _dense(values: Any) -> Array:
    return values if isinstance(values, np.ndarray) else values.toarray()
