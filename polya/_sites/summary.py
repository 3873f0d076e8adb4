"""The summary of a regression at each of many sites."""

import pandas as pd

from polya._inference.moderation import Rho
from polya._report import Grid, Summary, label, labels, number


def summarise(
    facts: dict[str, str],
    rho: Rho,
    clustered: bool,
    sites: pd.DataFrame,
    tests: dict[str, pd.DataFrame],
    columns: dict[str, list[str]],
) -> Summary:
    statuses = ", ".join(f"{count:,} {name}" for name, count in sites["status"].value_counts().items())
    quartiles = " and ".join(number(value, 2) for value in sites["rho"].quantile([0.25, 0.75]))
    moderated = "each site's own, though the tests are moderated" if clustered else "moderated by all sites"
    source = {"moderated": moderated, "own": "each site's own"}
    spread = f"{source[rho]}; half lie between {quartiles}" if isinstance(rho, str) else f"{rho:g}, taken as known"
    rows = [
        (
            label(term),
            labels(columns[term], len(columns[term])),
            *(f"{found.sum():,}" for found in (test["pvalue"].notna(), test["qvalue"] < 0.05)),
        )
        for term, test in tests.items()
    ]
    grids = [
        Grid(
            ("term", "coefficients", "sites tested", "q < 0.05"), rows, "test(term) has a row for each site.", labels=2
        )
    ] * bool(rows)
    notes = []
    if (sites["status"] == "unreplicated").any():
        notes.append("An unreplicated site has no rows or clusters to spare for its spread, and so no test.")
    return Summary.of(
        "Regression at each site", {"Sites": f"{len(sites):,}: {statuses}", **facts, "rho": spread}, grids, notes
    )
