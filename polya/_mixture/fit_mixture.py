"""Mixtures of Dirichlet-multinomials: the clusters in a count table."""

from __future__ import annotations

import numbers
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from polya import plot
from polya._aliases import Columns, PerRow, Seed, Table, with_shared_help
from polya._blocks import threads
from polya._data.read import read_counts
from polya._data.selection import Selection
from polya._extras import progress_bar
from polya._mixture import em
from polya._mixture.distinct_rows import EVEN_NODES, DistinctRows
from polya._mixture.evidence import negative_log_evidence
from polya._mixture.mixture import Mixture
from polya._mixture.starts import STAGES
from polya._mixture.summary import summarise_selection
from polya._mixture.tree_mixture import TreeMixture
from polya._report import Summary
from polya._trees.learn import tree_of
from polya._trees.naming import TreeSpec
from polya._trees.sample import Sample

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_COMPONENTS = 200
CRITERIA = ("evidence", "laplace", "aic", "bic")


@with_shared_help
def fit_mixture(
    data: Table,
    n_components: int,
    columns: Columns | None = None,
    *,
    successes: PerRow | None = None,
    trials: PerRow | None = None,
    failures: PerRow | None = None,
    weights: PerRow | None = None,
    tree: TreeSpec | None = None,
    method: Literal["em", "map"] = "em",
    n_starts: int = 10,
    rng: Seed = None,
    progress: bool = False,
    workers: int | None = None,
) -> Mixture | TreeMixture:
    """Fit a mixture of Dirichlet-multinomials with accelerated EM.

    Parameters
    ----------
    data
        A frame, an array, nested lists or a SciPy sparse array. Sparse data stay sparse.
    n_components
        The number of components.
    {counts}
    tree
        As in `polya.fit_tree`. Each component is then a Dirichlet tree on it, with shares and rhos of its own.
    method
        "em" maximises the likelihood. "map" finds the posterior mode under a weak prior, where every component is
        interior and every alpha is above 0.
    n_starts
        How many starts EM runs from. The best is kept.
    rng
        A seed or a generator. The same one gives the same answer.
    progress
        Show a progress bar. It needs the `progress` extra.
    {workers}

    Returns
    -------
    Mixture, or with a tree TreeMixture
        The components, the heaviest first.

    References
    ----------
    Holmes, Harris and Quince (2012). Dirichlet multinomial mixtures: generative models for microbial metagenomics.
    PLoS ONE 7(2), e30126.

    Examples
    --------
    >>> import polya
    >>> polya.fit_mixture(polya.datasets.rodents(), 2, rng=0).weights.round(2).tolist()
    [0.63, 0.37]
    """
    if method not in ("em", "map"):
        raise ValueError(f"method must be 'em' or 'map'; got {method!r}.")
    selection = Selection(columns, successes, trials, failures, weights)
    with threads(workers):
        table = _read(data, selection, [n_components], n_starts, tree, method)
        with progress_bar(progress, STAGES, "stages") as advance:
            return table.fit(int(n_components), int(n_starts), _seed(rng), advance)[0]


class MixtureSelection(NamedTuple):
    """The result of `polya.select_mixture`: the criteria by number of components, and the best model.

    Attributes
    ----------
    table
        The log-likelihood and each criterion, with a row for each number of components.
    best
        The `Mixture` with the lowest criterion.

    Examples
    --------
    >>> import polya
    >>> polya.select_mixture(polya.datasets.rodents(), [1, 2], rng=0).table.round()
                  loglik  laplace     aic     bic  evidence
    n_components
    1             -965.0    993.0  1946.0  1956.0     985.0
    2             -925.0    980.0  1885.0  1905.0     964.0
    """

    table: pd.DataFrame
    best: Mixture | TreeMixture

    def plot(self, *, ax: Axes | None = None) -> Axes:
        """The criteria by number of components. See `polya.plot.criteria`."""
        return plot.criteria(self.table, ax=ax)

    def summary(self) -> Summary:
        """The criteria, and the number that was picked."""
        return summarise_selection(self.table, len(self.best.weights))

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


@with_shared_help
def select_mixture(
    data: Table,
    candidates: Iterable[int],
    columns: Columns | None = None,
    *,
    successes: PerRow | None = None,
    trials: PerRow | None = None,
    failures: PerRow | None = None,
    weights: PerRow | None = None,
    tree: TreeSpec | None = None,
    criterion: Literal["evidence", "laplace", "aic", "bic"] = "evidence",
    n_starts: int = 10,
    rng: Seed = None,
    progress: bool = False,
    workers: int | None = None,
) -> MixtureSelection:
    """Fit a mixture for each of several numbers of components, and pick the one with the lowest criterion.

    Parameters
    ----------
    data
        A frame, an array, nested lists or a SciPy sparse array.
    candidates
        The numbers of components to try, such as `range(1, 6)`.
    {counts}
    tree
        As in `polya.fit_tree`. Each component is then a Dirichlet tree on it, with shares and rhos of its own.
    criterion
        "evidence" is minus the log probability of the table under weak priors. "laplace" is the same under the prior
        of Holmes, Harris and Quince, Gamma(0.1, 0.1) on each alpha, which merges tight clusters.
        The models themselves are maximum-likelihood fits.
    n_starts
        How many starts EM runs from. The best is kept.
    rng
        A seed or a generator. The same one gives the same answer.
    progress
        Show a progress bar. It needs the `progress` extra.
    {workers}

    Returns
    -------
    MixtureSelection
        The table of criteria, and the best model.

    References
    ----------
    Holmes, Harris and Quince (2012). Dirichlet multinomial mixtures: generative models for microbial metagenomics.
    PLoS ONE 7(2), e30126.

    Examples
    --------
    >>> import polya
    >>> table, best = polya.select_mixture(polya.datasets.rodents(), [1, 2], rng=0)
    >>> len(best.weights)
    2
    """
    if criterion not in CRITERIA:
        raise ValueError(f"criterion must be 'evidence', 'laplace', 'aic' or 'bic'; got {criterion!r}.")
    if not np.iterable(candidates) or not (sizes := list(candidates)):
        raise ValueError(f"candidates must list numbers of components, such as range(1, 6); got {candidates!r}.")
    with threads(workers):
        selection = Selection(columns, successes, trials, failures, weights)
        table = _read(data, selection, sizes, n_starts, tree, "em")
    takes_priors = table.patterns.tree.slots.all()
    if not takes_priors and criterion in ("evidence", "laplace"):
        raise ValueError(f"criterion={criterion!r} {EVEN_NODES} Use criterion='bic', or a binary tree.")
    sizes, seed, models, rows = sorted(set(map(int, sizes))), _seed(rng), {}, {}
    states: dict[int, em.State] = {}
    with threads(workers), progress_bar(progress, STAGES * len(sizes), "stages") as advance:
        for size in sizes:
            model, states[size] = table.fit(size, int(n_starts), seed, advance, states.pop(size - 1, None))
            models[size] = model
            weak = holmes = np.nan
            if takes_priors:
                weak = negative_log_evidence(table.patterns, states[size], holmes=False)
                holmes = negative_log_evidence(table.patterns, states[size], holmes=True)
            rows[size] = model.loglik, holmes, model.aic, model.bic, weak
    frame = pd.DataFrame.from_dict(
        rows, orient="index", columns=["loglik", "laplace", "aic", "bic", "evidence"]
    ).rename_axis("n_components")
    if np.isinf(frame[criterion]).all():
        raise ValueError(
            "Under the prior, every candidate loses a component. Add smaller ones, or use criterion='bic'."
        )
    return MixtureSelection(frame, models[frame[criterion].idxmin()])


def _read(data: Any, selection: Selection, sizes: list[Any], n_starts: Any, tree: Any, method: str) -> DistinctRows:
    limits = [("n_starts", n_starts, 10_000), *(("n_components", size, MOST_COMPONENTS) for size in sizes)]
    for name, value, most in limits:
        if not (isinstance(value, numbers.Real) and 1 <= float(value) <= most and float(value).is_integer()):
            raise ValueError(f"{name} must be a whole number from 1 to {most:,}; got {value!r}.")
    counts = read_counts(data, selection)
    block, weights, _ = counts.filled()
    weights = np.ones(len(block.totals)) if weights is None else weights
    rows = Sample(block, weights, np.arange(block.n_categories)).distinct()
    if max(sizes) > 1 and (np.count_nonzero(block.sums()) < 2 or block.totals.max() < 2):
        raise ValueError("No components can be told apart: that takes totals above 1, and two categories that occur.")
    if max(sizes) > len(rows.weights):
        raise ValueError(f"{max(sizes)} components are too many for {len(rows.weights)} distinct rows of counts.")
    named = None if tree is None else tree_of(counts, tree)
    return DistinctRows.of(rows, counts.selection.without_rows(), named, method)


def _seed(rng: Seed) -> int:
    """Each size draws from a stream of its own, so that it does not depend on which others are tried."""
    return int(np.random.default_rng(rng).integers(2**63))
