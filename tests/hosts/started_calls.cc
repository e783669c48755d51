// Function::Start in this process. As in scenarios.cc, each test runs in a
// process of its own.

#include <atomic>
#include <cstdint>
#include <future>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "ndbridge/embed/loan.h"
#include "ndbridge/worker/internal/tasks.h"
#include "tests/cpp/workers/out_of_turn.h"
#include "tests/hosts/support.h"

namespace ndbridge::test {
namespace {

Function Startable(const char* name) {
  return Must(Function::FromScript(OutOfTurnScript(), name));
}

Interpreter StartWithPackage() {
  return Must(Interpreter::Start({.module_paths = {WORKER_PACKAGE}}));
}

TEST(Host, StartsMoreCallsThanItHasThreads) {
  const Interpreter python = StartWithPackage();
  const Function meet = Startable("meet");
  const Function plain = Startable("plain");
  const Function echo = Startable("echo");
  constexpr int kCalls = 4 * internal::kThreadsOfLane;
  std::atomic<int64_t> sum = 0;
  // It could not wait for these with the GIL, or on the loop's thread.
  const auto on_done = [&](const absl::StatusOr<Value>& result) {
    const Value again = Must(Must(plain.Start({Must(result)})).Await());
    sum += As<int64_t>(Must(echo.Start({again})).Await());
  };
  std::vector<PendingCall> calls;
  calls.reserve(kCalls);
  for (int i = 0; i < kCalls; ++i)
    calls.push_back(Must(meet.Start({i, kCalls}, on_done)));
  for (int i = 0; i < kCalls; ++i) EXPECT_EQ(As<int64_t>(calls[i].Await()), i);
  EXPECT_EQ(sum, kCalls * (kCalls - 1) / 2);

  const Function fail = Startable("fail");
  for (const char* kind : {"key", "exit", "result"}) {
    const absl::Status started = Must(fail.Start({kind})).Await().status();
    EXPECT_EQ(started.code(), fail(kind).status().code());
    EXPECT_EQ(started.message(), fail(kind).status().message());
  }
  // An error that is kept does not keep the arguments.
  const Loan loan = Must(Loan::Allocate(DType::kFloat32, {4}));
  const absl::Status kept = Must(fail.Start({loan.tensor()})).Await().status();
  EXPECT_THAT(kept, FailsWith("in fail"));
  EXPECT_TRUE(Eventually([&] { return !loan.InUse(); }));

  EXPECT_THAT(WithGil([&] {
                return Must(Startable("wait_at").Start({"a"})).Await().status();
              }),
              FailsWith("holds the GIL"));
  const HostFunction await = [&](const Tuple&) {
    return Must(echo.Start({1})).Await();
  };
  ASSERT_THAT(python.AddModule("host", {{"wait", await}}), IsOk());
  EXPECT_THAT(Startable("run_in_task")("host.wait()"),
              FailsWith("another coroutine"));
  Must(Startable("open_gate")("a"));
}

TEST(Host, StopsAStartedCallInEveryState) {
  const Interpreter python = StartWithPackage();
  const Function seen = Startable("seen");
  const auto cancel = [&](const PendingCall& call, const char* note) {
    EXPECT_TRUE(ComesToNote(seen, note));
    call.Cancel();
    EXPECT_TRUE(absl::IsCancelled(call.Await().status()));
    return call.Await();
  };
  cancel(Must(Startable("spin_plainly").Start({})), "spinning").IgnoreError();
  cancel(Must(Startable("wait_at").Start({"never"})), "never").IgnoreError();
  // It cleans up in the background, which it cannot while another task spins.
  ASSERT_TRUE(ComesToNote(seen, "never left"));
  cancel(Must(Startable("spin").Start({})), "left spinning").IgnoreError();
  EXPECT_THAT(cancel(Must(Startable("block_plainly").Start({})), "blocked"),
              FailsWith("goes on in the background"));
  Must(Startable("unblock")());
  const Function wait_at = Startable("wait_at");
  EXPECT_THAT(Must(wait_at.Start({"never"}, Within(20).deadline)).Await(),
              IsLate());

  // These fill the threads, and one more for the thread that awaits.
  std::promise<void> release;
  const std::shared_future<void> released = release.get_future();
  std::atomic<int> held = 0;
  const HostFunction hold = [&](const Tuple&) {
    ++held;
    released.wait();
    return Value();
  };
  ASSERT_THAT(python.AddModule("host", {{"hold", hold}}), IsOk());
  const Function run = Startable("run");
  std::vector<PendingCall> calls;
  for (int i = 0; i <= internal::kThreadsOfLane; ++i)
    calls.push_back(Must(run.Start({"host.hold()"})));
  ASSERT_TRUE(Eventually([&] { return held >= internal::kThreadsOfLane; }));
  const Value source = "notes.append('ran')";
  const PendingCall queued = Must(run.Start({source}));
  EXPECT_THAT(Must(run.Start({source}, Within(20).deadline)).Await(), IsLate());
  cancel(queued, "").IgnoreError();
  // A call is not left behind inside a host function.
  calls[0].Cancel();
  Sleep(250);
  EXPECT_FALSE(calls[0].done());
  release.set_value();
  for (const PendingCall& call : calls)
    EXPECT_EQ(call.Await().ok(), &call != calls.data());
  EXPECT_EQ(As<std::string>(seen()).find("ran"), std::string::npos);
}

TEST(Host, ShutdownFinishesEveryStartedCall) {
  Interpreter python = StartWithPackage();
  const Function plain = Startable("plain");
  const Function sleep = Must(Function::FromModule("asyncio", "sleep"));
  std::atomic<int> finished = 0;
  const auto count = [&](const auto&) { ++finished; };
  const PendingCall begun = Must(sleep.Start({0.2, 7}, count));
  Must(Must(Startable("echo").Start({0})).Await());
  for (int i = 0; i < 200; ++i)
    Must((i % 2 == 0 ? plain : sleep).Start({0}, count));
  EXPECT_THAT(python.Shutdown(), IsOk());
  EXPECT_EQ(finished, 201);
  EXPECT_TRUE(begun.done());
  EXPECT_THAT(plain.Start({0}, count), FailsWith("shut down"));
}

TEST(Host, ShutsDownWhenAStartedCallIsDone) {
  Interpreter python = StartWithPackage();
  const auto end = [&](const auto&) { EXPECT_THAT(python.Shutdown(), IsOk()); };
  const Function echo = Startable("echo");
  EXPECT_EQ(As<int64_t>(Must(echo.Start({1}, end)).Await()), 1);
  EXPECT_THAT(echo(1), FailsWith("shut down"));
}

}  // namespace
}  // namespace ndbridge::test
