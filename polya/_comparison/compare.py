"""Do groups of rows have the same mean proportions? For one table, and for each of many sites."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from polya._comparison.batches import SiteRows, each_category
from polya._comparison.effects import GroupMeans, compared_groups, group_means
from polya._comparison.hypotheses import EqualGroups
from polya._comparison.mean_test import TEST_STATUSES, MeanTest, Sites, compare_means, method_name
from polya._comparison.permutation import permutation_test
from polya._comparison.summary import About, summarise
from polya._data.counts import require_room
from polya._data.groups import Groups, groups_of, labels_of, position_of
from polya._data.read import read_counts
from polya._data.selection import Selection
from polya._data.tables import as_table
from polya._diagnostics.false_discovery import qvalues
from polya._diagnostics.test_result import TestResult, resamples
from polya._errors import CountsError
from polya._estimation.arguments import fixed_theta
from polya._estimation.scales import rho_of
from polya._extras import progress_bar
from polya._fit.summary import describe_counts
from polya._information.intervals import tail_probability
from polya._numerics.least_squares import Labels, require_room_for_clusters
from polya._numerics.types import Array
from polya._report import Summarised, Summary, amount, label, labels, listed, shown


def compare(
    data: Any,
    group: Any,
    columns: Any = None,
    *,
    successes: Any = None,
    trials: Any = None,
    failures: Any = None,
    weights: Any = None,
    cluster: Any = None,
    reference: Any = None,
    rho: float | None = None,
    confidence_level: float = 0.95,
    n_resamples: int | None = None,
    rng: Any = None,
) -> "Comparison":
    """Test whether the groups have the same mean proportions. Their spread may differ.

    `group` is a column, a list of columns or an array of labels. So is `cluster`, which marks rows that belong
    together, such as one animal's samples. Effects are measured from the group `reference`. Counts are picked as in
    `polya.fit`. `n_resamples` asks for a p-value from that many permutations. With one row a group there is no p-value
    unless `rho` is given, which takes the model and that rho as known.
    """
    tail_probability(confidence_level)
    selection, n_resamples = Selection(columns, successes, trials, failures, weights), resamples(n_resamples)
    study = _Study.read(data, None, group, cluster, reference, selection, rho)
    if len(keys := study.groups.keys) < 2:
        raise CountsError("Only one group has counts, so there is nothing to compare. Check group=.")
    site, groups = study.take(np.zeros(1, np.intp))
    test, row_weights = compare_means(site, EqualGroups(groups), study.rho)
    tests = _frame_of(test)
    if n_resamples:
        study.permute(tests, n_resamples, np.random.default_rng(rng))
    means, categories = GroupMeans.of(site, row_weights, groups, study.rho is not None), study.selection.categories
    if len(categories) == 2:
        own, direction = MeanTest.join([test, test]), np.sign(means.means[:, -1] - means.means[:, 0])
    else:
        own, direction = _test_each_category(site, groups, study.rho)

    base, other = (part[0] for part in compared_groups(means.means[None], study.reference))
    if len(keys) == 2:
        effects = means.effects(base, other, confidence_level, (other - base) * direction * own.reach(confidence_level))
    else:
        # The pair was picked for its distance, so its interval must hold for every pair that could have been.
        pairs = (len(keys) - 1) * (len(keys) / 2 if study.reference is None else 1)
        effects = means.effects(base, other, 1 - (1 - confidence_level) / pairs)
    pvalue = np.exp(own.log_pvalue)
    qvalue = pvalue if len(categories) == 2 else qvalues(pvalue, (own.df > 0) & (pvalue >= 0))
    table = {f"proportion_{key}": shares for key, shares in zip(keys, means.means.T, strict=True)} | effects
    table |= {"statistic": own.statistic, "pvalue": pvalue, "log_pvalue": own.log_pvalue, "qvalue": qvalue}
    names = "statistic", "pvalue", "log_pvalue", "method", "df", "df_numerator", "df_denominator", "rho", "status"
    return Comparison(
        **{name: tests[name].tolist()[0] for name in names},
        _means=means,
        _keys=keys,
        _reference=study.reference or 0,
        _categories=pd.DataFrame(table, categories),
        _about=study.describe(confidence_level),
    )


def compare_by(
    data: Any,
    by: Any,
    group: Any,
    columns: Any = None,
    *,
    successes: Any = None,
    trials: Any = None,
    failures: Any = None,
    weights: Any = None,
    cluster: Any = None,
    reference: Any = None,
    rho: float | Literal["own"] | None = "own",
    n_resamples: int | None = None,
    rng: Any = None,
    progress: bool = False,
) -> pd.DataFrame:
    """`polya.compare` for each site that `by` names, as one batch.

    Gives a row a site, with the attributes of a `Comparison`, `qvalue` over the sites, and `effect_<category>`. A site
    that cannot be tested has NaN, and its status says why. `rho="own"` tests each site alone, and a number is taken as
    every site's known rho. `progress` shows a bar.
    """
    if isinstance(rho, str) and rho != "own":
        raise ValueError(f"rho must be 'own', or one number from 0 to 1; got {rho!r}.")
    selection, n_resamples = Selection(columns, successes, trials, failures, weights), resamples(n_resamples)
    known = None if isinstance(rho, str) else rho
    study = _Study.read(data, [] if by is None else by, group, cluster, reference, selection, known)
    effects, batches, parts = np.empty((len(study.sites), len(study.selection.categories))), [], []
    with progress_bar(progress, len(study.sites) * (1 + bool(n_resamples)), "tests") as advance:
        for batch in study.rows.batches(len(study.groups.keys)):
            sites, groups = study.take(batch)
            test, row_weights = compare_means(sites, EqualGroups(groups), study.rho)
            means = group_means(sites, row_weights, groups)
            before, after = (
                np.take_along_axis(means, end[..., None], 2) for end in compared_groups(means, study.reference)
            )
            effects[batch] = np.where(test.status == TEST_STATUSES.index("one-group"), np.nan, (after - before).T).T[
                ..., 0
            ]
            batches.append(batch)
            parts.append(test)
            advance(len(batch))
        order = np.argsort(np.concatenate(batches), kind="stable")
        tests = _frame_of(MeanTest(*(values[order] for values in MeanTest.join(parts))))
        if n_resamples:
            study.permute(tests, n_resamples, np.random.default_rng(rng), advance)
    tests.insert(3, "qvalue", qvalues(tests["pvalue"].to_numpy()))
    names = [f"effect_{name}" for name in study.selection.categories]
    return pd.concat([tests, pd.DataFrame(effects, columns=names)], axis=1).set_axis(study.sites)


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Summarised):
    """The result of `polya.compare`. Its test is as in a `TestResult`, and `rho` is a moment estimate."""

    statistic: float
    pvalue: float
    log_pvalue: float
    method: str
    df: int
    df_numerator: float
    df_denominator: float
    rho: float
    status: str
    _means: GroupMeans
    _keys: pd.Index
    _reference: int
    _categories: pd.DataFrame
    _about: About

    @property
    def proportions(self) -> pd.DataFrame:
        """The mean proportions, groups by categories."""
        return pd.DataFrame(self._means.means.T, self._keys.view(), self._categories.index.view(), copy=True)

    @property
    def categories(self) -> pd.DataFrame:
        """Each category's proportions, their difference (`effect`) and `ratio`, and a test of it against the rest.

        Of two groups, the effect is the other's proportion less the reference's. Of more, it is the greatest less the
        least or, if `reference` was given, that of the group furthest from it.
        """
        return self._categories.copy()

    @property
    def effects(self) -> pd.DataFrame:
        """The difference and ratio of each other group to the reference, with a row for each group and category."""
        names, others = self._categories.index, np.delete(np.arange(len(self._keys)), self._reference)
        columns = list(self._categories.columns[len(self._keys) :][:6])
        if len(others) == 1:
            frame = self._categories[columns]
        else:
            base, level = np.full(len(names), self._reference), self._about.confidence_level
            parts = [list(self._means.effects(base, np.full(len(names), j), level).values()) for j in others]
            frame = pd.DataFrame(np.hstack(parts).T, columns=columns)
        levels = [self._keys[others].to_flat_index(), names.to_flat_index()]
        return frame.set_axis(pd.MultiIndex.from_product(levels, names=["group", "category"]))

    def summary(self) -> Summary:
        """The test, and the categories that differ most clearly."""
        law = self.df, self.df_numerator, self.df_denominator
        test = TestResult(self.statistic, self.pvalue, self.log_pvalue, self.method, *law)
        return summarise(self._about, test, self.status, self.rho, self.proportions, self._categories)


class _Study(NamedTuple):
    """A table's rows with their sites, groups and clusters."""

    rows: SiteRows
    sites: pd.Index
    groups: Groups
    reference: int | None
    rho: float | None
    selection: Selection

    @classmethod
    def read(
        cls, data: Any, by: Any, group: Any, cluster: Any, reference: Any, selection: Selection, rho: Any
    ) -> "_Study":
        if rho is not None:
            if (rho := float(rho_of(np.array(fixed_theta(rho))))) == 1:
                raise ValueError("rho must be below 1 in a comparison.")
            if cluster is not None:
                raise ValueError("A known rho takes the rows as independent. Give either rho= or cluster=, not both.")
        table = as_table(data)
        site, sites = (np.zeros(len(table.index), np.intp), pd.RangeIndex(1)) if by is None else groups_of(table, by)
        counts = read_counts(table, selection, group=group, by=by, cluster=cluster)
        if by is None:
            counts.require_dense()
        block, weights, rows = counts.filled()
        groups = labels_of(table, group, "group", rows)
        require_room(len(groups.keys) * len(sites), block.n_categories)
        clusters = None if cluster is None else labels_of(table, cluster, "cluster", rows).codes
        if clusters is not None:
            require_room_for_clusters(len(groups.keys), len(groups.keys), np.bincount(site[rows]).max())
        try:
            position = None if reference is None else position_of(groups.keys, reference)
        except (KeyError, TypeError, pd.errors.InvalidIndexError):
            raise ValueError(
                f"reference={shown(reference)} is no group with counts. The groups are {listed(groups.keys)}."
            ) from None
        site_rows = SiteRows(block, weights, site[rows], len(sites), clusters)
        return cls(site_rows, sites, groups, position, rho, counts.selection.without_rows())

    def take(self, batch: Array) -> tuple[Sites, Labels]:
        sites, rows = self.rows.take(batch)
        return sites, Labels(self.groups.codes[rows], len(self.groups.keys))

    def permute(self, tests: pd.DataFrame, count: int, rng: np.random.Generator, advance: Any = int) -> None:
        """Put each site's permutation p-value in place of the formula's."""
        pvalues, methods = tests["pvalue"].to_numpy(copy=True), tests["method"].to_numpy(object, copy=True)

        def relabelled(rows: Array, labels: Array) -> EqualGroups:
            return EqualGroups(Labels(labels[:, None], len(self.groups.keys)))

        for k, testable in enumerate(tests["statistic"].notna() & (tests["df"] > 0)):
            if testable:
                site, groups = self.take(np.array([k]))
                pvalues[k], methods[k] = permutation_test(site, groups.codes[0, 0], relabelled, self.rho, count, rng)
            advance(1)
        tests["pvalue"], tests["log_pvalue"], tests["method"] = pvalues, np.log(pvalues), methods

    def describe(self, confidence_level: float) -> About:
        (codes, keys), cluster = self.groups, self.rows.cluster

        def by_group(sizes: Array) -> str:
            return labels((f"{label(key)} ({amount(size)})" for key, size in zip(keys, sizes, strict=True)), len(keys))

        facts = {"Groups (rows)": by_group(np.bincount(codes, self.rows.weights))}
        if cluster is not None:
            facts["Groups (clusters)"] = by_group(np.bincount(np.unique(cluster * len(keys) + codes) % len(keys)))
        base = self.reference or 0
        effect = f"{label(keys[1 - base]) if len(keys) == 2 else 'the furthest group'} less {label(keys[base])}"
        effect = "the greatest less the least" if len(keys) > 2 and self.reference is None else effect
        single_draws = cluster is None and self.rows.block.totals.max() == 1
        unit = "rows" if cluster is None else "clusters"
        return About(facts | describe_counts(self.selection), effect, unit, bool(single_draws), confidence_level)


def _test_each_category(site: Sites, groups: Labels, rho: float | None) -> tuple[MeanTest, Array]:
    """Against the rest. Also gives the sign of the last group less the first, under each test's weights."""
    tests, signs = [], []
    for batch in each_category(site):
        test, weights = compare_means(batch, EqualGroups(groups), rho)
        means = group_means(batch, weights, groups)[:, 0]
        tests.append(test)
        signs.append(np.sign(means[:, -1] - means[:, 0]))
    return MeanTest.join(tests), np.concatenate(signs)


def _frame_of(test: MeanTest) -> pd.DataFrame:
    columns = {"statistic": test.statistic, "df": test.df, "pvalue": np.exp(test.log_pvalue)}
    columns |= {"status": pd.Index(TEST_STATUSES).take(test.status).array, "method": method_name(test.df_denominator)}
    columns |= {"rho": test.rho, "log_pvalue": test.log_pvalue}
    return pd.DataFrame(columns | {"df_numerator": test.df_numerator, "df_denominator": test.df_denominator})
