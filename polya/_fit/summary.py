"""The summary of a fit."""

from collections import defaultdict

import numpy as np
import pandas as pd

from polya._data.selection import Selection
from polya._data.sources import Argument
from polya._diagnostics import misfit
from polya._estimation.estimators import pooled_proportions
from polya._estimation.table_estimate import Findings, TableEstimate
from polya._information.robust import Uncertainty
from polya._numerics.types import Array
from polya._report import MOST_ROWS, Grid, Summary, amount, label, labels, number, span

METHOD_NAMES = {
    "newton": "maximum likelihood (Newton)",
    "fixed-point": "maximum likelihood (Minka's fixed point)",
    "moments": "method of moments",
    "map": "posterior mode, under the weak prior",
}
_MOST_NAMED = 3


def model_name(n_categories: int, overdispersed: bool = True) -> str:
    if not overdispersed:
        return "Binomial" if n_categories == 2 else "Multinomial"
    return "Beta-binomial" if n_categories == 2 else "Dirichlet-multinomial"


def describe_counts(selection: Selection) -> dict[str, str]:
    """Which columns were used, and which were not."""

    def source(argument: object) -> str:
        return "the values given" if isinstance(argument, Argument) else label(argument)

    categories = selection.categories
    facts = {"Categories": f"{len(categories):,}: {labels(categories, len(categories))}"}
    if selection.successes is not None:
        word, second = ("out of", selection.trials) if selection.failures is None else ("against", selection.failures)
        facts["Categories"] = f"2: success and failure, from {source(selection.successes)} {word} {source(second)}"
    if selection.weights is not None:
        facts["Weights"] = source(selection.weights)
    by_content = defaultdict(list)
    for name, content in selection.left_out.items():
        by_content[content].append(name)
    if left_out := [f"{labels(names, len(names))} ({content})" for content, names in by_content.items()]:
        facts["Left out"] = "; ".join(left_out)
    return facts


def summarise(uncertainty: Uncertainty, tidy: pd.DataFrame, scores: str) -> Summary:
    fitted = uncertainty.fitted
    title = f"{model_name(len(fitted.categories))} fit"
    facts = {"Rows": _rows(fitted), **describe_counts(fitted.selection)}
    if fitted.status == "empty":
        return Summary.of(title, facts, [], ["This group has no counts, so nothing can be estimated."])
    facts |= {"Method": _method(fitted), "Status": fitted.status, "Log-likelihood": scores}
    if fitted.estimator.maximises_likelihood:
        facts["Intervals"] = _intervals(uncertainty)
    table = tidy[["estimate", "robust_std_error", "conf_low", "conf_high"]].to_numpy()
    findings = misfit.findings(uncertainty)
    grids = [_categories(fitted, findings, table), _dispersion(table)]
    return Summary.of(title, facts, grids, _notes(fitted, findings, table))


def _rows(fitted: TableEstimate) -> str:
    totals = fitted.totals[0]
    if not len(totals):
        return "0"
    text = amount(fitted.nobs)
    if fitted.selection.weights is not None:
        text += " (weighted)" if fitted.rows is None else f" (weighted; {fitted.rows:,} in the table)"
    least, most = totals[0], totals[-1]
    text += f", each with a total of {least:,}" if least == most else f", with totals of {least:,} to {most:,}"
    if fitted.selection.weights is None and fitted.rows is not None and fitted.rows > fitted.nobs:
        text += f"; {amount(fitted.rows - fitted.nobs)} more without counts"
    return text


def _method(fitted: TableEstimate) -> str:
    estimator = fitted.estimator
    name = METHOD_NAMES[estimator.method]
    if estimator.shared_error is not None:
        return f"{name}, with rho shared by all groups"
    parts = {"proportions": estimator.proportions, "rho": estimator.theta}
    held = " and ".join(part for part, value in parts.items() if value is not None)
    return f"{name}, with {held} held fixed" if held else name


def _intervals(uncertainty: Uncertainty) -> str:
    if uncertainty.sandwich.from_rows:
        return "robust, as are the standard errors"
    text = "approximate, since the file is of an old version that kept no robust variances"
    if uncertainty.profile is None:
        return text
    return text + ("; alpha and rho have none" if np.isnan(uncertainty.theta_ratio) else "; rho's is the model's")


def _categories(fitted: TableEstimate, findings: Findings | None, table: Array) -> Grid:
    width, caption = len(fitted.categories), ""
    shown = np.arange(width)
    if width > MOST_ROWS:
        shown = np.argsort(-fitted.proportions, kind="stable")[: MOST_ROWS - 2]
        caption = f"The {len(shown)} largest of {width:,} categories. tidy() has them all."
    if findings is None:
        name, seen = "pooled share", pooled_proportions(fitted.tallies.sums)[0]
    else:
        name, seen = "mean share", findings.mean_shares
        if not findings.whole:
            caption = f"{caption} Mean shares are estimated from a sample of the rows.".strip()
    rows = [
        (label(category), *map(number, (*alpha[:2], p[0])), span(*p[2:]), number(share, 3))
        for category, alpha, p, share in zip(
            fitted.categories[shown], table[shown], table[shown + width], seen[shown], strict=True
        )
    ]
    return Grid(("category", "alpha", "std error", "proportion", "95% interval", name), rows, caption)


def _dispersion(table: Array) -> Grid:
    named = ("rho", table[-1]), ("concentration", table[-2])
    rows = [(name, number(row[0]), number(row[1]), span(*row[2:])) for name, row in named]
    return Grid(("", "estimate", "std error", "95% interval"), rows)


def _notes(fitted: TableEstimate, findings: Findings | None, table: Array) -> list[str]:
    notes = [_meaning(fitted, table[-1, 2] == 0)]
    if not fitted.converged:
        notes.insert(0, f"NOT CONVERGED: the fit stopped at iteration {fitted.n_iter:,}, short of the maximum.")
    if findings and findings.unequal:
        notes.append(_unequal_spread(fitted, findings))
    absent = fitted.categories[fitted.proportions == 0]
    if len(absent) and fitted.estimator.proportions is None:
        notes.append(f"Never seen, so with a proportion of 0 and no standard error: {labels(absent, len(absent))}.")
    if fitted.estimator.method == "moments":
        notes.append("The method of moments gives no standard errors.")
    if fitted.estimator.method == "map":
        notes.append("A posterior mode has no standard errors. The default method gives those.")
    return notes


def _unequal_spread(fitted: TableEstimate, findings: Findings) -> str:
    *worst, last = [f"{number(rho, 2)} for {label(fitted.categories[k])}" for k, rho in findings.unequal[:_MOST_NAMED]]
    named = f"{', '.join(worst)} and {last}" if worst else last
    return (
        f"One rho does not describe these categories: fitted alone against the rest, rho is {named}. "
        "A fitted proportion can then be far from the mean share. Its interval is for the proportion, not the share. "
        "fit_tree gives each split of the categories a rho of its own."
    )


def _meaning(fitted: TableEstimate, could_be_zero: bool) -> str:
    plain = model_name(len(fitted.categories), overdispersed=False).lower()
    if fitted.status == "unidentified":
        cause = "No row has a total above 1" if fitted.totals[0][-1] <= 1 else "Only one category occurs"
        cause = "No group has rows enough" if fitted.estimator.shared_error is not None else cause
        return f"{cause}, so the data say nothing about rho or alpha. Fix rho= to get an alpha."
    if fitted.estimator.theta in (0, np.inf):
        return f"With rho set at {fitted.rho:g}, alpha is {'0' if fitted.rho else 'infinite'}."
    if fitted.status == "multinomial":
        return f"The best fit has no more variation than {plain} counts have, so rho is 0 and alpha is infinite."
    if fitted.status == "all-or-none":
        if fitted.tallies.excess[0]:
            return "The rows vary more than any rho allows about these proportions, so the estimate stops at 1."
        of_rows = " The proportions are the shares of rows." * (fitted.estimator.proportions is None)
        return f"Every row falls in a single category, so rho is 1 and alpha is 0.{of_rows}"
    text = (
        f"Two draws from one row have a correlation of rho = {number(fitted.rho, 3)}. At these totals the counts vary "
        f"{number(fitted.design_effect, 3)} times as much as {plain} counts would (the design effect)."
    )
    return text + (f" The interval for rho reaches 0, so the {plain} may do." if could_be_zero else "")
