"""The profile likelihood of one parameter, and the interval that it gives."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from polya._numerics.types import Array

# Over so short a range of a parameter's log, the likelihood is quadratic to about 1%.
QUADRATIC_WITHIN = 0.1
_LONGEST_FIRST_STEP = 3.0


class ParameterProfile(NamedTuple):
    drop: Callable[[float], float]  # how far the log-likelihood at a value lies below its peak
    peak: float
    error: float  # from the curvature there, or NaN
    tolerance: float  # the root of the likelihood ratio is known no better than this

    def interval(self, cutoff: float, low: float, high: float) -> Array:
        """Where that root reaches `cutoff` on each side, or ±inf if it does not between `low` and `high`."""
        from scipy.optimize import brentq

        centre = np.clip(self.peak, low, high)

        @cache
        def excess(value: float) -> float:
            found = -cutoff if value == centre else np.sqrt(2 * max(self.drop(value), 0)) - cutoff
            return found if abs(found) > self.tolerance else 0

        def end(step: float) -> float:
            near = centre
            while excess(far := np.clip(near + step, low, high)) < 0:
                if far == near:
                    return step * np.inf
                near = far
                step *= 4
            return brentq(excess, near, far, xtol=self.tolerance * np.fmin(self.error, 1))

        # Each value may take a fit, so the first step is meant to pass the end.
        step = np.fmin(1.5 * cutoff * self.error, _LONGEST_FIRST_STEP)
        return np.array([end(-step), end(step)])
