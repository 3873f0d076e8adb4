"""The posterior of theta on a grid, with the proportions integrated out at each point.

The proportions go by Laplace's method (Tierney and Kadane 1986), with a correction of our own that makes it exact at
rho = 0 and at rho = 1. See "The prior's own uncertainty" in docs/mathematics/posteriors.md.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from polya._blocks import slices
from polya._estimation.likelihood import Likelihood
from polya._estimation.loglik import log_likelihood
from polya._estimation.priors import Prior
from polya._estimation.solvers.newton import MAX_ITER, moved, relative_size
from polya._numerics.special import HALF_LOG_TWO_PI, stirling_remainder, sum_of_others
from polya._numerics.types import TINY, Array
from polya._tallies.tallies import Tallies

POINTS = 33
# The trapezoid rule finds a normal integral to 0.2% when the standard deviation is this many steps.
_RESOLVED = 0.6
# A grid is too short if an end has more weight than this.
_EDGE_WEIGHT = 5e-3
_MOST_PASSES = 12
_LOG_THETA_RANGE = (-150.0, 28.0)
# Newton's step is the last once it gains less than half of this in log density. That gain is then added.
_GAIN = 0.02
# With more draws than this, the sums on quadrature nodes lose the differences between values of theta.
_MOST_DRAWS = 1e11
_BATCH_VALUES = 2**17


class ThetaGrid(NamedTuple):
    """J equally spaced values of log theta for each of G groups. Log densities are up to a constant."""

    log_theta: Array  # (J, G)
    log_peak: Array  # (J, G): the likelihood times the prior of the proportions, at their mode
    log_marginal: Array  # (J, G): its integral over the proportions
    proportions: Array  # (J, K, G): that mode, which stands for their mean
    uncertainty: Array  # (J, G): their variance, over p (1 − p)

    def weights(self, log_prior: Array) -> Array:
        return normalised(self.log_marginal + log_prior)


def integrate(tallies: Tallies, prior: Prior, points: int = POINTS) -> ThetaGrid:
    """Each group's grid starts over its prior, and is refined until it resolves the posterior."""
    likelihood = prior.likelihood(tallies)
    start = prior.start(tallies).copy()
    if prior.theta is not None:
        log_theta = np.clip(np.log(np.full((1, tallies.n_groups), prior.theta + TINY)), *_LOG_THETA_RANGE)
        return _evaluate(tallies, prior, likelihood, start, log_theta)
    grids: list[ThetaGrid] = []

    def log_posterior(log_theta: Array, groups: Array) -> Array:
        own = prior.take(groups)
        grid = _evaluate(tallies.take(groups), own, likelihood.take(groups), start[:, groups], log_theta)
        # The first pass has every group, and later ones overwrite theirs.
        grids.append(grid)
        for whole, part in zip(grids[0], grid, strict=True):
            whole[..., groups] = part
        density = grid.log_marginal + own.spread.log_density(log_theta)
        start[:, groups] = grid.proportions[density.argmax(axis=0), :, np.arange(len(groups))].T
        return density

    step = np.full(tallies.n_groups, 2.1 * prior.spread.scale * step_per_sd(points))
    refine(log_posterior, prior.spread.location, step, points)
    return grids[0]


def step_per_sd(points: int) -> float:
    """The step, in standard deviations, at which the errors from a grid's ends and from its spacing balance."""
    return np.sqrt(2 * np.pi / points)


def refine(
    log_density: Callable[[Array, Array], Array], centre: Array, step: Array, points: int
) -> tuple[Array, Array]:
    """Move, widen or narrow G grids of log theta, each until it resolves its density.

    `centre` and `step` are (G,), and `points` is odd. `log_density(log_theta, groups)` takes (points, A) values for
    the A groups that are still unresolved. The results are log theta and weights that sum to 1, each (points, G).
    """
    offsets = np.arange(points)[:, None] - points // 2
    result = np.empty((2, points, len(step)))
    active = np.arange(len(step))
    for _ in range(_MOST_PASSES):
        step = np.minimum(step, 2.0)
        reach = offsets[-1] * step
        log_theta = np.clip(centre, _LOG_THETA_RANGE[0] + reach, _LOG_THETA_RANGE[1] - reach) + offsets * step
        density = log_density(log_theta, active)
        weights = normalised(density)
        result[..., active] = log_theta, weights
        mean, variance = moments(weights, log_theta)
        short = np.maximum(weights[0], weights[-1]) > _EDGE_WEIGHT
        again = short | (variance < (_RESOLVED * step) ** 2)
        if not again.any():
            break
        # The parabola through the highest three points says where the mode is, and how wide.
        top = np.clip(weights.argmax(axis=0), 1, points - 2)
        before, peak, after = np.take_along_axis(density, top + np.arange(-1, 2)[:, None], 0)
        bend = np.maximum(2 * peak - before - after, 1.0)
        vertex = log_theta[0] + step * (top + np.clip((after - before) / (2 * bend), -1, 1))
        narrowing = np.clip(1.3 * step_per_sd(points) / np.sqrt(bend), 0.25 / points, 0.7)
        centre = np.where(short, mean, vertex)[again]
        step = (step * np.where(short, 1.5, narrowing))[again]
        active = active[again]
    return result[0], result[1]


def normalised(log_weights: Array) -> Array:
    """Weights that sum to 1 along the first axis. None is 0."""
    weights = np.exp(np.maximum(log_weights - log_weights.max(axis=0), -700))
    return weights / weights.sum(axis=0)


def moments(weights: Array, values: Array) -> tuple[Array, Array]:
    """The mean and the variance along the first axis."""
    mean = (weights * values).sum(axis=0)
    return mean, (weights * (values - mean) ** 2).sum(axis=0)


def log_volume(proportions: Array, information: Array, stirling: bool = True) -> Array:
    """The log of the integral over the log ratios, less that of the peak. `information` is each log p's, as (K, G).

    `stirling` adds the remainders of Stirling's formula, which make it exact for a Dirichlet.
    """
    sizes = np.vstack([information, 1 / (proportions**2 / information).sum(axis=0)])
    terms = HALF_LOG_TWO_PI - np.log(sizes) / 2 + stirling * stirling_remainder(sizes)
    return terms[:-1].sum(axis=0) - terms[-1]


def _evaluate(tallies: Tallies, prior: Prior, likelihood: Likelihood, start: Array, log_theta: Array) -> ThetaGrid:
    """The grid at these points. Small groups take many at once, and large ones start each from the last."""
    points, groups = log_theta.shape
    free = prior.proportions is None
    parts = []
    size = _BATCH_VALUES // sum(band.weights.size for band in likelihood.bands)
    for some in slices(points, size):
        theta = np.exp(log_theta[some]).ravel()
        copies = np.arange(len(theta)) % groups
        batch = likelihood.take(copies)
        p = start.take(copies, 1)
        volume = uncertainty = np.zeros(len(theta))
        if free:
            p, step, information = _near_mode(batch, p, theta)
        if tallies.sums[:, -1].max() <= _MOST_DRAWS:
            peak = batch.value(p, theta)
        else:
            peak = log_likelihood(tallies.take(copies), p.T, theta)
            if free:
                peak += xlogy(prior.pseudocounts[:, copies], p).sum(axis=0)
        if free:
            peak += (information * (step / p) ** 2).sum(axis=0) / 2
            p = moved(p, step)
            volume = log_volume(p, information)
            variance = p**2 / information
            # The variances of p under the constraint Σ p = 1, in sum, are those of a Dirichlet with this 1 / alpha sum.
            own = spread_of(variance) / (variance.sum(axis=0) * spread_of(p) + TINY)
            uncertainty = own / (1 + own)
        start = p[:, -groups:]
        parts.append(np.vstack([peak, volume, uncertainty, p]))
    values = np.hstack(parts).reshape(-1, points, groups)
    peak, volume, uncertainty = values[:3]
    return ThetaGrid(log_theta, peak, peak + volume, values[3:].swapaxes(0, 1), uncertainty)


def spread_of(values: Array, axis: int = 0) -> Array:
    """Σ v_k v_l over k ≠ l. For proportions it is Σ p (1 − p), without cancelling."""
    return (values * sum_of_others(values, axis)).sum(axis=axis)


def _near_mode(likelihood: Likelihood, proportions: Array, theta: Array) -> tuple[Array, Array, Array]:
    """Proportions one small step from their mode, that step, and the information of each log p there."""
    for _ in range(MAX_ITER):
        step, diagonal = likelihood.step_and_information(proportions, theta)
        relative = relative_size(step, proportions)
        gaining = ((diagonal * step**2).sum(axis=0) > _GAIN) & (relative > 1e-12)
        if not (gaining | (relative > 0.05)).any():
            break
        proportions = moved(proportions, step)
    return proportions, step, diagonal * proportions**2
