from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from polya._tallies.block import Block
from polya._tallies.tallies import add, tally
from tests.tables import count_tables


def tally_of(rows, **options):
    return tally(Block(rows.shape[1], rows.T, rows.sum(axis=1)), **options)


def as_dict(tallies):
    return dict(zip(zip(tallies.cell, tallies.value, strict=True), tallies.weight, strict=True))


@given(count_tables(), st.sampled_from([1, 2**36]), st.sampled_from([1, 3, 2**14]), st.booleans())
def test_tallies_count_each_value_in_each_cell(rows, scale, n_groups, weighted):
    rows, rng = rows * scale, np.random.default_rng(0)
    group = rng.integers(0, n_groups, len(rows))
    weights = rng.integers(0, 4, len(rows)).astype(float) if weighted else np.ones(len(rows))
    wanted = Counter()
    for row, key, weight in zip(rows, group, weights, strict=True):
        for k, value in enumerate([*row, row.sum()]):
            wanted[key * (len(row) + 1) + k, value] += weight * (value > 0)
    got = tally_of(rows, weights=weights if weighted else None, group=group, n_groups=n_groups)
    assert list(as_dict(got).items()) == sorted((+wanted).items())


@given(count_tables())
def test_tallies_add(rows):
    whole, parts = tally_of(rows, squares=True), add(tally_of(row[None], squares=True) for row in rows)
    assert as_dict(parts) == as_dict(whole)
    assert parts.excess == whole.excess == np.maximum((rows > 0).sum(axis=1) - 1, 0).sum()
    np.testing.assert_allclose(parts.squares, whole.squares)
