"""A row's *score* is the mean of one value for each category, under its own proportions. Its law, and its rank."""

from typing import NamedTuple

import numpy as np

from polya._blocks import each, for_each, slices, streams
from polya._numerics import beta
from polya._numerics.products import thin_product
from polya._numerics.types import Array
from polya._ranking.row_posteriors import Dirichlets
from polya._ranking.tree_posteriors import Laws

_CELLS_AT_ONCE = 2**21
_RANKS_AT_ONCE = 2**18
# A beta law of this strength stands in for a score that cannot vary.
_CERTAIN = 1e15
# Pairs of nodes with less weight than this add nothing to a probability that could show.
_LEAST_WEIGHT = 1e-10


class ScoreLaws(NamedTuple):
    """Each row's score is `least` + `width` × a mixture of J beta variables, which have the right two moments."""

    least: Array
    width: Array
    weight: Array  # (J, rows), as are the rest
    mean: Array
    rest: Array  # 1 − mean
    variance: Array

    @classmethod
    def of(cls, laws: Dirichlets, values: Array, one_range: bool = False) -> "ScoreLaws":
        # Only the categories that a row can have set its range.
        possible = laws.mean.max(axis=0) > 0
        reached = np.where(possible.any(axis=1, keepdims=True) if one_range else possible, values[:, None], np.nan)
        least = np.fmin.reduce(reached)
        width = np.fmax.reduce(reached) - least
        scaled = np.nan_to_num((reached - least) / np.where(width > 0, width, 1))
        mean, rest = (scaled * laws.mean).sum(axis=1), ((1 - scaled) * laws.mean).sum(axis=1)
        variance = ((scaled - mean[:, None]) ** 2 * laws.mean).sum(axis=1) * laws.theta / (1 + laws.theta)
        return cls(least, width, laws.weight, mean, rest, variance)

    def shapes(self) -> tuple[Array, Array]:
        ratio = np.divide(
            self.mean * self.rest, self.variance, out=np.full(self.mean.shape, _CERTAIN), where=self.variance > 0
        )
        strength = np.maximum(ratio - 1, 1 / _CERTAIN)
        return self.mean * strength, self.rest * strength


def table(rows: Laws, values: Array, tail: float) -> Array:
    """(4, rows): the mean, the standard deviation and the ends of an interval."""
    laws = ScoreLaws.of(rows.for_score(values), values)
    mean = (laws.weight * laws.mean).sum(axis=0)
    variance = (laws.weight * (laws.variance + (laws.mean - mean) ** 2)).sum(axis=0)
    above = values[:, None] - laws.least
    possible = ~((rows.counts > 0) & np.array([above > 0, above < laws.width])).any(axis=1)
    low, high = laws.least + laws.width * np.array(beta.interval_to_ends(laws.weight, *laws.shapes(), tail, possible))
    return np.array([laws.least + laws.width * mean, laws.width * np.sqrt(variance), low, high])


def prob_greater(pair: Laws, values: Array) -> float:
    """That the first of two rows has the higher score."""
    laws = ScoreLaws.of(pair.for_score(values, contrast=True), values, one_range=True)
    (a, b), (first, second) = laws.shapes(), laws.weight.T
    joint = np.diag(first) if pair.share_nodes else np.outer(first, second)
    nodes = np.argwhere(joint > _LEAST_WEIGHT)
    chances = [beta.prob_greater((a[i, 0], b[i, 0]), (a[j, 1], b[j, 1])) for i, j in nodes]
    return float(np.average(chances, weights=joint[tuple(nodes.T)]))


def ranks(laws: Laws, values: Array, size: int, tail: float, rng: np.random.Generator) -> Array:
    """(4, rows), from joint draws: the mean rank, the ends of its interval, and the chance of rank 1."""
    laws, values = laws.merged(values)
    rows = len(laws.totals)
    found = np.empty((size, rows), np.min_scalar_type(rows))

    def fill(job: tuple[Array, np.random.Generator]) -> None:
        part, rng = job
        scores = thin_product(laws.draws(rng, len(part)).reshape(-1, len(values)), -values[:, None]).reshape(part.shape)
        order = scores.argsort()
        starts = rows * np.arange(len(part))[:, None]
        # Scores can tie by rounding, and the order of the rows must not decide those.
        tied = ~np.diff(scores.take(order + starts)).all(axis=1)
        order[tied] = np.lexsort([rng.random((tied.sum(), rows)), scores[tied]])
        part.put(order + starts, np.arange(1, rows + 1))

    def describe(some: slice) -> Array:
        own = np.sort(found[:, some].T.copy())
        outside = int(tail * size)
        return np.array([own.mean(axis=1), own[:, outside], own[:, -1 - outside], (own == 1).mean(axis=1)])

    parts = slices(size, _CELLS_AT_ONCE // (laws.counts.size + 1) + 1)
    for_each(fill, zip((found[part] for part in parts), streams(rng), strict=False))
    return np.hstack(list(each(describe, slices(rows, _RANKS_AT_ONCE // size))))
