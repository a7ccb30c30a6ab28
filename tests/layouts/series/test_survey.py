"""When rows are taken for series, along what, and in which groups."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from filler_dist import Imputer, InputError
from filler_dist.display.progress import Reporter
from filler_dist.jobs.in_memory import open_object
from filler_dist.settings import Settings
from tests.support.helpers import curve, hide
from tests.support.series import COLUMNS, panel, punched, series, shuffled, wander


def found(data, **options):
    work = open_object(data, Settings.of(options), Reporter(False))
    return work.groups[0].layout.finding


def customers(rows=500, days=2000, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(hide(curve(rows, 5, seed)), columns=list("vwxyz"))
    signed_up = pd.Timestamp(2020, 1, 1) + pd.to_timedelta(rng.integers(days, size=rows), "D")
    return frame.assign(
        signup=signed_up, customer_id=range(rows), plan=rng.choice(list("ABC"), rows)
    )


def test_a_series_is_found_with_its_step():
    finding = found(shuffled(punched(series(freq="15min")).sample(frac=0.7, random_state=0)))
    assert [finding[key] for key in ("time", "step", "group", "reason")] == ["when", 900, [], ""]


def test_months_are_even_steps():
    frame = series(900, start="1950-01-01", freq="MS")
    finding = found(frame)
    steps = (frame["when"] - pd.Timestamp(0)).dt.total_seconds() - finding["origin"]
    assert (np.diff(np.rint(steps / finding["step"])) == 1).all()


@pytest.mark.parametrize("days", [20, 400, 20_000])
@pytest.mark.parametrize("seed", range(4))
def test_customers_are_no_series(days, seed):
    assert found(customers(days=days, seed=seed))["reason"]


def test_customers_are_filled_as_without_a_time():
    frame = customers(200)
    by_default, by_rows = (Imputer(steps=5, time=x).fit_transform(frame) for x in (None, "none"))
    pd.testing.assert_frame_equal(by_default, by_rows, check_exact=True)


@pytest.mark.parametrize("values", [[1, None, 3], [1, 2, None, 4, 5, 9]])
def test_a_few_even_rows_are_interpolated(values):
    given = pd.Series(values, pd.date_range("2024-01-01", periods=len(values)))
    pd.testing.assert_series_equal(Imputer(steps=2).fit_transform(given), given.interpolate())


def test_twin_columns_that_fail_together_need_their_neighbours():
    frame = series()
    frame[COLUMNS] = frame[["a"]].to_numpy() + np.random.default_rng(0).normal(0, 0.05, (600, 3))
    frame.loc[::7, COLUMNS] = np.nan
    assert not found(frame)["reason"]


def test_row_order_is_never_used_unasked():
    frame = punched(series())[COLUMNS]
    assert found(frame) is None
    assert found(frame, time="rows")["time"] == "the rows' order"


def test_time_overrides_the_verdict():
    assert not found(customers(days=20_000), time="signup")["reason"]


@pytest.mark.parametrize("option", ["ignore", "label"])
def test_a_column_that_is_not_to_be_used_is_neither_time_nor_group(option):
    assert found(punched(series()), **{option: "when"}) is None
    assert found(punched(panel()), **{option: "site"})["reason"]


@pytest.mark.parametrize("labels", [lambda n: n, lambda n: n.str[1:].astype(int) * 3])
def test_the_group_under_which_times_repeat_is_found(labels):
    frame = shuffled(punched(panel()))
    rng = np.random.default_rng(0)
    noise = {
        "count": rng.integers(10**6, size=len(frame)),
        "wind": rng.choice(list("NESW"), len(frame)),
    }
    finding = found(
        frame.assign(**noise, shop=labels(frame.pop("site"))).drop(columns="site", errors="ignore")
    )
    assert (finding["group"], finding["cohorts"]) == (["shop"], 1)


def test_two_columns_may_make_the_group():
    frame = punched(panel())
    number = frame.pop("site").str[1:].astype(int)
    assert sorted(found(frame.assign(store=number // 3, dept=number % 3))["group"]) == [
        "dept",
        "store",
    ]


def test_an_id_is_a_group_though_its_times_never_meet():
    finding = found(punched(panel(apart=True)).rename(columns={"site": "patient_id"}))
    assert (finding["group"], finding["cohorts"]) == (["patient_id"], 0)


def test_a_category_that_changes_along_one_series_is_no_group():
    frame = punched(series())
    assert (
        found(frame.assign(wind=np.random.default_rng(0).choice(list("NESW"), len(frame))))["group"]
        == []
    )


def test_the_levels_of_an_index_are_time_and_group():
    finding = found(punched(panel()).set_index(["site", "when"]))
    assert (finding["time"], finding["group"]) == ("when", ["site"])


def test_a_wide_array_is_a_network_and_a_narrow_one_is_not():
    def array(width):
        return xr.DataArray(hide(wander(200, width)), dims=("time", "station"))

    assert (found(array(20))["stations"], found(array(600))["stations"]) == ([], ["station"])


def dated(frame, form):
    return frame.assign(when=frame["when"].dt.strftime(form))


@pytest.mark.parametrize("form", ["%d/%m/%Y %H:%M", "%m/%d/%Y %H:%M"])
def test_one_late_date_settles_whether_the_day_is_first(form, tune):
    tune(block_rows=50)
    frame = punched(series(24 * 12 + 1))
    filled = Imputer("linear").fit_transform(dated(frame, form))
    pd.testing.assert_frame_equal(filled[COLUMNS], Imputer("linear").fit_transform(frame)[COLUMNS])


def test_ambiguous_dates_are_named_and_can_be_settled():
    frame = dated(punched(series(24 * 12)), "%d/%m/%Y %H:%M")
    with pytest.raises(InputError, match=r"could have its day or its month first.*when=dmy"):
        found(frame)
    assert found(frame, time="when=dmy")["clock"]["order"] == "dmy"


def test_ambiguous_dates_do_not_stop_a_table_that_is_no_series():
    frame = customers(days=12)
    assert found(frame.assign(signup=frame["signup"].dt.strftime("%d/%m/%Y")))["reason"]
