// Workers that die, hang, or talk nonsense.

#include <chrono>
#include <cstdint>
#include <future>
#include <optional>
#include <string>
#include <vector>

#include "tests/cpp/workers/support.h"

namespace ndbridge::test {
namespace {

using absl::StatusCode;
using ::testing::AllOf;

TEST(Faults, ACrashCostsOneCall) {
  const Worker worker = NewWorker();
  const Function crash = In(worker, "crash");
  const Function pid = In(worker, "pid");
  const auto shared = As<Tensor>(In(worker, "new_shared")(1 << 18, 2));
  const auto copied = As<Tensor>(In(worker, "new_plain")(1 << 18, 3));
  const Object model = Must(ScriptIn(worker).CallMethod("Model"));
  const auto first = As<int64_t>(pid());
  EXPECT_THAT(crash("segfault"),
              AllOf(HasCode(StatusCode::kUnavailable,
                            NDBRIDGE_WINDOWS ? "access violation"
                                             : "signal 11 (SIGSEGV)"),
                    FailsWith("last words"), FailsWith("in crash")));
  EXPECT_NE(As<int64_t>(pid()), first);
  EXPECT_THAT(model.Attribute("gain"),
              HasCode(StatusCode::kFailedPrecondition, "has ended"));
  EXPECT_THAT(ScriptIn(worker).CallMethod("echo", {model}),
              FailsWith("has ended"));
  EXPECT_TRUE(IsAll(shared, 2));
  EXPECT_TRUE(IsAll(copied, 3));
  // The new worker gets the old one's memory from the host.
  Must(In(worker, "fill")(shared, 4));
  EXPECT_TRUE(IsAll(shared, 4));
  const absl::Status noisy = crash("noisy").status();
  EXPECT_THAT(noisy,
              AllOf(FailsWith("exited with code 7"), FailsWith("last words")));
  EXPECT_LT(noisy.message().size(), 9000);
}

TEST(Faults, ADeathIsNoticedWhileAChildKeepsTheChannelOpen) {
  if (NDBRIDGE_WINDOWS) GTEST_SKIP() << "Windows has no fork";
  const Worker worker = NewWorker();
  EXPECT_THAT(In(worker, "crash").CallWith({"with a child"}, Soon(6000)),
              HasCode(StatusCode::kUnavailable, "code 7"));
}

TEST(Faults, AKillSparesTheCallsThatWait) {
  const Scratch scratch;
  const Worker worker = NewWorker();
  const Function nap = In(worker, "nap");
  auto victim = std::async(std::launch::async,
                           [&] { return nap(1000, scratch.Path("in")); });
  ASSERT_TRUE(Eventually([&] { return scratch.Has("in"); }));
  auto waiting = std::async(std::launch::async, [&] { return nap(0); });
  const int64_t killed = worker.process_id();
  KillProcess(killed);
  EXPECT_THAT(victim.get(), HasCode(StatusCode::kUnavailable,
                                    NDBRIDGE_WINDOWS ? "code" : "SIGKILL"));
  const auto second = As<int64_t>(waiting.get());
  EXPECT_NE(second, killed);
  KillProcess(second);  // While it is idle.
  EXPECT_TRUE(Eventually([&] {
    const int64_t now = worker.process_id();
    return now != 0 && now != second;
  }));
}

TEST(Faults, ShortDeadlinesDoNotKeepAScriptFromLoading) {
  const Scratch scratch;
  const Worker worker = NewWorker({.grace = {}});
  const Function f = Must(worker.FunctionFromScript(
      scratch.Write(
          "slow.py",
          "import os, time\ntime.sleep(0.5)\ndef f(n): n and os._exit(n)"),
      "f"));
  EXPECT_THAT(f(1), FailsWith("code 1"));
  EXPECT_TRUE(Eventually([&] { return f.CallWith({0}, Soon(100)).ok(); }));
}

TEST(Faults, AScriptThatNowCrashesAsItLoadsLeavesTheRestServing) {
  const Scratch scratch;
  const Worker worker = NewWorker();
  const Function f = Must(worker.FunctionFromScript(
      scratch.Write("s.py",
                    "import os\n"
                    "if os.path.exists(__file__ + '.data'): os._exit(2)\n"
                    "def f(n): return os._exit(n) if n else 3"),
      "f"));
  const Function echo = In(worker, "echo");
  const std::string data = scratch.Write("s.py.data", "");
  EXPECT_THAT(f(1), FailsWith("code 1"));
  EXPECT_THAT(echo(1), IsOk());
  EXPECT_THAT(f(0), FailsWith("code 2"));
  std::filesystem::remove(data);
  EXPECT_EQ(As<int64_t>(f(0)), 3);
}

TEST(Faults, FailedRestartsAreReportedAndBackOff) {
  const Scratch scratch;
  const char* const separator = NDBRIDGE_WINDOWS ? ";" : ":";
  const Worker worker =
      NewWorker({.environment = {{"PYTHONPATH", scratch.Path("") + separator +
                                                    WORKER_PACKAGE},
                                 {"PYTHONDONTWRITEBYTECODE", "1"},
                                 {"LOG", scratch.Path("log")}}});
  const Function crash = In(worker, "crash");
  const Function echo = In(worker, "echo");
  scratch.Write(
      "sitecustomize.py",
      "import os, time\n"
      "print(time.monotonic(), file=open(os.environ['LOG'], 'a'), flush=True)\n"
      "os._exit(9)");
  EXPECT_THAT(crash("exit"), FailsWith("code 7"));
  EXPECT_THAT(echo(1),
              AllOf(FailsWith("cannot start a worker"), FailsWith("code 9")));
  std::vector<double> starts;
  ASSERT_TRUE(Eventually([&] {
    std::ifstream log(scratch.Path("log"));
    starts.assign(std::istream_iterator<double>(log), {});
    return starts.size() >= 5;
  }));
  std::filesystem::remove(scratch.Path("sitecustomize.py"));
  EXPECT_GE(starts[4] - starts[3], 0.38);  // A pause can only come out longer.
  EXPECT_TRUE(Eventually([&] { return echo(1).ok(); }));
}

TEST(Ending, RunsExitHandlersAndLeavesNothing) {
  const Scratch scratch;
  std::optional<Function> echo;
  Object script;
  const auto once = [&] {
    Worker worker = NewWorker();
    echo = In(worker, "echo");
    script = ScriptIn(worker);
    const Object path = Must(Must(worker.Import("pathlib"))
                                 .CallMethod("Path", {scratch.Path("bye")}));
    Must(Must(worker.Import("atexit"))
             .CallMethod("register", {Must(path.Attribute("touch"))}));
    EXPECT_THAT(worker.Shutdown(), IsOk());
    EXPECT_EQ(worker.process_id(), 0);
  };
  once();
  const int handles = OpenHandles();
  const int threads = ThreadsInProcess();
  once();
  EXPECT_TRUE(scratch.Has("bye"));
  if (!echo.has_value()) FAIL();
  EXPECT_THAT((*echo)(1),
              HasCode(StatusCode::kFailedPrecondition, "shut down"));
  EXPECT_THAT(script.Attribute("echo"),
              HasCode(StatusCode::kFailedPrecondition, "ended"));
  EXPECT_TRUE(Eventually([&] {
    return OpenHandles() <= handles && ThreadsInProcess() <= threads;
  }));
}

TEST(Threads, AnIdleWorkerHasOne) {
  NewWorker();  // The threads that the whole process shares start here.
  const int before = ThreadsInProcess();
  constexpr int kSize = 4;
  const WorkerPool pool = Must(WorkerPool::Start(kSize, InThisBuild()));
  EXPECT_THAT(In(pool, "echo")(1), IsOk());
  EXPECT_TRUE(Eventually([&] { return ThreadsInProcess() <= before + kSize; }));
}

TEST(Ending, KillsACallThatOutlastsItsLimit) {
  const Scratch scratch;
  Worker worker = NewWorker({.shutdown_limit = std::chrono::milliseconds(50)});
  const Function nap = In(worker, "nap");
  auto stuck = std::async(std::launch::async,
                          [&] { return nap(1000, scratch.Path("in")); });
  ASSERT_TRUE(Eventually([&] { return scratch.Has("in"); }));
  auto waiting = std::async(std::launch::async, [&] { return nap(0); });
  EXPECT_THAT(worker.Shutdown(),
              HasCode(StatusCode::kDeadlineExceeded, "killed"));
  EXPECT_THAT(stuck.get(), HasCode(StatusCode::kUnavailable, "the worker"));
  EXPECT_THAT(waiting.get(), FailsWith("shut down"));
}

}  // namespace
}  // namespace ndbridge::test
