// The options for shipping. As in scenarios.cc, each test runs in a process of
// its own. tests/python/test_shipping.py moves a whole host.

#include <atomic>
#include <csignal>
#include <stdexcept>
#include <string>
#include <string_view>
#include <thread>

#include "tests/hosts/support.h"

namespace ndbridge::test {
namespace {

std::atomic<int> hosts_signals = 0;

// Runs the test's own statements, and gives `str(result)`.
absl::StatusOr<std::string> Execute(const char* statements) {
  const Object names = Must(Object::MakeDict({{"result", ""}}));
  const auto done =
      Must(Object::Import("builtins")).CallMethod("exec", {statements, names});
  if (!done.ok()) return done.status();
  return Must(names.Item("result")).ToString();
}

constexpr char kInstallHandler[] = R"(
import signal, sys, time
sys.received = []
def handler(number, frame):
    sys.received.append(int(number))
    time.sleep(0.05)  # So that the last exception comes during the shutdown.
    raise ValueError("this has no caller")
signal.signal(signal.SIGTERM, handler)
assert signal.getsignal(signal.SIGTERM) is handler
assert signal.signal(signal.SIGTERM, handler) is handler
assert signal.set_wakeup_fd(-1) == -1
)";

TEST(Host, TakesArgumentsAndRefusesAWrongHome) {
  EXPECT_THAT(Interpreter::Start({.home = "no python here"}),
              FailsWith("does not have the standard library"));
  EXPECT_THAT(Interpreter::Start({.virtual_env = ".", .home = "."}),
              FailsWith("not both"));
  EXPECT_THAT(Interpreter::Start({.argv = {std::string("a\0b", 3)}}),
              FailsWith("NUL"));
  const Interpreter python =
      Must(Interpreter::Start({.argv = {"app", "-c", "Zoë"}}));
  EXPECT_EQ(Must(Execute("import sys; result = sys.argv")),
            "['app', '-c', 'Zoë']");
}

TEST(Host, CapturesOutput) {
  std::string captured[2];
  const auto capture = [&](OutputStream stream, std::string_view text) {
    if (text == "throw") throw std::runtime_error("the log is full");
    if (text == "nest") Must(Execute("print('nested', end='')"));
    captured[stream == OutputStream::kStderr ? 1 : 0] += text;
  };
  Interpreter python = Must(Interpreter::Start({.output = capture}));
  Must(Execute(R"(
import atexit, logging, sys
print("é", 1)
sys.stdout.buffer.write(b"raw ")
print("nest", end=" ")
logging.warning("careful \udc80")
assert (sys.stdout.fileno(), sys.stdout.isatty()) == (1, False)
atexit.register(print, "bye", end="")
)"));
  EXPECT_THAT(Execute("print('throw')"), FailsWith("the log is full"));
  {
    const auto write = [] {
      Must(Execute("for _ in range(500): print('.', end='')"));
    };
    const std::jthread first(write);
    const std::jthread second(write);
  }
  ASSERT_THAT(python.Shutdown(), IsOk());
  EXPECT_EQ(captured[0],
            "é 1\nraw nestednest " + std::string(1000, '.') + "bye");
  EXPECT_EQ(captured[1], "WARNING:root:careful \\udc80\n");
}

TEST(Host, SurvivesAClosedPipe) {
  const Interpreter python = Must(Interpreter::Start());
  EXPECT_EQ(Must(Execute(R"(
import subprocess, sys
result = subprocess.run([sys.executable, "-S", "-c", ""], input=bytes(1 << 22)).returncode
)")),
            "0");
}

TEST(Host, KeepsItsHandlerForAClosedPipe) {
#ifdef SIGPIPE
  std::signal(SIGPIPE, [](int) { ++hosts_signals; });
  const Interpreter python = Must(Interpreter::Start());
  EXPECT_THAT(
      Execute("import os; r, w = os.pipe(); os.close(r); os.write(w, b'x')"),
      FailsWith("BrokenPipeError"));
  EXPECT_EQ(hosts_signals, 1);
#endif
}

TEST(Host, RefusesSignalHandlersByDefault) {
  const Interpreter python = Must(Interpreter::Start());
  EXPECT_THAT(Execute(kInstallHandler), FailsWith("main thread"));
  EXPECT_THAT(Execute(kInstallHandler), FailsWith("`signal_handlers`"));
  // Libraries such as torch ask this before they set a handler.
  EXPECT_EQ(Must(Execute("from threading import *; result = current_thread() "
                         "is main_thread()")),
            "False");
}

TEST(Host, IgnoresALibrarysSignalHandler) {
  std::signal(SIGTERM, [](int) { ++hosts_signals; });
  const Interpreter python =
      Must(Interpreter::Start({.signal_handlers = SignalHandlers::kIgnore}));
  EXPECT_THAT(Execute(kInstallHandler), IsOk());
  EXPECT_THAT(Execute("import signal; signal.signal(9999, print)"),
              FailsWith("range"));
  std::raise(SIGTERM);
  EXPECT_EQ(hosts_signals, 1);
  EXPECT_EQ(Must(Execute("import sys; result = sys.received")), "[]");
#ifdef SIGALRM
  EXPECT_THAT(Execute("from signal import *; signal(SIGALRM, print); alarm(0)"),
              IsOk());
  for (const char* timer : {"from signal import *; alarm(1)",
                            "from signal import *; setitimer(ITIMER_REAL, 1)"})
    EXPECT_THAT(Execute(timer), FailsWith("would end the host"));
#endif
}

TEST(Host, InstallsALibrarysSignalHandler) {
  std::signal(SIGTERM, [](int) { ++hosts_signals; });
  Interpreter python =
      Must(Interpreter::Start({.output = [](OutputStream, std::string_view) {},
                               .signal_handlers = SignalHandlers::kInstall}));
  constexpr char kBorrow[] =
      "from signal import *; signal(SIGTERM, signal(SIGTERM, print))";
  for (int i = 0; i < 2; ++i) EXPECT_THAT(Execute(kBorrow), IsOk());
  EXPECT_THAT(Execute(kInstallHandler), IsOk());
  EXPECT_THAT(Execute("import signal; signal.signal(9999, print)"),
              FailsWith("ValueError"));
  for (const char* count : {"1", "2"}) {
    std::raise(SIGTERM);
    while (Must(Execute("import sys; result = len(sys.received)")) != count)
      Sleep(1);
  }
  EXPECT_THAT(python.Shutdown(), IsOk());
  EXPECT_EQ(hosts_signals, 0);
  std::raise(SIGTERM);
  EXPECT_EQ(hosts_signals, 1);
}

}  // namespace
}  // namespace ndbridge::test
