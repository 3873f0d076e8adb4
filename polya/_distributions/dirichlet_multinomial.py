"""The Dirichlet-multinomial distribution."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from polya._aliases import ByCategory
from polya._data.tables import as_table, is_sparse
from polya._distributions import checks, mass
from polya._distributions.beta_binomial import BetaBinomial
from polya._distributions.labels import CategoryValues, Labels, RowValues, split
from polya._distributions.moments import variance_scale
from polya._distributions.parameters import Distribution, Parameters, show
from polya._numerics.types import Array

Label = TypeVar("Label", bound=Hashable)


class DirichletMultinomial(Distribution[CategoryValues]):
    """The counts, by category, of `n` draws whose common probabilities are drawn from Dirichlet(alpha).

    Give `alpha`, or else `proportions` with one of `rho` and `concentration`. The last axis is the categories, and the
    others broadcast. A Series, dict or frame names the categories: arguments then match by label, and results carry
    the labels.

    Parameters
    ----------
    n : array_like of int
        The total of each row.
    alpha : array_like, Series, dict or DataFrame, optional
        The Dirichlet parameters, one for each category.
    proportions : array_like, Series, dict or DataFrame, optional
        The mean share of each category. They sum to 1.
    rho : array_like, optional
        The correlation of two draws, from 0 to 1. At 0 the counts are multinomial, and at 1 all draws agree.
    concentration : array_like, optional
        The sum of alpha, which is (1 − rho) / rho.

    References
    ----------
    Mosimann, J. E. (1962). On the compound multinomial distribution, the multivariate β-distribution, and correlations
    among proportions. Biometrika 49, 65-82.

    Examples
    --------
    >>> import polya
    >>> trees = polya.DirichletMultinomial(10, {"pine": 2, "fir": 1, "oak": 5})
    >>> trees.mean().to_dict()
    {'pine': 2.5, 'fir': 1.25, 'oak': 6.25}
    >>> trees.marginal("pine")
    BetaBinomial(n=10, a=2, b=6)
    """

    __slots__ = ()

    def __init__(
        self,
        n: ArrayLike,
        alpha: ByCategory | None = None,
        *,
        proportions: ByCategory | None = None,
        rho: ArrayLike | None = None,
        concentration: ArrayLike | None = None,
    ) -> None:
        if alpha is not None and proportions is None and rho is None and concentration is None:
            values, labels = split("alpha", alpha)
            weights = _two_or_more("alpha", checks.pseudocount("alpha", values))
            self._parameters = Parameters.from_alpha(n, weights, name="The sum of alpha")
        elif alpha is None and proportions is not None:
            values, labels = split("proportions", proportions)
            total = checks.concentration_from(rho, concentration, beside="proportions")
            weights = checks.shares(_two_or_more("proportions", checks.numbers("proportions", values)))
            self._parameters = Parameters.checked(n, weights, total)
            labels = labels.with_rows_of(rho=rho, concentration=concentration)
        else:
            raise TypeError("Give either alpha, or proportions= with one of rho= and concentration=.")
        self._labels = labels.with_rows_of(n=n)

    def __repr__(self) -> str:
        n, _, concentration = self._parameters
        if np.all((concentration > 0) & (concentration < np.inf)):
            law = f"alpha={self._shown(self._parameters.alpha())}"
        else:
            law = f"proportions={self._shown(self._parameters.proportions())}, rho={show(self.rho)}"
        return f"DirichletMultinomial(n={show(n)}, {law})"

    @property
    def n(self) -> RowValues:
        """The total of each row."""
        return self._labels.by_row(self._parameters.n.copy())

    @property
    def categories(self) -> pd.Index | None:
        """The labels, if any were given."""
        return self._labels.categories

    @property
    def alpha(self) -> CategoryValues:
        """The Dirichlet parameters: inf at rho = 0, and 0 at rho = 1."""
        return self._of_counts(self._parameters.alpha())

    @property
    def proportions(self) -> CategoryValues:
        """The mean share of each category."""
        return self._of_counts(self._parameters.proportions())

    @property
    def concentration(self) -> RowValues:
        """The sum of alpha."""
        return self._labels.by_row(self._parameters.concentration.copy())

    @property
    def rho(self) -> RowValues:
        """The correlation of two draws in one row, 1 / (1 + concentration)."""
        return 1 / (1 + self.concentration)

    def logpmf(self, counts: ByCategory) -> RowValues:
        """The log probability of each row of counts: −inf outside the support, as when its total is not n."""
        _, weights, concentration = self._parameters
        if is_sparse(counts) and cast(Any, counts).shape[1:] == weights.shape and not concentration.ndim:
            return self._labels.by_row(self._parameters.sparse_logpmf(as_table(counts).data))
        values, labels = self._matched(counts)
        return labels.by_row(self._parameters.logpmf(values))

    def pmf(self, counts: ByCategory) -> RowValues:
        """The probability of each row of counts."""
        return np.exp(self.logpmf(counts))

    def cov(self) -> CategoryValues:
        """The covariance of the counts, (..., K, K)."""
        checks.require_matrix(self._width, "var() needs no matrix.")
        n, _, concentration = self._parameters
        p, diagonal = self._parameters.proportions(), np.arange(self._width)
        cov = 0.0 - variance_scale(n, concentration)[..., None, None] * (p[..., :, None] * p[..., None, :])
        cov[..., diagonal, diagonal] = self._parameters.variance()
        return Labels(self.categories, self.categories).by_category(cov)

    def marginal(self, category: Hashable) -> BetaBinomial:
        """The distribution of one category's count."""
        k = self._labels.position(category, self._width)
        return BetaBinomial._of(self._merged([[k], self._others([k])]), Labels(None, self._labels.rows))

    def aggregate(
        self, groups: Mapping[Label, Iterable[Hashable]] | Iterable[Iterable[Hashable]]
    ) -> DirichletMultinomial:
        """Merge categories. `groups` is a list of lists, or a dict of them by new label, with each category once."""
        members = [self._positions(g) for g in (groups.values() if isinstance(groups, Mapping) else groups)]
        uses = np.bincount(np.array([k for group in members for k in group], dtype=int), minlength=self._width)
        if (uses != 1).any():
            k = int(np.argmax(uses != 1))
            name = k if self.categories is None else self.categories[k]
            raise ValueError(f"groups must hold each category once; got {name!r} {uses[k]} times.")
        names = pd.Index(list(groups), tupleize_cols=False) if isinstance(groups, Mapping) else None
        if len(members) < 2:
            raise ValueError("groups must leave two or more categories; got one, whose count would be n.")
        return self._of(self._merged(members), Labels(names, self._labels.rows))

    def given(self, counts: Mapping[Label, ArrayLike]) -> DirichletMultinomial:
        """The distribution of the other categories, once those in `counts` are known."""
        if not isinstance(counts, Mapping | pd.Series):
            raise TypeError(f"counts must be a dict from category to count; got {counts!r:.80}.")
        known = {self._labels.position(c, self._width): checks.whole("counts", x) for c, x in counts.items()}
        others = self._others(known)
        if len(others) < 2:
            raise ValueError(f"counts must leave two or more of the {self._width} categories unknown.")
        labels = self._labels.with_rows_of(**{f"counts[{c!r}]": x for c, x in counts.items()})
        categories = None if self.categories is None else self.categories[others]
        return self._of(self._conditional(known, others), Labels(categories, labels.rows))

    def update(self, counts: ByCategory, *, n: ArrayLike | None = None) -> DirichletMultinomial:
        """The posterior predictive for `n` more draws (by default as many as now), for each row of counts."""
        values, labels = self._matched(counts)
        return self._of(self._parameters.updated(checks.whole("counts", values), n), labels.with_rows_of(n=n))

    @property
    def _width(self) -> int:
        return self._parameters.weights.shape[-1]

    def _matched(self, counts: ByCategory) -> tuple[Array, Labels]:
        values, labels = self._labels.match("counts", counts)
        values = checks.numbers("counts", values)
        if values.shape[-1:] != (self._width,):
            raise ValueError(f"counts must have {self._width} categories on its last axis; got {values.shape}.")
        if values.ndim > 1:
            self._parameters.shape(counts=values.shape[:-1])
        return values, labels

    def _positions(self, group: Any) -> list[int]:
        members = [group] if isinstance(group, str) or not isinstance(group, Iterable) else group
        return [self._labels.position(category, self._width) for category in members]

    def _others(self, positions: Iterable[int]) -> list[int]:
        return sorted(set(range(self._width)) - set(positions))

    def _merged(self, groups: list[list[int]]) -> Parameters:
        sums = [self._parameters.weights[..., group].sum(axis=-1) for group in groups]
        return self._parameters._replace(weights=np.stack(sums, axis=-1))

    def _conditional(self, known: dict[int, Array], others: list[int]) -> Parameters:
        n, weights, concentration = self._parameters
        self._parameters.shape(**{f"count {i}": count.shape for i, count in enumerate(known.values())})
        left = n - sum(known.values())
        checks.require("The sum of counts", n - left, left >= 0, "at most n")
        seen = np.stack(np.broadcast_arrays(*known.values(), left), axis=-1)
        merged = self._merged([*([k] for k in known), others]).weights
        log_mass = mass.logpmf(seen, seen.sum(axis=-1), merged, concentration)
        checks.require("The probability of counts", np.zeros(()), log_mass > -np.inf, "positive")
        share = merged[..., -1] / weights.sum(axis=-1)
        checks.require("The proportion of the other categories", share, share > 0, "positive")
        return Parameters(left, weights[..., others], concentration * share)

    def _shown(self, values: Array) -> str:
        if self.categories is None:
            return show(values)
        entries = [f"{label!r}: {show(values[..., k])}" for k, label in enumerate(self.categories[:12])]
        return "{" + ", ".join(entries + ["..."] * (self._width > 12)) + "}"


def _two_or_more(name: str, values: Array) -> Array:
    if values.ndim == 0 or values.shape[-1] < 2:
        raise ValueError(f"{name} must have two or more categories on its last axis; got shape {values.shape}.")
    return values
