"""Parameters that the caller supplies, checked and matched to a table's categories."""

from typing import Any

import numpy as np
import pandas as pd

from polya._data.selection import OUTCOMES
from polya._distributions import checks
from polya._distributions.labels import Labels
from polya._estimation.scales import theta_of
from polya._numerics.types import Array
from polya._report import listed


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
