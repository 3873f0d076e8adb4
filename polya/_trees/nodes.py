"""A fitted tree as a `Fit` of each node's own table, and the frames and the test that join those."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from polya._aliases import Seed
from polya._data.counts import Counts
from polya._data.read import read_counts
from polya._data.selection import Selection
from polya._diagnostics.goodness_of_fit import GoodnessOfFit, goodness_of_fit
from polya._diagnostics.test_result import resamples
from polya._distributions import checks
from polya._estimation.estimators import STATUSES, Estimates, Estimator, status_codes
from polya._estimation.scales import rho_of
from polya._estimation.table_estimate import TableEstimate, Variances
from polya._fit.fit import Fit
from polya._information.fisher_matrix import check_matrix
from polya._numerics.f_law import log_chi_square_tail
from polya._numerics.types import Array
from polya._tallies.row_sample import RowSample
from polya._tallies.tallies import Tallies
from polya._tallies.tree import unpadded
from polya._trees.naming import NamedTree, index_of

# Each node tested costs a bootstrap.
_MOST_TESTED = 10


@dataclass(frozen=True, eq=False)
class NodeFits:
    named: NamedTree
    tallies: Tallies  # a group for each node
    method: str
    found: Estimates
    sample: RowSample | None = None  # of the table's rows
    sandwiches: list[Variances | None] | None = None  # from a file

    @cached_property
    def fits(self) -> list[Fit]:
        tree = self.named.tree
        names = self.named.names
        sample = self.sample
        tables = sample and tree.split(tree.summed(sample.block.copy(np.int64)))
        fits = []
        for node, own in enumerate(tree.branches):
            found = Estimates(*(part[[node]] for part in self.found))
            fitted = TableEstimate(
                tallies=unpadded(self.tallies, np.array([node]), len(own)),
                selection=Selection(index_of([names[branch] for branch in own])),
                estimator=Estimator(self.method),
                found=found._replace(proportions=found.proportions[:, : len(own)]),
                sandwich=self.sandwiches[node] if self.sandwiches else None,
            )
            if sample and tables:
                table = next(tables)
                rows = np.flatnonzero(table.totals)
                fitted = replace(fitted, held=replace(sample, block=table).take(rows) if len(rows) else None)
            fits.append(Fit(fitted))
        return fits

    @property
    def index(self) -> pd.Index:
        return index_of(self.named.names[len(self.named.categories) :], "node")

    def tidy(self, confidence_level: float) -> pd.DataFrame:
        parts = [fit.tidy(confidence_level=confidence_level) for fit in self.fits]
        frame = pd.concat(parts, ignore_index=True).rename(columns={"category": "branch"})
        frame.insert(0, "node", self.index.repeat(list(map(len, parts))))
        return frame

    def matrix(self, of_fit: Callable[[Fit], pd.DataFrame], parametrization: str, *boundaries: str) -> pd.DataFrame:
        """Block diagonal. A node's block is NaN unless it is interior, or at one of the `boundaries`."""
        widths = self.named.tree.widths
        check_matrix(2, parametrization)
        checks.require_matrix(int(widths.sum()), "Here each branch counts as one. tidy() needs no matrix.")
        blocks = []
        labels: list[Any] = []
        for fit, width in zip(self.fits, widths, strict=True):
            known = fit.status in ("interior", *boundaries)
            blocks.append(of_fit(fit).to_numpy() if known else np.full((width, width), np.nan))
            branches = list(fit.proportions.index)
            labels += branches if parametrization == "alpha" else [*branches[:-1], "rho"]
        # from_arrays would take a label that is a tuple for several levels.
        codes, levels = zip(
            *(pd.factorize(part) for part in (self.index.repeat(widths), index_of(labels))), strict=True
        )
        index = pd.MultiIndex(levels, codes, names=["node", "branch"])
        return pd.DataFrame(block_diag(*blocks), index, index.copy())

    def goodness_of_fit(self, counts: Counts, n_resamples: int | None, rng: Seed) -> GoodnessOfFit:
        """Given their totals the nodes are independent, so Fisher's (1932) method joins their p-values."""
        n_resamples = resamples(n_resamples)
        rng = np.random.default_rng(rng)
        block, weights, _ = counts.filled()
        largest = np.argsort(-self.tallies.sums[:, -1], kind="stable")[:_MOST_TESTED]
        tests = []
        refusals = []
        for node, table in enumerate(self.named.tree.split(self.named.tree.summed(block))):
            if node in largest:
                own = read_counts(table.counts.T, Selection(range(table.n_categories), weights=weights))
                try:
                    tests.append(goodness_of_fit(self.fits[node]._fitted, own, n_resamples, rng))
                except ValueError as refusal:
                    refusals.append(refusal)
        if not tests:
            raise refusals[0]
        if len(tests) == 1 and not refusals:
            return tests[0]
        evidence = -2 * sum(test.log_pvalue for test in tests)
        log_pvalue = log_chi_square_tail(evidence, 2 * len(tests)) if evidence < math.inf else -math.inf
        return GoodnessOfFit(
            statistic=sum(test.statistic for test in tests),
            pvalue=math.exp(log_pvalue),
            log_pvalue=log_pvalue,
            df=None,
            method=f"Fisher's method, over the tests of {len(tests)} of {len(self.fits):,} nodes",
            _frequencies=pd.concat([test.frequencies for test in tests], ignore_index=True),
        )


def node_frame(named: NamedTree, proportions: Array, theta: Array) -> pd.DataFrame:
    """A row for each node, from its (N, B) proportions and its theta."""
    names = named.names
    branches = named.tree.branches
    columns = {
        "branches": [tuple(names[branch] for branch in own) for own in branches],
        "shares": [tuple(shares[: len(own)]) for shares, own in zip(proportions.tolist(), branches, strict=True)],
        "rho": rho_of(theta),
        "status": [STATUSES[code] for code in status_codes(theta, ~np.isnan(proportions[:, 0]))],
    }
    return pd.DataFrame(columns, index_of(names[len(named.categories) :], "node"))
