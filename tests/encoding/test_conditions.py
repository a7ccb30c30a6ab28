"""Conditions, against NumPy on the decoded values."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from filler_dist import InputError
from filler_dist.encoding.conditions import Condition
from filler_dist.io.containers.labelled import as_source

q, mask = np.arange(12) % 6, np.array([0, 1, np.nan] * 4)
bits, hundredths = np.arange(12, dtype="i2") * 3 - 5, np.arange(45, 57, dtype="i2")
site = np.array(["a", "b:c", ""] * 4)
LEVELS = {"flag_values": np.arange(6), "flag_meanings": "none bad worst low fair best"}
DATA = xr.Dataset(
    {
        "q": ("n", q.astype("i1"), LEVELS),
        "mask": ("n", mask),
        "marked": ("n", q.astype("u1"), {"_FillValue": 0}),
        "bits": ("n", bits, {"flag_masks": [1, 2, 4], "flag_meanings": "land ice lake"}),
        "packed": ("n", hundredths, {"scale_factor": np.float32(0.01)}),
        "single": ("n", np.float32(q / 10)),
        "site": ("n", site),
        "sea ice": ("n", q > 3),
        "when": ("n", q, {"units": "days since 2020-01-01"}),
    }
)
SOURCE = as_source(DATA, ())
EITHER, BOTH = (q < 4) | (mask == 0), (q < 4) & (mask == 0)


def holds(text):
    return Condition.of(text, SOURCE, "--missing-where").spread(SOURCE.arrays, {"n": 12})


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (
            ["q < 4", " q<4 ", "4 > q", "q ≤ 3", "q =< 3.0", "NOT q >= 4", "~(q>3)", "q < fair"],
            q < 4,
        ),
        (
            ["mask == 0", "mask=0", "mask == False", "mask in [0]", "mask == 0.", "0==mask"],
            mask == 0,
        ),
        (["mask != 1", "mask <> 1", "not mask", "!mask", "mask not in (1,)"], mask != 1),
        (["mask", "mask > 0", "(mask)"], mask == 1),
        (["mask is missing", "mask == NaN", "not mask is not null"], np.isnan(mask)),
        (["q < 4 or mask == 0", "q<4 | mask==0", "(q < 4) || (mask == 0)"], EITHER),
        (["q < 4 AND mask == 0", "q<4 & mask==0", "(q<4) & (mask==0)", "q<4 && mask=0"], BOTH),
        (["q == 5 or q < 4 and mask == 0"], BOTH | (q == 5)),
        (["1 < q <= 3", "q in {2, 3}", "q in (worst, 'low')"], (q == 2) | (q == 3)),
        (["bits & 2", "bits & 0b10 != 0", "(bits & 2) == 2", "ice", "bits == ice"], bits & 2 != 0),
        (["bits & (1 << 1)", "bits & 1<<1", "(bits >> 1) & 1 == 1", "bits>>1 & 1"], bits & 2 != 0),
        (["bits & 0x5", "land or lake", "bits & (1 | 4)", "bits in (land, lake)"], bits & 5 != 0),
        (["bits & 32768", "bits < 0", "bits <= \u22121"], bits < 0),
        (["abs(bits) > 3"], abs(bits) > 3),
        (["packed >= 0.5", "packed > 4.9e-1"], hundredths >= 50),
        (["single <= 0.3"], q <= 3),
        (["marked < 4"], (q > 0) & (q < 4)),
        (["marked == 0", "marked is missing"], q == 0),
        (["q > bits"], q > bits),
        (["site == 'b:c'", 'site in ("b:c", "x")', "site > 'a'"], site == "b:c"),
        (["site is missing"], site == ""),
        (["sea ice", "`sea ice` == true"], q > 3),
    ],
)
def test_spellings_of_one_condition(texts, expected):
    assert expected.any()
    assert not expected.all()
    for text in texts:
        assert holds(text).tolist() == expected.tolist(), text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("quality < 4", "names 'quality', but there is no such variable. Choose from: q, mask"),
        ("q <", "ends where it needs a name or a value"),
        ("q < 4 mask", "has 'mask' where it needs `and` or `or`"),
        ("q < 4,5", "has ','"),
        ("q * 2 > 4", "calculates nothing"),
        ("(q < 4", r"needs `\)`"),
        ("print(q)", r"has '\('"),
        ("q.real > 0", "no such variable"),
        ("'q' < 4", "a test of no variable"),
        ("q == good", "Its flags: none, bad"),
        ("site == 1", "compares text with a number"),
        ("when > 2020", "For times, use"),
        ("bits & 0.5", "a whole number"),
        ("(" * 100 + "q" + ")" * 100, "levels of brackets"),
    ],
)
def test_a_refusal_names_the_cause(text, message):
    with pytest.raises(InputError, match=message):
        holds(text)


SIGNS = st.sampled_from(["<", "<=", ">", ">=", "==", "!="])
TESTS = st.builds("{} {} {}".format, st.sampled_from(["q", "mask"]), SIGNS, st.integers(-1, 6))
JOINED = ["{} and {}", "{} or {}", "not {} or {}", "({}) and not ({})"]


@given(st.recursive(TESTS, lambda x: st.builds(str.format, st.sampled_from(JOINED), x, x)))
def test_it_means_what_it_does_in_python(text):
    expected = [bool(eval(text, {"q": a, "mask": b})) for a, b in zip(q, mask, strict=True)]
    assert holds(text).tolist() == expected


WORDS = "q mask site ice bits abs nan ( ) , 1 -2.5 1e999 'a' true < == & | ~ in not is >> << ` $"


@given(st.lists(st.sampled_from(WORDS.split()), min_size=1, max_size=7).map(" ".join))
def test_any_text_is_understood_or_refused(text):
    try:
        found = holds(text)
    except InputError:
        return
    assert (found.dtype, found.shape) == (bool, (12,))
