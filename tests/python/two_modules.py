"""Usage: two_modules.py local|global MODULE MODULE"""

import importlib
import os
import sys
import threading
import time

import numpy as np
import systems

if sys.argv[1] == "global":
    sys.setdlopenflags(os.RTLD_NOW | os.RTLD_GLOBAL)
modules = [importlib.import_module(name) for name in sys.argv[2:]]
finalizers = []


class Noting(np.ndarray):
    def __del__(self):
        finalizers.append(threading.get_native_id())


for module in modules:
    module.hold(np.ones(3).view(Noting))
nb = importlib.import_module("ndbridge")
assert nb.stats().live == 2
for module in modules:
    module.drop_on_worker()
while len(finalizers) < 2 or nb.stats().live:
    time.sleep(0.001)
assert systems.count_threads_named("ndbridge-reaper") == 1
assert finalizers[0] == finalizers[1]
assert modules[0].round_trip(modules[1].round_trip(np.ones(2))).sum() == 2
