"""datetime64 and timedelta64."""

import datetime as dt
import pickle
import re
from fractions import Fraction

import ndbridge as nb
import numpy as np
import operator_probe
import pytest
import record_probe as probe
from hypothesis import given, settings
from hypothesis import strategies as st
from support import address, assert_same, byte_swapped, misaligned

NAT = -(2**63)
SECONDS = {"W": 604800, "D": 86400, "h": 3600, "m": 60, "s": 1} | {
    unit: Fraction(1, 1000**i)
    for i, unit in enumerate(["ms", "us", "ns", "ps", "fs", "as"], 1)
}


def raises(error, text):
    return pytest.raises(error, match=re.escape(text))


def counts(values, dtype):
    return nb.to_numpy(values, dtype=dtype).view("i8").tolist()


@pytest.mark.parametrize("kind", ["M8", "m8"])
@pytest.mark.parametrize("unit", [*SECONDS, "Y", "M", "25s"])
def test_every_unit_is_shared(kind, unit):
    times = np.int64([[1, NAT], [-5, 7]]).view(f"{kind}[{unit}]")
    tensor = nb.as_tensor(times.T)
    assert tensor.dtype.name == str(times.dtype)
    assert address(tensor.numpy()) == address(times)
    assert_same(np.asarray(tensor), times.T)
    assert_same(pickle.loads(pickle.dumps(tensor)).numpy(), times.T)
    for form in (misaligned, byte_swapped):
        assert_same(nb.to_numpy(form(times).T, order="C"), times.T)
    assert tensor.view("int64").numpy().tolist() == [[1, -5], [NAT, 7]]


STEPS = st.tuples(
    st.sampled_from([1, 1, 1, 7, 12, 2**31 - 1]), st.sampled_from(list(SECONDS))
)


@settings(max_examples=500)
@given(STEPS, STEPS, st.sampled_from("Mm"), st.data())
def test_a_change_of_unit_is_exact_or_an_error(old, new, kind, data):
    ratio = Fraction(old[0] * SECONDS[old[1]]) / (new[0] * SECONDS[new[1]])
    most = (2**63 - 1) // max(ratio.numerator, ratio.denominator)
    steps = data.draw(
        st.sampled_from([most, -most, most + 1, -most - 1]) | st.integers(-most, most)
    )
    time = steps * ratio.denominator + data.draw(st.sampled_from([0, 0, 0, 1, -2]))
    time = max(NAT + 1, min(time, 2**63 - 1))
    # Long enough for the vector loop.
    times = np.int64([0, NAT, *[time] * 35]).view(f"{kind}8[{old[0]}{old[1]}]")
    times = data.draw(st.sampled_from([np.asarray, misaligned, byte_swapped]))(times)
    dtype, exact = f"{kind}8[{new[0]}{new[1]}]", time * ratio
    if exact.denominator == 1 and abs(exact) < 2**63:
        assert counts(times, dtype) == [0, NAT, *[exact] * 35]
    else:
        error = ValueError if exact.denominator != 1 else OverflowError
        with raises(error, "the time at index (2,)"):
            nb.as_tensor(times, dtype=dtype)


def test_months_and_years_follow_the_calendar():
    months = np.append(np.arange(-40000, 40000, 7), NAT).view("M8[M]")
    for unit in ("D", "h", "ms"):
        assert_same(
            nb.to_numpy(months, dtype=f"M8[{unit}]"), months.astype(f"M8[{unit}]")
        )
        assert_same(nb.to_numpy(months.astype(f"M8[{unit}]"), dtype="M8[M]"), months)
    assert counts(np.array(["2024-01-01"], "M8[s]"), "M8[Y]") == [54]
    assert counts(np.array([2], "m8[Y]"), "m8[3M]") == [8]
    for time, unit in [
        ("2024-02-02", "M"),
        ("2024-02-01", "Y"),
        ("2024-02-01T01", "M"),
        ("2024-03", "W"),
    ]:
        with raises(ValueError, "not exact"):
            nb.as_tensor(np.datetime64(time), dtype=f"M8[{unit}]")
    for years in (400, 2**62, -(2**58)):
        with raises(OverflowError, "outside the range of datetime64[ns]"):
            nb.as_tensor(np.array([years], "M8[Y]"), dtype="M8[ns]")
    with raises(ValueError, "not exact"):
        nb.as_tensor(np.array([2**63 - 2, NAT + 2], "M8[D]"), dtype="M8[Y]")
    with raises(TypeError, "no fixed length"):
        nb.as_tensor(np.array([1], "m8[M]"), dtype="m8[D]")


@pytest.mark.filterwarnings("ignore:.*generic.*:DeprecationWarning")
def test_times_without_a_unit():
    times = np.array([1], "M8[h]")
    assert nb.as_tensor(times, dtype="datetime64", copy=False).dtype == "datetime64[h]"
    assert counts(np.int64([NAT, 0]).view("m8"), "m8[s]") == [NAT, 0]
    with raises(ValueError, "not exact"):
        nb.as_tensor(np.int64([5]).view("m8"), dtype="m8[s]")


def test_a_failed_copy_writes_nothing():
    out = np.zeros(3000, "M8[s]")
    times = np.full(3000, 2000, "M8[ms]")
    times[-1] += np.timedelta64(1, "ms")
    with raises(ValueError, "index (2999,)"):
        nb.copy_into(out, times)
    assert not out.view("i8").any()


def test_chrono_types():
    waits = np.array([1, "NaT"], "m8[h]")
    assert_same(probe.nanoseconds(waits), waits.astype("m8[ns]"))
    assert_same(probe.quarters(waits), waits.astype("m8[15m]"))
    days = np.array(["2024-02-29", "NaT"], "M8[D]")
    assert_same(probe.dates(days), days.astype("M8[ms]"))
    seconds = waits.astype("m8[s]")
    assert address(probe.write_seconds(seconds)) == address(seconds)
    with raises(nb.CopyRequiredError, "timedelta64[s] is required"):
        probe.write_seconds(waits)
    assert probe.later(days[:1], waits[0]) == np.datetime64("2024-02-29T01")
    with raises(TypeError, "one is a date"):
        probe.dates(waits)
    with raises(TypeError, "a number has no unit"):
        probe.nanoseconds(np.arange(3))
    with raises(TypeError, "would drop the unit"):
        probe.integers(waits)


def test_a_kernel_may_begin_with_one_of_pythons_times():
    day, hour = dt.date(2024, 2, 29), dt.timedelta(hours=1)
    assert probe.later(day, hour) == np.datetime64("2024-02-29T01")
    assert isinstance(probe.later(day, nb.as_tensor([hour])), nb.Tensor)


@pytest.mark.parametrize("time", [np.timedelta64(5, "ns"), np.datetime64(5, "ns")])
def test_a_time_is_no_number(time):
    for convert in (int, float):
        with raises(TypeError, "would drop the unit"):
            convert(nb.as_tensor(time))
    with raises(TypeError, "'scale' must be a float"):
        operator_probe.affine(time, np.ones(1))


def test_the_time_that_does_not_fit_is_named_by_its_index_in_the_list():
    day = dt.date(2024, 2, 29)
    midnight, noon = (dt.datetime.combine(day, dt.time(hour)) for hour in (0, 12))
    with raises(ValueError, "at index (1, 2),"):
        nb.as_tensor([[day, day, day], [None, midnight, noon]], dtype="M8[D]")
