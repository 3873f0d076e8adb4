"""Draw the figure of docs/trees.md: `python docs/examples/trees.py docs/images`."""

import sys
from pathlib import Path

import polya

figure = polya.datasets.rodents().polya.fit_tree().plot().figure
figure.set_size_inches(6.4, 3.4)
figure.savefig(Path(sys.argv[1], "tree.png"), dpi=100)
