"""Sparse matrices of SciPy and torch, under both binding libraries."""

import copy
import gc
import importlib
import pickle
import weakref

import ndbridge as nb
import numpy as np
import pytest
from frameworks import torch
from scipy import sparse
from support import address

pytestmark = pytest.mark.filterwarnings("ignore:Sparse (... tensor|invariant)")

DENSE = np.array([[0, 1.0, 0, 2], [0, 0, 0, 0], [3, 0, 4, 5], [0, 0, 6, 0]])
FORMATS = ["csr", "csc", "coo", "bsr", "dia", "dok", "lil"]
TAKERS = ["csc", "short_csr", "csr_map", "csc_ref", "plain"]


@pytest.fixture(params=["nanobind", "pybind11"])
def probe(request):
    return importlib.import_module(f"probe_sparse_{request.param}")


@pytest.fixture
def same(probe):
    """Returns its argument as an ndbridge::SparseMatrix."""
    return importlib.import_module(probe.__name__.replace("_sparse", "")).same_sparse


def csr(data, indices, indptr, shape):
    """A matrix with exactly these parts, which SciPy has not checked."""
    matrix = sparse.csr_array(shape)
    matrix.data, matrix.indices, matrix.indptr = (
        np.array(part, dtype) if isinstance(part, list) else part
        for part, dtype in ((data, "f8"), (indices, "i4"), (indptr, "i4"))
    )
    return matrix


def addresses(matrix):
    return [address(part) for part in (matrix.indptr, matrix.indices, matrix.data)]


def check(result, dense):
    np.testing.assert_array_equal(result.toarray(), dense)
    result.check_format()
    parts = result.data, result.indices, result.indptr
    assert type(result)(parts, result.shape).has_canonical_format


def check_all(probe, matrix, dense):
    for name in TAKERS:
        check(getattr(probe, name)(matrix), dense)


def refused(probe, matrix, message, error=ValueError):
    for name in TAKERS:
        with pytest.raises(error, match=message):
            getattr(probe, name)(matrix)


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("format", FORMATS)
def test_each_format_of_scipy(probe, format, kind):
    check_all(probe, getattr(sparse, f"{format}_{kind}")(DENSE[:3]), DENSE[:3])


@pytest.mark.parametrize("format", [*FORMATS[:4], "bsc"])
def test_each_layout_of_torch(probe, format):
    dense = np.vstack([DENSE, DENSE[:2]])
    tensor = torch.tensor(dense).to_sparse(
        layout=getattr(torch, f"sparse_{format}"),
        blocksize=(3, 2) if format[0] == "b" else None,
    )
    check_all(probe, tensor, dense)


@pytest.mark.parametrize("shape", [(0, 0), (0, 3), (3, 0), (2, 3)])
def test_empty(probe, shape):
    dense = np.zeros(shape)
    for matrix in (
        *(sparse.csr_array(shape).asformat(format) for format in FORMATS[:3]),
        torch.tensor(dense).to_sparse(),
        torch.tensor(dense).to_sparse_csr(),
    ):
        check_all(probe, matrix, dense)


def test_random_entries_give_scipys_values_and_stay_as_they_are(probe):
    random = np.random.default_rng(0)
    for _ in range(60):
        shape = tuple(map(int, random.integers(1, 40, 2)))
        count = random.integers(0, 400)
        index = random.choice(["i1", "i2", "i4", "i8", "u4", ">i4"])
        row, column = (random.integers(0, length, count) for length in shape)
        row.sort()
        values = random.integers(-9, 9, count).astype(random.choice(["f8", "f4", "i2"]))
        coo = sparse.coo_array((values, (row, column)), shape)
        indptr = np.searchsorted(row, np.arange(shape[0] + 1)).astype(
            index.replace("1", "2")
        )
        matrix = csr(values, column.astype(index), indptr, shape)
        matrix.has_canonical_format = True
        uncoalesced = torch.sparse_coo_tensor(np.array([row, column]), values, shape)
        before = pickle.dumps((coo, matrix))
        for source in (coo, matrix, uncoalesced):
            check_all(probe, source, copy.deepcopy(coo).toarray())
        assert pickle.dumps((coo, matrix)) == before
        assert not uncoalesced.is_coalesced() or count < 2


@pytest.mark.parametrize("index", ["i2", "i4", "i8"])
def test_one_bad_index_is_found_wherever_it_is(probe, index):
    take = {"i2": probe.short_csr, "i4": probe.csr_map, "i8": probe.plain}[index]
    indices = np.tile(np.arange(100, dtype=index), 3)
    indptr = np.array([0, 100, 100, 200, 300], index)
    matrix = csr(np.ones(300), indices, indptr, (4, 100))
    limits = np.iinfo(index)
    for k in (0, 1, 99, 100, 127, 128, 129, 256, 257, 299):
        for bad in (-1, 100, limits.min, limits.max):
            indices[k] = bad
            with pytest.raises(ValueError, match=f"entry {k} .* is in column {bad}$"):
                take(matrix)
        indices[k] = k % 100 ^ 1
        assert take(matrix).nnz == 299
        indices[k] = k % 100


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        (([1], [0], [0, 1]), "indptr of 3 elements, not 2"),
        (([1], [0], [1, 1, 1]), "must rise from 0"),
        (([1], [0], [0, 1, -1]), "must rise from 0"),
        (([1], [0], [0, 9, 1]), "decreases from 9 to 1"),
        (([1], [0], [0, -9, 1]), "decreases from 0 to -9"),
        (([1, 2], [0], [0, 1, 2]), "2 entries, but only 1 indices"),
        (([1], [0, 1], [0, 1, 2]), "2 entries, but only 1 values"),
        (([[1]], [0], [0, 1, 1]), "values must have one axis"),
        (([1], np.array([2**32]), [0, 1, 1]), "is in column 4294967296"),
    ],
)
def test_malformed(probe, parts, message):
    refused(probe, csr(*parts, (2, 3)), message)


@pytest.mark.parametrize("dtype", ["m8[s]", "S4", "f4,f4"])
def test_values_must_be_numbers(probe, dtype):
    matrix = csr(np.zeros(1, dtype), [0], [0, 1], (1, 1))
    refused(probe, matrix, "values cannot be of", TypeError)


def test_other_bad_indices(probe):
    refused(probe, csr([1], np.zeros(1), [0, 1], (1, 1)), "of float64", TypeError)
    coo = sparse.coo_array(DENSE)
    coo.row[1] = 4
    refused(probe, coo, "entry 1 of a sparse matrix with 4 rows is in row 4")
    coo.row[1], coo.col[2] = 0, -1
    refused(probe, coo, "entry 2 .* is in column -1")
    coo.data = coo.data[:-1]
    refused(probe, coo, "5 values, but 6 row indices")
    blocks = torch.sparse_bsr_tensor([0, 9999, 1], [0], torch.ones(1, 2, 2), (4, 4))
    refused(probe, blocks, "decreases")


def test_the_index_type_must_hold_the_matrix(probe):
    for matrix, message in (
        (sparse.csr_array((1, 2**15)), "32768 columns"),
        (sparse.coo_array((2**40, 1)), "1099511627776 rows"),
        (sparse.csr_array(np.ones((256, 128))), "32768 entries"),
    ):
        with pytest.raises(OverflowError, match=f"{message} .* int16"):
            probe.short_csr(matrix)
    wide = sparse.coo_array(([7.0], ([0], [2**40])), (1, 2**41))
    assert probe.plain(wide).indices.tolist() == [2**40]


def test_parts_as_users_have_them(probe):
    clean = sparse.csr_array(DENSE)
    for change in (
        lambda x: np.repeat(x, 2)[::2],
        lambda x: x[::-1].copy()[::-1],
        lambda x: x.astype(x.dtype.newbyteorder()),
        lambda x: np.frombuffer(b"0" + x.tobytes(), x.dtype, offset=1),
    ):
        parts = map(change, (clean.data, clean.indices, clean.indptr))
        check_all(probe, csr(*parts, DENSE.shape), DENSE)
    spare = csr([1, 2, 9], np.array([0, 1, -(2**40)]), [0, 2], (1, 2))
    check_all(probe, spare, [[1, 2]])


def test_duplicates_are_summed_before_they_are_cast(probe, same):
    def twice(value, dtype):
        return sparse.coo_array((np.full(2, value, dtype), ([0, 0], [0, 0])))

    check(probe.csc(twice(True, "?")), [[1]])
    check(probe.csc(twice(200, "u1")), [[400]])
    with pytest.raises(OverflowError):
        probe.bytes(twice(100, "i1"))
    with pytest.raises(OverflowError, match="duplicate"):
        probe.csc(twice(2**62, "i8"))
    with pytest.raises(TypeError, match="complex"):
        probe.csc(twice(1j, "c16"))
    for dtype in ("?", "u2", "i4", "f4", "g", "c8", "c16", "G"):
        result = same(twice(1, dtype))
        assert result.dtype == dtype
        check(result, twice(1, dtype).toarray())


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_floats_come_in_but_do_not_go_to_scipy(probe, same, dtype):
    tensor = torch.tensor(DENSE, dtype=getattr(torch, dtype)).to_sparse_csr()
    check_all(probe, tensor, DENSE)
    with pytest.raises(TypeError, match=f"SciPy has no sparse matrices of {dtype}"):
        same(tensor)


def test_views_share_what_agrees(probe):
    matrix = sparse.csr_array(DENSE)
    assert probe.map_addresses(matrix) == addresses(matrix)
    assert probe.ref_addresses(matrix.T) == addresses(matrix)
    assert probe.plain_addresses(matrix)[2] == address(matrix.data)
    assert probe.map_addresses(spare := csr([1, 9], [0, 9], [0, 1], (1, 1))) == (
        addresses(spare)
    )
    tensor = torch.tensor(DENSE).to_sparse_csr()
    parts = tensor.crow_indices(), tensor.col_indices(), tensor.values()
    assert probe.plain_addresses(tensor) == [part.data_ptr() for part in parts]
    assert [probe.at(matrix, 2, j) for j in range(4)] == [3, 0, 4, 5]


def test_writes_reach_the_source(probe):
    matrix = sparse.csr_array(DENSE)
    probe.twice(matrix)
    probe.twice_ref(matrix.T)
    check(matrix, 4 * DENSE)
    tensor = torch.tensor(DENSE).to_sparse_csr()
    product = tensor @ torch.ones(4, 1, dtype=torch.float64, requires_grad=True)
    probe.twice(tensor)  # Its indices are int64, and so are converted.
    np.testing.assert_array_equal(tensor.to_dense(), 2 * DENSE)
    with pytest.raises(RuntimeError, match="inplace"):
        product.sum().backward()


def test_writes_that_would_be_lost_are_refused(probe):
    frozen = sparse.csr_array(DENSE)
    frozen.data.flags.writeable = False
    for matrix, message in (
        (sparse.csc_array(DENSE), "CSC matrix where CSR"),
        (sparse.coo_array(DENSE), "format coo"),
        (sparse.csr_array(DENSE, dtype="f4"), "float32"),
        (csr([1, 2], [1, 0], [0, 2], (1, 2)), "unsorted"),
        (csr(np.ones(4)[::2], [0, 1], [0, 2], (1, 2)), "values"),
        (csr(np.ones(2, ">f8"), [0, 1], [0, 2], (1, 2)), "byte"),
        (frozen, "read-only"),
    ):
        with pytest.raises((nb.CopyRequiredError, ValueError), match=message):
            probe.twice(matrix)
    values = np.zeros(1)
    with pytest.raises(ValueError, match="overlap"):
        probe.twice(csr(values, values.view("i4")[:1], [0, 1], (1, 1)))


def test_what_is_no_matrix(probe):
    cube = torch.ones(2, 2, 2)
    for other in (DENSE, torch.ones(2, 2), [[1]]):
        refused(probe, other, "expected a sparse matrix", TypeError)
    for other in (
        sparse.coo_array(np.ones(3)),
        sparse.csr_array(np.ones(3)),
        sparse.coo_array(cube.numpy()),
        cube.to_sparse_csr(),
        cube.to_sparse(),
    ):
        refused(probe, other, "with two axes")
    for other in (cube[0].to_sparse(1), cube.to_sparse_csr(dense_dim=1)):
        refused(probe, other, "hybrid")


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_a_gradient_is_not_dropped(probe, layout):
    tensor = torch.tensor(DENSE).to_sparse(layout=layout).requires_grad_()
    refused(probe, tensor, "requires grad", BufferError)
    with torch.no_grad():
        check_all(probe, tensor, DENSE)


def test_results_in_any_state(probe):
    dense = np.array([[2, 0], [0, 3], [1, 0]])
    assert type(probe.uncompressed()) is sparse.csc_array
    check(probe.uncompressed(), dense)
    for first in range(3):
        check(probe.view_of_uncompressed(first), dense[:, first:])
    check(probe.temporary(sparse.csr_array(DENSE)), 2 * DENSE)
    check(probe.map_of(0), [[2, 0, 5]])
    with pytest.raises(ValueError, match="is in column 3"):
        probe.map_of(3)
    parts = [0, 2], [1, 0], [5, 6]
    check(probe.make(1, 2, *parts), [[6, 5]])
    with pytest.raises(ValueError, match="no sparse matrix is 1 by -2"):
        probe.make(1, -2, *parts)


def test_a_result_moves_into_the_library_that_is_asked_for(probe):
    matrix = sparse.csr_array(DENSE)
    for like, kind in (
        (matrix, sparse.csr_array),
        (DENSE, sparse.csr_array),
        (sparse.coo_matrix(DENSE), sparse.csr_matrix),
        (sparse.spmatrix, sparse.csr_matrix),
    ):
        result, before = probe.moved(matrix, like)
        assert type(result) is kind
        assert addresses(result) == before
        check(result, DENSE)
    for like in (torch, "torch", torch.ones(1), torch.ones(1).to_sparse()):
        result, before = probe.moved(matrix, like)
        assert result.layout == torch.sparse_csr
        assert result.values().data_ptr() == before[2]
        np.testing.assert_array_equal(result @ torch.eye(4).double(), DENSE)
    with pytest.raises(TypeError, match="only SciPy and torch"):
        probe.moved(matrix, nb)


def test_changing_a_result_changes_nothing_else(probe):
    matrix = sparse.csr_array(DENSE)
    keeper = probe.keep(matrix, True)
    for result in (probe.csr_map(matrix), keeper.get()):
        result.data[0] = 0
        result.eliminate_zeros()
    check(matrix, DENSE)
    matrix.indices[:] = 10**9
    check(keeper.get(), DENSE)


def test_a_view_keeps_its_memory(probe):
    matrix = sparse.csr_array(DENSE)
    matrix.data = matrix.data.copy()
    values = weakref.ref(matrix.data)
    keeper = probe.keep(matrix, False)
    with pytest.raises(nb.CopyRequiredError, match="forbidden"):
        probe.keep(matrix.T, False)
    del matrix
    gc.collect()
    check(keeper.get(), DENSE)
    assert values() is not None
    del keeper
    nb.drain()
    assert values() is None


def test_overloads_and_containers(probe):
    matrix = sparse.csr_array(DENSE)
    assert probe.which(matrix) == probe.which(matrix.tocoo()) == "double"
    assert probe.which(matrix.astype("f4")) == "float"
    assert probe.which(DENSE) == "dense"
    assert probe.count([matrix, matrix.T]) == 2 * probe.binders_own(matrix)
    assert "scipy.sparse.csc_array" in probe.csc.__doc__


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("format", FORMATS)
def test_it_is_no_dense_array(format, kind):
    matrix = getattr(sparse, f"{format}_{kind}")(DENSE)
    for convert in (nb.as_tensor, lambda x: nb.to_numpy(x, dtype="f8", copy=False)):
        with pytest.raises(TypeError, match=r"sparse.*toarray"):
            convert(matrix)
