// How a pool counts and spreads the calls of `async def` functions.

#include <cstdint>
#include <future>
#include <vector>

#include "tests/cpp/workers/service.h"

namespace ndbridge::test {
namespace {

using absl::StatusCode;

// Returns once the worker has given back the turn of each earlier call.
void AwaitTurnOf(const Worker& worker) { Served(worker, "pid"); }

TEST(Pending, CallsGoToTheLeastBusyWorkerUpToItsLimit) {
  const Scratch scratch;
  const Gate gate(scratch);
  WorkerPool pool = NewPool(2, {.max_concurrent = 20});
  const Function hold = Served(pool, "hold_later");
  std::vector<PendingCall> calls;
  int threads = 0;
  for (int i = 1; i <= 40; ++i) {
    calls.push_back(Begin(hold, {gate.path()}));
    // An operation on an Object needs the turn, but is not held to the limit.
    for (const Worker& worker : pool.workers()) Must(worker.Import("math"));
    if (i == 2) threads = ThreadsInProcess();
    if (i % 2 != 0) continue;
    // Maintenance may have had a worker's turn.
    EXPECT_NEAR(pool.workers()[1].health().running, i / 2.0, 3);
  }
  EXPECT_LE(ThreadsInProcess(), threads + 10);
  auto blocking =
      std::async(std::launch::async, [&] { return hold(gate.path()); });
  EXPECT_TRUE(Eventually([&] { return pool.health().queued == 1; }));
  EXPECT_EQ(pool.health().running, 40);

  calls.back().Cancel();
  EXPECT_THAT(Ended(calls.back()), HasCode(StatusCode::kCancelled, "cancel"));
  calls.pop_back();
  EXPECT_TRUE(Eventually([&] { return pool.health().queued == 0; }));
  EXPECT_THAT(pool.Drain(Soon(1)), HasCode(StatusCode::kDeadlineExceeded, ""));
  gate.Open();
  EXPECT_THAT(pool.Drain(Soon(120'000)), IsOk());
  for (const PendingCall& call : calls) EXPECT_TRUE(call.done());
  for (const PendingCall& call : calls) EXPECT_THAT(Ended(call), IsOk());
  EXPECT_THAT(blocking.get(), IsOk());
}

TEST(Pending, ReplacementResizeAndShutdownWaitForThem) {
  const Scratch scratch;
  const Gate gates[] = {Gate(scratch, "a"), Gate(scratch, "b")};
  WorkerPool pool = NewPool(2, {.max_calls = 4});
  const Worker& first = pool.workers()[0];
  const Function hold = Served(first, "hold_later");
  const int64_t id = first.process_id();
  const PendingCall removed =
      Begin(Served(pool.workers()[1], "hold_later"), {gates[0].path()});
  std::vector<PendingCall> calls;
  calls.reserve(4);
  for (int i = 0; i < 4; ++i) calls.push_back(Begin(hold, {gates[0].path()}));
  const PendingCall next = Begin(hold, {gates[1].path()});
  AwaitTurnOf(first);
  EXPECT_EQ(first.health().running, 4);
  EXPECT_EQ(first.health().queued, 1);
  auto shrunk = std::async(std::launch::async, [&] { return pool.Resize(1); });
  ASSERT_TRUE(Eventually([&] { return pool.health().size == 1; }));
  gates[0].Open();
  EXPECT_THAT(shrunk.get(), IsOk());
  EXPECT_THAT(Ended(removed), IsOk());
  for (const PendingCall& call : calls) EXPECT_EQ(As<int64_t>(Ended(call)), id);

  ASSERT_TRUE(Eventually([&] { return first.health().running == 1; }));
  auto ended = std::async(std::launch::async, [&] { return pool.Shutdown(); });
  EXPECT_TRUE(Eventually([&] { return !first.Import("math").ok(); }));
  gates[1].Open();
  EXPECT_THAT(ended.get(), IsOk());
  EXPECT_NE(As<int64_t>(Ended(next)), id);
}

TEST(Pending, EachEndsOnItsVersionOrWithItsProcess) {
  const Scratch scratch;
  const Gate gate(scratch);
  const auto write = [&](int version) {
    return scratch.Write("awaiting.py", absl::StrCat(R"(
import asyncio, os
async def version(gate):
    while gate and not os.path.exists(gate):
        await asyncio.sleep(0.002)
    return VERSION
VERSION = )",
                                                     version));
  };
  const Worker worker = NewWorker();
  const Script script = Must(worker.LoadScript(write(1)));
  const Function version = Must(script.GetFunction("version"));
  const PendingCall old = Begin(version, {gate.path()});
  write(22);
  ASSERT_THAT(script.Reload(Soon(120'000)), IsOk());
  EXPECT_EQ(As<int64_t>(version("")), 22);
  gate.Open();
  EXPECT_EQ(As<int64_t>(Ended(old)), 1);

  const Tuple never = {scratch.Path("never")};
  EXPECT_THAT(Ended(Begin(version, never, Soon(50).deadline)),
              HasCode(StatusCode::kDeadlineExceeded, "deadline"));
  const PendingCall lost = Begin(version, never);
  AwaitTurnOf(worker);
  KillProcess(worker.process_id());
  EXPECT_THAT(Ended(lost), HasCode(StatusCode::kUnavailable, "the worker"));
  EXPECT_EQ(As<int64_t>(version("")), 22);
  EXPECT_EQ(worker.health().running, 0);
}

}  // namespace
}  // namespace ndbridge::test
