"""Sites in batches, and the rows of a long table gathered into them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from polya._blocks import each
from polya._inference.sites import Sites
from polya._numerics.least_squares import Partition
from polya._numerics.types import Array
from polya._tallies.block import Block

# Small enough for a batch's arrays to stay in the cache, and large enough for threads to seldom wait for each other.
CELLS_AT_ONCE = 2**17
# The sites of one batch differ in their rows by less than this factor, which bounds the padding.
_SIZE_RATIO = 1.3


class Batch(NamedTuple):
    data: Sites
    rows: Array  # (sites or 1, 1, rows): their positions in the design
    sites: Array  # their positions among all sites
    cells: Array  # (sites, K): the positions of their categories, among those of all sites
    expected: Array | None  # the first category's share under no effect, which broadcasts with `rows`


# Gives arrays with a first axis of sites, or of cells, and their positions.
Work = Callable[[Batch], Iterable[tuple[Array, Sequence[Array]]]]
Advance = Callable[[int], object]


class InMemory:
    def batches(self, depth: int) -> Iterator[Batch]:
        """The sites, some at a time. A wide design takes `depth` times the work, so its batches are smaller."""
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
class SiteRows(InMemory):
    """The rows of a long table that hold counts. `site` and `cluster` have a code for each."""

    block: Block
    weights: Array | None
    site: Array
    n_sites: int
    cluster: Array | None
    expected: Array | None = None
    n_groups: int = 1  # each takes as much room as a row

    @property
    def size(self) -> int:
        return self.block.counts.size

    def batches(self, depth: int) -> Iterator[Batch]:
        """The sites of one batch have about equally many rows."""
        width = self.block.n_categories
        sizes = np.diff(self._starts)
        kind = (np.log(np.maximum(sizes, 1)) / np.log(_SIZE_RATIO)).astype(int)
        for members in (np.flatnonzero(kind == own) for own in np.flatnonzero(np.bincount(kind))):
            cells = len(members) * (sizes[members].max() + self.n_groups) * width * depth
            for sites in np.array_split(members, min(cells // CELLS_AT_ONCE + 1, len(members))):
                data, rows = self.take(sites)
                expected = None if self.expected is None else self.expected[rows]
                yield Batch(
                    data=data,
                    rows=rows,
                    sites=sites,
                    cells=sites[:, None] * width + np.arange(width),
                    expected=expected,
                )

    def take(self, sites: Array) -> tuple[Sites, Array]:
        """The counts of these sites, and the (sites, 1, rows) positions of their rows."""
        first = self._starts[sites, None, None]
        sizes = (self._starts[sites + 1] - self._starts[sites])[:, None, None]
        place = np.arange(max(sizes.max(), 1))
        rows = self._order.take(first + np.minimum(place, sizes - 1))
        counts = self.block.take(rows.ravel()).dense().reshape(-1, len(sites), len(place)).swapaxes(0, 1)
        frequency = (place < sizes) * (1.0 if self.weights is None else self.weights[rows])
        clusters = None
        if self.cluster is not None:
            codes = self._cluster_at_site[rows] - self._cluster_at_site[rows].min(axis=2, keepdims=True)
            clusters = Partition(codes, int(codes.max()) + 1)
        return Sites(np.ascontiguousarray(counts), frequency, clusters), rows

    @cached_property
    def _order(self) -> Array:
        return np.argsort(self.site, kind="stable")

    @cached_property
    def _starts(self) -> Array:
        return np.append(0, np.bincount(self.site, minlength=self.n_sites).cumsum())

    @cached_property
    def _cluster_at_site(self) -> Array:
        """Codes that run without gaps within each site."""
        assert self.cluster is not None
        return np.unique(self.site * (self.cluster.max() + 1) + self.cluster, return_inverse=True)[1]


def in_order(parts: Iterable[tuple[Array, Sequence[Array]]]) -> list[Array]:
    """Join the results of batches, each with the positions of its sites."""
    positions, results = zip(*parts, strict=True)
    order = np.argsort(np.concatenate(positions), kind="stable")
    return [np.concatenate(values)[order] for values in zip(*results, strict=True)]


def each_category(sites: Sites) -> Iterator[tuple[Array, Sites]]:
    """Some of the categories at a time, each against the rest as a site of its own, in order of site and category."""
    counts = sites.counts
    count, width, rows = sites.counts.shape
    totals = counts.sum(axis=1, keepdims=True)
    for part in np.array_split(np.arange(width), min(2 * counts.size // CELLS_AT_ONCE + 1, width)):
        own = counts[:, part]
        clusters = sites.clusters
        if clusters is not None and len(clusters.codes) > 1:
            clusters = clusters._replace(codes=clusters.codes.repeat(len(part), axis=0))
        pairs = np.stack([own, totals - own], axis=2).reshape(count * len(part), 2, rows)
        yield part, Sites(pairs, sites.frequency.repeat(len(part), axis=0), clusters)
