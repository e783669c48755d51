// A pool's health, and how it is drained and resized.

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <future>
#include <memory>
#include <string>

#include "ndbridge/platform/internal/process.h"
#include "tests/cpp/workers/service.h"

namespace ndbridge::test {
namespace {

using absl::StatusCode;

TEST(Health, TellsHowAProcessEndedInACallOrWhileIdle) {
  const WorkerPool pool = NewPool(2);
  const Worker& second = pool.workers()[1];
  EXPECT_EQ(pool.health().size, 2);
  EXPECT_EQ(pool.health().ready, 2);
  EXPECT_THAT(pool.health().last_failure, IsOk());
  EXPECT_FALSE(In(second, "crash")("exit").ok());
  EXPECT_EQ(pool.health().calls, 1);
  EXPECT_EQ(pool.health().restarts, 1);
  EXPECT_THAT(pool.health().last_failure,
              HasCode(StatusCode::kUnavailable, "worker 1 exited with code 7"));
  EXPECT_THAT(second.health().last_failure, FailsWith("last words"));
  EXPECT_EQ(second.health().size, 1);
  EXPECT_THAT(pool.workers()[0].health().last_failure, IsOk());

  KillProcess(pool.workers()[0].process_id());
  EXPECT_TRUE(Eventually([&] { return pool.health().restarts == 2; }));
  EXPECT_THAT(pool.health().last_failure,
              HasCode(StatusCode::kUnavailable, "worker 0 "));
  EXPECT_TRUE(Eventually([&] { return pool.health().ready == 2; }));
  EXPECT_EQ(pool.health().restarts, 2);
  EXPECT_EQ(pool.health().replaced, 0);
}

TEST(Drain, RefusesNewCallsAndWaitsForTheOthers) {
  const Scratch scratch;
  const Gate gate(scratch);
  Worker worker = NewWorker();
  const Function pid = Served(worker, "pid");
  const Object math = Must(worker.Import("math"));
  const PendingCall holding = Begin(Served(worker, "hold"), {gate.path()});
  const PendingCall queued = Begin(pid);
  EXPECT_THAT(worker.Drain(Soon(1)),
              HasCode(StatusCode::kDeadlineExceeded, "deadline"));
  EXPECT_THAT(pid(), HasCode(StatusCode::kUnavailable, "Drain"));
  EXPECT_THAT(pid.Start({}), HasCode(StatusCode::kUnavailable, "Drain"));
  EXPECT_THAT(math.Attribute("pi"), HasCode(StatusCode::kUnavailable, "Drain"));

  auto resumed = std::async(std::launch::async, [&] { return worker.Drain(); });
  EXPECT_TRUE(Eventually([&] {
    worker.Resume();
    return resumed.wait_for(std::chrono::seconds(0)) ==
           std::future_status::ready;
  }));
  EXPECT_THAT(resumed.get(), HasCode(StatusCode::kCancelled, "Resume"));

  gate.Open();
  EXPECT_THAT(worker.Drain(Soon(120'000)), IsOk());
  EXPECT_TRUE(holding.done() && queued.done());
  EXPECT_THAT(Ended(queued), IsOk());
  EXPECT_EQ(worker.health().running + worker.health().queued, 0);
  const Function note = Served(worker, "note");
  worker.Resume();
  EXPECT_EQ(As<int64_t>(note(0)), 1);
}

TEST(Resize, NewWorkersHaveTheirVariablesAndTheAcceptedCode) {
  const Scratch scratch;
  const auto write = [&](int version) {
    return scratch.Write("versioned.py", absl::StrCat(R"(
import os, pathlib
pathlib.Path(os.environ["FOLDER"], f"loaded.{os.getpid()}").touch()
assert not os.path.exists(os.environ["FOLDER"] + "full"), "no room"
def version(): return )",
                                                      version));
  };
  WorkerPool pool = NewPool(
      1, {.environment = {{"GPU", "none"}, {"FOLDER", scratch.Path("")}},
          .environment_of_each = {{{"GPU", "a"}}, {{"GPU", "b"}}}});
  const Script script = Must(pool.LoadScript(write(1)));
  const Function version = Must(script.GetFunction("version"));
  write(22);
  ASSERT_THAT(script.Reload(), IsOk());
  write(333);
  const Worker* const first = Must(pool.worker(0));
  scratch.Write("full", "");
  EXPECT_THAT(pool.Resize(2), FailsWith("no room"));
  EXPECT_EQ(pool.health().size, 1);
  std::filesystem::remove(scratch.Path("full"));
  ASSERT_THAT(pool.Resize(3), IsOk());
  EXPECT_EQ(pool.health().size, 3);
  EXPECT_EQ(pool.health().ready, 3);
  EXPECT_EQ(pool.workers().data(), first);
  std::string gpus;
  for (const Worker& worker : pool.workers()) {
    EXPECT_TRUE(scratch.Has(absl::StrCat("loaded.", worker.process_id())));
    gpus += As<std::string>(Served(worker, "variable")("GPU"));
  }
  EXPECT_EQ(gpus, "aba");

  // Only the last worker is free.
  const Gate gate(scratch);
  for (const Worker& worker : pool.workers().first(2))
    Begin(Served(worker, "hold"), {gate.path()});
  EXPECT_EQ(As<int64_t>(version()), 22);
  gate.Open();
  EXPECT_FALSE(In(pool.workers()[1], "crash")("exit").ok());
  EXPECT_EQ(As<std::string>(Served(pool.workers()[1], "variable")("GPU")), "b");
}

TEST(Resize, ARemovedWorkerFinishesItsCallsFirst) {
  const Scratch scratch;
  const Gate gate(scratch);
  WorkerPool pool = NewPool(2);
  const Worker& second = pool.workers()[1];
  const int64_t id = second.process_id();
  const Function any_pid = Served(pool, "pid");
  const Function pid = Served(second, "pid");
  const Object math = Must(second.Import("math"));
  const PendingCall holding = Begin(Served(second, "hold"), {gate.path()});
  const PendingCall queued = Begin(pid);
  auto shrunk = std::async(std::launch::async, [&] { return pool.Resize(1); });
  ASSERT_TRUE(Eventually([&] { return pool.health().size == 1; }));
  EXPECT_THAT(pid(), HasCode(StatusCode::kFailedPrecondition, "has removed"));
  EXPECT_NE(As<int64_t>(any_pid()), id);
  gate.Open();
  EXPECT_THAT(shrunk.get(), IsOk());
  EXPECT_EQ(As<int64_t>(Ended(holding)), id);
  EXPECT_EQ(As<int64_t>(Ended(queued)), id);
  EXPECT_EQ(second.process_id(), 0);
  EXPECT_EQ(second.health().size, 0);
  EXPECT_THAT(second.Import("math"), FailsWith("Resize has removed"));
  EXPECT_THAT(pool.worker(1), FailsWith("has no worker 1"));

  ASSERT_THAT(pool.Resize(2), IsOk());
  EXPECT_EQ(As<int64_t>(pid()), second.process_id());
  EXPECT_THAT(math.Attribute("pi"),
              HasCode(StatusCode::kFailedPrecondition, "Resize has removed"));
  EXPECT_EQ(pool.health().restarts + pool.health().replaced, 0);
}

TEST(Resize, AFailureChangesNothing) {
  const Scratch scratch;
  WorkerPool pool = NewPool(1, {.environment = FailingStarts(scratch)});
  const Function pid = Served(pool, "pid");
  EXPECT_THAT(pool.Resize(0), FailsWith("from 1 to 1024"));
  EXPECT_THAT(pool.Resize(1025), FailsWith("from 1 to 1024"));
  scratch.Write("broken", "");
  EXPECT_THAT(pool.Resize(2), HasCode(StatusCode::kUnavailable, "code 9"));
  scratch.Write("slow", "");
  std::filesystem::remove(scratch.Path("broken"));
  EXPECT_FALSE(pool.Resize(2, Soon(20)).ok());
  EXPECT_EQ(pool.health().size, 1);
  EXPECT_EQ(As<int64_t>(pid()), pool.workers()[0].process_id());

  // It gets the code that is loaded while it starts.
  auto grown = std::async(std::launch::async, [&] {
    return Eventually([&] { return pool.Resize(2).ok(); });
  });
  const Function note = Served(pool, "note");
  std::filesystem::remove(scratch.Path("slow"));
  ASSERT_TRUE(grown.get());
  const Gate gate(scratch);
  Begin(Served(pool.workers()[0], "hold"), {gate.path()});
  EXPECT_EQ(As<int64_t>(note(0)), 1);
  gate.Open();
  EXPECT_THAT(pool.Shutdown(), IsOk());
  EXPECT_THAT(pool.Resize(3), FailsWith("shut down"));
}

TEST(Resize, ANewWorkersHostFunctionMayDropThePool) {
  auto pool = std::make_unique<WorkerPool>(NewPool(1));
  const HostFunction drop = [&](const Tuple&) -> absl::StatusOr<Value> {
    EXPECT_THAT(pool->Resize(1), FailsWith("host function cannot wait"));
    EXPECT_THAT(pool->Drain(), FailsWith("host function cannot wait"));
    pool = nullptr;
    return 1;
  };
  ASSERT_THAT(pool->AddModule("owner", {{"drop", drop}}), IsOk());
  ASSERT_THAT(pool->Resize(2), IsOk());
  const Function pid = Served(*pool, "pid");
  const Function call =
      Must(pool->workers()[1].FunctionFromModule("owner", "drop"));
  const int64_t id = pool->workers()[0].process_id();
  EXPECT_EQ(As<int64_t>(call()), 1);
  EXPECT_TRUE(Eventually(
      [&] { return internal::ProcessIsGone(internal::ProcessMark(id)); }));
  EXPECT_THAT(pid(), FailsWith("shut down"));
}

TEST(Resize, LosesNoCallWhileAScriptIsReloaded) {
  const Scratch scratch;
  const auto write = [&](int64_t version) {
    return scratch.Write("counted.py",
                         absl::StrCat("def version(): return ", version));
  };
  WorkerPool pool = NewPool(1);
  const Script script = Must(pool.LoadScript(write(0)));
  const Function version = Must(script.GetFunction("version"));
  std::atomic<bool> done = false;
  std::atomic<int64_t> accepted = 0;
  const auto call = [&](bool blocking) {
    while (!done) {
      const int64_t least = accepted;
      const auto got = blocking ? version() : Ended(Begin(version));
      ASSERT_THAT(got, IsOk());
      ASSERT_GE(As<int64_t>(got), least);
    }
  };
  const auto reload = [&] {
    for (; !done; ++accepted) {
      write(accepted + 1);
      ASSERT_THAT(script.Reload(), IsOk());
    }
  };
  std::future<void> threads[] = {std::async(std::launch::async, call, true),
                                 std::async(std::launch::async, call, false),
                                 std::async(std::launch::async, reload)};
  for (const int size : {3, 1, 2, 1}) EXPECT_THAT(pool.Resize(size), IsOk());
  done = true;
  for (auto& thread : threads) thread.get();
  EXPECT_EQ(As<int64_t>(version()), accepted);
  EXPECT_EQ(pool.health().restarts, 0);
}

}  // namespace
}  // namespace ndbridge::test
