"""The summary of a regression."""

import numpy as np
import pandas as pd
from scipy.special import expit

from polya._comparison.summary import MEANS, SINGLE_DRAWS, UNEVEN, pooled_grid
from polya._fit.summary import describe_counts, model_name
from polya._regression.estimates import RegressionEstimates
from polya._regression.state import Report
from polya._report import MOST_ROWS, Grid, Summary, amount, label, labels, number, p_value, span

_METHODS = {"quasi": "quasi-likelihood", "mle": "maximum likelihood"}
_WITHIN_LEVELS = (
    "The coefficients hold within a level. For those of the population's mean, which lie nearer to 0, use cluster= in "
    "place of the random intercept."
)


def summarise(estimates: RegressionEstimates, tidy: pd.DataFrame, per: str, report: Report, scores: str) -> Summary:
    selection, reference = estimates.selection, label(estimates.reference)
    mean, spread = tidy[tidy["parameter"] == "coef"], tidy[tidy["parameter"] == "concentration_coef"]
    known = estimates.rho is not None and report.n_clusters is None and not estimates.factors
    error, wide = "std error" if known else "robust error", len(selection.categories) > 2
    what = "each proportion" if wide else label(selection.categories[1 - estimates.order[-1]])
    absorbed = [estimates.mean.names[k] for k in np.flatnonzero(estimates.mean.places >= estimates.found.layout.dense)]
    grids = (
        [_grid(mean, wide, error, f"Proportions: the log of {what} over {reference}", absorbed)] if len(mean) else []
    )
    if estimates.factors:
        grids.append(_of_factors(estimates, tidy[tidy["parameter"] == "random_std"]))
    if len(spread):
        error = "std error" if estimates.factors else error
        grids.append(_grid(spread, False, error, "Concentration: its log, which is higher for less overdispersion", []))
    notes = [] if estimates.converged else ["NOT CONVERGED: the iterations ran out short of the maximum."]
    if estimates.factors:
        notes.append(_WITHIN_LEVELS)
    if known:
        notes.append("The errors, intervals and p-values take the model and its rho as true.")
    if list(spread["term"]) == ["Intercept"] and not np.isnan(level := spread["estimate"].iloc[0]):
        notes += _describe_rho(float(expit(-level)), report.adjusted_rho)
    notes += estimates.mean.notes(estimates.of_factors)
    if report.single_draws:
        notes.append(SINGLE_DRAWS)
    if report.pooled:
        shares = estimates.of_all(np.column_stack(list(report.pooled.values())))[:MOST_ROWS]
        grids.append(pooled_grid(shares, list(report.pooled), selection.categories[:MOST_ROWS]))
        notes.append(UNEVEN)
    if terms := report.terms_of_spread:
        harm = "That can bias the estimates. The default method's are free of that."
        if estimates.method == "quasi":
            harm = "The coefficients and their tests allow for that, but posteriors and residuals do not."
        notes.append(f"The spread depends on {labels(terms, len(terms))}, which concentration= lacks. {harm}")
    if report.lone:
        unit = "row" if report.n_clusters is None else "cluster"
        notes.append(
            f"The tests leave out {labels(report.lone, len(report.lone), 4, str)}: nothing shows how much a group of "
            f"one {unit} varies."
        )
    elif (np.isfinite(tidy["estimate"]) & tidy["conf_low"].isna()).any():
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
    return Summary.of(
        f"{model_name(len(selection.categories), estimates.rho != 0)} regression",
        _facts(estimates, per, report, scores),
        grids,
        notes,
    )


def _facts(estimates: RegressionEstimates, per: str, report: Report, scores: str) -> dict[str, str]:
    facts = {"Rows": amount(estimates.nobs), **describe_counts(estimates.selection)}
    facts |= {"Reference": label(estimates.reference), "Formula": estimates.mean.text}
    if estimates.offsets:
        sources = ("an array" if name is None else name for _, name in estimates.offsets)
        facts["Offset"] = labels(sources, len(estimates.offsets))
    facts |= {"Concentration": estimates.spread.text} if estimates.spread else {"Rho": f"fixed at {estimates.rho:g}"}
    if report.n_clusters is not None:
        facts["Clusters"] = f"{report.n_clusters:,}"
    facts["Method"] = _METHODS[estimates.method] + ", by Laplace's approximation" * bool(estimates.factors)
    if per in MEANS:
        facts["Means"] = MEANS[per]
    return facts | {"Log-likelihood": scores + ", at its maximum" * (estimates.method == "quasi")}


def _of_factors(estimates: RegressionEstimates, tidy: pd.DataFrame) -> Grid:
    rows = [
        (label(row.term), f"{len(factor.keys):,}", number(row.estimate), span(row.conf_low, row.conf_high))
        for factor, row in zip(estimates.factors, tidy.itertuples(), strict=True)
    ]
    header = "factor", "levels", "standard deviation", "95% interval"
    return Grid(header, rows, "", 1, "Random intercepts: how the levels' log odds vary")


def _describe_rho(rho: float, adjusted: float) -> list[str]:
    text = f"Two draws from one row have a correlation of rho = {number(rho, 3)}."
    if adjusted > 1.1 * rho + 1e-6:
        return [f"{text} Fitting the coefficients biases that low; adjusted for them it is {number(adjusted, 3)}."]
    return [text] * (0 < rho < 1)


def _grid(tidy: pd.DataFrame, by_category: bool, error: str, title: str, absorbed: list[str]) -> Grid:
    caption, total = "", len(tidy)
    if absorbed and len(others := tidy[~tidy["term"].isin(absorbed)]):
        tidy, caption = (
            others,
            f"Not shown: {len(absorbed):,} levels, such as {label(absorbed[0])}. tidy() has them all.",
        )
    if len(tidy) > 2 * MOST_ROWS:
        clearness = (tidy["estimate"] / tidy["robust_std_error"]).abs().where(tidy["term"] != "Intercept").fillna(0)
        caption = (
            f"The {MOST_ROWS} clearest of {total:,} coefficients; tidy() has them all. The p-values ignore that choice."
        )
        tidy = tidy.loc[clearness.nlargest(MOST_ROWS).index]
    rows = []
    for row in tidy.itertuples():
        numbers = number(row.estimate), number(row.robust_std_error), span(row.conf_low, row.conf_high)
        rows.append((*[label(row.category)] * by_category, label(row.term), *numbers, p_value(row.log_pvalue)))
    header = *["category"] * by_category, "term", "estimate", error, "95% interval", "p-value"
    return Grid(header, rows, caption, 1 + by_category, title)
