"""Separation: the limits of a regression's predictors when its likelihood has a supremum and no maximum.

For logistic regression see Albert and Anderson (1984), "On the existence of maximum likelihood estimates in logistic
regression models", Biometrika 71, 1–10. The rule here is our own: see docs/mathematics/regression.md.

Some of the fitted rows' predictors must go to infinity, along directions in which the likelihood is flat. By
Farkas's lemma, another linear function must do so too exactly if it is a positive combination of those.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from polya._numerics.least_squares import dot
from polya._numerics.types import Array
from polya._regression.fitting.design import Columns
from polya._regression.fitting.information import Layout, row_slices
from polya._regression.fitting.likelihood import RegressionModel, predictions
from polya._regression.fitting.newton import Flat

# A function is unbounded if this much of its length lies in the flat directions.
_LOADING = 1e-4
# A unit vector this near to the cone of positive combinations is in it. The flat directions are only approximate.
_INSIDE_CONE = 1e-3
_ROUNDING = 1e-9


class Separation(NamedTuple):
    """A linear function is held as 1 + b + F numbers: its block or −1, and its loadings on `flat.own` and `shared`."""

    layout: Layout
    flat: Flat
    rising: Array  # those that the data drive to +inf, with unit loadings, in order of block

    @classmethod
    def of(cls, model: RegressionModel, parameters: Array, flat: Flat) -> "Separation":
        separation = cls(model.layout, flat, np.zeros((0, 1 + flat.own.shape[1] + len(flat.shared))))
        if not separation.exists:
            return separation
        p, concentrations = predictions(*model.predictors(parameters))
        rising = [_distinct(leads)[0] for _, leads, _ in separation._leads(model.mean, p.argmax(axis=0))]
        # A row of one draw, or of one possible category, has no say in its concentration.
        rows = (model.totals > 1) & (p.max(axis=0) < 1 - 1e-7)
        z = model.concentration[:, rows] * np.where(concentrations[rows] > 1, 1, -1)
        return separation._replace(rising=_distinct(np.vstack([*rising, separation._spread(z)]))[0])

    @property
    def exists(self) -> bool:
        return bool(len(self.flat.shared) or self.flat.own.any())

    def of_leads(self, x: Columns, first: Array) -> Array:
        """(K, rows): the limit of the log ratio of each row's category `first` to each category.

        It is 0 if that is bounded, inf or −inf if it must diverge, and NaN if it may do either.
        """
        limits = np.zeros((self.layout.free + 1, len(first)))
        for rows, leads, ahead in self._leads(x, first) if self.exists else ():
            with np.errstate(invalid="ignore"):
                limits[:, rows] = self._limits(leads).reshape(len(limits), -1) + self._limits(ahead)
        limits[first, np.arange(len(first))] = 0
        return limits

    def of_spread(self, z: Array) -> Array:
        """The same for log A, of (Q, rows) covariates."""
        return self._limits(self._spread(z)) if self.exists else np.zeros(z.shape[1])

    def _spread(self, z: Array) -> Array:
        shared = (self.layout.split(self.flat.shared)[1] @ z).T
        return _functions(
            np.zeros(1), np.zeros((len(shared), self.flat.own.shape[1])), shared, np.hypot.reduce(z, initial=0)
        )

    def _leads(self, x: Columns, first: Array) -> Iterator[tuple[slice, Array, Array]]:
        """For some rows at a time: the K × rows leads, and for each row a part of them that lies in a second block."""
        mean, own, free = self.layout.split(self.flat.shared)[0], self.flat.own, self.layout.free
        for rows in row_slices(len(first), (free + 1) * (self.rising.shape[1] + 1)):
            part, top = x.rows(rows), first[rows]
            each, lengths = np.arange(len(top)), np.hypot.reduce(part.dense, initial=0)
            shared = np.pad(np.moveaxis(part.times(mean), 0, 2), ((0, 1), (0, 0), (0, 0)))
            block, local = np.arange(free + 1)[:, None], np.zeros((free + 1, len(top), own.shape[1]))
            if part.codes is not None:
                block, has_level = part.codes % part.n_levels, part.codes < part.n_levels
                local[:-1], lengths = (own[block] * has_level[:, None, None]).swapaxes(0, 1), lengths + has_level
                local = local - local[top, each]
            elif len(own):
                local[:-1] = part.dense.T @ own
            ahead = _functions(top, local[top, each], np.zeros(shared.shape[1:]), lengths)
            yield rows, _functions(block, -local, shared[top, each] - shared, lengths), ahead

    def _limits(self, functions: Array) -> Array:
        units, which = _distinct(functions)
        blocks, loadings = self.rising[:, 0], self.rising[:, 1:]
        common, known, limits = loadings[blocks < 0], {}, np.zeros(len(units) + 1)
        starts = np.searchsorted(blocks, units[:, 0].clip(0))
        for k, (start, stop) in enumerate(zip(starts, np.searchsorted(blocks, units[:, 0], "right"), strict=True)):
            unit, own = units[k, 1:], loadings[start:stop]
            if (key := (unit.tobytes(), own.tobytes())) not in known:
                cone = np.vstack([common, own])
                known[key] = np.inf if _is_inside(unit, cone) else -np.inf if _is_inside(-unit, cone) else np.nan
            limits[k] = known[key]
        return limits[which]


def _functions(block: Array, own: Array, shared: Array, lengths: Array) -> Array:
    """(functions, 1 + b + F), with loadings relative to the functions' `lengths`, and 0 where they are negligible."""
    own, shared = (part * (dot(part, part) > (_LOADING * lengths) ** 2)[..., None] for part in (own, shared))
    functions = np.concatenate([np.where(own.any(axis=-1), block, -1.0)[..., None], own, shared], axis=-1)
    return functions.reshape(-1, functions.shape[-1])


def _distinct(functions: Array) -> tuple[Array, Array]:
    """The distinct directions of the functions that are not bounded, and each function's among them, or −1."""
    loaded = np.flatnonzero(functions[:, 1:].any(axis=1))
    units = functions[loaded]
    units[:, 1:] = (units[:, 1:] / np.hypot.reduce(units[:, 1:], axis=1, initial=0)[:, None]).round(6) + 0.0
    units, inverse = np.unique(units, axis=0, return_inverse=True)
    which = np.full(len(functions), -1)
    which[loaded] = inverse.ravel()
    return units, which


def _is_inside(unit: Array, cone: Array) -> bool:
    """Whether it is a positive combination of the rows. They are many, so they enter the fit one at a time.

    That is the method of Lawson and Hanson (1974). SciPy's `nnls` from 1.12 to 1.14 cycles on such dependent vectors.
    """
    from scipy.optimize import lsq_linear

    used, residual = np.zeros(len(cone), bool), unit
    while np.linalg.norm(residual) > _INSIDE_CONE:
        closeness = cone @ residual * ~used
        if closeness.max(initial=0) < _ROUNDING:
            return False
        used[closeness.argmax()] = True
        residual = -lsq_linear(cone[used].T, unit, (0, np.inf), "bvls").fun
    return True
