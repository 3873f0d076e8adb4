"""The arguments and the frame that all tests of mean proportions share."""

from typing import Any

import numpy as np
import pandas as pd

from polya._diagnostics.false_discovery import qvalues
from polya._diagnostics.test_result import TestResult
from polya._estimation.arguments import fixed_theta
from polya._estimation.scales import rho_of
from polya._inference.estimates import differences
from polya._inference.evidence import TEST_STATUSES
from polya._inference.many_sites.moderation import Rho, known
from polya._inference.many_sites.site_tests import SiteTests, Tested
from polya._inference.mean_test import FTest
from polya._inference.weights import PERS, Weighting
from polya._numerics.types import Array

FOLDS = ["log2_fold", "log2_fold_low", "log2_fold_high"]
SIMES = "Simes's rule"


def checked_rho(rho: Any, cluster: Any) -> Rho:
    """The argument `rho=` of a test at many sites."""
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


def checked_weighting(per: Any, rho: Rho, scale: Any = "proportion") -> Weighting:
    if not (isinstance(per, str) and per in PERS):
        raise ValueError(f"per must be 'auto', 'row' or 'draw'; got {per!r:.80}.")
    if not (isinstance(scale, str) and scale in ("proportion", "log odds")):
        raise ValueError(f"scale must be 'proportion' or 'log odds'; got {scale!r:.80}.")
    if per != "auto" and known(rho) is not None:
        raise ValueError(
            "A known rho takes the model as true, and under it the rates per row and per draw are the same. "
            "Give either rho= or per=, not both."
        )
    if scale == "log odds" and (per != "auto" or known(rho) is not None):
        raise ValueError("per= and a known rho are for scale='proportion'. Log odds have weights of their own.")
    return Weighting(per, known(rho), scale)  # type: ignore[arg-type]


def frame_of(tested: Tested, rho: Array) -> pd.DataFrame:
    """A row for each site, with q-values over those that could be tested."""
    evidence, test = tested
    pvalue = np.exp(test.log_pvalue)
    columns = {
        "statistic": test.statistic,
        "df": evidence.contrasts * evidence.dimension,
        "pvalue": pvalue,
        "qvalue": qvalues(pvalue),
        "status": pd.Index(TEST_STATUSES).take(evidence.status).array,
        "method": test.method,
        "rho": rho,
        "log_pvalue": test.log_pvalue,
        "df_numerator": test.df_numerator,
        "df_denominator": test.df_denominator,
        "nobs": evidence.nobs,
        "per": pd.Index(PERS).take(evidence.per).array,
    }
    return pd.DataFrame(columns)


def site_frame(tests: SiteTests, by_site: bool) -> pd.DataFrame:
    """A row for each site or, if they have more than two, for each category."""
    tested = tests.sites if by_site else Tested(tests.shares.evidence, tests.categories.test)
    frame = frame_of(tested, tests.rhos(by_site))
    has_test = tested.has_test
    if by_site and tests.is_joined:
        frame.loc[has_test, "method"] = SIMES
    elif tests.rho == "moderated" and np.count_nonzero(has_test) > 1:
        frame.loc[has_test, "method"] = "moderated F test"
    if not by_site and tests.site is not None:
        # A category is no discovery unless its site is one.
        frame["qvalue"] = np.maximum(frame["qvalue"], qvalues(np.exp(tests.sites.test.log_pvalue))[tests.site])
    return frame


def effects_of(tested: Tested, of_groups: bool, confidence_level: float) -> dict[str, Array]:
    """The change in the first of two proportions, from its test."""
    return differences(tested.estimate, confidence_level, tested.test, of_groups=of_groups)


def folds_of(tested: Tested, confidence_level: float) -> dict[str, Array]:
    """Fold changes in base 2, from a test of log odds. A category that never occurs has no fold change."""
    fold = np.where(tested.evidence.dimension > 0, tested.evidence.effect, np.nan)
    ends = tested.estimate.interval(confidence_level, tested.test)
    return dict(zip(FOLDS, np.array([fold, *ends]) / np.log(2), strict=True))


def mirrored(columns: dict[str, Array], count: int = 0) -> dict[str, Array]:
    """Effects and their intervals for each of `count` categories, along the last axis.

    Two categories share one test. Where the columns hold only the first's effect, the second gets its negative.
    """
    if all(values.shape[-1] == count for values in columns.values()):
        return columns
    names = list(columns)
    mirrors = np.reshape(names, (-1, 3))[:, [0, 2, 1]].ravel()
    return {
        name: np.stack([columns[name], 0 - columns[mirror]], axis=-1).reshape(*columns[name].shape[:-1], -1)
        for name, mirror in zip(names, mirrors, strict=True)
    }


def qvalues_of(effects: pd.DataFrame) -> Array:
    """The q-values of the rows of a frame of effects, but for categories that occur on neither side.

    Each test of two categories stands twice, which changes no q-value.
    """
    pvalue = effects["pvalue"].to_numpy()
    return qvalues(pvalue, (pvalue >= 0) & effects["ratio"].notna().to_numpy())


def result_of(test: FTest, df: int) -> TestResult:
    """The public result of a batch that holds one test."""
    statistic, numerator, denominator, log_pvalue, _ = np.ravel(test).tolist()
    return TestResult(
        statistic=statistic,
        pvalue=float(np.exp(log_pvalue)),
        log_pvalue=log_pvalue,
        method=test.method.item(),
        df=df,
        df_numerator=numerator,
        df_denominator=denominator,
    )
