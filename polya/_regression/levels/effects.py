"""The levels' fitted effects, and the mean proportion of a row whose level is new."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from polya._numerics.types import TINY, Array
from polya._regression.fitting.design import Columns
from polya._regression.levels.equations import Levels

# The trapezoid rule over a standard normal law. It is good to 1e-8 for a standard deviation of up to 5.
_POINTS = np.linspace(-8, 8, 81)
_WEIGHTS = np.exp(-(_POINTS**2) / 2) / np.exp(-(_POINTS**2) / 2).sum()


class LevelEffects(NamedTuple):
    factor: Array  # (levels,)
    effects: Array  # (levels,): the modes, in log odds
    std: Array  # (F,)
    std_error: Array  # (F,): of `std`

    def new_codes(self, rows: int) -> Array:
        """`Levels.codes` of rows whose every level is new."""
        return np.full((len(self.std), rows), len(self.factor))

    def at(self, log_odds: Array, x: Columns) -> tuple[Array, Array]:
        """`averaged`, from the rows' log odds without the effects."""
        rows = Levels.of(x, self.factor)
        return averaged(log_odds + rows.times(self.effects), self.std**2 @ rows.are_new)


def averaged(log_odds: Array, variance: Array) -> tuple[Array, Array]:
    """Where the log odds are normal: the (2, rows) mean proportions, and their variance over p (1 − p)."""
    log_odds = log_odds.clip(-200, 200)
    p, rho = expit([log_odds, -log_odds]), np.zeros(len(log_odds))
    if len(rows := np.flatnonzero(variance)):
        # The lesser proportion keeps its digits.
        centre, std = -np.abs(log_odds[rows]), np.sqrt(variance[rows])
        mean, square = np.zeros((2, len(rows)))
        for point, weight in zip(_POINTS, _WEIGHTS, strict=True):
            share = expit(centre + point * std)
            mean += weight * share
            square += weight * share**2
        p[:, rows] = np.where(log_odds[rows] < 0, [mean, 1 - mean], [1 - mean, mean])
        rho[rows] = (square - mean**2).clip(0) / (mean * (1 - mean) + TINY)
    return p, rho
