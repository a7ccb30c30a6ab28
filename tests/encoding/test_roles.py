"""Which columns are categories, codes and keys, and how many levels there may be."""

import pickle

import numpy as np
import pandas as pd
import pytest

from filler_dist import Imputer, InputError
from filler_dist.encoding.categorical import CategoricalEncoding, Categories
from filler_dist.encoding.roles import MAX_CATEGORIES, Profile

CODES = np.random.default_rng(0).integers(10_000, 10_500, 3000)
DAYS = pd.Timestamp("2020") + pd.to_timedelta(CODES - 10_000, "D")


def text(form, numbers=CODES):
    return [form.format(number) for number in numbers]


@pytest.mark.parametrize(
    ("name", "cells", "role"),
    [
        ("postcode", text("AB{}"), "category"),
        ("product_name", text("Red widget {}"), "category"),
        ("postcode", pd.Categorical(text("0{}")), "category"),
        ("ticket", text("T{}", range(3000)), "free text"),
        ("ticket", pd.Categorical(text("T{}", range(3000))), "free text"),
        ("comment", text("It came on day {} and was not what I had asked for"), "free text"),
        ("email", text("{}@example.org"), "id"),
        ("customerName", text("Smith {}"), "id"),
        ("user_id", text("u{}"), "id"),
        ("sold", DAYS.strftime("%a, %d %b %Y"), "date"),
        *((name, CODES, "code") for name in ("zip", "ShipZipCode", "SKU", "product_code")),
        *((name, CODES, "number") for name in ("lines_of_code", "unzipped", "decode", "price")),
        ("zip", CODES + 0.5, "number"),
        ("store_id", CODES, "id"),
    ],
)
def test_a_column_of_many_values_gets_its_role(name, cells, role):
    column = pd.Series(cells)
    assert Profile.of(column).role(name, is_first=False) == role
    assert Profile.of(column[:7]).merge(Profile.of(column[7:])).role(name, False) == role


def test_a_first_column_of_codes_is_an_id_unless_it_repeats():
    assert Profile.of(pd.Series(CODES * 1000)).role("sku", is_first=True) == "code"
    assert Profile.of(pd.Series(np.unique(CODES))).role("sku", is_first=True) == "id"


def test_the_limit_is_kept_to_the_level():
    numbers = np.arange(MAX_CATEGORIES + 1)
    for cells in (numbers, text("L{}", numbers)):
        table = pd.DataFrame({"level": cells, "x": 1.0})
        Imputer("mean", categorical="level", progress=False).fit(table[1:])
        with pytest.raises(InputError, match="100,000 levels"):
            Imputer("mean", categorical="level", progress=False).fit(table)


def test_many_long_texts_are_not_collected():
    short, long = (pd.Series(text(form, range(200))) for form in ("{}", "{}" + "x" * 300))
    assert len(Profile.of(long).levels) == 200
    assert Profile.of(short).merge(Profile.of(long)).levels is None


def test_codes_get_the_most_frequent_unless_they_do_not_repeat():
    table = pd.DataFrame({"zip": CODES, "sku": np.arange(3000) * 2}, dtype=float)
    table.loc[:40, "zip"], table.loc[0] = 10_007, np.nan
    filled = Imputer("mean", progress=False).fit_transform(table)
    assert filled.loc[0].tolist() == [10_007, table.sku.mean()]


def test_cells_are_decoded_by_their_spelling():
    encoding = CategoricalEncoding(Categories((False, " a", "b", "none")), markers=("none", "?"))
    cells = np.array(["a", "b ", "FALSE", "none", "?", "", None, "c"], object)
    values, gaps = pickle.loads(pickle.dumps(encoding)).decode(cells, np.dtype("f4"))
    np.testing.assert_array_equal(values, [1, 2, 0, *[np.nan] * 5])
    np.testing.assert_array_equal(gaps, [0, 0, 0, 1, 1, 1, 1, 0])
