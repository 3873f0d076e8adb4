"""Do groups of rows have the same mean proportions? For one table, and for each of many sites."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Literal

import numpy as np
import pandas as pd

from polya._aliases import Columns, PerRow, Seed, Table, with_shared_help
from polya._blocks import each, threads
from polya._comparison.comparison import Comparison
from polya._comparison.frames import checked_rho, checked_weighting, frame_of
from polya._comparison.grouped_rows import GroupedRows
from polya._data.selection import Selection
from polya._diagnostics.test_result import resamples
from polya._errors import CountsError
from polya._extras import progress_bar
from polya._inference.batches import in_order
from polya._inference.estimates import Estimate
from polya._inference.evidence import Evidence, examine
from polya._inference.group_means import GroupMeans
from polya._inference.hypotheses import Hypothesis
from polya._inference.mean_test import mean_test
from polya._inference.moderation import site_tests
from polya._inference.permutation import require_room_to_permute
from polya._inference.weights import Per, weigh
from polya._information.intervals import tail_probability
from polya._numerics.types import Array


@with_shared_help
def compare(
    data: Table,
    group: PerRow,
    columns: Columns | None = None,
    *,
    successes: PerRow | None = None,
    trials: PerRow | None = None,
    failures: PerRow | None = None,
    weights: PerRow | None = None,
    cluster: PerRow | None = None,
    reference: Hashable | None = None,
    rho: float | None = None,
    per: Per = "auto",
    confidence_level: float = 0.95,
    n_resamples: int | None = None,
    rng: Seed = None,
    workers: int | None = None,
) -> Comparison:
    """Test whether the groups have the same mean proportions. Their spread may differ.

    Parameters
    ----------
    data
        A table whose rows are observations and whose columns are categories.
    group
        Each row's group: a column or index level, a list of them, or an array of labels.
    {counts}
    cluster
        Marks rows that belong together, such as one animal's samples. It is given like `group`.
    reference
        The group that effects are measured from. The default is a categorical's first level, or the first label.
    rho
        Takes the model and this rho as known, which allows a test with one row a group.
    {per}
    confidence_level
        Of the effects' intervals.
    n_resamples, rng
        Ask for a p-value from that many permutations, with that seed.
    {workers}

    Returns
    -------
    Comparison
        The joint test, and each category's effect and test.

    References
    ----------
    Brunner, Dette and Munk (1997). Box-type approximations in nonparametric factorial designs. JASA 92.

    Bell and McCaffrey (2002). Bias reduction in standard errors for linear regression with multi-stage samples. Survey
    Methodology 28.

    Examples
    --------
    >>> import polya
    >>> plots = polya.datasets.rodents()
    >>> polya.compare(plots, "treatment").pvalue < 0.001
    True
    """
    tail_probability(confidence_level)
    selection = Selection(columns, successes, trials, failures, weights)
    n_resamples = resamples(n_resamples)
    if isinstance(rho, str) and rho != "own":
        raise ValueError(
            f"rho must be a number from 0 to 1, or left out; got {rho!r}. One table has no other sites to be moderated "
            "by. For many sites, use compare_by."
        )
    weighting = checked_weighting(per, checked_rho(rho, cluster))
    study = GroupedRows.read(data, None, group, cluster, reference, selection)
    if len(study.groups.keys) < 2:
        raise CountsError("Only one group has counts, so there is nothing to compare. Check group=.")
    if n_resamples:
        require_room_to_permute(len(study.groups.codes), int(np.count_nonzero(study.rows.block.sums())))
    site, groups = study.take(np.zeros(1, np.intp))
    hypothesis = Hypothesis.of_groups(groups)
    with threads(workers):
        rows = weigh(site, hypothesis.full, weighting)
        evidence = examine(rows, hypothesis)
        tests = frame_of(evidence, mean_test(evidence, weighting.rho), evidence.rho)
        if n_resamples:
            study.permute(tests, weighting, n_resamples, np.random.default_rng(rng))
        return Comparison.of(study, rows, groups, weighting, evidence, tests, confidence_level)


@with_shared_help
def compare_by(
    data: Table,
    by: PerRow,
    group: PerRow,
    columns: Columns | None = None,
    *,
    successes: PerRow | None = None,
    trials: PerRow | None = None,
    failures: PerRow | None = None,
    weights: PerRow | None = None,
    cluster: PerRow | None = None,
    reference: Hashable | None = None,
    rho: Literal["moderated", "own"] | float = "moderated",
    per: Per = "auto",
    confidence_level: float = 0.95,
    n_resamples: int | None = None,
    rng: Seed = None,
    progress: bool = False,
    workers: int | None = None,
) -> pd.DataFrame:
    """Compare the groups at each of many sites, as one batch.

    Parameters
    ----------
    data
        A long table, with a row for each site and sample.
    by
        Each row's site: a column or index level, a list of them, or an array of labels.
    group, cluster, reference, per, confidence_level, n_resamples, rng
        As in `polya.compare`. Permutations test each site alone.
    {counts}
    rho
        "moderated" learns from all sites how much the rows of one are likely to vary. "own" tests each site alone, as
        `polya.compare` would. A number is taken as every site's known rho.
    progress
        Show a bar.
    {workers}

    Returns
    -------
    DataFrame
        A row for each site, with the attributes of a `Comparison`, `qvalue` over the sites, and for each category
        `effect_<category>`, `conf_low_<category>` and `conf_high_<category>`.
        A site that cannot be tested has NaN, and its `status` says why.

    Examples
    --------
    >>> import pandas as pd
    >>> import polya
    >>> reads = pd.DataFrame({"site": [1] * 6 + [2] * 6, "arm": list("aaabbb") * 2})
    >>> reads["alt"] = [3, 5, 4, 24, 27, 22, 14, 9, 12, 11, 15, 10]
    >>> (polya.compare_by(reads, "site", "arm", successes="alt", trials=30)["qvalue"] < 0.05).tolist()
    [True, False]
    """
    tail_probability(confidence_level)
    selection = Selection(columns, successes, trials, failures, weights)
    n_resamples = resamples(n_resamples)
    rho = checked_rho(rho, cluster)
    weighting = checked_weighting(per, rho)
    study = GroupedRows.read(data, [] if by is None else by, group, cluster, reference, selection)
    categories = study.selection.categories

    def test_batch(batch: Array) -> tuple[Array, tuple[Array, ...]]:
        sites, groups = study.take(batch)
        hypothesis = Hypothesis.of_groups(groups)
        rows = weigh(sites, hypothesis.full, weighting)
        means = GroupMeans.of(rows, groups)
        difference = means.pair(*means.furthest(study.reference))[0]
        return batch, (*examine(rows, hypothesis), *difference)

    parts = []
    with threads(workers), progress_bar(progress, len(study.sites) * (1 + bool(n_resamples)), "tests") as advance:
        for part in each(test_batch, study.rows.batches(len(study.groups.keys)), study.rows.block.counts.size):
            parts.append(part)
            advance(len(part[0]))
        fields = in_order(parts)
        evidence = Evidence._make(fields[: len(Evidence._fields)])
        difference = Estimate._make(fields[len(Evidence._fields) :])
        test, rhos = site_tests(evidence, rho, cluster is not None)
        tests = frame_of(evidence, test, rhos, rho == "moderated")
        if n_resamples:
            study.permute(tests, weighting, n_resamples, np.random.default_rng(rng), advance)
    # With more categories the site's test is of them all, and so is not that of any one effect.
    own_test = test.take((slice(None), None)) if len(categories) == 2 else None
    low, high = np.clip(difference.interval(confidence_level, own_test, study.n_pairs), -1, 1)
    names = [f"{column}_{category}" for column in ("effect", "conf_low", "conf_high") for category in categories]
    effects = pd.DataFrame(np.hstack([difference.value, low, high]), columns=names)
    return pd.concat([tests, effects], axis=1).set_axis(study.sites)
