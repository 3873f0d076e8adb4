"""Empirical Bayes in one line."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from polya._aliases import ByCategory, Columns, PerRow, Proportions, Table, with_shared_help
from polya._blocks import threads
from polya._choice.candidates import choose
from polya._choice.groups import posterior_by_group
from polya._data.counts import Counts, TalliedTable, TallyRequest
from polya._data.groups import groups_of
from polya._data.read import read_counts, read_counts_like
from polya._data.selection import OUTCOMES, Selection
from polya._data.tables import RawTable, as_table
from polya._distributions import checks
from polya._errors import CountsError
from polya._estimation.arguments import FitArguments, by_category, fixed_proportions, fixed_theta
from polya._estimation.table_estimate import FIX_RHO
from polya._information.hyperposterior import Hyperposterior
from polya._numerics.types import Array
from polya._ranking.learned import LearnedPrior, require_repeated_draws
from polya._ranking.posterior import Posterior
from polya._ranking.row_posteriors import RowPosteriors
from polya._tallies.block import Block
from polya._trees.models import TreeModel


class FittedModel(Protocol):
    """Any result that can be a prior."""

    def posterior(self, data: Any) -> Posterior: ...


@with_shared_help
def shrink(
    data: Table,
    columns: Columns | None = None,
    *,
    successes: PerRow | None = None,
    trials: PerRow | None = None,
    failures: PerRow | None = None,
    weights: PerRow | None = None,
    by: PerRow | None = None,
    prior: FittedModel | ByCategory | None = None,
    proportions: Proportions | None = None,
    rho: float | None = None,
    workers: int | None = None,
) -> pd.DataFrame:
    """Each row's posterior mean proportions: its own, pulled toward the prior's (empirical Bayes).

    Whatever part of the prior is not given is learned from the data, and the means allow for its uncertainty. If
    none is given, its law is the one that `select_model` picks. For intervals and ranks, see `polya.posterior`.

    Parameters
    ----------
    data
        A pandas, Polars or Arrow table, an array, nested lists or a SciPy sparse array.
    {counts}
    by
        Shrink each row toward its own group, given as in `polya.fit_by`. Small groups borrow from the others.
        The law is chosen from all the rows, and the groups differ within it.
    prior
        Any fitted model, or an alpha, which is taken as known. Unless counts are named, they are
        picked as that model picked them, or by alpha's labels.
    proportions, rho
        The two parts of a Dirichlet prior, in place of `prior`. Give either or both. They are taken as known.
    {workers}

    Returns
    -------
    DataFrame
        Rows by categories, indexed like `data`.

    Examples
    --------
    >>> import pandas as pd
    >>> import polya
    >>> batters = pd.DataFrame({"hits": [1, 30, 45, 10, 62], "at_bats": [2, 100, 200, 90, 180]})
    >>> polya.shrink(batters, successes="hits", trials="at_bats")["success"].round(2).tolist()
    [0.28, 0.29, 0.23, 0.15, 0.33]
    """
    with threads(workers):
        found = _meet(data, Selection(columns, successes, trials, failures, weights), by, prior, proportions, rho)
        return found.mean if isinstance(found, Posterior) else _means(*found)


@with_shared_help
def posterior(
    data: Table,
    columns: Columns | None = None,
    *,
    successes: PerRow | None = None,
    trials: PerRow | None = None,
    failures: PerRow | None = None,
    weights: PerRow | None = None,
    by: PerRow | None = None,
    prior: FittedModel | ByCategory | None = None,
    proportions: Proportions | None = None,
    rho: float | None = None,
    workers: int | None = None,
) -> Posterior:
    """What each row's own proportions are likely to be, with intervals, scores and ranks (empirical Bayes).

    By default the prior is learned from the table, under the law that `select_model` picks. The result then names it.

    Parameters
    ----------
    data
        A pandas, Polars or Arrow table, an array, nested lists or a SciPy sparse array.
    {counts}
    by, prior, proportions, rho
        As in `polya.shrink`, which is this posterior's mean.
    {workers}

    Returns
    -------
    Posterior
        The law of each row's proportions.

    Examples
    --------
    >>> import pandas as pd
    >>> import polya
    >>> batters = pd.DataFrame({"hits": [1, 30, 45, 10, 62], "at_bats": [2, 100, 200, 90, 180]})
    >>> round(polya.posterior(batters, successes="hits", trials="at_bats").prob_greater(4, 0), 2)
    0.73
    """
    with threads(workers):
        found = _meet(data, Selection(columns, successes, trials, failures, weights), by, prior, proportions, rho)
        if isinstance(found, Posterior):
            return found
        result = Posterior.of_nodes(*found, FIX_RHO)
    law = ("Beta" if len(found.categories) == 2 else "Dirichlet") + ", by group" * (by is not None)
    return replace(result, _law=law) if prior is None else result


class _UnderDirichlet(NamedTuple):
    """Rows with their prior. Their means need no `Posterior`, which would copy the counts."""

    counts: Counts
    categories: pd.Index
    prior: Hyperposterior
    group: Array
    fitted: bool


def _meet(
    data: Any, selection: Selection, by: Any, prior: Any, proportions: Any, rho: Any
) -> Posterior | _UnderDirichlet:
    """Bring the rows and their prior together."""
    if prior is not None and (proportions is not None or rho is not None):
        raise TypeError("Give either prior=, or proportions= and rho=, not both.")
    if isinstance(prior, tuple) and hasattr(prior, "best"):
        raise TypeError("prior= takes one model. Pass the selection's `best`.")
    if by is not None and prior is not None and getattr(getattr(prior, "_learned", None), "keys", None) is None:
        raise TypeError("by= goes with no prior, or with a GroupedFit from fit_by as prior=.")
    if isinstance(prior, pd.Series) or not hasattr(prior, "posterior"):
        return _without_model(as_table(data), selection, by, prior, proportions, rho)
    named = selection.arguments | ({} if selection.columns is None else {"columns": selection.columns})
    if isinstance(learned := getattr(prior, "_learned", None), LearnedPrior):
        counts = read_counts_like(data, prior._selection, named, weighted=True)
        group = learned.groups(counts, by)
        seen = learned.has_seen(counts, group)
        return _UnderDirichlet(counts, prior._selection.categories, learned.nodes, group, seen)
    # Weights serve only to tell the fitted rows from new ones, which a regression does not ask.
    if not isinstance(prior, TreeModel):
        named.pop("weights", None)
    return prior.posterior(data, **named)


def _without_model(
    table: RawTable, selection: Selection, by: Any, prior: Any, proportions: Any, rho: Any
) -> Posterior | _UnderDirichlet:
    request = TallyRequest(
        _by_labels(table, selection, proportions if prior is None else prior), grouped=by is not None, by=by
    )
    counts = read_counts(table, request.selection, **request.others)
    categories = counts.selection.categories
    counts.require_dense()
    # A known prior leaves the groups no say, but a wrong `by` is still an error.
    group = np.zeros(len(counts.table.index), np.intp) if by is None else groups_of(counts.table, by).codes
    if prior is not None or (proportions is not None and rho is not None):
        return _UnderDirichlet(counts, categories, _known(categories, prior, proportions, rho), group, True)
    arguments = FitArguments(proportions=proportions, rho=rho)
    tallied = TalliedTable.of(counts, request).finished()
    if by is not None and rho is None:
        require_repeated_draws(tallied.tallies)
    # Those two are parts of a Dirichlet.
    chosen = choose(counts).best if proportions is None and rho is None else None
    if chosen is None:
        nodes = LearnedPrior.of(tallied.tallies, arguments.estimator(tallied), tallied.keys).nodes
        return _UnderDirichlet(counts, categories, nodes, group, True)
    return chosen._posterior(counts) if by is None else posterior_by_group(counts, chosen, group)


def _means(counts: Counts, categories: pd.Index, prior: Hyperposterior, group: Array, fitted: bool) -> pd.DataFrame:
    """`Posterior.mean`, a block at a time and with no copy of the counts."""
    counts.require_dense()
    mean = np.empty((len(categories), len(counts.table.index)))

    def fill(rows: slice, block: Block, _: object) -> None:
        RowPosteriors(prior, group[rows], block.dense(), block.totals, fitted).mean(mean[:, rows])

    counts.map_whole(fill)
    return pd.DataFrame(mean.T, index=counts.table.index, columns=categories, copy=False)


def _by_labels(table: RawTable, selection: Selection, saved: Any) -> Selection:
    """A saved prior's labels name the columns, as its fit would."""
    if selection.is_named or not table.labelled or not isinstance(saved, pd.Series | dict):
        return selection
    if set(saved.keys()) == set(OUTCOMES) and not table.has("success"):
        raise CountsError(
            "This prior is for successes and failures. Name them with successes= and trials= or failures=."
        )
    return Selection(list(saved.keys()), weights=selection.weights)


def _known(categories: pd.Index, alpha: Any, proportions: Any, rho: Any) -> Hyperposterior:
    if alpha is None:
        return Hyperposterior.known(fixed_proportions(proportions, categories)[:, None], fixed_theta(rho))
    alpha = by_category("prior", alpha, categories)
    if not (np.isfinite(alpha).all() and alpha.any()):
        raise ValueError("prior must be a finite alpha, not all 0. For a boundary, give proportions= and rho=.")
    return Hyperposterior.known((checks.pseudocount("prior", alpha) / alpha.sum())[:, None], 1 / alpha.sum())
