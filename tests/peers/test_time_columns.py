"""Times from pandas, polars, Arrow and lists; and frames as records."""

import datetime as dt

import ndbridge as nb
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from frameworks import pa
from support import address
from test_arrow import OnlyArrow, in_pandas

DTYPES = [f"{kind}8[{unit}]" for kind in "Mm" for unit in ("s", "ms", "us", "ns")]
ARROW_HOLDERS = [lambda c: c, OnlyArrow, in_pandas, lambda c: pa.chunked_array([c])]


def assert_times(source, expected, kind=None, **options):
    result, expected = nb.to_numpy(source, **options), np.array(expected, kind)
    assert result.dtype == expected.dtype
    assert result.astype("i8").tolist() == expected.astype("i8").tolist()
    return result


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_column_of_times_is_shared(dtype):
    times = np.int64([5, -7, 2**53 + 1]).view(dtype)
    columns = [hold(pa.array(times)[1:]) for hold in ARROW_HOLDERS]
    columns += [make(times, copy=False)[1:] for make in (pd.Series, pd.Index, pd.array)]
    for column in columns:
        shared = assert_times(column, times[1:], copy=False)
        assert address(shared) == address(times[1:])
        with pytest.raises(TypeError):
            nb.as_tensor(column, dtype="int64")
    if not dtype.endswith("[s]"):  # polars has no seconds.
        assert_times(pl.Series(times)[1:], times[1:], copy=False)


@pytest.mark.parametrize("hold", [*ARROW_HOLDERS, pl.Series])
@pytest.mark.parametrize("dtype", ["M8[us]", "m8[ns]", "M8[D]"])
def test_a_null_becomes_nat(hold, dtype):
    times = np.array([1, -3, "NaT", 4], dtype)
    column = pa.array(times)
    assert_times(hold(column[1:]), times[1:])
    with pytest.raises(nb.CopyRequiredError):
        nb.as_tensor(hold(column), copy=False)
    assert_times(hold(pa.ListArray.from_arrays([0, 2, 4], column)), times.reshape(2, 2))
    assert_times(hold(column[:0]), times[:0])


def test_times_in_other_forms():
    times = np.array([1, "NaT", 1, 4], "M8[ms]")
    column = pa.array(times)
    for source in (
        pa.chunked_array([column[:1], column[1:]]),
        column.dictionary_encode(),
        column.dictionary_encode(null_encoding="encode"),
        pa.RunEndEncodedArray.from_arrays([1, 2, 3, 4], column),
        pd.Series(times),
        pd.Series(times, dtype="category"),
        pd.arrays.SparseArray(times),
        xr.DataArray(times),
    ):
        assert_times(source, times)
    assert_times(pa.array([86_400_000], pa.date64()), ["1970-01-02"], "M8[ms]")
    with pytest.raises(TypeError, match="null in row 1"):
        nb.as_tensor(pa.array([[1], None], pa.list_(pa.duration("s"))))


@pytest.mark.parametrize("first", [0, None])
def test_a_time_with_the_bits_of_nat_is_refused(first):
    with pytest.raises(OverflowError, match="row 1 .* NaT"):
        nb.as_tensor(pa.array([first, -(2**63)], pa.duration("ns")))


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_frame_of_times(make):
    coarse, fine = np.array([1, "NaT"], "M8[ms]"), np.array([2, 3], "M8[ns]")
    assert_times(make({"a": coarse, "b": coarse}), np.c_[coarse, coarse])
    assert_times(make({"a": coarse, "b": fine}), np.c_[coarse, fine])
    assert_times(make({"a": fine}), fine[:, None], copy=False)
    with pytest.raises((OverflowError, ValueError), match=r"datetime64\[ns\]"):
        nb.as_tensor(make({"a": np.array(["3000"] * 2, "M8[ms]"), "b": fine}))
    for other, what in (([1, 2], "numbers"), (fine - fine, "durations")):
        with pytest.raises(TypeError, match=f"{what} in column 'b' and dates in"):
            nb.as_tensor(make({"a": fine, "b": other}))


ZONED = pd.Series(pd.to_datetime(["2020-01-01 12:00"]).tz_localize("Asia/Tokyo"))


@pytest.mark.parametrize(
    ("column", "advice", "follow"),
    [
        (ZONED, ".dt.tz_convert(None)", lambda c: c.dt.tz_convert(None)),
        (pd.Index(ZONED), " .tz_convert(None)", lambda c: c.tz_convert(None)),
        (ZONED.array, " .tz_convert(None)", lambda c: c.tz_convert(None)),
        (ZONED.astype("category"), ".dt.tz_convert", lambda c: c.dt.tz_convert(None)),
        (in_pandas(pa.array(ZONED)), ".dt.tz_convert", lambda c: c.dt.tz_convert(None)),
        (
            xr.DataArray([1], {"t": pd.Index(ZONED)})["t"],
            ".to_index().tz_convert(None)",
            lambda c: c.to_index().tz_convert(None),
        ),
        (pa.array(ZONED), ".cast(pyarrow", lambda c: c.cast(pa.timestamp("us"))),
        (
            pl.Series(pa.array(ZONED)),
            ".dt.convert_time_zone('UTC').dt.replace_time_zone(None)",
            lambda c: c.dt.convert_time_zone("UTC").dt.replace_time_zone(None),
        ),
        (
            [ZONED[0].to_pydatetime()],
            ".astimezone(datetime.UTC).replace(tzinfo=None)",
            lambda c: [c[0].astimezone(dt.UTC).replace(tzinfo=None)],
        ),
    ],
)
def test_a_zone_is_refused_with_advice_that_works(column, advice, follow):
    with pytest.raises(TypeError, match="time zone, Asia/Tokyo") as error:
        nb.as_tensor(column)
    assert advice in str(error.value)
    assert nb.to_numpy(follow(column))[0] == np.datetime64("2020-01-01T03:00")


def test_a_zone_is_found_wherever_it_hides():
    column = pa.array(ZONED)
    for source in (
        pd.DataFrame({"a": ZONED}),
        pl.DataFrame({"a": column, "b": [1]}),
        pa.table({"a": column.dictionary_encode()}),
        pa.ListArray.from_arrays([0, 1], column),
        OnlyArrow(pa.chunked_array([column])),
        ZONED.astype(object),
        ZONED.to_numpy(),
        ZONED[0],
        xr.DataArray(ZONED.array),
    ):
        with pytest.raises(TypeError, match="time zone"):
            nb.as_tensor(source)


PERIODS, INTERVALS = pd.period_range("2020", periods=1), pd.interval_range(0, 1)


@pytest.mark.parametrize(
    ("source", "name"),
    [
        (pa.array([dt.time(1)]), "times of day"),
        (pl.DataFrame({"a": [dt.time(1)], "b": [1]}), "times of day"),
        ([dt.time(1)], "datetime.time"),
        (PERIODS, "periods"),
        (pd.Categorical(PERIODS), "periods"),
        (pa.array(PERIODS), "periods"),
        (pa.table({"a": PERIODS, "b": [1]}), "periods"),
        (INTERVALS, "intervals"),
        (pa.array(INTERVALS), "intervals"),
        (pa.array([(1, 2, 3)], pa.month_day_nano_interval()), "intervals"),
    ],
)
def test_other_times_are_refused_by_name(source, name):
    with pytest.raises(TypeError, match=name):
        nb.as_tensor(source)


DAY = dt.date(2020, 2, 29)


@pytest.mark.parametrize(
    ("values", "expected", "dtype"),
    [
        ([dt.date.min, dt.date.max], ["0001-01-01", "9999-12-31"], "M8[D]"),
        (dt.datetime.max, "9999-12-31T23:59:59.999999", "M8[us]"),
        ((DAY, dt.datetime(1, 1, 1, 1)), ["2020-02-29", "0001-01-01T01"], "M8[us]"),
        ([[None, DAY], [pd.NaT, DAY]], [["NaT", "2020-02-29"]] * 2, "M8[D]"),
        ([pd.NaT, dt.timedelta(-1, 1, 1)], ["NaT", -86_398_999_999], "m8[us]"),
        ([pd.Timestamp(1), DAY], [1, "2020-02-29"], "M8[ns]"),
        ([pd.Timedelta(1), dt.timedelta(0, 1)], [1, 10**9], "m8[ns]"),
        ([np.datetime64("2020"), np.datetime64(1, "h")], ["2020", 1], "M8[h]"),
        ([np.array([1], ">m8[s]"), [np.timedelta64(1, "m")]], [[1], [60]], "m8[s]"),
        (pd.Series([np.nan, DAY, pd.NA]), ["NaT", "2020-02-29", "NaT"], "M8[D]"),
        (pd.Categorical([None, DAY]), ["NaT", "2020-02-29"], "M8[D]"),
        (pd.Series([pd.NaT], dtype=object), ["NaT"], "M8[ns]"),
        (np.array([DAY, None]), ["2020-02-29", "NaT"], "M8[D]"),
    ],
)
def test_times_that_are_objects_are_exact(values, expected, dtype):
    assert_times(values, expected, dtype)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([dt.timedelta.max], "does not fit"),
        ([dt.date(3000, 1, 1), pd.Timestamp(1)], r"only datetime64\[ns\] in common"),
        ([np.datetime64("2020-03"), np.datetime64(1, "W")], "in common"),
        ([DAY, dt.timedelta(1)], r"index \(1,\).* in common"),
        ([np.timedelta64(1, "s"), 1], r"index \(1,\).* in common"),
        ([1, np.timedelta64(1, "s")], r"index \(1,\).* in common"),
        (["2020", DAY], r"index \(1,\).* in common"),
        ([None, 1], r"index \(0,\).* NoneType"),
        ([1.0, None], r"index \(1,\).* NoneType"),
        ([None], r"index \(0,\).* NoneType"),
    ],
)
def test_times_that_have_no_exact_dtype_are_refused(values, message):
    with pytest.raises((TypeError, ValueError, OverflowError), match=message):
        nb.as_tensor(values)


def test_a_unit_that_is_asked_for_serves_where_the_finest_does_not():
    far, fine = np.array(["3000"], "M8[ms]"), np.array([10**9], "M8[ns]")
    for values in ([[far[0], fine[0]]], pa.table({"a": far, "b": fine})):
        assert_times(values, np.array([["3000", 1]], "M8[s]"), dtype="M8[s]")
        with pytest.raises(ValueError, match=r"datetime64\[m\]"):
            nb.as_tensor(values, dtype="M8[m]")
    assert_times([None], np.array(["NaT"], "m8[h]"), dtype="m8[h]")
    for dtype in ("m8[s]", "int64", "float64"):
        with pytest.raises(TypeError, match="cannot cast"):
            nb.as_tensor([DAY], dtype=dtype)


@pytest.mark.parametrize("dtype", [*DTYPES, "M8[D]"])
def test_arrow_gets_its_own_types(dtype):
    times = np.array([-1, "NaT", 2], dtype)
    assert nb.to_framework(times, "pyarrow").equals(pa.array(times))


@pytest.mark.parametrize(
    "times",
    [
        np.array([2], "M8[10s]"),
        np.array([2], "m8[D]"),
        np.array([2**40], "M8[D]"),
        np.array([[2]], "M8[s]"),
    ],
)
def test_arrow_gets_no_time_that_it_would_change(times):
    with pytest.raises((TypeError, OverflowError), match="Arrow"):
        nb.to_framework(times, "pyarrow")


ROWS = [
    {"name": "a", "id": 1, "at": [1.5, 2.5], "day": DAY, "on": True, "n": None},
    {"name": "b", "id": 2, "at": [3.5, 4.5], "day": None, "on": False, "n": None},
]
RECORD = np.dtype([("on", "?"), ("at", "f4", 2), ("day", "M8[s]"), ("id", "i2")])


@pytest.mark.parametrize(
    "make", [pd.DataFrame, pl.DataFrame, pl.Series, pa.array, pa.Table.from_pylist]
)
def test_columns_become_the_fields_of_records(make):
    expected = np.array([tuple(row[n] for n in RECORD.names) for row in ROWS], RECORD)
    frame = make(ROWS)
    assert nb.to_numpy(frame, dtype=RECORD).tobytes() == expected.tobytes()
    assert nb.to_numpy(frame[1:], dtype=RECORD).tobytes() == expected[1:].tobytes()
    assert nb.as_tensor(frame[:0], dtype=RECORD).shape == (0,)
    with pytest.raises(nb.CopyRequiredError):
        nb.as_tensor(frame, dtype=RECORD, copy=False)
    for field in (("x", "i4"), ("at", "f4", 3), ("name", "i4"), ("n", "f8")):
        with pytest.raises((TypeError, ValueError), match=f"'{field[0]}'"):
            nb.as_tensor(frame, dtype=np.dtype([field]))


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_fields_lose_nothing_of_their_columns(make):
    frame = make({"name": ["José", "李"], "a": [1, 2], "b": [3, 4]})
    assert nb.to_numpy(frame, dtype=[("name", "U4")]).tolist() == [("José",), ("李",)]
    union = np.dtype({"names": ["a", "b"], "formats": ["i8", "i8"], "offsets": [0, 0]})
    with pytest.raises(TypeError, match="overlap"):
        nb.as_tensor(frame, dtype=union)


def test_a_null_struct_is_no_record():
    with pytest.raises(TypeError, match="null in row 1"):
        nb.as_tensor(pa.array([{"day": DAY}, None]), dtype=np.dtype([("day", "M8[D]")]))


@pytest.mark.parametrize("make", [pa.array, pl.Series, pa.Table.from_pylist])
def test_nested_structs_and_strings_become_fields(make):
    rows = [{"name": "ab" * i, "at": {"x": i, "y": -i, "z": None}} for i in range(3)]
    dtype = np.dtype([("at", [("y", "i1"), ("x", "f8")]), ("name", "S4")], align=True)
    records = nb.to_numpy(make(rows)[1:], dtype=dtype)
    assert records.tolist() == [((-1, 1.0), b"ab"), ((-2, 2.0), b"abab")]
    with pytest.raises(TypeError, match="null in row 3 of column 'at'"):
        nb.as_tensor(make([*rows, {"name": "", "at": None}]), dtype=dtype)


@pytest.mark.parametrize("first", [DAY, 2**53 + 1])
def test_polars_makes_no_floats_of_the_fields_of_nested_structs(first):
    row = {"a": first, "b": 0.5}
    for source in (pl.DataFrame({"s": [row]}), pl.Series([[row]])):
        with pytest.raises(TypeError, match="no tensor dtype matches"):
            nb.as_tensor(source)
