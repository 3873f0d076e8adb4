"""P-values and q-values of each count under a fit, as a frame."""

import numpy as np
import pandas as pd

from polya._data.counts import Counts
from polya._diagnostics.false_discovery import qvalues
from polya._diagnostics.predictive import TAILS, predictive_tails
from polya._estimation.table_estimate import TableEstimate

_MOST_CELLS = 5 * 10**7


def outliers(fitted: TableEstimate, counts: Counts, alternative: str) -> pd.DataFrame:
    if alternative not in TAILS:
        raise ValueError(f"alternative must be 'two-sided', 'greater' or 'less'; got {alternative!r}.")
    fitted.require("A p-value", "multinomial", "all-or-none", "unidentified")
    counts.require_dense(_MOST_CELLS)
    block, weights = counts.whole()
    x = block.dense()
    n = block.totals
    p = fitted.proportions[:, None]
    log_pvalue, share = predictive_tails(fitted, block, weights, alternative)
    distinct = len(log_pvalue)
    pvalue = np.exp(log_pvalue)
    # A count that could not have been otherwise is no test.
    tested = ((n > 0) & (((p > 0) & (p < 1)) | (x != n * p)))[:distinct] & (True if weights is None else weights > 0)
    families = zip(pvalue, tested, strict=True) if len(p) == 2 else [(pvalue, tested)]
    qvalue = np.vstack([qvalues(values, counted, weights) for values, counted in families])
    if weights is not None:
        qvalue[:, weights == 0] = 1

    parts = {"expected": n * share[:, None], "pvalue": pvalue, "log_pvalue": log_pvalue, "qvalue": qvalue}
    values = np.concatenate([np.broadcast_to(part, x.shape) for part in parts.values()])
    columns = pd.MultiIndex.from_product([list(parts), fitted.categories.to_flat_index()])
    return pd.DataFrame(values.T, index=counts.table.index, columns=columns, copy=False)
