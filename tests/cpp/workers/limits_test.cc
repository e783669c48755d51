// Calls that pass their deadline or are cancelled.

#include <chrono>
#include <csignal>
#include <cstdint>
#include <filesystem>
#include <future>
#include <iostream>
#include <string>
#include <vector>

#include "ndbridge/core/views.h"
#include "tests/cpp/workers/support.h"

namespace ndbridge::test {
namespace {

using absl::StatusCode;
using ::testing::AllOf;

// With this grace, a caller that waits for the worker hangs the test.
const WorkerOptions kNeverKilled = {.grace = std::chrono::hours(1)};

// Cancels a call of `function` once that has touched the file that is its last
// argument.
absl::Status CancelInside(const Function& function, std::vector<Value> values,
                          const Scratch& scratch) {
  std::filesystem::remove(scratch.Path("in"));
  values.emplace_back(scratch.Path("in"));
  Cancellation stop;
  auto call = std::async(std::launch::async, [&] {
    return function.CallWith(values, {.cancellation = &stop}).status();
  });
  EXPECT_TRUE(Eventually([&] { return scratch.Has("in"); }));
  stop.Cancel();
  return call.get();
}

TEST(Limits, InterruptACallAndTheWorkerKeepsItsObjects) {
  const Scratch scratch;
  const Worker worker = NewWorker(kNeverKilled);
  const Function hang = In(worker, "hang");
  const Object script = ScriptIn(worker);
  const Object model = Must(script.CallMethod("Model", {7}));
  std::vector<std::string> kinds = {"loop", "await"};
  if (!NDBRIDGE_WINDOWS) {
    kinds.insert(kinds.end(), {"sleep", "lock", "with", "queue", "socket",
                               "child", "regex"});
  }
  for (const std::string& kind : kinds) {
    SCOPED_TRACE(kind);
    EXPECT_THAT(CancelInside(hang, {kind}, scratch),
                HasCode(StatusCode::kCancelled, "was cancelled"));
    EXPECT_EQ(As<int64_t>(model.Attribute("gain")), 7);
    EXPECT_THAT(kind == "await"
                    ? hang.CallWith({kind}, Soon(20)).status()
                    : script.CallMethod("hang", {kind}, {}, Soon(20)).status(),
                HasCode(StatusCode::kDeadlineExceeded, "deadline"));
    EXPECT_EQ(As<int64_t>(model.Attribute("gain")), 7);
  }
  // On a busy machine the caller may leave before the reply.
  EXPECT_TRUE(Eventually([&] {
    const absl::Status late = hang.CallWith({"loop"}, Soon(20)).status();
    return ::testing::Value(late, FailsWith("its deadline\nTraceback")) &&
           ::testing::Value(late, FailsWith("in hang"));
  }));
}

TEST(Limits, LeaveCleanupAndTheNextCallAlone) {
  const Scratch scratch;
  const Worker worker = NewWorker(kNeverKilled);
  EXPECT_THAT(CancelInside(In(worker, "clean_up_slowly"), {}, scratch),
              HasCode(StatusCode::kCancelled, "cancelled"));
  EXPECT_TRUE(As<bool>(In(worker, "is_clean")()));
  // Each of these ends at about its deadline, so that the two messages cross.
  const Function nap = In(worker, "nap");
  for (int i = 0; i < 40; ++i) {
    nap.CallWith({0.0005 + i * 0.00002}, Soon(1)).IgnoreError();
    ASSERT_THAT(nap.CallWith({0.006}, Soon(60'000)), IsOk());
  }
}

TEST(Faults, TheWakeSignalLeavesNoLockHeld) {
  if (NDBRIDGE_WINDOWS) GTEST_SKIP() << "Windows has no such signal";
  const Scratch scratch;
  const Worker worker = NewWorker(kNeverKilled);
  for (int i = 0; i < 3; ++i) {
    EXPECT_THAT(CancelInside(In(worker, "lock_natively"), {}, scratch),
                HasCode(StatusCode::kCancelled, "cancelled"));
    ASSERT_FALSE(As<bool>(In(worker, "is_locked")()));
  }
}

TEST(Limits, ACallerLeavesWhileItsCallFinishes) {
  const Scratch scratch;
  const WorkerPool pool = Must(WorkerPool::Start(2, InThisBuild(kNeverKilled)));
  const Worker& worker = pool.workers()[0];
  const Object model = Must(ScriptIn(worker).CallMethod("Model", {7}));
  const Function fill = In(pool, "fill");
  const Tensor both = Filled(8, 0, /*shared=*/true);
  const Tensor out = Must(Slice(both, {Index::Range(0, 4)}));
  const Tensor other = Must(Slice(both, {Index::Range(4, 8)}));
  EXPECT_THAT(
      CancelInside(In(worker, "fill_late"), {out, scratch.Path("go")}, scratch),
      HasCode(StatusCode::kCancelled, "still busy"));
  // The other worker serves on, but not with memory that may yet be written.
  EXPECT_THAT(fill(other, 2), IsOk());
  EXPECT_THAT(fill.CallWith({both, 2}, Soon(200)),
              HasCode(StatusCode::kDeadlineExceeded, "may still write"));
  auto retry = std::async(std::launch::async, [&] { return fill(out, 2); });
  scratch.Write("go", "");
  EXPECT_THAT(retry.get(), IsOk());
  EXPECT_EQ(As<int64_t>(model.Attribute("gain")), 7);
  EXPECT_TRUE(IsAll(both, 2));
}

TEST(Limits, AMessageIsFinishedFromAnyPoint) {
  const Worker worker = NewWorker(kNeverKilled);
  const Object script = ScriptIn(worker);
  const Function echo = In(worker, "echo");
  const Value text = std::string(4 << 20, 'x');
  for (int ms = 1; !echo.CallWith({&text, 1}, Soon(ms)).ok(); ms += 1 + ms / 4)
    ASSERT_EQ(As<int64_t>(script.CallMethod("echo", {ms})), ms);
}

TEST(Limits, TheObjectThatALateCallMakesIsFreed) {
  const Scratch scratch;
  const Worker worker = NewWorker();
  const Object script = ScriptIn(worker);
  Cancellation stop;
  auto call = std::async(std::launch::async, [&] {
    return script.CallMethod(
        "late_marker",
        {scratch.Path("freed"), scratch.Path("in"), scratch.Path("go")}, {},
        {.cancellation = &stop});
  });
  ASSERT_TRUE(Eventually([&] { return scratch.Has("in"); }));
  stop.Cancel();
  EXPECT_THAT(call.get(), HasCode(StatusCode::kCancelled, "still busy"));
  scratch.Write("go", "");
  EXPECT_TRUE(Eventually([&] { return scratch.Has("freed"); }));
  EXPECT_THAT(script.CallMethod("pid"),
              IsOk());  // The default grace is enough.
}

TEST(Limits, KillOnlyAWorkerThatDoesNotAnswer) {
  const Scratch scratch;
  for (const int grace : {0, 200}) {
    const Worker worker =
        NewWorker({.grace = std::chrono::milliseconds(grace)});
    const Function hang = In(worker, "hang");
    const Object script = ScriptIn(worker);
    EXPECT_THAT(CancelInside(hang, {"native"}, scratch),
                HasCode(StatusCode::kCancelled,
                        grace == 0 ? "so the worker" : "still busy"));
    EXPECT_THAT(script.Attribute("kept"),
                HasCode(StatusCode::kFailedPrecondition, "grace period"));
    EXPECT_THAT(In(worker, "echo")(1), IsOk());
  }
}

TEST(Limits, ShutdownWaitsForALateCallUpToItsOwnLimit) {
  const Scratch scratch;
  Worker worker = NewWorker({.grace = std::chrono::hours(1),
                             .shutdown_limit = std::chrono::milliseconds(50)});
  EXPECT_THAT(CancelInside(In(worker, "hang"), {"native"}, scratch),
              FailsWith("still busy"));
  EXPECT_THAT(worker.Shutdown(),
              HasCode(StatusCode::kDeadlineExceeded, "killed"));
}

TEST(Driven, IsInterruptedAmongLocks) {
  const Worker worker = NewWorker({.grace = std::chrono::minutes(1)});
  const Object contest = Must(ScriptIn(worker).CallMethod("Contest"));
  const int count = std::stoi(internal::EnvironmentText("COUNT"));
  for (int i = 0; i < count; ++i) {
    ASSERT_THAT(contest.CallMethod("run", {}, {}, Soon(1 + i % 7)),
                HasCode(StatusCode::kDeadlineExceeded, "deadline"));
    ASSERT_THAT(contest.CallMethod("await_rival", {}, {}, Soon(60'000)),
                IsOk());
  }
}

// pytest gives it an error output that nobody reads, and a stream of signals.
TEST(Driven, KeepsItsLimits) {
  std::signal(SIGINT, [](int) {});
  std::cout << "ready\n" << std::flush;
  const auto late = HasCode(StatusCode::kDeadlineExceeded, "deadline");
  const WorkerPool pool = Must(WorkerPool::Start(2, InThisBuild(kNeverKilled)));
  const Worker& worker = pool.workers()[0];
  const Function send = In(pool.workers()[1], "send_signal");
  const Function keep = In(worker, "keep");
  const Function stop = In(worker, "stop_after_replying");
  const Object script = ScriptIn(worker);
  const int64_t id = worker.process_id();
  const auto expect_it_goes_on = [&] {
    Must(send(id, "SIGCONT"));
    EXPECT_EQ(Must(Must(script.Attribute("kept")).Length()), 0);
  };

  // It does not read a long request, and later must not carry that out.
  Must(send(id, "SIGSTOP"));
  EXPECT_THAT(keep.CallWith({std::string(8 << 20, 'x')}, Soon(200)), late);
  expect_it_goes_on();

  // It stops once it has sent a handle. Now and then the host is too quick.
  EXPECT_TRUE(Eventually([&] {
    const absl::Status status = stop.CallWith({}, Soon(500)).status();
    EXPECT_TRUE(Eventually([&] {
      Must(send(id, "SIGCONT"));
      return script.CallMethod("pid", {}, {}, Soon(100)).ok();
    }));
    return ::testing::Value(status, FailsWith("still busy"));
  }));
  expect_it_goes_on();

  // It waits for room to print, and then it dies.
  EXPECT_THAT(In(worker, "hang").CallWith({"print"}, Soon(500)), late);
  EXPECT_EQ(As<int64_t>(script.CallMethod("pid")), id);
  EXPECT_THAT(Must(worker.Import("os")).CallMethod("_exit", {7}),
              HasCode(StatusCode::kUnavailable, "code 7"));
  EXPECT_THAT(In(worker, "crash")("exit"),
              AllOf(FailsWith("code 7"), FailsWith("last words")));
  EXPECT_THAT(keep(1), IsOk());
}

}  // namespace
}  // namespace ndbridge::test
