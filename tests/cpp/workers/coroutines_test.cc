// Functions that are `async def`, in a worker.

#include <atomic>
#include <chrono>
#include <cstdint>
#include <future>
#include <string>
#include <thread>
#include <vector>

#include "ndbridge/worker/internal/tasks.h"
#include "tests/cpp/workers/out_of_turn.h"

namespace ndbridge::test {
namespace {

using absl::StatusCode;

TEST(Coroutines, ServeSeveralCallsAtOnce) {
  const Worker worker = NewWorker();
  const Function meet = Aside(worker, "meet");
  std::vector<PendingCall> calls;
  calls.reserve(39);
  for (int i = 0; i < 39; ++i) calls.push_back(Must(meet.Start({i, 40})));
  EXPECT_EQ(As<int64_t>(meet(39, 40)), 39);
  for (int i = 0; i < 39; ++i) EXPECT_EQ(As<int64_t>(calls[i].Await()), i);

  // A result may overtake the reply that announces it.
  const Function echo = Aside(worker, "echo");
  for (int i = 0; i < 200; ++i) ASSERT_EQ(As<int64_t>(echo(i)), i);
  const std::string text(3 << 20, 'x');
  EXPECT_TRUE(As<std::string>(echo(text)) == text);

  const Function fail = Aside(worker, "fail");
  EXPECT_TRUE(IsPythonError(fail("exit").status(), "SystemExit"));
  EXPECT_THAT(fail("key"), HasCode(StatusCode::kUnknown, "in fail"));
  EXPECT_THAT(fail("result"), HasCode(StatusCode::kInvalidArgument, "Object"));

  // Memory stays valid while other calls come and go.
  for (const bool shared : {false, true}) {
    const std::string gate = shared ? "shared" : "private";
    const PendingCall sum =
        Must(Aside(worker, "add_at")
                 .Start({gate, Filled(1 << 16, 1, shared), shared}));
    ASSERT_TRUE(ComesToNote(Aside(worker, "seen"), gate));
    EXPECT_TRUE(IsAll(As<Tensor>(echo(Filled(1 << 16, 7, shared))), 7));
    Must(Aside(worker, "open_gate")(gate));
    const auto result = As<Tensor>(sum.Await());
    EXPECT_TRUE(IsAll(As<Tensor>(echo(Filled(1 << 16, 8, shared))), 8));
    EXPECT_TRUE(IsAll(result, 2));
  }

  const PendingCall lost = Must(Aside(worker, "wait_at").Start({"lost"}));
  ASSERT_TRUE(ComesToNote(Aside(worker, "seen"), "lost"));
  EXPECT_THAT(Aside(worker, "crash")(), HasCode(StatusCode::kUnavailable, "3"));
  EXPECT_THAT(lost.Await(), HasCode(StatusCode::kUnavailable, "code 3"));
  EXPECT_EQ(As<int64_t>(echo(1)), 1);
}

TEST(Coroutines, StopAtTheirLimits) {
  const Worker worker = NewWorker({.grace = std::chrono::hours(1)});
  const int64_t process = worker.process_id();
  const Function seen = Aside(worker, "seen");
  const Function wait_at = Aside(worker, "wait_at");
  const PendingCall other = Must(wait_at.Start({"other"}));
  const PendingCall waiting = Must(wait_at.Start({"never"}));
  ASSERT_TRUE(ComesToNote(seen, "other never"));
  waiting.Cancel();
  EXPECT_THAT(waiting.Await(), HasCode(StatusCode::kCancelled, "cancelled"));
  EXPECT_TRUE(ComesToNote(seen, "never left"));
  // On a busy machine the caller may leave before the result.
  EXPECT_TRUE(Eventually([&] {
    const absl::Status late = wait_at.CallWith({"never"}, Soon(20)).status();
    EXPECT_THAT(late, HasCode(StatusCode::kDeadlineExceeded, "deadline"));
    return ::testing::Value(late, FailsWith("in wait_at"));
  }));
  EXPECT_THAT(Must(wait_at.Start({"never"}, Soon(20).deadline)).Await(),
              HasCode(StatusCode::kDeadlineExceeded, "deadline"));

  const PendingCall spinning = Must(Aside(worker, "spin").Start({}));
  ASSERT_TRUE(ComesToNote(seen, "spinning"));
  spinning.Cancel();
  EXPECT_THAT(spinning.Await(), HasCode(StatusCode::kCancelled, "cancelled"));
  Must(Aside(worker, "open_gate")("other"));
  EXPECT_THAT(other.Await(), IsOk());
  EXPECT_EQ(worker.process_id(), process);
}

TEST(Coroutines, ThatAreLateKeepOtherCallsFromTheirMemory) {
  const Worker worker = NewWorker({.grace = std::chrono::hours(1)});
  const Function seen = Aside(worker, "seen");
  const Function fill = Aside(worker, "fill");
  const Tensor out = Filled(8, 0, /*shared=*/true);
  const PendingCall late =
      Must(Aside(worker, "fill_after_cancellation").Start({out}));
  ASSERT_TRUE(ComesToNote(seen, "never"));
  late.Cancel();
  EXPECT_THAT(late.Await(), HasCode(StatusCode::kCancelled, "still busy"));
  EXPECT_THAT(fill.CallWith({out, 2}, Soon(200)),
              HasCode(StatusCode::kDeadlineExceeded, "may still write"));
  Must(Aside(worker, "open_gate")("clean"));
  EXPECT_THAT(fill(out, 2), IsOk());
  EXPECT_TRUE(IsAll(out, 2));
}

TEST(Coroutines, ThatAreLateMayCleanUpBeforeDrainOrShutdownEnds) {
  const Scratch scratch;
  Worker worker = NewWorker({.grace = std::chrono::hours(1)});
  const PendingCall late =
      Must(Aside(worker, "clean_up_slowly").Start({scratch.Path("")}));
  ASSERT_TRUE(Eventually([&] { return scratch.Has("begun"); }));
  late.Cancel();
  EXPECT_THAT(late.Await(), HasCode(StatusCode::kCancelled, "still busy"));
  EXPECT_EQ(worker.health().running, 1);
  EXPECT_THAT(worker.Drain(Soon(50)),
              HasCode(StatusCode::kDeadlineExceeded, "deadline"));
  auto shutdown = std::async([&] { return worker.Shutdown().ok(); });
  EXPECT_EQ(shutdown.wait_for(std::chrono::milliseconds(300)),
            std::future_status::timeout);
  scratch.Write("go", "");
  EXPECT_TRUE(shutdown.get());
  EXPECT_TRUE(scratch.Has("clean"));
}

TEST(Coroutines, GetTheWorkerKilledOnlyByTheirOwnFault) {
  const Worker worker = NewWorker({.grace = std::chrono::seconds(2)});
  const Function seen = Aside(worker, "seen");
  const Function wait_at = Aside(worker, "wait_at");
  const PendingCall bystander = Must(wait_at.Start({"bystander"}));
  const PendingCall held_up = Must(wait_at.Start({"held"}));
  const PendingCall blocking = Must(Aside(worker, "block").Start({}));
  ASSERT_TRUE(ComesToNote(seen, "bystander held blocked"));
  held_up.Cancel();
  EXPECT_THAT(held_up.Await(), HasCode(StatusCode::kCancelled, "still busy"));
  std::this_thread::sleep_for(std::chrono::milliseconds(2500));
  EXPECT_FALSE(bystander.done());

  blocking.Cancel();
  EXPECT_THAT(blocking.Await(), HasCode(StatusCode::kCancelled, "still busy"));
  EXPECT_THAT(bystander.Await(),
              HasCode(StatusCode::kUnavailable, "outlasted its grace period"));
  EXPECT_EQ(As<std::string>(seen()), "");
}

TEST(Coroutines, AreExcusedWhileAHostFunctionOrTheGilHoldsThemUp) {
  const Worker hosting = NewWorker({.grace = std::chrono::seconds(2)});
  const Worker computing = NewWorker({.grace = std::chrono::seconds(2)});
  std::atomic<bool> inside = false;
  std::promise<void> go;
  const auto linger = [&](const Tuple&) {
    inside = true;
    go.get_future().wait();
    return Value();
  };
  ASSERT_THAT(hosting.AddModule("host", {{"linger", linger}}), IsOk());
  std::vector<PendingCall> late;
  for (const Worker* worker : {&hosting, &computing}) {
    late.push_back(Must(Aside(*worker, "wait_at").Start({"held"})));
    ASSERT_TRUE(ComesToNote(Aside(*worker, "seen"), "held"));
  }
  const PendingCall lingering =
      Must(Aside(hosting, "run_in_task").Start({"host.linger()"}));
  const Tensor flags = Filled(2, 0, /*shared=*/true);
  volatile float* const flag = Must(Flat<float>(flags.view())).data();
  const PendingCall bystander =
      Must(Aside(computing, "keep_gil").Start({flags}));
  EXPECT_TRUE(Eventually([&] { return inside && flag[0] == 1; }));
  lingering.Cancel();
  for (const PendingCall& call : late) call.Cancel();
  std::this_thread::sleep_for(std::chrono::milliseconds(2500));
  go.set_value();
  flag[1] = 1;
  EXPECT_THAT(bystander.Await(), IsOk());
  for (const Worker* worker : {&hosting, &computing}) {
    ASSERT_EQ(worker->health().restarts, 0);
    EXPECT_TRUE(ComesToNote(Aside(*worker, "seen"), "held left"));
  }
}

TEST(Coroutines, AreNotExcusedForTheirOwnSubtasks) {
  const Worker worker = NewWorker({.grace = std::chrono::milliseconds(100)});
  const Tensor flags = Filled(2, 0, /*shared=*/true);
  const volatile float* const flag = Must(Flat<float>(flags.view())).data();
  const PendingCall call =
      Must(Aside(worker, "keep_gil_in_subtask").Start({flags}));
  EXPECT_TRUE(Eventually([&] { return flag[0] == 1; }));
  call.Cancel();
  EXPECT_TRUE(Eventually([&] { return worker.health().restarts == 1; }));
}

TEST(Coroutines, EndIfAScriptCancelsTheirTasksBeforeTheyBegin) {
  const Worker worker = NewWorker();
  const PendingCall cancelling =
      Must(Aside(worker, "cancel_other_tasks").Start({}));
  ASSERT_TRUE(ComesToNote(Aside(worker, "seen"), "blocked"));
  const PendingCall victim = Must(Aside(worker, "echo").Start({1}));
  Must(Aside(worker, "unblock")());
  EXPECT_THAT(cancelling.Await(), IsOk());
  EXPECT_THAT(victim.Await(Soon(60'000)), FailsWith("had not begun"));
}

// The callbacks of calls in this process may be waiting for that worker.
TEST(Coroutines, EndWhileOtherCallbacksHaveAllTheirThreads) {
  const Worker worker = NewWorker();
  const Function echo = Aside(worker, "echo");
  std::promise<void> go;
  const auto wait = [gone = go.get_future().share()] { gone.wait(); };
  for (int i = 0; i < internal::kThreadsOfLane; ++i)
    ASSERT_THAT(internal::Post(internal::Lane::kEndings, wait), IsOk());
  const PendingCall call = Must(echo.Start({1}));
  // Await would lend the callbacks a thread.
  EXPECT_TRUE(Eventually([&] { return call.done(); }));
  go.set_value();
}

}  // namespace
}  // namespace ndbridge::test
