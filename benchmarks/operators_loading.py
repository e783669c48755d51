"""load_inline beside tvm-ffi's, for the same small function."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable

import harness

# Each defines `load`, which returns a function that adds 1 to `x`, into `out`.
_OURS = """
from ndbridge import load_inline

def load():
    add_one = load_inline('''
        #include <ndbridge/ndb/module.h>

        ndb::Error AddOne(ndb::In<float> xs, ndb::Out<float> outs) {
          return ndb::ForEach([](float x, float& out) { out = x + 1; }, xs, outs);
        }

        NDB_MODULE(small, m) { m.Operator("add_one", "x[...] -> out[...]", AddOne); }
    ''').add_one
    return lambda x, out: add_one(x, out=out)
"""
_TVM_FFI = """
from tvm_ffi.cpp import load_inline

def load():
    return load_inline("small", functions="add_one", cpp_sources='''
        void add_one(tvm::ffi::TensorView x, tvm::ffi::TensorView out) {
          const DLDataType float32 = {kDLFloat, 32, 1};
          TVM_FFI_ICHECK(x.dtype() == float32 && out.dtype() == float32);
          TVM_FFI_ICHECK(x.IsContiguous() && out.IsContiguous());
          TVM_FFI_ICHECK(x.numel() == out.numel());
          const auto* from = static_cast<const float*>(x.data_ptr());
          auto* to = static_cast<float*>(out.data_ptr());
          for (int64_t i = 0; i < x.numel(); ++i) to[i] = from[i] + 1;
        }
    ''').add_one
"""
# tvm-ffi would import torch, which takes long and is no part of a load.
_BEFORE = "import sys, time, numpy as np; sys.modules['torch'] = None"
_AFTER = """
for _ in range(int(sys.argv[1])):
    start = time.perf_counter_ns()
    add_one = load()
    took = time.perf_counter_ns() - start
print(took)
out = np.zeros(3, "f4")
add_one(np.arange(3, dtype="f4"), out)
assert out.tolist() == [1, 2, 3]
"""


def _timer(script: str, loads: int, cache: Callable[[], str]) -> Callable[[], float]:
    """It gives the nanoseconds of the last of a new process's `loads`."""

    def run() -> float:
        caches = dict.fromkeys(["NDBRIDGE_CACHE_DIR", "TVM_FFI_CACHE_DIR"], cache())
        command = sys.executable, "-c", _BEFORE + script + _AFTER, str(loads)
        env = os.environ | caches
        return float(subprocess.check_output(command, env=env, timeout=120))

    return run


def measure() -> list[list[object]]:
    with tempfile.TemporaryDirectory() as folder:
        cases = [
            ("`load_inline`, cold", 1, lambda: tempfile.mkdtemp(dir=folder), 2.5, 9),
            ("`load_inline`, the same source again", 5, lambda: folder, None, 5),
        ]
        return [
            harness.row(
                title,
                _timer(_OURS, loads, cache),
                {"tvm-ffi": _timer(_TVM_FFI, loads, cache)},
                target,
                rounds=rounds,
            )
            for title, loads, cache, target, rounds in cases
        ]
