"""Removes each wait from a copy of the sources: a GPU test must fail on the double."""

import signal
import subprocess
import sys

import pytest
from mutants import Tree

CONVERT = "bridge/ndbridge/convert/"
PLACEMENT = CONVERT + "internal/placement.cc"
TRANSFER = CONVERT + "internal/transfer.cc"
CUDA = "bridge/ndbridge/cuda/"
PYTHON = "bridge/ndbridge/python/internal/"
OK = "absl::OkStatus()"

# The test, the file, the wait, and what takes its place.
WAITS = [
    (
        "dlpack_makes_the_consumers_stream_wait",
        PYTHON + "capsule_export.cc",
        "ReadyOn(stream.value_or(Stream()), tensor, WithoutGil)",
        OK,
    ),
    (
        "dlpack_copies_for_the_consumer",
        PYTHON + "capsule_export.cc",
        "AwaitReady(result, WithoutGil)",
        OK,
    ),
    (
        "the_array_interface_names_a_stream_that_waits",
        "python_ext/cuda_array_interface.cc",
        "internal::ReadyOn(Stream(), tensor, internal::WithoutGil)",
        OK,
    ),
    (
        "the_exchange_table_names_a_stream_that_waits",
        "python_ext/exchange_api.cc",
        "internal::ReadyOn(Stream(), TensorOf(object), internal::WithoutGil)",
        OK,
    ),
    (
        "a_runtime_answers_on_the_frameworks_stream",
        "bridge/ndbridge/python/exchange.cc",
        "WorkStream(table, view.device)",
        "absl::StatusOr<Stream>(Stream())",
    ),
    (
        "a_tensor_moves_to_another_stream",
        CONVERT + "conform.cc",
        "ReadyOn(require.stream, tensor, waiter)",
        OK,
    ),
    (
        "a_tensor_moves_to_another_stream",
        PLACEMENT,
        "gpu->MakeWait(place.stream, *TensorAccess::Get(source)->ready)",
        OK,
    ),
    (
        "a_download_waits_for_the_event",
        PLACEMENT,
        "gpu->Record(place.stream)",
        "gpu->Record({})",
    ),
    (
        "an_upload_does_not_wait_for_other_streams",
        PLACEMENT,
        "options.alignment, place.stream)",
        "options.alignment, {})",
    ),
    (
        "the_producer_is_held_back_during_a_copy",
        CONVERT + "conform.cc",
        "facts.producer_stream != 0",
        "false",
    ),
    (
        "an_import_follows_its_producer",
        PYTHON + "cuda_sources.cc",
        "(*gpu)->Record(defining)",
        "(*gpu)->Record({})",
    ),
    (
        "an_import_follows_its_producer",
        PYTHON + "cuda_sources.cc",
        "if (handle != 0)",
        "if (false)",
    ),
    (
        "an_import_follows_its_producer",
        PYTHON + "capsule_import.cc",
        '"stream", stream.handle',
        '"stream", 1UL',
    ),
    (
        "managed_memory_is_shared_once_it_is_defined",
        "bridge/ndbridge/python/from_python.cc",
        "if (!HasStreamEvent(tensor))",
        "if (false)",
    ),
    ("a_download_waits_for_the_producer", PLACEMENT, "AwaitReady(source, waiter)", OK),
    ("a_download_waits_for_its_own_copy", TRANSFER, "buffer_.Wait()", OK),
    (
        "a_download_waits_for_its_own_copy",
        TRANSFER,
        "return AwaitStream(gpu, stream)",
        "return " + OK,
    ),
    (
        "copy_into_a_gpu_is_complete",
        CONVERT + "copy.cc",
        "AwaitStream(*gpu, stream)",
        OK,
    ),
    (
        "staging_buffers_are_not_reused_early",
        CUDA + "internal/staging.cc",
        "return Wait();",
        f"return {OK};",
    ),
    (
        "a_pinned_source_lives_until_its_transfer_ends",
        PLACEMENT,
        "ReadsLater(copy.view(), view, conversion)",
        "false",
    ),
    (
        "our_memory_outlives_a_consumers_work_and_its_stream",
        CUDA + "internal/fence.cc",
        "gpu.Finish();",
        "",
    ),
    (
        "memory_goes_back_to_its_producer_after_the_work",
        "bridge/ndbridge/python/internal/owners.cc",
        "rep->kind == OwnerKind::kFenced",
        "false",
    ),
    (
        "a_runtime_keeps_an_import_until_its_work_is_done",
        PYTHON + "cuda_sources.cc",
        "NDBRIDGE_ASSIGN_OR_RETURN(tensor, Fenced(tensor));",
        "",
    ),
    (
        "a_runtimes_memory_outlives_its_consumers_work",
        PYTHON + "capsule_export.cc",
        "NDBRIDGE_ASSIGN_OR_RETURN(result, Fenced(std::move(result)));",
        "",
    ),
    (
        "a_runtimes_memory_outlives_its_consumers_work",
        "python_ext/tensor_type.cc",
        "tensor = internal::Fenced(*std::move(tensor));",
        "",
    ),
    (
        "an_allocation_waits_for_memory_that_was_dropped",
        CUDA + "allocate.cc",
        "DrainCudaReleases();  // The host",
        "//",
    ),
    (
        "pinned_temporaries_are_bounded",
        CUDA + "allocate.cc",
        "> PinnedCache::kMaxBytes",
        "== 1",
    ),
    (
        "managed_memory_is_held_for_the_gpu_that_uses_it",
        CONVERT + "conform.cc",
        "if (!hold)",
        "if (true)",
    ),
]


def run_tests(tree, selection):
    tree.compile("_core", "gpu_probe", "cuda_double")
    return subprocess.run(
        [sys.executable, "-m", "pytest", "-x", "tests/gpu", "-k", selection],
        capture_output=True,
        cwd=tree.root,
        env=tree.env | {"LD_LIBRARY_PATH": str(tree.build / "double")},
        timeout=200,
    ).returncode


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    tree = Tree(tmp_path_factory.mktemp("waits"))
    assert run_tests(tree, " or ".join(wait[0] for wait in WAITS)) == 0
    return tree


@pytest.mark.parametrize(("test", "name", "old", "new"), WAITS)
def test_a_test_fails_without_the_wait(tree, test, name, old, new):
    with tree.changed(name, old, new):
        assert run_tests(tree, test) in (pytest.ExitCode.TESTS_FAILED, -signal.SIGABRT)
