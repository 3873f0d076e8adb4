"""The caller's method and parameters, checked and matched to a table's categories."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from polya._data.counts import TalliedTable
from polya._data.selection import OUTCOMES
from polya._distributions import checks
from polya._distributions.labels import Labels
from polya._estimation.estimators import METHODS, Estimator
from polya._estimation.scales import theta_of
from polya._numerics.types import Array
from polya._report import listed, shown

Method = Literal["newton", "fixed-point", "moments", "map"]


@dataclass(frozen=True, eq=False)
class FitArguments:
    """What needs no labels is checked at once, before any data are read."""

    method: str = "newton"
    proportions: Any = None
    rho: Any = None
    start: Any = None
    accelerate: bool = True
    max_iter: int | None = None

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise ValueError(f"method must be one of {listed(METHODS)}; got {self.method!r}.")
        if not self.accelerate and self.method != "fixed-point":
            raise ValueError("accelerate=False applies only to method='fixed-point'.")
        if self.start is not None and self.method == "moments":
            raise ValueError("The method of moments does not iterate, so it takes no start=.")
        if self.start is not None and self.method == "map":
            raise ValueError("method='map' starts from a grid of its own, so it takes no start=.")
        if self.max_iter is not None and checks.one_whole("max_iter", self.max_iter) < 1:
            raise ValueError(f"max_iter must be 1 or more; got {self.max_iter}.")
        if self.rho is not None:
            fixed_theta(self.rho)

    @property
    def remedy(self) -> str:
        """For a fit that ran out of iterations."""
        return "Raise max_iter=" + ("." if self.method != "fixed-point" else ", or use the default method.")

    def estimator(self, tallied: TalliedTable) -> Estimator:
        proportions = None if self.proportions is None else self._proportions(tallied)
        theta = None if self.rho is None else fixed_theta(self.rho)
        if theta == np.inf and tallied.tallies.excess.any():
            raise ValueError(
                "rho=1 means that every row falls in a single category, and some do not. Give a lower rho."
            )
        start = None if self.start is None else self._start(tallied)
        return Estimator(
            method=self.method,
            proportions=proportions,
            theta=theta,
            start=start,
            accelerate=self.accelerate,
            max_iter=None if self.max_iter is None else int(self.max_iter),
        )

    def _proportions(self, tallied: TalliedTable) -> Array:
        categories = tallied.selection.categories
        proportions = fixed_proportions(self.proportions, categories)
        impossible = (proportions == 0) & tallied.tallies.sums[:, :-1].any(axis=0)
        if impossible.any():
            raise ValueError(f"proportions= is 0 for {shown(categories[impossible.argmax()])}, which has counts.")
        return proportions

    def _start(self, tallied: TalliedTable) -> Array:
        start = by_category("start", self.start, tallied.selection.categories)
        valid = ((start >= 1e-30) & (start <= 1e30)) | ((start == 0) & (tallied.tallies.sums[0, :-1] == 0))
        checks.require("start", start, valid, "an alpha from 1e-30 to 1e30 for each category that occurs")
        return start


def fixed_theta(rho: Any) -> float:
    if isinstance(rho, str | bool) or np.ndim(rho):
        raise ValueError(f"rho must be one number from 0 to 1 (or 'shared' in fit_by); got {rho!r:.80}.")
    return theta_of(abs(float(checks.proportion("rho", rho))))


def fixed_proportions(proportions: Any, categories: pd.Index) -> Array:
    if isinstance(proportions, str):
        if proportions != "uniform":
            raise ValueError(f"proportions must be 'uniform', or a value for each category; got {proportions!r}.")
        return np.full(len(categories), 1 / len(categories))
    if np.isscalar(proportions) and (categories.equals(OUTCOMES) or (len(categories) == 2 and proportions == 0.5)):
        share = checks.probability("proportions", proportions)
        proportions = [share, 1 - share]
    shares = checks.shares(by_category("proportions", proportions, categories))
    return shares / shares.sum()


def by_category(name: str, values: Any, categories: pd.Index) -> Array:
    """One number for each category: a Series or dict by label, and anything else by position."""
    numbers = checks.numbers(name, Labels(categories).match(name, values)[0]).astype(float)
    if numbers.shape != categories.shape:
        raise ValueError(
            f"{name} must have one value for each of the {len(categories):,} categories, {listed(categories)}; "
            f"got shape {numbers.shape}."
        )
    return numbers
