"""A tree with its labels: from the caller's description of one, and back."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from polya._report import listed, shown
from polya._tallies.tree import Tree

TreeSpec: TypeAlias = Literal["learned", "chain", "columns"] | tuple | list | np.ndarray


class NamedTree(NamedTuple):
    tree: Tree
    categories: pd.Index
    prefixes: list[str] | None = None  # the levels of a MultiIndex that lead to each node

    @classmethod
    def of(cls, spec: Any, categories: pd.Index) -> NamedTree:
        """From any `TreeSpec` but "learned"."""
        if isinstance(spec, np.ndarray):
            return cls(from_linkage(spec, len(categories)), categories)
        if isinstance(spec, tuple | list):
            return cls(_from_nested(spec, categories), categories)
        if isinstance(spec, str) and spec == "chain":
            return cls(chain(len(categories)), categories)
        if isinstance(spec, str) and spec == "columns":
            return cls._from_levels(categories)
        if isinstance(spec, pd.DataFrame | pd.Series | pd.Index):
            raise ValueError(
                "A taxonomy goes in the table's columns. Set them to pd.MultiIndex.from_frame(taxonomy), with a level "
                "for each rank and the categories' own names last, and pass tree='columns'."
            )
        raise ValueError(
            "tree must be 'learned', 'chain', 'columns', nested tuples of the categories' labels, or a linkage "
            f"matrix; got {shown(spec)}."
        )

    @classmethod
    def _from_levels(cls, categories: pd.Index) -> NamedTree:
        if not isinstance(categories, pd.MultiIndex):
            raise ValueError(
                "tree='columns' needs columns that are a MultiIndex, with the highest rank first. "
                "Set one with pd.MultiIndex.from_frame(taxonomy), or give the tree as nested tuples."
            )
        # A last level of positions tells apart any columns that the others do not.
        codes = np.vstack([*categories.codes, np.arange(len(categories))]).tolist()

        def expand(item: tuple[int, list[int]]) -> int | list:
            level, members = item
            if len(members) == 1:
                return members[0]
            parts: dict[int, list[int]] = {}
            for k in members:
                parts.setdefault(codes[level][k], []).append(k)
            return [(level + 1, part) for part in parts.values()]

        tree, items = Tree.grown(len(categories), (0, list(range(len(categories)))), expand)
        return cls(tree, categories, [path_of(categories[members[0]][:level]) for level, members in items])

    @property
    def names(self) -> list[Hashable]:
        """Of each vertex."""
        nodes = self.prefixes or [f"node {node}" for node in range(len(self.tree.branches))]
        return [*self.categories, "root", *nodes[1:]]

    @property
    def nodes(self) -> pd.Index:
        return index_of(self.names[len(self.categories) :], "node")

    @property
    def branches(self) -> list[tuple]:
        """By node, their names."""
        names = self.names
        return [tuple(names[branch] for branch in own) for own in self.tree.branches]

    def subtrees(self, leaf: Callable = lambda label: label, node: Callable = tuple) -> list[Any]:
        """Each vertex as a label, or as nested tuples of them, unless these functions make something else of those."""
        nested = [*map(leaf, self.categories), *self.tree.branches]
        for vertex in reversed(range(len(self.categories), len(nested))):
            nested[vertex] = node(nested[branch] for branch in nested[vertex])
        return nested

    @property
    def keys(self) -> list[Hashable]:
        """Each branch's subtree, node by node."""
        subtrees = self.subtrees()
        return [subtrees[branch] for own in self.tree.branches for branch in own]

    @property
    def nested(self) -> tuple:
        nested = _Nested(self.subtrees()[len(self.categories)])
        nested.named = self
        return nested


class _Nested(tuple):
    """Python prints and pickles tuples by recursion, for which a chain is too deep."""

    named: NamedTree

    def __repr__(self) -> str:
        return self.named.subtrees(repr, lambda parts: f"({', '.join(parts)})")[len(self.named.categories)]

    def __reduce__(self) -> tuple:
        return getattr, (self.named, "nested")


def path_of(ranks: tuple) -> str:
    """The name of a place in a taxonomy."""
    return "/".join("(missing)" if pd.isna(rank) is True else str(rank) for rank in ranks)


def index_of(labels: Sequence[Hashable], name: str | None = None) -> pd.Index:
    """Tuples stay single labels."""
    return pd.Index(labels, name=name, tupleize_cols=False)


def star(categories: Sequence[int]) -> Tree:
    """The tree of one node, which is the Dirichlet."""
    return Tree(len(categories), [list(categories)])


def chain(width: int) -> Tree:
    """Each category against all later ones."""
    return Tree.grown(width, range(width), lambda part: part[0] if len(part) == 1 else [part[:1], part[1:]])[0]


def _from_nested(spec: Sequence[Any], categories: pd.Index) -> Tree:
    positions = {name: k for k, name in enumerate(categories)}
    unused = dict(positions)

    def expand(item: Any) -> int | Sequence[Any]:
        try:
            # A tuple may be the label of a category.
            if item in positions and item is not spec:
                return unused.pop(item)
        except KeyError:
            raise ValueError(f"The tree has {shown(item)} twice. Name each category once.") from None
        except TypeError:
            pass
        if not isinstance(item, tuple | list) or not item:
            raise ValueError(f"The tree has {shown(item)}, which is not among the categories: {listed(categories)}.")
        return item

    tree = Tree.grown(len(categories), spec, expand)[0]
    if unused:
        raise ValueError(f"The tree lacks {listed(list(unused))}. Name each category once, or pick fewer columns.")
    return tree


def from_linkage(matrix: np.ndarray, width: int) -> Tree:
    valid = matrix.shape == (width - 1, 4) and np.array_equal(np.sort(matrix[:, :2], None), np.arange(2 * width - 2))
    if not valid or (matrix[:, :2].max(axis=1) >= np.arange(width, 2 * width - 1)).any():
        raise ValueError(
            f"An array as tree= must be a linkage matrix of the {width:,} categories, of shape ({width - 1}, 4), as "
            "scipy.cluster.hierarchy.linkage gives for the transposed table."
        )
    merged = matrix[:, :2].astype(int).tolist()
    return Tree.grown(width, 2 * width - 2, lambda vertex: vertex if vertex < width else merged[vertex - width])[0]
