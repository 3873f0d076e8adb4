"""The tests of some columns of a regression's two formulas."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from polya._comparison.batches import each_category, in_order
from polya._comparison.evidence import TEST_STATUSES, Evidence, Sites, gather
from polya._comparison.hypotheses import EqualGroups, Hypothesis, ZeroCoefficients
from polya._comparison.mean_test import MeanTest, compare_means
from polya._comparison.permutation import permutation_test
from polya._diagnostics.test_result import TestResult
from polya._errors import warn_unconverged
from polya._numerics.f_law import log_chi_square_tail, log_f_tail
from polya._numerics.least_squares import Absorbed, fitted_by, orthonormal, require_room_for_clusters
from polya._numerics.special import sum_of_others
from polya._numerics.types import TINY, Array
from polya._regression.fitting.design import Columns, Design
from polya._regression.fitting.newton import maximise
from polya._regression.inference.margins import Errors
from polya._regression.inference.rows import Rows


class TermTests(NamedTuple):
    """`dropped` are places in the design."""

    rows: Rows

    def by_formula(self, dropped: list[int]) -> MeanTest:
        rows, x = self.rows, self.rows.model.mean
        if x.levels is not None and len(dropped) == x.n_levels >= x.width - 1 and rows.model.offset is None:
            alone = x.width == x.n_levels or not np.ptp(rows.mean.terms.dense) > 1e-9
            if alone and rows.clusters is None:
                groups = x.levels._replace(size=int(x.levels.codes.max()) + 1)
                return compare_means(self._site, EqualGroups(groups), rows.known_rho)
        return compare_means(self._site, self._hypothesis(dropped), rows.known_rho)

    def test(self, dropped: list[int], n_resamples: int | None, rng: np.random.Generator) -> TestResult:
        test = self.by_formula(dropped)
        statistic, df, numerator, denominator, log_pvalue, status = (part[0] for part in test[:6])
        if TEST_STATUSES[status] == "unreplicated":
            units = "rows, weights included," if self.rows.clusters is None else "clusters"
            raise ValueError(f"There is no test: the {units} are too few for so many coefficients.")
        pvalue, method = math.exp(log_pvalue), test.method[0]
        if n_resamples:
            pvalue, method = self._permute(self._hypothesis(dropped), n_resamples, rng)
            log_pvalue = math.log(pvalue)
        law = float(numerator), float(denominator)
        return TestResult(float(statistic), pvalue, float(log_pvalue), method, int(df), *law)

    def each_category(self, dropped: list[int], order: Array, count: int) -> Evidence:
        """Of all `count` categories against the rest. Those of the model have their places in `order`."""
        site, hypothesis, offset = self._site, self._hypothesis(dropped), self.rows.model.offset
        counts, odds, parts = np.zeros((1, count, site.counts.shape[2]), site.counts.dtype), None, []
        counts[0, order] = site.counts[0]
        if offset is not None:
            # What the offsets add to each category's log odds, at the pooled proportions.
            pooled, offset = site.counts[0] @ site.frequency[0].T, np.pad(offset, ((0, 1), (0, 0)))
            offset = offset - offset.max(axis=0)
            odds = np.zeros((count, 1, offset.shape[1]))
            odds[order, 0] = offset - np.log(
                sum_of_others(pooled * np.exp(offset), 0) / sum_of_others(pooled, 0) + TINY
            )
        for part, sites in each_category(site._replace(counts=counts)):
            own: Hypothesis = hypothesis._replace(offset=None if odds is None else odds[part])
            parts.append((part, gather(sites, own, self.rows.known_rho)[0]))
        return Evidence(*in_order(parts))

    def of_spread(self, dropped: list[int], loglik: float, errors: Errors) -> TestResult:
        """The likelihood ratio, over its design effect if that makes its p-value larger (Rao and Scott 1981)."""
        model, matrix = self.rows.model, self.rows.spread.terms.matrix()
        kept = ZeroCoefficients.of(matrix, dropped)
        if not kept.n_null:
            raise ValueError("Without that term the concentration has no coefficient left, so there is no test.")
        basis = orthonormal(kept.columns[0, : kept.n_null])
        design = Design.of(Columns(basis[basis.any(axis=1)]), model.weights)
        optimum = maximise(null := replace(model, concentration=design.basis), self.rows.mean, design)
        if not optimum.converged:
            warn_unconverged("The regression without that term stopped short of its maximum.")
        statistic, df = max(2 * (loglik - null.loglik(optimum.parameters)), 0.0), matrix.shape[1] - len(design.basis)
        log_pvalue, places = log_chi_square_tail(statistic, df), np.array(dropped) - matrix.shape[1]
        ratios = (errors.sandwich[places] / errors.model[places]) ** 2
        if (known := (ratios > 0) & (errors.df[places] > 0)).any():
            law = statistic / df / ratios[known].mean(), df, errors.df[places][known].sum() / np.sqrt(known.sum())
            log_pvalue = max(log_pvalue, float(log_f_tail(*np.array(law)[:, None])[0]))
        return TestResult(statistic, math.exp(log_pvalue), log_pvalue, "likelihood ratio", df)

    @property
    def _site(self) -> Sites:
        return Sites(self.rows.model.counts[None], self.rows.model.frequency[None, None], self.rows.clusters)

    def _hypothesis(self, dropped: list[int]) -> ZeroCoefficients:
        x, offset = self.rows.mean.terms, self.rows.model.offset
        if x.codes is not None and (max(dropped) >= len(x.dense) or np.ptp(x.dense[dropped], axis=1).max() < 1e-9):
            x = Columns(x.matrix().T)
        if self.rows.clusters is not None:
            require_room_for_clusters(len(x.dense), len(dropped), x.dense.shape[1])
        if offset is not None:
            offset = np.pad(offset, ((0, int(len(offset) > 1)), (0, 0)))[None]
        return ZeroCoefficients.of(x.dense.T, dropped, x.levels, offset)

    def _permute(self, hypothesis: ZeroCoefficients, count: int, rng: np.random.Generator) -> tuple[float, str]:
        """Shuffle the part of the tested columns that the others do not explain (Winkler et al. 2014, "Smith")."""
        (null, tested), levels, offset = (
            np.split(hypothesis.columns[0], [hypothesis.n_null]),
            hypothesis.levels,
            hypothesis.offset,
        )
        absorbed = Absorbed.of(levels, np.ones((1, 1, tested.shape[1])))
        tested = orthonormal(tested - fitted_by(null[None, None], absorbed, tested[None])[0])
        _, first, labels = np.unique(tested.round(9) + 0.0, return_index=True, return_inverse=True, axis=1)

        def relabelled(rows: Array, labels: Array) -> ZeroCoefficients:
            fixed = np.broadcast_to(null[:, rows], (len(labels), len(null), len(rows)))
            return hypothesis._replace(
                columns=np.concatenate([fixed, tested[:, first[labels]].swapaxes(0, 1)], axis=1),
                levels=levels and levels._replace(codes=levels.codes[..., rows]),
                offset=None if offset is None else offset[..., rows],
            )

        return permutation_test(self._site, labels.ravel(), relabelled, self.rows.known_rho, count, rng)
