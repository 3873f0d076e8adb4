"""Derivatives of the log-likelihood, in the proportions p and theta = 1 / A.

Up to a constant, a row adds Σ_k Σ_{j < x_k} log(p_k + j·theta) − Σ_{j < n} log(1 + j·theta), which is smooth
through the multinomial at theta = 0.

Shapes: G groups of rows are fitted separately and at once. Proportions are (K, G) and theta is (G,). A *cell* is
one category of a group, or its row totals. The sums over j are taken on quadrature nodes t, which is our own
method: see "The likelihood on nodes" in docs/mathematics/fitting.md.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from polya._blocks import slices
from polya._numerics.products import thin_product
from polya._numerics.quadrature import node_powers, step_weights
from polya._numerics.types import TINY, Array
from polya._tallies.block import ranges
from polya._tallies.tallies import Tallies

# A score below this fraction of its largest term is rounding error, and counts as 0.
_ROUNDING = 3e-15
# The next four affect only speed.
_CACHE_VALUES = 2**16
_BAND_CELLS = 2**14
_BAND_LIMITS = np.array([4, 16, 40, *(16**power for power in range(2, 14))])
_FEW_CATEGORIES = 64
# Up to this count and this theta, the plain sums of the score lose few digits.
_DEEP = 256
_LARGE_THETA = 4

# On small arrays the method ndarray.sum takes half as long again.
_sum = np.add.reduce


class Band(NamedTuple):
    """Cells that share their nodes."""

    categories: slice | Array
    powers: Array  # (3, nodes): 1, t and t²
    weights: Array  # (categories, G, nodes)


class ProfileDerivatives(NamedTuple):
    """The profile log-likelihood of theta near a point, to second order."""

    score: Array  # (G,): its first derivative; 0 where rounding hides the sign
    curvature: Array  # (G,): its second
    step: Array  # (K, G): from the point's proportions to the best at this theta
    gain: Array  # (G,): twice the log-likelihood that `step` gains, which bounds the error of `score`
    dp_dtheta: Array  # (K, G): the derivative of the best proportions in theta
    inverse_information: Array  # (K, G): 1 / information of each proportion alone; 0 where it cannot move


class Likelihood(NamedTuple):
    """Tallies on quadrature nodes, where an evaluation costs nothing per row or per distinct value."""

    bands: list[Band]
    padding: Array  # (K + 1, G): 1 for a total and for a category that never occurs, else 0
    movable: Array  # (K, G): 1 for a proportion that is estimated and not 0, else 0
    largest: int

    @classmethod
    def of(cls, tallies: Tallies, free: bool = True) -> "Likelihood":
        """`free` is False for fixed proportions."""
        present = np.sign(categories_first(tallies.sums))
        present[-1] = 0
        largest = int(np.maximum.reduce(tallies.value, initial=1))
        return cls(list(_bands(tallies, largest)), 1 - present, present[:-1] * free, largest)

    def take(self, groups: Array) -> "Likelihood":
        bands = [Band(band.categories, band.powers, band.weights.take(groups, 1)) for band in self.bands]
        return Likelihood(bands, self.padding.take(groups, 1), self.movable.take(groups, 1), self.largest)

    def with_pseudocounts(self, pseudocounts: Array) -> "Likelihood":
        """The likelihood times Π p^a, for (K, G) pseudocounts a, as if so many rows held a single count."""
        added = np.vstack([pseudocounts, _sum(pseudocounts)])
        bands = []
        for band in self.bands:
            bands.append(band._replace(weights=band.weights.copy()))
            bands[-1].weights[..., 0] += added[band.categories]
        padding = np.zeros(added.shape)
        padding[-1] = 1
        return Likelihood(bands, padding, 1 - padding[:-1], self.largest)

    def value(self, proportions: Array, theta: Array) -> Array:
        """The log-likelihood less a constant, with a rounding error of about 1e-15 for each draw."""
        lines = np.empty((*self.padding.shape, 2))
        cells = np.empty(self.padding.shape)
        lines[..., 0] = self.padding
        lines[..., 1] = theta
        lines[:-1, :, 0] += proportions
        for band in self.bands:
            terms = thin_product(lines[band.categories].reshape(-1, 2), band.powers[:2]).reshape(band.weights.shape)
            cells[band.categories] = np.einsum("kgt,kgt->kg", np.log(terms, out=terms), band.weights)
        return _sum(cells[:-1]) - cells[-1]

    def sums(self, proportions: Array, theta: Array, cubed: bool = False) -> tuple[Array, Array]:
        """Each cell's p (1 for a total), and Σ tⁱ / (p + t·theta)² for i = 0, 1, 2 as (3, K + 1, G)."""
        p = self.padding.copy()
        p[:-1] += proportions
        square = np.empty((3, *p.shape))
        square[0] = p * p
        square[1] = p * (theta + theta)
        square[2] = theta * theta
        sums = np.empty(square.shape)
        for band in self.bands:
            sums[:, band.categories] = _band_sums(band, square[:, band.categories], cubed)
        return p, sums

    def draws(self, proportions: Array, theta: Array) -> tuple[Array, Array]:
        """Each cell's Σ p / (p + t·theta), and the sum of its squares, as (K + 1, G).

        They are the score in log alpha and its information, and what the counts are worth in independent draws.
        """
        p, (diagonal, cross, _) = self.sums(proportions, theta)
        return p * (p * diagonal + theta * cross), p * p * diagonal

    def step_and_information(self, proportions: Array, theta: Array) -> tuple[Array, Array]:
        """`ProfileDerivatives.step`, and minus the Hessian's diagonal in p."""
        p, sums = self.sums(proportions, theta)
        return _step((p * sums[0] + theta * sums[1])[:-1], self.movable / (sums[0, :-1] + TINY)), sums[0, :-1]

    def derivatives(self, proportions: Array, theta: Array) -> ProfileDerivatives:
        p, sums = self.sums(proportions, theta)
        # Σ 1 / (p + t·theta) and Σ t / (p + t·theta)
        once = p * sums[:2] + theta * sums[1:]
        gradient = once[0]
        theta_score = once[1]
        theta_information = sums[2]
        if self.largest > _DEEP or theta[theta.argmax()] > _LARGE_THETA:
            # Where counts far exceed A those sums cancel between cells. Their complements to the counts do not.
            far = theta * theta_score[-1] > gradient[-1]
            concentration = 1 / np.where(far, theta, 1)
            theta_score = np.where(far, -concentration * p * gradient, theta_score)
            theta_information = np.where(far, -(concentration**2) * p * (gradient + theta * sums[1]), theta_information)

        # Minus the Hessian's diagonal in p, and its entries for p with theta.
        diagonal = sums[0, :-1]
        cross = sums[1, :-1]
        inverse_information = self.movable / (diagonal + TINY)
        step = _step(gradient[:-1], inverse_information)
        pull = _sum(inverse_information * cross) / _sum(inverse_information, initial=TINY) - cross
        dp_dtheta = inverse_information * pull
        terms = np.array(
            [theta_score[:-1] + pull * step, pull * dp_dtheta - theta_information[:-1], diagonal * step * step]
        )
        net = _sum(terms, axis=1)
        size = theta_score[-1]
        score = net[0] - size
        score *= np.abs(score) > _ROUNDING * np.abs(size)
        return ProfileDerivatives(
            score=score,
            curvature=net[1] + theta_information[-1],
            step=step,
            gain=net[2],
            dp_dtheta=dp_dtheta,
            inverse_information=inverse_information,
        )


def categories_first(values: Array) -> Array:
    """(G, K) to (K, G), laid out so that sums over categories are quick. `.T` goes back."""
    return np.ascontiguousarray(values.T)


def _step(gradient: Array, inverse_information: Array) -> Array:
    """Newton's step on 1 / gradient, which is linear in p both at theta = 0 and at theta = inf."""
    reach = gradient * inverse_information
    stride = reach * gradient
    return stride * (_sum(reach) / _sum(stride, initial=TINY)) - reach


def _band_sums(band: Band, square: Array, cubed: bool) -> Array:
    """`square` holds the coefficients of (p + t·theta)² in t, so that both ends are matrix products."""
    nodes = band.powers.shape[1]
    weights = band.weights.reshape(-1, nodes)
    coefficients = square.reshape(3, -1).T
    sums = np.empty((3, len(weights)))
    for part in slices(len(weights), _CACHE_VALUES // nodes):
        terms = coefficients[part].dot(band.powers)
        if cubed:
            terms *= np.sqrt(terms)
        sums[:, part] = band.powers.dot(np.divide(weights[part], terms, terms).T)
    return sums.reshape(square.shape)


def _bands(tallies: Tallies, largest: int) -> Iterator[Band]:
    """The cells, in bands by their largest count. Of many categories most are rare, and those need few nodes."""
    width = tallies.n_categories + 1
    groups = tallies.n_groups

    def band(categories: slice | Array, count: int, place: Array, entry: slice | Array, top: int) -> Band:
        weights = step_weights(place, tallies.value[entry], tallies.weight[entry], count * groups, top)
        return Band(categories, node_powers(top), weights.reshape(count, groups, -1))

    if width <= _FEW_CATEGORIES:
        place = np.arange(width * groups).reshape(width, groups).T.ravel()
        yield band(slice(None), width, place[tallies.cell], slice(None), largest)
        return
    reach = tallies.largest.max(axis=0)
    rank = np.searchsorted(_BAND_LIMITS, reach)
    for level in np.unique(rank):
        members = np.flatnonzero(rank == level)
        for categories in np.array_split(members, min(-(-len(members) * groups // _BAND_CELLS), len(members))):
            cells = (categories[:, None] + np.arange(groups) * width).ravel()
            entry, sizes = ranges(tallies.bounds[cells], tallies.bounds[cells + 1])
            place = np.repeat(np.arange(len(cells)), sizes)
            yield band(categories, len(categories), place, entry, max(int(reach[categories].max()), 1))
