"""Structured arrays, and strings of a fixed length."""

import collections
import ctypes
import itertools
import pickle
import re
from multiprocessing.reduction import ForkingPickler

import kernel_probe
import ml_dtypes as md
import ndb_linked
import ndbridge as nb
import numpy as np
import operator_probe
import pytest
import record_probe as probe
from hypothesis import given, settings
from hypothesis import strategies as st
from support import address, misaligned

PARTICLE = np.dtype([("at", "f8", 3), ("mass", "f4"), ("id", "i4")])
SAMPLE_FIELDS = [
    ("valid", "?"),
    ("pair", PARTICLE, 2),
    ("name", "S5"),
    ("weights", md.bfloat16, (2, 2)),
    ("when", "M8[ms]"),
    ("phase", "u1"),
]
SAMPLE = np.dtype(
    {
        "names": [field[0] for field in SAMPLE_FIELDS],
        "formats": [f[1] if len(f) == 2 else f[1:] for f in SAMPLE_FIELDS],
        "offsets": [0, 8, 72, 78, 88, 96],
        "itemsize": 104,
    }
)
PADDED = np.dtype([("tag", "i1"), ("x", "f8")], align=True)


def leaves(array):
    if array.dtype.names is None:
        yield array
        return
    for name in sorted(array.dtype.names):
        yield from leaves(array[name])


def filled(dtype, shape, seed=0):
    """Small values that every field can hold, with junk in the padding."""
    array = np.empty(shape, dtype)
    array.reshape(-1).view("u1")[...] = 0xAB
    rng = np.random.default_rng(seed)
    for leaf in leaves(array):
        leaf[...] = rng.integers(0, 100, leaf.shape).astype(
            leaf.dtype.newbyteorder("=")
        )
    return array


def assert_fields_equal(actual, expected):
    for a, b in zip(leaves(actual), leaves(expected), strict=True):
        assert a.shape == b.shape
        assert np.array_equal(a, b.astype(a.dtype))


def padding_of(array):
    marks = np.zeros(array.shape, array.dtype)
    for leaf in leaves(marks):
        leaf[...] = np.frombuffer(b"\1" * leaf.itemsize, leaf.dtype)[0]
    return array[..., None].view("u1")[marks[..., None].view("u1") == 0]


def raises(error, text):
    return pytest.raises(error, match=re.escape(text))


# Each may become those after it.
FAMILIES = [["u1", "i2", "i8", "f4", "f8", "c16"], ["S2", "U2", "S7", "U3"]]
FAMILIES += [["M8[D]", "M8[s]"], ["m8[s]", "m8[ns]"], ["?", "?"]]


@st.composite
def record_pairs(draw, depth=2):
    """A record, and one with other types, order and layout that it may become."""
    source, target = [], []
    for i in range(draw(st.integers(1, 4))):
        name = draw(st.sampled_from(["f", "é ", '"', "a.b"])) + str(i)
        shape = tuple(draw(st.lists(st.integers(1, 3), max_size=2)))
        if depth and draw(st.integers(0, 3)) == 0:
            a, b = draw(record_pairs(depth - 1))
        else:
            family = draw(st.sampled_from(FAMILIES))
            a, b = sorted(
                draw(st.tuples(*[st.sampled_from(family)] * 2)), key=family.index
            )
        source.append((name, a, shape))
        if i == 0 or draw(st.integers(0, 5)):
            target.append((name, b, shape))
    target = draw(st.permutations(target))
    return tuple(np.dtype(f, align=draw(st.booleans())) for f in (source, target))


def only(array, dtype):
    """The leaves of `array` that `dtype` has."""
    if dtype.base.names is None:
        yield array
        return
    for name in sorted(dtype.base.names):
        yield from only(array[name], dtype.base[name])


@settings(max_examples=150)
@given(record_pairs(), st.lists(st.integers(0, 5), max_size=3), st.data())
def test_records_are_shared_and_converted_by_name(pair, shape, data):
    source, target = pair
    swapped = data.draw(st.booleans())
    array = filled(source.newbyteorder() if swapped else source, shape)
    if data.draw(st.booleans()):
        array = array.T[(*[slice(None, None, -2)] * len(shape), ...)]
    tensor = nb.as_tensor(array)
    assert tensor.dtype == source == nb.dtype(tensor.dtype.name).numpy
    assert_fields_equal(tensor.numpy(), array)
    if not swapped and array.size:
        assert tensor.data_ptr == address(array) == address(tensor.numpy())
    converted = nb.to_numpy(array, dtype=target, copy=True)
    into = filled(
        target.newbyteorder() if data.draw(st.booleans()) else target, array.shape, 1
    )
    nb.copy_into(into, array)
    assert converted.dtype == target
    for result in (converted, into):
        for got, given_ in zip(leaves(result), only(array, target), strict=True):
            assert np.array_equal(got, given_.astype(got.dtype))
    assert not padding_of(converted).any()
    assert (padding_of(into) == 0xAB).all()


def test_large_copies_use_threads_and_batches():
    array = filled(SAMPLE_FIELDS, (301, 203))
    assert_fields_equal(nb.to_numpy(array.T, dtype=SAMPLE, order="C"), array.T)
    alike = filled([(name, "i8") for name in "abcd"], 1000)
    for target in ("abcd", "abdc", "bc"):
        narrow = nb.to_numpy(alike, dtype=[(name, "u1") for name in target])
        assert_fields_equal(narrow, alike[list(target)])
    alike["c"][9] = -1
    with raises(OverflowError, "in field 'c' at index (9,)"):
        nb.as_tensor(alike, dtype=narrow.dtype)
    wide = filled([("v", "i2", 5000), ("w", "u1")], 3)
    assert_fields_equal(nb.to_numpy(wide, dtype=[("w", "f4"), ("v", "f8", 5000)]), wide)


INTEGERS = [f"{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)]


@pytest.mark.parametrize(
    ("old", "new", "items"),
    [
        *itertools.product(INTEGERS, [*INTEGERS, "f4", "f8"], [1]),
        *itertools.product(["f4", "f8", "i8"], ["f4", "f8"], range(1, 6)),
    ],
)
def test_a_field_is_cast_as_an_array_is(old, new, items):
    x = np.zeros(7, [("tag", "u1"), ("x", old, (items,))])
    x["tag"] = np.arange(7)
    x["x"] = np.arange(7 * items).reshape(7, items) * 3.3 % 127
    dtype = np.dtype([("x", new, (items,)), ("tag", "u1")])
    limits = np.iinfo(old) if old in INTEGERS else np.finfo(old)
    # The loops take four records at a time, and then the rest.
    for row, value in itertools.product([2, 5], [limits.min, limits.max]):
        given = x.copy()
        given["x"][row, -1] = value
        if new in INTEGERS and not np.iinfo(new).min <= value <= np.iinfo(new).max:
            with pytest.raises(OverflowError, match="field 'x"):
                nb.to_numpy(given, dtype=dtype)
            continue
        result = nb.to_numpy(given, dtype=dtype)
        with np.errstate(over="ignore"):
            np.testing.assert_array_equal(result["x"], given["x"].astype(new))
        np.testing.assert_array_equal(result["tag"], given["tag"])


def test_a_struct_has_numpys_layout():
    sample = probe.new_sample()
    assert sample.dtype == probe.sample_dtype() == SAMPLE
    assert sample["pair"][0, 1].tolist()[1:] == (4, 5)
    assert sample["weights"][0, 1, 0] == 2.5
    assert sample["when"][0] == np.datetime64("1970-01-01T00:00:01.500")
    assert (sample["valid"][0], sample["name"][0], sample["phase"][0]) == (
        True,
        b"abc",
        1,
    )
    assert address(probe.write_sample(sample)) == address(sample)
    packed = filled([("tag", "i1"), ("x", "f8")], 3)
    assert address(probe.packed(packed)) == address(packed)
    assert_fields_equal(probe.padded(packed), packed)


@pytest.mark.parametrize(
    "form", [np.asarray, lambda a: a.view(np.recarray), nb.as_tensor, memoryview]
)
def test_a_parameter_shares_records_that_agree(form):
    array = filled(PARTICLE, 4)
    for _ in range(2):  # The second import knows the descriptor.
        assert address(probe.write(form(array))) == address(array)
        assert_fields_equal(probe.read(form(array)), array)
    assert probe.masses(array).tolist() == array["mass"].tolist()
    assert probe.through_vector(array[::-1])["id"].tolist() == [*array["id"][::-1], 5]
    assert probe.read([]).shape == (0,)
    assert_fields_equal(probe.read(array[1]), array[1:2].reshape(()))
    assert_fields_equal(probe.read(list(array)), array)


def test_ctypes_structures_are_records():
    class Particle(ctypes.Structure):
        _fields_ = [
            ("at", ctypes.c_double * 3),
            ("mass", ctypes.c_float),
            ("id", ctypes.c_int32),
        ]

    particles = (Particle * 2)()
    probe.write(particles)["id"][1] = 7
    assert particles[1].id == 7


def test_the_order_in_which_fields_are_listed_does_not_matter():
    array = filled(PARTICLE, 3)
    assert address(probe.write(array[["id", "at", "mass"]])) == address(array)


@pytest.mark.parametrize(("offset", "stride"), [(4, 32), (16, 32), (0, 36), (0, 64)])
def test_a_struct_that_asks_for_more_alignment_gets_it(offset, stride):
    memory = nb.empty(256, "uint8")
    array = np.ndarray(3, [("x", "f4", 8)], memory, offset, (stride,))
    array["x"] = np.arange(24).reshape(3, 8)
    taken = probe.lanes(array)
    assert_fields_equal(taken, array)
    assert address(taken) % 32 == taken.strides[0] % 32 == 0
    assert (address(taken) == address(array)) == (stride == 64)
    assert not probe.misalignment(array).any()


def test_misaligned_records_are_copied():
    array = misaligned(filled(PARTICLE, 3))
    for _ in range(2):
        assert address(probe.read(array)) % 8 == 0
        with raises(nb.CopyRequiredError, "alignment of 8"):
            probe.write(array)


AT, MASS, ID = ("at", "f8", 3), ("mass", "f4"), ("id", "i4")


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        ([AT, ("mass", "i4"), ID], "field 'mass' is int32, not float32"),
        ([AT, ID, MASS], "field 'mass' is at offset 28, not 24"),
        ([AT, MASS, ID, ("spin", "f8")], "field 'spin' is extra"),
    ],
)
def test_a_writable_parameter_names_the_field_that_differs(fields, text):
    array = filled(fields, 2)
    with raises(nb.CopyRequiredError, text):
        probe.write(array)
    assert probe.read(array)["mass"].tolist() == array["mass"].tolist()


@pytest.mark.parametrize(
    ("dtype", "text"),
    [
        ([AT, ID], "field 'mass': it is missing"),
        ([("at", "f8", 2), MASS, ID], "field 'at': got the shape (2,) where (3,)"),
        ([AT, MASS, ("id", "f8")], "field 'id': cannot cast float64 to int32"),
        ([AT, MASS, ("id", "M8[s]")], "field 'id': cannot cast datetime64[s]"),
        (
            [AT, MASS, ID, ("note", [("text", "O")])],
            "'note': field 'text': it holds Python",
        ),
        ("f8", "only a structured array"),
    ],
)
def test_what_cannot_be_converted_is_named(dtype, text):
    with raises(TypeError, text):
        probe.read(np.zeros(2, dtype))


def test_a_value_that_does_not_fit_is_named_and_nothing_is_written():
    wide = [("n", "u1"), ("p", [("v", "i8", 3)], 2)]
    array = filled(wide, (3, 4))
    array["p"]["v"][2, 1, 1, 2] = 300
    out = np.zeros((3, 4), [("n", "u1"), ("p", [("v", "u1", 3)], 2)])
    with raises(OverflowError, "value 300 in field 'p[1].v[2]' at index (2, 1)"):
        nb.copy_into(out, array)
    assert not out.view("u1").any()


def test_a_field_is_a_view():
    array = filled(SAMPLE, (2, 3))
    tensor = nb.as_tensor(array)
    for name in SAMPLE.names:
        field = tensor[name].numpy()
        assert field.__array_interface__ == array[name].__array_interface__
    tensor[::-1, 1]["pair"]["at"].numpy()[0, 1, 2] = -1
    assert array["pair"]["at"][1, 1, 1, 2] == -1
    with raises(ValueError, "has no field 'spin'"):
        tensor["spin"]
    raw = tensor.view("uint8")
    assert raw.shape == (2, 3 * 104)
    assert_fields_equal(raw.view(SAMPLE).numpy(), array)
    packed = filled([("tag", "i1"), ("x", "f8")], 3)
    assert nb.to_numpy(nb.as_tensor(packed)["x"]).tolist() == packed["x"].tolist()


def test_hidden_fields_are_neither_written_nor_sent():
    array = np.zeros(70, [("tag", "i1"), ("secret", "S7"), ("x", "f8")])
    array["secret"] = b"hunter2"
    visible = array[["tag", "x"]]
    nb.copy_into(visible, filled(PADDED, 70))
    probe.tag(np.arange(35, dtype="i1"), visible[::2])
    assert visible["x"][::2].tolist() == [i / 2 for i in range(35)]
    assert (array["secret"] == b"hunter2").all()
    assert b"hunter2" not in pickle.dumps(nb.as_tensor(visible))


def test_padding_that_we_allocate_is_zero():
    for _ in range(4):
        nb.empty(160, "uint8")[...] = 0xFF
        assert not padding_of(nb.empty(10, PADDED)).any()
        np.full(160, 0xFF, "u1")
        assert not padding_of(probe.tag(np.arange(10, dtype="i1"))).any()


def test_renamed_fields_are_seen():
    array = filled([("inner", [("a", "f4"), ("b", "f4")]), ("n", "i4")], 2)
    before = nb.as_tensor(array)
    array.dtype["inner"].names = ("b", "a")
    assert nb.as_tensor(array)["inner"]["a"].data_ptr == address(array) + 4
    array.dtype.names = ("outer", "n")
    assert nb.as_tensor(array).numpy().dtype.names == ("outer", "n")
    # Nor does renaming a result's fields reach another result.
    for tensor in (before, before["inner"]):
        names = tensor.numpy().dtype.names
        tensor.numpy().dtype.names = tensor.dtype.numpy.names = ("x", "y")
        assert tensor.numpy().dtype.names == names
    before.numpy().dtype["inner"].names = ("x", "y")
    assert before.numpy().dtype["inner"].names == ("a", "b")


def test_fields_in_both_byte_orders():
    array = filled([("at", ">f8", 3), ("mass", "<f4"), ("id", ">i4")], 5)
    assert_fields_equal(probe.read(array), array)
    with raises(nb.CopyRequiredError, "byte order"):
        probe.write(array)
    with pytest.raises(nb.CopyRequiredError):
        nb.copy_into(array, filled(PARTICLE, 5))


def test_a_destination_in_both_byte_orders_is_named():
    mixed = np.zeros(1, ">i4,<i4")
    with raises(nb.CopyRequiredError, "fields in both byte orders"):
        nb.copy_into(mixed, np.ones(1, "i4,i4"))


def test_fields_that_overlap_are_shared_but_not_converted_to():
    union = np.dtype({"names": ["i", "f"], "formats": ["i4", "f4"], "offsets": [0, 0]})
    array = np.float32([1.5, 2]).view(union)
    assert nb.to_numpy(array, copy=True)["f"].tolist() == [1.5, 2]
    assert nb.to_numpy(array, dtype=[("f", "f8")])["f"].tolist() == [1.5, 2]
    with raises(TypeError, "overlap"):
        nb.as_tensor(np.zeros(2, [("i", "i4"), ("f", "f4")]), dtype=union)


def test_a_boolean_field_holds_only_zeros_and_ones():
    array = filled(SAMPLE, 3)
    array["valid"].view("u1")[:] = [255, 0, 2]
    for _ in range(2):
        assert probe.sample(array)["valid"].view("u1").tolist() == [1, 0, 1]
    assert array["valid"].view("u1")[0] == 255


def test_fixed_strings():
    for given_ in (
        ["é", "abcd"],
        np.array(["é", "abcd"]),
        np.array(["é".encode(), b"abcd"], "S9"),
    ):
        assert probe.names(given_).tolist() == ["é".encode(), b"abcd"]
    exact = np.array([b"ab", b"a\0b"], "S4")
    assert address(probe.names(exact)) == address(exact)
    strings = nb.as_tensor(nb.as_tensor(exact, dtype="char[4]"), dtype="string")
    assert strings.numpy().tolist() == [b"ab", b"a\0b"]
    with raises(
        ValueError,
        "at index (1,) of string of shape (2,) does not fit in char[4]: it is too long",
    ):
        probe.names(["a", "abcde"])
    with raises(ValueError, "ends in a NUL"):
        probe.names([b"a\0"])
    with raises(ValueError, "in field 's' at index (0,)"):
        nb.as_tensor(np.array([("é",)], [("s", "U1")]), dtype=[("s", "S4")])
    raw = np.frombuffer(b"abcdef", "V3")
    assert nb.as_tensor(raw).dtype == "byte[3]"
    with raises(TypeError, "only be viewed"):
        nb.as_tensor(raw, dtype="char[3]")


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=4))
def test_text_is_decoded_into_wide_characters(text):
    assert nb.to_numpy([text], dtype="char32[4]").tolist() == [text]
    swapped = np.zeros(1, [("s", ">U4")])
    nb.copy_into(swapped, np.array([(text,)], [("s", "U4")]))
    assert swapped.tolist() == [(text,)]
    with raises(ValueError, "is too long"):
        nb.as_tensor([text + "ééééé"], dtype="char32[4]")


@pytest.mark.parametrize(
    "wrong", ["80", "c3", "c341", "c0af", "e080af", "eda080", "f4908080", "f888808080"]
)
def test_bytes_that_are_no_text_become_no_wide_characters(wrong):
    with raises(ValueError, "is not UTF-8"):
        nb.as_tensor([b"a" + bytes.fromhex(wrong)], dtype="char32[8]")


def test_a_list_of_records_has_one_dtype():
    whole = np.array([(2**53 + 1,)], [("n", "i8")])
    stacked = nb.to_numpy([whole[0], whole[0], whole.astype([("n", ">i8")])[0]])
    assert stacked["n"].tolist() == [2**53 + 1] * 3
    for other in (np.ones(1, [("n", "f8")]), np.ones(1, [("m", "i8")]), np.ones(1)):
        for items in ([whole, other], [other, whole], [whole[0], whole[0], other[0]]):
            with raises(TypeError, f"index ({len(items) - 1},): records stack only"):
                nb.as_tensor(items)


def test_a_list_of_tuples_gives_the_records_that_are_required():
    particles, sample = filled(PARTICLE, 3), probe.new_sample()
    assert_fields_equal(probe.read(particles.tolist()), particles)
    assert_fields_equal(probe.sample(sample.tolist()), sample)
    assert not padding_of(probe.padded([(1, 2.5), (3, 4)])).any()
    assert probe.total([(np.arange(1500),)]).tolist() == [1499]
    nested = np.dtype([("id", "u1"), ("inner", [("name", "U3"), ("x", "f2")])])
    rows = [(1, ("é", 0.5)), (255, ("abc", 2))]
    assert nb.to_numpy(rows, dtype=nested).tolist() == rows
    named = collections.namedtuple("Named", "x note tag")(2.5, None, 1)
    assert probe.padded([named, (3, 4)]).tolist() == [(1, 2.5), (3, 4)]
    with pytest.raises(nb.CopyRequiredError):
        probe.write(particles.tolist())


@pytest.mark.parametrize(
    ("second", "error", "text"),
    [
        ((300, 1), OverflowError, "field 'tag'"),
        ((0.5, 1), TypeError, "field 'tag'"),
        ((1, "a"), TypeError, "field 'x'"),
        ((1,), ValueError, "(1,): the tuple has 1 items, but the record has 2"),
        ([1, 2], TypeError, "must be a tuple, not a list"),
        (collections.namedtuple("T", "tag y")(1, 2), TypeError, "lacks it"),
    ],
)
def test_a_tuple_that_is_no_such_record_is_refused(second, error, text):
    with raises(error, text):
        probe.padded([(1, 2), second])


def test_lists_of_tuples_may_nest():
    grid = filled(PADDED, (2, 3, 2))
    assert_fields_equal(nb.to_numpy(grid.tolist(), dtype=PADDED), grid)
    dtype = np.dtype([("a", "i4"), ("b", "i2,f8", 2)])
    rows = [(1, [(2, 3), (4, 5)]), (6, [(7, 8), (9, 10)])]
    assert np.array_equal(nb.to_numpy(rows, dtype=dtype), np.array(rows, dtype))
    with raises(ValueError, "ragged: one has 1 items, and another 2"):
        nb.to_numpy([[(1, 2)], [(1, 2), (3, 4)]], dtype=PADDED)
    with raises(TypeError, "a list of records, not a tuple"):
        nb.to_numpy([[(1, 2)], (1, 2)], dtype=PADDED)
    endless = []
    endless.append(endless)
    with raises(ValueError, "nested deeper than 64"):
        nb.to_numpy(endless, dtype=PADDED)


def test_a_tuples_number_does_not_fill_an_array():
    with raises(ValueError, "field 'at'"):
        probe.read([(1.0, 2.0, 3)])


def test_the_padding_of_stacked_items_is_zero():
    array = filled(PADDED, 2)
    for items in ([array, array], list(array)):
        assert not padding_of(nb.to_numpy(items)).any()
    if nb.dtype(np.longdouble) == "float80":
        wide = np.ones(2, np.longdouble)
        wide.view("u1")[10:16] = 0xAB
        for items in ([wide, wide], [wide, wide[::-1]], list(wide)):
            assert not nb.to_numpy(items).view("u1").reshape(-1, 16)[:, 10:].any()


def test_kernels():
    array = filled(PARTICLE, (40, 6))
    expected = array.copy()
    expected["at"][::2, :, 0] += np.arange(6)
    probe.drift(array[::2].T, np.arange(6.0)[:, None])
    assert_fields_equal(array, expected)
    large = filled([("values", "f8", 1500)], (4, 6))[:, ::2]
    for form in (large, large.T):
        assert np.array_equal(probe.total(form), form["values"][..., [0, -1]].sum(-1))
    with pytest.raises(IndexError):
        probe.misindex(array)
    assert_fields_equal(array, expected)
    with raises(TypeError, "cannot cast"):
        kernel_probe.add(array, array)


def test_each_runtime_has_its_own_numbers():
    # The package now has dtypes that the linked runtime has not.
    nb.dtype("{only_here: int8}")
    array = filled(SAMPLE, 2)
    assert_fields_equal(ndb_linked.as_tensor(nb.as_tensor(array)).numpy(), array)


@pytest.mark.parametrize("protocol", [2, 5])
def test_pickles(protocol):
    for dtype in (SAMPLE, SAMPLE_FIELDS, [('a"b: {', "U2"), ("", "m8[3h]", (0, 2))]):
        array = filled(dtype, (2, 3)).T
        tensor = pickle.loads(pickle.dumps(nb.as_tensor(array), protocol))
        assert (
            tensor.dtype
            == array.dtype
            == pickle.loads(pickle.dumps(tensor.dtype)).numpy
        )
        assert_fields_equal(tensor.numpy(), array)


def test_shared_memory():
    tensor = nb.as_tensor(filled(SAMPLE, 3), shared=True)
    twin = ForkingPickler.loads(ForkingPickler.dumps(tensor[1:]))
    twin.numpy()["phase"] = 200
    assert tensor.numpy()["phase"][1:].tolist() == [200, 200]


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("{at[3]: float64, mass: float32, id: int32}", PARTICLE),
        ("{tag: int8, x: float64}", PADDED),
        ("{tag: int8 @0, x: float64 @1; 9}", [("tag", "i1"), ("x", "f8")]),
        ('{"a ""b"""[1, 2]: {s: char32[2]}}', [('a "b"', [("s", "U2")], (1, 2))]),
        ("timedelta64[15m]", "m8[15m]"),
    ],
)
def test_names(name, dtype):
    """Pickles hold these."""
    assert nb.dtype(dtype).name == name
    assert nb.dtype(name).numpy == np.dtype(dtype)
    assert hash(nb.dtype(name)) == hash(name)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("{a: int8, a: int8}", "two fields"),
        ("{a: string}", "fixed length"),
        ("{a: int32 @2; 4}", "do not lie in"),
        ("{a: int32 @-1; 8}", "do not lie in"),
        ("{a[9223372036854775807]: int32}", "field"),
        ("{a[200000000]: int8}", "134217728 bytes"),
        ("{a: int8", "wrong near byte 8"),
        ("{a: " * 40 + "int8" + "}" * 40, "unknown dtype"),
    ],
    ids=range(8),
)
def test_bad_names(name, text):
    with raises((TypeError, ValueError), text):
        nb.dtype(name)


def test_descriptions_past_the_limits_are_refused():
    deep = wide = np.dtype("i1")
    for _ in range(40):
        deep = np.dtype([("a", deep)])
    for _ in range(20):
        wide = np.dtype([("a", wide), ("b", wide)])
    with raises(ValueError, "deeper than the limit of 32"):
        nb.dtype(deep)
    with raises(ValueError, "exceed the limit"):
        nb.dtype(wide)


@pytest.mark.parametrize("dtype", [PARTICLE, "M8[s]", "m8[ns]", "V8"], ids=str)
@pytest.mark.parametrize(
    "use",
    [
        lambda t: t.__dlpack__(),
        memoryview,
        probe.integers,
        lambda t: nb.as_tensor(t, dtype="float64"),
        lambda t: nb.as_tensor(t, quantization=nb.Quantization(0.5)),
        lambda t: nb.quantize(t, 0.5),
        lambda t: nb.quantize(np.ones(32), 0.5, dtype=t.dtype),
        lambda t: nb.dequantize(t, 0.5),
        lambda t: nb.dequantize(np.int8([1]), 0.5, dtype=t.dtype),
        lambda t: nb.quantize_blocks(t, "gguf.q8_0"),
        lambda t: nb.dequantize(
            nb.quantize_blocks(np.ones(32), "gguf.q8_0"), dtype=t.dtype
        ),
        lambda t: nb.copy_into(t, np.arange(32)),
        lambda t: nb.copy_into(np.arange(32), t, round="nearest"),
        lambda t: operator_probe.multiply(t, t),
    ],
)
def test_what_takes_only_numbers_refuses_them(dtype, use):
    tensor = nb.as_tensor(np.zeros(32, dtype))
    with raises((TypeError, BufferError, ValueError), tensor.dtype.name):
        use(tensor)
