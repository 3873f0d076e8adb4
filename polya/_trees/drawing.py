"""Draw a tree, with each node's rho."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from polya._numerics.types import Array
from polya._report import number
from polya._trees.naming import NamedTree
from polya.plot import _axes, _text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_CATEGORIES = 16


def draw(named: NamedTree, sizes: Array, rho: Array, ax: Axes | None) -> Axes:
    """`sizes` are the vertices' mean shares of the whole. The largest categories are drawn, and the others counted.

    A dashed line passes over nodes at which only those others branch off.
    """
    tree = named.tree
    width = tree.n_categories
    names = named.names
    shown = tree.sums(np.argsort(-sizes[:width], kind="stable").argsort() < _MOST_CATEGORIES)
    # Each vertex leads to the lowest one that has the same shown categories below it.
    lowest = np.arange(tree.size)
    for vertex, own in reversed(list(enumerate(tree.branches, width))):
        heaviest = own[shown[own].argmax()]
        if shown[heaviest] == shown[vertex]:
            lowest[vertex] = lowest[heaviest]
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
        own = [branch for branch in tree.branches[vertex - width] if shown[branch]]
        heights = []
        styles: Any = []
        if hidden := list(set(tree.below[vertex]).difference(*(tree.below[lowest[branch]] for branch in own))):
            text = f"{len(hidden):,} categories" if hidden[1:] else _text(names[hidden[0]])
            heights.append(tip(text, sizes[hidden].sum(), depth + 1))
            styles.append("dotted")
        heights += [place(lowest[branch], depth + 1) for branch in own]
        styles += ["solid" if lowest[branch] == branch else "dashed" for branch in own]
        ax.hlines(heights, depth, depth + 1, color="C0", linewidth=1, linestyles=styles)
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
