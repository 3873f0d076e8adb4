"""How the independent *units*, which are rows or clusters of rows, bear on the tested contrasts.

The leverage correction and the degrees of freedom are those of Bell and McCaffrey (2002). A cluster is corrected by one
number, its leverage along the tested contrasts, which is their matrix wherever its rows share their covariates.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from polya._inference.weights import NO_RESIDUAL
from polya._numerics.least_squares import Partition, Projection, column_squares, dot, gram_squares
from polya._numerics.types import TINY, Array

# A share of the contrasts below this is a rounding error.
NEGLIGIBLE_SHARE = 1e-13


class Units(NamedTuple):
    """Arrays are (sites, k, units), and describe one copy of a unit."""

    copies: Array  # how often the unit occurs
    share: Array  # of the contrasts' variance; all copies sum to the number of contrasts
    freedom: Array  # 1 − leverage
    squares: Array  # the squared residual, over `freedom`: an estimate of the unit's variance
    rank: Array | float  # the number of contrasts that the unit effectively bears on
    # (sites, k): over pairs of different units, the squared covariance of their terms in the sandwich.
    links: Array
    # Gives tr S², where S is the sandwich of the contrasts.
    sandwich_squares: Callable[[], Array]

    @classmethod
    def of_rows(cls, null: Projection, full: Projection, share: Array, residual: Array, frequency: Array) -> "Units":
        """`share` and `residual` are of a row with all its copies."""
        copies = frequency + (frequency == 0)
        leverage = full.leverage() / copies
        freedom = np.maximum(1 - leverage, NO_RESIDUAL)
        share = share / copies
        squares = residual**2 / (copies * freedom)
        factor = share / freedom
        links = full.pair_sum(full, factor) - dot(frequency, (factor * leverage) ** 2)

        def sandwich_squares() -> Array:
            return full.pair_sum(full, squares) - 2 * full.pair_sum(null, squares) + null.pair_sum(null, squares)

        return cls(
            copies=frequency,
            share=share,
            freedom=freedom,
            squares=squares,
            rank=1.0,
            links=links,
            sandwich_squares=sandwich_squares,
        )

    @classmethod
    def of_clusters(
        cls, tested: Array, full: Projection, share: Array, residual: Array, clusters: Partition
    ) -> "Units":
        """`tested` is the part of the `full` model's basis that the null lacks."""
        share = clusters.sums(share)
        bearing = share > NEGLIGIBLE_SHARE
        loadings = np.stack([clusters.sums(full.basis * column[:, :, None]) for column in np.moveaxis(tested, 2, 0)], 3)
        hat = (loadings**2).sum(axis=(2, 3))
        if full.levels is not None:
            cells, cluster, _ = clusters.crossed(full.levels)
            on_levels = column_squares(cells.sums(tested * full.unit[:, :, None]))
            hat += Partition(cluster[None, None], clusters.size).sums(on_levels)
        freedom = np.maximum(1 - bearing * hat / (share + TINY), NO_RESIDUAL)
        scores = clusters.sums(tested * residual[:, :, None]) / np.sqrt(freedom)[:, :, None]
        own_squares = (loadings[:, :, -tested.shape[2] :] ** 2).sum(axis=(2, 3))
        rank = np.maximum(share**2 / (own_squares + TINY), 1)
        # The links through absorbed levels are left out. They are many, so each carries little.
        loadings /= np.sqrt(freedom)[:, :, None, None]
        each = (loadings**2).sum(axis=(2, 3))
        loadings = loadings.reshape(*loadings.shape[:3], loadings.shape[3] * loadings.shape[4])
        links = np.maximum(gram_squares(loadings, loadings) - dot(each, each / rank), 0)
        squares = column_squares(scores) / (share + TINY)
        return cls(
            copies=bearing * 1.0,
            share=share,
            freedom=freedom,
            squares=squares,
            rank=rank,
            links=links,
            sandwich_squares=lambda: gram_squares(scores, scores),
        )

    @property
    def contrasts(self) -> Array:
        return dot(self.copies, self.share)

    def sandwich(self) -> Array:
        """The estimate of the contrasts' summed variance."""
        return dot(self.copies * self.share, self.squares)

    def degrees_of_freedom(self) -> Array:
        """Satterthwaite's degrees of freedom of the sandwich, which take the weights to be right."""
        own = dot(self.copies * self.share, self.share / self.rank)
        most = dot(self.copies * self.rank, self.freedom)
        return np.maximum(np.minimum(self.contrasts**2 / (own + self.links + TINY), most), 1)
