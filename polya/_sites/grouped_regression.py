"""The result of a regression at each of many sites."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from polya import plot
from polya._blocks import threads
from polya._comparison.frames import effects_of, frame_of
from polya._extras import progress_bar
from polya._inference.estimates import Estimate
from polya._inference.evidence import Evidence
from polya._inference.hypotheses import Hypothesis, MeanModel, groups_in, require_room_for_clusters, with_siblings
from polya._inference.mean_test import FTest
from polya._inference.moderation import Rho, site_tests
from polya._inference.weights import Weighting
from polya._information.intervals import tail_probability
from polya._numerics.types import TINY, Array
from polya._regression.fitting.design import Columns, Design
from polya._regression.formula import Formula
from polya._report import Summarised, Summary
from polya._sites import work
from polya._sites.sources import InMemory, Partitions
from polya._sites.summary import summarise

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NARROW_DESIGN = 8


class Cells(NamedTuple):
    """Each category of each site."""

    site: Array
    label: Array  # its position in `labels`
    labels: pd.Index
    paired: bool  # every site has the same two, so that one test serves both


class Study(NamedTuple):
    source: InMemory | Partitions
    sites: pd.Index
    cells: Cells
    formula: Formula
    matrix: Array  # (rows, terms)
    rho: Rho
    weighting: Weighting
    clustered_rows: int  # the most in one site, or 0 without clusters
    facts: dict[str, str]
    progress: bool
    workers: int | None


class _Tests(NamedTuple):
    evidence: Evidence
    test: FTest
    rho: Array


@dataclass(frozen=True, eq=False, repr=False)
class GroupedRegression(Summarised):
    """The result of `polya.regress_by` and `polya.regress_features`. It keeps the counts, for further tests.

    Attributes
    ----------
    rho, status
        By site, under the whole formula. rho is moderated, unless the call said otherwise.

    Examples
    --------
    >>> import pandas as pd
    >>> import polya
    >>> plots = polya.datasets.rodents()
    >>> species = polya.regress_features(plots.drop(columns="treatment").T, plots[["treatment"]], "~ treatment")
    >>> bool(species.test("treatment").loc["Dipodomys merriami", "qvalue"] < 0.05)
    True
    """

    _study: Study
    _found: dict[tuple, _Tests] = field(default_factory=dict)  # by the columns tested

    def __post_init__(self) -> None:
        # Each test is made on first use, but a caller who asks for a bar expects the work to start.
        if self._study.progress:
            self._test(self._all_terms)

    @property
    def rho(self) -> pd.Series:
        """The correlation of two draws in one row, about the means that the formula gives."""
        return self.to_frame()["rho"]

    @property
    def status(self) -> pd.Series:
        """As in `test`, for all terms together."""
        return self._frame(self._test(self._all_terms))["status"].set_axis(self._study.sites.view())

    def to_frame(self) -> pd.DataFrame:
        """By site: `status`, `nobs`, the mean total `depth`, the first category's `mean`, `own_rho` and `rho`."""
        evidence, _, rho = self._test(self._all_terms)
        at_fit = self._test(self._all_terms, at_full=True).rho
        columns = {"nobs": evidence.nobs, "depth": evidence.draws, "mean": evidence.mean, "own_rho": evidence.rho}
        # Where every row is fitted exactly, only the prior says anything of rho.
        columns["rho"] = np.where(np.isnan(at_fit), rho, at_fit)
        return self.status.to_frame().assign(**{name: values.copy() for name, values in columns.items()})

    def test(self, term: str) -> pd.DataFrame:
        """Test at each site that a term has no effect on any mean proportion, with q-values over the sites.

        Interactions that contain the term go with it. Where sites have two categories and the term has one column,
        `effect` is the mean change in the first's proportion for a unit of it.
        """
        columns = self._study.formula.columns_of(term)
        tests = self._test(columns)
        frame = self._frame(tests).set_axis(self._study.sites.view())
        if self._study.cells.paired and len(columns) == 1:
            frame["effect"] = tests.evidence.effect.copy()
        return frame

    def test_categories(self, term: str, *, confidence_level: float = 0.95) -> pd.DataFrame:
        """Test a term for each category of each site against the rest, with q-values over them all.

        For a term of one column, `effect` is the mean change in the proportion for a unit of it, with its interval.
        """
        tail_probability(confidence_level)
        columns, cells = self._study.formula.columns_of(term), self._study.cells
        tests = self._test(columns, by_cell=not cells.paired)
        effects = {} if columns[1:] else effects_of(*tests[:2], self._study.matrix[:, columns[0]], confidence_level)
        frame = self._frame(tests).assign(**effects)
        if cells.paired:
            frame, second = frame.take(cells.site), cells.label == 1
            for name, mirror in zip(effects, ("effect", "conf_high", "conf_low"), strict=False):
                frame[name] = np.where(second, 0 - effects[mirror][cells.site], effects[name][cells.site])
        return frame.set_axis(self._index_of(np.arange(len(cells.site))))

    def tidy(self, *, confidence_level: float = 0.95) -> pd.DataFrame:
        """A row for each site, category and coefficient, on the scale of the log odds of that category to the rest.

        Of two categories, only the first has rows. A coefficient with no finite estimate is inf or -inf, or NaN where
        the site's rows leave it open.
        """
        tail_probability(confidence_level)
        study = self._study
        by_cell = not study.cells.paired
        names = study.formula.names
        design = Design.of(Columns(study.matrix.T), None)
        model = self._model._replace(columns=design.basis[None])
        job = partial(work.coefficients, model, design.to_terms, study.weighting, by_cell)
        estimate, variance = self._collect(job, by_cell)
        error, low, high, log_pvalue = np.empty((4, *estimate.shape))
        for k in range(len(names)):
            evidence, at_fit, _ = self._test([k], by_cell, at_full=True)
            test = self._test([k], by_cell).test
            error[:, k] = np.sqrt(variance[:, k] * np.maximum(at_fit.variance / (evidence.sampling + TINY), 1))
            coefficient = Estimate(estimate[:, k], error[:, k], at_fit.df_denominator, error[:, k])
            low[:, k], high[:, k] = coefficient.interval(confidence_level, test)
            log_pvalue[:, k] = test.log_pvalue
        cells = np.arange(len(estimate)) * (1 if by_cell else 2)
        columns = {"estimate": estimate, "std_error": error, "conf_low": low, "conf_high": high}
        columns |= {"robust_std_error": error, "pvalue": np.exp(log_pvalue), "log_pvalue": log_pvalue}
        frame = pd.DataFrame({"term": np.tile(names, len(cells)), **{name: x.ravel() for name, x in columns.items()}})
        return frame.set_axis(self._index_of(cells.repeat(len(names))))

    def summary(self) -> Summary:
        """The sites by status, and each term's discoveries."""
        tests = {term: self.test(term) for term in self._study.formula.terms}
        formula = self._study.formula
        names = {term: [formula.names[k] for k in columns] for term, columns in formula.terms.items()}
        return summarise(
            self._study.facts, self._study.rho, self._study.clustered_rows > 0, self.to_frame(), tests, names
        )

    def plot(self, *, ax: Axes | None = None) -> Axes:
        """Each site's own and moderated rho against its depth or mean. See `polya.plot.dispersion`."""
        return plot.dispersion(self.to_frame(), ax=ax)

    @property
    def _all_terms(self) -> list[int]:
        return sorted(column for columns in self._study.formula.terms.values() for column in columns) or [0]

    @cached_property
    def _model(self) -> MeanModel:
        return MeanModel.of(self._study.matrix.T)

    def _test(self, columns: list[int], by_cell: bool = False, at_full: bool = False) -> _Tests:
        if (key := (by_cell, at_full, *sorted(columns))) not in self._found:
            study = self._study
            design = study.matrix.T
            require_room_for_clusters(len(design), len(columns), study.clustered_rows)
            groups = groups_in(design[with_siblings(study.formula.terms, columns)])
            hypothesis = Hypothesis.of_columns(np.delete(design, columns, axis=0), design[columns], self._model, groups)
            job = partial(work.evidence, hypothesis, study.weighting, at_full, by_cell)
            evidence = Evidence._make(self._collect(job, by_cell))
            with threads(study.workers):
                self._found[key] = _Tests(evidence, *site_tests(evidence, study.rho, study.clustered_rows > 0))
        return self._found[key]

    def _collect(self, job: partial, by_cell: bool) -> list[Array]:
        study = self._study
        with threads(study.workers), progress_bar(study.progress, len(study.sites), "sites") as advance:
            return study.source.collect(job, by_cell, study.matrix.shape[1] // _NARROW_DESIGN + 1, advance)

    def _frame(self, tests: _Tests) -> pd.DataFrame:
        return frame_of(*tests, self._study.rho == "moderated")

    def _index_of(self, positions: Array) -> pd.MultiIndex:
        cells = self._study.cells
        parts = self._study.sites[cells.site[positions]], cells.labels[cells.label[positions]]
        names = [*parts[0].names, *(["category"] if parts[1].names == [None] else parts[1].names)]
        return pd.MultiIndex.from_arrays(
            [part.get_level_values(k) for part in parts for k in range(part.nlevels)], names=names
        )
