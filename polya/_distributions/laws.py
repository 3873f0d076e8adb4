"""Many beta-binomial laws side by side."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from polya._distributions.mass import pair_logpmf
from polya._numerics.types import Array


def rho_and_complement(concentration: Array) -> tuple[Array, Array]:
    """rho and 1 − rho, each to full precision."""
    finite = np.minimum(concentration, 1e300)
    return 1 / (1 + concentration), finite / (1 + finite)


@dataclass(frozen=True)
class Laws:
    """Float arrays of one shape. Both p and q are kept, since 1 − p would lose a small q."""

    n: Array
    p: Array
    q: Array
    concentration: Array

    @classmethod
    def flat(cls, n: ArrayLike, p: ArrayLike, q: ArrayLike, concentration: ArrayLike) -> "Laws":
        """Broadcast and flatten. Only the ratio of p to q counts, so a and b serve too."""
        n, p, q, concentration = (array.astype(float).ravel() for array in np.broadcast_arrays(n, p, q, concentration))
        return cls(n, p / (p + q), q / (p + q), concentration)

    def __len__(self) -> int:
        return len(self.n)

    def __getitem__(self, which: Array | slice) -> "Laws":
        return Laws(self.n[which], self.p[which], self.q[which], self.concentration[which])

    def mirrored(self, where: Array | bool = True) -> "Laws":
        """The law of n − X in place of that of X, where asked."""
        return Laws(self.n, np.where(where, self.q, self.p), np.where(where, self.p, self.q), self.concentration)

    def logpmf(self, x: Array, rest: Array | None = None) -> Array:
        """At real x in [0, n]. Give `rest` = n − x where subtracting would round."""
        return pair_logpmf(x, self.n - x if rest is None else rest, self.n, self.p, self.q, self.concentration)

    def urn(self) -> tuple[Array, Array, Array]:
        """(a, b, 1) / (1 + a + b): an urn's contents and reinforcement, finite at both boundaries."""
        rho, complement = rho_and_complement(self.concentration)
        return self.p * complement, self.q * complement, rho

    def turning_point(self) -> tuple[Array, Array]:
        """The count up to which, and from which, the mass is monotone; and whether it is a peak."""
        a, b, step = self.urn()
        bend = a + b - 2 * step
        with np.errstate(all="ignore"):
            turn = np.ceil((self.n * (a - step) + step - b) / bend)
        return np.fmin(np.fmax(turn, 0), self.n), bend >= 0
