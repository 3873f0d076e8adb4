"""Files of versions 1 and 2, brought to the records of the present version. No other module knows the old ones.

Version 3 needs no step: the keys that it lacks are optional.

Those versions wrote each private class as {its tag: {its fields}}.
"""

from typing import Any

import numpy as np

from polya._storage.values import from_plain


def migrated(model: Any) -> dict[str, Any]:
    """From the JSON of an old model to {kind: record}, as `from_plain` gives it for a new one."""
    [kind] = model
    return {kind: _MIGRATIONS[kind](from_plain(_without_class_tags(model)))}


def _without_class_tags(data: Any) -> Any:
    if isinstance(data, list):
        return list(map(_without_class_tags, data))
    if not isinstance(data, dict) or "array" in data:
        return data
    [(tag, parts)] = data.items()
    if isinstance(parts, list):
        return {tag: _without_class_tags(parts)}
    return {name: _without_class_tags(value) for name, value in parts.items()}


def _fit(old: dict[str, Any]) -> dict[str, Any]:
    record = old["fitted"]
    record["estimates"] = {name: np.array([record[name]]) for name in ("proportions", "theta", "n_iter", "converged")}
    findings = record["findings"] = record["sample"]
    if findings is None:
        # A group of a loaded GroupedFit, saved again by itself.
        return _grouped_fit(record)
    # There was none where one row decides the estimate.
    zeros = np.zeros(len(record["proportions"]))
    alpha, proportions, theta = (np.array([part]) for part in findings["sandwich"] or (zeros, zeros, 0.0))
    return record | {"sandwich": {"alpha": alpha, "proportions": proportions, "theta": theta, "from_rows": True}}


# What a group has no estimate of comes out as NaN or inf.
@np.errstate(divide="ignore", invalid="ignore")
def _grouped_fit(old: dict[str, Any]) -> dict[str, Any]:
    """There is no sandwich. In its place stands the variance of a weighted mean share (Williams 1982).

    Each category's own spread is taken from Pearson's statistic, where the file has the sums of squares for it.
    """
    tallies = old["tallies"]
    p = old["estimates"]["proportions"]
    theta = old["estimates"]["theta"][:, None]
    width = p.shape[1] + 1
    group = tallies["cell"] // width
    n = tallies["value"]

    def by_cell(terms: Any) -> Any:
        return np.bincount(tallies["cell"], tallies["weight"] * terms, len(p) * width).reshape(-1, width)

    design_effect = 1 + (n - 1) * np.nan_to_num(1 - 1 / (1 + theta[group, 0]), nan=1)
    spread = p * (1 - p)
    if tallies["squares"] is not None:
        sums = by_cell(n)
        pearson = np.maximum(tallies["squares"] - sums[:, :-1] ** 2 / sums[:, -1:], 0)
        expected = by_cell(design_effect * (1 - n / sums[group, -1]))[:, -1:]
        spread = pearson / np.where(expected > 1e-9, expected, np.inf)
    variance = spread / by_cell(n / design_effect)[:, -1:] * (old["estimator"]["proportions"] is None)
    # Where three or more categories differ in spread, the model's variance of rho is far too small.
    of_theta = np.where(((p > 0).sum(axis=1) > 2) & (old["estimator"]["theta"] is None), np.nan, 0)
    alpha = variance / theta**2 + of_theta[:, None]
    return old | {"sandwich": {"alpha": alpha, "proportions": variance, "theta": of_theta, "from_rows": False}}


def _regression(old: dict[str, Any]) -> dict[str, Any]:
    """It was fitted by maximum likelihood. Its 95% intervals stay as they were, and its bands become that method's."""
    record = old["estimates"]
    kept = old["of_rows"]
    freedom = kept["bands"]["freedom"]
    # Version 1 has none.
    if worth := kept.get("worth"):
        fits = worth["fits"]
        worth["fits"] = [dict(zip(fits, parts, strict=True)) for parts in zip(*fits.values(), strict=True)]
    intervals = kept["report"]["intervals"]
    return record | {
        "method": "mle",
        "per": "auto",
        "formula": record["mean"],
        "concentration_formula": record["spread"],
        "coefficients": record["found"],
        "concentration": None,
        # Only the default method's tests ask for these.
        "column_means": np.zeros(0),
        "of_factors": np.zeros(len(record["mean"]["names"]), bool),
        "loglik": kept["loglik"],
        "sandwich": kept["bands"]["sandwich"],
        "freedom": freedom and freedom | {"fit": freedom, "missed": freedom["absorbed"]},
        "least": 1.0,
        "intervals": np.array([intervals[name] for name in ("low", "high", "std_error", "log_pvalue")]),
        "tests": {},
        "report": kept["report"] | {"lone": [], "pooled": {}},
        "worth": worth,
    }


# A mixture's record has the fields that it had.
_MIGRATIONS: dict[str, Any] = {"fit": _fit, "grouped_fit": _grouped_fit, "mixture": dict, "regression": _regression}
