// Deadlines and cancellation. As in scenarios.cc, each test runs in a process
// of its own.

#include <atomic>
#include <chrono>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <future>
#include <random>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "ndbridge/embed/host_functions.h"
#include "ndbridge/embed/script.h"
#include "ndbridge/python/callback.h"
#include "tests/hosts/support.h"
#include "tests/platform/system.h"

namespace ndbridge::test {
namespace {

constinit Cancellation ctrl_c;

TEST(Host, StopsACallAtItsDeadline) {
  const Interpreter python = Must(Interpreter::Start());
  const Object models = Models();
  // On a busy machine, the caller could otherwise leave before the call ends.
  CallOptions patient = Within(200);
  patient.same_thread = true;
  const absl::Status status =
      Must(Function::FromScript(MODELS, "spin")).CallWith({}, patient).status();
  EXPECT_TRUE(absl::IsDeadlineExceeded(status)) << status;
  EXPECT_THAT(status, FailsWith("in spin"));
  EXPECT_EQ(Events(), "['cleaned up']");

  EXPECT_THAT(models.CallMethod("spin_after_swallowing", {}, {}, Within(20)),
              IsLate());
  EXPECT_THAT(
      Must(Object::Import("time")).CallMethod("sleep", {0.1}, {}, Within(20)),
      IsLate());
  EXPECT_THAT(
      Must(models.CallMethod("endless"))
          .ForEach([](const Object&) { return absl::OkStatus(); }, Within(20)),
      IsLate());
  EXPECT_THAT(models.CallMethod("spin_for", {0.02}, {}, Within(60'000)),
              IsOk());

  // A call whose deadline has passed does not start.
  const Object model = Must(models.CallMethod("Model", {"m"}));
  EXPECT_THAT(model.CallMethod("add", {1}, {}, Within(-1)), IsLate());
  EXPECT_EQ(Get<int64_t>(model.Attribute("total")), 0);
}

TEST(Host, LimitsReachNestedCalls) {
  const Interpreter python = Must(Interpreter::Start());
  const Object models = Models();
  ASSERT_THAT(AddApply(), IsOk());
  EXPECT_THAT(models.CallMethod("spin_in_the_host", {}, {}, Within(20)),
              IsLate());
  EXPECT_EQ(Events().find("swallowed"), std::string::npos);
  // Nearly all of this loop's time is spent where nothing may interrupt it.
  const Tensor tensor = TensorOf<float>({1}, {1});
  const Object kept = Must(Object::From(tensor));
  const Object step = Must(MakeFunction("step", [&](const HostArguments&) {
    Sleep(10);
    return InUse(tensor);
  }));
  EXPECT_THAT(models.CallMethod("call_for_ever", {step}, {}, Within(20)),
              IsLate());
  // These steps run no Python code that could be interrupted.
  const auto for_ever = [&] {
    absl::Status status;
    while (status.ok()) status = models.Attribute("events").status();
    return status;
  };
  EXPECT_THAT(WithGil(for_ever, Within(20)), IsLate());
  const auto recover = [&] {
    EXPECT_THAT(models.CallMethod("spin", {}, {}, Within(20)), IsLate());
    return models.CallMethod("spin_for", {0.3}).status();
  };
  EXPECT_THAT(WithGil(recover, Within(60'000)), IsOk());
}

TEST(Host, AnInterruptionEndsWithItsCall) {
  const Interpreter python = Must(Interpreter::Start());
  const Object models = Models();
  const Object sleep = Must(Must(Object::Import("time")).Attribute("sleep"));
  std::vector<std::jthread> threads(4);
  for (size_t seed = 0; seed < threads.size(); ++seed) {
    threads[seed] = std::jthread([&, seed] {
      std::mt19937 random(seed);
      for (int i = 0; i < 50; ++i) {
        // No Python code runs in this call, so nothing can be interrupted.
        const absl::Status status =
            sleep.Call({random() % 8 * 1e-3}, {}, Within(2)).status();
        ASSERT_TRUE(status.ok() || absl::IsDeadlineExceeded(status)) << status;
        ASSERT_THAT(models.CallMethod("spin_for", {1e-4}), IsOk());
      }
    });
  }
}

// Each call here must end by being interrupted, so none is left behind.
TEST(Host, DeadlinesLeaveNoLockHeld) {
  const Interpreter python = Must(Interpreter::Start());
  const Script script = Must(Script::Load(LOCKING));
  const Object locking = Must(script.Module());
  const Object work = Must(locking.Attribute("WORK"));
  Must(Must(Object::Import("sys")).CallMethod("setswitchinterval", {1e-4}));
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  for (int i = 0; i < 2000; ++i) {
    const Object function = Must(work.Item(i % Must(work.Length())));
    const CallOptions options = {
        .deadline = CallOptions::Clock::now() +
                    std::chrono::microseconds(200 + random() % 1000),
        .same_thread = true};
    const absl::Status status = function.Call({}, {}, options).status();
    ASSERT_THAT(status, IsLate());
    ASSERT_EQ(status.message().find("Error"), std::string::npos) << status;
    std::thread([&] {
      EXPECT_TRUE(Get<bool>(locking.CallMethod("all_is_free")));
    }).join();
    ASSERT_FALSE(HasFailure()) << status;
  }
}

TEST(Host, LeavesACallThatCannotBeInterrupted) {
  Interpreter python = Must(Interpreter::Start());
  const Object models = Models();
  std::atomic<int> entered = 0;
  const Object callback =
      Must(MakeFunction("callback", [&](const HostArguments&) {
        Sleep(400);
        return ++entered;
      }));
  // Nothing opens the gate until the caller has its error.
  const auto wait = [&](const CallOptions& options) {
    return models.CallMethod("wait_then_call", {callback}, {}, options)
        .status();
  };
  EXPECT_THAT(wait(Within(500)),
              testing::AllOf(IsLate(), FailsWith("in the background")));
  Cancellation stop;
  const std::jthread stopper([&] {
    Sleep(500);
    stop.Cancel();
  });
  EXPECT_TRUE(absl::IsCancelled(wait({.cancellation = &stop})));
  EXPECT_THAT(models.CallMethod("spin_for", {0.01}, {}, Within(60'000)),
              IsOk());
  Must(models.CallMethod("gate.release", {2}));
  while (Events() != "['left behind', 'left behind']") Sleep(1);
  EXPECT_EQ(entered, 0);

  // The host's own code may use the caller's variables, so it is waited for.
  Must(models.CallMethod("gate.release"));
  EXPECT_THAT(wait(Within(200)), IsLate());
  EXPECT_EQ(entered, 1);
  EXPECT_THAT(python.Shutdown(), IsOk());
}

TEST(Host, CallsWithLimitsKeepToOneThread) {
  const Interpreter python = Must(Interpreter::Start());
  const Object models = Models();
  const auto state = [&](const CallOptions& options, const Value& value = {}) {
    return Get<int64_t>(models.CallMethod("own_state", {value}, {}, options));
  };
  CallOptions here = Within(60'000);
  here.same_thread = true;
  state({}, 1);
  state(Within(60'000), 2);
  EXPECT_EQ(state(here), 1);
  EXPECT_EQ(state(Within(60'000)), 2);
  std::thread([&] { EXPECT_EQ(state(Within(60'000)), 0); }).join();
  // The state comes back when a call that was left behind has ended.
  EXPECT_THAT(models.CallMethod("gate.acquire", {}, {}, Within(300)), IsLate());
  Must(models.CallMethod("gate.release"));
  while (state(Within(60'000)) != 2) Sleep(1);
}

TEST(Host, ADeadlineLetsAnInstalledModuleFinishItsImport) {
  const Interpreter python = Must(Interpreter::Start());
  const auto folder = std::filesystem::temp_directory_path() /
                      absl::StrCat("ndbridge installed ", ThisProcess());
  create_directory(folder);
  std::ofstream(folder / "slow.py")
      << "import time\nfor _ in range(50): time.sleep(0.01)\nDONE = True\n";
  const Object sys = Must(Object::Import("sys"));
  Must(sys.CallMethod("path.append", {internal::TextOf(folder)}));
  CallOptions options = Within(200);
  options.same_thread = true;
  EXPECT_THAT(Must(Object::Import("importlib"))
                  .CallMethod("import_module", {"slow"}, {}, options),
              IsLate());
  EXPECT_TRUE(Get<bool>(
      Must(Must(sys.Attribute("modules")).Item("slow")).Attribute("DONE")));
  remove_all(folder);
}

TEST(Host, CancelsFromASignalHandler) {
  const Interpreter python = Must(Interpreter::Start());
  const Object models = Models();
  const CallOptions options = {.cancellation = &ctrl_c};
  std::signal(SIGINT, [](int) { ctrl_c.Cancel(); });
  const auto spin = [&] {
    return models.CallMethod("spin", {}, {}, options).status();
  };
  auto first = std::async(std::launch::async, spin);
  auto second = std::async(std::launch::async, spin);
  EXPECT_EQ(first.wait_for(milliseconds(100)), std::future_status::timeout);
  std::raise(SIGINT);
  EXPECT_THAT(models.CallMethod("spin_for", {0.05}), IsOk());
  EXPECT_TRUE(absl::IsCancelled(first.get()));
  EXPECT_TRUE(absl::IsCancelled(second.get()));
  EXPECT_TRUE(absl::IsCancelled(spin()));
  ctrl_c.Reset();
  EXPECT_THAT(models.CallMethod("spin_for", {0.01}, {}, options), IsOk());
}

TEST(Host, ADeadlineStillHoldsDuringShutdown) {
  Interpreter python = Must(Interpreter::Start());
  const Object models = Models();
  std::atomic<bool> entered = false;
  auto call = std::async(std::launch::async, [&] {
    const auto steps = [&] {
      entered = true;
      return models.CallMethod("spin").status();
    };
    return WithGil(steps, Within(1000));
  });
  while (!entered) Sleep(1);
  EXPECT_THAT(python.Shutdown(), IsOk());
  EXPECT_THAT(call.get(), IsLate());
}

}  // namespace
}  // namespace ndbridge::test
