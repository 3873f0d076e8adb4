"""Derivatives of the log-likelihood, in the proportions p and theta = 1 / A.

Up to a constant, a row adds Σ_k Σ_{j < x_k} log(p_k + j·theta) − Σ_{j < n} log(1 + j·theta), which is smooth
through the multinomial at theta = 0.

Shapes: G separate problems, each of J sets of rows that have their own proportions and share one theta.
Proportions are (K, J, G) and theta is (G,). J is 1 except where groups are compared.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from polya._numerics.quadrature import node_powers, step_weights
from polya._numerics.types import TINY, Array
from polya._tallies.block import ranges
from polya._tallies.tallies import Tallies

_ROUNDING = 3e-15
_CACHE_VALUES = 2**15
_BAND_CELLS = 2**14
_BAND_LIMITS = np.array([4, 16, 40, *(16**power for power in range(2, 14))])
_FEW_CATEGORIES = 64
_DEEP = 256

# On small arrays the method ndarray.sum takes half as long again.
_sum = np.add.reduce


class Band(NamedTuple):
    """Cells that share their nodes."""

    categories: slice | Array
    powers: Array  # (3, nodes): 1, t and t²
    weights: Array  # (categories, J, G, nodes)


class ProfileDerivatives(NamedTuple):
    """The profile log-likelihood of theta near a point, to second order."""

    score: Array  # (G,): its first derivative; 0 where rounding hides the sign
    curvature: Array  # (G,): its second
    step: Array  # (K, J, G): from the point's proportions to the best at this theta
    gain: Array  # (G,): twice the log-likelihood that `step` gains, which bounds the error of `score`
    dp_dtheta: Array  # (K, J, G): the derivative of the best proportions in theta
    inverse_information: Array  # (K, J, G): 1 / information of each proportion alone; 0 where it cannot move


class Likelihood(NamedTuple):
    """Tallies on quadrature nodes, where an evaluation costs nothing per row or per distinct value."""

    bands: list[Band]
    padding: Array  # (K + 1, J, G): 1 for a total and for a category that never occurs, else 0
    movable: Array  # (K, J, G): 1 for a proportion that is estimated and not 0, else 0
    largest: int

    @classmethod
    def of(cls, tallies: Tallies, sets: int = 1, free: bool = True) -> "Likelihood":
        """Each run of `sets` groups of the tallies is one problem. `free` is False for fixed proportions."""
        present = np.sign(by_set(tallies.sums, sets))
        present[-1] = 0
        largest = int(np.maximum.reduce(tallies.value, initial=1))
        return cls(list(_bands(tallies, sets, largest)), 1 - present, present[:-1] * free, largest)

    def take(self, problems: Array) -> "Likelihood":
        bands = [Band(band.categories, band.powers, band.weights.take(problems, 2)) for band in self.bands]
        return Likelihood(bands, self.padding.take(problems, 2), self.movable.take(problems, 2), self.largest)

    def sums(self, proportions: Array, theta: Array, cubed: bool = False) -> tuple[Array, Array]:
        """Each cell's p (1 for a total), and Σ tⁱ / (p + t·theta)² for i = 0, 1, 2 as (3, K + 1, J, G)."""
        p = self.padding.copy()
        p[:-1] += proportions
        square = np.empty((3, *p.shape))
        square[1:] = theta
        square[0] = p
        square[1] *= p + p
        square[::2] *= square[::2]
        if len(self.bands) == 1:
            return p, _band_sums(self.bands[0], square, cubed)
        sums = np.empty_like(square)
        for band in self.bands:
            sums[:, band.categories] = _band_sums(band, square[:, band.categories], cubed)
        return p, sums

    def step(self, proportions: Array, theta: Array) -> Array:
        """`ProfileDerivatives.step` alone."""
        p, sums = self.sums(proportions, theta)
        return _step((p * sums[0] + theta * sums[1])[:-1], self._inverse_information(sums[0, :-1]))

    def slope(self, proportions: Array, theta: Array) -> ProfileDerivatives:
        p, sums = self.sums(proportions, theta)
        # Σ 1 / (p + t·theta) and Σ t / (p + t·theta)
        once = p * sums[:2] + theta * sums[1:]
        gradient, rising, bend = once[0], once[1], sums[2]
        if self.largest > _DEEP or theta[theta.argmax()] > 4:
            # Where counts far exceed A those sums cancel between cells. Their complements to the counts do not.
            far = theta * _sum(rising[-1]) > _sum(gradient[-1])
            concentration = 1 / np.where(far, theta, 1)
            rising = np.where(far, -concentration * p * gradient, rising)
            bend = np.where(far, -(concentration**2) * p * (gradient + theta * sums[1]), bend)

        flat, linear = sums[0, :-1], sums[1, :-1]
        inverse_information = self._inverse_information(flat)
        step = _step(gradient[:-1], inverse_information)
        pull = _sum(inverse_information * linear) / _sum(inverse_information, initial=TINY) - linear
        dp_dtheta = inverse_information * pull
        terms = np.array([rising[:-1] + pull * step, pull * dp_dtheta - bend[:-1], flat * step * step])
        net, size = _sum(terms, axis=(1, 2)), _sum(rising[-1])
        score = net[0] - size
        score *= np.abs(score) > _ROUNDING * np.abs(size)
        return ProfileDerivatives(score, net[1] + _sum(bend[-1]), step, net[2], dp_dtheta, inverse_information)

    def _inverse_information(self, flat: Array) -> Array:
        return self.movable / (flat + TINY)


def by_set(values: Array, sets: int = 1) -> Array:
    """(G · J, K) to (K, J, G)."""
    return np.ascontiguousarray(values.reshape(-1, sets, values.shape[1]).T)


def by_group(values: Array) -> Array:
    """(K, J, G) to (G · J, K)."""
    return values.T.reshape(-1, len(values))


def _step(gradient: Array, inverse_information: Array) -> Array:
    """Newton's step on 1 / gradient, which is linear in p both at theta = 0 and at theta = inf."""
    reach = gradient * inverse_information
    stride = reach * gradient
    return stride * (_sum(reach) / _sum(stride, initial=TINY)) - reach


def _band_sums(band: Band, square: Array, cubed: bool) -> Array:
    """`square` holds the coefficients of (p + t·theta)² in t, so that both ends are matrix products."""
    nodes = band.powers.shape[1]
    weights, coefficients = band.weights.reshape(-1, nodes), square.reshape(3, -1).T
    size, sums = _CACHE_VALUES // nodes, []
    for start in range(0, len(weights), size):
        terms = coefficients[start : start + size].dot(band.powers)
        if cubed:
            terms *= np.sqrt(terms)
        sums.append(band.powers.dot(np.divide(weights[start : start + size], terms, terms).T))
    return (sums[0] if len(sums) == 1 else np.hstack(sums)).reshape(square.shape)


def _bands(tallies: Tallies, sets: int, largest: int) -> Iterator[Band]:
    """With many categories most are rare, and those need few nodes."""
    width, problems = tallies.n_categories + 1, tallies.n_groups // sets
    if width <= _FEW_CATEGORIES:
        place = np.arange(width * tallies.n_groups).reshape(width, sets, problems).T.ravel()
        yield _band(slice(None), place[tallies.cell], tallies.value, tallies.weight, (width, sets, problems), largest)
        return
    reach = tallies.largest.max(axis=0)
    rank = np.searchsorted(_BAND_LIMITS, reach)
    first_cells = np.arange(tallies.n_groups).reshape(problems, sets).T.ravel() * width
    for level in np.unique(rank):
        members = np.flatnonzero(rank == level)
        for categories in np.array_split(
            members, min(-(-len(members) * tallies.n_groups // _BAND_CELLS), len(members))
        ):
            cells = (categories[:, None] + first_cells).ravel()
            entry, sizes = ranges(tallies.bounds[cells], tallies.bounds[cells + 1])
            place = np.repeat(np.arange(len(cells)), sizes)
            shape, top = (len(categories), sets, problems), max(int(reach[categories].max()), 1)
            yield _band(categories, place, tallies.value[entry], tallies.weight[entry], shape, top)


def _band(
    categories: slice | Array,
    place: Array,
    value: Array,
    weight: Array,
    shape: tuple[int, int, int],
    largest: int,
) -> Band:
    weights = step_weights(place, value, weight, shape[0] * shape[1] * shape[2], largest)
    return Band(categories, node_powers(largest), weights.reshape(*shape, -1))
