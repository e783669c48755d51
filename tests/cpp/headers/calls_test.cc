// Values, functions and scripts.

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "tests/cpp/headers/support.h"

namespace headers_test {
namespace {

using Vector = ndb::Array<double, ndb::Rank<1>>;

Vector OneTwoThree(bool shared = false) {
  ndb_allocate_options options = {sizeof options};
  options.flags = shared ? NDB_ALLOCATE_SHARED : 0;
  Vector x =
      Vector::From(ndb::Tensor::Allocate(NDB_FLOAT64, {3}, &options).value())
          .value();
  for (int i = 0; i < 3; ++i) x(i) = i + 1;
  return x;
}

TEST_P(Anywhere, EveryKindOfValueArrives) {
  const std::string with_nul("a\0b", 3);
  EXPECT_EQ(
      In("show")(nullptr, true, uint8_t{200}, size_t{7}, 0.5F, "é", with_nul,
                 OneTwoThree(), ndb::Tuple::Of(1),
                 ndb::List::Of(ndb::List::Of(2)), ndb::Dict{{"k", ndb::Dict()}})
          .value()
          .As<std::string>()
          .value(),
      "(None, True, 200, 7, 0.5, 'é', 'a\\x00b', array([1., 2., 3.]), "
      "(1,), [[2]], {'k': {}})");
}

TEST_P(Anywhere, ResultsAreReadOnlyIfNothingIsLost) {
  const auto items =
      In("echo")(300, 2.5, "text", ndb::Dict{{"n", 4.0}, {"", 1}})
          .value()
          .As<ndb::List>()
          .value();
  ASSERT_EQ(items.size(), 4);
  EXPECT_EQ(items[0].As<double>().value(), 300);
  EXPECT_EQ(items[0].As<uint16_t>().value(), 300);
  EXPECT_THAT(items[0].As<int8_t>(),
              Fails(NDB_CODE_INVALID_ARGUMENT, "from -128 to 127, got 300"));
  EXPECT_THAT(items[1].As<int64_t>(), Fails(NDB_CODE_INVALID_ARGUMENT, ""));
  EXPECT_THAT(items[2].As<ndb::Dict>(),
              Fails(NDB_CODE_INVALID_ARGUMENT, "expected a dict, got a str"));
  EXPECT_THAT(items[2].As<ndb::Object>(),
              Fails(NDB_CODE_INVALID_ARGUMENT, "expected an object"));
  const ndb::Dict dict = items[3].As<ndb::Dict>().value();
  EXPECT_EQ(dict.key(0), "n");
  EXPECT_EQ(dict.Get<int>("n").value(), 4);
  EXPECT_TRUE(dict.Get<bool>("").value());
  EXPECT_THAT(dict.Get<std::string>("n").error().message(),
              ::testing::HasSubstr("key 'n': expected a str"));
  EXPECT_EQ(dict.Get<int>("m").error().kind(), NDB_INDEX_ERROR);
  // An item of a dict has a name, but is no keyword.
  EXPECT_THAT(In("echo")(dict[0]), Succeeds());
}

TEST_P(Anywhere, AValueThatCouldNotBeMadeFailsItsCall) {
  const ndb::Function echo = In("echo");
  const auto refused = [](const char* text) {
    return Fails(NDB_CODE_INVALID_ARGUMENT, text);
  };
  EXPECT_THAT(echo(1, UINT64_MAX), refused("argument 1: the integer does not"));
  EXPECT_THAT(echo(ndb::Dict{{"a", ndb::List::Of(ndb::Tensor())}}),
              refused("the Tensor is null"));
  EXPECT_THAT(echo(static_cast<const char*>(nullptr)), refused("text is null"));
  EXPECT_THAT(echo(python().Import("math").value()), refused("an object can"));
  ndb::Value deep;
  for (int depth = 0; depth < 70; ++depth) deep = ndb::Tuple::Of(deep);
  EXPECT_THAT(echo(deep), refused("too deep"));
  EXPECT_THAT(python().Import(std::string("os\0x", 4)), refused("has a NUL"));
}

TEST_P(Anywhere, TensorsCrossBothWaysWithoutACopy) {
  const Vector x = OneTwoThree(InWorker());
  const auto reversed = In("double")(x).value().As<Vector>().value();
  EXPECT_EQ(x(0), 2);
  EXPECT_EQ(reversed(0), 6);
  EXPECT_EQ(reversed.data(), &x(2));
}

TEST_P(Anywhere, AnExceptionHasItsTracebackAndItsClass) {
  const auto result = In("fail")();
  EXPECT_THAT(result, Fails(NDB_CODE_UNKNOWN, "in fail\n"));
  EXPECT_TRUE(ndb::IsPythonError(result.error(), "LookupError"));
  EXPECT_THAT(python().LoadScript("no such file.py"),
              Fails(NDB_CODE_NOT_FOUND, "no such file.py"));
  EXPECT_DEATH_IF_SUPPORTED(static_cast<void>(result.value()), "KeyError");
}

TEST_P(Anywhere, ACallStopsAtItsLimit) {
  const ndb::Function spin = In("spin");
  EXPECT_THAT(spin.CallWith({}, Soon(30)),
              Fails(NDB_CODE_DEADLINE_EXCEEDED, ""));
  ndb::Cancellation stop;
  stop.Cancel();
  ndb::CallOptions options;
  options.cancellation = &stop;
  EXPECT_EQ(spin.CallWith({}, options).error().kind(), NDB_CANCELLED);
  EXPECT_THAT(In("echo").Call(std::vector<ndb::Value>{1, "a"}), Succeeds());
}

TEST(Process, ACallWithLimitsCanStayOnItsThread) {
  const auto ident =
      Here().FunctionFromModule("threading", "get_ident").value();
  const auto with = [&](const ndb::CallOptions& options) {
    return ident.CallWith({}, options).value().As<int64_t>().value();
  };
  ndb::CallOptions limits = Soon(600'000);
  EXPECT_NE(with(limits), with({}));
  limits.same_thread = true;
  EXPECT_EQ(with(limits), with({}));
}

TEST_P(Anywhere, AScriptIsReloadedOnlyIfItLoads) {
  const std::string path = WriteFile("versions.py", "def f(): return 1\n");
  const ndb::Script script = python().LoadScript(path).value();
  const ndb::Function f = script.GetFunction("f").value();
  WriteFile("versions.py", "def f(: return 22\n");
  EXPECT_THAT(script.Reload(), Fails(NDB_CODE_UNKNOWN, "SyntaxError"));
  EXPECT_EQ(f().value().As<int>().value(), 1);
  WriteFile("versions.py", "size = 3\ndef f(): return 333\n");
  EXPECT_THAT(script.Reload(Soon(600'000)), Succeeds());
  EXPECT_EQ(f().value().As<int>().value(), 333);
  const auto size = script.Module().value().Attribute("size").value();
  EXPECT_EQ(size.As<int>().value(), 3);
}

TEST_P(Anywhere, StartedCoroutinesRunTogether) {
  const ndb::Function meet = In("meet");
  std::atomic<int> sum = 0;
  const auto add = [&](const ndb::Result<ndb::Value>& place) {
    sum += place.value().As<int>().value();
  };
  const ndb::PendingCall first = meet.Start({3}, add).value();
  const ndb::PendingCall second = meet.Start({3}, add).value();
  EXPECT_FALSE(first.done());
  const int third = meet(3).value().As<int>().value();
  EXPECT_THAT(first.Await(), Succeeds());
  EXPECT_THAT(second.Await(), Succeeds());
  EXPECT_TRUE(first.done());
  EXPECT_EQ(sum + third, 1 + 2 + 3);
}

TEST_P(Anywhere, AStartedCallReportsItsFailure) {
  const auto token = std::make_shared<std::string>();
  const auto note = [token](const ndb::Result<ndb::Value>& result) {
    *token = result.error().message();
  };
  EXPECT_THAT(In("fail").Start({}, note).value().Await(),
              Fails(NDB_CODE_UNKNOWN, "absent"));
  EXPECT_THAT(*token, ::testing::HasSubstr("KeyError"));
  EXPECT_THAT(ndb::Function().Start({}, note),
              Fails(NDB_CODE_INVALID_ARGUMENT, "`function` is NULL"));
  EXPECT_EQ(token.use_count(), 2);
  EXPECT_THAT(In("spin").Start({}, Soon(30).deadline).value().Await(),
              Fails(NDB_CODE_DEADLINE_EXCEEDED, ""));
  const ndb::PendingCall call = In("spin").Start({}).value();
  call.Cancel();
  EXPECT_THAT(call.Await(), Fails(NDB_CODE_CANCELLED, ""));
}

TEST(Process, OptionsReachPython) {
  const auto sys = Here().Import("sys").value();
  EXPECT_EQ(sys.Attribute("argv").value().ToString().value(), "['host', '']");
  WriteFile("on_the_path.py",
            "import sys; print('out'); sys.stderr.write('err')");
  Printed().clear();
  Here().Import("importlib").value().CallMethod("invalidate_caches").value();
  EXPECT_THAT(Here().Import("on_the_path"), Succeeds());
  EXPECT_EQ(Printed(), "out\n!err");
}

TEST(Process, ALoanKnowsWhetherItsMemoryIsInUse) {
  const auto keep = Here().FunctionFromScript(HEADERS_SCRIPT, "keep").value();
  std::vector<double> frame = {1, 2};
  ndb::Loan loan = ndb::Loan::Create({frame.data(), {2}}).value();
  EXPECT_FALSE(loan.InUse());
  keep(loan).value();
  EXPECT_TRUE(loan.InUse());
  EXPECT_DEATH_IF_SUPPORTED(loan = ndb::Loan(), "ended while that memory");
  EXPECT_THAT(loan.KeepAlive(std::vector<double>(frame)),
              Fails(NDB_CODE_INVALID_ARGUMENT, ""));
  auto owner = std::make_shared<std::vector<double>>(std::move(frame));
  const std::weak_ptr<void> alive = owner;
  EXPECT_THAT(loan.KeepAlive(std::move(owner)), Succeeds());
  EXPECT_THAT(keep(loan), Fails(NDB_CODE_INVALID_ARGUMENT, "has ended"));
  EXPECT_FALSE(alive.expired());
  keep().value();
  EXPECT_TRUE(Eventually([&] { return alive.expired(); }));
}

}  // namespace
}  // namespace headers_test
