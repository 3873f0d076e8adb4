"""Estimators measured against the Cramér-Rao bound, by simulation."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from polya._aliases import ByCategory, Seed, with_shared_help
from polya._blocks import each, threads
from polya._distributions import checks
from polya._errors import warn_unconverged
from polya._estimation.estimators import METHODS, Estimates, Estimator, estimate
from polya._estimation.scales import is_interior
from polya._extras import progress_bar
from polya._information.cramer_rao import Truth, row_totals
from polya._information.intervals import parameter_values, tidy_estimates
from polya._information.simulation import simulate
from polya._numerics.types import Array
from polya._report import listed
from polya._tallies.tallies import Tallies

_MOST_ROWS = 10**9


@with_shared_help
def efficiency_study(
    alpha: ByCategory | None = None,
    n: ArrayLike | Sequence[ArrayLike] | None = None,
    nobs: ArrayLike | None = None,
    *,
    replicates: int = 1000,
    methods: Sequence[str] = ("newton", "moments"),
    rng: Seed = None,
    proportions: ByCategory | None = None,
    rho: float | None = None,
    progress: bool = False,
    workers: int | None = None,
) -> pd.DataFrame:
    """Simulate tables, and set the bias and mean squared error of each method beside the Cramér-Rao bound.

    Parameters
    ----------
    alpha : array_like, Series or dict, optional
        The true Dirichlet parameters, one for each of K categories.
    n : int or list
        The row totals to try. An entry may itself be a list of unequal totals, which `nobs` repeats.
    nobs : int or list of int
        The numbers of rows to try with each `n`.
    replicates : int, default 1000
        The tables simulated for each `n` and `nobs`. All methods see the same tables.
    methods : sequence of str, default ("newton", "moments")
        The estimators, by the names that `fit` takes as `method`.
    rng : int or Generator, optional
        The seed, for `numpy.random.default_rng`.
    proportions : array_like, Series or dict, optional
        The true mean proportions. Give them with `rho`, in place of `alpha`.
    rho : float, optional
        The true correlation of two draws in one row, from 0 to below 1.
    progress : bool, default False
        Whether to show a progress bar.
    {workers}

    Returns
    -------
    DataFrame
        A row for each `n`, `nobs`, method and parameter. `mse` covers every replicate that has an estimate, so for
        alpha it can be infinite. `mse_interior` leaves out those at a boundary, and `efficiency` is `crlb` / `mse`.

    References
    ----------
    Rao, C. R. (1945). Information and the accuracy attainable in the estimation of statistical parameters. Bulletin of
    the Calcutta Mathematical Society 37, 81-91.

    Cramér, H. (1946). Mathematical Methods of Statistics. Princeton University Press.

    Examples
    --------
    >>> import polya
    >>> study = polya.efficiency_study([2, 6], n=10, nobs=200, replicates=200, rng=0)
    >>> rho = study[study["parameter"] == "rho"]
    >>> rho["method"].tolist()
    ['newton', 'moments']
    >>> rho["efficiency"].between(0.7, 1.3).tolist()
    [True, True]
    """
    truth = Truth.of(alpha, proportions, rho)
    rng = np.random.default_rng(rng)
    methods = [methods] if isinstance(methods, str) else list(dict.fromkeys(methods))
    if not methods or not set(methods) <= set(METHODS):
        raise ValueError(f"methods must be some of {listed(METHODS)}; got {methods}.")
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

    named = tidy_estimates(truth.categories, truth.proportions[None], np.array([truth.theta]))
    values = named.pop("estimate").to_numpy()
    frames = []

    def by_each_method(tables: Tallies) -> list[Estimates]:
        return [estimate(tables, Estimator(method)) for method in methods]

    with threads(workers), progress_bar(progress, len(designs) * len(sizes) * replicates, "tables") as advance:
        for design, size in product(designs, sizes.tolist()):
            totals, rows = np.unique(design, return_counts=True)
            sums: Any = 0
            batches = simulate(rng, *truth[:2], totals, rows * size, int(replicates), "moments" in methods)
            for found in each(by_each_method, batches):
                sums += np.array([_sums(estimates, values) for estimates in found])
                advance(len(found[0].theta))
            bound = np.column_stack(truth.least_errors(design, size))[0] ** 2
            name = design.item() if len(design) == 1 else tuple(design.tolist())
            for method, own in zip(methods, sums, strict=True):
                labels = {"n": [name] * len(bound), "nobs": size, "method": method, **named, "truth": values}
                # At rho = 0 there is no true alpha to estimate.
                frames.append(pd.DataFrame(labels | _measures(own, replicates, bound))[np.isfinite(values)])
    return pd.concat(frames, ignore_index=True)


def _sums(estimates: Estimates, truth: Array) -> list[Array]:
    """What `_measures` needs of a batch of replicates, for each parameter of `tidy()`."""
    if not estimates.converged.all():
        warn_unconverged(f"{np.count_nonzero(~estimates.converged)} replicates ran out of iterations.")
    with np.errstate(invalid="ignore"):
        error = parameter_values(estimates.proportions, estimates.theta) - truth
    theta = np.broadcast_to(estimates.theta[:, None], error.shape)
    inside = is_interior(theta)
    square = error**2
    terms = [~np.isnan(error), error, square, square**2, np.where(inside, square, 0), inside, np.isnan(theta)]
    return [np.nansum(term, axis=0) for term in terms]


def _measures(sums: Array, replicates: int, bound: Array) -> dict[str, Array]:
    count, errors, squares, fourths, interior_squares, interior, unidentified = sums
    with np.errstate(all="ignore"):
        mse = squares / count
        variance = np.maximum(fourths / count - mse**2, 0) / (count - 1)
        return {
            "bias": errors / count,
            "mse": mse,
            "mse_std_error": np.where(np.isinf(mse), np.inf, np.sqrt(variance)),
            "mse_interior": interior_squares / interior,
            "crlb": bound,
            "efficiency": bound / mse,
            "boundary_share": (replicates - interior - unidentified) / replicates,
            "unidentified_share": unidentified / replicates,
        }
