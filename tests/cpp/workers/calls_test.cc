// Calls that go well.

#include <cstdint>
#include <cstdlib>
#include <future>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "ndbridge/convert/conform.h"
#include "ndbridge/core/views.h"
#include "tests/cpp/workers/support.h"

namespace ndbridge::test {
namespace {

using absl::StatusCode;

class Calls : public ::testing::Test {
 protected:
  static const Worker& worker() {
    static const Worker kWorker = NewWorker();
    return kWorker;
  }
};

TEST_F(Calls, ValuesKeepTheirForm) {
  const std::string text("é\0x", 4);
  const std::string_view cells[] = {"", text};
  const auto echoed = As<Tuple>(In(worker(), "echo")(
      nullptr, true, INT64_MIN, 0.5, text, List{Tuple{}, Dict{{"k", 1}}},
      Must(Tensor::FromStrings(cells, {2})), std::string(3 << 20, 'x')));
  ASSERT_EQ(echoed.size(), 8);
  EXPECT_TRUE(std::holds_alternative<std::monostate>(echoed[0]));
  EXPECT_EQ(std::get<bool>(echoed[1]), true);
  EXPECT_EQ(std::get<int64_t>(echoed[2]), INT64_MIN);
  EXPECT_EQ(std::get<double>(echoed[3]), 0.5);
  EXPECT_EQ(std::get<std::string>(echoed[4]), text);
  EXPECT_EQ(
      Must(std::get<Dict>(std::get<List>(echoed[5])[1]).Get<int64_t>("k")), 1);
  const auto* strings = static_cast<const std::string_view*>(
      std::get<Tensor>(echoed[6]).view().data);
  EXPECT_EQ(strings[1], text);
  EXPECT_EQ(std::get<std::string>(echoed[7]), std::string(3 << 20, 'x'));
  EXPECT_EQ(As<int64_t>(In(worker(), "later")(4)), 4);
}

TEST_F(Calls, ASharedTensorCrossesByHandleBothWays) {
  const Tensor tensor = Filled(1 << 20, 1, /*shared=*/true);
  const Tensor odd = Must(Slice(tensor, {Index::Range(9, Index::kOpen, -2)}));
  Must(In(worker(), "fill")(odd, 5));
  EXPECT_THAT(ValuesOf<float>(Must(Slice(tensor, {Index::Range(7, 12)}))),
              ElementsAre(5, 1, 5, 1, 1));
  const auto back = As<Tensor>(In(worker(), "echo")(odd));
  EXPECT_EQ(back.view().data, odd.view().data);
  EXPECT_THAT(back.view().byte_strides, ElementsAre(-8));
  EXPECT_EQ(back.copy_reason(), CopyReason::kNone);

  const auto made = As<Tensor>(In(worker(), "new_shared")(3, 2));
  EXPECT_TRUE(made.shared());
  EXPECT_EQ(made.copy_reason(), CopyReason::kNone);
  Must(In(worker(), "keep")(made));
  Must(Flat<float>(made.view()))[0] = 10;
  EXPECT_EQ(As<double>(In(worker(), "kept_sum")()), 14);
}

TEST_F(Calls, WhatAScriptKeepsIsNotUsedAgain) {
  Must(In(worker(), "keep")(Filled(100, 1, /*shared=*/true)));
  for (int i = 0; i < 10; ++i) Filled(100, 2, /*shared=*/true);
  EXPECT_EQ(As<double>(In(worker(), "kept_sum")()), 100);
}

TEST_F(Calls, OtherTensorsTakeACopyWithItsReason) {
  for (const int64_t length : {0, 1, 4096, 4097, 1 << 20}) {
    const auto doubled =
        As<Tensor>(In(worker(), "double")(Filled(length, 3, false)));
    EXPECT_THAT(doubled.view().shape, ElementsAre(length));
    EXPECT_TRUE(IsAll(doubled, 6));
    EXPECT_TRUE(doubled.view().writable);
    EXPECT_EQ(doubled.copy_reason(), CopyReason::kShared);
  }
  const Tensor square = TensorOf<int16_t>({1, 2, 3, 4, 5, 6}, {2, 3});
  const auto turned =
      As<Tensor>(In(worker(), "double")(Must(Transpose(square))));
  EXPECT_THAT(ValuesOf<int16_t>(Must(Conform(turned, {.order = Order::kC}))),
              ElementsAre(2, 8, 4, 10, 6, 12));
}

TEST_F(Calls, AWriteIsNeverLostInACopy) {
  for (const int64_t length : {4, 1 << 20}) {
    EXPECT_THAT(In(worker(), "fill")(Filled(length, 0, false), 1),
                FailsWith("read-only\nA worker gets a read-only copy"));
  }
  const Tensor fixed = Must(BroadcastTo(Filled(4, 0, true), {4}));
  EXPECT_THAT(In(worker(), "fill")(fixed, 1), FailsWith("read-only"));
  const auto back = As<Tensor>(In(worker(), "echo")(fixed));
  EXPECT_FALSE(back.view().writable);
}

TEST_F(Calls, AScaleTravels) {
  for (const bool shared : {false, true}) {
    const auto tensor = As<Tensor>(In(worker(), "scaled")(shared));
    EXPECT_EQ(tensor.view().dtype, DType::kQInt8);
    ASSERT_NE(tensor.quantization(), nullptr);
    EXPECT_EQ(*tensor.quantization(), (Quantization{{0.5, 0.25}, {1, 2}, 0}));
  }
}

TEST_F(Calls, WhatCannotBeSentIsRefusedAndTheWorkerLives) {
  const int64_t before = worker().process_id();
  Value deep;
  for (int i = 0; i <= kMaxNesting; ++i) deep = List{deep};
  const Function echo = In(worker(), "echo");
  EXPECT_THAT(echo(1, deep), FailsWith("argument 1: nesting is deeper"));
  EXPECT_THAT(echo(Tensor()), FailsWith("the Tensor is null"));
  EXPECT_THAT(echo("\xff"), FailsWith("utf-8"));
  EXPECT_THAT(echo(Must(BroadcastTo(Filled(1, 0, false), {int64_t{1} << 45}))),
              HasCode(StatusCode::kResourceExhausted, "shared memory"));
  EXPECT_THAT(worker().FunctionFromScript("none.py", "f"),
              HasCode(StatusCode::kNotFound, "none.py"));
  EXPECT_EQ(As<int64_t>(In(worker(), "pid")()), before);
}

TEST_F(Calls, ObjectsHaveAllTheirMethods) {
  const Object script = ScriptIn(worker());
  const Object model = Must(script.CallMethod("Model", {}, {{"gain", 3}}));
  EXPECT_EQ(model.get(), nullptr);
  EXPECT_TRUE(IsAll(As<Tensor>(model.CallMethod("apply", {Filled(5, 2, true)},
                                                {{"offset", 1}})),
                    7));
  EXPECT_THAT(model.SetAttribute("gain", 4), IsOk());
  const Object sum = Must(model.CallMethod("plus", {model}));
  EXPECT_EQ(As<int64_t>(sum.Attribute("gain")), 8);
  for (const char* generator : {"count", "stream"}) {
    std::vector<int64_t> items;
    EXPECT_THAT(
        Must(model.CallMethod(generator, {3})).ForEach([&](const Object& item) {
          items.push_back(Must(item.As<int64_t>()));
          return absl::OkStatus();
        }),
        IsOk());
    EXPECT_THAT(items, ElementsAre(0, 1, 2));
  }
  const Object future = Must(Must(script.CallMethod("later", {9})).Schedule());
  EXPECT_EQ(As<int64_t>(future.Await()), 9);

  const Object table =
      Must(Must(worker().Import("builtins")).CallMethod("dict"));
  EXPECT_THAT(
      table.SetItem(Tuple{1, 2}, Must(worker().ObjectFromBytes("\xff"))),
      IsOk());
  EXPECT_EQ(Must(Must(table.Item(Tuple{1, 2})).ToBytes()), "\xff");
  EXPECT_EQ(Must(table.Length()), 1);
  EXPECT_EQ(Must(Must(table.Entries())[0].first.ToString()), "(1, 2)");
  EXPECT_TRUE(Must(table.CallMethod("clear")).is_none());
  EXPECT_TRUE(IsPythonError(table.Item(1).status(), "LookupError"));
}

TEST_F(Calls, ADroppedObjectIsFreedWithoutAnotherCall) {
  const Scratch scratch;
  Must(ScriptIn(worker()).CallMethod("Marker", {scratch.Path("freed")}));
  EXPECT_TRUE(Eventually([&] { return scratch.Has("freed"); }));
}

TEST_F(Calls, ManyThreadsTakeTurns) {
  const Function twice = In(worker(), "double");
  const Object script = ScriptIn(worker());
  std::vector<std::future<void>> threads(4);
  for (int t = 0; t < 4; ++t) {
    threads[t] = std::async(std::launch::async, [&, t] {
      for (int i = 0; i < 50; ++i) {
        const auto value = static_cast<float>(100 * t + i);
        EXPECT_TRUE(IsAll(As<Tensor>(twice(Filled(200 * i, value, i % 2 == 0))),
                          2 * value));
        Must(script.CallMethod("Model"));
      }
    });
  }
  for (auto& thread : threads) thread.get();
  const Function alive = In(worker(), "models_alive");
  EXPECT_TRUE(Eventually([&] { return As<int64_t>(alive()) == 0; }));
}

TEST_F(Calls, AForkedScriptAnswersOnce) {
  if (NDBRIDGE_WINDOWS) GTEST_SKIP() << "Windows has no fork";
  EXPECT_TRUE(As<bool>(In(worker(), "fork_and_return")()));
  EXPECT_EQ(As<int64_t>(In(worker(), "echo")(2)), 2);
}

TEST(Options, ReachTheWorker) {
  const Scratch scratch;
  scratch.Write("extra.py", "def f(): return 5");
  const Worker worker = NewWorker({.module_paths = {scratch.Path("")},
                                   .argv = {"app", "a \"b\" $c"},
                                   .environment = {{"GREETING", "é = b"}}});
  EXPECT_EQ(As<int64_t>(Must(worker.FunctionFromModule("extra", "f"))()), 5);
  const auto seen = As<Tuple>(In(worker, "surroundings")());
  EXPECT_EQ(std::get<std::string>(std::get<List>(seen[0])[1]), "a \"b\" $c");
  EXPECT_EQ(std::get<std::string>(seen[1]), "é = b");
  EXPECT_EQ(std::get<std::string>(seen[2]), "");
}

TEST(Options, ThatAreWrongAreNamed) {
  const auto start = [](const WorkerOptions& options) {
    return Worker::Start(InThisBuild(options));
  };
  // Under QEMU, posix_spawn cannot report that a program is missing.
  EXPECT_THAT(
      start({.python = "no-such-python"}),
      HasCode(std::getenv("QEMU_CPU") != nullptr ? StatusCode::kUnavailable
                                                 : StatusCode::kNotFound,
              "no-such-python"));
  EXPECT_THAT(start({.virtual_env = "nowhere"}), FailsWith("not a virtual"));
  EXPECT_THAT(start({.virtual_env = "a", .python = "b"}),
              FailsWith("not both"));
  EXPECT_THAT(start({.module_paths = {"nowhere"}}),
              FailsWith("does not exist"));
  EXPECT_THAT(start({.environment = {{"A=B", ""}}}), FailsWith("'A=B'"));
  EXPECT_THAT(start({.max_queued = -1}), FailsWith("max_queued"));
  EXPECT_THAT(start({.isolated = true}),  // So it ignores PYTHONPATH.
              HasCode(StatusCode::kUnavailable, "No module named 'ndbridge'"));
  EXPECT_THAT(start({.start_limit = {}}),
              HasCode(StatusCode::kDeadlineExceeded, "cannot start"));
  EXPECT_THAT(WorkerPool::Start(0), FailsWith("from 1 to 1024"));
}

TEST(Pool, ServesTwoCallsAtOnceAndBoundsItsQueue) {
  const Scratch scratch;
  const WorkerPool pool =
      Must(WorkerPool::Start(2, InThisBuild({.max_queued = 1})));
  const Function wait_for = In(pool, "wait_for");
  const Function pid = In(pool, "pid");
  const auto block = [&](const char* name) {
    return std::async(std::launch::async, [&, name] {
      return As<int64_t>(wait_for(scratch.Path(name), scratch.Path("go")));
    });
  };
  auto first = block("a");
  auto second = block("b");
  EXPECT_TRUE(Eventually([&] { return scratch.Has("a") && scratch.Has("b"); }));
  EXPECT_THAT(pid.CallWith({}, Soon(20)),
              HasCode(StatusCode::kDeadlineExceeded, "deadline"));
  auto queued = std::async(std::launch::async, [&] {
    return Eventually([&] { return pid().ok(); });
  });
  EXPECT_TRUE(Eventually([&] {
    return absl::IsResourceExhausted(pid.CallWith({}, Soon(1)).status());
  }));
  scratch.Write("go", "");
  EXPECT_TRUE(queued.get());
  EXPECT_EQ((std::set{first.get(), second.get()}),
            (std::set{pool.workers()[0].process_id(),
                      pool.workers()[1].process_id()}));

  const Object here = Must(ScriptIn(pool.workers()[0]).CallMethod("Model"));
  const Object there = Must(ScriptIn(pool.workers()[1]).CallMethod("Model"));
  EXPECT_THAT(here.CallMethod("plus", {there}), FailsWith("another process's"));
}

TEST(Pool, ReloadsAScriptInEveryWorker) {
  const Scratch scratch;
  const WorkerPool pool = Must(WorkerPool::Start(2, InThisBuild()));
  const Script script =
      Must(pool.LoadScript(scratch.Write("s.py", "def f(): return 1")));
  const Function f = Must(script.GetFunction("f"));
  scratch.Write("s.py", "def f(): return (");
  EXPECT_TRUE(IsPythonError(script.Reload(), "SyntaxError"));
  EXPECT_EQ(As<int64_t>(f()), 1);
  scratch.Write("s.py", "def f(): return 22");
  EXPECT_THAT(script.Reload(), IsOk());
  EXPECT_EQ(As<int64_t>(Must(script.Module()).CallMethod("f")), 22);
  auto busy = std::async(std::launch::async, [&] {
    return In(pool.workers()[0], "wait_for")(scratch.Path("a"),
                                             scratch.Path("go"));
  });
  EXPECT_TRUE(Eventually([&] { return scratch.Has("a"); }));
  EXPECT_EQ(As<int64_t>(f()), 22);
  scratch.Write("go", "");
  EXPECT_THAT(busy.get(), IsOk());
}

}  // namespace
}  // namespace ndbridge::test
