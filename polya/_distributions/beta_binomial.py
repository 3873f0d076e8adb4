"""The beta-binomial distribution: the Dirichlet-multinomial with two categories."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from polya._blocks import threads
from polya._distributions import checks, moments, support, tails
from polya._distributions.labels import Labels, RowValues
from polya._distributions.laws import Laws
from polya._distributions.parameters import Distribution, Parameters, show
from polya._numerics.types import Array

_LARGEST_ORDER = 10_000
_LARGEST_N_FOR_TRANSFORMS = 10**7
_MOST_TERMS = 10**9


class BetaBinomial(Distribution[RowValues]):
    """The successes in `n` trials whose common chance is drawn from Beta(a, b).

    Give `a` and `b`, or else `p` with one of `rho` and `concentration`. Parameters and arguments broadcast. Those that
    are Series must have one index, which results keep.

    Parameters
    ----------
    n : array_like of int
        The number of trials.
    a, b : array_like, optional
        The parameters of the beta distribution, for successes and for failures.
    p : array_like, optional
        The mean chance of success, a / (a + b).
    rho : array_like, optional
        The correlation of two trials, from 0 to 1. At 0 the counts are binomial, and at 1 all trials agree.
    concentration : array_like, optional
        a + b, which is (1 − rho) / rho.

    References
    ----------
    Skellam, J. G. (1948). A probability distribution derived from the binomial distribution by regarding the
    probability of success as variable between the sets of trials. Journal of the Royal Statistical Society B 10,
    257-261.

    Examples
    --------
    >>> import polya
    >>> heads = polya.BetaBinomial(10, p=0.25, concentration=8)
    >>> heads
    BetaBinomial(n=10, a=2, b=6)
    >>> print(f"{heads.sf(6):.4f}")  # the chance of 7 or more
    0.0364
    >>> heads.update(9, trials=10)
    BetaBinomial(n=10, a=11, b=7)
    """

    __slots__ = ()

    def __init__(
        self,
        n: ArrayLike,
        a: ArrayLike | None = None,
        b: ArrayLike | None = None,
        *,
        p: ArrayLike | None = None,
        rho: ArrayLike | None = None,
        concentration: ArrayLike | None = None,
    ) -> None:
        if a is not None and b is not None and p is None and rho is None and concentration is None:
            alpha = _pair(a=checks.pseudocount("a", a), b=checks.pseudocount("b", b))
            self._parameters = Parameters.from_alpha(n, alpha, name="a + b")
        elif a is None and b is None and p is not None:
            chance = checks.proportion("p", p)
            total = checks.concentration_from(rho, concentration, beside="p")
            self._parameters = Parameters.checked(n, _pair(p=chance, q=1 - chance), total)
        else:
            raise TypeError("Give either a and b, or p= with one of rho= and concentration=.")
        self._labels = Labels().with_rows_of(n=n, a=a, b=b, p=p, rho=rho, concentration=concentration)

    def __repr__(self) -> str:
        if np.all((self.concentration > 0) & (self.concentration < np.inf)):
            return f"BetaBinomial(n={show(self.n)}, a={show(self.a)}, b={show(self.b)})"
        return f"BetaBinomial(n={show(self.n)}, p={show(self.p)}, rho={show(self.rho)})"

    @property
    def n(self) -> RowValues:
        """The number of trials."""
        return self._parameters.n.copy()

    @property
    def a(self) -> RowValues:
        """The alpha of the successes."""
        return self._parameters.alpha()[..., 0][()]

    @property
    def b(self) -> RowValues:
        """The alpha of the failures."""
        return self._parameters.alpha()[..., 1][()]

    @property
    def p(self) -> RowValues:
        """The mean chance of success, a / (a + b)."""
        return self._parameters.proportions()[..., 0][()]

    @property
    def concentration(self) -> RowValues:
        """The sum a + b. The larger it is, the nearer the counts are to binomial."""
        return self._parameters.concentration.copy()

    @property
    def rho(self) -> RowValues:
        """The correlation of two trials, 1 / (1 + a + b)."""
        return 1 / (1 + self._parameters.concentration)

    def logpmf(self, k: ArrayLike) -> RowValues:
        """log P(X = k), which is −inf outside the support."""
        successes = self._argument("k", k)
        failures = np.subtract(self._parameters.n, successes)
        return self._labelled(self._parameters.logpmf(_pair(k=successes, n=failures)), k=k)

    def pmf(self, k: ArrayLike) -> RowValues:
        """The probability of exactly `k` successes, P(X = k)."""
        return np.exp(self.logpmf(k))

    def logcdf(self, k: ArrayLike, *, workers: int | None = None) -> RowValues:
        """log P(X ≤ k)."""
        return self._log_tail(tails.log_at_most, k, workers, shift=0)

    def cdf(self, k: ArrayLike, *, workers: int | None = None) -> RowValues:
        """The probability of at most `k` successes, P(X ≤ k)."""
        return np.exp(self.logcdf(k, workers=workers))

    def logsf(self, k: ArrayLike, *, workers: int | None = None) -> RowValues:
        """log P(X > k), also where the probability underflows."""
        return self._log_tail(tails.log_at_least, k, workers, shift=1)

    def sf(self, k: ArrayLike, *, workers: int | None = None) -> RowValues:
        """P(X > k). A p-value includes the count seen, so it is `sf(k - 1)`."""
        return np.exp(self.logsf(k, workers=workers))

    def ppf(self, q: ArrayLike) -> RowValues:
        """The quantile: the least possible count with `cdf(k) >= q`."""
        level = checks.probability("q", self._argument("q", q))
        return self._labelled(tails.quantile(level, *self._law(), upper=False), q=q)

    def isf(self, q: ArrayLike) -> RowValues:
        """The upper quantile: the least possible count with `sf(k) <= q`."""
        level = checks.probability("q", self._argument("q", q))
        return self._labelled(tails.quantile(level, *self._law(), upper=True), q=q)

    def interval(self, confidence_level: ArrayLike = 0.95) -> tuple[RowValues, RowValues]:
        """The counts `(low, high)`, both included, that leave at most (1 − confidence_level) / 2 on each side."""
        outside = (1 - checks.probability("confidence_level", confidence_level)) / 2
        return self.ppf(outside), self.isf(outside)

    def moment(self, order: int) -> RowValues:
        """The raw moment E[X^order], for a whole order up to 10,000."""
        power = checks.one_whole("order", order)
        if power > _LARGEST_ORDER:
            raise ValueError(f"order must be at most {_LARGEST_ORDER:,}; got {order}.")
        return self._for_each_law(lambda laws: moments.raw_moment(laws, power))

    def skewness(self) -> RowValues:
        """The third standardised moment; NaN if the variance is 0."""
        return self._for_each_law(moments.skewness)

    def kurtosis(self, *, excess: bool = False) -> RowValues:
        """The fourth standardised moment, less 3 if `excess`; NaN if the variance is 0."""
        return self._for_each_law(moments.excess_kurtosis) + (0 if excess else 3)

    def entropy(self) -> RowValues:
        """The entropy −E[log P(X)], in nats."""
        return self._for_each_law(support.entropy)

    def mgf(self, t: ArrayLike) -> RowValues:
        """The moment-generating function E[exp(t X)], for n up to 1e7."""
        return self._exponential_moment(t, unit=1.0)

    def cf(self, t: ArrayLike) -> RowValues:
        """The characteristic function E[exp(i t X)], for n up to 1e7."""
        return self._exponential_moment(t, unit=1j)

    def update(
        self,
        successes: ArrayLike,
        *,
        trials: ArrayLike | None = None,
        failures: ArrayLike | None = None,
        n: ArrayLike | None = None,
    ) -> BetaBinomial:
        """The posterior predictive distribution, after seeing `successes` with either `trials` or `failures`.

        It is for `n` more trials, by default as many as now.
        """
        if (trials is None) == (failures is None):
            raise TypeError("With successes, give exactly one of trials= and failures=.")
        seen = checks.whole("successes", successes)
        if trials is None:
            counts = _pair(successes=seen, failures=checks.whole("failures", failures))
        else:
            counts = _pair(successes=seen, trials=checks.whole("trials", trials))
            counts[..., 1] -= seen
            checks.require("successes", seen, counts[..., 1] >= 0, "at most trials")
        labels = self._labels.with_rows_of(successes=successes, trials=trials, failures=failures, n=n)
        return self._of(self._parameters.updated(counts, n), labels)

    def _of_counts(self, values: Array) -> Any:
        return self._labelled(values[..., 0])

    def _law(self) -> tuple[Array, Array, Array, Array]:
        n, weights, concentration = self._parameters
        return n, weights[..., 0], weights[..., 1], concentration

    def _argument(self, name: str, values: ArrayLike) -> Array:
        array = checks.numbers(name, values)
        if array.ndim:
            self._parameters.shape(**{name: array.shape})
        return array[()]

    def _for_each_law(self, function: Callable[[Laws], Array]) -> Any:
        return self._labelled(function(Laws.flat(*self._law())).reshape(self._parameters.shape()))

    def _log_tail(self, tail: Callable[..., Array], k: ArrayLike, workers: int | None, *, shift: int) -> Any:
        count = np.floor(self._argument("k", k), dtype=float)
        missing, beyond = np.isnan(count), count >= self._parameters.n
        # At n = 2**53, n + 1 would round to n.
        with threads(workers):
            value = tail(np.where(beyond | missing, np.inf, count + shift), *self._law())
        return self._labelled(np.where(missing, np.nan, value), k=k)

    def _exponential_moment(self, t: ArrayLike, *, unit: complex) -> Any:
        points, n, shape = self._argument("t", t), self._parameters.n, self._parameters.shape()
        checks.require("t", points, abs(points) <= checks.LARGEST, "from -1e100 to 1e100")
        checks.require("n", n, n <= _LARGEST_N_FOR_TRANSFORMS, "at most 1e7 for mgf and cf, which sum every term")
        laws = Laws.flat(*self._law())
        law, points = np.broadcast_arrays(np.arange(len(laws)).reshape(shape), unit * points)
        if law.size * laws.n.max(initial=0) > _MOST_TERMS:
            raise ValueError(
                "mgf and cf sum n terms for each t, and are limited to 1e9 in all. Give fewer t at a time."
            )
        return self._labelled(moments.exponential_moment(laws, law.ravel(), points.ravel()).reshape(law.shape), t=t)

    def _labelled(self, values: Array, **arguments: Any) -> Any:
        return self._labels.with_rows_of(**arguments).by_row(values)


def _pair(**named: Array) -> Array:
    """Two arrays as the categories of one, (..., 2)."""
    first, second = named.values()
    if first.ndim == second.ndim == 0:
        return np.array([first, second])
    checks.common_shape(**{name: array.shape for name, array in named.items()})
    return np.moveaxis(np.array(np.broadcast_arrays(first, second)), 0, -1)
