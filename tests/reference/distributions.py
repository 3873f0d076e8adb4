"""Reference values for the distributions, from mpmath: `python -m tests.reference.distributions`."""

import json
from functools import cache
from pathlib import Path

import mpmath as mp
import numpy as np

PATH = Path(__file__).with_suffix(".json")
DIGITS = 60


@cache
def load():
    return json.loads(PATH.read_text())


def error(value, exact):
    """|error| / max(1, |exact|), the largest over all entries. Equal infinities agree."""
    value, exact = np.broadcast_arrays(value, exact)
    differ = value != exact
    return np.max(abs(value[differ] - exact[differ]) / np.maximum(1, abs(exact[differ])), initial=0)


@mp.workdps(DIGITS)
def log_mass(counts, alpha):
    def log_factor(x, a):
        return mp.loggamma(a + x) - mp.loggamma(a) - mp.loggamma(x + 1)

    counts, alpha = [mp.mpf(x) for x in counts], [mp.mpf(a) for a in alpha]
    return mp.fsum(map(log_factor, counts, alpha)) - log_factor(mp.fsum(counts), mp.fsum(alpha))


def masses(n, a, b, start=0):
    """P(start), P(start + 1), ..., P(n). Call it at high precision."""
    a, b = mp.mpf(a), mp.mpf(b)
    term = mp.exp(log_mass([start, n - start], [a, b]))
    for x in range(start, n):
        yield term
        term *= (n - x) * (a + x) / ((x + 1) * (b + (n - x - 1)))
    yield term


def random_alpha(rng, width):
    shares = rng.dirichlet(np.full(width, rng.choice([0.3, 3]))) + 1e-9
    return (10 ** rng.uniform(-8, 15) * shares).tolist()


def mass_cases(rng):
    """Rows from the law itself, from a wider one and from anywhere; half of them with huge totals."""
    for case in range(900):
        width = int(rng.choice([2, 2, 3, 7]))
        alpha = np.array(random_alpha(rng, width))
        n = int(10 ** rng.uniform(0 if case % 2 else 8, 9))
        source = [alpha + 0.02, alpha / (1 + 20 * (1 + alpha.sum() / n)) + 0.02, np.ones(width)][case % 3]
        counts = rng.multinomial(n, rng.dirichlet(source)).tolist()
        yield {"counts": counts, "alpha": alpha.tolist(), "log_mass": float(log_mass(counts, alpha))}


def summed_cases(rng):
    """Everything about a law, by summing over its whole support."""
    for case in range(120):
        n = int(10 ** rng.uniform(0.5, 4.7))
        a, b = random_alpha(rng, 2) if case % 2 else (10 ** rng.uniform(-1.5, 3, 2)).tolist()
        mass = list(masses(n, a, b))
        mean, spread = n * a / (a + b), (n * a * b * (a + b + n) / (a + b + 1)) ** 0.5 / (a + b)
        near = mean + spread * np.array([-9, -3, -0.5, 0.5, 3, 9])
        counts = sorted({int(k) for k in np.clip([0, n - 1, *near, *rng.integers(n, size=3)], 0, n - 1)})
        yield {
            "law": [n, a, b],
            "k": counts,
            "logcdf": [float(mp.log(mp.fsum(mass[: k + 1]))) for k in counts],
            "logsf": [float(mp.log(mp.fsum(mass[k + 1 :]))) for k in counts],
            "two_sided": [float(mp.log(mp.fsum(m for m in mass if m <= mass[k]))) for k in counts],
            "entropy": float(-mp.fsum(m * mp.log(m) for m in mass)),
        }


def log_cdf_for_whole_b(k, n, a, b):
    """X ≤ k when the (k + 1)th of n uniforms exceeds the chance, which for a whole b is a sum of b terms."""
    a = mp.mpf(a)
    terms = (mp.rf(a, j) / mp.factorial(j) * mp.beta(k + 1 + a, n - k + j) for j in range(b))
    return mp.log(mp.fsum(terms) / mp.beta(k + 1, n - k))


def log_sf_by_terms(k, n, a, b):
    """For a narrow law, whose terms soon stop counting."""
    total = mp.mpf(0)
    for term in masses(n, a, b, start=k + 1):
        total += term
        if term < total * 1e-22:
            break
    return mp.log(total)


def huge_cases():
    n = 10**9
    for a, b in [(2, 3), (1e-8, 1), (0.3, 2), (0.5, 40), (20, 80), (700.5, 300), (1e6, 5), (1e12, 2)]:
        for k in [0, 17, 10**4, 10**7, 2 * 10**8, 7 * 10**8, n - 10**4, n - 20, n - 1]:
            with mp.workdps(1200):
                logcdf = log_cdf_for_whole_b(k, n, a, b)
                logsf = mp.log(-mp.expm1(logcdf)) if logcdf < -(mp.mpf(10) ** -1100) else log_sf_far(k, n, a, b)
            yield {"law": [n, a, b], "k": k, "logcdf": float(logcdf), "logsf": float(logsf)}
    for a, b in [(3e14, 7e14), (6e8, 4e8), (1e3, 1e12)]:
        spread = (n * a * b * (a + b + n) / (a + b + 1)) ** 0.5 / (a + b)
        for z in [0, 1, 5, 50]:
            k = int(n * a / (a + b) + z * spread)
            logsf = log_sf_by_terms(k, n, a, b)
            yield {"law": [n, a, b], "k": k, "logcdf": float(mp.log1p(-mp.exp(logsf))), "logsf": float(logsf)}


@mp.workdps(DIGITS)
def log_sf_far(k, n, a, b):
    if n - k > 10**5:
        raise ValueError("Too many terms.")
    return log_sf_by_terms(k, n, a, b)


@mp.workdps(DIGITS)
def main():
    rng = np.random.default_rng(2)
    cases = {"mass": mass_cases(rng), "summed": summed_cases(rng), "huge": huge_cases()}
    parts = [f'"{name}": [\n' + ",\n".join(map(json.dumps, each)) + "\n]" for name, each in cases.items()]
    PATH.write_text("{" + ",\n".join(parts) + "}\n")


if __name__ == "__main__":
    main()
