// Calls of workers for which no thread waits.

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <future>
#include <memory>
#include <string>
#include <vector>

#include "tests/cpp/workers/service.h"

namespace ndbridge::test {
namespace {

using absl::StatusCode;

TEST(Started, ThousandsShareOneFairQueueAndFewThreads) {
  constexpr int kCalls = 2000;
  const Scratch scratch;
  const Gate gate(scratch);
  Worker worker = NewWorker({.max_queued = kCalls + 1});
  const Function note = Served(worker, "note");
  const PendingCall first = Begin(Served(worker, "hold"), {gate.path()});
  const int threads = ThreadsInProcess();
  std::atomic<int> done = 0;
  std::vector<PendingCall> calls;
  std::future<int64_t> blocking;
  for (int i = 0; i < kCalls; ++i) {
    if (i == kCalls / 2) {
      blocking =
          std::async(std::launch::async, [&] { return As<int64_t>(note(0)); });
      ASSERT_TRUE(Eventually([&] { return worker.health().queued == i + 1; }));
    }
    calls.push_back(Begin(note, {i}, [&](const auto&) { ++done; }));
  }
  EXPECT_LE(ThreadsInProcess(), threads + 2);
  EXPECT_EQ(worker.health().running, 1);
  EXPECT_EQ(worker.health().queued, kCalls + 1);
  EXPECT_FALSE(first.done());
  EXPECT_THAT(note(0), HasCode(StatusCode::kResourceExhausted, "queue"));
  EXPECT_THAT(note.Start({0}, [&](const auto&) { ++done; }),
              HasCode(StatusCode::kResourceExhausted, "queue"));

  gate.Open();
  int most = 0;
  EXPECT_TRUE(Eventually([&] {
    most = std::max(most, ThreadsInProcess());
    return done == kCalls;
  }));
  EXPECT_LE(most, threads + 20);
  EXPECT_EQ(blocking.get(), kCalls / 2 + 1);
  for (int i = 0; i < kCalls; ++i)
    ASSERT_EQ(As<int64_t>(Ended(calls[i])), i + 1 + (i >= kCalls / 2));
  EXPECT_EQ(worker.health().calls, kCalls + 2);
  EXPECT_THAT(worker.Shutdown(), IsOk());
  EXPECT_EQ(done, kCalls);
}

TEST(Started, LimitsHoldInTheQueueAndDuringTheCall) {
  const Scratch scratch;
  const Gate gate(scratch);
  const Worker worker = NewWorker({.grace = std::chrono::minutes(1)});
  const Function note = Served(worker, "note");
  const PendingCall holding = Begin(Served(worker, "hold"), {gate.path()});
  ASSERT_TRUE(gate.Holds(worker));
  const PendingCall patient = Begin(note, {0}, Soon(600'000).deadline);
  const PendingCall cancelled = Begin(note, {0});
  for (const int ms : {20, 0}) {
    EXPECT_THAT(Ended(Begin(note, {0}, Soon(ms).deadline)),
                HasCode(StatusCode::kDeadlineExceeded, "queue"));
  }
  cancelled.Cancel();
  EXPECT_EQ(worker.health().queued, 1);
  EXPECT_THAT(Ended(cancelled), HasCode(StatusCode::kCancelled, "queue"));
  holding.Cancel();
  EXPECT_THAT(Ended(holding), HasCode(StatusCode::kCancelled, "cancelled"));
  EXPECT_EQ(As<int64_t>(Ended(patient)), 1);
  patient.Cancel();
  EXPECT_EQ(As<int64_t>(Ended(patient)), 1);
  EXPECT_EQ(worker.health().restarts, 0);
}

TEST(Started, CallbacksMayUseThePoolAndDropIt) {
  auto pool = std::make_shared<WorkerPool>(NewPool(1));
  const Function pid = Served(*pool, "pid");
  const int64_t id = As<int64_t>(pid());

  // Each waits for all the others, and for calls of its own.
  constexpr int kCallbacks = 8;
  std::atomic<int> entered = 0;
  const auto meet = [&](const absl::StatusOr<Value>& result) {
    ++entered;
    EXPECT_TRUE(Eventually([&] { return entered == kCallbacks; }));
    EXPECT_EQ(As<int64_t>(result), As<int64_t>(pid()));
    EXPECT_EQ(As<int64_t>(Ended(Begin(pid))), id);
  };
  std::vector<PendingCall> calls;
  calls.reserve(kCallbacks);
  for (int i = 0; i < kCallbacks; ++i) calls.push_back(Begin(pid, {}, meet));
  for (const PendingCall& call : calls) EXPECT_THAT(Ended(call), IsOk());

  const auto drop = [&](const absl::StatusOr<Value>&) {
    EXPECT_THAT(pool->Drain(Soon(120'000)), IsOk());
    pool = nullptr;
  };
  EXPECT_THAT(Ended(Begin(pid, {}, drop)), IsOk());
  EXPECT_THAT(pid.Start({}),
              HasCode(StatusCode::kFailedPrecondition, "shut down"));
}

TEST(Started, ShutdownEndsEachCallOnce) {
  const Scratch scratch;
  const Gate gate(scratch);
  Worker worker = NewWorker();
  const Function note = Served(worker, "note");
  const PendingCall holding = Begin(Served(worker, "hold"), {gate.path()});
  std::atomic<int> refused = 0;
  const auto count = [&](const absl::StatusOr<Value>& result) {
    EXPECT_THAT(result, HasCode(StatusCode::kFailedPrecondition, "shut down"));
    if (++refused == 100) gate.Open();
  };
  for (int i = 0; i < 100; ++i) Begin(note, {i}, count);
  EXPECT_THAT(worker.Shutdown(), IsOk());
  EXPECT_EQ(refused, 100);
  EXPECT_TRUE(holding.done());
  EXPECT_THAT(Ended(holding), IsOk());
}

TEST(Started, AFailedRestartEndsTheQueuedCalls) {
  const Scratch scratch;
  const Gate gate(scratch);
  const Worker worker = NewWorker({.environment = FailingStarts(scratch)});
  const Function pid = Served(worker, "pid");
  const PendingCall holding = Begin(Served(worker, "hold"), {gate.path()});
  const PendingCall queued[] = {Begin(pid), Begin(pid)};
  ASSERT_TRUE(gate.Holds(worker));
  scratch.Write("broken", "");
  KillProcess(worker.process_id());
  EXPECT_THAT(Ended(holding), HasCode(StatusCode::kUnavailable, "the worker"));
  for (const PendingCall& call : queued)
    EXPECT_THAT(Ended(call), HasCode(StatusCode::kUnavailable, "cannot start"));
  EXPECT_GE(worker.health().restarts, 2);
  EXPECT_EQ(worker.health().ready, 0);
  EXPECT_THAT(worker.health().last_failure,
              HasCode(StatusCode::kUnavailable, "code 9"));
}

}  // namespace
}  // namespace ndbridge::test
