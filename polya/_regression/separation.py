"""Separation: the limits of a regression's predictors when its likelihood has a supremum and no maximum.

For logistic regression see Albert and Anderson (1984), "On the existence of maximum likelihood estimates in logistic
regression models", Biometrika 71, 1–10. The rule here is our own: see "Regression" in docs/mathematics.md.

Some of the fitted rows' predictors must go to infinity, along directions in which the likelihood is flat. By
Farkas's lemma, another linear function must do so too exactly if it is a positive combination of those.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from polya._numerics.types import Array
from polya._regression.likelihood import RegressionModel, predictions

# A function is unbounded if this much of its length lies in the flat directions.
_LOADING = 1e-4
# A unit vector this near to the cone of positive combinations is in it. The flat directions are only approximate.
_INSIDE_CONE = 1e-3


class Separation(NamedTuple):
    """All in the orthonormal bases of the designs, with F flat directions."""

    mean: Array  # (K − 1, P)
    concentration: Array  # (Q,)
    mean_flat: Array  # (K, P, F), with zeros for the reference
    concentration_flat: Array  # (Q, F)
    rising: Array  # (functions, F): unit vectors of those that the data drive to +inf

    @classmethod
    def of(cls, model: RegressionModel, parameters: Array, flat: Array) -> "Separation":
        mean, concentration = model.split(parameters)
        mean_flat = np.pad(flat[: mean.size].reshape(*mean.shape, flat.shape[1]), ((0, 1), (0, 0), (0, 0)))
        separation = cls(mean, concentration, mean_flat, flat[mean.size :], np.zeros((0, flat.shape[1])))
        if not flat.size:
            return separation
        p, concentrations = predictions(*model.predictors(parameters))
        lengths = _lengths(model.mean.T)
        rising = [_distinct_units(lead, lengths)[0] for _, lead in separation._leads(model.mean.T, p.argmax(axis=0))]
        # A row of one draw, or of one possible category, has no say in its concentration.
        rows = (model.totals > 1) & (p.max(axis=0) < 1 - 1e-7)
        z = model.concentration.T[rows] * np.where(concentrations[rows] > 1, 1, -1)[:, None]
        rising.append(_distinct_units(z @ separation.concentration_flat, _lengths(z))[0])
        units = np.concatenate(rising)
        return separation._replace(rising=_distinct_units(units, np.ones(len(units)))[0])

    def limit(self, along_flat: Array, lengths: Array) -> Array:
        """For each (functions, F): 0 if it is bounded, inf or −inf if it must diverge, and NaN if it may do either."""
        units, which = _distinct_units(along_flat, lengths)
        ends = [np.inf if self._is_rising(unit) else -np.inf if self._is_rising(-unit) else np.nan for unit in units]
        return np.array([*ends, 0.0])[which]

    def proportions(self, x: Array) -> Array:
        """(K, rows) for (rows, P) covariates. A row is NaN where the fitted data do not determine its limit."""
        p = predictions(self.mean @ x.T, np.zeros(1))[0]
        for k, lead in self._leads(x, p.argmax(axis=0)):
            limit = self.limit(lead, _lengths(x))
            p[k] = np.where(limit == 0, p[k], np.where(limit == np.inf, 0, np.nan))
        return p / p.sum(axis=0)

    def theta(self, z: Array) -> Array:
        """(rows,) for (rows, Q) covariates."""
        with np.errstate(over="ignore"):
            return np.exp(-(z @ self.concentration + self.limit(z @ self.concentration_flat, _lengths(z))))

    def _leads(self, x: Array, largest: Array) -> Iterator[tuple[int, Array]]:
        """For each category, (rows, F): the log ratio of each row's largest proportion to that category's."""
        if not self.mean_flat.size:
            return
        top = np.zeros((len(x), self.mean_flat.shape[2]))
        for k in np.unique(largest):
            top[largest == k] = x[largest == k] @ self.mean_flat[k]
        for k, flat in enumerate(self.mean_flat):
            yield k, top - x @ flat

    def _is_rising(self, unit: Array) -> bool:
        from scipy.optimize import nnls

        closeness = self.rising @ unit
        if closeness.max(initial=0) < _INSIDE_CONE or closeness.max() > 1 - _INSIDE_CONE**2 / 2:
            return bool(closeness.max(initial=0) >= _INSIDE_CONE)
        return bool(nnls(self.rising.T, unit, maxiter=50 * sum(self.rising.shape))[1] < _INSIDE_CONE)


def _lengths(vectors: Array) -> Array:
    return np.sqrt(np.einsum("ij,ij->i", vectors, vectors))


def _distinct_units(vectors: Array, lengths: Array) -> tuple[Array, Array]:
    """The distinct directions of the vectors that are not negligible, and each vector's among them, or −1."""
    sizes = _lengths(vectors)
    loaded = np.flatnonzero(sizes > _LOADING * lengths)
    which, units = np.full(len(vectors), -1), vectors[loaded] / sizes[loaded, None]
    if len(loaded):
        units, inverse = np.unique(units.round(6) + 0.0, axis=0, return_inverse=True)
        which[loaded], units = inverse.ravel(), units / _lengths(units)[:, None]
    return units, which
