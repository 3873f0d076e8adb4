"""SQUAREM: extrapolation from two steps of a slowly converging fixed-point iteration.

Varadhan and Roland (2008), "Simple and globally convergent methods for accelerating the convergence of any EM
algorithm", Scandinavian Journal of Statistics 35, 335–353, with their third step length, |r| / |v|.
"""

import numpy as np

from polya._numerics.types import TINY, Array


def squarem_terms(
    start: Array,
    once: Array,
    twice: Array,
    axis: int | tuple[int, ...],
    most_squared: float,
    scale: Array | None = None,
) -> tuple[Array, Array]:
    """2·a·r and a²·v, which `start` is to be moved by. r and v are the first and second differences of the points.

    `axis` runs over one problem's parameters, whose squares are divided by `scale` in the norms. The squared step
    length a² is kept from 1, which gives `twice`, to `most_squared`. The caller keeps the result feasible.
    """
    r, v = once - start, twice - 2 * once + start
    r_norm, v_norm = ((d**2 if scale is None else d**2 / scale).sum(axis=axis, keepdims=True) for d in (r, v))
    length = np.sqrt(np.clip(r_norm / (v_norm + TINY), 1, most_squared))
    return 2 * length * r, length**2 * v
