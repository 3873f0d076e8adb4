"""The factors of a formula, which are the pieces that its terms multiply: their names, and their values.

formulaic runs each factor's code once, apart from coding it, so that the checks can come between the two. Columns and
functions first get names of our own, since formulaic would give `A+` and `A-` one name, and would let a column hide a
function. The state of transforms is keyed by that renamed code, in saved files too.
"""

import ast
import builtins
import copy
import importlib
import re
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from polya._extras import require
from polya._numerics.types import Array
from polya._regression.formula.covariates import codes_among
from polya._report import listed, shown

_TEXT_OR_BACKTICKS = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|`([^`]*)`""")


def formulaic(part: str = "") -> Any:
    return require(f"formulaic.{part}".rstrip("."), "formula")


class Module(NamedTuple):
    """A module cannot be pickled, but its name can."""

    name: str


class Factor(NamedTuple):
    text: str
    code: str | None  # with each of `columns` as _column0 and so on; None for a bare name
    columns: list[str]
    values: list[str]  # the other names that it reads
    functions: list[str]  # and those that it calls, which `code` has as _function0 and so on
    declared: str | None  # the column, if this is C(column, ...)
    own_coding: bool  # whether it may choose its contrasts or the order of its levels
    context: Mapping[str, Any]  # the caller's names
    state: dict[str, Any]  # transforms such as center() fill an empty one, and obey a filled one

    @classmethod
    def of(
        cls, text: str, is_code: bool, is_column: Callable[[str], bool], context: Mapping[str, Any], state: Any
    ) -> "Factor":
        if not is_code:
            columns, values = ([text], []) if is_column(text) else ([], [text])
            return cls(text, None, columns, values, [], None, False, context, state)
        source = _TEXT_OR_BACKTICKS.sub(lambda found: found[1] or f" Q({found[2]!r}) ", text)
        tree = ast.parse(source.strip(), mode="eval").body
        names = _Names(tree, is_column)
        code = ast.unparse(tree := names.visit(tree))
        declared = names.columns[0] if re.match(r"_function0\(_column0[,)]", code) and text[:2] == "C(" else None
        plain = text[:2] == "C(" and isinstance(tree, ast.Call) and len(tree.args) + len(tree.keywords) == 1
        return cls(text, code, names.columns, names.values, names.functions, declared, not plain, context, state)

    def evaluate(self, frame: pd.DataFrame) -> Any:
        if self.code is None:
            return frame[self.text] if self.columns else self.context[self.text]
        scope = formulaic("transforms").TRANSFORMS | {name: _unpacked(value) for name, value in self.context.items()}
        scope |= {f"_column{k}": frame[name] for k, name in enumerate(self.columns)}
        scope |= {f"_function{k}": function(name, self.context) for k, name in enumerate(self.functions)}
        # The first call fills the state, and no later one may change it.
        state = copy.deepcopy(self.state) if self.state else self.state
        stateful_eval = formulaic("utils.stateful_transforms").stateful_eval
        try:
            with np.errstate(all="ignore"):
                return stateful_eval(self.code, scope, metadata=None, state=state, spec=None)
        except Exception as error:
            raise ValueError(f"{self.text} in the formula failed with {type(error).__name__}: {error}") from error

    def is_rowwise(self, frame: pd.DataFrame, value: Any) -> bool:
        """Whether the rows with the extremes of `value` and of each column get the same alone, and as a pair."""
        if self.code is None or self.declared:
            return True
        whole = _as_table(value)
        subsets: set[tuple[int, ...]] = {(0,)}
        for table in (whole, *(_as_table(frame[name]) for name in self.columns)):
            ranks = table[:, 0] if table.dtype.kind == "f" else pd.factorize(table[:, 0])[0]
            ends = int(ranks.argmin()), int(ranks.argmax())
            subsets |= {ends, ends[:1], ends[1:]}
        return all(
            alike(self.attempt(frame.take(rows).reset_index(drop=True)), whole.take(rows, axis=0))
            for rows in map(list, subsets)
        )

    def attempt(self, frame: pd.DataFrame) -> Array:
        """The value as a table, which is empty if the code fails on these rows."""
        try:
            return _as_table(self.evaluate(frame))
        except ValueError:
            return np.zeros((0, 0))

    def probed(self, probe: dict[str, pd.Index]) -> Array:
        """Numbers or text, which a file can hold."""
        table = self.attempt(pd.DataFrame(probe))
        return table if table.dtype.kind == "f" else np.vectorize(str)(table)

    def levels(self, value: Any, known: list[Any] | None, index: pd.Index) -> tuple[Array, list[Any]] | None:
        """Each row's code, and the levels. None if the value is numbers."""
        if known is None and not is_declared(value):
            kind = getattr(getattr(bare(value), "dtype", None), "kind", "")
            if kind in ("M", "m"):
                raise ValueError(f"{self.text} holds dates. Turn them into numbers, or into levels with C(...).")
            if kind not in ("O", "U", "T"):
                return None
        column = pd.Series(bare(value)).astype("category")
        codes, levels = column.cat.codes.to_numpy(np.intp), list(column.cat.categories)
        if len(codes) != len(index):
            raise ValueError(f"{self.text} has {len(codes):,} values for {len(index):,} rows.")
        if (codes < 0).any():
            row = shown(index[codes.argmin()])
            raise ValueError(f"{self.text} has no level in row {row}. Give it one, or drop the row.")
        if known is not None:
            return codes_among(self.text, codes, levels, known, index), known
        if not np.ptp(codes):
            level = shown(levels[codes[0]])
            raise ValueError(f"{self.text} is {level} in every row with counts. Drop it from the formula.")
        return codes, levels


class _Names(ast.NodeTransformer):
    """Lists the free names of an expression, and renames its columns and the functions that it calls."""

    def __init__(self, tree: ast.AST, is_column: Callable[[str], bool]) -> None:
        nodes = list(ast.walk(tree))
        self.bound = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
        self.bound |= {node.arg for node in nodes if isinstance(node, ast.arg)}
        self.is_column = is_column
        self.columns: list[str] = []
        self.values: list[str] = []
        self.functions: list[str] = []

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if isinstance(node.func, ast.Name) and node.func.id not in self.bound:
            if node.func.id == "Q" and len(node.args) == 1 and isinstance(node.args[0], ast.Constant):
                return self._renamed(str(node.args[0].value), self.columns, "_column")
            node.func = self._renamed(node.func.id, self.functions, "_function")
            self.bound.add(node.func.id)
        return self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id in self.bound:
            return node
        if self.is_column(node.id):
            return self._renamed(node.id, self.columns, "_column")
        self.values.append(node.id)
        return node

    def _renamed(self, name: str, names: list[str], prefix: str) -> ast.Name:
        names += [name] * (name not in names)
        return ast.Name(f"{prefix}{names.index(name)}", ast.Load())


def function(name: str, context: Mapping[str, Any]) -> Any:
    """The caller's if it can be called, or else formulaic's or Python's. None if there is none."""
    if callable(context.get(name)):
        return context[name]
    return _declare if name == "C" else formulaic("transforms").TRANSFORMS.get(name, getattr(builtins, name, None))


def _declare(data: Any, *arguments: Any, levels: Any = None, **options: Any) -> Any:
    """formulaic's C(), which would only warn of other levels, and code them as the reference."""
    if levels is not None and (others := set(pd.Series(bare(data)).dropna().unique()).difference(levels)):
        raise ValueError(f"The data have levels that levels= in it lacks: {listed(sorted(others, key=str))}.")
    return formulaic("transforms").C(data, *arguments, levels=levels, **options)


def kept(name: str, value: Any, rows: int | None) -> Any:
    """One of the caller's values, as a formula remembers it."""
    if (isinstance(value, np.ndarray | pd.Series) and value.shape[:1] == (rows,)) or isinstance(value, pd.DataFrame):
        raise ValueError(f"{name} in the formula is no column of the data, so new rows would lack it. Use assign().")
    if isinstance(value, ModuleType):
        return Module(value.__name__)
    return value if callable(value) else copy.deepcopy(value)


def bare(value: Any) -> Any:
    return value.__wrapped__ if isinstance(value, formulaic().FactorValues) else value


def is_declared(value: Any) -> bool:
    """As a factor, by C()."""
    return isinstance(value, formulaic().FactorValues) and value.__formulaic_metadata__.kind.value == "categorical"


def alike(first: Array, second: Array) -> bool:
    """Of two tables of a factor's values."""
    if first.shape != second.shape or first.dtype.kind != second.dtype.kind:
        return False
    return np.allclose(first, second, 1e-9, 1e-12, True) if first.dtype.kind == "f" else np.array_equal(first, second)


def _unpacked(value: Any) -> Any:
    return importlib.import_module(value.name) if isinstance(value, Module) else value


def _as_table(value: Any) -> Array:
    """(rows, columns) of floats or of objects."""
    value = bare(value)
    if isinstance(value, dict):
        value = np.column_stack([bare(part) for key, part in value.items() if not str(key).startswith("__")])
    table = np.atleast_1d(np.asarray(value))
    return table.reshape(len(table), -1).astype(float if table.dtype.kind in "biuf" else object)
