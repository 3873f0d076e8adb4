"""A formula's terms, as columns of a design. formulaic parses the text, codes the levels and names the columns."""

import hashlib
import math
import re
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from types import FrameType
from typing import Any

import numpy as np
import pandas as pd

from polya._data.spelling import check_spelling
from polya._data.tables import RawTable
from polya._numerics.types import Array
from polya._regression.fitting.design import Collinear, Columns, Design, require_room
from polya._regression.formula.covariates import Kind, categorical, covariate, has_covariate
from polya._regression.formula.factors import Factor, Module, alike, formulaic, function, is_declared, kept
from polya._regression.formula.random_terms import split_random
from polya._report import label, listed, shown
from polya._storage.values import is_plain

# A factor with more levels is absorbed: it is held as one code a row, and not as columns.
MOST_DENSE_LEVELS = 64
_PROBE_ROWS = 16


@dataclass(eq=False)
class Formula:
    """A right-hand side as it was fitted. It holds no row, and but for `context` it is plain data."""

    text: str
    kinds: dict[str, Kind | None]  # by covariate
    context: dict[str, Any] = field(default_factory=dict)  # the caller's names that it uses
    state: dict[str, dict[str, Any]] = field(default_factory=dict)  # by factor, that of its transforms
    levels: dict[str, list[Any] | None] = field(default_factory=dict)  # by factor; None for numbers
    absorbed: str | None = None
    names: list[str] = field(default_factory=list)  # of the columns
    spans: dict[str, range] = field(default_factory=dict)  # the columns of each term
    # If a row's terms depend on the other rows: a digest of the only covariates that it can predict for.
    only_for: str | None = None
    left_out: list[str] = field(default_factory=list)  # names of `context` that a saved formula lacks
    # By factor that runs code of the caller's: some values of each of its columns, and what it made of them.
    probes: dict[str, tuple[dict[str, pd.Index], Array]] = field(default_factory=dict)

    @classmethod
    def fit(
        cls, text: str, table: RawTable, rows: Array | slice, caller: Mapping[str, Any], copies: int, absorb: bool
    ) -> tuple["Formula", Columns]:
        """The model will have `copies` coefficients for each column. Random intercepts are left to the caller."""
        formula = cls(text, {})
        _check_tokens(split_random(text)[0], formula._parsed)
        factors = formula._factors = formula._factors_among(lambda name: has_covariate(table, name))
        formula.kinds = {name: None for factor in factors for name in factor.columns}
        formula._take_names(caller, table)
        frame, index = formula.covariates(table, rows), table.index[rows]
        for name in {factor.text if factor.code is None else factor.declared for factor in factors} & set(frame):
            if frame[name].dtype == object:
                check_spelling(frame[name].unique(), f"The covariate {name!r}")
        formula.kinds = {name: Kind.of(frame[name]) for name in formula.kinds}
        values, codes = formula._values(frame, index)
        formula.absorbed = formula._widest(values) if absorb else None
        columns = formula._columns(values, codes, index, copies)
        for factor in factors:
            if not factor.is_rowwise(frame, values[factor.text]):
                formula.only_for = _digest(frame)
            if not all(_is_fixed(formula.context.get(name)) for name in factor.values + factor.functions):
                probe = {name: _spread_of(frame[name]) for name in factor.columns}
                if is_plain(probe):
                    formula.probes[factor.text] = probe, factor.probed(probe)
        return formula, columns

    def without_code(self) -> "Formula":
        """For saving. The caller's functions and modules are left out, and their constants are kept."""
        plain = {name: v for name, v in self.context.items() if is_plain(v) and not isinstance(v, Module)}
        if self.only_for is not None:
            # A list of the caller's may then hold a value for each row.
            plain = {name: value for name, value in plain.items() if np.isscalar(value)}
        return replace(self, context=plain, left_out=[name for name in self.context if name not in plain])

    def with_code(self, keyword: str, text: str | None, caller: Mapping[str, Any]) -> "Formula":
        """After loading. Nothing is parsed or run unless the caller gives the same `text`, spaces aside."""
        if _unspaced("~ 1" if text is None else text) != _unspaced(self.text):
            raise ValueError(
                f"This regression was fitted with {keyword}={self.text!r}{'' if text is None else f', not {text!r}'}. "
                "A formula is code, so a file's is never run. If you trust this one, pass it to load()."
            )
        # Only these come from the caller, so that a function which happens to be named `scale` replaces none.
        if missing := [name for name in self.left_out if name not in caller]:
            raise ValueError(
                f"{self.text!r} uses {listed(missing)}. Import or define that before load(), as for the fit."
            )
        supplied = {name: kept(name, caller[name], None) for name in self.left_out}
        formula = replace(self, context=self.context | supplied, left_out=[])
        for factor in formula._factors if self.probes else ():
            if (probe := self.probes.get(factor.text)) and not alike(factor.probed(probe[0]), probe[1]):
                raise ValueError(
                    f"{factor.text} no longer gives the values that it gave in the fit. Before load(), define "
                    f"{listed(self.left_out)} as for the fit, or else fit again."
                )
        return formula

    @property
    def terms(self) -> dict[str, list[int]]:
        """The columns of each term but the intercept."""
        return {term: list(span) for term, span in self.spans.items() if term != "1"}

    @cached_property
    def places(self) -> Array:
        """For each of `names`, its place in a design, where the absorbed levels come last."""
        is_level = np.isin(range(len(self.names)), self._absorbed_span)
        return is_level.argsort(kind="stable").argsort()

    @cached_property
    def term_places(self) -> dict[str, list[int]]:
        """Those of each term but the intercept."""
        return {term: self.places[own].tolist() for term, own in self.terms.items()}

    def places_of(self, term: str) -> list[int]:
        """Of what the test of a term drops."""
        return self.places[self.columns_of(term)].tolist()

    def notes(self, of_factors: Array) -> list[str]:
        """For a summary. `of_factors` marks the places that stand for groups."""
        return [
            f"{label(term)} was taken as a number, with one slope. If it labels groups, write C({label(term)})."
            for term, own in self.term_places.items()
            if term in self.kinds and not of_factors[own].all()
        ]

    def columns(self, table: RawTable) -> Columns:
        """For new rows."""
        frame = self.covariates(table, slice(None))
        if not len(frame):
            levels, codes = len(self._absorbed_span), np.zeros(0, np.intp) if self.absorbed else None
            return Columns(np.zeros((len(self.names) - levels, 0)), codes, levels)
        if self.only_for is not None and self.only_for != _digest(frame):
            raise ValueError(
                f"In {self.text!r} a row's terms depend on the other rows, as in x - x.mean(), so new rows would get "
                "other values than the fit did. Use center(), scale() or a constant."
            )
        return self._columns(*self._values(frame, table.index), table.index, 1)

    def refuse_random(self, name: Any) -> None:
        """For a name that turned out to be no term or covariate."""
        if any(name in (factor, *columns) for factor, columns in split_random(self.text)[1].items()):
            raise ValueError(
                f"{shown(name)} is a random factor. tidy() has the interval of its standard deviation, and "
                "random_effects() those of its levels. To compare two levels, pass a row of each to contrast()."
            )

    def columns_of(self, term: str) -> list[int]:
        """Of a term and the interactions that contain it.

        A variable's name stands for all terms that use it. Failing both, a coefficient's name gives its one column.
        """
        terms = {"Intercept" if str(known) == "1" else str(known): known for known in self._parsed}
        if term in self.kinds:
            using = {factor.text for factor in self._factors if term in factor.columns}
            found = [own for own in terms.values() if any(factor.expr in using for factor in own.factors)]
        else:
            named = {_parts(name): known for name, known in terms.items()}.get(_parts(str(term)))
            found = [own for own in terms.values() if named is not None and set(named.factors) <= set(own.factors)]
        if found:
            return [column for own in found for column in self.spans[str(own)]]
        if term in self.names:
            return [self.names.index(term)]
        self.refuse_random(term)
        raise ValueError(
            f"{term!r} is no term of {self.text!r}. Name one of {listed(list(terms))}, "
            f"or one of the coefficients {listed(self.names)}."
        )

    def design(self, columns: Columns, weights: Array | None) -> Design:
        try:
            return Design.of(columns, weights)
        except Collinear as error:
            names = np.array(self.names, object)[self.places.argsort()]
            column, others, with_levels = error.args
            causes = [listed(names[others])] * bool(others) + [f"the levels of {self.absorbed}"] * with_levels
            cause = f"a combination of {' and '.join(causes)}" if causes else "0 in every row with counts"
            raise ValueError(
                f"The terms of {self.text!r} are collinear: {names[column]!r} is {cause}. Drop a term, or merge levels."
            ) from None

    @cached_property
    def _parsed(self) -> Any:
        return _parse(self.text)

    @cached_property
    def _factors(self) -> list[Factor]:
        return self._factors_among(self.kinds.__contains__)

    def _factors_among(self, is_column: Any) -> list[Factor]:
        methods = {factor.expr: factor.eval_method.value for term in self._parsed for factor in term.factors}
        return [
            Factor.of(text, method == "python", is_column, self.context, self.state.setdefault(text, {}))
            for text, method in methods.items()
            if method != "literal"
        ]

    @property
    def _absorbed_span(self) -> range:
        spans = (self.spans[str(term)] for term in self._parsed if term.factors[0].expr == self.absorbed)
        return next(spans, range(0))

    def _take_names(self, caller: Mapping[str, Any], table: RawTable) -> None:
        for factor in self._factors:
            for name in (*factor.values, *factor.functions):
                if name in caller and (name in factor.values or callable(caller[name])):
                    self.context[name] = kept(name, caller[name], len(table.index))
                elif factor.code is None or function(name, {}) is None:
                    cause = f"There is no {'function' if name in factor.functions else 'variable'} {name!r}."
                    cause = table.unknown(name) if name in factor.values else cause
                    hint = " Inside a call, put backticks round a name with a dot." * (f"{name}." in self.text)
                    hint += " For a factor, write C()." * (name == "factor")
                    raise ValueError(f"The formula {self.text!r} cannot be evaluated. {cause}{hint}")

    def covariates(self, table: RawTable, rows: Array | slice) -> pd.DataFrame:
        columns = {}
        for name, kind in self.kinds.items():
            as_labels = all(factor.declared == name for factor in self._factors if name in factor.columns)
            columns[name] = covariate(table, name, rows, as_labels, kind)
        return pd.DataFrame(columns, index=pd.RangeIndex(len(table.index[rows])), copy=False)

    def _values(self, frame: pd.DataFrame, index: pd.Index) -> tuple[dict[str, Any], dict[str, Array]]:
        """Of each factor, and the codes of those that have levels. The first call learns the levels."""
        values = {}
        codes: dict[str, Array] = {}
        for factor in self._factors:
            values[factor.text] = value = factor.evaluate(frame)
            found = factor.levels(value, self.levels.get(factor.text), index)
            if self.levels.setdefault(factor.text, found and found[1]) is None and found:
                raise ValueError(f"{factor.text} held numbers in the fit, but holds {shown(found[1][0])} here.")
            if found:
                codes[factor.text] = found[0]
        return values, codes

    def _widest(self, values: dict[str, Any]) -> str | None:
        """Of the factors with the default coding that are a term of their own, and part of no other."""
        shared = {factor.expr for term in self._parsed if len(term.factors) > 1 for factor in term.factors}
        sizes = {
            factor.text: len(self.levels[factor.text] or ())
            for factor in self._factors
            if factor.text not in shared and not (factor.own_coding and is_declared(values[factor.text]))
        }
        return max(sizes, key=sizes.__getitem__) if max(sizes.values(), default=0) > MOST_DENSE_LEVELS else None

    def _columns(self, values: dict[str, Any], codes: dict[str, Array], index: pd.Index, copies: int) -> Columns:
        """The first call also learns the columns' names."""
        given = dict(values)
        widths = {text: len(value) for text, value in values.items() if isinstance(value, dict)}
        for text, own in codes.items():
            levels = self.levels[text] or []
            # Two levels stand in for the absorbed ones, to learn whether the first is dropped for an intercept.
            given[text] = categorical(own % 2, [0, 1]) if text == self.absorbed else categorical(own, levels)
            widths[text] = len(given[text].cat.categories) - 1
            if is_declared(values[text]):
                given[text] = formulaic().FactorValues(given[text], metadata=values[text].__formulaic_metadata__)
        sizes = {str(term): math.prod(widths.get(factor.expr, 1) for factor in term.factors) for term in self._parsed}
        what = f"{self.text!r}, mostly by {max(sizes, key=sizes.__getitem__, default='')},"
        require_room(what, sum(sizes.values()), len(index), copies)
        matrix, spec = self._encode(given, index)
        require_room(what, len(matrix), len(index), copies)

        if not self.names:
            self._learn_names(spec)
        if self.absorbed is None:
            return Columns(matrix)
        span = self._absorbed_span
        count = len(self.levels[self.absorbed] or ())
        dropped = count - len(span)
        dense = np.delete(matrix, span[: 2 - dropped], axis=0)
        return Columns(dense, (codes[self.absorbed] - dropped) % count, len(span))

    def _learn_names(self, spec: Any) -> None:
        for term, own in zip(self._parsed, spec.term_indices.values(), strict=True):
            names = [spec.column_names[k] for k in own]
            if (text := term.factors[0].expr) == self.absorbed:
                dropped = 2 - len(own)
                levels = self.levels[text] or []
                names = [f"{text}[{'T.' * dropped}{level}]" for level in levels[dropped:]]
            self.spans[str(term)] = range(len(self.names), len(self.names) + len(names))
            self.names += names

    def _encode(self, values: dict[str, Any], index: pd.Index) -> tuple[Array, Any]:
        """The (columns, rows) matrix. Each factor is looked up by its text, which formulaic then uses in the names."""
        types, errors = formulaic("parser.types"), formulaic("errors")
        terms = [
            types.Term(types.Factor(f.expr, eval_method="lookup") if f.expr in values else f for f in term.factors)
            for term in self._parsed
        ]
        spec = formulaic().ModelSpec(formula=terms, output="numpy", na_action="ignore")
        try:
            with np.errstate(all="ignore"):
                matrix = spec.get_model_matrix(pd.DataFrame(index=pd.RangeIndex(len(index))), context=values)
            numbers = np.asarray(matrix, float).reshape(len(index), len(matrix.model_spec.column_names))
        except (errors.FormulaicError, TypeError, ValueError) as error:
            raise ValueError(f"The formula {self.text!r} cannot be evaluated. {error}") from error
        if not np.isfinite(numbers).all():
            row, column = np.argwhere(~np.isfinite(numbers))[0]
            raise ValueError(
                f"The term {matrix.model_spec.column_names[column]!r} is {numbers[row, column]} in row "
                f"{shown(index[row])}. Change the formula, or drop the row."
            )
        return numbers.T.copy(), matrix.model_spec


def scope_of(caller: FrameType) -> Mapping[str, Any]:
    """The names that a formula written in that frame can use."""
    return ChainMap(dict(caller.f_locals), caller.f_globals)


def is_intercept(text: str) -> bool:
    return _unspaced(text) == "~1"


def _unspaced(text: str) -> str:
    return str(text).replace(" ", "")


def _parse(text: Any) -> Any:
    try:
        parsed = formulaic().Formula(split_random(text)[0])
    except (formulaic("errors").FormulaicError, SyntaxError) as error:
        reason = "Name each covariate." if "`.` operator" in str(error) else re.sub(r"\x1b\[[0-9;]*m", "", str(error))
        raise ValueError(f"The formula {text!r} cannot be read. {reason}") from None
    if not isinstance(parsed, formulaic().SimpleFormula):
        example = "'~ dose + (1 | litter)'" if "|" in text else "'~ dose'"
        raise ValueError(f"Give only the right-hand side, such as {example}, and name the counts apart; got {text!r}.")
    return parsed


def _check_tokens(text: str, parsed: Any) -> None:
    tokens = list(formulaic("parser.algos.tokenize").tokenize(text))
    # formulaic compares terms by their text.
    if any(token.token == "1" and token.kind.value == "name" for token in tokens):
        raise ValueError(f"In {text!r}, `1` would be taken for the intercept. For the column, write Q('1').")
    # A formula's power crosses terms, so that of one term is the term itself.
    for operator, power in pairwise(tokens):
        if operator.token in ("**", "^") and power.token.isdigit() and int(power.token) > 1:
            before, after = text[: operator.source_start], text[power.source_end + 1 :]
            if set(_parse(before + after)) == set(parsed):
                raise ValueError(
                    f"In a formula, {operator.token} crosses terms, and after {before.strip()!r} it would change "
                    f"nothing. Write a power inside I(), as in I(x**{power.token})."
                )


def _is_fixed(value: Any) -> bool:
    """Whether one of the caller's values must be the same after loading: it is saved, or it is a known library."""
    return value.name in ("numpy", "pandas") if isinstance(value, Module) else is_plain(value)


def _spread_of(column: pd.Series) -> pd.Index:
    """Distinct values from the least to the greatest. Each column is sorted apart, so they are no rows of the data."""
    distinct = pd.factorize(column, sort=True)[1]
    return distinct[np.linspace(0, len(distinct) - 1, _PROBE_ROWS).round().astype(int)]


def _parts(term: str) -> frozenset[str]:
    return frozenset(re.sub(r"[ `]", "", term).split(":"))


def _digest(frame: pd.DataFrame) -> str:
    hashes = pd.util.hash_pandas_object(frame, index=True)
    return hashlib.sha256(hashes.to_numpy().tobytes()).hexdigest()
