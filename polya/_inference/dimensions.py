"""The effective number of categories and of contrasts, which set the degrees of freedom of the test's F law.

Each is Box's (1954) (tr S)² / tr S² for a covariance S. It is estimated from products of different units' residuals
alone, so that kurtosis does not bias it (Chen and Qin 2010). docs/inference.md derives the corrections for the design.
"""

import numpy as np

from polya._inference.hypotheses import Hypothesis
from polya._inference.sites import Sites
from polya._inference.units import Units
from polya._numerics.least_squares import column_squares, dot, gram_squares
from polya._numerics.types import TINY, Array

# A difference this small beside its terms is a rounding error.
_NEGLIGIBLE = 1e-9


def contrast_products(units: Units) -> tuple[Array, Array]:
    """(tr S)² and tr S² for the covariance of the contrasts, each over its value if all units had one variance."""
    share = units.copies * units.share
    share_squares = share * units.share
    odds = 1 / units.freedom - 1
    own = dot(share_squares, units.squares**2)
    # Residuals of units that share a mean are correlated, which adds to their products.
    linked = dot(share_squares / units.rank, odds)
    even_trace = units.contrasts**2 - share_squares.sum(axis=-1) + 2 * linked
    even_square = units.contrasts - dot(share_squares, 1 / units.rank - odds) + linked
    return (
        (units.sandwich() ** 2 - own) / np.maximum(even_trace, _NEGLIGIBLE),
        (units.sandwich_squares() - own) / np.maximum(even_square, _NEGLIGIBLE),
    )


def effective_categories(residuals: Array, sites: Sites, weights: Array, hypothesis: Hypothesis) -> Array:
    """Each site's effective number of categories, from its (sites, K, rows) residuals under the null.

    With those residuals, the F law follows the table at hand under random labels.
    """
    null, full = hypothesis.projections(np.sqrt(weights))
    share = full.leverage() - null.leverage()
    if sites.clusters is None:
        copies = sites.frequency + (sites.frequency == 0)
        leverage = null.leverage() / copies
        share = share / copies
        scores = residuals[:, :, None]
        present = sites.frequency
    else:
        # A cluster has a residual for each contrast. All count, since no one of them is free of the groups' names.
        tested = full.basis[:, :, null.basis.shape[2] :]
        units = Units.of_clusters(tested, null, share, share, sites.clusters)
        leverage = 1 - units.freedom
        share = units.share
        scores = sites.clusters.sums(tested * residuals[:, :, None]) / np.sqrt(share + TINY)[:, :, None]
        scores *= units.copies[:, :, None]
        copies = np.ones(share.shape)
        present = units.copies
    inverse, excess = _inverse_dimension(scores, copies[:, 0], present[:, 0], 1 - leverage[:, 0])
    return np.maximum(1 / (inverse + _imbalance(share[:, 0], present[:, 0]) * excess / 2), 1)


def _inverse_dimension(scores: Array, copies: Array, present: Array, freedom: Array) -> tuple[Array, Array]:
    """tr S² / (tr S)², from (sites, K, contrasts, units) scores; and how far their lengths vary beyond normal ones."""
    by_unit = np.moveaxis(scores, 3, 1).swapaxes(2, 3)
    lengths = column_squares(scores).sum(axis=1)
    flat = scores.reshape(*scores.shape[:2], -1)
    flat = flat if flat.shape[1] < flat.shape[2] else flat.swapaxes(1, 2)
    trace = lengths.sum(axis=1)
    own = dot(lengths, lengths / copies)
    # Over pairs of different units: the squared products, the products of squares, and the same for the design.
    products = gram_squares(flat, flat) - (gram_squares(by_unit, by_unit) / copies).sum(axis=1)
    squares = trace**2 - own
    df = dot(present, freedom)
    linked = df - dot(present, freedom**2)
    pairs = df**2 - dot(present, freedom**2)
    top = (linked + pairs) * squares - 2 * linked * products
    bottom = pairs * products - linked * squares
    inverse = np.divide(bottom, top, out=np.ones(len(top)), where=top > _NEGLIGIBLE * pairs * trace**2)
    dimension = np.maximum(np.count_nonzero(scores.any(axis=(2, 3)), axis=1) - 1, 1)
    inverse = inverse.clip(1 / (dimension * np.maximum(df, 1)), 1)
    return inverse, np.maximum(own * present.sum(axis=1) / (trace**2 + TINY) - 1 - 2 * inverse, 0)


def _imbalance(share: Array, copies: Array) -> Array:
    """How unequal the units' shares are. The more they are, the more it matters which hold the extreme rows."""
    contrasts = np.maximum(dot(copies, share), 1)
    return np.maximum(dot(copies, share**2) - contrasts**2 / (copies.sum(axis=1) + TINY), 0) / contrasts
