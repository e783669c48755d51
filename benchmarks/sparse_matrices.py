"""A CSR matrix into Eigen, beside each binding library's own casters."""

import bench_sparse_nanobind as nanobind
import bench_sparse_pybind11 as pybind11
import numpy as np
from harness import Row, per_call, row
from scipy import sparse


def measure() -> list[Row]:
    # The binders' own class, which spares them a conversion.
    matrix = sparse.csr_matrix(
        sparse.random_array((100_000, 100_000), density=1e-4, rng=0)
    )
    assert matrix.nnz == 1_000_000
    assert matrix.indices.dtype == np.int32
    rows = [
        row(
            title,
            per_call(getattr(nanobind, ours), matrix, number=1),
            {
                "nanobind's": per_call(getattr(nanobind, theirs), matrix, number=1),
                "pybind11's": per_call(getattr(pybind11, theirs), matrix, number=1),
            },
            target,
            rounds=100,
        )
        for title, ours, theirs, target in (
            ("CSR to an Eigen `Map`, beside their `SparseMatrix`", "map", "own_csr", 5),
            ("CSR to a `SparseMatrix` by rows", "csr", "own_csr", None),
            ("CSR to a `SparseMatrix` by columns", "csc", "own_csc", None),
        )
    ]
    unchecked = {"nanobind's": per_call(nanobind.own_map, matrix, number=1)}
    ours = per_call(nanobind.map, matrix, number=1)
    title = "CSR to a `Map`, beside a `Map` that checks nothing"
    rows.append(row(title, ours, unchecked, None, lead=False, rounds=100))
    return rows
