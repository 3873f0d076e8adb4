"""Fit a Dirichlet-tree multinomial to a table."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal, Unpack

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from polya._aliases import Columns, CountArgs, PerRow, Seed, Table, TableOrChunks, WeightedArgs, with_shared_help
from polya._blocks import threads
from polya._data.counts import Counts, TalliedTable, TallyRequest
from polya._data.read import read_counts, read_counts_like, read_tallies
from polya._data.selection import Selection
from polya._data.tables import is_dask
from polya._diagnostics.goodness_of_fit import GoodnessOfFit
from polya._errors import CountsError, warn_unconverged
from polya._estimation.estimators import Estimates
from polya._estimation.loglik import log_likelihood
from polya._estimation.table_estimate import Variances
from polya._fit import records
from polya._fit.criteria import Scored
from polya._fit.summary import METHOD_NAMES, describe_counts
from polya._information.cramer_rao import Parametrization
from polya._information.hyperposterior import Hyperposterior
from polya._ranking.posterior import Posterior
from polya._report import Summary, amount, shown
from polya._storage.files import Saved
from polya._storage.values import Record
from polya._tallies.tallies import Tallies
from polya._tallies.tree import Tree
from polya._trees import drawing
from polya._trees.distribution import DirichletTreeMultinomial
from polya._trees.estimate import estimate_nodes, law_of, node_priors, tree_posterior
from polya._trees.law import TreeLaw
from polya._trees.learn import tree_of
from polya._trees.naming import NamedTree, TreeSpec
from polya._trees.nodes import NodeFits, node_frame
from polya._trees.summary import summarise

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_METHODS = ("newton", "fixed-point", "map")


@with_shared_help
def fit_tree(
    data: TableOrChunks,
    tree: TreeSpec = "learned",
    columns: Columns | None = None,
    *,
    successes: PerRow | None = None,
    trials: PerRow | None = None,
    failures: PerRow | None = None,
    weights: PerRow | None = None,
    method: Literal["newton", "fixed-point", "map"] = "newton",
    workers: int | None = None,
) -> TreeFit:
    """Fit a Dirichlet-tree multinomial, which splits each row's total node by node, with a rho for each node.

    Parameters
    ----------
    data
        A frame, an array, nested lists or a SciPy sparse array. Unless the tree is learned, also an iterator of
        chunks, or a Dask array or frame.
    tree
        "learned" finds a binary tree from the table. "chain" sets each column against all later ones, which is the
        generalized Dirichlet-multinomial. "columns" follows the levels of a column MultiIndex, such as a taxonomy.
        Nested tuples of labels, or a SciPy linkage matrix, give the tree itself.
    {counts}
    method
        As in `polya.fit`, for every node. With "map" no node is at a boundary, which suits the scoring of new rows.
    {workers}

    Returns
    -------
    TreeFit
        The tree, and the estimates of its nodes.

    References
    ----------
    Dennis (1991). On the hyper-Dirichlet type 1 and hyper-Liouville distributions. Communications in Statistics: Theory
    and Methods 20, 4069-4081.

    Minka (1999). The Dirichlet-tree distribution. Technical report.

    Examples
    --------
    >>> import polya
    >>> rows = [[9, 8, 3], [2, 1, 17], [5, 7, 8], [1, 0, 19], [12, 4, 4]]
    >>> polya.fit_tree(rows).tree
    (2, (0, 1))
    """
    if method not in _METHODS:
        raise ValueError(f"method must be 'newton', 'fixed-point' or 'map' for a tree; got {method!r}.")
    selection = Selection(columns, successes, trials, failures, weights)
    with threads(workers):
        if not (is_dask(data) or isinstance(data, Iterator)):
            counts = read_counts(data, selection)
            return TreeFit._of_counts(counts, tree_of(counts, tree), method)
        if isinstance(tree, str) and tree == "learned":
            raise CountsError(
                "A tree cannot be learned from chunks or Dask data, which are read only once. Learn it from some of "
                "the rows, and pass that fit's `tree`."
            )
        tallied = read_tallies(data, TallyRequest(selection, sample=True, tree=partial(_given, tree)))
        return TreeFit._of(tallied, NamedTree.of(tree, tallied.selection.categories), method)


def _given(spec: TreeSpec, categories: pd.Index) -> Tree:
    return NamedTree.of(spec, categories).tree


@dataclass(frozen=True, eq=False, repr=False)
class TreeFit(Scored, Saved):
    """The result of `polya.fit_tree`. Methods that take `data` pick its columns as `Fit`'s do.

    Attributes
    ----------
    tree
        Nested tuples of the categories' labels.
    nodes
        A frame with each node's branches, their shares, its rho and its status.
    proportions, rho
        Series by category, as the tree implies them.
    loglik, aic, bic, nobs, converged, method
        As in a `Fit`. A learned tree counts as given.

    Examples
    --------
    >>> import polya
    >>> plots = polya.datasets.rodents()
    >>> polya.fit_tree(plots).aic < polya.fit(plots).aic
    True
    """

    _selection: Selection
    _nodes: NodeFits
    _rows: int  # all that were read

    @classmethod
    def _of_counts(cls, counts: Counts, named: NamedTree, method: str = "newton") -> TreeFit:
        request = TallyRequest(counts.selection, sample=True, tree=lambda _: named.tree)
        return cls._of(TalliedTable.of(counts, request).finished(), named, method)

    @classmethod
    def _of(cls, tallied: TalliedTable, named: NamedTree, method: str) -> TreeFit:
        tallies = named.tree.by_node(tallied.tallies)
        found = estimate_nodes(named.tree, tallies, method)
        if not found.converged.all():
            warn_unconverged("Some nodes stopped short of their maximum. Try another method=.")
        nodes = NodeFits(named, tallies, method, found, tallied.thinned().sample)
        return cls(tallied.selection, nodes, tallied.footer.rows)

    @property
    def tree(self) -> tuple:
        """Nested tuples of the categories' labels, as `tree=` takes them."""
        return self._nodes.named.nested

    @property
    def nodes(self) -> pd.DataFrame:
        """By node, the root first: its `branches`, their mean `shares` of it, its `rho`, and its `status`."""
        return node_frame(self._nodes.named, *self._nodes.found[:2])

    @property
    def proportions(self) -> pd.Series:
        """The mean share of each category."""
        return pd.Series(self._law.by_category()[0], self._selection.categories, name="proportion")

    @property
    def rho(self) -> pd.Series:
        """For each category, the correlation of two draws in one row being of it. NaN where the data cannot say."""
        return pd.Series(self._law.by_category()[1], self._selection.categories, name="rho")

    @cached_property
    def loglik(self) -> float:
        """The log-likelihood, multinomial coefficient included."""
        proportions, theta = self._nodes.found[:2]
        return float(log_likelihood(self._nodes.tallies, np.nan_to_num(proportions), theta).sum())

    @property
    def nobs(self) -> float:
        """The rows that hold counts, weights included."""
        return self._nodes.tallies.nobs

    @property
    def converged(self) -> bool:
        """False only if the iterations of some node ran out."""
        return bool(self._nodes.found.converged.all())

    @property
    def method(self) -> str:
        """As given to `fit_tree`."""
        return self._nodes.method

    def summary(self) -> Summary:
        """What was fitted, and the largest nodes."""
        facts = {"Rows": amount(self.nobs), **describe_counts(self._selection)}
        facts |= {"Method": METHOD_NAMES[self.method], "Log-likelihood": self._scores()}
        return summarise(facts, self.nodes, self._law.moments()[0][self._law.tree.n_categories :], self.converged)

    def tidy(self, *, confidence_level: float = 0.95) -> pd.DataFrame:
        """The `node`, and then `Fit.tidy()` of its own table, with `branch` in place of `category`."""
        return self._nodes.tidy(confidence_level)

    def cov(
        self, kind: Literal["observed", "robust"] = "observed", *, parametrization: Parametrization = "alpha"
    ) -> pd.DataFrame:
        """`Fit.cov` of each node, by node and branch, and NaN for one that is not interior. Between nodes it is 0."""
        if kind not in ("observed", "robust"):
            raise ValueError(f"kind must be 'observed' or 'robust'; got {kind!r}.")
        return self._nodes.matrix(lambda fit: fit.cov(kind, parametrization=parametrization), parametrization)

    def fisher_information(
        self, kind: Literal["expected", "observed"] = "expected", *, parametrization: Parametrization = "alpha"
    ) -> pd.DataFrame:
        """`Fit.fisher_information` of each node, given its totals, laid out as `cov` is."""
        return self._nodes.matrix(
            lambda fit: fit.fisher_information(kind, parametrization=parametrization), parametrization, "multinomial"
        )

    def crlb(self, *, parametrization: Parametrization = "alpha") -> pd.DataFrame:
        """The Cramér-Rao bound at the estimate, given the nodes' totals, laid out as `cov` is."""
        return self._nodes.matrix(lambda fit: fit.crlb(parametrization=parametrization), parametrization, "multinomial")

    def distribution(self, n: ArrayLike) -> DirichletTreeMultinomial:
        """The fitted law of a row with total `n`, with the categories in the table's order."""
        self._require_rho("A distribution")
        return DirichletTreeMultinomial._of(n, self._nodes.named, self._law)

    def logpmf(self, data: Table, **counts: Unpack[CountArgs]) -> pd.Series:
        """The log probability of each row, given its total."""
        picked = read_counts_like(data, self._selection, counts)
        law = self._law
        values = np.concatenate(picked.map_whole(lambda _, block, __: law.logpmf(law.tree.summed(block)), 1024))
        if np.isnan(values).any():
            self._require_rho("The probability of these rows")
        return pd.Series(values, picked.table.index, name="logpmf")

    def posterior(self, data: Table, **counts: Unpack[CountArgs]) -> Posterior:
        """What each row's own proportions are likely to be, allowing for the uncertainty of each node's estimates."""
        picked = read_counts_like(data, self._selection, counts, weighted=True)
        nodes = self._nodes
        seen = all(picked.map(lambda _, block, weights: nodes.tallies.holds(nodes.named.tree.tallies(block, weights))))
        return tree_posterior(picked, nodes.named, [self._priors], "Dirichlet tree", fitted=seen)

    def goodness_of_fit(
        self,
        data: Table,
        *,
        n_resamples: int | None = None,
        rng: Seed = None,
        workers: int | None = None,
        **counts: Unpack[WeightedArgs],
    ) -> GoodnessOfFit:
        """`Fit.goodness_of_fit` of the ten largest nodes, given their totals, with one p-value for them all."""
        picked = read_counts_like(data, self._selection, counts, weighted=True)
        picked.require_weights(self._selection, self._rows)
        with threads(workers):
            return self._nodes.goodness_of_fit(picked, n_resamples, rng)

    def plot(self, *, ax: Axes | None = None) -> Axes:
        """The tree, with each node's rho and each category's proportion. Of a large tree, the 16 largest categories."""
        return drawing.draw(self._nodes.named, self._law.moments()[0], self.nodes["rho"].to_numpy(), ax)

    @cached_property
    def _law(self) -> TreeLaw:
        return law_of(self._nodes.named.tree, self._nodes.found, self.method)

    @cached_property
    def _priors(self) -> list[Hyperposterior]:
        return node_priors(self._law.tree, self._nodes.tallies)

    @property
    def _n_parameters(self) -> int:
        proportions, theta = self._nodes.found[:2]
        return int(np.maximum(np.count_nonzero(proportions > 0, axis=1) - 1, 0).sum() + (~np.isnan(theta)).sum())

    def _require_rho(self, what: str) -> None:
        if len(unknown := self._nodes.index[np.isnan(self._law.concentration)]):
            raise ValueError(
                f"{what} cannot be given: no fitted row had two counts at {shown(unknown[0])}, so its rho is "
                "unidentified. Fit again with method='map'."
            )

    def _record(self) -> Record:
        nodes = self._nodes
        sandwiches = [fit._uncertainty.sandwich if fit._fitted.has_intervals else None for fit in nodes.fits]
        record = Record(
            selection=records.write(self._selection),
            tree=nodes.named.record(),
            tallies=records.write(nodes.tallies),
            method=nodes.method,
            estimates=records.write(nodes.found),
            sandwiches=list(map(records.write, sandwiches)),
            rows=self._rows,
        )
        return Record(tree_fit=record)

    @classmethod
    def _from_record(cls, record: dict[str, Any]) -> TreeFit:
        selection = records.read(Selection, record["selection"])
        nodes = NodeFits(
            named=NamedTree.from_record(record["tree"], selection.categories),
            tallies=records.read(Tallies, record["tallies"]),
            method=record["method"],
            found=records.read(Estimates, record["estimates"]),
            sandwiches=[records.read(Variances, each) for each in record["sandwiches"]],
        )
        return cls(selection, nodes, record["rows"])
