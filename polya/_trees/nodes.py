"""The frames and the test that join a tree's nodes, each of which is a `Fit` of its own table."""

import math
from collections.abc import Iterable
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
from polya._estimation.estimators import STATUSES, status_codes
from polya._estimation.scales import rho_of
from polya._fit.fit import Fit
from polya._information.fisher_matrix import check_matrix
from polya._numerics.f_law import log_chi_square_tail
from polya._numerics.types import Array
from polya._tallies.tree import Tree
from polya._trees.naming import NamedTree, index_of

# Each node tested costs a bootstrap.
_MOST_TESTED = 10


def block_diagonal(named: NamedTree, blocks: Iterable[pd.DataFrame | None], parametrization: str) -> pd.DataFrame:
    """From a matrix for each node. One that is None is filled with NaN."""
    widths = named.tree.widths
    check_matrix(2, parametrization)
    checks.require_matrix(int(widths.sum()), "Here each branch counts as one. tidy() needs no matrix.")
    matrices = []
    labels: list[Any] = []
    for block, branches in zip(blocks, named.branches, strict=True):
        matrices.append(np.full((len(branches),) * 2, np.nan) if block is None else block)
        labels += branches if parametrization == "alpha" else [*branches[:-1], "rho"]
    # from_arrays would take a label that is a tuple for several levels.
    codes, levels = zip(*map(pd.factorize, (named.nodes.repeat(widths), index_of(labels))), strict=True)
    index = pd.MultiIndex(levels, codes, names=["node", "branch"])
    return pd.DataFrame(block_diag(*matrices), index, index.copy())


def joint_goodness_of_fit(
    tree: Tree, fits: list[Fit], counts: Counts, n_resamples: int | None, rng: Seed
) -> GoodnessOfFit:
    """Given their totals the nodes are independent, so Fisher's (1932) method joins their p-values."""
    n_resamples = resamples(n_resamples)
    rng = np.random.default_rng(rng)
    block, weights, _ = counts.filled()
    largest = np.argsort([-fit._fitted.tallies.sums[0, -1] for fit in fits], kind="stable")[:_MOST_TESTED]
    tests = []
    refusals = []
    for node, table in enumerate(tree.split(tree.summed(block))):
        if node in largest:
            own = read_counts(table.counts.T, Selection(range(table.n_categories), weights=weights))
            try:
                tests.append(goodness_of_fit(fits[node]._fitted, own, n_resamples, rng))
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
        method=f"Fisher's method, over the tests of {len(tests)} of {len(fits):,} nodes",
        _frequencies=pd.concat([test.frequencies for test in tests], ignore_index=True),
    )


def node_frame(named: NamedTree, proportions: Array, theta: Array) -> pd.DataFrame:
    """A row for each node, from its (N, B) proportions and its theta."""
    columns = {
        "branches": named.branches,
        "shares": [tuple(own[:width]) for own, width in zip(proportions.tolist(), named.tree.widths, strict=True)],
        "rho": rho_of(theta),
        "status": [STATUSES[code] for code in status_codes(theta, ~np.isnan(proportions[:, 0]))],
    }
    return pd.DataFrame(columns, named.nodes)
