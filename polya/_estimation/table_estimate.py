"""Estimates with the tallies behind them: what every method of a `Fit` or a `GroupedFit` works from."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from polya._data.counts import Counts, TalliedTable
from polya._data.selection import Selection
from polya._errors import warn_unconverged
from polya._estimation.arguments import FitArguments
from polya._estimation.estimators import STATUSES, Estimates, Estimator, estimate, status_codes
from polya._estimation.loglik import log_likelihood
from polya._estimation.scales import alpha_of, concentration_of, rho_of
from polya._numerics.types import Array
from polya._tallies.row_sample import RowSample
from polya._tallies.tallies import Tallies

FIX_RHO = "Fit again with rho= fixed at a plausible value between 0 and 1."
_OBSTACLES = {
    "multinomial": "rho is 0, so alpha is infinite and all rows have the same proportions",
    "all-or-none": "rho is 1, so alpha is 0 and every row falls in a single category",
    "unidentified": "the data say nothing about rho",
    "empty": "there are no counts",
}


class StandardErrors(NamedTuple):
    """By the names and in the order of `tidy()`."""

    alpha: Array  # (G, K)
    proportion: Array  # (G, K)
    concentration: Array  # (G,)
    rho: Array  # (G,)


class Variances(NamedTuple):
    alpha: Array  # (G, K)
    proportions: Array  # (G, K)
    theta: Array  # (G,)
    from_rows: bool = True  # False for an old file's stand-in for the sandwich, in which NaN is unknown

    def take(self, groups: Array) -> "Variances":
        return Variances(self.alpha[groups], self.proportions[groups], self.theta[groups], self.from_rows)

    def errors(self, theta: Array) -> StandardErrors:
        """Those of the concentration and rho are by the delta method, at this theta."""
        error = np.sqrt(self.theta)
        with np.errstate(divide="ignore", invalid="ignore"):
            return StandardErrors(
                np.sqrt(self.alpha), np.sqrt(self.proportions), error / theta**2, error / (1 + theta) ** 2
            )


class Findings(NamedTuple):
    """What the sample of rows shows to the summary. A saved fit has this in its place."""

    whole: bool
    mean_shares: Array
    unequal: Sequence[tuple[int, float]]  # the categories that reject the common rho, each with its own


@dataclass(frozen=True, eq=False)
class GroupEstimates:
    """The estimates of any number of groups: what a `Fit` and a `GroupedFit` have in common."""

    tallies: Tallies
    selection: Selection
    estimator: Estimator
    found: Estimates
    held: RowSample | None = None  # perhaps more rows than `sample` keeps
    sandwich: Variances | None = None  # from a file, or from the batch of all groups

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"held": self.sample}

    @cached_property
    def sample(self) -> RowSample | None:
        return self.held and self.held.thinned(self.tallies)

    @property
    def categories(self) -> pd.Index:
        return self.selection.categories

    @property
    def point(self) -> tuple[Array, Array]:
        """The (G, K) proportions and (G,) theta."""
        return self.found.proportions, self.found.theta

    @cached_property
    def loglik(self) -> Array:
        return log_likelihood(self.tallies, *self.point)

    def require_rows(self, what: str) -> RowSample:
        if self.sample is None:
            raise ValueError(f"{what} needs the fitted rows, which a saved fit does not hold. Fit them again.")
        return self.sample


@dataclass(frozen=True, eq=False)
class TableEstimate(GroupEstimates):
    """The estimates of a single table, which is one group."""

    rows: int | None = None  # all that were read, with counts or without
    findings: Findings | None = None  # from a file

    @property
    def proportions(self) -> Array:
        return self.found.proportions[0]

    @property
    def theta(self) -> float:
        return float(self.found.theta[0])

    @property
    def n_iter(self) -> int:
        return int(self.found.n_iter[0])

    @property
    def converged(self) -> bool:
        return bool(self.found.converged[0])

    @property
    def alpha(self) -> Array:
        return alpha_of(*self.point)[0]

    @property
    def concentration(self) -> float:
        return float(concentration_of(self.theta))

    @property
    def rho(self) -> float:
        return float(rho_of(self.found.theta)[0])

    @property
    def nobs(self) -> float:
        return float(self.tallies.occurrences[0, -1])

    @property
    def totals(self) -> tuple[Array, Array]:
        """The distinct row totals, and the rows with each."""
        return self.tallies.entries(self.tallies.n_categories)

    @property
    def design_effect(self) -> float:
        totals, rows = self.totals
        if not len(totals):
            return np.nan
        return 1.0 if totals[-1] == 1 else float(1 + self.rho * (rows @ (totals * (totals - 1.0))) / (rows @ totals))

    @property
    def status(self) -> str:
        return STATUSES[status_codes(self.found.theta, self.nobs)[0]]

    @property
    def has_intervals(self) -> bool:
        return self.estimator.maximises_likelihood and self.nobs > 0

    @property
    def n_parameters(self) -> int:
        proportions = np.count_nonzero(self.proportions > 0) - 1 if self.estimator.proportions is None else 0
        return int(proportions + (self.estimator.theta is None and not np.isnan(self.theta)))

    def by_category(self, values: Array, name: str) -> pd.Series:
        return pd.Series(values, index=self.categories, name=name, copy=True)

    def require_weights(self, counts: Counts) -> None:
        counts.require_weights(self.selection, self.rows)

    def require_maximum(self, what: str) -> None:
        if not self.estimator.maximises_likelihood:
            raise ValueError(f"The method of moments and 'map' give no {what}. Fit with the default method for those.")

    def require(self, what: str, *boundaries: str) -> None:
        """Raise unless the status is interior, or one of the `boundaries` at which `what` has a useful limit."""
        status = self.status
        if status != "interior" and status not in boundaries:
            remedy = "" if status == "empty" else f" {FIX_RHO}"
            raise ValueError(f"{what} cannot be given for a fit with status {status!r}: {_OBSTACLES[status]}.{remedy}")


def estimate_table(tallied: TalliedTable, arguments: FitArguments) -> TableEstimate:
    """Fit one model to all the rows, and warn if the iterations ran out."""
    estimator = arguments.estimator(tallied)
    found = estimate(tallied.tallies, estimator)
    fitted = TableEstimate(
        tallies=tallied.tallies,
        selection=tallied.selection,
        estimator=estimator,
        found=found,
        held=tallied.sample,
        rows=tallied.footer.rows,
    )
    if not fitted.converged:
        warn_unconverged(f"The fit stopped at iteration {fitted.n_iter:,}, short of the maximum. {arguments.remedy}")
    return fitted
