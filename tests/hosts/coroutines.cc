// Calling `async def`. As in scenarios.cc, each test runs in a process of its
// own.

#include <atomic>
#include <cstdint>
#include <future>
#include <string>
#include <thread>
#include <vector>

#include "ndbridge/embed/host_functions.h"
#include "tests/hosts/support.h"

namespace ndbridge::test {
namespace {

void AwaitEvent(const char* event) {
  while (Events().find(event) == std::string::npos) Sleep(1);
}

TEST(Host, CallsAnAsyncFunction) {
  const Interpreter python = Must(Interpreter::Start());
  const Object models = Models();
  const Tensor input = TensorOf<float>({1, 2}, {2});
  const Function twice = Must(Function::FromScript(MODELS, "double"));
  EXPECT_THAT(ValuesOf<float>(Must(Must(twice(input, 0.01)).As<Tensor>())),
              ElementsAre(2, 4));
  const auto loop = [&] {
    return Get<int64_t>(Must(models.CallMethod("loop_id")).Await());
  };
  EXPECT_EQ(std::async(std::launch::async, loop).get(), loop());

  for (const char* kind : {"KeyError", "SystemExit", "KeyboardInterrupt"}) {
    const Object type = Must(Must(Object::Import("builtins")).Attribute(kind));
    const auto result = Must(models.CallMethod("raise_later", {type})).Await();
    EXPECT_TRUE(IsPythonError(result.status(), kind)) << result.status();
    EXPECT_THAT(result, FailsWith("in raise_later"));
  }
  EXPECT_THAT(models.Await(), FailsWith("a module cannot be awaited"));

  std::vector<int64_t> seen;
  const auto note = [&](const Object& tick) {
    seen.push_back(Must(tick.As<int64_t>()));
    return seen.size() < 4 ? absl::OkStatus() : absl::AbortedError("enough");
  };
  EXPECT_THAT(Must(models.CallMethod("ticks", {3})).ForEach(note), IsOk());
  EXPECT_THAT(Must(models.CallMethod("ticks", {3})).ForEach(note),
              FailsWith("enough"));
  EXPECT_THAT(seen, ElementsAre(0, 1, 2, 0));
  AwaitEvent("'ticks closed', 'ticks closed'");

  const auto wait = [](const HostArguments& in) {
    return in.positional[0].Await();
  };
  ASSERT_THAT(AddFunctions("host", {{"wait", wait}}), IsOk());
  EXPECT_THAT(Must(models.CallMethod("wait_in_the_host")).Await(),
              FailsWith("cannot wait for another coroutine"));
}

TEST(Host, AnAsyncGeneratorKeepsItsTask) {
  const Interpreter python = Must(Interpreter::Start());
  const Object models = Models();
  std::vector<std::string> seen;
  const auto note = [&](const Object& item) {
    seen.push_back(Must(item.As<std::string>()));
    if (seen.size() == 2) Sleep(100);
    return absl::OkStatus();
  };
  EXPECT_THAT(Must(models.CallMethod("in_context")).ForEach(note), IsOk());
  EXPECT_THAT(seen, ElementsAre("set", "set", "timed out"));
  while (Get<int64_t>(Must(models.CallMethod("count_tasks")).Await()) != 1)
    Sleep(1);
}

TEST(Host, ACoroutineThatIsLateNeverStarts) {
  const Interpreter python = Must(Interpreter::Start());
  const Object models = Models();
  const Object lock =
      Must(Must(Object::Import("threading")).CallMethod("Lock"));
  Must(lock.CallMethod("acquire"));
  Must(Must(models.CallMethod("hold_the_loop", {lock})).Schedule());
  AwaitEvent("holding");
  EXPECT_THAT(Must(models.CallMethod("sleep_for_ever")).Await(Within(50)),
              IsLate());
  Must(lock.CallMethod("release"));
  Must(Must(models.CallMethod("double", {1, 0.05})).Await());
  EXPECT_EQ(Events(), "['holding']");
}

TEST(Host, HasManyCoroutinesInFlightFromOneThread) {
  const Interpreter python = Must(Interpreter::Start());
  // None of them ends before all have begun.
  std::vector<Object> futures(50);
  for (int i = 0; i < 50; ++i)
    futures[i] = Must(Must(Models().CallMethod("meet", {i})).Schedule());
  for (int i = 0; i < 50; ++i) EXPECT_EQ(Get<int64_t>(futures[i].Await()), i);
}

TEST(Host, CancelsACoroutineAtItsDeadline) {
  Interpreter python = Must(Interpreter::Start());
  const Object models = Models();
  const Object sleeper =
      Must(Must(models.CallMethod("sleep_for_ever")).Schedule());
  AwaitEvent("asleep");
  EXPECT_THAT(sleeper.Await(Within(100)), IsLate());
  AwaitEvent("woken");
  EXPECT_THAT(Must(Function::FromScript(MODELS, "block_the_loop"))
                  .CallWith({}, Within(100)),
              IsLate());
  EXPECT_THAT(Must(models.CallMethod("loop_id")).Await(), IsOk());

  // The shutdown cancels what is left.
  std::atomic<int> exit_calls = 0;
  ASSERT_THAT(
      python.AddModule(
          "host", {{"at_exit", [&](const Tuple&) { return ++exit_calls; }}}),
      IsOk());
  Must(models.CallMethod("events.clear"));
  Must(Must(models.CallMethod("sleep_and_say_at_exit")).Schedule());
  AwaitEvent("asleep");
  EXPECT_THAT(python.Shutdown(), IsOk());
  EXPECT_EQ(exit_calls, 1);
}

}  // namespace
}  // namespace ndbridge::test
