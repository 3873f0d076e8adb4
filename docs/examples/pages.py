"""Draw the figures that the manual's own examples make: `python docs/examples/pages.py docs/images`."""

import contextlib
import doctest
import io
import re
import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt

# The figures of each page, in the order in which its examples draw them.
FIGURES = {
    "ranking": ["ranking", "shrinkage"],
    "checking": ["frequencies"],
    "regression": ["band", "residuals"],
    "mixtures": ["criteria", "components"],
    "methylation": ["methylation", "moderation"],
    "transcripts": ["transcripts"],
    "taxa": ["composition", "screen"],
}

manual, folder = Path(__file__).resolve().parents[1], Path(sys.argv[1]).resolve()
for page, names in FIGURES.items():
    blocks = re.findall(r"^```pycon\n(.*?)^```", (manual / f"{page}.md").read_text("utf-8"), re.DOTALL | re.MULTILINE)
    with (
        tempfile.TemporaryDirectory() as scratch,
        contextlib.chdir(scratch),
        contextlib.redirect_stdout(io.StringIO()),
        plt.rc_context({"figure.figsize": (6.4, 3.8), "figure.constrained_layout.use": True}),
    ):
        exec("".join(example.source for example in doctest.DocTestParser().get_examples("\n".join(blocks))), {})
    for name, number in zip(names, plt.get_fignums(), strict=True):
        plt.figure(number).savefig(folder / f"{name}.png", dpi=90)
    plt.close("all")
