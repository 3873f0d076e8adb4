"""The counts and the design of a regression at many sites, and the passes over them that its tests need."""

from contextlib import AbstractContextManager
from functools import partial
from typing import NamedTuple

import pandas as pd

from polya._blocks import threads
from polya._extras import progress_bar
from polya._inference.evidence import Evidence
from polya._inference.hypotheses import Hypothesis, are_indicators
from polya._inference.many_sites.batches import InMemory
from polya._inference.many_sites.moderation import Rho
from polya._inference.many_sites.site_tests import SiteTests, evidence_of
from polya._inference.weights import Scale, Weighting
from polya._numerics.types import Array
from polya._regression.design_terms import DesignTerms
from polya._sites.reference import Named, Typical
from polya._sites.sources import Partitions

MOST_TESTED_LEVELS = 500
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
    design: DesignTerms
    rho: Rho
    weighting: Weighting
    reference: Named | Typical | None  # what takes the place of the rest of a sample, on the scale of log odds
    facts: dict[str, str]
    progress: bool
    workers: int | None
    from_bulk: bool = False  # whether `rho` was learned from sites without replicates

    @property
    def is_clustered(self) -> bool:
        return self.design.clustered_rows > 0

    @property
    def of_groups(self) -> Array:
        """Whether each column of the design holds only 0 and 1."""
        return are_indicators(self.design.x.dense, self.design.x.n_levels)

    def threads(self) -> AbstractContextManager[None]:
        return threads(self.workers)

    def tests(self, hypothesis: Hypothesis, size: float = 1.0) -> SiteTests:
        """The tests at every site. Their effects are those of `size` units of the tested column."""
        if hypothesis.full.columns.shape[1] > len(self.design.x.dense) + MOST_TESTED_LEVELS:
            raise ValueError(
                f"{self.design.formula.absorbed} has over {MOST_TESTED_LEVELS} levels, so at many sites it is tested "
                "only as a whole, and the intercept not at all. If its labels differ by site, give all the same ones."
            )
        site = None if self.cells.paired else self.cells.site
        find = partial(self._evidence, hypothesis, size)
        return SiteTests(
            find=find,
            site=site,
            rho=self.rho,
            scale=self.weighting.scale,
            clustered=self.is_clustered,
            tests_level=hypothesis.tests_level,
        )

    @property
    def may_need_bulk(self) -> bool:
        """Whether it only sets two categories against an expected share, which needs no replicates if rho is known."""
        plain = self.rho == "moderated" and self.weighting == Weighting() and self.cells.paired
        return plain and not self.is_clustered and self.design.formula.names == ["Intercept"]

    def index_of(self, positions: Array) -> pd.MultiIndex:
        """The labels of the cells at these positions."""
        parts = self.sites[self.cells.site[positions]], self.cells.labels[self.cells.label[positions]]
        names = [*parts[0].names, *(["category"] if parts[1].names == [None] else parts[1].names)]
        levels = [part.get_level_values(k) for part in parts for k in range(part.nlevels)]
        return pd.MultiIndex.from_arrays(levels, names=names)

    def _evidence(self, hypothesis: Hypothesis, size: float, by_category: bool, scale: Scale) -> Evidence:
        counts = None
        inflation = 1.0
        if self.reference is not None and scale == "log odds":
            counts = self.reference.counts(hypothesis)
            inflation = self.reference.inflation
        work = partial(evidence_of, hypothesis, self.weighting._replace(scale=scale), by_category, counts)
        depth = hypothesis.full.columns.shape[1] // _NARROW_DESIGN + 1
        with progress_bar(self.progress, len(self.sites), "sites") as advance:
            found = Evidence._make(self.source.collect(work, by_category, depth, advance))
        return found._replace(
            sandwich=found.sandwich * inflation,
            sampling=found.sampling * inflation,
            effect=found.effect * size,
            effect_unit=found.effect_unit * abs(size),
            limit_error=found.limit_error * abs(size),
        )
