// Which code a worker runs, after edits, reloads and restarts.

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <future>
#include <string>
#include <vector>

#include "tests/cpp/workers/support.h"

namespace ndbridge::test {
namespace {

using absl::StatusCode;
using ::testing::Each;

class Versions : public ::testing::Test {
 protected:
  // `more` runs as the script loads. `loads` then counts the earlier loads of
  // this version, in all workers.
  std::string Write(int version, const std::string& more = "") const {
    scratch_.Write("helper.py", absl::StrCat("VERSION = ", version));
    return scratch_.Write("s.py", absl::StrCat(R"(
import os, time
from pathlib import Path
import helper
here = Path(__file__).parent
with open(here / f"loads{helper.VERSION}", "a") as log:
    loads = log.tell()
    log.write("x")
def wait_for(name):
    (here / "waiting").touch()
    while not (here / name).exists():
        time.sleep(0.002)
def f():
    return helper.VERSION
)",
                                               more));
  }

  static void Restart(const Worker& worker) {
    const Function exit = Must(worker.FunctionFromModule("os", "_exit"));
    EXPECT_THAT(exit(1), FailsWith("code 1"));
  }

  // What `f` returns in each worker, while the other is kept busy.
  std::vector<int64_t> InEach(const Function& f) const {
    std::vector<int64_t> results;
    for (const Worker& other : pool_.workers()) {
      const Function wait_for = In(other, "wait_for");
      auto busy = std::async(std::launch::async, [&] {
        return wait_for(scratch_.Path("busy"), scratch_.Path("free"));
      });
      EXPECT_TRUE(Eventually([&] { return scratch_.Has("busy"); }));
      const absl::StatusOr<Value> result = f();
      scratch_.Write("free", "");
      EXPECT_THAT(busy.get(), IsOk());
      results.push_back(As<int64_t>(result));
      for (const char* name : {"busy", "free"})
        std::filesystem::remove(scratch_.Path(name));
    }
    return results;
  }

  const Scratch scratch_;
  const WorkerPool pool_ = Must(WorkerPool::Start(2, InThisBuild()));
};

TEST_F(Versions, ARestartLoadsTheAcceptedOne) {
  const Script script = Must(pool_.LoadScript(Write(1)));
  const Function f = Must(script.GetFunction("f"));
  EXPECT_EQ(std::filesystem::file_size(scratch_.Path("loads1")), 2);
  Write(2);
  EXPECT_THAT(script.Reload(), IsOk());
  Write(3, "del f");
  EXPECT_THAT(script.Reload(), FailsWith("'f'"));
  Restart(pool_.workers()[0]);
  EXPECT_THAT(InEach(f), Each(2));
  for (const char* name : {"s.py", "helper.py"})
    std::filesystem::remove(scratch_.Path(name));
  Restart(pool_.workers()[1]);
  EXPECT_THAT(InEach(f), Each(2));
}

TEST_F(Versions, AFunctionFromAScriptKeepsTheFirst) {
  EXPECT_THAT(pool_.workers()[1].FunctionFromScript(Write(1), "g"),
              FailsWith("'g'"));
  const Function f = Must(pool_.FunctionFromScript(Write(2), "f"));
  EXPECT_THAT(InEach(f), Each(1));
  scratch_.Write("s.py", "(");
  Restart(pool_.workers()[0]);
  EXPECT_THAT(InEach(f), Each(1));
}

TEST_F(Versions, AnEditDuringALoadReachesNoWorker) {
  const char* const edit = "(here / 'helper.py').write_text('VERSION = 99')";
  const Script script = Must(pool_.LoadScript(Write(1, edit)));
  const Function f = Must(script.GetFunction("f"));
  EXPECT_THAT(InEach(f), Each(1));
  Write(2, edit);
  EXPECT_THAT(script.Reload(), IsOk());
  EXPECT_THAT(InEach(f), Each(2));
}

TEST_F(Versions, AFileThatOnlyRunningFindsIsTheSameEverywhere) {
  scratch_.Write("hidden.py", "N = 1");
  // Both load at once, and the second to begin edits what the first has read.
  const Script script = Must(pool_.LoadScript(Write(0, R"(
def reach(name):
    try:
        (here / name).mkdir()
    except FileExistsError:
        return False
    return True
if not reach("first"):
    wait_for("read")
    (here / "hidden.py").write_text("N = 22")
    reach("edited")
found = __import__("neddih"[::-1])
reach("read")
wait_for("edited")
def f():
    return found.N
)")));
  const Function f = Must(script.GetFunction("f"));
  const auto agreed = As<int64_t>(f());
  EXPECT_THAT(InEach(f), Each(agreed));
  scratch_.Write("hidden.py", "N = 333");
  Restart(pool_.workers()[0]);
  EXPECT_THAT(InEach(f), Each(agreed));
}

TEST_F(Versions, AReloadThatFailsHalfwayChangesNothing) {
  const Script script = Must(pool_.LoadScript(Write(1)));
  const Function f = Must(script.GetFunction("f"));
  Write(2, "if loads: raise KeyError");
  EXPECT_TRUE(IsPythonError(script.Reload(), "KeyError"));
  EXPECT_THAT(InEach(f), Each(1));
  Write(3, "if loads: os._exit(4)");
  EXPECT_THAT(script.Reload(), HasCode(StatusCode::kUnavailable, "code 4"));
  EXPECT_THAT(InEach(f), Each(1));

  Write(4, "if loads: wait_for('never')");
  Cancellation stop;
  auto reload = std::async(std::launch::async, [&] {
    return script.Reload({.cancellation = &stop});
  });
  EXPECT_TRUE(Eventually([&] { return scratch_.Has("waiting"); }));
  EXPECT_EQ(As<int64_t>(f()), 1);  // In the worker that has the new one ready.
  stop.Cancel();
  EXPECT_THAT(reload.get(), HasCode(StatusCode::kCancelled, "cancelled"));
  EXPECT_THAT(InEach(f), Each(1));
}

TEST_F(Versions, AWorkerThatRestartsDuringAReloadGetsTheNewOne) {
  const Script script = Must(pool_.LoadScript(Write(1)));
  const Function f = Must(script.GetFunction("f"));
  Write(2, "if loads == 1: wait_for('go')");
  auto reload = std::async(std::launch::async, [&] { return script.Reload(); });
  EXPECT_TRUE(Eventually([&] { return scratch_.Has("waiting"); }));
  Restart(pool_.workers()[0]);
  EXPECT_EQ(As<int64_t>(f()), 1);
  Write(3);
  scratch_.Write("go", "");
  EXPECT_THAT(reload.get(), IsOk());
  EXPECT_THAT(InEach(f), Each(2));
}

TEST_F(Versions, ACallerNeverGoesBack) {
  const Script script = Must(pool_.LoadScript(Write(1)));
  const Function f = Must(script.GetFunction("f"));
  std::atomic<int64_t> newest = 1;
  std::atomic<bool> done = false;
  std::vector<std::future<void>> callers(3);
  for (auto& caller : callers) {
    caller = std::async(std::launch::async, [&] {
      while (!done) {
        int64_t before = newest;
        const auto seen = As<int64_t>(f());
        ASSERT_GE(seen, before);
        newest.compare_exchange_strong(before, seen);
      }
    });
  }
  for (int version = 2; version < 10; ++version) {
    Write(version);
    EXPECT_THAT(script.Reload(), IsOk());
    newest = version;
  }
  done = true;
}

TEST_F(Versions, AReloadRepairsOneThatNowCrashesAsItLoads) {
  const Script script = Must(
      pool_.LoadScript(Write(1, "if (here / 'data').exists(): os._exit(2)")));
  const Function f = Must(script.GetFunction("f"));
  scratch_.Write("data", "");
  for (const Worker& worker : pool_.workers()) {
    const Function echo = In(worker, "echo");
    Restart(worker);
    EXPECT_THAT(echo(1), IsOk());
  }
  EXPECT_THAT(f(), FailsWith("code 2"));
  Write(2, "del f");
  EXPECT_THAT(script.Reload(), FailsWith("'f'"));
  Write(3);
  EXPECT_THAT(script.Reload(), IsOk());
  EXPECT_THAT(InEach(f), Each(3));
}

}  // namespace
}  // namespace ndbridge::test
