"""The summaries of a mixture, and of a choice among mixtures."""

import numpy as np
import pandas as pd

from polya._report import MOST_ROWS, Grid, Summary, label, number

_MARKS = 3
_MEANINGS = {
    "multinomial": "varies no more than a multinomial, so its rho is 0 and its alpha infinite",
    "all-or-none": "holds rows that each fall in one category, so its rho is 1 and its alpha 0",
    "unidentified": "holds only one category, or only totals of 1, so it has no rho or alpha",
    "empty": "lost all its rows, so fewer components fit as well",
}


def summarise(
    law: str, facts: dict[str, str], components: pd.DataFrame, proportions: pd.DataFrame, converged: bool
) -> Summary:
    shown = components.head(MOST_ROWS)
    cells = shown.map(lambda cell: cell if isinstance(cell, str) else number(cell, 3)).rename(index=str)
    caption = f"The {MOST_ROWS} heaviest of {len(components)} components." * (len(shown) < len(components))
    grids = [Grid(("component", *cells), list(cells.itertuples()), caption, labels=1 + ("status" in cells))]
    if np.count_nonzero(components["weight"]) > 1:
        grids.append(_marks(components["weight"].to_numpy(), proportions))
    notes = [] if converged else ["NOT CONVERGED: EM ran out of cycles."]
    notes += [
        f"Component {c} {_MEANINGS[status]}." for c, status in shown.get("status", {}).items() if status in _MEANINGS
    ]
    title = f"{law} mixture of {len(components)} component"
    return Summary.of(title + "s" * (len(components) > 1), facts, grids, notes)


def summarise_selection(table: pd.DataFrame, size: int) -> Summary:
    rows = [(str(count), *(f"{value:,.2f}" for value in values)) for count, *values in table.itertuples()]
    grid = Grid(("components", *table.columns), rows, "Lower is better for every column but loglik.")
    notes = ["A criterion of inf means that under its prior a component loses all its rows."] * int(
        np.isinf(table).any(axis=None)
    )
    if size == table.index.max() > table.index.min():
        notes.append("The best is the largest that was tried, so try more.")
    return Summary.of("Choice of a mixture", {"Best": f"{size} component{'s' * (size > 1)}"}, [grid], notes)


def _marks(weights: np.ndarray, proportions: pd.DataFrame) -> Grid:
    values, rows = np.nan_to_num(proportions.to_numpy()), []
    for c in np.flatnonzero(weights)[:MOST_ROWS]:
        others = np.delete(weights, c) @ np.delete(values, c, axis=0) / np.delete(weights, c).sum()
        order = np.argsort(-np.abs(np.sqrt(values[c]) - np.sqrt(others)), kind="stable")
        for k in order[: min(_MARKS, len(order) - 1)] if len(order) > 2 else [0]:
            rows.append((str(c), label(proportions.columns[k]), number(values[c, k], 3), number(others[k], 3)))
    caption = "The categories that most set each component apart, by the square roots of their proportions."
    return Grid(("component", "category", "proportion", "in the others"), rows, caption, labels=2)
