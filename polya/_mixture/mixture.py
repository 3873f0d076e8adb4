"""Mixtures of Dirichlet-multinomials: the clusters in a count table."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Unpack

import numpy as np
import pandas as pd

from polya import plot
from polya._aliases import Columns, CountArgs, PerRow, Seed, Table, with_shared_help
from polya._blocks import threads
from polya._data.read import read_counts, read_counts_like
from polya._data.selection import Selection
from polya._errors import warn_unconverged
from polya._estimation.priors import weak_prior
from polya._estimation.scales import concentration_of
from polya._extras import progress_bar
from polya._fit.by_group import ByGroup
from polya._fit.logpmf import block_logpmf
from polya._fit.summary import model_name
from polya._information.hyperposterior import Hyperposterior, hyperposterior
from polya._mixture import em
from polya._mixture import starts as search
from polya._mixture.clusters import Clusters, log_total, read_fields
from polya._mixture.evidence import negative_log_evidence
from polya._mixture.patterns import Patterns, distinct_rows
from polya._mixture.summary import summarise, summarise_selection
from polya._mixture.tree_mixture import TreeMixture
from polya._numerics.least_squares import dot
from polya._numerics.types import Array
from polya._ranking.learned import LearnedPrior
from polya._ranking.posterior import Posterior
from polya._report import Summary
from polya._storage.values import Record
from polya._tallies.block import Block
from polya._tallies.tallies import Tallies, pool
from polya._trees.learn import tree_of
from polya._trees.naming import NamedTree, TreeSpec

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_COMPONENTS = 200
CRITERIA = ("evidence", "laplace", "aic", "bic")
_EVEN_NODES = "needs a tree whose nodes all have the same number of branches."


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
        table = DistinctRows.read(data, selection, [n_components], n_starts, tree)
        table = table.under_weak_prior() if method == "map" else table
        with progress_bar(progress, search.STAGES, "stages") as advance:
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
        table = DistinctRows.read(data, selection, sizes, n_starts, tree)
    if not table.takes_priors and criterion in ("evidence", "laplace"):
        raise ValueError(f"criterion={criterion!r} {_EVEN_NODES} Use criterion='bic', or a binary tree.")
    sizes, seed, models, rows = sorted(set(map(int, sizes))), _seed(rng), {}, {}
    states: dict[int, em.State] = {}
    with threads(workers), progress_bar(progress, search.STAGES * len(sizes), "stages") as advance:
        for size in sizes:
            model, states[size] = table.fit(size, int(n_starts), seed, advance, states.pop(size - 1, None))
            models[size] = model
            weak = holmes = np.nan
            if table.takes_priors:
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


def _seed(rng: Seed) -> int:
    """Each size draws from a stream of its own, so that it does not depend on which others are tried."""
    return int(np.random.default_rng(rng).integers(2**63))


@dataclass(frozen=True, eq=False, repr=False)
class Mixture(ByGroup, Clusters):
    """The result of `polya.fit_mixture`. Components are numbered from 0, the heaviest first.

    Methods that take `data` pick its columns as `Fit`'s do.

    Attributes
    ----------
    weights, rho, concentration, status
        Series by component.
    alpha, proportions
        Frames of components by categories.
    loglik, aic, bic, nobs, converged
        As in a `Fit`.

    Examples
    --------
    >>> import polya
    >>> plots = polya.datasets.rodents()
    >>> polya.fit_mixture(plots, 2, rng=0).predict(plots).value_counts().tolist()
    [15, 9]
    """

    def summary(self) -> Summary:
        """The components, and the categories that set each apart."""
        components = pd.concat([self.weights, self.rho, self.status], axis=1)
        law = model_name(len(self._selection.categories))
        return summarise(self._selection, self.nobs, self._scores(), components, self.proportions, self.converged, law)

    def tidy(self) -> pd.DataFrame:
        """For each component, a row for each alpha and proportion, the concentration, rho and the weight.

        The columns are `component` and those of `Fit.tidy()` as far as `estimate`. A mixture has no standard errors.
        """
        frame = self._tidy(None)
        weights = frame[frame["parameter"] == "rho"].assign(parameter="weight", estimate=self._weights)
        return pd.concat([frame, weights]).sort_index(kind="stable", ignore_index=True)

    def posterior(self, data: Table, **counts: Unpack[CountArgs]) -> Posterior:
        """What each row's own proportions are likely to be: pulled toward each component by the chance of being in it.

        It allows for the uncertainty of each component's proportions and rho.
        """
        picked = read_counts_like(data, self._selection, counts)
        return Posterior.under(self._learned, picked, self._selection.categories)

    def _record(self) -> Record:
        return Record(mixture=self._fields())

    @classmethod
    def _from_record(cls, record: dict[str, Any]) -> Mixture:
        return cls(**read_fields(record))

    def _log_densities(self, block: Block, components: Array) -> list[Array]:
        concentration = concentration_of(np.where(self._theta > 0, self._theta, 0))
        return [block_logpmf(block, self._proportions[c], concentration[c]) for c in components]

    @cached_property
    def _learned(self) -> LearnedPrior:
        """One node for each component that holds rows."""
        used = np.flatnonzero(self._weights)
        tallies = self._tallies.take(used)
        whole = weak_prior(pool([tallies], [np.zeros(len(used), np.intp)], 1))
        p, theta = hyperposterior(tallies, whole.take(np.zeros(len(used), np.intp))).predictive()
        nodes = Hyperposterior(self._weights[used, None], theta[:, None], p.T[..., None], np.zeros((len(used), 1)))
        return LearnedPrior(nodes)

    @property
    def _n_parameters(self) -> int:
        """Each component has an alpha for every category that occurs in the table."""
        width = np.count_nonzero((self._proportions > 0).any(axis=0))
        return int(len(self._weights) * (width + 1) - 1 - np.isnan(self._theta).all())


@dataclass(frozen=True, eq=False)
class DistinctRows:
    selection: Selection
    patterns: Patterns
    present: Array  # the table's categories, in the patterns' order
    named: NamedTree | None = None

    @classmethod
    def read(cls, data: Any, selection: Selection, sizes: list[Any], n_starts: Any, tree: Any) -> DistinctRows:
        limits = [("n_starts", n_starts, 10_000), *(("n_components", size, MOST_COMPONENTS) for size in sizes)]
        for name, value, most in limits:
            if not (isinstance(value, numbers.Real) and 1 <= float(value) <= most and float(value).is_integer()):
                raise ValueError(f"{name} must be a whole number from 1 to {most:,}; got {value!r}.")
        counts = read_counts(data, selection)
        patterns, present = distinct_rows(*counts.filled()[:2])
        if max(sizes) > 1 and (len(present) < 2 or patterns.block.totals.max() < 2):
            raise ValueError(
                "No components can be told apart: that takes totals above 1, and two categories that occur."
            )
        if max(sizes) > len(patterns.weights):
            raise ValueError(
                f"{max(sizes)} components are too many for {len(patterns.weights)} distinct rows of counts."
            )
        table = cls(counts.selection.without_rows(), patterns, present)
        return table if tree is None else table.with_every_category(tree_of(counts, tree))

    def with_every_category(self, named: NamedTree | None) -> DistinctRows:
        """The categories that never occur join the others, since a tree has them, and a prior gives them a share."""
        width = len(self.selection.categories)
        present = np.append(self.present, np.setdiff1d(np.arange(width), self.present))
        tree = named.tree.relabelled(present.argsort()) if named else None
        patterns = Patterns.of(replace(self.patterns.block, n_categories=width), self.patterns.weights, tree)
        return DistinctRows(self.selection, patterns, present, named)

    @property
    def takes_priors(self) -> bool:
        """A prior would give a share to the padding of a node with fewer branches than others."""
        return self.named is None or bool(self.named.tree.slots.all())

    def under_weak_prior(self) -> DistinctRows:
        if not self.takes_priors:
            raise ValueError(f"method='map' {_EVEN_NODES} Use method='em', or a binary tree.")
        table = self if self.named else self.with_every_category(None)
        return replace(table, patterns=replace(table.patterns, prior=weak_prior(table.patterns.pooled)))

    def fit(
        self, size: int, starts: int, seed: int, advance: Callable[[int], object], smaller: em.State | None = None
    ) -> tuple[Mixture | TreeMixture, em.State]:
        rng = np.random.default_rng([seed, size])
        state, converged = search.best_mixture(self.patterns, size, starts, rng, advance, smaller)
        if not converged:
            warn_unconverged(f"EM stopped short of the maximum. {size} components may be more than the data support.")
        return self.result(state, converged), state

    def result(self, state: em.State, converged: bool) -> Any:
        """A `Mixture` or a `TreeMixture`."""
        order = np.argsort(-state.weights[0], kind="stable")
        weights, shares, theta = (part[0, order] for part in state[:3])
        tallies = self.patterns.tallies(state.responsibilities[0][:, order])
        common = np.nan, self.patterns.pooled.nobs, converged, self.selection, weights
        mixture: Clusters
        if self.named:
            mixture = TreeMixture(*common, shares, theta, tallies, self.named)
        else:
            proportions = np.zeros((len(weights), len(self.selection.categories)))
            proportions[:, self.present] = shares[:, 0]
            proportions[weights == 0] = np.nan
            mixture = Mixture(*common, proportions, theta[:, 0], self._in_table_order(tallies))
        block = self.patterns.block
        rows = replace(block, n_categories=len(self.selection.categories), category=self.present[block.categories])
        loglik = dot(log_total(mixture._log_joint(rows)), self.patterns.weights)
        return replace(mixture, loglik=float(loglik))

    def _in_table_order(self, tallies: Tallies) -> Tallies:
        width = len(self.selection.categories)
        group, category = np.divmod(tallies.cell, tallies.n_categories + 1)
        cell = group * (width + 1) + np.append(self.present, width)[category]
        # Pooling sorts the entries.
        return pool([replace(tallies, n_categories=width, cell=cell)], [np.arange(tallies.n_groups)], tallies.n_groups)
