"""What fitted trees, trends and mixtures have in common."""

from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
import pandas as pd

from polya._aliases import CountArgs, Table
from polya._data.counts import Counts
from polya._data.read import read_counts_like
from polya._data.selection import Selection
from polya._fit import records
from polya._fit.criteria import Scored
from polya._fit.summary import describe_counts
from polya._information.hyperposterior import Hyperposterior
from polya._numerics.types import Array
from polya._ranking.posterior import Posterior
from polya._ranking.tree_posteriors import TreePosteriors
from polya._report import amount
from polya._storage.files import Saved
from polya._storage.values import Record
from polya._tallies.block import Block
from polya._tallies.tree import Tree
from polya._trees.naming import NamedTree

# Each node takes some calls, which so many rows pay for.
_FEWEST_ROWS = 1024


@dataclass(frozen=True, eq=False, repr=False)
class RowModel(Scored, Saved):
    """A fitted law of a row, given its total."""

    _selection: Selection

    def logpmf(self, data: Table, **counts: Unpack[CountArgs]) -> pd.Series:
        """The log probability of each row, given its total."""
        picked = read_counts_like(data, self._selection, counts)
        values = picked.map_whole(lambda _, block, __: self._logpmf(block), _FEWEST_ROWS)
        return pd.Series(np.concatenate(values), picked.table.index, name="logpmf")

    def _logpmf(self, block: Block) -> Array:
        raise NotImplementedError

    def _facts(self, **more: str) -> dict[str, str]:
        """The head of a summary."""
        return {"Rows": amount(self.nobs), **describe_counts(self._selection), **more, "Log-likelihood": self._scores()}


@dataclass(frozen=True, eq=False, repr=False)
class TreeModel(RowModel):
    """One that splits the total along a tree."""

    _named: NamedTree

    @property
    def tree(self) -> tuple:
        """Nested tuples of the categories' labels, as `tree=` takes them."""
        return self._named.nested

    def posterior(self, data: Table, **counts: Unpack[CountArgs]) -> Posterior:
        """What each row's own proportions are likely to be, allowing for the uncertainty of each node's estimates.

        A trend pulls a row toward those with a like total, and a mixture toward each component by the chance of being
        in it.
        """
        return self._posterior(read_counts_like(data, self._selection, counts, weighted=True))

    def _posterior(self, counts: Counts) -> Posterior:
        raise NotImplementedError

    def _posterior_under(
        self,
        priors: list[list[Hyperposterior]],
        counts: Counts,
        *,
        fitted: bool,
        groups: list[Array] | None = None,
        weight: Array | None = None,
    ) -> Posterior:
        """The arguments are those of `TreePosteriors`, with one group and one component by default."""
        counts.require_dense()
        block = counts.whole()[0]
        rows = len(block.totals)
        laws = TreePosteriors(
            tree=self._named.tree,
            priors=priors,
            weight=np.ones((1, rows)) if weight is None else weight,
            groups=groups or [np.zeros(rows, np.intp)] * len(priors[0]),
            counts=block.dense(),
            totals=block.totals,
            fitted=fitted,
        )
        return Posterior(laws, counts.table.index, self._selection.categories, _law=self._name)

    @property
    def _name(self) -> str:
        return "Dirichlet tree"

    def _tree_record(self) -> Record:
        tree = Record(branches=self._named.tree.branches, prefixes=self._named.prefixes)
        return Record(selection=records.write(self._selection), tree=tree)


def read_tree(record: dict[str, Any]) -> dict[str, Any]:
    """The fields of a `TreeModel`."""
    selection = records.read(Selection, record["selection"])
    tree = Tree(len(selection.categories), record["tree"]["branches"])
    return {"_selection": selection, "_named": NamedTree(tree, selection.categories, record["tree"]["prefixes"])}
