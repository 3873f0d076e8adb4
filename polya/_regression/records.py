"""A regression's saved record. Its keys are the file format: see docs/saving.md.

Each is spelled out, so that a class or a field can be renamed without changing a file.
"""

from typing import Any

from polya._data.selection import Selection
from polya._fit import records as shared
from polya._regression.estimates import RegressionEstimates
from polya._regression.fitting.coefficients import Coefficients
from polya._regression.fitting.design import Scaling
from polya._regression.fitting.information import Covariance, Layout
from polya._regression.fitting.newton import Flat
from polya._regression.fitting.separation import Separation
from polya._regression.formula import Formula
from polya._regression.formula.covariates import Kind
from polya._regression.inference.bands import Bands
from polya._regression.inference.freedom import Freedom, LeastSquares
from polya._regression.inference.worth import Worth
from polya._regression.levels.bands import LevelBands, LevelErrors
from polya._regression.levels.effects import LevelEffects
from polya._regression.levels.equations import Levels
from polya._regression.levels.factors import RandomFactor
from polya._regression.state import Kept, Report
from polya._storage.values import Record

# The keys of each part that is a tuple, in the order of its fields.
_KEYS: dict[type, list[str]] = {
    Layout: ["free", "dense", "levels", "spread", "by_category"],
    Scaling: ["to_terms", "centres"],
    Covariance: ["layout", "blocks", "factor", "core"],
    Flat: ["own", "shared"],
    Separation: ["layout", "flat", "rising"],
    Coefficients: ["parameters", "mean", "spread", "covariance", "separation", "estimate", "std_error"],
    # Those of random intercepts. The last field of `Coefficients` is saved with them.
    LevelEffects: ["factor", "effects", "std", "std_error"],
    RandomFactor: ["name", "columns", "keys", "place"],
    Levels: ["codes", "factor"],
    LevelErrors: ["cells", "weights", "std", "absorbed", "shifts", "df"],
    LeastSquares: ["whiten", "centres", "level_variance"],
    Freedom: ["fit", "missed", "level_squares", "fourth"],
    Worth: ["fits", "limited", "nodes"],
    Report: ["n_clusters", "single_draws", "adjusted_rho", "terms_of_spread", "lone", "pooled"],
    Kind: ["is_factor", "categories", "ordered"],
}
# The part that one of those keys holds, unless it holds a plain value.
_PARTS = {
    "layout": Layout,
    "flat": Flat,
    "mean": Scaling,
    "spread": Scaling,
    "covariance": Covariance,
    "separation": Separation,
    "cells": Levels,
    "fit": LeastSquares,
    "fits": LeastSquares,
}


def write(estimates: RegressionEstimates, kept: Kept) -> Record:
    record = Record(
        selection=shared.write(estimates.selection),
        order=estimates.order,
        method=estimates.method,
        per=kept.per,
        formula=_write_formula(estimates.mean),
        concentration_formula=estimates.spread and _write_formula(estimates.spread),
        rho=estimates.rho,
        offsets=estimates.offsets,
        coefficients=_write(estimates.found),
        concentration=_write(kept.concentration if estimates.method == "quasi" else None),
        column_means=estimates.column_means,
        of_factors=estimates.of_factors,
        nobs=estimates.nobs,
        converged=estimates.converged,
        n_iter=estimates.n_iter,
        loglik=kept.loglik,
        sandwich=_write(kept.bands.sandwich),
        freedom=_write(kept.bands.freedom),
        least=kept.bands.least,
        intervals=kept.intervals_at_95,
        tests=kept.tests,
        report=_write(kept.report),
        worth=_write(kept.worth),
    )
    if isinstance(kept.bands, LevelBands):
        record["levels"] = Record(
            factors=_write(estimates.factors), effects=_write(estimates.found.levels), errors=_write(kept.bands.errors)
        )
    return record


def read(record: dict[str, Any]) -> tuple[RegressionEstimates, Kept]:
    levels = record.get("levels", {"factors": [], "effects": None, "errors": None})
    found = _read(Coefficients, record["coefficients"])._replace(levels=_read(LevelEffects, levels["effects"]))
    estimates = RegressionEstimates(
        selection=shared.read(Selection, record["selection"]),
        order=record["order"],
        method=record["method"],
        mean=_read_formula(record["formula"]),
        spread=record["concentration_formula"] and _read_formula(record["concentration_formula"]),
        rho=record["rho"],
        offsets=record["offsets"],
        found=found,
        column_means=record["column_means"],
        of_factors=record["of_factors"],
        nobs=record["nobs"],
        converged=record["converged"],
        n_iter=record["n_iter"],
        factors=_read(RandomFactor, levels["factors"]),
    )
    bands = found, _read(Covariance, record["sandwich"]), _read(Freedom, record["freedom"]), record["least"]
    kept = Kept(
        loglik=record["loglik"],
        concentration=found if found.layout.spread else _read(Coefficients, record["concentration"]),
        bands=LevelBands(*bands, found.levels, _read(LevelErrors, levels["errors"])) if found.levels else Bands(*bands),
        intervals_at_95=record["intervals"],
        per=record["per"],
        report=_read(Report, record["report"]),
        worth=_read(Worth, record["worth"]),
        tests=record["tests"],
    )
    return estimates, kept


def _write_formula(formula: Formula) -> Record:
    formula = formula.without_code()
    return Record(
        text=formula.text,
        kinds={name: _write(kind) for name, kind in formula.kinds.items()},
        context=formula.context,
        state=formula.state,
        levels=formula.levels,
        absorbed=formula.absorbed,
        names=formula.names,
        spans=formula.spans,
        only_for=formula.only_for,
        left_out=formula.left_out,
        **({"probes": formula.probes} if formula.probes else {}),
    )


def _read_formula(record: dict[str, Any]) -> Formula:
    return Formula(
        text=record["text"],
        kinds={name: _read(Kind, kind) for name, kind in record["kinds"].items()},
        context=record["context"],
        state=record["state"],
        levels=record["levels"],
        absorbed=record["absorbed"],
        names=record["names"],
        spans=record["spans"],
        only_for=record["only_for"],
        left_out=record["left_out"],
        probes=record.get("probes", {}),
    )


def _write(part: Any) -> Any:
    if isinstance(part, list):
        return list(map(_write, part))
    return Record(zip(_KEYS[type(part)], map(_write, part), strict=False)) if type(part) in _KEYS else part


def _read(kind: Any, record: Any) -> Any:
    if isinstance(record, list):
        return [_read(kind, item) for item in record]
    if kind is None or not isinstance(record, dict):
        return record
    return kind(*(_read(_PARTS.get(key), record[key]) for key in _KEYS[kind]))
