"""The result of `compare`."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from polya._comparison.frames import folds_of, mirrored, qvalues_of
from polya._comparison.group_means import GroupMeans
from polya._comparison.grouped_rows import GroupedRows
from polya._comparison.summary import About, summarise
from polya._diagnostics.test_result import TestResult
from polya._inference.estimates import effects
from polya._inference.evidence import lone_rows
from polya._inference.hypotheses import Hypothesis
from polya._inference.many_sites.batches import each_category
from polya._inference.many_sites.pairs import pair_tests
from polya._inference.many_sites.site_tests import SiteTests, Tested
from polya._inference.mean_test import weighted
from polya._inference.weights import Scale, WeightedSites, Weighting
from polya._information.intervals import tail_probability
from polya._numerics.least_squares import Partition
from polya._numerics.types import Array
from polya._report import Summarised, Summary


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Summarised):
    """The result of `polya.compare`. It keeps the rows, for the tests of pairs of groups.

    Attributes
    ----------
    statistic, pvalue, log_pvalue, method, df, df_numerator, df_denominator
        The joint test, as in a `TestResult`.
    rho, status
        The moment estimate of rho within groups, and whether it lies at a boundary or there is no test.
    per
        As it was given, but "row" where "auto" found that the rows' shares depend on their totals.
    proportions, categories, effects
        Frames of the groups' mean proportions, of each category's effect and test, and of each group's effect.

    Examples
    --------
    >>> import polya
    >>> result = polya.compare(polya.datasets.rodents(), "treatment", reference="Control")
    >>> print(round(result.effects.loc[("Rodent Exclosure", "Dipodomys merriami"), "ratio"], 2))
    0.36
    """

    statistic: float
    pvalue: float
    log_pvalue: float
    method: str
    df: int
    df_numerator: float
    df_denominator: float
    rho: float
    status: str
    per: str
    _rows: WeightedSites
    _groups: Partition
    _means: GroupMeans
    _categories: pd.DataFrame
    _about: About

    @classmethod
    def of(
        cls,
        study: GroupedRows,
        rows: WeightedSites,
        groups: Partition,
        weighting: Weighting,
        tests: SiteTests,
        joint: pd.DataFrame,
        confidence_level: float,
    ) -> Comparison:
        keys = study.groups.keys
        categories = study.selection.categories
        means = GroupMeans.of(rows, groups)
        base, other = means.furthest(study.reference)
        columns = effects(*means.pair(base, other), confidence_level, tests.shares.test, study.n_pairs)
        if weighting.scale == "log odds":
            columns = _on_log_odds(columns, tests.categories, confidence_level, len(keys) == 2)
        frame = pd.DataFrame({name: values.ravel() for name, values in columns.items()}, categories)
        frame.insert(len(frame.columns) - 2, "statistic", np.resize(tests.categories.test.statistic, len(frame)))
        frame["qvalue"] = qvalues_of(frame)
        proportions = pd.DataFrame(means.means[0], categories, [f"proportion_{key}" for key in keys])
        about = About(
            facts=study.describe(),
            keys=keys,
            reference=study.reference,
            pairs=np.array([base[0], other[0]]),
            lone=keys[groups.sums(lone_rows(rows, groups))[0, 0] > 0],
            weighting=weighting,
            confidence_level=confidence_level,
        )
        attributes = {name: joint[name].item() for name in cls.__annotations__ if name in joint}
        frame = pd.concat([proportions, frame], axis=1)
        return cls(**attributes, _rows=rows, _groups=groups, _means=means, _categories=frame, _about=about)

    @property
    def proportions(self) -> pd.DataFrame:
        """The mean proportions, groups by categories."""
        return pd.DataFrame(self._means.means[0].T, self._about.keys.view(), self._categories.index.view(), copy=True)

    @property
    def categories(self) -> pd.DataFrame:
        """Each category's proportions, their difference (`effect`) and `ratio`, and a test of it against the rest.

        Of two groups, the effect is the other's proportion less the reference's. Of more, it is the greatest less the
        least or, if `reference` was given, that of the group furthest from it. On the scale of log odds, the test is of
        those, and two groups also get `log2_fold` with its interval.
        """
        return self._categories.copy()

    @property
    def effects(self) -> pd.DataFrame:
        """The difference and ratio of each other group to the reference, with a row for each group and category."""
        return self._effects(self._about.confidence_level)

    def tidy(self, *, confidence_level: float | None = None) -> pd.DataFrame:
        """`effects` as a plain table, with the two proportions. By default, the level is that given to `compare`."""
        frame = self._effects(self._about.confidence_level if confidence_level is None else confidence_level)
        means = self._means.means[0].T
        base = self._about.reference or 0
        frame.insert(0, "proportion_baseline", np.tile(means[base], len(means) - 1))
        frame.insert(1, "proportion_other", np.delete(means, base, axis=0).ravel())
        return frame.reset_index()

    def summary(self) -> Summary:
        """The test, and the categories that differ most clearly."""
        test = TestResult(**{name: getattr(self, name) for name in TestResult.__annotations__})
        return summarise(self._about, test, self.status, self.rho, self._rows, self._groups, self._categories)

    def _effects(self, confidence_level: float) -> pd.DataFrame:
        tail_probability(confidence_level)
        keys = self._about.keys
        names = self._categories.index
        base = self._about.reference or 0
        others = np.delete(np.arange(len(keys)), base)
        pair = np.broadcast_arrays(base, others[:, None], np.arange(len(names)))[:2]
        columns = effects(*self._means.pair(*pair), confidence_level, self._pair_tests["proportion"].test)
        if "log odds" in self._pair_tests:
            columns = _on_log_odds(columns, self._pair_tests["log odds"], confidence_level, True)
        frame = pd.DataFrame({name: values.ravel() for name, values in columns.items()})
        frame["qvalue"] = qvalues_of(frame)
        levels = [keys[others].to_flat_index(), names.to_flat_index()]
        return frame.set_axis(pd.MultiIndex.from_product(levels, names=["group", "category"]))

    @cached_property
    def _pair_tests(self) -> dict[Scale, Tested]:
        """The (other groups, K) tests against the reference, for the proportions and for the scale that is tested."""
        base = self._about.reference or 0
        others = np.delete(np.arange(self._groups.size), base)
        model = Hypothesis.of_groups(self._groups).full
        sites = self._rows.sites
        paired = sites.counts.shape[1] == 2
        parts = [sites] if paired else [part for _, part in each_category(sites)]
        found = {}
        for scale in {"proportion", self._about.weighting.scale}:
            weighting = self._about.weighting._replace(scale=scale)
            # The shares of two categories were weighed for the joint test.
            weighed = paired and scale == "proportion"
            batches = [self._rows if weighed else weighted(part, model, weighting) for part in parts]
            found[scale] = pair_tests(batches, self._groups, np.full(len(others), base), others)
        return found


def _on_log_odds(columns: dict[str, Array], tested: Tested, confidence_level: float, of_two: bool) -> dict[str, Array]:
    """The `columns` of effects with the p-values of log odds and, if they are `of_two` groups, the fold changes."""
    shape = columns.pop("pvalue").shape
    del columns["log_pvalue"]
    if of_two:
        columns |= mirrored(folds_of(tested, confidence_level), shape[-1])
    log_pvalue = np.broadcast_to(tested.test.log_pvalue, shape)
    return columns | {"pvalue": np.exp(log_pvalue), "log_pvalue": log_pvalue}
