"""A binary tree whose shares have a trend in the log of the row's total."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from polya._choice.slopes import Line, fit_line, score_statistic
from polya._data.counts import Counts
from polya._data.selection import Selection
from polya._fit import records
from polya._information.hyperposterior import Hyperposterior
from polya._numerics.types import Array
from polya._ranking.posterior import Posterior
from polya._report import MOST_ROWS, Grid, Summary, label, number
from polya._storage.values import Record
from polya._tallies.block import Block, distinct
from polya._trees.estimate import node_priors
from polya._trees.law import TreeLaw
from polya._trees.models import TreeModel, read_tree
from polya._trees.naming import NamedTree
from polya._trees.sample import Sample
from polya._trees.summary import side_by_side

_LINE_KEYS = ["level", "theta", "prior", "slope", "centre", "variance"]


def fit_trend(sample: Sample, flat: TreeLaw, selection: Selection) -> TreeTrend | None:
    """From the sample's fit without a trend. None if no node has a clear slope."""
    tree = flat.tree
    totals = sample.block.totals
    # The extended BIC (Chen and Chen 2008) allows for the search among the nodes.
    price = math.log(sample.weights.sum()) + 2 * math.log(len(tree.branches))
    level = np.log(flat.weights[:, 0] / flat.weights[:, 1])
    theta = 1 / flat.concentration
    sloped = {}
    for node, table in enumerate(tree.split(tree.summed(sample.block))):
        rows = np.flatnonzero(table.totals)
        own = table.take(rows), np.log(totals[rows]), sample.weights[rows], level[node], theta[node]
        if len(rows) and np.ptp(own[1]) and score_statistic(*own) > price:
            sloped[node] = fit_line(*own)
    if not sloped:
        return None
    tallies = tree.tallies(sample.block, sample.weights)
    flat_lines = map(Line, level, theta, node_priors(tree, tallies))
    trend = TreeTrend(
        loglik=math.nan,
        nobs=tallies.nobs,
        _selection=selection,
        _named=NamedTree(tree, selection.categories),
        _lines=[sloped.get(node, line) for node, line in enumerate(flat_lines)],
        _totals=[int(totals.min()), int(totals.max())],
    )
    return replace(trend, loglik=float(sample.weights @ trend._logpmf(sample.block)))


@dataclass(frozen=True, eq=False, repr=False)
class TreeTrend(TreeModel):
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
    _lines: list[Line]  # by node
    _totals: list[int]  # the least and the greatest that were fitted

    @property
    def nodes(self) -> pd.DataFrame:
        """By node: its `branches`, the `slope` of the first one's log odds in the log total, and its `rho`."""
        rows = [
            (branches, line.slope, line.theta / (1 + line.theta))
            for branches, line in zip(self._named.branches, self._lines, strict=True)
        ]
        return pd.DataFrame(rows, self._named.nodes, ["branches", "slope", "rho"])

    def summary(self) -> Summary:
        """What was fitted, and the nodes that have a slope."""
        facts = self._facts()
        sloped = self.nodes.query("slope != 0")
        facts["Nodes"] = f"{len(self._lines):,}, of which {len(sloped):,} with a slope"
        rows = [
            (label(name), side_by_side(list(map(label, branches))), number(slope, 3), number(rho, 3))
            for name, branches, slope, rho in sloped.head(MOST_ROWS).itertuples()
        ]
        caption = "A slope is that of the first branch's log odds, in the log of the row's total."
        grid = Grid(("node", "branches", "slope", "rho"), rows, caption, labels=2)
        return Summary.of(self._name, facts, [grid], [])

    @property
    def _name(self) -> str:
        return "Dirichlet tree with a trend in the total"

    def _posterior(self, counts: Counts) -> Posterior:
        totals, group = distinct(np.concatenate(counts.map_whole(lambda _, block, __: block.totals)))
        priors = [line.prior_at(self._log_total(totals)) for line in self._lines]
        flat = np.zeros_like(group)
        groups = [group if line.slope else flat for line in self._lines]
        return self._posterior_under([priors], counts, fitted=False, groups=groups)

    def _logpmf(self, block: Block) -> Array:
        tree = self._named.tree
        log_total = self._log_total(block.totals)
        tables = zip(self._lines, tree.split(tree.summed(block)), strict=True)
        return sum((line.logpmf(table, log_total) for line, table in tables), np.zeros(len(log_total)))

    def _log_total(self, totals: Array) -> Array:
        return np.log(totals.clip(self._totals[0], self._totals[1]))

    @property
    def _n_parameters(self) -> int:
        return sum(2 + bool(line.slope) for line in self._lines)

    def _record(self) -> Record:
        record = Record(
            self._tree_record(),
            loglik=self.loglik,
            nobs=self.nobs,
            lines=[Record(zip(_LINE_KEYS, line, strict=True), prior=records.write(line.prior)) for line in self._lines],
            totals=self._totals,
        )
        return Record(tree_trend=record)

    @classmethod
    def _from_record(cls, record: dict[str, Any]) -> TreeTrend:
        lines = [line | {"prior": records.read(Hyperposterior, line["prior"])} for line in record["lines"]]
        return cls(
            **read_tree(record),
            loglik=record["loglik"],
            nobs=record["nobs"],
            _lines=[Line(*(line[key] for key in _LINE_KEYS)) for line in lines],
            _totals=record["totals"],
        )
