"""What a feature's odds are against: the rest of its sample, some named features, or the typical feature.

The last assumes that most features do not change. A sample's total is moved by the median of its features' log odds,
as the size factors of Anders and Huber (2010) are. It is moved once more so that the median feature has no effect, as
in LinDA (Zhou et al. 2022).
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from polya._errors import CountsError
from polya._inference.hypotheses import Hypothesis, MeanModel
from polya._inference.log_odds import log_odds
from polya._inference.responses import of_log_odds
from polya._inference.sites import Sites, weighted_mean
from polya._inference.weights import WeightedSites
from polya._numerics.types import Array
from polya._report import labels, listed
from polya._sites.features import Margins
from polya._sites.sources import Features, Partitions

_MOST_FEATURES = 1000
# A feature's weight in a median is one over this variance between samples, plus its sampling variance.
_USUAL_VARIANCE = 0.25


class Named(NamedTuple):
    total: Array  # (samples,)
    inflation: float = 1.0

    def counts(self, hypothesis: Hypothesis) -> Array:
        return self.total


class Typical(NamedTuple):
    totals: Array  # (samples,)
    features: WeightedSites
    weights: Array  # (features,), which sum to 1
    sizes: Array  # (1, 1, samples): the log of each one's first move

    @classmethod
    def of(cls, counts: Array, totals: Array, model: MeanModel) -> "Typical":
        """From the (features, samples) counts of the commonest features."""
        sites = Sites(np.stack(np.broadcast_arrays(counts, totals), axis=1), np.ones((len(counts), 1, len(totals))))
        features = log_odds(sites, model)
        assert features.log_odds is not None
        frequency = features.sites.frequency
        values, variance = features.log_odds
        weights = 1 / (_USUAL_VARIANCE + weighted_mean(variance, frequency).ravel())
        weights /= weights.sum()
        sizes = _median(values - weighted_mean(values, features.weights * frequency), weights)
        return cls(totals, features, weights, sizes)

    def counts(self, hypothesis: Hypothesis) -> Array:
        """(samples,): the count that each feature is set against, under this hypothesis."""
        logs = self.sizes
        if not hypothesis.tests_level:
            fit = of_log_odds(self.features, hypothesis.with_offset(self.sizes))
            logs = logs + _median(fit.change / (fit.root + (fit.root == 0)), self.weights)
        return self.totals * np.exp(logs.ravel())

    @property
    def inflation(self) -> float:
        """The factor by which the error of the median effect raises an effect's variance."""
        return 1 + np.pi / 2 * float(self.weights @ self.weights)


def reference_of(
    against: Any, source: Features | Partitions, margins: Margins, samples: pd.Index, model: MeanModel
) -> tuple[Named | Typical | None, str]:
    """The reference that `against=` names, which is None for the rest of the sample; and its description."""
    if isinstance(against, str) and against == "rest":
        return None, "the rest of its sample"
    if isinstance(against, str) and against == "typical":
        # Ties are broken as if at random, by digits of the totals. The largest totals would be of features that rose.
        rank = margins.occurrences + margins.totals * np.pi % 1
        commonest = rank >= max(np.sort(rank)[-_MOST_FEATURES:][0], 1)
        return Typical.of(source.rows(commonest), margins.sums, model), "the typical feature"
    if not pd.api.types.is_list_like(against) or not (against := list(against)):
        raise ValueError(f"against must be 'typical', 'rest' or a list of features; got {against!r:.80}.")
    # True equals 1, so a mask would name the features that are numbered 0 and 1.
    if pd.api.types.infer_dtype(against) == "boolean":
        raise ValueError(
            "against= takes the features' labels, not a mask. Pass counts.index[mask], or their positions."
        )
    features = margins.features.to_flat_index()
    if absent := set(against) - set(features):
        raise ValueError(f"against= names {listed(sorted(absent, key=str))}, but the features are {listed(features)}.")
    total = source.rows(features.isin(against)).sum(axis=0)
    if (lacking := (total == 0) & (margins.sums > 0)).any():
        raise CountsError(
            f"The features that against= names have no counts in the samples {listed(samples[lacking])}, so nothing "
            "there can be set against them. Name more features, or drop those samples."
        )
    return Named(total), labels(against, len(against), 3) + " together" * (len(against) > 1)


def _median(values: Array, weights: Array) -> Array:
    """The weighted median over the features, interpolated between the two in the middle."""
    order = values[:, 0].argsort(axis=0)
    ranks = weights[order].cumsum(axis=0) - weights[order] / 2
    columns = zip(ranks.T, np.take_along_axis(values[:, 0], order, 0).T, strict=True)
    return np.array([[[np.interp(0.5, *column) for column in columns]]])
