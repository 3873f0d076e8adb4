"""The false discovery rate: q-values by the step-up rule of Benjamini and Hochberg (1995)."""

import numpy as np

from polya._numerics.types import Array


def qvalues(pvalues: Array, tested: Array | None = None, weights: Array | None = None) -> Array:
    """Benjamini and Hochberg's, over the p-values that are `tested` (by default, all but NaN). Others are kept.

    `weights`, which broadcast, say how many tests each stands for.
    """
    tested = ~np.isnan(pvalues) if tested is None else tested
    family = pvalues[tested]
    order = np.argsort(family)
    rank = np.broadcast_to(1 if weights is None else weights, tested.shape)[tested][order].cumsum()
    family[order] = np.minimum.accumulate((family[order] * rank[-1:] / rank)[::-1])[::-1]
    adjusted = pvalues.copy()
    adjusted[tested] = family
    return adjusted
