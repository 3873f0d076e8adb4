"""Contrasts between two sets of covariates, and the tests of a term that go with them."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from polya._comparison.frames import effects_of, frame_of, mirrored, qvalues_of, result_of
from polya._data.tables import as_frame
from polya._diagnostics.test_result import TestResult
from polya._inference.estimates import effects
from polya._inference.evidence import TEST_STATUSES, examine
from polya._inference.hypotheses import are_indicators, with_siblings
from polya._inference.many_sites.site_tests import Tested
from polya._inference.mean_test import FTest
from polya._inference.weights import error_at_limit
from polya._numerics.f_law import t_quantile
from polya._numerics.types import Array
from polya._regression.estimates import Direction, RegressionEstimates, direction_of
from polya._regression.fitting.design import MOST_DENSE_COLUMNS, Columns
from polya._regression.inference.bands import Side
from polya._regression.inference.likelihood_tests import loadings_of
from polya._regression.state import Kept, Training

# Of a covariate's range. Over so short a step, the change in a proportion is its slope.
_SHORT_STEP = 1e-5
_MOST_PAIRED_LEVELS = 200
# The test of a category that never occurs.
_OF_ABSENT = {
    "df": 0,
    "pvalue": 1.0,
    "qvalue": 1.0,
    "status": TEST_STATUSES[0],
    "method": "none",
    "log_pvalue": 0.0,
    "effect": 0.0,
}


def side_of(estimates: RegressionEstimates, of_rows: Training | Kept, covariates: Any) -> Side:
    """From a frame, or from a dict of values to set in the fitted rows."""
    if isinstance(covariates, Mapping):
        training = of_rows.training("A contrast of dicts")
        return _fitted_side(training, training.design.with_values(covariates))
    table = as_frame(covariates)
    rows = len(table.index)
    return Side(estimates.columns(table), estimates.offset(table), np.ones(rows) / max(rows, 1))


def contrast(
    estimates: RegressionEstimates, of_rows: Training | Kept, sides: Sequence[Side], confidence_level: float
) -> tuple[dict[str, Array], FTest]:
    """The columns of its frame, and its test, by the model's categories."""
    means, difference, log_ratio = of_rows.bands.contrast(sides, lambda: of_rows.worth)
    direction = _direction(estimates, *sides)
    test = difference.wald_test()
    if direction and estimates.is_scored(direction):
        test = of_rows.tests_along([direction]).take(0)
    elif direction and len(estimates.order) == 2:
        # This is the coefficients' own test, unless they are unbounded.
        own = of_rows.bands.wald_test(direction)
        test = test if np.isnan(own.log_pvalue) else own
    return {"baseline": means[0], "other": means[1], **effects(difference, log_ratio, confidence_level, test)}, test


def frame_of_contrast(
    estimates: RegressionEstimates, of_rows: Training | Kept, sides: Sequence[Side], confidence_level: float
) -> pd.DataFrame:
    columns = contrast(estimates, of_rows, sides, confidence_level)[0]
    absent = {"pvalue": 1.0, "ratio": np.nan, "ratio_low": np.nan, "ratio_high": np.nan}
    absent |= _ends_of_absent(estimates, of_rows, sides, confidence_level)
    full = {name: estimates.of_all(values, absent.get(name, 0.0)) for name, values in columns.items()}
    return pd.DataFrame(full, estimates.selection.categories)


def _ends_of_absent(
    estimates: RegressionEstimates, of_rows: Training | Kept, sides: Sequence[Side], confidence_level: float
) -> dict[str, float]:
    """The effect of a category that never occurs has the error of two proportions of 0."""
    margin = np.nan
    if len(estimates.absent) and of_rows.worth is not None:
        found = estimates.found
        sides = [side._replace(x=found.mean.basis(side.x)) for side in sides]
        draws = np.array([of_rows.worth.of_mean(found, *side).max() for side in sides])
        margin = min(t_quantile(np.inf, confidence_level) * np.hypot(*error_at_limit(draws)), 1)
    return {"conf_low": -margin, "conf_high": margin}


def pairwise(training: Training, factor: Hashable, confidence_level: float) -> pd.DataFrame:
    estimates = training.estimates
    count = len(estimates.selection.categories)
    levels, columns = training.design.at_each_level(factor, _MOST_PAIRED_LEVELS, count)
    sides = [_fitted_side(training, x) for x in columns]
    frame = pd.concat(frame_of_contrast(estimates, training, pair, confidence_level) for pair in combinations(sides, 2))
    frame = frame.rename(columns={"baseline": "proportion_baseline", "other": "proportion_other"})
    first, second = np.repeat(np.triu_indices(len(levels), 1), count, axis=1)
    keys = [levels[first], levels[second], frame.index.to_flat_index()]
    frame.index = pd.MultiIndex.from_arrays(keys, names=["baseline", "other", "category"])
    return frame.assign(qvalue=qvalues_of(frame))


def test_term(training: Training, places: list[int], n_resamples: int | None, rng: np.random.Generator) -> TestResult:
    estimates = training.estimates
    if n_resamples and estimates.factors:
        raise ValueError("Rows of one level cannot be permuted with the others. Use cluster= in place of (1 | g).")
    tests = training.term_tests
    df = estimates.found.layout.free * len(places)
    if df == 1:
        direction = ((places[0], 1),)
        test = (
            training.tests_along([direction]) if estimates.is_scored(direction) else training.bands.wald_test(direction)
        )
    elif estimates.method == "mle":
        test, df = _wald_test(training, places)
    else:
        evidence = examine(training.weighted, training.design.dropping(places))
        test = tests.of(evidence)
        df = int(evidence.contrasts[0] * evidence.dimension[0])
    result = result_of(test, df)
    if n_resamples:
        pvalue, method = tests.permute(training.design.dropping(places), n_resamples, rng)
        return replace(result, pvalue=pvalue, log_pvalue=float(np.log(pvalue)), method=method)
    if np.isnan(result.pvalue):
        units = "rows, weights included," if training.rows.clusters is None else "clusters"
        cause = f"the {units} are too few for so many coefficients"
        if lone := training.report.lone:
            cause += f", as at {lone[0]}"
        elif not estimates.are_bounded(places):
            cause = "a coefficient is unbounded, so it has no Wald test"
        remedy = "" if estimates.method == "quasi" else ", or the default method"
        remedy = "cluster= in place of the random intercept" if estimates.factors else f"n_resamples={remedy}"
        raise ValueError(f"There is no p-value: {cause}. Try {remedy}.")
    return result


def category_tests(training: Training, places: list[int], confidence_level: float) -> pd.DataFrame:
    estimates = training.estimates
    tests = training.term_tests
    count = len(estimates.order)
    if estimates.method == "mle" and len(places) > 1 and count > 2:
        raise ValueError(
            "Under method='mle', each category is tested only for one coefficient. Name one, use pairwise(), or fit "
            "with the default method."
        )
    evidence = tests.each_category(training.design.dropping(places))
    test = tests.of(evidence)
    columns = {}
    absent = _OF_ABSENT.copy()
    if len(places) == 1 and estimates.method == "quasi" and not estimates.of_factors[places[0]]:
        columns = mirrored(effects_of(Tested(evidence, test), False, confidence_level), count)
    elif len(places) == 1:
        sides, step = _unit_change(training, places[0])
        found, test = contrast(estimates, training, sides, confidence_level)
        columns = {name: found[name] / step for name in ("effect", "conf_low", "conf_high")}
        if step == 1:
            absent |= _ends_of_absent(estimates, training, sides, confidence_level)
    elif estimates.method == "mle":
        test = _wald_test(training, places)[0]
    # Two categories share one test, and one that never occurs is added last.
    evidence = evidence.take(np.arange(count) % len(evidence.status))
    test = test.take(np.arange(count) % len(test.statistic))
    frame = frame_of(Tested(evidence, test), evidence.rho).assign(**columns)
    absent |= dict(frame.loc[0, ["nobs", "per"]])
    frame = frame.set_axis(estimates.order).reindex(range(len(estimates.selection.categories)))
    for name in frame.columns.intersection(list(absent)):
        frame.loc[estimates.absent, name] = absent[name]
    return frame.astype({"df": int}).set_axis(estimates.selection.categories)


def _fitted_side(training: Training, x: Columns) -> Side:
    model = training.rows.model
    return Side(x, model.offset, model.frequency / model.frequency.sum())


def _direction(estimates: RegressionEstimates, baseline: Side, other: Side) -> Direction | None:
    """The combination of coefficients that is 0 exactly if the contrast is, where other calls can ask about it too.

    With two categories, that is so if every row switches the same levels, or moves the same way along one slope.
    """
    if not (np.array_equal(baseline.offset, other.offset) and np.array_equal(baseline.x.random, other.x.random)):  # type: ignore[arg-type]
        return None
    before, after = (side.x.sums(side.fractions[None])[0] for side in (baseline, other))
    change = other.x.dense - baseline.x.dense
    mean = np.append(change @ other.fractions, (after - before)[len(change) :])
    if not (size := np.abs(mean).max(initial=0)):
        return None
    direction = direction_of(mean)
    places = [place for place, _ in direction]
    dense = mean[: len(change)] / size
    steps = dense @ change / max(dense @ dense, 1e-100)
    alike = steps.min() >= 0 and np.abs(change - np.outer(dense, steps)).max(initial=0) <= 1e-9 * size
    if other.x.codes is not None and places[-1] >= len(change):
        alike = alike and not (np.ptp(other.x.codes) or np.ptp(np.asarray(baseline.x.codes)))
    switches = estimates.of_factors[places].all()
    if not (alike and (switches or np.allclose(np.abs(mean[places]), size))):
        return None
    if len(estimates.order) == 2:
        return direction
    # With more, a category may rise at some covariates and fall at others. Its own test is of the fitted rows' mean.
    others = np.setdiff1d(range(len(estimates.column_means)), with_siblings(estimates.terms, places))
    return direction if switches and np.allclose(before[others], estimates.column_means[others], 1e-9, 1e-12) else None


def _unit_change(training: Training, place: int) -> tuple[list[Side], float]:
    """The fitted rows without and with a level, or a short step apart in a quantity; and the length of that step."""
    x = training.rows.mean.terms
    if place >= len(x.dense):
        codes = x.n_levels, place - len(x.dense)
        return [_fitted_side(training, x._replace(codes=np.full(x.dense.shape[1], code))) for code in codes], 1.0
    before = x.dense.copy()
    step = _SHORT_STEP * (np.ptp(before[place]) or 1)
    if are_indicators(before[[place]]):
        before[[place, *with_siblings(training.estimates.terms, [place])]] = 0
        step = 1.0
    after = before.copy()
    after[place] += step
    return [_fitted_side(training, x._replace(dense=dense)) for dense in (before, after)], step


def _wald_test(training: Training, places: list[int]) -> tuple[FTest, int]:
    """Under "mle": that these coefficients are 0 for every category, and the number tested."""
    found = training.estimates.found
    if found.layout.free * len(places) > MOST_DENSE_COLUMNS:
        raise ValueError(f"Under method='mle', a test is limited to {MOST_DENSE_COLUMNS:,} coefficients.")
    loadings = loadings_of(training.rows.mean, places)
    loadings = np.pad(np.kron(np.eye(found.layout.free), loadings), ((0, 0), (0, found.layout.spread)))
    return training.joint_test(places, loadings), len(loadings)
