"""A table's rows with their sites, groups and clusters, as a comparison reads them."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from polya._data.counts import require_room
from polya._data.groups import Groups, groups_of, labels_of, position_of
from polya._data.read import read_counts
from polya._data.selection import Selection
from polya._data.tables import as_table
from polya._diagnostics.false_discovery import qvalues
from polya._fit.summary import describe_counts
from polya._inference.evidence import Evidence
from polya._inference.hypotheses import Hypothesis, require_room_for_clusters
from polya._inference.many_sites.batches import SiteRows
from polya._inference.many_sites.moderation import Rho
from polya._inference.many_sites.site_tests import SiteTests, evidence_of
from polya._inference.permutation import permutation_test
from polya._inference.sites import Sites
from polya._inference.weights import Scale, Weighting
from polya._numerics.least_squares import Partition
from polya._numerics.types import Array
from polya._report import amount, label, labels, listed, shown


class GroupedRows(NamedTuple):
    """A table's rows with their sites, groups and clusters."""

    rows: SiteRows
    sites: pd.Index
    groups: Groups
    reference: int | None
    selection: Selection

    @classmethod
    def read(cls, data: Any, by: Any, group: Any, cluster: Any, reference: Any, selection: Selection) -> "GroupedRows":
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
        site_rows = SiteRows(
            block=block,
            weights=weights,
            site=site[rows],
            n_sites=len(sites),
            cluster=clusters,
            n_groups=len(groups.keys),
        )
        return cls(
            rows=site_rows, sites=sites, groups=groups, reference=position, selection=counts.selection.without_rows()
        )

    def take(self, batch: Array) -> tuple[Sites, Partition]:
        sites, rows = self.rows.take(batch)
        return sites, Partition(self.groups.codes[rows], len(self.groups.keys))

    def tests(self, hypothesis: Hypothesis, weighting: Weighting, rho: Rho, whole: Evidence) -> SiteTests:
        """`whole` is the evidence of each site's shares, which the caller has found with its weights."""
        width = self.rows.block.n_categories

        def find(by_category: bool, scale: Scale) -> Evidence:
            if not by_category and scale == "proportion":
                return whole
            work = partial(evidence_of, hypothesis, weighting._replace(scale=scale), by_category, None)
            return Evidence._make(self.rows.collect(work, by_category, 1))

        site = None if width == 2 else np.arange(len(self.sites)).repeat(width)
        return SiteTests(find, site, rho, weighting.scale, clustered=self.rows.cluster is not None)

    def hypothesis(self, weighting: Weighting, rho: Rho) -> Hypothesis:
        """Where an effect is wanted with the test, two groups are one column, which is 0 in the reference."""
        count = len(self.groups.keys)
        if count == 2 and (rho == "moderated" or weighting.scale == "log odds"):
            codes = self.groups.codes != (self.reference or 0)
            return Hypothesis.of_groups(Partition(codes.astype(np.intp)[None, None], 2)).with_columns()
        return Hypothesis.of_groups(Partition(self.groups.codes[None, None], count))

    def permute(
        self, tests: pd.DataFrame, weighting: Weighting, count: int, rng: np.random.Generator, advance: Callable = int
    ) -> None:
        """Put each site's permutation p-value in place of the formula's."""
        if weighting.scale == "log odds":
            raise ValueError("Permutations are for scale='proportion'. Drop n_resamples= or scale=.")
        pvalues = tests["pvalue"].to_numpy(copy=True)
        methods = tests["method"].to_numpy(object, copy=True)

        def relabelled(rows: Array, labels: Array) -> Hypothesis:
            return Hypothesis.of_groups(Partition(labels[:, None], len(self.groups.keys)))

        for k, testable in enumerate(~tests["status"].isin(["constant", "one-group", "empty"])):
            if testable:
                site, groups = self.take(np.array([k]))
                pvalues[k], methods[k] = permutation_test(site, groups.codes[0, 0], relabelled, weighting, count, rng)
            advance(1)
        tests["pvalue"] = pvalues
        tests["log_pvalue"] = np.log(pvalues)
        tests["method"] = methods
        tests["qvalue"] = qvalues(pvalues)

    @property
    def n_pairs(self) -> float:
        """The pairs of groups among which an effect is that of the furthest."""
        count = len(self.groups.keys)
        return max((count - 1) * (count / 2 if self.reference is None else 1), 1)

    def describe(self) -> dict[str, str]:
        codes, keys = self.groups
        cluster = self.rows.cluster

        def by_group(sizes: Array) -> str:
            return labels((f"{label(key)} ({amount(size)})" for key, size in zip(keys, sizes, strict=True)), len(keys))

        facts = {"Groups (rows)": by_group(np.bincount(codes, self.rows.weights))}
        if cluster is not None:
            facts["Groups (clusters)"] = by_group(np.bincount(np.unique(cluster * len(keys) + codes) % len(keys)))
        return facts | describe_counts(self.selection)
