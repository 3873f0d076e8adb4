"""Run the benchmarks: `python -m tests.benchmarks [topic ...]`.

Each topic is a module whose `rows()` yields a `Race` to run, or a line of text to print.
"""

import importlib
import sys

from tests.benchmarks.harness import Race

TOPICS = [
    "fitting",
    "distributions",
    "information",
    "scale",
    "decisions",
    "regression",
    "levels",
    "mixtures",
    "calls",
    "threads",
    "calibration",
    "comparisons",
    "answers",
    "coverage",
    "ranking",
    "new_rows",
    "sites",
    "trees",
    "caveats",
]

for topic in sys.argv[1:] or TOPICS:
    print(f"\n## {topic}\n\n| Work | polya | Peer | Peer's time | Ratio | Goal |\n|---|---|---|---|---|---|")
    for row in importlib.import_module(f"tests.benchmarks.{topic}").rows():
        print(row.run() if isinstance(row, Race) else row, flush=True)
