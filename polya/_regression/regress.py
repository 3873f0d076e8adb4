"""Regression: proportions and overdispersion that depend on covariates."""

from __future__ import annotations

import math
import sys
from collections.abc import Hashable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from polya._aliases import Columns, PerRow, with_shared_help
from polya._blocks import threads
from polya._comparison.frames import checked_weighting, known_rho
from polya._data.groups import labels_of
from polya._data.read import read_counts
from polya._data.selection import Selection
from polya._data.tables import as_frame
from polya._distributions.labels import Labels
from polya._inference.hypotheses import are_indicators
from polya._inference.weights import Per
from polya._numerics.least_squares import Partition
from polya._numerics.types import Array
from polya._regression import offsets
from polya._regression.estimates import Method, RegressionEstimates
from polya._regression.fitting import design
from polya._regression.fitting.coefficients import Coefficients, best_fit
from polya._regression.fitting.likelihood import RegressionModel
from polya._regression.fitting.quasi import empty_design, fit_quasi
from polya._regression.formula import Formula, is_intercept, scope_of, split_random
from polya._regression.inference.rows import Rows
from polya._regression.levels.factors import read_factors, require_estimable
from polya._regression.levels.fit import LevelsFit
from polya._regression.levels.training import LevelsTraining
from polya._regression.regression import Regression
from polya._regression.state import Training, checked
from polya._report import shown

_MOST_DRAWS_AT_A_LIMIT = 5e12


@with_shared_help
def regress(
    data: pd.DataFrame,
    formula: str,
    columns: Columns | None = None,
    *,
    successes: PerRow | None = None,
    trials: PerRow | None = None,
    failures: PerRow | None = None,
    weights: PerRow | None = None,
    cluster: PerRow | None = None,
    offset: PerRow | Mapping[Hashable, PerRow] | None = None,
    concentration: str = "~ 1",
    rho: float | None = None,
    reference: Hashable | None = None,
    method: Method | None = None,
    per: Per = "auto",
    workers: int | None = None,
) -> Regression:
    """Dirichlet-multinomial or beta-binomial regression. It needs the `formula` extra.

    The counts must be named, so that no covariate is taken for one. A formula is Python code: never take one from a
    source you distrust.

    Parameters
    ----------
    data
        A frame with the counts and the covariates.
    formula
        A right-hand side such as "~ dose + C(litter)". The log ratio of each proportion to that of `reference` is
        linear in it. With two categories it may have random intercepts: "(1 | litter)", "(1 | region/store)", or
        "(1 | a) + (1 | b)".
    {counts}
    cluster
        Marks rows that belong together, such as one animal's samples.
    offset
        A known amount that is added to the log odds of the first of two categories. For more categories, a dict from
        category to what is added to the log of its proportion. Name a column, so that predictions can find it.
    concentration
        A right-hand side in which the log of the concentration is linear.
    rho
        Fixes rho, in place of `concentration`. 0 is the binomial or multinomial model. Unless `cluster` is given, the
        tests and intervals then take the model as true.
    reference
        The category that the others are compared with. The default is "failure", or else the most abundant.
    method
        "quasi", the default, fits the mean proportions by quasi-likelihood, and then rho at those means. It needs
        only the formula to be right. "mle" maximises the likelihood, as glmmTMB does, and is biased where
        `concentration` is wrong about the spread. A model with a random intercept is always fitted by "mle".
    {per}
    {workers}

    Returns
    -------
    Regression
        The coefficients, with methods for intervals, tests and predictions.

    References
    ----------
    Williams (1982). Extra-binomial variation in logistic linear models. Applied Statistics 31, 144-148.

    Examples
    --------
    >>> import pandas as pd
    >>> import polya
    >>> litters = pd.DataFrame({"dose": [0, 0, 0, 1, 1, 1, 2, 2, 2], "dead": [0, 3, 0, 1, 7, 2, 11, 4, 9]})
    >>> model = polya.regress(litters, "~ dose", successes="dead", trials=12)
    >>> model.coef.round(2)
               success
    Intercept    -2.47
    dose          1.57
    """
    caller, selection = sys._getframe(1), Selection(columns, successes, trials, failures, weights)
    table = as_frame(data)
    selection.require_named("regress")
    if rho is not None and not is_intercept(concentration):
        raise ValueError("rho= fixes the concentration. Give either rho= or concentration=, not both.")
    if method not in (None, "quasi", "mle"):
        raise ValueError(f"method must be 'quasi' or 'mle'; got {method!r:.80}.")
    rho = None if rho is None else abs(known_rho(rho))
    weighting = checked_weighting(per, "own" if rho is None else rho)
    if method == "mle" and per != "auto":
        raise ValueError("Under method='mle' the likelihood weights the rows. Give either that or per=, not both.")
    random = split_random(formula)[1]
    if random and (method == "quasi" or per != "auto" or cluster is not None):
        raise ValueError(
            "A random intercept is fitted by maximum likelihood, and its levels are the clusters. Drop method=, per= "
            "and cluster=, or else drop the random intercept."
        )
    method = method or ("mle" if random else "quasi")
    counts = read_counts(table, selection, cluster=cluster)
    counts.require_dense()
    block, row_weights, rows = counts.filled()
    x, clusters = block.dense(), None
    if cluster is not None:
        codes, keys = labels_of(table, cluster, "cluster", rows)
        clusters = Partition(codes[None, None], len(keys))
    order = _order(counts.selection, x.sum(axis=1) if row_weights is None else x @ row_weights, reference)
    if rho is None and np.count_nonzero(x.any(axis=1)) < 2:
        # Rows of one category rule out no rho, so each is worth one draw, as in `fit`.
        weighting = weighting._replace(rho=1.0)

    scope = scope_of(caller)
    mean, terms = Formula.fit(formula, table, rows, scope, len(order) - 1, absorb=not random)
    factors, levels = read_factors(random, table, rows) if random else ([], None)
    terms = terms._replace(random=levels and levels.codes)
    mean_design, fixed = mean.design(terms, row_weights), 0.0
    if rho is None:
        if split_random(concentration)[1]:
            raise ValueError(
                f"concentration= takes no random intercept; got {concentration!r}. For a value by level, use C()."
            )
        spread, spread_terms = Formula.fit(concentration, table, rows, scope, 1, absorb=False)
        spread_design = spread.design(spread_terms, row_weights)
        if not spread.names:
            raise ValueError("concentration= needs a term. For one value in all rows, give '~ 1'.")
    else:
        spread, spread_design = None, design.Design.of(design.Columns(np.zeros((0, x.shape[1]))), row_weights)
        fixed = math.log((1 - rho) / rho) if rho else math.inf
    given = offsets.by_position(offset, counts.selection.categories)
    parts = mean_design.columns, spread_design.basis, offsets.of_ratios(given, table, rows, order), fixed
    model = RegressionModel(x[order], block.totals.copy(), row_weights, *parts)
    model.require_room()
    weighted = effects = None
    with threads(workers):
        if levels is not None:
            require_estimable(factors, levels, model, len(counts.selection.categories))
            fit = LevelsFit.of(model, mean_design, spread_design, levels)
            solution, effects = fit.results(model, mean_design)
        elif method == "mle":
            solution = best_fit(model, mean_design, spread_design)
        else:
            solution, weighted = fit_quasi(model, mean_design, clusters, weighting)
    optimum = checked(solution).optimum
    found = Coefficients.of(solution, (spread_design if method == "mle" else empty_design(model)).scaling)
    estimates = RegressionEstimates(
        method=method,
        selection=counts.selection.without_rows(),
        order=order,
        mean=mean,
        spread=spread,
        rho=rho,
        offsets=offsets.labels_only(given),
        found=found._replace(levels=effects),
        column_means=terms.dense @ mean_design.fractions,
        of_factors=_of_factors(mean, terms),
        nobs=x.shape[1] if row_weights is None else float(row_weights.sum()),
        converged=bool(optimum.converged),
        n_iter=optimum.n_iter,
        factors=factors,
    )
    if estimates.found.separation.exists and model.totals.sum(dtype=float) > _MOST_DRAWS_AT_A_LIMIT:
        raise ValueError(
            f"Some coefficients seem unbounded, and past {_MOST_DRAWS_AT_A_LIMIT:.0e} counts rounding hides which. "
            "Drop the groups that lack a category, or fit each group with fit_by."
        )
    fitted = Rows(replace(model, mean=solution.mean.columns), solution.mean, spread_design, clusters, weighting)
    covariates = mean.covariates(table, rows).copy()
    state = fitted, estimates, solution, covariates, weighted
    training = LevelsTraining(*state, fit=fit, effects=effects) if effects else Training(*state)
    return Regression(estimates, training, workers)


def _of_factors(formula: Formula, terms: design.Columns) -> Array:
    found = are_indicators(terms.dense, terms.n_levels)
    for term, own in formula.term_places.items():
        found[own] |= all(formula.levels.get(factor) for factor in term.split(":"))
    return found


def _order(selection: Selection, sums: Array, reference: Hashable | None) -> Array:
    """The categories that occur, with the reference last."""
    categories = selection.categories
    if reference is not None:
        try:
            last = Labels(categories).position(reference, len(categories))
        except ValueError as error:
            raise ValueError(
                f"{error} For the baseline level of a factor, write C(name, Treatment({shown(reference)}))."
            ) from None
    else:
        last = 1 if selection.columns is None else int(sums.argmax())
    if np.count_nonzero(sums) < 2:
        # The one category that occurs is set against one that does not, and their ratio is unbounded.
        return np.array([sums.argmin() if sums[last] else sums.argmax(), last])
    if not sums[last]:
        raise ValueError(f"The reference {shown(categories[last])} never occurs. Choose a category that does.")
    return np.array([*(k for k in np.flatnonzero(sums) if k != last), last])
