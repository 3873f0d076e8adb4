"""Starting values near every local maximum of the profile likelihood of theta. There can be several.

The score is taken on a grid in the v of `newton`. The method is our own: see "The maximum" in
docs/mathematics/fitting.md.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from polya._estimation.likelihood import Likelihood
from polya._estimation.solvers.newton import MAX_ITER, derivatives_in_v, is_reliable, moved, relative_size, scale_of
from polya._numerics.products import thin_product
from polya._numerics.types import Array

# Beyond this theta the score changes sign at most once, so Newton's method finds the maximum from there.
_LAST_THETA = 1.0
# In v, where no feature of the profile is much narrower than 1.
_SPACING = 1.0
_SUBDIVISIONS = 8
# Small groups take many grid points at once. Large ones take them in turn, each started from the last.
_BATCH_VALUES = 2**16


class StartingValues(NamedTuple):
    """A point near each peak inside the range, and which groups have a peak at theta = 0."""

    group: Array
    proportions: Array
    theta: Array
    at_zero: Array  # (G,)


class _Profile(NamedTuple):
    score: Array
    curvature: Array
    proportions: Array
    dp_dtheta: Array


def find_starts(likelihood: Likelihood, pooled: Array) -> StartingValues:
    """Scan each group's profile. `pooled` holds the best proportions at theta = 0."""
    scale = scale_of(likelihood)
    groups = pooled.shape[1]
    top = math.log1p(_LAST_THETA * scale)
    points = math.ceil(top / _SPACING) + 1
    at_once = 2 * points * sum(band.weights.size for band in likelihood.bands) <= _BATCH_VALUES
    # Taken at once, more points cost little, and they give Newton's method a nearer start.
    points = 2 * points if at_once else points
    spacing = top / (points - 1)
    theta = np.expm1(np.arange(points) * spacing) / scale
    profile = _at_once(likelihood, pooled, theta) if at_once else _in_turn(likelihood, pooled, theta, spacing)

    # A cubic through the scores and their slopes also shows peaks that lie between grid points.
    known = np.array([profile.score, profile.curvature * spacing]).reshape(2, points, groups)
    _limit_first_slope(known)
    score = thin_product(_interpolation(points), known.reshape(-1, groups))
    rising = score > 0.0
    group, place = (rising[:-1] > rising[1:]).T.nonzero()
    before = score[place, group]
    position = np.minimum((place + before / (before - score[place + 1, group])) / _SUBDIVISIONS, points - 1)
    nearest = np.rint(position)
    index = nearest.astype(np.intp) * groups + group
    dp_dtheta = profile.dp_dtheta.take(index, 1) * ((position - nearest) * spacing)
    proportions = moved(profile.proportions.take(index, 1), dp_dtheta)
    return StartingValues(group, proportions, np.expm1(position * spacing) / scale, ~rising[0])


def _at_once(likelihood: Likelihood, pooled: Array, theta: Array) -> _Profile:
    """The profile at all the points in one batch. Here and in `_in_turn` the last axis is points · G."""
    groups = pooled.shape[1]
    copies = np.arange(len(theta) * groups) % groups
    theta = theta.repeat(groups)
    batch = likelihood.take(copies)
    start = pooled.take(copies, 1)
    return _profile(batch, moved(start, batch.step_and_information(start, theta)[0]), theta)


def _in_turn(likelihood: Likelihood, pooled: Array, theta: Array, spacing: float) -> _Profile:
    pieces = []
    start = pooled
    for value in theta:
        profile = _profile(likelihood, start, np.full(pooled.shape[1], value))
        start = moved(profile.proportions, profile.dp_dtheta * spacing)
        pieces.append(profile)
    return _Profile(*(np.concatenate(part, axis=-1) for part in zip(*pieces, strict=True)))


def _limit_first_slope(known: Array) -> None:
    """A rare category seen twice in a row makes the score plunge from theta = 0, and a cubic would overshoot.

    Where the first slope is 20 times the size of the next score and slope, it is cut to 3 times the first score,
    the steepest at which a cubic falling to 0 is still monotone.
    """
    plunging = known[1, 0] < -20.0 * np.hypot(known[0, 1], known[1, 1])
    if np.count_nonzero(plunging):
        known[1, 0, plunging] = np.maximum(known[1, 0], -3 * np.abs(known[0, 0]))[plunging]


def _profile(likelihood: Likelihood, proportions: Array, theta: Array, tries: int = MAX_ITER) -> _Profile:
    """The profile's derivatives in v, improving the proportions only where they are too far off to tell."""
    derivatives = likelihood.derivatives(proportions, theta)
    dtheta_dv = theta + 1 / scale_of(likelihood)
    score, curvature = derivatives_in_v(derivatives, dtheta_dv)
    again = (~is_reliable(derivatives, relative_size(derivatives.step, proportions), score, curvature)).nonzero()[0]
    profile = _Profile(score, curvature, moved(proportions, derivatives.step), derivatives.dp_dtheta * dtheta_dv)
    if len(again) and tries:
        better = _profile(likelihood.take(again), profile.proportions.take(again, axis=1), theta[again], tries - 1)
        for whole, part in zip(profile, better, strict=True):
            whole[..., again] = part
    return profile


@cache
def _interpolation(points: int) -> Array:
    """The matrix of cubic Hermite interpolation, from values and slopes on a grid to values on a finer one.

    A last row of zeros ends a rise that would go on beyond the grid.
    """
    fine = np.arange((points - 1) * _SUBDIVISIONS + 1) / _SUBDIVISIONS
    offset = fine[:, None] - np.arange(points)
    closeness = np.maximum(1 - np.abs(offset), 0)
    return np.pad(np.hstack([closeness**2 * (3 - 2 * closeness), closeness**2 * offset]), ((0, 1), (0, 0)))
