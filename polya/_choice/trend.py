"""A binary tree whose shares have a trend in the log of the row's total."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np
import pandas as pd

from polya._aliases import CountArgs, Table
from polya._choice.slopes import Line, fit_line, score_statistic
from polya._data.counts import Counts
from polya._data.read import read_counts_like
from polya._data.selection import Selection
from polya._estimation.scales import rho_of
from polya._fit import records
from polya._fit.criteria import Scored
from polya._fit.summary import describe_counts
from polya._information.hyperposterior import Hyperposterior
from polya._numerics.types import Array
from polya._ranking.posterior import Posterior
from polya._report import MOST_ROWS, Grid, Summary, amount, label, number
from polya._storage.files import Saved
from polya._storage.values import Record
from polya._tallies.block import Block, distinct
from polya._tallies.tree import Tree
from polya._trees.estimate import node_priors, tree_posterior
from polya._trees.law import TreeLaw
from polya._trees.naming import NamedTree
from polya._trees.nodes import node_frame
from polya._trees.sample import Sample
from polya._trees.summary import side_by_side

_LINE_KEYS = ["level", "theta", "prior", "slope", "centre", "variance"]


def fit_trend(sample: Sample, flat: TreeLaw, selection: Selection) -> TreeTrend | None:
    """From the sample's fit without a trend. None if no node has a clear slope."""
    tree = flat.tree
    totals = sample.block.totals
    summed = tree.summed(sample.block)
    # The extended BIC (Chen and Chen 2008) allows for the search among the nodes.
    price = math.log(sample.weights.sum()) + 2 * math.log(len(tree.branches))
    level = np.log(flat.weights[:, 0] / flat.weights[:, 1])
    sloped = {}
    for node, table in enumerate(tree.split(summed)):
        rows = np.flatnonzero(table.totals)
        own = table.take(rows), np.log(totals[rows]), sample.weights[rows], level[node], 1 / flat.concentration[node]
        if len(rows) and np.ptp(own[1]) and score_statistic(*own) > price:
            sloped[node] = fit_line(*own)
    if not sloped:
        return None
    tallies = tree.tallies(sample.block, sample.weights)
    priors = node_priors(tree, tallies)
    lines = [sloped.get(n, Line(level[n], 1 / flat.concentration[n], prior)) for n, prior in enumerate(priors)]
    trend = TreeTrend(
        loglik=math.nan,
        nobs=tallies.nobs,
        _selection=selection,
        _named=NamedTree(tree.relabelled(sample.order), selection.categories),
        _lines=lines,
        _totals=[int(totals.min()), int(totals.max())],
    )
    return replace(trend, loglik=float(sample.weights @ trend._logpmf(summed, tree)))


@dataclass(frozen=True, eq=False, repr=False)
class TreeTrend(Scored, Saved):
    """A tree whose log odds are linear in the log of the row's total. It can be the `best` of `polya.select_model`.

    Beyond the fitted totals the trend is held level. Methods that take `data` pick its columns as `Fit`'s do.

    Attributes
    ----------
    tree
        Nested tuples of the categories' labels.
    nodes
        A frame with each node's `branches`, the `slope` of the first one's log odds, and its `rho`.
    loglik, aic, bic, nobs
        As in a `Fit`.

    Examples
    --------
    >>> import numpy as np
    >>> import polya
    >>> tries = np.arange(10, 400, 5)
    >>> hits = tries**2 // (tries + 900)
    >>> polya.select_model(np.c_[tries - hits, hits]).best.nodes["slope"].round().tolist()
    [-1.0]
    """

    loglik: float
    nobs: float
    _selection: Selection
    _named: NamedTree
    _lines: list[Line]  # by node
    _totals: list[int]  # the least and the greatest that were fitted

    _name = "Dirichlet tree with a trend in the total"

    @property
    def tree(self) -> tuple:
        """Nested tuples of the categories' labels, as `tree=` takes them."""
        return self._named.nested

    @property
    def nodes(self) -> pd.DataFrame:
        """By node: its `branches`, the `slope` of the first one's log odds in the log total, and its `rho`."""
        theta = np.array([line.theta for line in self._lines])
        frame = node_frame(self._named, np.zeros((len(theta), 2)), theta)[["branches"]]
        return frame.assign(slope=[line.slope for line in self._lines], rho=rho_of(theta))

    def summary(self) -> Summary:
        """What was fitted, and the nodes that have a slope."""
        facts = {"Rows": amount(self.nobs), **describe_counts(self._selection), "Log-likelihood": self._scores()}
        sloped = self.nodes.query("slope != 0")
        facts["Nodes"] = f"{len(self._lines):,}, of which {len(sloped):,} with a slope"
        rows = [
            (label(name), side_by_side(list(map(label, branches))), number(slope, 3), number(rho, 3))
            for name, branches, slope, rho in sloped.head(MOST_ROWS).itertuples()
        ]
        caption = "A slope is that of the first branch's log odds, in the log of the row's total."
        grid = Grid(("node", "branches", "slope", "rho"), rows, caption, labels=2)
        return Summary.of(self._name, facts, [grid], [])

    def logpmf(self, data: Table, **counts: Unpack[CountArgs]) -> pd.Series:
        """The log probability of each row, given its total."""
        picked = read_counts_like(data, self._selection, counts)
        return pd.Series(self._of_rows(picked), picked.table.index, name="logpmf")

    def _of_rows(self, counts: Counts) -> Array:
        tree = self._named.tree
        return np.concatenate(counts.map_whole(lambda _, block, __: self._logpmf(tree.summed(block), tree)))

    def posterior(self, data: Table, **counts: Unpack[CountArgs]) -> Posterior:
        """What each row's own proportions are likely to be: pulled toward those of rows with a like total."""
        return self._posterior(read_counts_like(data, self._selection, counts))

    def _posterior(self, counts: Counts) -> Posterior:
        totals, group = distinct(np.concatenate(counts.map_whole(lambda _, block, __: block.totals)))
        priors = [line.prior_at(self._log_total(totals)) for line in self._lines]
        flat = np.zeros_like(group)
        groups = [group if line.slope else flat for line in self._lines]
        return tree_posterior(counts, self._named, [priors], self._name, groups=groups)

    def _logpmf(self, summed: Block, tree: Tree) -> Array:
        log_total = self._log_total(summed.totals)
        tables = zip(self._lines, tree.split(summed), strict=True)
        return sum((line.logpmf(table, log_total) for line, table in tables), np.zeros(len(log_total)))

    def _log_total(self, totals: Array) -> Array:
        return np.log(totals.clip(self._totals[0], self._totals[1]))

    @property
    def _n_parameters(self) -> int:
        return sum(2 + bool(line.slope) for line in self._lines)

    def _record(self) -> Record:
        record = Record(
            loglik=self.loglik,
            nobs=self.nobs,
            selection=records.write(self._selection),
            tree=self._named.record(),
            lines=[Record(zip(_LINE_KEYS, line, strict=True), prior=records.write(line.prior)) for line in self._lines],
            totals=self._totals,
        )
        return Record(tree_trend=record)

    @classmethod
    def _from_record(cls, record: dict[str, Any]) -> TreeTrend:
        selection = records.read(Selection, record["selection"])
        lines = [line | {"prior": records.read(Hyperposterior, line["prior"])} for line in record["lines"]]
        return cls(
            loglik=record["loglik"],
            nobs=record["nobs"],
            _selection=selection,
            _named=NamedTree.from_record(record["tree"], selection.categories),
            _lines=[Line(*(line[key] for key in _LINE_KEYS)) for line in lines],
            _totals=record["totals"],
        )
