"""Write the files of a new format version: `python -m tests.storage.make_files`. Those of old versions never change."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import polya
from polya._storage.files import VERSION

FORMULAS = {
    "regression": ("~ bs(dose, df=3) + arm + C(day)", "~ center(dose)"),
    "absorbed": ("~ scale(dose) + C(pair)",),
    "levels": ("~ arm + (1 | day/dose) + (1 | pair)",),
}
COUNTS = ["red", 7, ("blue", 2)]


def table():
    """By arithmetic alone, so that no change to a random generator can alter it."""
    k = np.arange(140)
    counts = zip(COUNTS, [k * k % 17 + k % 2 * 20, k**3 % 11, k * 7 % 13 + 1], strict=True)
    covariates = {"dose": k % 9 / 2, "arm": np.where(k % 2, "treated", "control"), "pair": k // 2}
    return pd.DataFrame({**dict(counts), **covariates, "day": pd.to_datetime(k % 3, unit="D")})


def models():
    rows = table()
    # The last group has one row, and so a rho of 0.
    days = rows["day"].where(rows.index < 139)
    return {
        "fit": polya.fit(rows, COUNTS),
        "pairs": polya.fit(rows, successes="red", trials=40, rho=0),
        "grouped_fit": polya.fit_by(rows.assign(day=days), ["arm", "day"], COUNTS),
        "mixture": polya.fit_mixture(rows, 2, COUNTS, rng=0),
        "regression": polya.regress(rows, FORMULAS["regression"][0], COUNTS, concentration=FORMULAS["regression"][1]),
        "absorbed": polya.regress(rows, *FORMULAS["absorbed"], successes="red", trials=40),
        "levels": polya.regress(rows, *FORMULAS["levels"], successes="red", trials=40, rho=0),
        "tree_fit": polya.fit_tree(rows, "learned", COUNTS),
        "tree_mixture": polya.fit_mixture(rows, 2, COUNTS, tree="chain", rng=0),
        "tree_trend": polya.select_model(rows[:60], COUNTS).best,
    }


def scores(model):
    rows = table()[3:9]
    found = {"logpmf": model.logpmf(rows), "loglik": model.loglik}
    if isinstance(model, polya.Regression):
        found |= {"bands": model.predict_interval(rows), "low": model.tidy()["conf_low"][:5]}
        found |= {"predicted": model.predict(rows)}
        found |= {"shrunk": model.posterior(rows).mean}
    elif isinstance(model, polya.TreeFit | polya.TreeMixture | polya.TreeTrend):
        found |= {"rho": model.nodes["rho"]}
    elif isinstance(model, polya.Fit):
        found |= {"errors": model.tidy()["robust_std_error"].fillna(-1)}
    return {name: np.ravel(values).tolist() for name, values in found.items()}


if __name__ == "__main__":
    (folder := Path(__file__).with_name(f"version_{VERSION}")).mkdir()
    for name, model in (fitted := models()).items():
        model.save(folder / f"{name}.json")
    (folder / "scores.json").write_text(json.dumps({name: scores(model) for name, model in fitted.items()}) + "\n")
