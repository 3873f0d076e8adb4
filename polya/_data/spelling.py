"""Refuse labels that would make wrong groups: one label typed in two ways, or several values in one cell."""

import unicodedata
from collections.abc import Iterable
from typing import Any

import pandas as pd

from polya._data import arrow
from polya._errors import CountsError
from polya._report import shown

# Shorter labels often differ in case on purpose, as the genotypes Aa and aa do.
_SHORTEST_WORD = 3


def check_spelling(labels: Iterable[Any], where: str) -> None:
    """`labels` are distinct."""
    seen: dict[str, str] = {}
    for label in labels:
        if isinstance(label, str):
            plain = " ".join(unicodedata.normalize("NFKC", label).split())
            if (first := seen.setdefault(plain.casefold() if len(plain) >= _SHORTEST_WORD else plain, label)) != label:
                raise CountsError(
                    f"{where} has the labels {shown(first)} and {shown(label)}, which differ only in spaces, case or "
                    "how a letter is encoded. If they are one, make them so, as with .str.strip().str.lower(). If they "
                    "are two, convert the column with astype('category')."
                )


def check_single(column: pd.Series | pd.Index, where: str) -> None:
    is_mixed = pd.api.types.infer_dtype(column).startswith("mixed")
    if arrow.is_nested(column.dtype) or (is_mixed and not all(map(pd.api.types.is_hashable, column))):
        raise CountsError(
            f"{where} holds lists or records, but each row needs one value. Pick a part of each, or join them as text."
        )
