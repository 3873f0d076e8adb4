"""Draw a tree, with each node's rho."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from polya._numerics.types import Array
from polya._report import number
from polya._trees.naming import NamedTree
from polya.plot import _axes, _text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_VERTICES = 31


def draw(named: NamedTree, sizes: Array, rho: Array, ax: Axes | None) -> Axes:
    """`sizes` are the vertices' mean shares of the whole. The largest vertices are drawn, and the others counted."""
    tree = named.tree
    width = tree.n_categories
    names = named.names
    # Among equals a node comes before its branches, so what is drawn hangs together.
    shown = set(np.lexsort((np.roll(np.arange(tree.size), width), -sizes))[:_MOST_VERTICES].tolist())
    ax = _axes(ax)
    tips: list[str] = []
    ends = []

    def tip(text: str, share: float, depth: int) -> float:
        tips.append(f"{text} ({number(100 * share, 2)}%)")
        ends.append(depth)
        return len(tips) - 1

    def place(vertex: int, depth: int) -> float:
        """Draw what lies below a vertex, and give its height."""
        if vertex < width:
            return tip(_text(names[vertex]), sizes[vertex], depth)
        own = tree.branches[vertex - width]
        heights = [place(branch, depth + 1) for branch in own if branch in shown]
        if hidden := [branch for branch in own if branch not in shown]:
            below = [k for branch in hidden for k in tree.below[branch]]
            text = f"{len(below):,} categories" if below[1:] else _text(names[below[0]])
            heights.append(tip(text, sizes[hidden].sum(), depth + 1))
        ax.hlines(heights, depth, depth + 1, color="C0", linewidth=1)
        ax.vlines(depth, heights[0], heights[-1], color="C0", linewidth=1)
        middle = (heights[0] + heights[-1]) / 2
        box = {"boxstyle": "round,pad=0.15", "facecolor": "white", "edgecolor": "C0", "linewidth": 0.5}
        ax.text(depth, middle, number(rho[vertex - width], 2), ha="center", va="center", size="x-small", bbox=box)
        return middle

    place(width, 0)
    ax.hlines(range(len(tips)), ends, max(ends), color="C0", linewidth=1)
    ax.set_yticks(range(len(tips)), tips, size="small")
    ax.tick_params(left=False, labelleft=False, labelright=True)
    ax.set(xticks=[], xlim=(-0.5, max(ends)), ylim=(len(tips) - 0.5, -0.5), frame_on=False)
    ax.set_title("rho at each node, and mean shares")
    return ax
