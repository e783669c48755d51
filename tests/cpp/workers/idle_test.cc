// What workers do while they have no calls.

#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <string>
#include <thread>

#include "tests/cpp/workers/support.h"

#if NDBRIDGE_POSIX

#include <unistd.h>

#include "ndbridge/platform/internal/posix/child_links.h"

namespace ndbridge::test {
namespace {

// How often the library's threads in a process have gone to sleep, by Linux's
// count. A worker's first thread is one of them.
int64_t SleepsIn(int64_t process) {
  int64_t sleeps = 0;
  for (const auto& task : std::filesystem::directory_iterator(
           absl::StrCat("/proc/", process, "/task"))) {
    std::ifstream status(task.path() / "status");
    bool ours = process != ThisProcess() &&
                task.path().filename() == absl::StrCat(process);
    for (std::string word; status >> word;) {
      ours |= word.starts_with("ndbridge-");
      if (ours && word.ends_with("ctxt_switches:") && status >> word)
        sleeps += std::stoll(word);
    }
  }
  return sleeps;
}

TEST(Idle, NeitherAWorkerNorItsHostWakes) {
  if (!NDBRIDGE_LINUX) GTEST_SKIP() << "only Linux tells";
  if (!internal::NewEndNotice(getpid()))
    GTEST_SKIP() << "this system cannot announce the end of a process";
  const Worker worker = NewWorker();
  const Object script = ScriptIn(worker);
  Must(script.CallMethod("pid", {}, {}, Soon(60'000)));
  const auto falls_asleep = [&] {
    return Eventually([id = worker.process_id()] {
      const int64_t before = SleepsIn(id) + SleepsIn(ThisProcess());
      std::this_thread::sleep_for(std::chrono::milliseconds(500));
      return before > 0 && SleepsIn(id) + SleepsIn(ThisProcess()) == before;
    });
  };
  const Scratch scratch;
  Object marker = Must(script.CallMethod("Marker", {scratch.Path("freed")}));
  EXPECT_TRUE(falls_asleep());
  // They still notice an object that is dropped, and a death.
  marker = Object();
  EXPECT_TRUE(Eventually([&] { return scratch.Has("freed"); }));
  EXPECT_TRUE(falls_asleep());
  const int64_t first = worker.process_id();
  KillProcess(first);
  EXPECT_TRUE(Eventually([&] { return worker.process_id() != first; }));
}

// Its forked child keeps every socket open, until its input ends.
TEST(Driven, ForksUntilItIsKilled) {
  const Worker worker = NewWorker();
  const int64_t id = worker.process_id();
  const Function pid = Must(worker.FunctionFromModule("os", "getpid"));
  if (fork() == 0) {
    std::cin.get();
    std::_Exit(0);
  }
  ASSERT_EQ(As<int64_t>(pid()), id);
  std::cout << "running " << id << '\n' << std::flush;
  std::this_thread::sleep_for(std::chrono::minutes(10));
}

}  // namespace
}  // namespace ndbridge::test

#endif  // NDBRIDGE_POSIX
