// Whole lives of a host. A process has one Python, so each runs in a process of
// its own, as a plug-in that is loaded privately.

#include <Python.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <future>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "ndbridge/embed/function.h"
#include "ndbridge/embed/interpreter.h"
#include "ndbridge/ndbridge.h"
#include "ndbridge/python/internal/release/shared_state.h"
#include "tests/hosts/support.h"
#include "tests/platform/system.h"

namespace ndbridge::test {
namespace {

// On Windows they end just after their threads.
void ExpectThreadLocalsToEnd() {
  const Function alive = Scripted("thread_locals_alive");
  while (NDBRIDGE_WINDOWS && Must(Must(alive()).As<int64_t>()) > 0) Sleep(1);
  EXPECT_EQ(Must(Must(alive()).As<int64_t>()), 0);
}

TEST(Host, CallsFromManyThreads) {
  EXPECT_THAT(Function::FromModule("os", "getcwd"), FailsWith("Start first"));
  const Interpreter python = Must(Interpreter::Start());
  const Function reverse = Scripted("reverse");
  const Function count = Scripted("count_in_this_thread");
  std::vector<std::jthread> threads;
  threads.reserve(8);
  for (int t = 0; t < 8; ++t) {
    threads.emplace_back([&] {
      const Tensor input = TensorOf<float>({1, 2, 3}, {3});
      for (int i = 1; i <= 200; ++i) {
        const Tensor output = Must(Must(reverse(input)).As<Tensor>());
        ASSERT_EQ(output.view().data,
                  static_cast<float*>(input.view().data) + 2);
        ASSERT_EQ(Must(Must(count()).As<int64_t>()), i);
      }
    });
  }
  threads.clear();
  ExpectThreadLocalsToEnd();
  const Function repr = Must(Function::FromModule("builtins", "repr"));
  EXPECT_EQ(Must(Must(repr(Dict{{"é", List{1, 2.5, true, Value()}}}))
                     .As<std::string>()),
            "{'é': [1, 2.5, True, None]}");
  EXPECT_EQ(
      Must(Must(repr(List{"a", std::string_view("bc", 1)})).As<std::string>()),
      "['a', 'b']");
}

TEST(Host, ErrorsBecomeStatuses) {
  const Interpreter python = Must(Interpreter::Start());
  EXPECT_THAT(Scripted("fail")(1), FailsWith("line"));
  EXPECT_THAT(Scripted("fail")(1), FailsWith("in fail"));
  EXPECT_THAT(Must(Function::FromModule("sys", "exit"))(3),
              FailsWith("SystemExit: 3"));
  EXPECT_THAT(Function::FromModule("no_such", "f"),
              FailsWith("No module named"));
  EXPECT_THAT(Function::FromModule("os", "path.sep"),
              FailsWith("not a callable"));
  EXPECT_THAT(Function::FromScript("no such.py", "f"), FailsWith("no such.py"));
  EXPECT_THAT(Must(Function::FromModule("builtins", "object"))(),
              FailsWith("the result"));
  EXPECT_THAT(Scripted("reverse")(Tensor()), FailsWith("argument 0"));
}

TEST(Host, ExposesItsFunctions) {
  Interpreter python =
      Must(Interpreter::Start({.shutdown_limit = milliseconds::max()}));
  const Function reverse = Scripted("reverse");
  std::atomic<int> exit_calls = 0;
  ASSERT_THAT(
      python.AddModule(
          "host",
          {{"reverse",
            [&](const Tuple& in) { return std::async(reverse, in[0]).get(); }},
           {"refuse",
            [](const Tuple&) { return absl::InvalidArgumentError("no"); }},
           {"throw",
            [](const Tuple&) -> Value { throw std::runtime_error("oops"); }},
           {"shutdown", [&](const Tuple&) { return python.Shutdown(); }},
           {"at_exit", [&](const Tuple&) { return ++exit_calls; }}}),
      IsOk());
  EXPECT_THAT(Scripted("use_the_host")(), IsOk());
  EXPECT_THAT(Must(Function::FromModule("host", "refuse"))(),
              FailsWith("ValueError: no"));
  EXPECT_THAT(Must(Function::FromModule("host", "throw"))(), FailsWith("oops"));
  EXPECT_THAT(Must(Function::FromModule("host", "shutdown"))(),
              FailsWith("inside a call"));
  EXPECT_THAT(Must(Object::Import("host"))
                  .CallMethod("refuse", {Must(Object::Import("os"))}),
              FailsWith("AddFunctions"));
  EXPECT_THAT(python.AddModule("host", {}), FailsWith("exists"));
  EXPECT_THAT(python.Shutdown(), IsOk());
  EXPECT_EQ(exit_calls, 2);
}

TEST(Host, LeavesSignalsAlone) {
  const auto handler = [](int signal) {
    const auto before = std::signal(signal, SIG_DFL);
    std::signal(signal, before);
    return before;
  };
  std::signal(SIGINT, SIG_DFL);
#ifdef SIGPIPE
  std::signal(SIGPIPE, SIG_DFL);
#endif
  Interpreter python = Must(Interpreter::Start({.ignore_sigpipe = false}));
  Must(Function::FromModule("signal", "getsignal"));
  EXPECT_EQ(handler(SIGINT), SIG_DFL);
#ifdef SIGPIPE
  EXPECT_EQ(handler(SIGPIPE), SIG_DFL);
#endif
  std::signal(SIGINT, SIG_IGN);
  EXPECT_THAT(python.Shutdown(), IsOk());
  EXPECT_EQ(handler(SIGINT), SIG_IGN);
}

TEST(Host, ShutsDownOnAnotherThreadWithCallsInFlight) {
  Interpreter python =
      std::async([] { return Must(Interpreter::Start()); }).get();
  std::promise<void> entered;
  ASSERT_THAT(python.AddModule("host", {{"entered",
                                         [&](const Tuple&) {
                                           entered.set_value();
                                           return Value();
                                         }}}),
              IsOk());
  const Function slow = Scripted("slow");
  auto in_flight = std::async(slow, 0.2);
  entered.get_future().wait();
  EXPECT_THAT(std::async([&] { return python.Shutdown(); }).get(), IsOk());
  EXPECT_THAT(ValuesOf<double>(Must(Must(in_flight.get()).As<Tensor>())),
              ElementsAre(1));
  EXPECT_THAT(slow(0), FailsWith("shut down"));
  EXPECT_THAT(Interpreter::Start(), FailsWith("cannot be restarted"));
}

TEST(Host, GivesUpOnAStuckCall) {
  Interpreter python =
      Must(Interpreter::Start({.shutdown_limit = milliseconds(50)}));
  static std::promise<void> entered;
  ASSERT_THAT(python.AddModule("host", {{"entered",
                                         [](const Tuple&) {
                                           entered.set_value();
                                           return Value();
                                         }}}),
              IsOk());
  std::thread(Scripted("slow"), 1000).detach();
  entered.get_future().wait();
  EXPECT_THAT(python.Shutdown(), FailsWith("DEADLINE_EXCEEDED"));
}

TEST(Host, GivesUpOnAStuckThread) {
  Interpreter python =
      Must(Interpreter::Start({.shutdown_limit = milliseconds(50)}));
  Must(Scripted("start_a_stuck_thread")());
  EXPECT_THAT(python.Shutdown(), FailsWith("script's thread"));
  while (python.Shutdown().message().find("'stuck'") == absl::string_view::npos)
    Sleep(1);
}

TEST(Host, GivesUpOnAStuckExitHandler) {
  Interpreter python =
      Must(Interpreter::Start({.shutdown_limit = milliseconds(50)}));
  const Object sleep = Must(Must(Object::Import("time")).Attribute("sleep"));
  Must(Must(Object::Import("atexit")).CallMethod("register", {sleep, 1000}));
  EXPECT_THAT(python.Shutdown(), FailsWith("exit handler"));
}

TEST(Host, EndsOnItsOwnThreadAtALaterTry) {
  Interpreter python =
      Must(Interpreter::Start({.shutdown_limit = milliseconds(500)}));
  std::atomic<bool> may_finish = false;
  std::thread::id ending;
  const HostFunction finished = [&](const Tuple&) {
    return Value(may_finish.load());
  };
  const HostFunction ended = [&](const Tuple&) {
    ending = std::this_thread::get_id();
    return Value();
  };
  ASSERT_THAT(
      python.AddModule("host", {{"finished", finished}, {"ended", ended}}),
      IsOk());
  if (!Must(Must(Scripted("wait_beside_tcl")()).As<bool>())) GTEST_SKIP();
  EXPECT_THAT(python.Shutdown(), FailsWith("script's thread"));
  may_finish = true;
  while (!python.Shutdown().ok()) Sleep(1);
  EXPECT_EQ(ending, std::this_thread::get_id());
  EXPECT_EQ(Py_IsInitialized(), 0);
}

TEST(Host, DoesNotWaitForItsOwnThreads) {
  Interpreter python = Must(Interpreter::Start());
  std::promise<void> called;
  std::promise<void> may_end;
  const std::jthread idle([&] {
    Must(Must(Object::Import("threading")).CallMethod("Thread"));
    called.set_value();
    may_end.get_future().wait();
  });
  called.get_future().wait();
  EXPECT_THAT(python.Shutdown(), IsOk());
  may_end.set_value();
}

TEST(Host, RefusesCallsInAChildOfItsOwnFork) {
#if NDBRIDGE_POSIX
  const Interpreter python = Must(Interpreter::Start());
  const Function ones = Must(Function::FromModule("numpy", "ones"));
  const auto refuses = [&] {
    return ::testing::Matches(FailsWith("fork before"))(ones(1));
  };
  EXPECT_EXIT(std::_Exit(refuses() ? 0 : 1), ::testing::ExitedWithCode(0), "");
  EXPECT_THAT(ones(1), IsOk());
#endif
}

TEST(Host, ShutsDownAtTheSecondTry) {
  Interpreter python =
      Must(Interpreter::Start({.shutdown_limit = milliseconds(50)}));
  std::promise<void> entered;
  std::promise<void> may_finish;
  ASSERT_THAT(python.AddModule("host", {{"entered",
                                         [&](const Tuple&) {
                                           entered.set_value();
                                           may_finish.get_future().wait();
                                           return Value();
                                         }}}),
              IsOk());
  auto in_flight = std::async(std::launch::async, Scripted("slow"), 0);
  entered.get_future().wait();
  EXPECT_THAT(python.Shutdown(), FailsWith("DEADLINE_EXCEEDED"));
  EXPECT_THAT(python.Shutdown(), FailsWith("DEADLINE_EXCEEDED"));
  may_finish.set_value();
  EXPECT_THAT(in_flight.get(), IsOk());
  while (!python.Shutdown().ok()) Sleep(1);
  EXPECT_EQ(Py_IsInitialized(), 0);
}

TEST(Host, ExitsDuringAStorm) {
  static std::optional<Function> function;  // Destroyed after the interpreter.
  static Value result;
  static const Interpreter kPython = Must(Interpreter::Start());
  function = Must(Function::FromModule("numpy", "ones"));
  result = Must((*function)(3));
  EXPECT_THAT(result.As<Tensor>(), IsOk());
  for (int t = 0; t < 4; ++t) {
    std::thread([ones = *function] {
      for (std::vector<absl::StatusOr<Value>> held;; held.push_back(ones(3))) {
        if (held.size() == 16) held.clear();
        if (!held.empty() && !held.back().ok()) Sleep(1);
      }
    }).detach();
  }
  Sleep(10);
}

// On Windows, a thread_local's destructor holds a lock that starting a thread
// needs. It must not wait for the GIL there.
TEST(Host, AThreadEndsWhileTheGilsHolderStartsOne) {
  const Interpreter python = Must(Interpreter::Start());
  const Function count = Scripted("count_in_this_thread");
  std::promise<void> called;
  std::promise<void> may_end;
  std::thread caller([&] {
    Must(count());
    called.set_value();
    may_end.get_future().wait();
  });
  called.get_future().wait();
  const PyGILState_STATE gil = PyGILState_Ensure();
  may_end.set_value();
  Sleep(100);
  std::thread([] {}).join();
  PyGILState_Release(gil);
  caller.join();
  ExpectThreadLocalsToEnd();
}

void StartByHand() {
  ExposeLibrary(LIBPYTHON);
  PyConfig config;
  PyConfig_InitPythonConfig(&config);
  PyConfig_SetBytesString(&config, &config.executable, PYTHON);
  Py_InitializeFromConfig(&config);
  PyConfig_Clear(&config);
}

TEST(Host, ADeadlineDoesNotSwallowCtrlC) {
  StartByHand();
  const Interpreter python = Must(Interpreter::Start());
  const Function eval = Must(Function::FromModule("builtins", "eval"));
  // Neither exception can be raised before the call has returned.
  const Object wait = Must(MakeFunction("wait", [](const HostArguments&) {
    Sleep(400);
    PyErr_SetInterrupt();
    return Value();
  }));
  EXPECT_THAT(wait.Call({}, {}, Within(200)), IsLate());
  EXPECT_TRUE(IsPythonError(eval("0", Dict()).status(), "KeyboardInterrupt"));
}

TEST(Host, AttachesAndRefusesASecondPython) {
  StartByHand();
  Must(Interpreter::Start());
  const Function ones = Must(Function::FromModule("numpy", "ones"));
  std::optional<Value> stale = Must(Scripted("noisy")());
  PyRef reference =
      PyRef::Steal(PyRun_String("type('Noisy', (), {'__del__': lambda _, "
                                "f=__import__('os').abort: f()})()",
                                Py_eval_input, PyDict_New(), nullptr));
  ASSERT_TRUE(reference);
  ASSERT_EQ(Py_FinalizeEx(), 0);
  EXPECT_THAT(ones(3), FailsWith("shut down"));

  StartByHand();
  stale.reset();
  reference = PyRef();
  EXPECT_EQ(DrainDecrefCache(), 0);
  EXPECT_THAT(Initialize(), FailsWith("cannot be restarted"));
  EXPECT_THAT(Interpreter::Start(), FailsWith("cannot be restarted"));
}

TEST(Host, RefusesASubInterpreterAndIsNotFooledByOne) {
  StartByHand();
  Must(Interpreter::Start());
  const Function noisy = Scripted("noisy");
  PyThreadState* main = PyThreadState_Get();
  PyThreadState* sub = Py_NewInterpreter();
  EXPECT_THAT(Initialize(), FailsWith("sub-interpreter"));
  EXPECT_THAT(Interpreter::Start(), FailsWith("sub-interpreter"));
  EXPECT_THAT(noisy(), FailsWith("sub-interpreter"));
  Py_EndInterpreter(sub);
  PyThreadState_Swap(main);

  // From here on, PyGILState_Check says yes on every thread.
  const PyRef list = PyRef::Steal(PyList_New(0));
  std::thread([dropped = PyRef::NewRef(list.get())] {}).join();
#ifndef Py_GIL_DISABLED
  EXPECT_EQ(Py_REFCNT(list.get()), 2);
#endif
}

// The folders come from the test that runs this.
TEST(Environment, WrongOnesSayWhatToDo) {
  const std::string root = Given("ENVIRONMENTS");
  EXPECT_THAT(Interpreter::Start({root + "/missing"}), FailsWith("-m venv"));
  EXPECT_THAT(Interpreter::Start({root + "/old"}),
              FailsWith("another version"));
  EXPECT_THAT(Interpreter::Start({.module_paths = {root + "/missing"}}),
              FailsWith("does not exist"));
  EXPECT_THAT(Interpreter::Start({root + "/bare"}),
              FailsWith("has no NumPy; run `"));
  EXPECT_THAT(Interpreter::Start({root + "/good"}), FailsWith("restarted"));
}

TEST(Environment, ComesFromVirtualEnv) {
  const std::string folder = Given("ENVIRONMENTS");
  const Interpreter python =
      Must(Interpreter::Start({.module_paths = {folder}}));
  const Value prefix = Must(Must(Function::FromModule("where", "prefix"))());
  EXPECT_EQ(Must(prefix.As<std::string>()), Given("VIRTUAL_ENV"));
}

// COUNT comes from tests/stress.
int64_t Count() { return std::stoll(Given("COUNT")); }

TEST(Stress, Crossings) {
  const Interpreter python = Must(Interpreter::Start());
  const Function copy = Must(Function::FromModule("numpy", "copy"));
  int64_t peaks_kib[10];
  for (int64_t& peak : peaks_kib) {
    std::vector<std::jthread> threads(8);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        Value value = TensorOf<double>(std::vector<double>(64), {64});
        // Each call crosses twice.
        for (int64_t i = Count() / 160; i > 0; --i) value = Must(copy(value));
      });
    }
    threads.clear();
    peak = PeakMemoryBytes() >> 10;
  }
  EXPECT_LT(peaks_kib[9] - peaks_kib[1], 16 << 10);
  while (internal::ReadStats().live != 0) Sleep(1);
}

TEST(Stress, Forks) {
  const Interpreter python = Must(Interpreter::Start());
  const Function ones = Must(Function::FromModule("numpy", "ones"));
  const std::jthread storm([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) Must(ones(3));
  });
  const Function fork = Scripted("fork");
  for (int64_t i = Count(); i > 0; --i) {
    ASSERT_EQ(Must(Must(fork()).As<int64_t>()), 0);
  }
}

TEST(Peers, ResultsComeBackWithoutACopy) {
  const Interpreter python = Must(Interpreter::Start());
  for (const char* name : {"from_torch", "from_jax"}) {
    const Tuple pair =
        Must(Must(Scripted(name)(TensorOf<float>({1, 2}, {2}))).As<Tuple>());
    const Tensor tensor = Must(pair[0].As<Tensor>());
    EXPECT_THAT(ValuesOf<float>(tensor), ElementsAre(2, 4));
    EXPECT_EQ(reinterpret_cast<int64_t>(tensor.view().data),
              Must(pair[1].As<int64_t>()));
  }
}

}  // namespace
}  // namespace ndbridge::test

TEST_EXPORT int RunScenarios(int argc, char** argv) {
  ::testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
