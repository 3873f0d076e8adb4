"""Which law does a table support?"""

from __future__ import annotations

from typing import NamedTuple

import pandas as pd

from polya._aliases import Columns, PerRow, Table, with_shared_help
from polya._blocks import threads
from polya._choice.candidates import FEWEST_ROWS, MOST_CATEGORIES, choose, simple_candidates
from polya._choice.trend import TreeTrend
from polya._data.counts import TalliedTable, TallyRequest
from polya._data.read import read_counts
from polya._data.selection import Selection
from polya._estimation.arguments import FitArguments
from polya._estimation.table_estimate import estimate_table
from polya._fit.fit import Fit
from polya._mixture.tree_mixture import TreeMixture
from polya._report import Grid, Summary, number
from polya._trees.sample import MOST_ROWS, Sample
from polya._trees.tree_fit import TreeFit


@with_shared_help
def select_model(
    data: Table,
    columns: Columns | None = None,
    *,
    successes: PerRow | None = None,
    trials: PerRow | None = None,
    failures: PerRow | None = None,
    weights: PerRow | None = None,
    workers: int | None = None,
) -> ModelSelection:
    """Compare the multinomial, the Dirichlet, the learned tree, that tree with a trend, and mixtures of it.

    The tree replaces the Dirichlet if it predicts held-out rows better by more than a standard error (Breiman et al.
    1984). A trend or a mixture replaces those if it lowers the BIC. A table of under 30 rows, or over 5,000
    categories, keeps the Dirichlet. The laws are compared on up to 4,000 rows, with the same choice on every run.

    Parameters
    ----------
    data
        A frame, an array, nested lists or a SciPy sparse array.
    {counts}
    {workers}

    Returns
    -------
    ModelSelection
        The table of the laws that were tried, and the best.

    References
    ----------
    Breiman, Friedman, Olshen and Stone (1984). Classification and Regression Trees. Wadsworth.

    Examples
    --------
    >>> import polya
    >>> rows = polya.DirichletTreeMultinomial.generalized(50, [1, 30], [1, 30]).rvs(100, rng=0)
    >>> polya.select_model(rows).table["best"].idxmax()
    'tree'
    """
    with threads(workers):
        counts = read_counts(data, Selection(columns, successes, trials, failures, weights))
        candidates, name, best = choose(counts)
        candidates = candidates or simple_candidates(Sample.of(*counts.filled()[:2], counts.selection.categories))
        table = pd.DataFrame(list(candidates.values()), pd.Index(list(candidates), name="law"))
        table["best"] = table.index == name
        if best is not None:
            return ModelSelection(table, best)
        tallied = TalliedTable.of(counts, TallyRequest(counts.selection, sample=True)).finished()
        return ModelSelection(table, Fit(estimate_table(tallied, FitArguments("map"))))


class ModelSelection(NamedTuple):
    """The result of `polya.select_model`.

    Attributes
    ----------
    table
        A row for each law that was tried: its `loglik`, `n_parameters` and `bic`, the tree's `held_out_gain` a row over
        the Dirichlet with its `held_out_error`, and which is `best`.
    best
        A `Fit`, `TreeFit`, `TreeTrend` or `TreeMixture`, under the weak prior of `method="map"`. It is never the
        multinomial itself, which would leave no row any proportions of its own.

    Examples
    --------
    >>> import polya
    >>> polya.select_model(polya.datasets.rodents()).table.index.tolist()
    ['multinomial', 'Dirichlet']
    """

    table: pd.DataFrame
    best: Fit | TreeFit | TreeTrend | TreeMixture

    def summary(self) -> Summary:
        """The laws that were tried, and the one that was picked."""
        table = self.table
        rows = [
            (row.Index, f"{row.loglik:,.2f}", f"{row.n_parameters:,}", f"{row.bic:,.2f}") for row in table.itertuples()
        ]
        grid = Grid(
            ("law", "loglik", "parameters", "bic"), rows, f"Of up to {MOST_ROWS:,} rows. A lower BIC is better."
        )
        notes = []
        if "tree" in table.index:
            gain, error = (number(table.loc["tree", name], 3) for name in ("held_out_gain", "held_out_error"))
            notes.append(f"On held-out rows the tree gains {gain} a row over the Dirichlet (std error {error}).")
        if self.best.nobs < FEWEST_ROWS or table.loc["Dirichlet", "n_parameters"] > MOST_CATEGORIES:
            notes.append(f"No other law is tried under {FEWEST_ROWS} rows, or over {MOST_CATEGORIES:,} categories.")
        if table["bic"].idxmin() == "multinomial" and table.loc["Dirichlet", "best"]:
            notes.append("The multinomial may do. The Dirichlet has it as a limit, and allows for other values of rho.")
        return Summary.of("Choice of a law", {"Best": str(table["best"].idxmax())}, [grid], notes)

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
