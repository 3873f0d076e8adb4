"""What a regression learns from its rows. `Training` holds them, and works out each part on first use.

`Kept` has the same parts under the same names, for a model that was saved without its rows.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from typing import NamedTuple, cast

import numpy as np
import pandas as pd
from scipy.special import logit

from polya._comparison.summary import pooled_shares
from polya._errors import warn_unconverged
from polya._inference.evidence import lone_rows
from polya._inference.hypotheses import MeanModel
from polya._inference.mean_test import FTest
from polya._inference.weights import PERS, WeightedSites, weigh
from polya._numerics.least_squares import Partition
from polya._numerics.special import sum_of_others
from polya._numerics.types import Array
from polya._regression.design_terms import DesignTerms
from polya._regression.estimates import MOST_SCORED_COLUMNS, Direction, RegressionEstimates, direction_of
from polya._regression.fitting.coefficients import Coefficients, Solution, best_fit
from polya._regression.fitting.quasi import at_means, empty_design, sites_of
from polya._regression.inference.bands import Bands
from polya._regression.inference.freedom import Freedom
from polya._regression.inference.likelihood_tests import Residual, corrected_test
from polya._regression.inference.rows import Rows
from polya._regression.inference.sandwich import sandwich
from polya._regression.inference.spread import Spread
from polya._regression.inference.term_tests import TermTests
from polya._regression.inference.worth import Worth
from polya._report import label

# The tests of all pairs of a factor's levels are saved if they take fewer operations than this.
_MOST_OPERATIONS = 10**9
# Beside the largest, a row with a lesser p (1 − p) is fitted with certainty.
_CERTAIN = 1e-12


class Report(NamedTuple):
    """What the summary says of the rows."""

    n_clusters: int | None
    single_draws: bool  # and no clusters
    adjusted_rho: float
    terms_of_spread: list[str]
    lone: list[str]  # the levels that have one row or cluster
    pooled: dict[str, Array]  # if per="auto" chose "row": the pooled shares of the first few groups


class Kept(NamedTuple):
    loglik: float
    concentration: Coefficients | None
    bands: Bands
    intervals_at_95: Array
    per: str
    report: Report
    worth: Worth | None  # None in a file of version 1
    tests: dict[Direction, Array]

    def training(self, what: str) -> "Training":
        raise ValueError(f"{what} needs the fitted rows, which a saved model does not hold. Fit them again.")

    def tests_along(self, directions: list[Direction]) -> FTest:
        if not all(direction in self.tests for direction in directions):
            raise ValueError(
                "The test of this contrast needs the fitted rows, which a saved model does not hold. Fit them again. "
                "A contrast that is asked for before save() is kept."
            )
        return FTest._make(np.stack([self.tests[direction] for direction in directions], axis=1))


@dataclass(frozen=True, eq=False)
class Training:
    rows: Rows
    estimates: RegressionEstimates
    solution: Solution  # of the means
    covariates: pd.DataFrame
    given_weights: WeightedSites | None  # those of the quasi-likelihood
    tests: dict[Direction, Array] = field(default_factory=dict)  # the fields of each one's FTest, by category

    @cached_property
    def loglik(self) -> float:
        """At the maximum, under either method."""
        model, _, optimum = self.solution
        if self.estimates.method == "quasi":
            model, _, optimum = checked(best_fit(self.rows.model, self.rows.mean, self.rows.spread))
        return model.loglik(optimum.parameters)

    @property
    def concentration(self) -> Coefficients | None:
        if self.estimates.spread is None:
            return None
        return self.estimates.found if self.estimates.method == "mle" else cast(Spread, self.spread).found

    @cached_property
    def weighted(self) -> WeightedSites:
        """Under "mle" these serve only to say what each row is worth."""
        if self.given_weights is not None:
            return self.given_weights
        model = self.solution.model
        means = self.estimates.found.short_of_limits(model.mean, model.offset)
        sites = sites_of(model, self.rows.clusters)
        design = MeanModel(model.mean.dense[None], model.mean.levels)
        rows = weigh(sites, design, self.rows.weighting, lambda shares, _: means[None, : shares.shape[1]])
        return rows._replace(weights=rows.draws, per=0 * rows.per)

    @cached_property
    def draws(self) -> Array:
        """What each row is worth, with all its copies."""
        return self.weighted.draws.ravel() * self.rows.model.frequency

    @cached_property
    def bands(self) -> Bands:
        rows, found, model = self.rows, self.estimates.found, self.solution.model
        if rows.known_rho is not None:
            return Bands(found, None, None, 1.0)
        frequency = rows.model.frequency
        least = 1.0
        if self.estimates.method == "quasi":
            # The model's weights were divided by their dispersion.
            dispersion = self.weighted.weights[0, 0, 0] * frequency[0] / (model.frequency[0] * model.totals[0])
            least = float(self.weighted.least_variance.item() / dispersion)
        p = found.proportions(model.mean, model.offset)
        variance = (p * sum_of_others(p, axis=0)).sum(axis=0)
        # A row far out on a covariate would have all the leverage, though it has no say in the fit.
        weights = self.weighted.weights.ravel() * frequency * ~((variance > 0) & (variance < _CERTAIN * variance.max()))
        lone = [Partition((groups.codes + 1) * rows, groups.size + 1) for groups, _, rows in self._lone.values()]
        freedom = Freedom.of(model.mean, weights, frequency, rows.clusters, lone if rows.clusters else [])
        # A likelihood that holds the concentration too has one sandwich for both.
        robust = self.spread.sandwich if found.layout.spread and self.spread else sandwich(model, found, rows)
        return Bands(found, robust, freedom, least)

    @cached_property
    def worth(self) -> Worth:
        nodes = self.spread.nodes() if self.spread and self.rows.spread.is_constant else None
        return Worth.of(self.estimates.found, self.rows.model, self.draws, nodes)

    @cached_property
    def own_nodes(self) -> list[Array]:
        """`Worth.nodes` for each category against the rest, with a rho of its own."""
        assert self.spread is not None
        model = self.rows.model
        counts = self.estimates.of_all(model.counts)
        means = self.estimates.of_all(self.estimates.found.proportions(model.mean, model.offset))
        return list(map(self.spread.nodes_against_the_rest, counts, means))

    @cached_property
    def spread(self) -> Spread | None:
        if self.estimates.spread is None:
            return None
        if self.estimates.method == "mle":
            return Spread(self.rows, self.solution, self.estimates.found, self.draws)
        model = at_means(self.rows.model, self.solution)
        solution = checked(best_fit(model, empty_design(model), self.rows.spread))
        return Spread(self.rows, solution, Coefficients.of(solution, self.rows.spread.scaling), self.draws)

    @cached_property
    def term_tests(self) -> TermTests:
        return TermTests(self.rows, self.weighted, self.design)

    @cached_property
    def design(self) -> DesignTerms:
        offset = self.rows.model.offset
        if offset is not None:
            offset = np.pad(offset, ((0, int(len(offset) > 1)), (0, 0)))[None]
        clustered = len(self.covariates) * (self.rows.clusters is not None)
        return DesignTerms(self.estimates.mean, self.covariates, self.rows.mean.terms, clustered, offset)

    @property
    def per(self) -> str:
        return PERS[self.weighted.per[0]]

    @cached_property
    def intervals_at_95(self) -> Array:
        return self.intervals(0.95)

    @cached_property
    def report(self) -> Report:
        rows, spread = self.rows, self.spread
        pooled = {}
        if self.per != rows.weighting.per:
            whole = Partition(np.zeros(self.weighted.totals.shape, np.intp), 1), pd.Index(["all rows"])
            groups, keys = next(iter(self.design.factors.values()), whole)
            names = (f"{key:g}" if isinstance(key, float) else label(key) for key in keys)
            pooled = dict(zip(names, pooled_shares(self.weighted, groups).T, strict=False))
        lone = [
            f"{label(name)} = {label(key)}"
            for name, (groups, keys, own) in self._lone.items()
            for key in keys[np.unique(groups.codes[own])]
        ]
        return Report(
            n_clusters=rows.clusters and rows.clusters.size,
            single_draws=rows.clusters is None and bool(rows.model.totals.max() == 1),
            adjusted_rho=spread.adjusted_rho if spread else np.nan,
            terms_of_spread=spread.missing_terms(self.estimates.terms) if spread else [],
            lone=lone,
            pooled=pooled,
        )

    def training(self, what: str) -> "Training":
        """For `what` needs the rows, and so is refused by `Kept`."""
        return self

    def intervals(self, confidence_level: float) -> Array:
        """(4, parameters): the two ends, the robust error and the log p-value."""
        estimate = self.bands.coefficients()
        test = estimate.wald_test()
        # With more than two categories each coefficient is a ratio of two, which only Wald's test can test.
        count = estimate.value.size if len(estimate.value) == 1 else 0
        if scored := [place for place in range(count) if self.estimates.is_scored(((place, 1),))]:
            for values, own in zip(test, self.tests_along([((place, 1),) for place in scored]), strict=True):
                values[0, scored] = own[:, 0]
        low, high = estimate.interval(confidence_level, test)
        places = [place for place in self.estimates.of_constant if np.isinf(estimate.value[0, place])]
        if places and len(low) == 1:
            # An unbounded intercept is a prediction of 0 or 1, which its band bounds on one side.
            x = self.estimates.found.mean.terms.rows(np.array(places))
            if levels := self.estimates.found.levels:
                x = x._replace(random=levels.new_codes(len(places)))
            band = self.bands.of_predictions(x, None, confidence_level, lambda: self.worth)
            low[0, places], high[0, places] = logit(band)[:, 0]
        table = np.reshape([low, high, np.maximum(estimate.error, estimate.least_error), test.log_pvalue], (4, -1))
        if self.spread is None or self.estimates.spread is None:
            return table
        return np.hstack([table, self.spread.intervals(confidence_level, self.estimates.spread.names)])

    def tests_along(self, directions: list[Direction]) -> FTest:
        """(directions, categories): the test of mean proportions. Two categories have one test, which stands once."""
        tests = self.term_tests
        missing = [direction for direction in directions if direction not in self.tests]
        if missing and self.estimates.is_one_way:
            # The baseline is the last group.
            base = [own[1][0] - 1 if own[1:] else len(self.estimates.mean.names) - 1 for own in missing]
            found = np.swapaxes(tests.of_pairs(np.array(base), np.array([own[0][0] - 1 for own in missing])), 0, 1)
        else:
            found = np.array([tests.of(tests.each_category(self.design.along(direction))) for direction in missing])
        self.tests.update(zip(missing, found, strict=True))
        return FTest._make(np.stack([self.tests[direction] for direction in directions], axis=1))

    def joint_test(self, places: list[int], loadings: Array) -> FTest:
        """Under "mle": Wald's test that these coefficients are 0, as these combinations of the parameters then are."""
        hypothesis = self.design.dropping(places)
        residual = Residual.of(hypothesis, self.weighted.draws.ravel(), self.rows)
        test = corrected_test(None, loadings, self.estimates.found, self.bands.sandwich, residual)
        # Leaving a lone group out would take another fit.
        replicated = hypothesis.groups is None or not lone_rows(self.weighted, hypothesis.groups).any()
        return FTest._make(np.where(replicated and self.estimates.are_bounded(places), test, np.nan))

    def kept(self) -> Kept:
        """With the tests that contrasts are likely to need: of each coefficient, and of each pair of levels."""
        x = self.rows.mean.terms.dense
        directions: list[Direction] = []
        for places in self.estimates.terms.values():
            directions += [((place, 1),) for place in places]
            cost = len(places) ** 2 * self.rows.model.counts.size * len(x) ** 2
            if (
                1 < len(places) <= MOST_SCORED_COLUMNS
                and cost < _MOST_OPERATIONS
                and self.estimates.of_factors[places].all()
                and places[0] < len(x)
            ):
                own = np.where(np.isin(range(len(x)), places)[:, None], x.round(12) + 0.0, 0)
                directions += [direction_of(b - a) for a, b in combinations(np.unique(own, axis=1).T, 2)]
        directions = list(filter(self.estimates.is_scored, dict.fromkeys(directions)))
        if directions:
            self.tests_along(directions)
        return Kept(
            self.loglik,
            self.concentration,
            self.bands,
            self.intervals_at_95,
            self.per,
            self.report,
            self.worth,
            self.tests,
        )

    @cached_property
    def _lone(self) -> dict[Hashable, tuple[Partition, pd.Index, Array]]:
        """Each factor's groups and levels, and the rows of those that have one row or cluster."""
        found = {}
        for name, (groups, keys) in self.design.factors.items():
            others = groups.sums(~lone_rows(self.weighted, groups))
            found[name] = groups, keys, groups.of_rows(others) == 0
        return found


def checked(solution: Solution) -> Solution:
    if not solution.optimum.converged:
        warn_unconverged(f"The regression stopped at iteration {solution.optimum.n_iter}, short of the maximum.")
    return solution
