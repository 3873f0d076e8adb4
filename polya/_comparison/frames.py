"""The arguments and the frame that all tests of mean proportions share."""

from typing import Any

import numpy as np
import pandas as pd

from polya._diagnostics.false_discovery import qvalues
from polya._diagnostics.test_result import TestResult
from polya._estimation.arguments import fixed_theta
from polya._estimation.scales import rho_of
from polya._inference.estimates import Estimate
from polya._inference.evidence import TEST_STATUSES, Evidence
from polya._inference.hypotheses import are_indicators
from polya._inference.mean_test import FTest
from polya._inference.moderation import Rho, known
from polya._inference.weights import PERS, Weighting
from polya._numerics.types import Array


def checked_rho(rho: Any, cluster: Any) -> Rho:
    """For many sites."""
    if rho is None or isinstance(rho, str):
        if rho not in (None, "moderated", "own"):
            raise ValueError(f"rho must be 'moderated', 'own', or one number from 0 to 1; got {rho!r}.")
        return "own" if rho == "own" else "moderated"
    rho = known_rho(rho)
    if cluster is not None:
        raise ValueError("A known rho takes the rows as independent. Give either rho= or cluster=, not both.")
    return rho


def known_rho(rho: Any) -> float:
    if (theta := fixed_theta(rho)) == np.inf:
        raise ValueError("rho must be below 1 in a comparison or a regression.")
    return float(rho_of(np.array(theta)))


def checked_weighting(per: Any, rho: Rho) -> Weighting:
    if not (isinstance(per, str) and per in PERS):
        raise ValueError(f"per must be 'auto', 'row' or 'draw'; got {per!r:.80}.")
    if per != "auto" and known(rho) is not None:
        raise ValueError(
            "A known rho takes the model as true, and under it the rates per row and per draw are the same. "
            "Give either rho= or per=, not both."
        )
    return Weighting(per, known(rho))  # type: ignore[arg-type]


def frame_of(evidence: Evidence, test: FTest, rho: Array, moderated: bool = False) -> pd.DataFrame:
    """A row for each site, with q-values over those that could be tested."""
    pvalue = np.exp(test.log_pvalue)
    method = test.method
    tested = (evidence.dimension > 0) & (pvalue >= 0)
    if moderated and np.count_nonzero(tested) > 1:
        method[tested] = "moderated F test"
    columns = {
        "statistic": test.statistic,
        "df": evidence.contrasts * evidence.dimension,
        "pvalue": pvalue,
        "qvalue": qvalues(pvalue),
        "status": pd.Index(TEST_STATUSES).take(evidence.status).array,
        "method": method,
        "rho": rho,
        "log_pvalue": test.log_pvalue,
        "df_numerator": test.df_numerator,
        "df_denominator": test.df_denominator,
        "nobs": evidence.nobs,
        "per": pd.Index(PERS).take(evidence.per).array,
    }
    return pd.DataFrame(columns)


def effects_of(evidence: Evidence, test: FTest, column: Array, confidence_level: float) -> dict[str, Array]:
    """For sites of two categories and one tested `column`: the slope of the first's proportion, and its interval."""
    effect = evidence.effect
    # A category that never occurs has an effect of 0, and no spread to judge that by.
    error = np.where(evidence.dimension > 0, np.sqrt(test.variance) * evidence.effect_unit, np.nan)
    low, high = Estimate(effect, error, test.df_denominator, error).interval(confidence_level, test)
    if are_indicators(column[None]):
        low = low.clip(np.minimum(effect, -1))
        high = high.clip(None, np.maximum(effect, 1))
    return {"effect": effect, "conf_low": low, "conf_high": high}


def qvalues_of(effects: pd.DataFrame) -> Array:
    """Over the rows of a frame of effects, but for categories that occur on neither side.

    Each test of two categories stands twice, which changes no q-value.
    """
    pvalue = effects["pvalue"].to_numpy()
    return qvalues(pvalue, (pvalue >= 0) & effects["ratio"].notna().to_numpy())


def result_of(test: FTest, df: int) -> TestResult:
    """Of one test."""
    statistic, numerator, denominator, log_pvalue, _ = np.ravel(test).tolist()
    return TestResult(statistic, float(np.exp(log_pvalue)), log_pvalue, test.method.item(), df, numerator, denominator)
