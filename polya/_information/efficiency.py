"""Estimators measured against the Cramér-Rao bound, by simulation."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from polya._distributions import checks
from polya._distributions.dirichlet_multinomial import ByCategory
from polya._errors import warn_unconverged
from polya._estimation.estimators import METHODS, Estimates, Estimator, estimate
from polya._estimation.scales import alpha_of, concentration_of, rho_of
from polya._extras import progress_bar
from polya._information.cramer_rao import Truth, row_totals, variances
from polya._information.simulation import simulate
from polya._numerics.types import Array

_MOST_ROWS = 10**9


def efficiency_study(
    alpha: ByCategory | None = None,
    n: Any = None,
    nobs: Any = None,
    *,
    replicates: int = 1000,
    methods: Sequence[str] = ("newton", "moments"),
    rng: Any = None,
    proportions: ByCategory | None = None,
    rho: float | None = None,
    progress: bool = False,
) -> pd.DataFrame:
    """Bias and mean squared error of each method beside the bound, for each `n` and `nobs` of two grids.

    An entry of `n` may itself be a list of unequal totals, which `nobs` repeats. All methods see the same tables.
    `mse` covers every replicate that has an estimate, so for alpha it can be infinite; `mse_interior` leaves out
    those at a boundary, and `efficiency` is `crlb` / `mse`.
    """
    truth, rng = Truth.of(alpha, proportions, rho), np.random.default_rng(rng)
    methods = [methods] if isinstance(methods, str) else list(dict.fromkeys(methods))
    if not methods or not set(methods) <= set(METHODS):
        raise ValueError(f"methods must be some of {', '.join(map(repr, METHODS))}; got {methods}.")
    if checks.one_whole("replicates", replicates) < 2:
        raise ValueError(f"replicates must be 2 or more; got {replicates}.")
    designs = [row_totals(entry) for entry in (n if np.iterable(n) else [n])]
    if nobs is None:
        raise TypeError("nobs is needed: the rows in each simulated table, or a list of such numbers.")
    sizes = np.ravel(checks.whole("nobs", nobs))
    if not (designs and len(sizes) and sizes.all()):
        raise ValueError("n and nobs must each be a whole number above 0, or a list of them.")

    if float(sizes.max()) * max(map(len, designs)) > _MOST_ROWS:
        raise ValueError(f"A simulated table is limited to {_MOST_ROWS:,} rows.")

    frames = []
    with progress_bar(progress, len(designs) * len(sizes) * replicates, "tables") as advance:
        for design, size in product(designs, sizes.tolist()):
            totals, rows = np.unique(design, return_counts=True)
            errors = {method: _Errors(truth) for method in methods}
            for tables in simulate(rng, *truth[:2], totals, rows * size, int(replicates), "moments" in methods):
                for method in methods:
                    errors[method].add(estimate(tables, Estimator(method)))
                advance(tables.n_groups)
            bound = np.concatenate(list(variances(truth.information(design, size).inverse()).values()))
            name = design.item() if len(design) == 1 else tuple(design.tolist())
            frames += [errors[method].frame(name, size, method, bound) for method in methods]
    return pd.concat(frames, ignore_index=True)


class _Errors:
    """Running sums for alpha, the proportions, the concentration and rho, side by side."""

    def __init__(self, truth: Truth) -> None:
        self.truth = truth
        self.values = _parameters(truth.proportions[None], np.array([truth.theta]))[0]
        self.powers = np.zeros((4, len(self.values)))  # Σ error**i for i = 0, 1, 2, 4
        self.interior_squares = np.zeros(len(self.values))
        self.replicates = self.interior = self.unidentified = 0

    def add(self, estimates: Estimates) -> None:
        if not estimates.converged.all():
            warn_unconverged(f"{np.count_nonzero(~estimates.converged)} replicates ran out of iterations.")
        theta = estimates.theta
        with np.errstate(invalid="ignore"):
            error = _parameters(estimates.proportions, theta) - self.values
        known, inside = ~np.isnan(error), (theta > 0) & (theta < np.inf)
        error[~known] = 0
        square = error * error
        self.powers += [
            known.sum(axis=0),
            error.sum(axis=0),
            square.sum(axis=0),
            (square * square).sum(axis=0),
        ]
        self.interior_squares += square[inside].sum(axis=0)
        self.replicates += len(theta)
        self.interior += int(inside.sum())
        self.unidentified += int(np.isnan(theta).sum())

    def frame(self, n: Any, nobs: int, method: str, bound: Array) -> pd.DataFrame:
        categories, count = list(self.truth.categories), self.powers[0]
        with np.errstate(all="ignore"):
            bias, mse, fourth = self.powers[1:] / count
            mse_error = np.where(np.isinf(mse), np.inf, np.sqrt(np.maximum(fourth - mse**2, 0) / (count - 1)))
            frame = pd.DataFrame(
                {
                    "n": [n] * len(bound),
                    "nobs": nobs,
                    "method": method,
                    "parameter": np.repeat(
                        ["alpha", "proportion", "concentration", "rho"], [len(categories)] * 2 + [1, 1]
                    ),
                    "category": pd.Series([*categories, *categories, None, None], dtype=object),
                    "truth": self.values,
                    "bias": bias,
                    "mse": mse,
                    "mse_std_error": mse_error,
                    "mse_interior": self.interior_squares / self.interior,
                    "crlb": bound,
                    "efficiency": bound / mse,
                    "boundary_share": (self.replicates - self.interior - self.unidentified) / self.replicates,
                    "unidentified_share": self.unidentified / self.replicates,
                }
            )
        # At rho = 0 there is no true alpha to estimate.
        return frame[np.isfinite(self.values)]


def _parameters(proportions: Array, theta: Array) -> Array:
    return np.column_stack([alpha_of(proportions, theta), proportions, concentration_of(theta), rho_of(theta)])
