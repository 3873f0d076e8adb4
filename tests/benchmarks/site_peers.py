"""The packages that test many features, run on experiments."""

import subprocess
import tempfile
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import mannwhitneyu

from tests.benchmarks.harness import best_time
from tests.benchmarks.peers import rscript_with

_READS = """BSseq(chr = rep("c", nrow(x)), pos = seq_len(nrow(x)), M = x, Cov = n, sampleNames = colnames(x))"""
_EDGER = "y <- estimateDisp(calcNormFactors(DGEList(x)), X); fit <- glmQLFit(y, X, robust = TRUE); "
_SPLICE = _EDGER + "d <- diffSpliceDGE(fit, geneid = gene, verbose = FALSE); place <- match(genes, d$gene.genes[, 1]); "
# Each peer's package, what it needs before the clock starts, and the call that gives its p-values.
PEERS = {
    "DMLtest": (
        "DSS",
        f"b <- {_READS}",
        "d <- DMLtest(b, which(s$arm == 0), which(s$arm == 1), ncores = 1); d$pval[match(seq_len(nrow(x)), d$pos)]",
    ),
    "multiFactor": (
        "DSS",
        f"b <- {_READS}",
        "d <- DMLtest.multiFactor(DMLfit.multiFactor(b, s, f), ncol(X)); d$pvals[match(seq_len(nrow(x)), d$pos)]",
    ),
    "edgeR": ("edgeR", "", _EDGER + "glmQLFTest(fit)$table$PValue"),
    "voom": ("edgeR", "", "eBayes(lmFit(voom(calcNormFactors(DGEList(x)), X), X))$p.value[, ncol(X)]"),
    "DESeq2": (
        "DESeq2",
        "d <- DESeqDataSetFromMatrix(x, s, f)",
        "results(DESeq(d, sfType = 'poscounts', fitType = 'mean', quiet = TRUE))$pvalue",
    ),
    "diffSpliceDGE": ("edgeR", "", _SPLICE + "d$gene.p.value[place]"),
    "diffSpliceDGE (Simes)": ("edgeR", "", _SPLICE + "d$gene.Simes.p.value[place]"),
    "DRIMSeq": (
        "DRIMSeq",
        "d <- dmDSdata(data.frame(gene_id = gene, feature_id = paste0('t', seq_along(gene)), x), "
        "data.frame(sample_id = colnames(x), s))",
        "r <- results(dmTest(dmFit(dmPrecision(d, X), X, bb_model = FALSE), ncol(X), bb_model = FALSE)); "
        "r$pvalue[match(genes, r$gene_id)]",
    ),
}


def _wilcoxon(experiment):
    shares = (experiment.counts / experiment.counts.sum()).to_numpy()
    arm = experiment.samples["arm"].to_numpy()
    return mannwhitneyu(shares[:, arm == 0], shares[:, arm == 1], axis=1).pvalue


def _ancombc2(experiment):
    from skbio.stats.composition import ancombc2

    found = ancombc2(experiment.counts.T, experiment.samples, "arm")
    return found.result.xs("arm", level=1)["pvalue"].to_numpy(float)


IN_PYTHON = {"Wilcoxon": ("scipy", _wilcoxon), "ancombc2": ("skbio", _ancombc2)}


def run_peer(name, experiments):
    """The seconds and the p-values of each experiment, or None if the package is not installed."""
    if name in IN_PYTHON:
        package, test = IN_PYTHON[name]
        return find_spec(package) and [best_time(partial(test, each), 1e-9) for each in experiments]
    package, prepare, call = PEERS[name]
    if not rscript_with(package):
        return None
    with tempfile.TemporaryDirectory() as folder:
        for k, (counts, samples, _, options, _) in enumerate(experiments):
            counts.to_csv(Path(folder) / f"x{k}.csv", index=False)
            pd.DataFrame(options.get("trials", counts)).set_axis(counts.columns, axis=1).to_csv(
                Path(folder) / f"n{k}.csv", index=False
            )
            samples.to_csv(Path(folder) / f"s{k}.csv", index=False)
            pd.Series(pd.factorize(counts.index.get_level_values(0), sort=True)[0]).to_csv(Path(folder) / f"g{k}.csv")
        script = f"""suppressMessages(library({package})); f <- {experiments[0].formula.replace("C(", "factor(")}
        for (k in seq_len({len(experiments)}) - 1) {{
            read <- function(name) read.csv(paste0(name, k, ".csv"))
            x <- as.matrix(read("x")); n <- as.matrix(read("n")); s <- read("s"); X <- model.matrix(f, s)
            gene <- paste0("g", read("g")[, 2]); genes <- paste0("g", sort(unique(read("g")[, 2]))); {prepare}
            started <- Sys.time(); p <- {{ {call} }}
            writeLines(format(c(as.numeric(Sys.time() - started, units = "secs"), p)), paste0("p", k))
        }}"""
        (Path(folder) / "run.R").write_text(script)
        subprocess.run([rscript_with(package), "run.R"], cwd=folder, check=True, capture_output=True)
        results = [np.genfromtxt(Path(folder) / f"p{k}") for k in range(len(experiments))]
    return [(result[0], result[1:]) for result in results]
