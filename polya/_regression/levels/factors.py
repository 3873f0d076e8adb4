"""A table's labels as the levels of random factors."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from polya._data.groups import Groups, labels_of
from polya._data.spelling import check_spelling
from polya._data.tables import RawTable
from polya._numerics.types import Array
from polya._regression.fitting.likelihood import RegressionModel
from polya._regression.formula.covariates import has_covariate
from polya._regression.levels.equations import Levels
from polya._report import listed, shown

# Of the factors beside the largest: their levels, and those times the largest's.
MOST_OTHER_LEVELS = 3000
_MOST_PAIRS = 10**8


class RandomFactor(NamedTuple):
    name: str
    columns: list[str]
    keys: pd.Index  # of its levels
    place: int  # among the factors of `Levels`

    def positions(self, table: RawTable) -> Array:
        """Of each row's level in `keys`, and −1 for a new one."""
        remedy = f" For a level that the fit never saw, give any new label, as with assign({self.name}='new')."
        codes, keys = _labels(table, self.name, self.columns, slice(None), remedy)
        found = self.keys.get_indexer(keys)
        for place, column in enumerate(self.columns if (found < 0).any() else ()):
            known = self.keys.get_level_values(place).unique().astype(object)
            new = keys.get_level_values(place).unique().astype(object).difference(known, sort=False)
            by_text = {_as_text(label): label for label in known}
            for label in new:
                same = by_text.get(_as_text(label), label)
                if isinstance(same, str) != isinstance(label, str):
                    raise ValueError(
                        f"{column} has the level {shown(label)} here, and had {shown(same)} in the fit. Give the "
                        "column the type that it had, or the level would be taken for a new one."
                    )
            if len(new) and not isinstance(keys.get_level_values(place), pd.CategoricalIndex):
                check_spelling([*known, *new], f"With those of the fit, {column}")
        return found[codes]


def read_factors(
    named: dict[str, list[str]], table: RawTable, rows: Array | slice
) -> tuple[list[RandomFactor], Levels]:
    groups = {name: _labels(table, name, columns, rows, "") for name, columns in named.items()}
    order = sorted(groups, key=lambda name: -len(groups[name].keys))
    sizes = [len(groups[name].keys) for name in order]
    if sizes[-1] == 1:
        raise ValueError(f"{order[-1]} has one level, so nothing shows how its levels vary. Drop its random intercept.")
    others = sum(sizes[1:])
    if others > MOST_OTHER_LEVELS or others * sizes[0] > _MOST_PAIRS:
        raise ValueError(
            f"The model is too large: beside the {sizes[0]:,} levels of {order[0]}, the random factors have "
            f"{others:,}. The limit is {MOST_OTHER_LEVELS:,}, and {_MOST_PAIRS:,} for the product of the two. Merge "
            "levels, or drop a factor."
        )
    codes = np.array([groups[name].codes for name in order])
    for one, other in zip(*np.triu_indices(len(order), 1), strict=True):
        if sizes[one] == sizes[other] == len(np.unique(codes[one] * sizes[one] + codes[other])):
            raise ValueError(
                f"{order[one]} and {order[other]} group the rows alike, so their standard deviations cannot be told "
                "apart. Keep one of them."
            )
    levels = Levels(codes + np.cumsum([0, *sizes[:-1]])[:, None], np.repeat(range(len(order)), sizes))
    return [RandomFactor(name, named[name], groups[name].keys, order.index(name)) for name in named], levels


def require_estimable(factors: list[RandomFactor], levels: Levels, model: RegressionModel, categories: int) -> None:
    first = min(factors, key=lambda factor: factor.place).name
    if categories > 2:
        raise ValueError(
            f"Random intercepts are for two categories, and there are {categories:,}. Pass cluster={first!r} in their "
            "place, or model one category against the rest, with successes= and trials=."
        )
    copies, draws = levels.sums(np.array([model.frequency, model.frequency * model.totals]))[:, levels.factor == 0]
    if draws.max() <= 1 or (copies.max() <= 1 and len(model.concentration)):
        remedy = "Drop it" if draws.max() <= 1 else "Drop it, since rho measures the same thing, or pass rho=0"
        raise ValueError(f"Each level of {first} has one row, so its random intercept cannot be fitted. {remedy}.")
    has_both = levels.sums(model.counts).min(axis=0) > 0
    x, fractions = model.mean.dense, model.frequency / model.frequency.sum()
    # The columns are orthonormal, so a level that they span has all of its indicator's length in them.
    spanned = (levels.sums(x * fractions) ** 2 / levels.sums(fractions[None])).sum(axis=0) > 1 - 1e-6
    for factor in factors:
        own = levels.factor == factor.place
        if not has_both[own].any():
            raise ValueError(
                f"Every level of {factor.name} has no events, or nothing but events, so their standard deviation has "
                f"no finite estimate. Drop the random intercept, and pass cluster={factor.name!r}."
            )
        if spanned[own].all():
            raise ValueError(
                f"The formula's terms already give each level of {factor.name} a value of its own, which leaves "
                "nothing to its random intercept. Drop one or the other."
            )


def codes_of(factors: list[RandomFactor], factor: Array, table: RawTable) -> Array:
    """`Levels.codes` of any rows."""
    codes = np.empty((len(factors), len(table.index)), np.intp)
    for own in factors:
        positions = own.positions(table)
        codes[own.place] = np.where(positions < 0, len(factor), positions + factor.searchsorted(own.place))
    return codes


def find_factor(factors: list[RandomFactor], name: str) -> RandomFactor:
    """By its name, or by its columns, as in "region:store"."""
    known = {frozenset(own.columns): own for own in factors} | {frozenset([own.name]): own for own in factors}
    if (found := known.get(frozenset(str(name).replace("/", ":").split(":")))) is None:
        remedy = f"Name one of {listed([own.name for own in factors])}" if factors else "The formula has none"
        raise ValueError(f"{shown(name)} is no random factor. {remedy}.")
    return found


def _labels(table: RawTable, name: str, columns: list[str], rows: Array | slice, remedy: str) -> Groups:
    for column in columns:
        if not has_covariate(table, column):
            raise ValueError(f"A random factor is missing. {table.unknown(column)}{remedy}")
    return labels_of(table, columns, name, rows)


def _as_text(label: object) -> str:
    """As a file may give a label back: 1, 1.0 and "001" are alike, as are a date and its text."""
    return re.sub(r"^0+|\.0+$| 00:00:00$", "", str(label).strip())
