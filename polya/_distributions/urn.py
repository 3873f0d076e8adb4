"""Pólya's urn."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from polya._aliases import ByCategory, Seed
from polya._distributions import checks, sampling
from polya._distributions.labels import split
from polya._numerics.types import Array

_MOST_REMOVALS = 10**9
_MOST_DRAWS = 10**9


def urn(
    balls: ByCategory, draws: int, *, reinforcement: float = 1, size: checks.Size = None, rng: Seed = None
) -> np.ndarray:
    """Draw from Pólya's urn, where each ball drawn goes back with more of its colour.

    Parameters
    ----------
    balls : array_like of shape (..., K), Series or dict
        How many balls of each colour the urn starts with.
    draws : int
        The number of draws in a run.
    reinforcement : float, default 1
        The balls added after each draw. 1 gives Dirichlet-multinomial counts, 0 multinomial and −1 hypergeometric.
    size : int or tuple of int, optional
        The shape of the independent runs.
    rng : int or Generator, optional
        The seed, for `numpy.random.default_rng`.

    Returns
    -------
    ndarray of shape (*size, draws)
        The colour of each draw: its label if `balls` is a dict or Series, and otherwise its position.

    References
    ----------
    Eggenberger, F. and Pólya, G. (1923). Über die Statistik verketteter Vorgänge. Zeitschrift für Angewandte Mathematik
    und Mechanik 3, 279-289.

    Examples
    --------
    >>> import polya
    >>> polya.urn({"red": 1, "blue": 1}, 5, size=3, rng=0).shape
    (3, 5)
    >>> sorted(polya.urn({"red": 2, "blue": 1}, 3, reinforcement=-1).tolist())  # without replacement
    ['blue', 'red', 'red']
    """
    values, labels = split("balls", balls)
    contents, length = _checked_balls(values), checks.one_whole("draws", draws)
    added, shape = _checked_reinforcement(reinforcement), checks.sample_shape(size, contents.shape[:-1])
    if math.prod(shape) * length > _MOST_DRAWS:
        raise ValueError(
            f"An urn is limited to {_MOST_DRAWS:,} draws in all. For counts alone, use a distribution's rvs."
        )
    generator = np.random.default_rng(rng)
    if added < 0:
        counts = sampling.hypergeometric(generator, _removals(contents, -added, length), length, shape)
    else:
        concentration = contents.sum(axis=-1) / added if added else np.inf
        counts = sampling.dirichlet_multinomial(generator, length, contents, concentration, shape)
    # The draws are exchangeable: given the counts, every order is as likely.
    in_order = np.repeat(np.broadcast_to(np.arange(contents.shape[-1]), counts.shape), counts.ravel())
    colours = generator.permuted(in_order.reshape(*shape, length), axis=-1)
    return colours if labels.categories is None else labels.categories.to_numpy()[colours]


def _checked_balls(values: Any) -> Array:
    balls = checks.numbers("balls", values).astype(float)
    if balls.ndim == 0:
        raise ValueError(f"balls must list how many there are of each colour; got {balls}.")
    checks.require("balls", balls, (balls >= 0) & (balls <= checks.LARGEST), "from 0 to 1e100")
    total = balls.sum(axis=-1)
    checks.require("The sum of balls", total, total > 0, "positive")
    return balls


def _checked_reinforcement(value: float) -> float:
    added = checks.numbers("reinforcement", value)
    if added.ndim or not (added == 0 or checks.SMALLEST <= abs(added) <= checks.LARGEST):
        raise ValueError(f"reinforcement must be one number: 0, or of size 1e-100 to 1e100; got {value!r}.")
    return float(added)


def _removals(balls: Array, removed: float, draws: int) -> Array:
    """How many times each colour can be drawn, when each draw takes `removed` balls away."""
    times = np.round(balls / removed)
    divides = abs(balls / removed - times) <= 1e-14 * times
    checks.require("balls", balls, divides, f"multiples of {removed:g}, as each draw removes that many")
    total = times.sum(axis=-1)
    checks.require("The draws that empty the urn", total, total < _MOST_REMOVALS, "fewer than 1e9")
    if (total < draws).any():
        raise ValueError(f"draws must be at most {total.min():.0f}, which empties the urn; got {draws}.")
    return times.astype(np.int64)
