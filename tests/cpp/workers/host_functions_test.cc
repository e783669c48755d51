// Host functions and output, for scripts in a worker.

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <future>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/worker/internal/remote_hosts.h"
#include "ndbridge/worker/internal/reps.h"
#include "tests/cpp/workers/out_of_turn.h"

namespace ndbridge::test {
namespace {

using absl::StatusCode;
using internal::HostDefinition;
using internal::HostParameter;

// The script's functions that run some source, each on another of its threads.
constexpr const char* kRunners[] = {"run", "run_in_task", "run_on_thread"};

absl::StatusOr<Value> FirstArgument(const Tuple& arguments) {
  return arguments.at(0);
}

HostParameter WritableFloats(const char* name) {
  HostParameter parameter = {name, NDB_IS_TENSOR};
  parameter.require.dtype = NDB_FLOAT32;
  parameter.require.writable = 1;
  return parameter;
}

// fill(out, value=5) fills `out`, and then fails for a negative value.
HostDefinition FillDefinition() {
  const auto run =
      [](absl::Span<const ObjectLike> given) -> absl::StatusOr<ObjectLike> {
    const auto out = std::get<Tensor>(*internal::RepAccess::ValueOf(given[0]));
    const auto value =
        std::get<int64_t>(*internal::RepAccess::ValueOf(given[1]));
    std::ranges::fill(Must(Flat<float>(out.view())), static_cast<float>(value));
    if (value < 0) return internal::IndexError("it is negative");
    return ObjectLike();
  };
  return {"fill",
          "Fills it.",
          {{WritableFloats("out"),
            {.name = "value",
             .kind = NDB_IS_INTEGER,
             .dtype = NDB_INT8,
             .fallback = 5}}},
          run};
}

TEST(HostFunctions, WorkFromEveryThreadOfAWorker) {
  const Worker worker = NewWorker();
  const auto caller = std::this_thread::get_id();
  const Tensor kept = Filled(4, 1, /*shared=*/false);
  std::promise<void> between_calls;
  const auto is_writable = [](const Tuple& given) {
    return Value(std::get<Tensor>(given[0]).view().writable);
  };
  ASSERT_THAT(
      worker.AddModule(
          "host",
          {{"echo", FirstArgument},
           {"is_writable", is_writable},
           {"kept", [&](const Tuple&) { return Value(kept); }},
           {"fresh",
            [](const Tuple&) { return Value(Filled(1 << 16, 3, false)); }},
           {"throws",
            [](const Tuple&) -> Value { throw std::runtime_error("up"); }},
           {"here",
            [&](const Tuple&) {
              return Value(std::this_thread::get_id() == caller);
            }},
           {"report",
            [&](const Tuple&) {
              between_calls.set_value();
              return Value();
            }}}),
      IsOk());
  HostDefinition both = FillDefinition();
  both.name = "both";
  both.parameters = {WritableFloats("out"), WritableFloats("other")};
  ASSERT_THAT(internal::DefineInWorkers(worker, "host", FillDefinition()),
              IsOk());
  ASSERT_THAT(internal::DefineInWorkers(worker, "host", both), IsOk());
  for (const std::string runner : kRunners) {
    SCOPED_TRACE(runner);
    const Function run = Aside(worker, runner.c_str());
    const auto holds = [&](const char* source) {
      EXPECT_TRUE(As<bool>(run(source))) << source;
    };
    EXPECT_EQ(As<bool>(run("host.here()")), runner == "run");
    holds("v = {'a': [1, 2.5, None, 'x' * 2**20]}\nhost.echo(v) == v");
    holds("bool((host.echo(np.ones(2**16)) == 1).all())");
    holds(
        "a = np.zeros((9, 2), 'f')\nhost.fill(a[:, 1])\na.tolist() == [[0, 5]] "
        "* 9");
    holds(
        "a = np.zeros(3, 'f')\ntry: host.fill(value=-1, out=a)\n"
        "except IndexError: a *= 2\na.tolist() == [-2] * 3");
    holds("not host.is_writable(np.zeros(3))");
    holds("not host.kept().flags.writeable");
    holds("a = host.fresh()\na += 1\nbool((a == 4).all())");
    const Tensor shared = Filled(4, 0, /*shared=*/true);
    EXPECT_THAT(run("host.fill(values[0], 2)", shared), IsOk());
    EXPECT_TRUE(IsAll(shared, 2));
    EXPECT_THAT(run("host.fill(np.zeros(3, 'f'), 300)"),
                FailsWith("TypeError: fill() argument 'value'"));
    EXPECT_THAT(run("a = np.zeros(3, 'f')\nhost.both(a, a[1:])"),
                FailsWith("'out' and 'other' overlap"));
    EXPECT_THAT(run("host.throws()"),
                FailsWith("RuntimeError: throws threw: up"));
  }
  const Function run = Aside(worker, "run");
  EXPECT_EQ(As<std::string>(run("host.fill.__doc__")), "Fills it.");
  Must(run("threading.Timer(0.01, host.report).start()"));
  between_calls.get_future().wait();
  if (!NDBRIDGE_WINDOWS) {
    EXPECT_EQ(
        As<int64_t>(run("if (child := os.fork()) == 0:\n"
                        "  try: host.echo(1)\n"
                        "  except RuntimeError: os._exit(7)\n"
                        "os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])")),
        7);
  }

  EXPECT_THAT(worker.AddModule("host", {}),
              HasCode(StatusCode::kAlreadyExists, "'host'"));
  EXPECT_THAT(worker.AddModule("os", {}),
              HasCode(StatusCode::kAlreadyExists, "'os'"));
  EXPECT_THAT(worker.AddModule("other", {{"f", {}}}), FailsWith("is empty"));
  both.parameters = std::vector<HostParameter>{{"other", NDB_IS_OBJECT}};
  EXPECT_THAT(internal::DefineInWorkers(worker, "host", both),
              HasCode(StatusCode::kInvalidArgument,
                      "'other' of both() takes an Object"));
}

TEST(HostFunctions, ReachEveryProcessBeforeItsScripts) {
  const Scratch scratch;
  WorkerPool pool = Must(WorkerPool::Start(1, InThisBuild()));
  const auto owned = std::make_shared<int>(7);
  ASSERT_THAT(
      pool.AddModule(
          "host", {{"seven", [owned](const Tuple&) { return Value(*owned); }}}),
      IsOk());
  ASSERT_THAT(pool.workers()[0].AddModule("first", {}), IsOk());
  const Script script = Must(pool.LoadScript(scratch.Write(
      "early.py", "import host\nseven = host.seven()\nget = lambda: seven\n")));
  const Function get = Must(script.GetFunction("get"));
  EXPECT_FALSE(Aside(pool, "crash")().ok());
  EXPECT_EQ(As<int64_t>(get()), 7);
  ASSERT_THAT(pool.Resize(2), IsOk());
  EXPECT_EQ(As<int64_t>(Aside(pool.workers()[1], "run")("host.seven()")), 7);
  EXPECT_THAT(pool.workers()[0].Import("first"), IsOk());
  EXPECT_THAT(pool.workers()[1].Import("first"), FailsWith("No module"));
  EXPECT_THAT(pool.Shutdown(), IsOk());
  EXPECT_EQ(owned.use_count(), 1);
}

TEST(HostFunctions, KeepTheirCallerAndNotALateOne) {
  const Scratch scratch;
  Worker worker = NewWorker({.grace = std::chrono::hours(1)});
  std::atomic<int> counted = 0;
  std::atomic<bool> inside = false;
  std::atomic<bool> entered = false;
  Cancellation stop;
  // It outlasts the time for which a caller stays after its limit.
  const auto linger = [&](const Tuple&) {
    entered = inside = true;
    stop.Cancel();
    std::this_thread::sleep_for(std::chrono::milliseconds(150));
    inside = false;
    return Value();
  };
  ASSERT_THAT(
      worker.AddModule(
          "host", {{"linger", linger},
                   {"count", [&](const Tuple&) { return Value(++counted); }}}),
      IsOk());
  const Function seen = Aside(worker, "seen");
  for (const char* runner : {"run", "run_in_task"}) {
    stop.Reset();
    EXPECT_THAT(Aside(worker, runner)
                    .CallWith({"host.linger()\nwhile True: pass\n0"},
                              {.cancellation = &stop}),
                HasCode(StatusCode::kCancelled, "cancelled"));
    EXPECT_FALSE(inside);
  }
  if (!NDBRIDGE_WINDOWS) {
    stop.Reset();
    EXPECT_THAT(Aside(worker, "run")
                    .CallWith({"host.linger()\ntime.sleep(1000)"},
                              {.cancellation = &stop}),
                HasCode(StatusCode::kCancelled, "cancelled"));
  }
  std::string notes = "refused";
  for (const std::string name : {"call_when_late", "call_when_late_in_task"}) {
    const PendingCall call =
        Must(Aside(worker, name.c_str())
                 .Start({scratch.Path(name), scratch.Path(name + ".go")}));
    ASSERT_TRUE(Eventually([&] { return scratch.Has(name); }));
    call.Cancel();
    EXPECT_THAT(call.Await(), HasCode(StatusCode::kCancelled, "still busy"));
    scratch.Write(name + ".go", "");
    EXPECT_TRUE(ComesToNote(seen, notes));
    notes += " refused";
  }
  EXPECT_EQ(counted, 0);

  // Its worker's death does not end a function, so Shutdown waits for that.
  entered = false;
  Must(Aside(worker, "run")("threading.Thread(target=host.linger).start()"));
  ASSERT_TRUE(Eventually([&] { return entered.load(); }));
  EXPECT_FALSE(Aside(worker, "crash")().ok());
  EXPECT_THAT(worker.Shutdown(), IsOk());
  EXPECT_FALSE(inside);
}

TEST(HostFunctions, NeverWaitForAWorkerThatWaitsForThem) {
  Worker first = NewWorker();
  const Worker second = NewWorker();
  const Function echo = Aside(first, "echo");
  const Function there = Aside(second, "run_on_thread");
  std::vector<PendingCall> started;
  const HostFunction back = [&](const Tuple&) { return echo(1); };
  const HostFunction start = [&](const Tuple&) {
    return started.emplace_back(Must(echo.Start({2}))).Await();
  };
  const HostFunction end = [&](const Tuple&) { return first.Shutdown(); };
  ASSERT_THAT(second.AddModule("host", {{"back", back}}), IsOk());
  ASSERT_THAT(
      first.AddModule(
          "host",
          {{"back", back},
           {"start", start},
           {"end", end},
           {"there", [&](const Tuple& given) { return there(given[0]); }}}),
      IsOk());
  for (const char* runner : kRunners) {
    const Function run = Aside(first, runner);
    for (const char* source :
         {"host.back()", "host.end()", "host.there('host.back()')"}) {
      EXPECT_THAT(run(source), FailsWith("a host function cannot"))
          << runner << source;
    }
    EXPECT_EQ(As<int64_t>(run("host.there('3')")), 3);
    // Await succeeds if the call has ended already.
    const absl::Status awaited = run("host.start()").status();
    if (!awaited.ok() || runner != kRunners[2]) {
      EXPECT_THAT(awaited, FailsWith("a host function cannot")) << runner;
    }
    EXPECT_EQ(As<int64_t>(started.back().Await()), 2);
  }
  EXPECT_EQ(As<int64_t>(there("host.back()")), 1);
}

// A failing worker could send any of these.
TEST(HostFunctions, AreNotRunWithWrongArguments) {
  const auto hosts = std::make_shared<internal::RemoteHosts>(nullptr);
  Must(hosts->Add(0, "host", {FillDefinition()}, /*may_join=*/false));
  const auto call = [&](Value arguments, uint32_t offer = 0,
                        uint32_t function = 0, int slot = 0) {
    return hosts
        ->Answer(slot,
                 {.value = std::move(arguments),
                  .notice = {.offer = offer, .function = function}},
                 /*too_late=*/false)
        .error;
  };
  const Tensor floats = Filled(4, 0, /*shared=*/true);
  for (const Value& wrong :
       List{1, Tuple{floats}, Tuple{floats, 1, 1}, Tuple{"text", 1},
            Tuple{2.5, 1}, Tuple{floats, 128}, Tuple{floats, "text"},
            Tuple{TensorOf<int8_t>({1}, {1}), 1}}) {
    EXPECT_TRUE(absl::IsInvalidArgument(call(wrong))) << call(wrong);
  }
  const Tuple right = {floats, 1};
  EXPECT_THAT(call(right, 1), FailsWith("does not offer"));
  EXPECT_THAT(call(right, 0, 1), FailsWith("does not offer"));
  EXPECT_THAT(call(right, 0, 0, 1), FailsWith("does not offer"));
  EXPECT_THAT(call(Tuple{true, "text"}, internal::kOutputOffer),
              FailsWith("malformed"));
  EXPECT_TRUE(IsAll(floats, 0));
  EXPECT_THAT(call(right), IsOk());
  EXPECT_TRUE(IsAll(floats, 1));
}

TEST(Output, OfAPoolArrivesBeforeItsCallsReturn) {
  std::string log;
  std::atomic<int> inside = 0;
  std::optional<Function> shout;
  const auto output = [&](OutputStream stream, std::string_view text) {
    if (text == "throw") throw std::runtime_error("full");
    if (text == "call") {
      EXPECT_THAT((*shout)("x"), FailsWith("a host function cannot"));
      return;
    }
    EXPECT_EQ(++inside, 1);
    EXPECT_EQ(stream == OutputStream::kStderr, text == "!");
    log += text;
    std::this_thread::yield();
    --inside;
  };
  WorkerPool pool = Must(WorkerPool::Start(2, InThisBuild({.output = output})));
  shout = Aside(pool, "shout");
  const Function in_task = Aside(pool, "shout_in_task");
  Must((*shout)("caf\xc3\xa9"));
  EXPECT_EQ(log, "caf\xc3\xa9!");
  Must(in_task("b"));
  EXPECT_EQ(std::exchange(log, ""), "caf\xc3\xa9!b!");
  EXPECT_THAT((*shout)("throw"), FailsWith("RuntimeError: output threw: full"));
  Must((*shout)("call"));
  std::vector<PendingCall> calls;
  calls.reserve(100);
  for (int i = 0; i < 100; ++i)
    calls.push_back(Must((i % 2 == 0 ? *shout : in_task).Start({"c"})));
  for (const PendingCall& call : calls) EXPECT_THAT(call.Await(), IsOk());
  EXPECT_EQ(std::exchange(log, "").size(), 201);
  Must(Aside(pool, "shout_at_exit")("bye"));
  EXPECT_THAT(pool.Shutdown(), IsOk());
  EXPECT_EQ(log, "bye!");
}

}  // namespace
}  // namespace ndbridge::test
