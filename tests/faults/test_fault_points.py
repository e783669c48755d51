"""Switches each guard or wait off by its name: a test must then fail."""

import functools
import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import backlog_hazards  # noqa: F401
import callback_hazards  # noqa: F401
import hazards
import pytest
import sharing_cases
from support import BUILD, ROOT

# The time limit of a run, with a guard and without it.
SECONDS = 90

# For each fault point, the hazard, host scenario or program that it breaks.
GUARDS = {
    "dead_holders_stay": "a_killed_holders_memory_comes_back",
    "forked_child_holds_nothing": "a_holder_keeps_what_its_creator_has_dropped",
    "offered_memory_not_kept": "a_message_keeps_what_its_sender_has_dropped",
    "received_tensor_not_checked": "Replies.WithRandomDamageNeverCrash",
    "ring_count_not_checked": "Faults.AMalformedReplyIsAnError",
    "dead_workers_channel_stays_open": "Faults.ADeathIsNoticedWhileAChildKeeps*",
    "restarted_worker_loads_nothing": "Faults.ShortDeadlinesDoNotKeep*",
    "wake_signal_raises_anywhere": "Faults.TheWakeSignalLeavesNoLockHeld",
    "release_takes_the_gil": "worker_drops_while_the_gils_holder_waits",
    "last_reference_dropped_at_once": "finalizer_takes_the_lock_that_the_dropper_holds",
    "ended_thread_unwinds": "daemon_thread_inside_a_destructor_at_exit",
    "exit_hook_is_too_late": "exit_runs_what_is_pending",
    "exit_does_not_join": "exit_runs_what_is_pending",
    "reaper_renews_its_thread_state": "the_reaper_keeps_its_thread_state",
    "dropped_hook_is_ignored": "first_use_inside_an_exit_handler",
    "dropped_hook_closes_a_child": "multiprocessing_child_keeps_its_reaper",
    "unbounded_exit": "stuck_finalizer_at_exit",
    "exit_drains_by_itself": "stuck_finalizer_at_exit",
    "no_fork_hooks": "fork_with_the_reaper_running",
    "fork_does_not_join": "fork_leaves_no_thread_to_warn_of",
    "unbounded_fork": "fork_while_a_finalizer_wants_the_forkers_lock",
    "unbounded_depth": "long_chain_of_owners",
    "no_helpers": "a_backlog_of_slow_destructors_gets_more_threads",
    "child_keeps_releases": "a_child_leaves_destructors_to_its_parent",
    "blocking_runs_where_dropped": "deleting_an_array_does_not_wait_for_its_destructor",
    "blocking_rides_the_cache": "destructor_waits_for_a_worker_that_imports",
    "unbounded_import": "an_import_takes_only_its_share_of_a_backlog",
    "drain_does_not_wait": "drain_waits_for_what_other_threads_are_releasing",
    "drain_waits_for_itself": "drain_inside_a_finalizer_returns_at_once",
    "unbounded_blocking_exit": "stuck_destructor_at_exit",
    "gate_stays_open": "exit_waits_for_a_callback_in_flight",
    "worker_ends_with_the_gil": "a_worker_is_joined_with_the_gil",
    "interruption_lands_anywhere": "Host.DeadlinesLeaveNoLockHeld",
    "late_call_enters_the_host": "Host.LeavesACallThatCannotBeInterrupted",
    "gil_check_is_trusted": "Host.RefusesASubInterpreterAndIsNotFooledByOne",
    "interpreter_never_ends": "Host.AttachesAndRefusesASecondPython",
    "shutdown_does_not_wait": "Host.ShutsDownOnAnotherThreadWithCallsInFlight",
    "hosts_fork_is_trusted": "Host.RefusesCallsInAChildOfItsOwnFork",
    "end_stays_on_main_thread": "Host.EndsOnItsOwnThreadAtALaterTry",
    "libpython_stays_local": "Host.ErrorsBecomeStatuses",
    "pool_can_be_unloaded": "unloader",
}

# For each fault point, the test under tests/gpu that it breaks on the double.
WAITS = {
    "consumer_stream_does_not_wait": "dlpack_makes_the_consumers_stream_wait",
    "capsule_copy_not_awaited": "dlpack_copies_for_the_consumer",
    "array_interface_does_not_wait": "the_array_interface_names_a_stream_that_waits",
    "exchange_table_does_not_wait": "the_exchange_table_names_a_stream_that_waits",
    "answer_on_default_stream": "a_runtime_answers_on_the_frameworks_stream",
    "required_stream_does_not_wait": "a_tensor_moves_to_another_stream",
    "gpu_copy_does_not_wait": "a_tensor_moves_to_another_stream",
    "copy_recorded_on_default_stream": "a_download_waits_for_the_event",
    "allocated_on_default_stream": "an_upload_does_not_wait_for_other_streams",
    "producer_not_held_back": "the_producer_is_held_back_during_a_copy",
    "import_recorded_on_default_stream": "an_import_follows_its_producer",
    "array_interface_stream_ignored": "an_import_follows_its_producer",
    "producer_not_told_the_stream": "an_import_follows_its_producer",
    "import_does_not_wait": "managed_memory_is_shared_once_it_is_defined",
    "download_ignores_the_producer": "a_download_waits_for_the_producer",
    "staged_download_not_awaited": "a_download_waits_for_its_own_copy",
    "pinned_download_not_awaited": "a_download_waits_for_its_own_copy",
    "copy_into_not_awaited": "copy_into_a_gpu_is_complete",
    "staging_buffer_reused_early": "staging_buffers_are_not_reused_early",
    "upload_source_not_held": "a_pinned_source_lives_until_its_transfer_ends",
    "pinned_upload_not_awaited": "a_pinned_source_may_be_written_after_an_upload",
    "graph_memory_not_held": "used_again_only_after_the_graph",
    "drain_skips_what_was_put_off": "what_waited_for_a_capture_that_has_ended",
    "later_borrow_does_not_wait": "every_borrow_through_the_exchange_table",
    "fence_does_not_wait": "our_memory_outlives_a_consumers_work_and_its_stream",
    "deallocation_skips_the_fence": "memory_goes_back_to_its_producer_after_the_work",
    "import_not_fenced": "a_runtime_keeps_an_import_until_its_work_is_done",
    "capsule_not_fenced": "a_runtimes_memory_outlives_its_consumers_work",
    "tensor_object_not_fenced": "a_runtimes_memory_outlives_its_consumers_work",
    "allocation_does_not_drain": "an_allocation_waits_for_memory_that_was_dropped",
    "fence_ignores_capture": "the_fence_is_put_off",
    "pinned_fenced_on_one_gpu": "pinned_memory_is_held_for_another_gpu",
    "later_writes_ignored": "a_released_allocation_waits_for_its_later_kernel",
    "capture_waits_for_old_event": "an_old_tensor_needs_no_wait_in_the_graph",
    "join_ignores_capture": "a_join_from_outside_is_put_off",
    "home_does_not_wait": "the_producer_reads_what_another_stream_wrote",
    "callback_calls_the_driver": "may_drop_a_tensor_that_has_to_join",
    "memory_reused_on_any_stream": "used_again_at_once_only_on_its_stream",
    "managed_memory_not_held": "managed_memory_is_held_for_the_gpu_that_uses_it",
}


def test_every_fault_point_has_a_test():
    names = {
        name
        for folder in ("bridge", "python_ext")
        for pattern in ("*.h", "*.cc")
        for path in (ROOT / folder).rglob(pattern)
        if path.name != "fault_points.h"
        for name in re.findall(r'NDBRIDGE_FAULT\(\s*"(\w+)"', path.read_text())
    }
    assert names == {*GUARDS, *WAITS}


def passes(test, fault):
    if test in hazards.HAZARDS:
        command = [sys.executable, *hazards.command(test)]
    elif test in sharing_cases.CASES:
        command = [sys.executable, sharing_cases.__file__, test, "fork"]
    elif test.startswith(("Faults.", "Replies.")):
        command = [BUILD / "tests/workers_test", f"--gtest_filter={test}"]
    elif test.startswith("Host."):
        command = [BUILD / "tests/host", f"--gtest_filter={test}"]
    else:
        command = [BUILD / "tests" / test]
    # A hazard's children must not outlive it.
    result = subprocess.run(
        ["timeout", "-s", "KILL", str(SECONDS), *command],
        capture_output=True,
        text=True,
        env=os.environ | {"NDBRIDGE_FAULT": fault, "VIRTUAL_ENV": ""},
    )
    finished = "ok\n" in result.stdout or "PASSED  ] 1 test" in result.stdout
    return result.returncode == 0 and finished


@pytest.fixture(scope="module")
def without():
    """Starts a guard's test without that guard, once, and gives its future.

    Many of those runs hang until the limit, so the other tests go on meanwhile.
    """
    with ThreadPoolExecutor(len(GUARDS)) as pool:
        yield functools.cache(lambda fault: pool.submit(passes, GUARDS[fault], fault))


@pytest.fixture(params=GUARDS)
def guard(request):
    if request.param == "ended_thread_unwinds" and sys.version_info >= (3, 13):
        pytest.skip("newer CPythons park threads themselves")
    return request.param


def test_a_test_passes_with_its_guard(guard, without):
    without(guard)  # Now, so that both runs meet the same load.
    assert passes(GUARDS[guard], "")


def run_on_the_double(selection, fault):
    return subprocess.run(
        [sys.executable, "-m", "pytest", "-x", "tests/gpu", "-k", selection],
        capture_output=True,
        cwd=ROOT,
        env=os.environ
        | {"LD_LIBRARY_PATH": str(BUILD / "double"), "NDBRIDGE_FAULT": fault},
        timeout=200,
    ).returncode


def test_the_gpu_tests_pass_with_every_wait():
    assert run_on_the_double(" or ".join(WAITS.values()), "") == 0


@pytest.mark.parametrize("fault", WAITS)
def test_a_gpu_test_fails_without_its_wait(fault):
    code = run_on_the_double(WAITS[fault], fault)
    assert code in (pytest.ExitCode.TESTS_FAILED, -signal.SIGABRT)


def test_a_test_fails_without_its_guard(guard, without):
    assert not without(guard).result()
