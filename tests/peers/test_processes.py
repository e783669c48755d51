"""Shared memory beside torch's own, and a worker in another environment."""

import os
import sys
from multiprocessing.reduction import ForkingPickler

import ndbridge as nb
import pytest
from frameworks import torch
from support import ROOT, run, run_python

LOADER = """
import ndbridge as nb, numpy as np, torch

def batch(indices):
    return nb.as_tensor(np.array(indices), shared=True), torch.tensor(indices)

loader = torch.utils.data.DataLoader(
    range(600), 2, num_workers=1, collate_fn=batch, multiprocessing_context="fork"
)
kept = [(ours, theirs.tolist()) for ours, theirs in loader]
assert all(ours.shared and ours.numpy().tolist() == theirs for ours, theirs in kept)
print(len(kept))
"""


def test_a_data_loader_sends_both_kinds():
    assert run_python("-W", "ignore", "-c", LOADER, timeout=200) == "300\n"


def test_torchs_view_of_shared_memory_is_shared():
    view = torch.from_numpy(nb.empty((4, 4), "f4", shared=True)).t()[1:]
    tensor = nb.as_tensor(view, shared=True, copy=False)
    assert (tensor.shared, tensor.data_ptr) == (True, view.data_ptr())


def test_torchs_view_goes_by_handle_and_stays_in_place():
    array = nb.empty((4, 4), "f4", shared=True)
    view = torch.nn.Parameter(torch.from_numpy(array).t()[1:])
    back = ForkingPickler.loads(ForkingPickler.dumps(view))
    assert (type(back), back.requires_grad) == (torch.nn.Parameter, True)
    assert (back.shape, back.stride()) == (view.shape, view.stride())
    assert back.data_ptr() == view.data_ptr() == array[0, 1:].ctypes.data


def test_astropys_classes_go_by_handle():
    table = pytest.importorskip("astropy.table")
    units = pytest.importorskip("astropy.units")
    array = nb.empty(3, "f8", shared=True)
    owner = table.Table([array], names=["depth"], units=["m"], copy=False)
    for view in (array << units.m, owner["depth"]):
        back = ForkingPickler.loads(ForkingPickler.dumps(view))
        assert (type(back), back.unit) == (type(view), units.m)
        assert back.ctypes.data == array.ctypes.data
    assert back.name == "depth"


def test_a_host_that_was_built_for_another_python_uses_this_one():
    output = run(
        ROOT / "build/default/tests/workers_test",
        "--gtest_filter=Driven.UsesAnotherPython",
        env=os.environ | {"OTHER_ENVIRONMENT": sys.prefix},
    )
    assert sys.version in output
