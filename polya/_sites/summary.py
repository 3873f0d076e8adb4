"""The summary of a regression at each of many sites."""

import pandas as pd

from polya._report import Grid, Summary, label, labels, number
from polya._sites.study import Study


def summarise(study: Study, sites: pd.DataFrame, tests: dict[str, pd.DataFrame]) -> Summary:
    formula = study.design.formula
    statuses = ", ".join(f"{count:,} {name}" for name, count in sites["status"].value_counts().items())
    facts = {"Sites": f"{len(sites):,}: {statuses}", **study.facts, "Formula": formula.text}
    facts |= {"Scale": study.weighting.scale, "rho": _describe_rho(study, sites["rho"])}
    rows = []
    for term, test in tests.items():
        names = [formula.names[k] for k in formula.columns_of(term)]
        counts = (f"{found.sum():,}" for found in (test["pvalue"].notna(), test["qvalue"] < 0.05))
        rows.append((label(term), labels(names, len(names), 2), *counts))
    header = "term", "coefficients tested", "sites tested", "q < 0.05"
    notes = formula.notes(study.of_groups)
    if (sites["status"] == "unreplicated").any():
        notes.append(
            "An unreplicated site has no rows or clusters to spare for its spread, and so no test. On the scale of "
            "proportions, a number for rho= gives it one."
        )
    grid = Grid(header, rows, "test(term) has a row for each site.", labels=2)
    return Summary.of("Regression at each site", facts, [grid], notes)


def _describe_rho(study: Study, rhos: pd.Series) -> str:
    if not isinstance(study.rho, str):
        return f"{study.rho:.3g}, " + ("learned from the bulk of the sites" if study.from_bulk else "taken as known")
    source = "each site's own"
    if study.rho == "moderated":
        source = f"{source}, though the tests are moderated" if study.is_clustered else "moderated by all sites"
    return f"{source}; half lie between " + " and ".join(number(value, 2) for value in rhos.quantile([0.25, 0.75]))
