"""What users run today: the SciPy recipe, and R packages where they are installed."""

import os
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
from scipy.optimize import minimize
from scipy.special import digamma, gammaln

R_SECONDS = 60
R_BYTES = 8 * 2**30


def scipy_recipe(counts):
    """L-BFGS-B on log alpha with the analytic gradient, from K times the pooled proportions."""
    x = np.asarray(counts, float)
    n, rows = x.sum(axis=1), len(x)

    def cost(log_alpha):
        alpha = np.exp(log_alpha)
        total = alpha.sum()
        value = rows * (gammaln(total) - gammaln(alpha).sum()) - gammaln(total + n).sum() + gammaln(alpha + x).sum()
        score = rows * (digamma(total) - digamma(alpha)) - digamma(total + n).sum() + digamma(alpha + x).sum(axis=0)
        return -value, -alpha * score

    start = np.log(x.shape[1] * np.maximum(x.sum(axis=0), 1e-6) / n.sum())
    with np.errstate(all="ignore"):
        return np.exp(minimize(cost, start, jac=True, method="L-BFGS-B", options={"ftol": 1e-14, "gtol": 1e-8}).x)


@cache
def rscript_with(package):
    """The first Rscript on PATH that has the package, or None."""
    for folder in os.get_exec_path():
        program = Path(folder) / "Rscript"
        if (
            program.exists()
            and not subprocess.run([program, "-e", f"library({package})"], capture_output=True).returncode
        ):
            return program
    return None


def run_r(package, call, result, table):
    """Time `call` on the data frame `d`, or the matrix `x`, in R. Gives (seconds, numbers), or raises TimeoutError.

    A quick call is repeated for a second, and the best time counts.
    """
    import resource

    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(Path(folder) / "d.csv", index=False)
        script = f"""suppressMessages(library({package})); d <- read.csv("d.csv"); x <- as.matrix(d); times <- c()
        while (sum(times) < 1) {{
            started <- Sys.time(); capture.output(fit <- suppressWarnings({call}))
            times <- c(times, as.numeric(Sys.time() - started, units = "secs"))
        }}
        write(format(c(min(times), {result}), digits = 15), "out.txt")"""
        try:
            subprocess.run(
                [rscript_with(package), "-e", script],
                cwd=folder,
                check=True,
                capture_output=True,
                timeout=R_SECONDS,
                preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (R_BYTES, R_BYTES)),
            )
        except subprocess.TimeoutExpired:
            raise TimeoutError(f"no answer in {R_SECONDS} s") from None
        except subprocess.CalledProcessError as error:
            raise TimeoutError(f"failed: {' '.join(error.stderr.decode().split())[:120]}") from None
        seconds, *numbers = np.loadtxt(Path(folder) / "out.txt")
    return seconds, np.array(numbers)
