"""Numbers that are read and written many at a time, against one at a time."""

import random

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from filler_dist.io.tables.text.edits import _significant
from filler_dist.io.tables.text.numerals import (
    ALWAYS,
    MAYBE_NUMERAL,
    SOMETIMES,
    Style,
    habit_of,
    is_numeral,
    shapes_of,
)

STYLES = [
    Style(),
    Style(decimals=3),
    Style(",", decimals=2, group="."),
    Style(prefix="$", decimals=2, group=","),
    Style(",", suffix="\u00a0€", group="\u202f"),
    Style(suffix="%", exponents=SOMETIMES),
    Style(decimals=1, exponents=ALWAYS),
]


def numbers():
    rng = np.random.default_rng(0)
    values = rng.normal(size=1000) * 10.0 ** rng.integers(-30, 30, 1000)
    moderate = rng.normal(size=500) * 10.0 ** rng.integers(-5, 10, 500)
    return np.concatenate([values, moderate, moderate.round(), moderate.round(2), [0, 1e-4, 1e3]])


@pytest.mark.parametrize("style", STYLES)
def test_many_are_formatted_as_each_is_and_read_back_exactly(style):
    values = numbers()
    texts = style.format_all(np.append(values, np.nan))
    assert texts.to_pylist() == [*map(style.format, values.tolist()), ""]
    np.testing.assert_array_equal(style.parse(texts[:-1], np.dtype(float)), values)


def test_a_deviation_keeps_four_digits():
    values = np.abs(numbers()[:1500])
    assert _significant(values).tolist() == [float(f"{x:.4g}") for x in values]


def test_a_shape_is_judged_as_its_cell_is():
    rng = random.Random(0)
    parts = [*"0001237.,,-+e($%) '", "000", "inf", "\u2212", "\u00a0", "€"]
    cells = ["".join(rng.choices(parts, k=rng.randrange(7))).strip() for _ in range(20_000)]
    shapes = shapes_of(pa.array(cells))
    likely = pc.match_substring_regex(shapes, MAYBE_NUMERAL).to_pylist()
    assert sum(map(is_numeral, cells)) > 2000
    for cell, shape, is_likely in zip(cells, shapes.to_pylist(), likely, strict=True):
        assert is_numeral(cell) == (is_likely and is_numeral(shape))
        assert habit_of(cell, ",", "", "") == habit_of(shape, ",", "", "")
