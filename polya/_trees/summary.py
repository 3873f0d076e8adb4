"""The summary of a fitted tree."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from polya._numerics.types import Array
from polya._report import MOST_ROWS, Grid, Summary, label, number
from polya._trees.naming import path_of

_MEANINGS = {
    "multinomial": "the split varies no more than a multinomial's, so rho is 0",
    "all-or-none": "each row takes a single branch, so rho is 1",
    "unidentified": "only one branch occurs, or no row has two counts there, so there is no rho",
    "empty": "there are no counts",
}


def side_by_side(texts: list[str]) -> str:
    """A node's first two branches. A label may hold commas."""
    return " | ".join(texts[:2]) + f" | {len(texts) - 2:,} more" * (len(texts) > 2)


def summarise(facts: dict[str, str], nodes: pd.DataFrame, sizes: Array, converged: bool) -> Summary:
    """`sizes` are the nodes' mean shares of the whole."""
    statuses = nodes["status"].value_counts()
    facts["Nodes"] = f"{len(nodes):,}: " + ", ".join(f"{count:,} {status}" for status, count in statuses.items())
    shown = nodes.iloc[np.sort(np.argsort(-sizes, kind="stable")[:MOST_ROWS])]
    rows = []
    for name, branches, shares, rho, _ in shown.itertuples():
        order = np.argsort(np.negative(shares), kind="stable") if len(shares) > 2 else range(2)
        names = side_by_side([_within(name, branches[k]) for k in order])
        rows.append((label(name), names, side_by_side([number(shares[k], 3) for k in order]), number(rho, 3)))
    caption = f"The {len(shown)} largest nodes. `nodes` has them all." * (len(shown) < len(nodes))
    grid = Grid(("node", "branches", "shares", "rho"), rows, caption, labels=3)
    notes = [] if converged else ["NOT CONVERGED: some nodes ran out of iterations."]
    notes.append("A node's rho is the correlation of the branches taken by two draws of one row that both reach it.")
    notes += [f"Where a node is {status}, {text}." for status, text in _MEANINGS.items() if status in statuses]
    return Summary.of("Dirichlet-tree multinomial fit", facts, [grid], notes)


def _within(node: str, branch: Hashable) -> str:
    """A branch's name, less the ranks of a taxonomy that its node's name has given."""
    path = path_of(branch) if isinstance(branch, tuple) else str(branch)
    return label(path.removeprefix(f"{node}/"))
