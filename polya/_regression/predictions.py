"""What a regression says of rows of covariates: their laws, their priors, and the intervals of their proportions."""

from typing import NamedTuple

import numpy as np

from polya._data.tables import RawTable
from polya._estimation.scales import theta_of
from polya._information.hyperposterior import Hyperposterior
from polya._information.intervals import tail_probability
from polya._numerics.f_law import wilson_bound
from polya._numerics.types import Array
from polya._regression.checks import RowLaws
from polya._regression.estimates import RegressionEstimates
from polya._regression.fitting.design import Columns
from polya._regression.levels.bands import LevelBands
from polya._regression.state import Kept, Training


class Predictions(NamedTuple):
    estimates: RegressionEstimates
    of_rows: Training | Kept

    def theta(self, table: RawTable) -> Array:
        found, formula = self.of_rows.concentration, self.estimates.spread
        if found is None or formula is None:
            return np.full(len(table.index), theta_of(self.estimates.rho or 0.0))
        return found.theta(found.spread.basis(formula.columns(table)).dense)

    def laws(self, what: str, table: RawTable, totals: Array | None) -> RowLaws:
        theta = self.theta(table)
        return RowLaws.of(what, *self._with_new_levels(theta, *self.estimates.covariates(table)), table.index, totals)

    def prior(self, what: str, table: RawTable, new: bool = False) -> Hyperposterior:
        """The law of each row's own proportions, before its counts are seen. `new` is for predicting a row."""
        estimates = self.estimates
        theta = self.theta(table)
        x = estimates.covariates(table)
        laws = RowLaws.of(what, *self._with_new_levels(theta, *x), table.index, None)
        worth = self.of_rows.worth
        if worth is None and new:
            raise ValueError("A new row's interval needs what a file of version 1 does not hold. Fit the rows again.")
        if worth is None:
            return Hyperposterior.known(*laws)
        if isinstance(bands := self.of_rows.bands, LevelBands):
            prior = bands.prior(*x, theta, worth)
            return prior._replace(proportions=prior.proportions[:, estimates.order.argsort()])
        draws = worth.of_rows(estimates.found, *x)
        worth = worth._replace(limited=np.append(estimates.order[worth.limited], estimates.absent))
        return (worth.for_new_rows(len(laws.proportions)) if new else worth).prior(draws, *laws)

    def of_means(self, table: RawTable, confidence_level: float) -> Array:
        """The (2, K, rows) ends of the bands."""
        estimates = self.estimates
        x = estimates.covariates(table)
        ends = self.of_rows.bands.of_predictions(*x, confidence_level, lambda: self.of_rows.worth)
        low, high = map(estimates.of_all, ends)
        if len(estimates.absent):
            worth = self.of_rows.worth
            draws = np.nan if worth is None else worth.of_rows(estimates.found, *x).max(axis=0)
            high[estimates.absent] = wilson_bound(draws, confidence_level)
        return np.array([low, high])

    def of_new_rows(self, table: RawTable, confidence_level: float) -> Array:
        estimates = self.estimates
        tail = tail_probability(confidence_level)
        if len(estimates.selection.categories) > 2 and estimates.rho is None and self.of_rows.worth is not None:
            return self._each_against_the_rest(table, tail)
        if estimates.factors and estimates.rho == 0:
            return self.of_means(table, confidence_level)
        ends = np.array(self.prior("interval", table, new=True).interval(tail))
        if not estimates.factors:
            return ends
        # A beta law has lighter tails than the level's own error, if the levels are few.
        low, high = self.of_means(table, confidence_level)
        return np.array([np.minimum(low, ends[0]), np.maximum(high, ends[1])])

    def _with_new_levels(self, theta: Array, x: Columns, offset: Array | None) -> tuple[Array, Array]:
        """The rows' proportions and theta. That of a row in a new level has the variance between the levels too."""
        found = self.estimates.found
        if found.levels:
            between = found.levels.at(found.ratios(x, offset)[0], x)[1]
            theta = (theta + between) / (1 - between)
        return self.estimates.of_all(found.proportions(x, offset)), theta

    def _each_against_the_rest(self, table: RawTable, tail: float) -> Array:
        """The (2, K, rows) ends for new rows. Real categories differ in their spread, so each has a rho of its own."""
        training = self.of_rows.training("With three or more categories, a new row's interval")
        if not training.rows.spread.is_constant:
            raise ValueError(
                "With three or more categories, a new row's interval takes no terms in concentration=. "
                "Model the category that matters against the rest, with successes= and trials=."
            )
        proportions, theta = self.laws("interval", table, None)
        draws = training.worth.of_rows(self.estimates.found, *self.estimates.covariates(table))
        ends = [
            training.worth._replace(nodes=nodes)
            .for_new_rows(2)
            .prior(draws, np.array([p, 1 - p]), theta)
            .interval(tail)
            for nodes, p in zip(training.own_nodes, proportions, strict=True)
        ]
        return np.array(ends)[:, :, 0].swapaxes(0, 1)
