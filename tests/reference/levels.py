"""Write levels.json: simulated tables, and glmmTMB's fits of them. Run `python -m tests.reference.levels`."""

import json
import subprocess
from pathlib import Path

import numpy as np

from tests.regression.hierarchies import crossed, litters, stores

rng = np.random.default_rng(0)
NESTED, CROSSED = stores(rng, 6, 4, 4), crossed(rng, 120, (12, 6))
LITTERS = litters(rng, (6, 6), rho=0.08).assign(w=rng.integers(1, 4, 48), o=rng.normal(0, 0.3, 48))
# The table, the formula, and the other arguments of polya and of glmmTMB.
MODELS = {
    "nested": (NESTED, "~ x + (1 | region/store)", {}, ""),
    "crossed": (CROSSED, "~ x + (1 | b) + (1 | a)", {}, ""),
    "binomial": (CROSSED, "~ x + (1 | a) + (1 | b)", {"rho": 0}, ""),
    "single draws": (litters(rng, (20, 20), 4, (1.5, 1.5), totals=(1, 2)), "~ arm + (1 | g)", {"rho": 0}, ""),
    "concentration": (LITTERS, "~ arm + (1 | g)", {"concentration": "~ arm"}, ", dispformula = ~ arm"),
    "weights, offset": (LITTERS, "~ arm + (1 | g)", {"weights": "w", "offset": "o"}, ", offset = o"),
    "three factors": (NESTED.assign(c=rng.integers(0, 5, 96)), "~ (1 | region/store) + (1 | c)", {"rho": 0}, ""),
}
RESULTS = {
    "coef": "fixef(fit)$cond",
    "std_error": "sqrt(diag(vcov(fit)$cond))",
    "loglik": "logLik(fit), AIC(fit)",
    "std": "sort(sqrt(unlist(VarCorr(fit)$cond)))",
    "fitted": "fitted(fit)[1:3]",
}

cases = {}
for name, (table, formula, options, more) in MODELS.items():
    table = table.drop(columns=["mean", "own", "of_g", "of_region", "of_store"], errors="ignore").round(3)
    copies = table.loc[table.index.repeat(table["w"])] if "weights" in options else table
    call = f"glmmTMB(cbind(y, n - y) {formula}, d, family = {'binomial' if 'rho' in options else 'betabinomial'}{more})"
    shown = "; ".join(f"cat({result}, fill = 10000)" for result in RESULTS.values())
    script = f'library(glmmTMB); options(digits = 12); d <- read.csv(file("stdin")); fit <- {call}; {shown}'
    text = subprocess.check_output(["Rscript", "-e", script], input=copies.to_csv(), text=True)
    found = {key: list(map(float, line.split())) for key, line in zip(RESULTS, text.splitlines(), strict=True)}
    cases[name] = {"table": table.to_dict("list"), "formula": formula, "options": options, **found}
Path(__file__).with_suffix(".json").write_text(json.dumps(cases, separators=(",", ":")) + "\n", encoding="utf-8")
