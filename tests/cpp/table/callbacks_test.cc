// Callbacks and notices, through the table and both C++ interfaces.

#include <atomic>
#include <chrono>
#include <functional>
#include <future>
#include <memory>
#include <thread>
#include <vector>

#include "ndbridge/python/internal/cpython/gil.h"
#include "tests/cpp/table/support.h"

namespace ndbridge::test {
namespace {

class CallbackTest : public TableTest {
 protected:
  ndb::Callback Make(const char* expression) {
    return Must(ndb::Callback::FromPython(Eval(expression).get()));
  }
  ndb::Tensor Input() { return Import("np.float32([1, 2])"); }
};

TEST_F(CallbackTest, CallsFromManyWorkersOnEitherInterface) {
  const PyRef function = Eval("lambda x, y: (x + y, x.argmax())");
  const Callback linked = Must(Callback::FromPython(function.get()));
  const ndb::Callback table = Must(ndb::Callback::FromPython(function.get()));
  const ndb::Tensor handle = Input();
  const internal::GilReleased released;
  std::vector<std::jthread> workers(4);
  for (std::jthread& worker : workers) {
    worker = std::jthread([=] {
      const Tensor x = TensorOf<float>({1, 2}, {2});
      for (int i = 0; i < 100; ++i) {
        const auto results = Must(
            linked.Call({x, x}, {{.dtype = DType::kFloat32, .shape = Dims{2}},
                                 {.dtypes = {DType::kInt32, DType::kInt64}}}));
        ASSERT_THAT(ValuesOf<float>(results[0]), ElementsAre(2, 4));
        const auto [sum, index] = Must(table.Call(
            {handle, handle},
            {ndb::Require().dtype(NDB_FLOAT32), ndb::Require().rank(0)}));
        ASSERT_THAT(ElementsOf<int64_t>(index), ElementsAre(1));
      }
      EXPECT_FALSE(InUse(x));
      EXPECT_THAT(
          linked.Call({x, x}, {{}, {.dtypes = {DType::kInt8, DType::kUInt8}}}),
          FailsWith("result 1: it is int64, but"));
      EXPECT_TRUE(IsPythonError(linked.Call({x}, {}).status(), "TypeError"));
    });
  }
}

TEST_F(CallbackTest, AViewIsInUseWhileItsParentIs) {
  Tensor parent = TensorOf<float>({1, 2}, {2});
  const Tensor view = Must(Reshape(parent, {2, 1}));
  EXPECT_TRUE(InUse(view));
  EXPECT_TRUE(InUse(parent));
  parent = Tensor();
  EXPECT_FALSE(InUse(view));
  EXPECT_FALSE(InUse(parent));
}

TEST_F(CallbackTest, StopsAtALimit) {
  Exec("def spin():\n  while True: pass");
  const ndb::Callback spin = Make("spin");
  const auto now = ndb::CallOptions::Clock::now();
  EXPECT_EQ(spin.Run({}, {now + std::chrono::milliseconds(10)}).kind(),
            NDB_DEADLINE_EXCEEDED);
  EXPECT_EQ(spin.Run({}, {now}).kind(), NDB_DEADLINE_EXCEEDED);
  ndb::Cancellation stop;
  const std::jthread canceller([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    stop.Cancel();
  });
  EXPECT_EQ(spin.Run({}, {.cancellation = &stop}).kind(), NDB_CANCELLED);
  ndb_call_options options = {sizeof options, INT64_MAX};
  const ndb::Callback quick = Make("int");
  const auto call = [&] {
    return Said(api.callback_call(quick.get(), nullptr, 0, nullptr, 0, &options,
                                  nullptr));
  };
  EXPECT_EQ(call(), "");
  options.timeout_ns = INT64_MIN;
  EXPECT_THAT(call(), HasSubstr("deadline"));
}

TEST_F(CallbackTest, RefusesBadArgumentsAndLeavesResultsAlone) {
  const ndb::Callback pair = Make("lambda x: (x, None)");
  const ndb::Tensor input = Input();
  ndb_tensor* arguments[] = {input.get(), nullptr};
  ndb_tensor* results[2] = {};
  const auto call = [&](const ndb_callback* callback, ndb_tensor** in,
                        ndb_tensor** out) {
    return Said(api.callback_call(callback, in, 1, nullptr, 2, nullptr, out));
  };
  EXPECT_THAT(call(pair.get(), arguments, results), HasSubstr("result 1"));
  EXPECT_EQ(results[0], nullptr);
  EXPECT_THAT(call(pair.get(), arguments + 1, results),
              HasSubstr("argument 0"));
  EXPECT_THAT(call(nullptr, arguments, results),
              HasSubstr("`callback` is NULL"));
  EXPECT_THAT(call(pair.get(), nullptr, results),
              HasSubstr("`arguments` is NULL"));
  EXPECT_THAT(call(pair.get(), arguments, nullptr),
              HasSubstr("`results` is NULL"));
  EXPECT_THAT(Said(api.callback_from_python(Py_None, nullptr)),
              HasSubstr("NULL"));
  EXPECT_THAT(Said(api.callback_to_python(nullptr)), HasSubstr("NULL"));
  EXPECT_THAT(Callback::FromPython(nullptr), FailsWith("null"));
  EXPECT_THAT(Callback().Call({}, {}), FailsWith("null"));
  EXPECT_EQ(api.in_use(nullptr), 0);
}

TEST_F(CallbackTest, TheTableNotifies) {
  static std::function<void()> notify;
  ndb_wrap_options options = {sizeof options};
  options.when_ready = [](void*, void (*ready)(void*), void* argument) {
    notify = [=] { ready(argument); };
  };
  EXPECT_THAT(Said(api.wrap(&view_, nullptr, nullptr, &options, &out_)),
              HasSubstr("but no `wait`"));
  options.wait = [](void*) -> ndb_error* { return nullptr; };
  ASSERT_EQ(Said(api.wrap(&view_, nullptr, nullptr, &options, &out_)), "");
  const ndb::Tensor pending = Out();
  int notices = 0;
  EXPECT_TRUE(pending.WhenReady([&] { ++notices; }).ok());
  EXPECT_EQ(notices, 0);
  notify();
  EXPECT_TRUE(Input().WhenReady([&] { ++notices; }).ok());
  EXPECT_FALSE(ndb::Tensor().WhenReady([&] { ++notices; }).ok());
  EXPECT_EQ(notices, 2);
}

TEST(WhenReadyTest, WaitsForEventsThatCannotNotify) {
  struct Event : ReadyEvent {
    absl::Status Wait() const override {
      std::shared_future(done).wait();
      return absl::OkStatus();
    }
    std::shared_future<void> done;
  };
  std::promise<void> done;
  const auto event = std::make_shared<Event>();
  event->done = done.get_future();
  static const float kValue = 1;
  TensorSpec spec(&kValue, DType::kFloat32, {});
  spec.ready = event;
  const Tensor tensor = Must(Tensor::Wrap(0, spec));
  std::atomic<int> notices = 0;
  for (int i = 0; i < 100; ++i)
    ASSERT_THAT(tensor.WhenReady([&] { ++notices; }), IsOk());
  EXPECT_EQ(notices, 0);
  done.set_value();
  while (notices < 100) std::this_thread::yield();
  EXPECT_THAT(tensor.WhenReady(nullptr), FailsWith("empty"));
}

}  // namespace
}  // namespace ndbridge::test
