"""Do groups of rows have the same mean proportions? For one table, and for each of many sites."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Literal

import numpy as np
import pandas as pd

from polya._aliases import Columns, PerRow, Seed, Table, with_shared_help
from polya._blocks import threads
from polya._comparison.comparison import Comparison
from polya._comparison.frames import checked_rho, checked_weighting, folds_of, mirrored, site_frame
from polya._comparison.group_means import GroupMeans
from polya._comparison.grouped_rows import GroupedRows
from polya._data.selection import Selection
from polya._diagnostics.test_result import resamples
from polya._errors import CountsError
from polya._extras import progress_bar
from polya._inference.estimates import Estimate, differences
from polya._inference.evidence import Evidence, examine
from polya._inference.hypotheses import Hypothesis
from polya._inference.many_sites.batches import Batch
from polya._inference.mean_test import FTest
from polya._inference.permutation import require_room_to_permute
from polya._inference.weights import Per, Scale, weigh
from polya._information.intervals import tail_probability
from polya._numerics.least_squares import Partition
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
    scale: Scale = "proportion",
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
    scale
        "proportion" tests a change in the mean proportions. "log odds" tests one in each category's mean log odds
        against the rest, and gives fold changes. It finds a many-fold change that a test of proportions can miss.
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
    own_rho = checked_rho("own" if rho is None else rho, cluster)
    weighting = checked_weighting(per, own_rho, scale)
    study = GroupedRows.read(data, None, group, cluster, reference, selection)
    if len(study.groups.keys) < 2:
        raise CountsError("Only one group has counts, so there is nothing to compare. Check group=.")
    if n_resamples:
        require_room_to_permute(len(study.groups.codes), int(np.count_nonzero(study.rows.block.sums())))
    site, groups = study.take(np.zeros(1, np.intp))
    hypothesis = Hypothesis.of_groups(groups)
    with threads(workers):
        rows = weigh(site, hypothesis.full, weighting)
        tests = study.tests(study.hypothesis(weighting, own_rho), weighting, own_rho, examine(rows, hypothesis))
        frame = site_frame(tests, True)
        if n_resamples:
            study.permute(frame, weighting, n_resamples, np.random.default_rng(rng))
        return Comparison.of(study, rows, groups, weighting, tests, frame, confidence_level)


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
    scale: Scale = "proportion",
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
    group, cluster, reference, per, scale, confidence_level, n_resamples, rng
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
        `effect_<category>`, `conf_low_<category>` and `conf_high_<category>`. For two groups on the scale of log odds,
        `log2_fold`, `log2_fold_low` and `log2_fold_high` are named likewise.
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
    weighting = checked_weighting(per, rho, scale)
    study = GroupedRows.read(data, [] if by is None else by, group, cluster, reference, selection)
    categories = study.selection.categories
    hypothesis = study.hypothesis(weighting, rho)

    def with_effects(batch: Batch) -> list[tuple[Array, tuple[Array, ...]]]:
        own = hypothesis.take(batch.rows)
        rows = weigh(batch.data, own.full, weighting)
        means = GroupMeans.of(rows, Partition(study.groups.codes[batch.rows], len(study.groups.keys)))
        return [(batch.sites, (*examine(rows, own), *means.pair(*means.furthest(study.reference))[0]))]

    with threads(workers), progress_bar(progress, len(study.sites) * (1 + bool(n_resamples)), "tests") as advance:
        fields = study.rows.collect(with_effects, False, 1, advance)
        tests = study.tests(hypothesis, weighting, rho, Evidence._make(fields[: len(Evidence._fields)]))
        frame = site_frame(tests, True)
        if n_resamples:
            study.permute(frame, weighting, n_resamples, np.random.default_rng(rng), advance)
        difference = Estimate._make(fields[len(Evidence._fields) :])
        test = FTest._make(np.reshape(tests.shares.test, (len(FTest._fields), len(frame), -1)))
        if hypothesis.tests_columns and rho == "moderated":
            moderated = Estimate._make(np.reshape(tests.shares.estimate, (len(Estimate._fields), len(frame), -1)))
            difference = moderated._replace(value=difference.value)
        effects = differences(difference, confidence_level, test, study.n_pairs)
        if hypothesis.tests_columns and scale == "log odds":
            effects |= mirrored(folds_of(tests.categories, confidence_level), difference.value.size)
    names = [f"{column}_{category}" for column in effects for category in categories]
    values = np.hstack([values.reshape(len(frame), -1) for values in effects.values()])
    return pd.concat([frame, pd.DataFrame(values, columns=names)], axis=1).set_axis(study.sites)
