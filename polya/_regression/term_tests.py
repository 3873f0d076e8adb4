"""The test of some columns of a regression's formula, across all categories."""

import math
from typing import NamedTuple

import numpy as np

from polya._comparison.hypotheses import ZeroCoefficients
from polya._comparison.mean_test import TEST_STATUSES, MeanTest, Sites, compare_means, method_name
from polya._comparison.permutation import permutation_test
from polya._diagnostics.test_result import TestResult
from polya._numerics.least_squares import Labels, orthonormal, require_room_for_clusters
from polya._numerics.types import Array
from polya._regression.design import Design
from polya._regression.likelihood import RegressionModel


class TermTests(NamedTuple):
    problem: RegressionModel
    matrix: Array  # the formula's (rows, terms)
    clusters: Labels | None

    def by_formula(self, dropped: list[int]) -> MeanTest:
        return compare_means(self._site, self._hypothesis(dropped))[0]

    def test(self, dropped: list[int], n_resamples: int | None, rng: np.random.Generator) -> TestResult:
        statistic, df, numerator, denominator, log_pvalue, status, _ = (part[0] for part in self.by_formula(dropped))
        if TEST_STATUSES[status] == "unreplicated":
            units = "rows, weights included," if self.clusters is None else "clusters"
            raise ValueError(f"There is no test: the {units} are too few for so many coefficients.")
        pvalue, method = math.exp(log_pvalue), method_name(np.array([denominator]))[0]
        if n_resamples:
            pvalue, method = self._permute(self._hypothesis(dropped), n_resamples, rng)
            log_pvalue = math.log(pvalue)
        law = float(numerator), float(denominator)
        return TestResult(float(statistic), pvalue, float(log_pvalue), method, int(df), *law)

    @property
    def _site(self) -> Sites:
        weights = np.ones(len(self.matrix)) if self.problem.weights is None else self.problem.weights
        return Sites(self.problem.counts[None], weights[None, None], self.clusters)

    def _hypothesis(self, dropped: list[int]) -> ZeroCoefficients:
        problem, kept, tested = self.problem, np.delete(self.matrix, dropped, axis=1), self.matrix[:, dropped].T
        if self.clusters is not None:
            require_room_for_clusters(len(problem.mean), len(dropped), len(kept))
        null = Design.of(kept, problem.weights).basis
        if len(dropped) > 1 and problem.spans_constant(problem.mean) and not problem.spans_constant(null):
            # Without an intercept, a factor's columns hold the constant, and it must outlive them.
            null = Design.of(np.column_stack([kept, np.ones(len(kept))]), problem.weights).basis
        weights = self._site.frequency[0, 0]
        tested = tested - (tested * weights / weights.sum()) @ null.T @ null
        return ZeroCoefficients(np.vstack([null, orthonormal(tested)])[None], len(null))

    def _permute(self, hypothesis: ZeroCoefficients, count: int, rng: np.random.Generator) -> tuple[float, str]:
        """Shuffle the part of the tested columns that the others do not explain (Winkler et al. 2014, "Smith")."""
        null, tested = np.split(hypothesis.columns[0], [hypothesis.n_null])
        _, first, labels = np.unique(tested.round(9) + 0.0, return_index=True, return_inverse=True, axis=1)

        def relabelled(rows: Array, labels: Array) -> ZeroCoefficients:
            fixed = np.broadcast_to(null[:, rows], (len(labels), len(null), len(rows)))
            return ZeroCoefficients(np.concatenate([fixed, tested[:, first[labels]].swapaxes(0, 1)], axis=1), len(null))

        return permutation_test(self._site, labels.ravel(), relabelled, None, count, rng)
