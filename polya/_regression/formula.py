"""Formulas to design matrices. The only importer of formulaic, whose silent failures are all caught here."""

import ast
import builtins
import copy
import importlib
import math
import re
import warnings
from collections.abc import Container, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from polya._data.tables import RawTable
from polya._extras import require
from polya._numerics.types import Array
from polya._regression.covariates import covariate, is_factor, require_seen
from polya._regression.design import Collinear, Design
from polya._report import listed, shown

MOST_COEFFICIENTS = 5000
MOST_DESIGN_CELLS = 3 * 10**8


class _Module(NamedTuple):
    """A module cannot be pickled, but its name can."""

    name: str


class _Probe(NamedTuple):
    """A few extreme rows of the fit, by which to tell whether a row's terms depend on the other rows."""

    covariates: pd.DataFrame  # indexed by position in the fit
    matrix: Array
    rows: int  # of the whole

    @classmethod
    def of(cls, frame: pd.DataFrame, matrix: Array, transformed: list[str]) -> "_Probe":
        numbers = [frame[name].to_numpy() for name in transformed if not is_factor(frame[name])]
        rows = np.unique([0, *(pick(column) for column in numbers for pick in (np.argmin, np.argmax))])
        return cls(frame.iloc[rows], matrix[rows], len(frame))


@dataclass(frozen=True, eq=False)
class Formula:
    """A right-hand side as it was fitted: its levels, its transforms' state, and the caller's names that it uses."""

    text: str
    spec: Any
    columns: list[str]
    context: dict[str, Any]
    probe: _Probe | None = None

    @classmethod
    def fit(
        cls, text: str, table: RawTable, rows: Array | slice, caller: Mapping[str, Any], copies: int
    ) -> tuple["Formula", Array]:
        """Also gives the (rows, terms) matrix. The model will have `copies` coefficients for each of its columns."""
        parsed = _parse(text)
        names = list(dict.fromkeys(name for factor in _factors(parsed) for name in _names_in(factor, table.columns)))
        columns = [name for name in names if table.has(name)]
        context = {name: _kept(name, caller[name], table) for name in names if name not in columns and name in caller}
        _require_known(parsed, [name for name in names if name not in columns and name not in context], text, table)
        spec = _formulaic().ModelSpec(formula=parsed, output="numpy", na_action="ignore")
        formula = cls(text, spec, columns, context)

        frame, index = formula._covariates(table, rows), table.index[rows]
        widths = {factor.expr: formula._width(factor, frame, index) for factor in _factors(parsed)}
        sizes = {str(term): math.prod(widths[factor.expr] for factor in term.factors) for term in parsed}
        _require_room(text, sizes, len(index), copies)
        matrix, spec = formula._evaluate(frame, index)
        _require_room(text, {str(term): len(own) for term, own in spec.term_indices.items()}, len(index), copies)
        transformed = [name for name in columns if any(use != name for use in formula._uses(name))]
        return replace(formula, spec=spec, probe=_Probe.of(frame, matrix, transformed)), matrix

    @property
    def names(self) -> list[str]:
        """Of the matrix's columns."""
        return list(self.spec.column_names)

    @property
    def terms(self) -> dict[str, list[int]]:
        """The columns of each term but the intercept."""
        return {str(term): list(columns) for term, columns in self.spec.term_indices.items() if str(term) != "1"}

    def matrix(self, table: RawTable) -> Array:
        """For new rows."""
        assert self.probe is not None
        frame = self._covariates(table, slice(None))
        _require_room(self.text, {"its terms": len(self.names)}, len(frame), 1)
        for factor in _factors(self.spec.formula):
            self._width(factor, frame, table.index)
        matrix = self._evaluate(frame, table.index)[0]
        covariates, fitted, rows = self.probe
        as_fitted = len(matrix) == rows and np.array_equal(matrix[covariates.index], fitted)
        if not as_fitted and self._depends_on_other_rows:
            raise ValueError(
                f"In {self.text!r} a row's terms depend on the other rows, as in x - x.mean(), so new rows would get "
                "other values than the fit did. Use center(), scale() or a constant."
            )
        return matrix

    def columns_of(self, term: str) -> list[int]:
        """Of a term and the interactions that contain it. A variable's name stands for all terms that use it."""
        terms = {"Intercept" if str(known) == "1" else str(known): known for known in self.spec.terms}
        if term in self.columns:
            found = [own for own in terms.values() if any(term in _names_in(f, self.columns) for f in own.factors)]
        else:
            spellings = {_parts(name): known for name, known in terms.items()}
            named = spellings.get(_parts(str(term)))
            found = [own for own in terms.values() if named is not None and set(named.factors) <= set(own.factors)]
        if not found:
            raise ValueError(f"{term!r} is no term of {self.text!r}. Name one of {listed(list(terms))}.")
        return [column for own in found for column in self.spec.term_indices[own]]

    @cached_property
    def _depends_on_other_rows(self) -> bool:
        assert self.probe is not None
        if all(factor.eval_method.value != "python" for factor in _factors(self.spec.formula)):
            return False
        try:
            rows = (self.probe.covariates[row : row + 1] for row in range(len(self.probe.matrix)))
            alone = np.vstack([self._evaluate(row.reset_index(drop=True), row.index)[0] for row in rows])
        except ValueError:
            return True
        return not np.allclose(alone, self.probe.matrix, rtol=1e-9, atol=1e-12)

    @property
    def _scope(self) -> dict[str, Any]:
        return {k: importlib.import_module(v.name) if isinstance(v, _Module) else v for k, v in self.context.items()}

    def _uses(self, name: str) -> list[str]:
        return [factor.expr for factor in _factors(self.spec.formula) if name in _names_in(factor, self.columns)]

    def _covariates(self, table: RawTable, rows: Array | slice) -> pd.DataFrame:
        columns = {}
        for name in self.columns:
            declared = re.compile(rf"C\(`?{re.escape(name)}`?[,)]")
            as_labels = all(declared.match(use) for use in self._uses(name))
            fitted = None if self.probe is None else self.probe.covariates[name]
            columns[name] = covariate(table, name, rows, as_labels, fitted)
        return pd.DataFrame(columns, index=pd.RangeIndex(len(table.index[rows])), copy=False)

    def _evaluate(self, frame: pd.DataFrame, index: pd.Index) -> tuple[Array, Any]:
        errors = _formulaic("errors")
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings():
                warnings.simplefilter("error", errors.DataMismatchWarning)
                matrix = self.spec.get_model_matrix(frame, context=self._scope)
        except errors.DataMismatchWarning as warning:
            levels = re.search(r"\{.*\}", str(warning))
            raise ValueError(
                f"The data have levels that levels= in {self.text!r} lacks: {levels and levels[0]}."
            ) from None
        except errors.FormulaicError as error:
            raise ValueError(f"The formula {self.text!r} cannot be evaluated. {error}") from error
        numbers = np.asarray(matrix, float).reshape(len(index), len(matrix.model_spec.column_names))
        if not np.isfinite(numbers).all():
            row, column = np.argwhere(~np.isfinite(numbers))[0]
            raise ValueError(
                f"The term {matrix.model_spec.column_names[column]!r} is {numbers[row, column]} in row "
                f"{shown(index[row])}. Change the formula, or drop the row."
            )
        return numbers, matrix.model_spec

    def _width(self, factor: Any, frame: pd.DataFrame, index: pd.Index) -> int:
        """About how many columns a factor makes, with its levels checked on the way."""
        value = self._value(factor, frame)
        declared = getattr(getattr(value, "__formulaic_metadata__", None), "kind", None)
        value = getattr(value, "__wrapped__", value)
        kind = getattr(getattr(value, "dtype", None), "kind", "")
        if getattr(declared, "value", None) != "categorical" and kind not in ("O", "U"):
            if kind in ("M", "m"):
                raise ValueError(f"{factor.expr} holds dates. Turn them into numbers, or into levels with C(...).")
            return len(value) if isinstance(value, dict) else 1
        codes, levels = pd.factorize(pd.Series(value))
        if (codes < 0).any():
            row = shown(index[codes.argmin()])
            raise ValueError(f"{factor.expr} has no level in row {row}. Give it one, or drop the row.")
        known = self.spec.encoder_state.get(factor.expr, (None, {}))[1].get("categories")
        if known is None and len(levels) == 1:
            raise ValueError(f"{factor.expr} is {shown(levels[0])} in every row with counts. Drop it from the formula.")
        if known is not None:
            require_seen(factor.expr, codes, levels, known, index)
        return len(levels) - 1

    def _value(self, factor: Any, frame: pd.DataFrame) -> Any:
        if factor.eval_method.value != "python":
            return frame.get(factor.expr)
        scope = {**_formulaic("transforms").TRANSFORMS, **self._scope, **dict(frame.items())}
        evaluate = _formulaic("utils.stateful_transforms").stateful_eval
        try:
            with np.errstate(all="ignore"):
                return evaluate(factor.expr, scope, {}, copy.deepcopy(self.spec.transform_state), self.spec)
        except Exception as error:
            raise ValueError(f"{factor.expr} in the formula failed with {type(error).__name__}: {error}") from error


def checked_design(
    text: str, table: RawTable, rows: Array | slice, scope: Any, copies: int, weights: Array | None
) -> tuple[Formula, Design]:
    formula, matrix = Formula.fit(text, table, rows, scope, copies)
    try:
        return formula, Design.of(matrix, weights)
    except Collinear as error:
        column, others = error.args
        names = listed([formula.names[k] for k in others])
        cause = f"a combination of {names}" if others else "0 in every row with counts"
        raise ValueError(
            f"The terms of {text!r} are collinear: {formula.names[column]!r} is {cause}. Drop a term, or merge levels."
        ) from None


def _formulaic(part: str = "") -> Any:
    return require(f"formulaic.{part}".rstrip("."), "formula")


def _parse(text: Any) -> Any:
    if not isinstance(text, str):
        raise TypeError(f"A formula is a string such as '~ dose + C(litter)'; got {text!r:.80}.")
    try:
        parsed = _formulaic().Formula(text)
    except (_formulaic("errors").FormulaicError, SyntaxError) as error:
        reason = "Name each covariate." if "`.` operator" in str(error) else re.sub(r"\x1b\[[0-9;]*m", "", str(error))
        raise ValueError(f"The formula {text!r} cannot be read. {reason}") from None
    if not isinstance(parsed, _formulaic().SimpleFormula):
        raise ValueError(f"Give only the right-hand side, such as '~ dose', and name the counts apart; got {text!r}.")
    return parsed


def _parts(term: str) -> frozenset[str]:
    return frozenset(re.sub(r"[ `]", "", term).split(":"))


def _factors(parsed: Any) -> list[Any]:
    return list({factor.expr: factor for term in parsed for factor in term.factors}.values())


def _names_in(factor: Any, columns: Container[Any]) -> list[str]:
    """The free names of a factor. A function that is called is no column, even where a column has its name."""
    if factor.eval_method.value != "python":
        return [factor.expr] * (factor.eval_method.value == "lookup")
    quoted = re.findall(r"`([^`]*)`", factor.expr) + re.findall(r"""\bQ\(['"](.*?)['"]\)""", factor.expr)
    nodes = list(ast.walk(ast.parse(re.sub(r"`[^`]*`", "(0)", factor.expr).strip(), mode="eval")))
    called = {id(node.func) for node in nodes if isinstance(node, ast.Call)}
    names = [node for node in nodes if isinstance(node, ast.Name)]
    bound = {node.id for node in names if isinstance(node.ctx, ast.Store)}
    bound |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    return quoted + [n.id for n in names if n.id not in bound and not (id(n) in called and n.id in columns)]


def _require_known(parsed: Any, names: list[str], text: str, table: RawTable) -> None:
    """`names` are neither columns nor the caller's. They may be functions, but not terms of their own."""
    bare = {factor.expr for factor in _factors(parsed)}
    for name in names:
        if name in bare or not (name in _formulaic("transforms").TRANSFORMS or hasattr(builtins, name)):
            cause = f"There is no function {name!r}." if f"{name}(" in text else table.unknown(name)
            hint = " Inside a call, put backticks round a name with a dot." * (f"{name}." in text)
            raise ValueError(f"The formula {text!r} cannot be evaluated. {cause}{hint}")


def _kept(name: str, value: Any, table: RawTable) -> Any:
    has_rows = isinstance(value, np.ndarray | pd.Series) and value.shape[:1] == table.index.shape
    if has_rows or isinstance(value, pd.DataFrame):
        raise ValueError(f"{name} in the formula is no column of the data, so new rows would lack it. Use assign().")
    if isinstance(value, ModuleType):
        return _Module(value.__name__)
    return value if callable(value) else copy.deepcopy(value)


def _require_room(text: str, sizes: dict[str, int], rows: int, copies: int) -> None:
    total = sum(sizes.values())
    if total * copies > MOST_COEFFICIENTS or total * rows > MOST_DESIGN_CELLS:
        widest = max(sizes, key=sizes.__getitem__)
        raise ValueError(
            f"The model is too large: {text!r} has about {total:,} columns, most from {widest}, for {rows:,} rows and "
            f"{total * copies:,} coefficients. The limits are {MOST_COEFFICIENTS:,} coefficients and "
            f"{MOST_DESIGN_CELLS:,} rows × columns. Merge rare levels or categories, or see fit_by."
        )
