"""The result of a regression at each of many sites."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from polya import plot
from polya._comparison.frames import effects_of, folds_of, mirrored, site_frame
from polya._data.tables import as_frame
from polya._diagnostics.false_discovery import qvalues
from polya._inference.evidence import TEST_STATUSES
from polya._inference.many_sites.moderation import bulk_rho
from polya._inference.many_sites.site_tests import SiteTests
from polya._inference.weights import Weighting
from polya._information.intervals import tail_probability
from polya._numerics.types import Array
from polya._regression.design_terms import check_sides
from polya._regression.estimates import direction_of
from polya._regression.fitting.design import Columns
from polya._report import Summarised, Summary
from polya._sites.study import Study
from polya._sites.summary import summarise

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Each pair fits every site again, with a column for each level.
_MOST_PAIRED_LEVELS = 50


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
    _found: dict[tuple[int, ...], SiteTests] = field(default_factory=dict)  # by the places tested

    @classmethod
    def of(cls, study: Study) -> GroupedRegression:
        fits = cls(study)
        if study.may_need_bulk:
            with study.threads():
                evidence = fits._tests([0]).whole
            # Where most sites are one row, only their bulk can say what rho is.
            if np.count_nonzero(evidence.nobs == 1) > np.count_nonzero(evidence.nobs > 1):
                rho = bulk_rho(evidence)
                fits = cls(study._replace(rho=rho, weighting=Weighting(rho=rho), from_bulk=True))
        # Each test is made on first use, but a caller who asks for a bar expects the work to start.
        if study.progress:
            fits.to_frame()
        return fits

    @property
    def rho(self) -> pd.Series:
        """The correlation of two draws in one row, about the means that the formula gives."""
        return self.to_frame()["rho"]

    @property
    def status(self) -> pd.Series:
        """As in `test`, for all terms together."""
        return self.to_frame()["status"]

    def to_frame(self) -> pd.DataFrame:
        """By site: `status`, `nobs`, the mean total `depth`, the first category's `mean`, `own_rho` and `rho`."""
        study = self._study
        tests = self._tests([place for own in study.design.formula.term_places.values() for place in own] or [0])
        with study.threads():
            evidence = tests.whole
            columns = {
                "status": pd.Index(TEST_STATUSES).take(evidence.status).array,
                "nobs": evidence.nobs,
                "depth": evidence.draws,
                "mean": evidence.mean,
                "own_rho": evidence.rho,
                "rho": tests.rhos(by_site=True),
            }
        return pd.DataFrame(columns, study.sites.view())

    def test(self, term: str, *, confidence_level: float = 0.95) -> pd.DataFrame:
        """Test at each site that a term has no effect, with q-values over the sites.

        Parameters
        ----------
        term
            A term, with the interactions that contain it, or one coefficient's name.
        confidence_level
            Of each interval by itself.

        Returns
        -------
        DataFrame
            A row for each site. For two categories and one coefficient, it has the change in the first's mean
            proportion, `effect`, from `conf_low` to `conf_high`. The scale of log odds adds `log2_fold`,
            `log2_fold_low` and `log2_fold_high`, and the p-value then goes with that interval.
        """
        places = self._study.design.formula.places_of(term)
        of_groups = self._study.of_groups[places[0]] if len(places) == 1 else None
        return self._by_site(self._tests(places), of_groups, confidence_level)

    def test_categories(self, term: str, *, confidence_level: float = 0.95) -> pd.DataFrame:
        """As `test`, for each category of each site against the rest. None is a discovery unless its site is one."""
        tail_probability(confidence_level)
        study = self._study
        places = study.design.formula.places_of(term)
        tests = self._tests(places)
        with study.threads():
            frame = site_frame(tests, False)
            effects = _effects(tests, study.of_groups[places[0]], confidence_level) if len(places) == 1 else {}
        if study.cells.paired:
            frame = frame.take(study.cells.site)
        return frame.assign(**mirrored(effects, len(frame))).set_axis(study.index_of(np.arange(len(frame))))

    def contrast(
        self,
        baseline: pd.DataFrame | Mapping[Hashable, Any],
        other: pd.DataFrame | Mapping[Hashable, Any],
        *,
        confidence_level: float = 0.95,
    ) -> pd.DataFrame:
        """Test at each site the change from one set of covariates to another, averaged over their rows.

        Parameters
        ----------
        baseline, other
            Frames of covariates, or dicts. `{"arm": "B"}` stands for the fitted rows with that value set.
        confidence_level
            Of each interval by itself.

        Returns
        -------
        DataFrame
            A row for each site, as from `test` of one coefficient.
        """
        check_sides(baseline, other)
        design = self._study.design
        sides = [
            design.with_values(side) if isinstance(side, Mapping) else design.formula.columns(as_frame(side))
            for side in (baseline, other)
        ]
        return self._contrast(sides[0], sides[1], confidence_level)

    def pairwise(self, factor: Hashable, *, confidence_level: float = 0.95) -> pd.DataFrame:
        """The `contrast` of every pair of a factor's levels, averaged over the fitted rows.

        Parameters
        ----------
        factor
            A covariate's name.
        confidence_level
            Of each interval by itself.

        Returns
        -------
        DataFrame
            A row for each `baseline` level, `other` level and site. `qvalue` is over them all.
        """
        levels, columns = self._study.design.at_each_level(factor, _MOST_PAIRED_LEVELS, len(self._study.sites))
        pairs = list(combinations(levels, 2))
        frames = [self._contrast(*pair, confidence_level) for pair in combinations(columns, 2)]
        frame = pd.concat(frames, keys=pairs, names=["baseline", "other"])
        return frame.assign(qvalue=qvalues(frame["pvalue"].to_numpy()))

    def tidy(self, *, confidence_level: float = 0.95) -> pd.DataFrame:
        """A row for each site, category and coefficient, on the scale that is tested, with q-values by coefficient.

        Of two categories, only the first has rows. The intercept is measured from the expected share. Beside a factor
        of over 64 levels, those levels and the intercept are left out.
        """
        tail_probability(confidence_level)
        study = self._study
        design = study.design
        places = dict(zip(design.formula.names, design.formula.places.tolist(), strict=True))
        frames = []
        for name, place in places.items():
            if design.x.codes is None or (place < len(design.x.dense) and name != "Intercept"):
                tests = self._tests([place])
                with study.threads():
                    frame = site_frame(tests, False)[["pvalue", "log_pvalue", "qvalue"]]
                estimate = tests.categories.estimate
                low, high = estimate.interval(confidence_level, tests.categories.test)
                columns = {"term": name, "estimate": estimate.value, "std_error": estimate.error, "conf_low": low}
                frames.append(pd.DataFrame({**columns, "conf_high": high, "robust_std_error": estimate.error, **frame}))
        if not frames:
            raise ValueError("tidy() leaves out a factor of over 64 levels. Use test() or contrast().")
        frame = pd.concat(frames).sort_index(kind="stable")
        return frame.set_axis(study.index_of(frame.index.to_numpy() * (2 if study.cells.paired else 1)))

    def summary(self) -> Summary:
        """The sites by status, and each term's discoveries."""
        formula = self._study.design.formula
        terms = list(formula.terms) or formula.names
        tests = {term: self._by_site(self._tests(formula.places_of(term)), None, 0.95) for term in terms}
        return summarise(self._study, self.to_frame(), tests)

    def plot(self, *, ax: Axes | None = None) -> Axes:
        """Each site's own and moderated rho against its depth or mean. See `polya.plot.dispersion`."""
        return plot.dispersion(self.to_frame(), ax=ax)

    def _tests(self, places: list[int]) -> SiteTests:
        if (key := tuple(sorted(places))) not in self._found:
            self._found[key] = self._study.tests(self._study.design.dropping(list(key)))
        return self._found[key]

    def _contrast(self, baseline: Columns, other: Columns, confidence_level: float) -> pd.DataFrame:
        rows = [x.dense.shape[1] for x in (baseline, other)]
        if not all(rows):
            raise ValueError("A contrast needs at least one row of covariates on each side.")
        before = baseline.sums(np.ones((1, rows[0])))[0] / rows[0]
        after = other.sums(np.ones((1, rows[1])))[0] / rows[1]
        change = np.where(np.isclose(before, after, 1e-12, 0), 0, after - before)
        if not change.any():
            raise ValueError("The two sides of the contrast give the formula the same values, so nothing changes.")
        direction = direction_of(change)
        places = [place for place, _ in direction]
        tests = self._study.tests(self._study.design.along(direction), change[places[0]])
        return self._by_site(tests, self._study.of_groups[places].all() and np.abs(change).max() <= 1, confidence_level)

    def _by_site(self, tests: SiteTests, of_groups: Any, confidence_level: float) -> pd.DataFrame:
        """`of_groups` is as in `effects_of`, or None if there is no one effect."""
        tail_probability(confidence_level)
        study = self._study
        with study.threads():
            frame = site_frame(tests, True)
            if of_groups is not None and study.cells.paired:
                frame = frame.assign(**_effects(tests, of_groups, confidence_level))
        return frame.set_axis(study.sites.view())


def _effects(tests: SiteTests, of_groups: bool, confidence_level: float) -> dict[str, Array]:
    effects = effects_of(tests.shares, of_groups, confidence_level)
    return effects | (folds_of(tests.categories, confidence_level) if tests.scale == "log odds" else {})
