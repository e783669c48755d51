// Workers that are replaced after some calls, or at a memory limit.

#include <chrono>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "ndbridge/platform/internal/resident_memory.h"
#include "tests/cpp/workers/service.h"

namespace ndbridge::test {
namespace {

using absl::StatusCode;

TEST(Replacement, RefusesWrongOptions) {
  const auto start = [](const WorkerOptions& options) {
    return Worker::Start(InThisBuild(options));
  };
  EXPECT_THAT(start({.max_calls = -1}), FailsWith("max_calls"));
  EXPECT_THAT(start({.max_memory = -1}), FailsWith("max_memory"));
  EXPECT_THAT(start({.max_concurrent = 0}), FailsWith("max_concurrent"));
  EXPECT_THAT(start({.environment_of_each = {{}, {{"A=B", ""}}}}),
              FailsWith("name of a variable"));
}

TEST(Replacement, AfterItsCallsLosesOnlyObjects) {
  const Worker worker = NewWorker({.max_queued = 0, .max_calls = 2});
  const Function note = Served(worker, "note");
  const Function new_shared = Served(worker, "new_shared");
  const Object math = Must(worker.Import("math"));
  EXPECT_EQ(As<int64_t>(note(0)), 1);
  EXPECT_THAT(math.Attribute("pi"), IsOk());
  const auto last_result = As<Tensor>(new_shared(5));
  EXPECT_EQ(worker.health().replaced, 1);
  EXPECT_EQ(As<int64_t>(note(0)), 1);
  EXPECT_TRUE(IsAll(last_result, 5));
  EXPECT_THAT(math.Attribute("pi"),
              HasCode(StatusCode::kFailedPrecondition, "been replaced"));
  EXPECT_EQ(worker.health().restarts, 0);
  EXPECT_THAT(worker.health().last_failure, IsOk());
}

TEST(Replacement, APoolServesItsQueueAndStaggersItsWorkers) {
  const WorkerPool pool = NewPool(2, {.max_calls = 10});
  const Function pid = Served(pool, "pid");
  const int64_t second = pool.workers()[1].process_id();
  std::vector<PendingCall> calls;
  calls.reserve(30);
  for (int i = 0; i < 5; ++i)
    calls.push_back(Begin(Served(pool.workers()[1], "pid")));
  for (int i = 0; i < 25; ++i) calls.push_back(Begin(pid));
  std::map<int64_t, int> served;
  for (const PendingCall& call : calls)
    EXPECT_LE(++served[As<int64_t>(Ended(call))], 10);
  EXPECT_EQ(served[second], 5);
  EXPECT_GE(pool.health().replaced, 2);
  EXPECT_EQ(pool.health().restarts, 0);
}

TEST(Replacement, KillsAProcessThatDoesNotExit) {
  const Worker worker = NewWorker(
      {.shutdown_limit = std::chrono::milliseconds(50), .max_calls = 1});
  const Function outstay = Served(worker, "outstay");
  const int64_t first = As<int64_t>(outstay());
  EXPECT_NE(As<int64_t>(outstay.CallWith({}, Soon(120'000))), first);
  EXPECT_EQ(worker.health().restarts, 0);
}

// The limit is then one and a half times what the worker starts with.
TEST(Replacement, AtAMemoryLimitDoesNotLoopOrCountSharedTensors) {
  const Worker worker = NewWorker({.max_memory = 1});
  const int64_t first = worker.process_id();
  const int64_t fresh = internal::OwnResidentBytes(first);
  ASSERT_GT(fresh, 1 << 20);
  const Function grow = Served(worker, "grow");
  for (int i = 0; i < 100; ++i) ASSERT_EQ(As<int64_t>(grow(0)), first);
  EXPECT_EQ(As<int64_t>(grow(fresh >> 20)), first);
  EXPECT_TRUE(Eventually([&] { return worker.health().replaced == 1; }));
  EXPECT_NE(As<int64_t>(grow(0)), first);

  // ThreadSanitizer makes the growth below several times as large.
  const Worker roomy = NewWorker({.max_memory = 8 * fresh});
  const int64_t id = roomy.process_id();
  // Only Linux surely tells the two apart, and a sanitizer shadows both.
  if (NDBRIDGE_LINUX && std::string(WORKER_PRELOAD).empty()) {
    const Function fill = Served(roomy, "fill");
    Must(fill(Filled(1, 0, /*shared=*/true)));  // This imports NumPy.
    const int64_t before = internal::OwnResidentBytes(id);
    const Tensor over_the_limit = Filled(2 * fresh, 0, /*shared=*/true);
    EXPECT_EQ(As<int64_t>(fill(over_the_limit)), id);
    EXPECT_LT(internal::OwnResidentBytes(id) - before, fresh / 2);
  }
  EXPECT_EQ(As<int64_t>(Served(roomy, "grow")(fresh >> 20)), id);
  EXPECT_EQ(As<int64_t>(Served(roomy, "grow")(0)), id);
  EXPECT_EQ(worker.health().restarts + roomy.health().replaced, 0);
}

}  // namespace
}  // namespace ndbridge::test
