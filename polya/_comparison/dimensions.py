"""The effective number of categories and of contrasts, which set the degrees of freedom of the test's F law.

Each is Box's (1954) (tr S)² / tr S² for a covariance S. It is estimated from products of different units' residuals
alone, so that kurtosis does not bias it (Chen and Qin 2010). The corrections for the design are our own, and
docs/mathematics.md derives them.
"""

from typing import NamedTuple

import numpy as np

from polya._numerics.least_squares import Solution, dot
from polya._numerics.types import TINY, Array

# A difference this small beside its terms is a rounding error.
_NEGLIGIBLE = 1e-9


class NullResiduals(NamedTuple):
    """Of some of the categories. The rest are (sites, units) sums over those categories, by their importance."""

    values: Array  # (sites, k, units)
    copies: Array
    share: Array
    leverage: Array

    @classmethod
    def of(cls, solution: Solution, importance: Array) -> "NullResiduals":
        by_unit = solution.units.copies, solution.units.share, solution.null_leverage
        sums = (dot(importance[:, None], values.swapaxes(1, 2)) for values in by_unit)
        return cls(solution.null_residual * np.sqrt(importance[..., None]), *sums)


def contrast_products(solution: Solution, variances: Array) -> tuple[Array, Array]:
    """(tr S)² and tr S² for the covariance of the contrasts, each over its value for equal `variances` of the units."""
    units = solution.units
    freedom, lone = units.freedom, units.freedom == 0
    share, odds = units.copies * units.share * ~lone, ~lone * units.leverage / (freedom + lone)
    own, squares = dot(share * units.share, variances**2), share * units.share
    # Residuals of units that share a mean are correlated, which adds to their products.
    linked = dot(squares / units.rank, odds)
    trace = share.sum(axis=-1) ** 2 - squares.sum(axis=-1) + 2 * linked
    square = share.sum(axis=-1) - dot(squares, 1 / units.rank - odds) + linked
    products = dot(share, variances) ** 2 - own, solution.score_squares(~lone / (freedom + lone)) - own
    return products[0] / np.maximum(trace, _NEGLIGIBLE), products[1] / np.maximum(square, _NEGLIGIBLE)


def effective_categories(parts: list[NullResiduals], contrasts: Array, dimension: Array) -> Array:
    """From the residuals under the null, so that under random labels the law follows the table at hand."""
    scale = np.maximum(dimension, 1)[:, None]
    residuals = np.concatenate([part.values for part in parts], axis=1)
    copies, share, leverage = (sum(part[field] for part in parts) / scale for field in (1, 2, 3))
    lengths = np.einsum("sku,sku->su", residuals, residuals)
    residuals *= np.sqrt(copies)[:, None]
    residuals = residuals if residuals.shape[1] < residuals.shape[2] else residuals.swapaxes(1, 2)
    gram = residuals @ residuals.swapaxes(1, 2)

    # Over pairs of different units: the squared products, the products of squares, and the same for the design.
    trace, own = dot(copies, lengths), dot(copies, lengths**2)
    products, squares = np.einsum("sij,sij->s", gram, gram) - own, trace**2 - own
    df, same = dot(copies, 1 - leverage), dot(copies, (1 - leverage) ** 2)
    linked, pairs = df - same, df**2 - same
    top, bottom = (linked + pairs) * squares - 2 * linked * products, pairs * products - linked * squares
    inverse = np.divide(bottom, top, out=np.ones(len(top)), where=top > _NEGLIGIBLE * pairs * trace**2)
    inverse = inverse.clip(1 / (scale[:, 0] * np.maximum(df, 1)), 1)

    # Where some units count for more than others, it matters which of them hold the extreme rows.
    count, contrasts = copies.sum(axis=1) + TINY, np.maximum(contrasts, 1)
    imbalance = np.maximum(dot(copies, share**2) - contrasts**2 / count, 0) / contrasts
    excess = np.maximum(own * count / (trace**2 + TINY) - 1 - 2 * inverse, 0)
    return np.where(dimension > 1, np.maximum(1 / (inverse + imbalance * excess / 2), 1), 1)
