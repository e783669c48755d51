"""Removes each guard from a copy of the sources: its hazard's test must fail."""

import subprocess
import sys

import pytest
from mutants import Tree

REAPER = "python/internal/reaper.cc"
GIL = "python/internal/gil.h"
OWNERS = "python/internal/owners.cc"

# The test, the file, the guard, and what takes its place.
GUARDS = {
    "release takes no GIL": (
        "worker_drops_while_the_gils_holder_waits",
        OWNERS,
        "Shared().defer(&rep->node);",
        "auto g = PyGILState_Ensure(); RunRep(&rep->node); PyGILState_Release(g);",
    ),
    "release takes no GIL at exit": (
        "statics_outlive_python",
        OWNERS,
        "Shared().defer(&rep->node);",
        "auto g = PyGILState_Ensure(); RunRep(&rep->node); PyGILState_Release(g);",
    ),
    "a last reference is deferred under the GIL too": (
        "finalizer_takes_the_lock_that_the_dropper_holds",
        OWNERS,
        "return Py_REFCNT(object) > 1;",
        "return true;",
    ),
    "an ended thread is parked": (
        "daemon_thread_inside_a_destructor_at_exit",
        GIL,
        "if (!returned) ParkForever();",
        "",
    ),
    "the reaper is stopped by atexit, not by Py_AtExit": (
        "exit_runs_what_is_pending",
        REAPER,
        "NDBRIDGE_RETURN_IF_ERROR(RegisterExitHook());",
        "Py_AtExit(Close);",
    ),
    "the reaper is stopped at all": (
        "exit_runs_what_is_pending",
        REAPER,
        "if (!Join(kExitLimit)) state |= kAbandoned;",
        "state |= kAbandoned;",
    ),
    "the reaper keeps one thread state": (
        "the_reaper_keeps_its_thread_state",
        REAPER,
        "if ((before & kStopBits) != 0) break;",
        "if ((before & kStopBits) != 0 || !HasWork()) break;",
    ),
    "a dropped exit hook closes the cache": (
        "first_use_inside_an_exit_handler",
        REAPER,
        "if (getpid() == registering_process) Close();",
        "",
    ),
    "but not in a child": (
        "multiprocessing_child_keeps_its_reaper",
        REAPER,
        "if (getpid() == registering_process) Close();",
        "Close();",
    ),
    "the exit's wait is bounded": (
        "stuck_finalizer_at_exit",
        REAPER,
        "kExitLimit{2000}",
        "kExitLimit{2000000}",
    ),
    "the last drain is the reaper's": (
        "stuck_finalizer_at_exit",
        REAPER,
        "if ((state.fetch_or(kClosed) & kClosed) != 0) return;",
        "if ((state.fetch_or(kClosed) & kClosed) != 0) return; OwnState().drain();",
    ),
    "a child gets a reaper": (
        "fork_with_the_reaper_running",
        REAPER,
        "return RegisterForkHooks();",
        "return absl::OkStatus();",
    ),
    "the reaper stops before a fork": (
        "fork_leaves_no_thread_to_warn_of",
        REAPER,
        "Join(kForkLimit);",
        "",
    ),
    "the fork's wait is bounded": (
        "fork_while_a_finalizer_wants_the_forkers_lock",
        REAPER,
        "kForkLimit{200}",
        "kForkLimit{2000000}",
    ),
    "PyGILState_Check is not trusted": (
        "Host.RefusesASubInterpreterAndIsNotFooledByOne",
        GIL,
        "inline bool HoldsGil() {",
        "inline bool HoldsGil() { if (PyGILState_Check()) return true;",
    ),
    "a second Python is told from the first": (
        "Host.AttachesAndRefusesASecondPython",
        "python/internal/shared_state.cc",
        "OwnState().interpreter = nullptr;",
        "",
    ),
    "a blocking destructor runs without the GIL": (
        "runtime_destructor_waits_for_a_worker_that_needs_the_gil",
        OWNERS,
        "const GilReleased released;",
        "",
    ),
    "a chain is released off the stack": (
        "long_chain_of_owners",
        "python/internal/decref_cache.cc",
        "kMaxDepth = 16;",
        "kMaxDepth = 1 << 30;",
    ),
    "the shutdown waits for calls in flight": (
        "Host.ShutsDownOnAnotherThreadWithCallsInFlight",
        "embed/internal/gate.cc",
        "while (inside > std::min(depth, 1))",
        "while (false)",
    ),
    "libpython is made global": (
        "Host.ErrorsBecomeStatuses",
        "embed/internal/startup.cc",
        "  ExposeLibPython();",
        "",
    ),
}

pytestmark = pytest.mark.skipif(
    sys.version_info >= (3, 13), reason="newer CPythons park threads themselves"
)


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    tree = Tree(tmp_path_factory.mktemp("guards"))
    for test, *_ in GUARDS.values():
        assert passes(tree, test), test
    return tree


def passes(tree, test):
    if test.startswith("Host."):
        tree.compile("host")
        command = [tree.build / "tests/host", f"--gtest_filter={test}"]
    else:
        tree.compile("probe", "_core")
        command = [sys.executable, tree.root / "tests/python/hazards.py", test]
    # A hazard's children must not outlive it.
    result = subprocess.run(
        ["timeout", "-s", "KILL", "4", *command],
        capture_output=True,
        text=True,
        env=tree.env,
    )
    return result.returncode == 0 and (
        "ok\n" in result.stdout or "PASSED" in result.stdout
    )


@pytest.mark.parametrize("guard", GUARDS)
def test_the_hazard_returns_without_its_guard(tree, guard):
    test, name, old, new = GUARDS[guard]
    with tree.changed(f"bridge/ndbridge/{name}", old, new):
        assert not passes(tree, test)
