"""Fit a Dirichlet-tree multinomial to a table."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal, Unpack

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from polya._aliases import Columns, PerRow, Seed, Table, TableOrChunks, WeightedArgs, with_shared_help
from polya._blocks import threads
from polya._data.counts import Counts, TalliedTable, TallyRequest
from polya._data.read import read_counts, read_counts_like, read_tallies
from polya._data.selection import Selection
from polya._data.tables import is_dask
from polya._diagnostics.goodness_of_fit import GoodnessOfFit
from polya._errors import CountsError, warn_unconverged
from polya._estimation.estimators import Estimates, Estimator
from polya._estimation.loglik import log_likelihood
from polya._estimation.table_estimate import TableEstimate, Variances
from polya._fit import records
from polya._fit.fit import Fit
from polya._fit.summary import METHOD_NAMES
from polya._information.cramer_rao import Parametrization
from polya._information.hyperposterior import Hyperposterior
from polya._numerics.types import Array
from polya._ranking.posterior import Posterior
from polya._report import Summary, shown
from polya._storage.values import Record
from polya._tallies.block import Block
from polya._tallies.row_sample import RowSample
from polya._tallies.tallies import Tallies
from polya._tallies.tree import Tree, unpadded
from polya._trees import drawing
from polya._trees.distribution import DirichletTreeMultinomial
from polya._trees.estimate import count_parameters, estimate_nodes, node_priors
from polya._trees.law import TreeLaw
from polya._trees.learn import tree_of
from polya._trees.models import TreeModel, read_tree
from polya._trees.naming import NamedTree, TreeSpec, index_of
from polya._trees.nodes import block_diagonal, joint_goodness_of_fit, node_frame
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
class TreeFit(TreeModel):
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

    method: str
    _tallies: Tallies  # a group for each node
    _found: Estimates
    _rows: int  # all that were read
    _sample: RowSample | None = None  # of the table's rows
    _sandwiches: list[Variances | None] | None = None  # from a file

    @classmethod
    def _of_counts(cls, counts: Counts, named: NamedTree, method: str) -> TreeFit:
        request = TallyRequest(counts.selection, sample=True, tree=lambda _: named.tree)
        return cls._of(TalliedTable.of(counts, request).finished(), named, method)

    @classmethod
    def _of(cls, tallied: TalliedTable, named: NamedTree, method: str) -> TreeFit:
        tallies = named.tree.by_node(tallied.tallies)
        found = estimate_nodes(named.tree, tallies, method)
        if not found.converged.all():
            warn_unconverged("Some nodes stopped short of their maximum. Try another method=.")
        return cls(tallied.selection, named, method, tallies, found, tallied.footer.rows, tallied.thinned().sample)

    @property
    def nodes(self) -> pd.DataFrame:
        """By node, the root first: its `branches`, their mean `shares` of it, its `rho`, and its `status`."""
        return node_frame(self._named, *self._found[:2])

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
        proportions, theta = self._found[:2]
        return float(log_likelihood(self._tallies, np.nan_to_num(proportions), theta).sum())

    @property
    def nobs(self) -> float:
        """The rows that hold counts, weights included."""
        return self._tallies.nobs

    @property
    def converged(self) -> bool:
        """False only if the iterations of some node ran out."""
        return bool(self._found.converged.all())

    def summary(self) -> Summary:
        """What was fitted, and the largest nodes."""
        facts = self._facts(Method=METHOD_NAMES[self.method])
        return summarise(facts, self.nodes, self._law.moments()[0][self._law.tree.n_categories :], self.converged)

    def tidy(self, *, confidence_level: float = 0.95) -> pd.DataFrame:
        """The `node`, and then `Fit.tidy()` of its own table, with `branch` in place of `category`."""
        parts = [fit.tidy(confidence_level=confidence_level) for fit in self._fits]
        frame = pd.concat(parts, ignore_index=True).rename(columns={"category": "branch"})
        frame.insert(0, "node", self._named.nodes.repeat(list(map(len, parts))))
        return frame

    def cov(
        self, kind: Literal["observed", "robust"] = "observed", *, parametrization: Parametrization = "alpha"
    ) -> pd.DataFrame:
        """`Fit.cov` of each node, by node and branch, and NaN for one that is not interior. Between nodes it is 0."""
        if kind not in ("observed", "robust"):
            raise ValueError(f"kind must be 'observed' or 'robust'; got {kind!r}.")
        return self._matrix(partial(Fit.cov, kind=kind), parametrization)

    def fisher_information(
        self, kind: Literal["expected", "observed"] = "expected", *, parametrization: Parametrization = "alpha"
    ) -> pd.DataFrame:
        """`Fit.fisher_information` of each node, given its totals, laid out as `cov` is."""
        return self._matrix(partial(Fit.fisher_information, kind=kind), parametrization, "multinomial")

    def crlb(self, *, parametrization: Parametrization = "alpha") -> pd.DataFrame:
        """The Cramér-Rao bound at the estimate, given the nodes' totals, laid out as `cov` is."""
        return self._matrix(Fit.crlb, parametrization, "multinomial")

    def distribution(self, n: ArrayLike) -> DirichletTreeMultinomial:
        """The fitted law of a row with total `n`, with the categories in the table's order."""
        self._require_rho("A distribution")
        return DirichletTreeMultinomial._of(n, self._named, self._law)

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
            return joint_goodness_of_fit(self._named.tree, self._fits, picked, n_resamples, rng)

    def plot(self, *, ax: Axes | None = None) -> Axes:
        """The tree, with each node's rho and each category's proportion. Of a large tree, the 16 largest categories."""
        return drawing.draw(self._named, self._law.moments()[0], self.nodes["rho"].to_numpy(), ax)

    def _logpmf(self, block: Block) -> Array:
        values = self._law.logpmf(block)
        if np.isnan(values).any():
            self._require_rho("The probability of these rows")
        return values

    def _posterior(self, counts: Counts) -> Posterior:
        seen = all(counts.map(lambda _, *rows: self._tallies.holds(self._named.tree.tallies(*rows))))
        return self._posterior_under([self._priors], counts, fitted=seen)

    def _matrix(self, of_fit: Callable[..., pd.DataFrame], parametrization: str, *boundaries: str) -> pd.DataFrame:
        """A node's block is NaN unless it is interior, or at one of the `boundaries`."""
        known = "interior", *boundaries
        blocks = (of_fit(fit, parametrization=parametrization) if fit.status in known else None for fit in self._fits)
        return block_diagonal(self._named, blocks, parametrization)

    @cached_property
    def _fits(self) -> list[Fit]:
        """Each node's, of its own table."""
        tree = self._named.tree
        sample = self._sample
        tables = sample and tree.split(tree.summed(sample.block.copy(np.int64)))
        fits = []
        for node, branches in enumerate(self._named.branches):
            found = Estimates(*(part[[node]] for part in self._found))
            held = None
            if sample and tables and (table := next(tables)).totals.any():
                held = replace(sample, block=table).take(np.flatnonzero(table.totals))
            fitted = TableEstimate(
                tallies=unpadded(self._tallies, np.array([node]), len(branches)),
                selection=Selection(index_of(branches)),
                estimator=Estimator(self.method),
                found=found._replace(proportions=found.proportions[:, : len(branches)]),
                held=held,
                sandwich=self._sandwiches[node] if self._sandwiches else None,
            )
            fits.append(Fit(fitted))
        return fits

    @cached_property
    def _law(self) -> TreeLaw:
        return TreeLaw.of(self._named.tree, *self._found[:2], mode=self.method == "map")

    @cached_property
    def _priors(self) -> list[Hyperposterior]:
        return node_priors(self._law.tree, self._tallies)

    @property
    def _n_parameters(self) -> int:
        return count_parameters(self._found.proportions > 0, np.isnan(self._found.theta))

    def _require_rho(self, what: str) -> None:
        if len(unknown := self._named.nodes[np.isnan(self._law.concentration)]):
            raise ValueError(
                f"{what} cannot be given: no fitted row had two counts at {shown(unknown[0])}, so its rho is "
                "unidentified. Fit again with method='map'."
            )

    def _record(self) -> Record:
        sandwiches = [fit._uncertainty.sandwich if fit._fitted.has_intervals else None for fit in self._fits]
        record = Record(
            self._tree_record(),
            tallies=records.write(self._tallies),
            method=self.method,
            estimates=records.write(self._found),
            sandwiches=list(map(records.write, sandwiches)),
            rows=self._rows,
        )
        return Record(tree_fit=record)

    @classmethod
    def _from_record(cls, record: dict[str, Any]) -> TreeFit:
        return cls(
            **read_tree(record),
            method=record["method"],
            _tallies=records.read(Tallies, record["tallies"]),
            _found=records.read(Estimates, record["estimates"]),
            _rows=record["rows"],
            _sandwiches=[records.read(Variances, each) for each in record["sandwiches"]],
        )
