"""The summary of a regression."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from polya._comparison.summary import SINGLE_DRAWS
from polya._data.selection import Selection
from polya._fit.summary import describe_counts, model_name
from polya._report import MOST_ROWS, Grid, Summary, amount, label, labels, number, span

_HEADER = ("estimate", "robust error", "95% interval")


class Checks(NamedTuple):
    converged: bool
    single_draws: bool  # and no clusters
    adjusted_rho: float
    terms_of_spread: list[str]


def summarise(
    selection: Selection, nobs: float, reference: Hashable, model: dict[str, str], tidy: pd.DataFrame, checks: Checks
) -> Summary:
    facts = {"Rows": amount(nobs), **describe_counts(selection), "Reference": label(reference), **model}
    mean, spread = tidy[tidy["parameter"] == "coef"], tidy[tidy["parameter"] != "coef"]
    grids = [
        _grid(mean, len(selection.categories) > 2, f"The log of each proportion over that of {label(reference)}."),
        _grid(spread, False, "The log of the concentration. Higher means less overdispersion."),
    ]
    notes = [] if checks.converged else ["NOT CONVERGED: the iterations ran out short of the maximum."]
    if list(spread["term"]) == ["Intercept"] and not np.isnan(level := spread["estimate"].iloc[0]):
        notes += _describe_rho(float(expit(-level)), checks.adjusted_rho)
    if checks.single_draws:
        notes.append(SINGLE_DRAWS)
    if terms := checks.terms_of_spread:
        notes.append(
            f"The spread depends on {labels(terms, len(terms))}, which concentration= lacks. That can bias the "
            f"estimates, so add {'them' if terms[1:] else 'it'} there. The tests and intervals allow for it."
        )
    if (np.isfinite(tidy["estimate"]) & tidy["conf_low"].isna()).any():
        notes.append("A coefficient has no interval if too few rows or clusters are left to judge its spread.")
    unbounded = tidy[~np.isfinite(tidy["estimate"])]
    if len(unbounded):
        owners = ("concentration" if row.parameter != "coef" else label(row.category) for row in unbounded.itertuples())
        names = [f"{label(term)} of {owner}" for term, owner in zip(unbounded["term"][:6], owners, strict=False)]
        more = f" and {len(unbounded) - 6:,} more, listed in `unbounded`" * (len(unbounded) > 6)
        notes.append(
            f"No finite estimate exists for {'; '.join(names)}{more}. That happens when a category is absent from a "
            "group, or a group shows no overdispersion or has only totals of 1. The log-likelihood is the limit that "
            "they approach, and the other estimates hold."
        )
    return Summary.of(f"{model_name(len(selection.categories))} regression", facts, grids, notes)


def _describe_rho(rho: float, adjusted: float) -> list[str]:
    text = f"Two draws from one row have a correlation of rho = {number(rho, 3)}."
    if adjusted > 1.1 * rho + 1e-6:
        return [f"{text} Fitting the coefficients biases that low; adjusted for them it is {number(adjusted, 3)}."]
    return [text] * (0 < rho < 1)


def _grid(tidy: pd.DataFrame, by_category: bool, caption: str) -> Grid:
    if len(tidy) > 2 * MOST_ROWS:
        clearness = (tidy["estimate"] / tidy["robust_std_error"]).abs().where(tidy["term"] != "Intercept").fillna(0)
        caption += f" The {MOST_ROWS} clearest of {len(tidy):,} coefficients; tidy() has them all."
        tidy = tidy.loc[clearness.nlargest(MOST_ROWS).index]
    rows = []
    for row in tidy.itertuples():
        numbers = number(row.estimate), number(row.robust_std_error), span(row.conf_low, row.conf_high)
        rows.append((*[label(row.category)] * by_category, label(row.term), *numbers))
    return Grid((*["category"] * by_category, "term", *_HEADER), rows, caption, 1 + by_category)
