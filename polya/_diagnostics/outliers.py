"""Exact tail probabilities of each count, under a fit."""

import numpy as np
import pandas as pd

from polya._data.counts import Counts
from polya._diagnostics.false_discovery import qvalues
from polya._distributions import tails
from polya._estimation.table_estimate import TableEstimate
from polya._numerics.special import sum_of_others

_TAILS = {"two-sided": tails.log_two_sided, "greater": tails.log_at_least, "less": tails.log_at_most}
_MOST_CELLS = 5 * 10**7
_CELLS_AT_ONCE = 2**21


def outliers(fitted: TableEstimate, counts: Counts, alternative: str) -> pd.DataFrame:
    if alternative not in _TAILS:
        raise ValueError(f"alternative must be 'two-sided', 'greater' or 'less'; got {alternative!r}.")
    fitted.require("A p-value", "multinomial", "all-or-none")
    counts.require_dense(_MOST_CELLS)
    block, weights = counts.whole()
    x, n, p = block.dense(), block.totals, fitted.proportions[:, None]
    # With two categories, an outcome of one is as likely as the matching outcome of the other.
    distinct = 1 if len(p) == 2 and alternative == "two-sided" else len(p)
    q, log_pvalue, step = sum_of_others(p, axis=0), np.empty((distinct, len(n))), _CELLS_AT_ONCE // max(len(n), 1) + 1
    for start in range(0, distinct, step):
        part = slice(start, min(start + step, distinct))
        log_pvalue[part] = _TAILS[alternative](x[part], n, p[part], q[part], fitted.concentration) + 0.0
    pvalue = np.exp(log_pvalue)
    # A count that could not have been otherwise is no test.
    tested = ((n > 0) & (((p > 0) & (p < 1)) | (x != n * p)))[:distinct] & (True if weights is None else weights > 0)
    families = zip(pvalue, tested, strict=True) if len(p) == 2 else [(pvalue, tested)]
    qvalue = np.vstack([qvalues(values, counted, weights) for values, counted in families])
    if weights is not None:
        qvalue[:, weights == 0] = 1

    parts = {"expected": n * p, "pvalue": pvalue, "log_pvalue": log_pvalue, "qvalue": qvalue}
    values = np.concatenate([np.broadcast_to(part, x.shape) for part in parts.values()])
    columns = pd.MultiIndex.from_product([list(parts), fitted.categories.to_flat_index()])
    return pd.DataFrame(values.T, index=counts.table.index, columns=columns, copy=False)
