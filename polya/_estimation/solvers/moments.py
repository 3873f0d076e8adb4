"""The method of moments: match Pearson's statistic X² to (K − 1) Σ [1 + (n − 1) rho], summed over rows.

That is the mean of X² at known proportions. No degree of freedom is taken off for estimating them. See "The method
of moments" in docs/mathematics/fitting.md.
"""

import numpy as np

from polya._numerics.types import TINY, Array
from polya._tallies.tallies import Tallies

# X² is a difference of terms as large as the number of draws, so this much of that number is rounding error.
_ROUNDING = 1e-15


def moment_theta(tallies: Tallies, proportions: Array) -> Array:
    """(G,) theta about (G, K) proportions, with rho clipped to [0, 1]. The tallies must hold `squares`."""
    assert tallies.squares is not None
    draws = tallies.sums[:, -1]
    rows = tallies.occurrences[:, -1]
    df = (proportions > 0).sum(axis=1) - 1
    surplus = (tallies.squares / (proportions + TINY)).sum(axis=1) - draws - df * rows
    slope = df * tallies.by_cell(tallies.weight * (tallies.value - 1))[:, -1]
    rho = np.where(surplus > _ROUNDING * draws, surplus / slope, 0)
    return np.divide(rho, 1 - rho, out=np.full(len(rho), np.inf), where=rho < 1)
