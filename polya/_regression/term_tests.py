"""The test of some columns of a regression's formula, across all categories."""

import math
from typing import NamedTuple

import numpy as np

from polya._comparison.batches import each_category, in_order
from polya._comparison.evidence import TEST_STATUSES, Evidence, Sites, gather
from polya._comparison.hypotheses import ZeroCoefficients
from polya._comparison.mean_test import MeanTest, compare_means
from polya._comparison.permutation import permutation_test
from polya._diagnostics.test_result import TestResult
from polya._numerics.least_squares import Labels, orthonormal, project, require_room_for_clusters
from polya._numerics.types import Array
from polya._regression.likelihood import RegressionModel


class TermTests(NamedTuple):
    problem: RegressionModel
    matrix: Array  # the formula's (rows, terms)
    clusters: Labels | None

    def by_formula(self, dropped: list[int]) -> MeanTest:
        return compare_means(self.site, self.hypothesis(dropped))

    def test(self, dropped: list[int], n_resamples: int | None, rng: np.random.Generator) -> TestResult:
        test = self.by_formula(dropped)
        statistic, df, numerator, denominator, log_pvalue, status = (part[0] for part in test[:6])
        if TEST_STATUSES[status] == "unreplicated":
            units = "rows, weights included," if self.clusters is None else "clusters"
            raise ValueError(f"There is no test: the {units} are too few for so many coefficients.")
        pvalue, method = math.exp(log_pvalue), test.method[0]
        if n_resamples:
            pvalue, method = self._permute(self.hypothesis(dropped), n_resamples, rng)
            log_pvalue = math.log(pvalue)
        law = float(numerator), float(denominator)
        return TestResult(float(statistic), pvalue, float(log_pvalue), method, int(df), *law)

    def each_category(self, dropped: list[int]) -> Evidence:
        """Against the rest, in the order of the model's categories."""
        hypothesis = self.hypothesis(dropped)
        return Evidence(*in_order((part, gather(sites, hypothesis)[0]) for part, sites in each_category(self.site)))

    @property
    def site(self) -> Sites:
        weights = np.ones(len(self.matrix)) if self.problem.weights is None else self.problem.weights
        return Sites(self.problem.counts[None], weights[None, None], self.clusters)

    def hypothesis(self, dropped: list[int]) -> ZeroCoefficients:
        if self.clusters is not None:
            require_room_for_clusters(self.matrix.shape[1], len(dropped), len(self.matrix))
        return ZeroCoefficients.of(self.matrix, dropped)

    def _permute(self, hypothesis: ZeroCoefficients, count: int, rng: np.random.Generator) -> tuple[float, str]:
        """Shuffle the part of the tested columns that the others do not explain (Winkler et al. 2014, "Smith")."""
        null, tested = np.split(hypothesis.columns[0], [hypothesis.n_null])
        tested = orthonormal(tested - project(orthonormal(null), tested))
        _, first, labels = np.unique(tested.round(9) + 0.0, return_index=True, return_inverse=True, axis=1)

        def relabelled(rows: Array, labels: Array) -> ZeroCoefficients:
            fixed = np.broadcast_to(null[:, rows], (len(labels), len(null), len(rows)))
            return hypothesis._replace(columns=np.concatenate([fixed, tested[:, first[labels]].swapaxes(0, 1)], axis=1))

        return permutation_test(self.site, labels.ravel(), relabelled, None, count, rng)
