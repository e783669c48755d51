// Typed host functions.

#include <chrono>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include "tests/cpp/headers/support.h"

namespace headers_test {
namespace {

using ::testing::HasSubstr;
using ::testing::StartsWith;

// Free-threaded Python frees a module, or what another thread has dropped, only
// later.
template <class Condition>
bool AfterCollections(Condition condition) {
  const ndb::Function collect =
      Here().FunctionFromModule("gc", "collect").value();
  return Eventually([&] { return collect() && condition(); });
}

std::string Label(std::string_view name, uint8_t count, float scale,
                  bool loud) noexcept {
  return std::string(name) + std::to_string(static_cast<int>(count * scale)) +
         (loud ? "!" : "");
}

double Total(const ndb::Array<const double, ndb::Rank<1>, NDB_C_ORDER>& x) {
  double sum = 0;
  for (const double element : x) sum += element;
  return sum;
}

struct Stamped {
  int8_t tag;
  std::chrono::duration<int64_t> age;
};
NDB_RECORD(Stamped, tag, age);

TEST_P(Anywhere, RecordsCrossBothWays) {
  using Records = ndb::Array<const Stamped, ndb::Rank<1>>;
  ASSERT_THAT(
      python().Define(
          "host", "age",
          [](const Records& x) { return x(x.size() - 1).age.count(); }, {"x"}),
      Succeeds());
  // The larger array goes through shared memory.
  for (const char* call :
       {"host.age(np.ones(2, [('age', 'm8[m]'), ('tag', 'i8')]))",
        "host.age(np.ones(99999, [('age', 'm8[m]'), ('tag', 'i8')]))"}) {
    EXPECT_EQ(Evaluate(call), "60");
  }
  EXPECT_THAT(Evaluate("host.age(np.ones(2, [('tag', 'i8')]))"),
              HasSubstr("field 'age'"));
  const auto sent = ndb::Array<Stamped, ndb::Rank<1>>::Allocate({1}).value();
  sent(0) = {7, std::chrono::minutes(2)};
  const auto back =
      In("echo")(sent).value().As<ndb::List>().value()[0].As<Records>().value();
  EXPECT_EQ(back(0).tag, 7);
  EXPECT_EQ(back(0).age.count(), 120);
}

TEST_P(Anywhere, AHostFunctionHasNamesDefaultsAndADocstring) {
  ASSERT_THAT(python().Define("host", "label", Label,
                              {"name", "count", {"scale", 2}, {"loud", false}},
                              "Makes a label."),
              Succeeds());
  EXPECT_EQ(Evaluate("host.label('a', 3)"), "'a6'");
  EXPECT_EQ(Evaluate("host.label(loud=True, count=np.int8(4), name='é', "
                     "scale=np.float32(0.5))"),
            "'é2!'");
  EXPECT_EQ(Evaluate("inspect.signature(host.label)"),
            "<Signature (name, count, scale=2, loud=False)>");
  EXPECT_EQ(Evaluate("host.label.__doc__"), "'Makes a label.'");
  const std::pair<const char*, const char*> wrong[] = {
      {"host.label(1, 3)", "argument 'name': expected a str, got an int"},
      {"host.label('a', 256)", "argument 'count': expected an int from 0 to"},
      {"host.label('a', 2**70)", "argument 'count'"},
      {"host.label('a', 0.5)", "argument 'count'"},
      {"host.label('a', 1, object())", "argument 'scale'"},
      {"host.label('a', 1, None)", "argument 'scale': expected a float"},
      {"host.label('a', 1, loud=2)", "argument 'loud'"},
      {"host.label('a')", "lacks argument 'count'"},
      {"host.label('a', 1, name='b')", "two values for argument 'name'"},
      {"host.label('a', 1, size=1)", "no parameter 'size'"},
      {"host.label('a', 1, 1, True, 1)", "at most 4 arguments, not 5"}};
  for (const auto& [call, message] : wrong) {
    EXPECT_THAT(Evaluate(call),
                ::testing::AllOf(StartsWith("TypeError("),
                                 HasSubstr("label() "), HasSubstr(message)));
  }
}

TEST_P(Anywhere, AConstArrayIsConverted) {
  ASSERT_THAT(python().Define("host", "total", Total, {"x"}), Succeeds());
  for (const char* call :
       {"host.total([1, 2, 3])", "host.total(np.arange(4, dtype='>f4')[::-1])",
        "host.total(np.broadcast_to(2.0, 3))"}) {
    EXPECT_EQ(Evaluate(call), "6.0") << call;
  }
  EXPECT_EQ(Evaluate("host.total(np.empty(0))"), "0.0");
  EXPECT_THAT(Evaluate("host.total(np.ones((2, 2)))"),
              StartsWith("TypeError(\"total() argument 'x': "));
}

TEST_P(Anywhere, WritesToAnArrayReachTheScript) {
  const auto number = [](ndb::Array<double, ndb::Rank<2>, NDB_F_ORDER>& out) {
    double next = 0;
    for (double& element : out) element = next++;
  };
  ASSERT_THAT(python().Define("host", "number", number, {"out"}), Succeeds());
  EXPECT_EQ(In("show")(In("filled")("number").value())
                .value()
                .As<std::string>()
                .value(),
            "([[0.0, 2.0, 4.0], [1.0, 3.0, 5.0]],)");
  // The writes to a converted copy would be lost.
  EXPECT_THAT(Evaluate("host.number(np.zeros((2, 3)))"),
              StartsWith("TypeError(\"number() argument 'out': "));
}

TEST_P(Anywhere, AHostFunctionTakesAndReturnsContainers) {
  const auto pick = [](const ndb::Dict& from, const ndb::List& keys,
                       const ndb::Value& other) -> ndb::Result<ndb::Tuple> {
    const auto found = from.Get<ndb::Tensor>(keys[0].As<std::string>().value());
    if (!found) return found.error();
    return ndb::Tuple::Of(*found, other);
  };
  ASSERT_THAT(
      python().Define("host", "pick", pick,
                      {"source", "keys", {"other", ndb::List::Of(true)}}),
      Succeeds());
  EXPECT_EQ(Evaluate("host.pick({'a': np.ones(1)}, ('a',))"),
            "(array([1.]), [True])");
  EXPECT_THAT(Evaluate("host.pick({}, ['b'])"), StartsWith("IndexError("));
}

TEST_P(Anywhere, AHostsFailureIsAnException) {
  const auto fail = [calls = 0](int how) mutable -> ndb::Error {
    if (how == 1) return {NDB_VALUE_ERROR, std::to_string(++calls).c_str()};
    if (how == 2) throw std::logic_error("thrown");
    return {};
  };
  ASSERT_THAT(python().Define("host", "fail", fail, {"how"}), Succeeds());
  EXPECT_EQ(Evaluate("host.fail(0)"), "None");
  EXPECT_EQ(Evaluate("host.fail(1)"), "ValueError('1')");
  EXPECT_EQ(Evaluate("host.fail(1)"), "ValueError('2')");
  EXPECT_EQ(Evaluate("host.fail(2)"), "RuntimeError('thrown')");
  ASSERT_THAT(python().Define("host", "huge", [] { return UINT64_MAX; }),
              Succeeds());
  EXPECT_THAT(Evaluate("host.huge()"), HasSubstr("does not fit in int64"));
}

TEST_P(Anywhere, AWrongDefinitionIsRefusedAndReleased) {
  const auto token = std::make_shared<int>();
  const auto two = [token](int, int) {};
  const auto refused = [](const char* text) {
    return Fails(NDB_CODE_INVALID_ARGUMENT, text);
  };
  const auto define = [&](ndb::Parameters names) {
    return python().Define("host", "two", two, names);
  };
  EXPECT_THAT(define({"a"}), refused("one name for each"));
  EXPECT_THAT(define({"a", "a"}), refused("'a' of two(): it appears twice"));
  EXPECT_THAT(define({"a", "b=1"}), refused("not an identifier"));
  EXPECT_THAT(define({{"a", 1}, "b"}), refused("follows one that has"));
  EXPECT_THAT(define({"a", {"b", "text"}}), refused("its default"));
  EXPECT_THAT(python().Define("not a name", "two", two, {"a", "b"}),
              refused("name of a module"));
  EXPECT_THAT(python().Define("sys", "two", two, {"a", "b"}),
              Fails(NDB_CODE_ALREADY_EXISTS, "sys"));
  EXPECT_TRUE(AfterCollections([&] { return token.use_count() == 2; }));
}

TEST_P(Anywhere, OnlyAFunctionInThisProcessTakesObjects) {
  const auto apply = [](const ndb::Object& f, int x) { return f(x); };
  const ndb::Error defined =
      python().Define("host", "apply", apply, {"f", "x"});
  if (InWorker()) {
    EXPECT_THAT(defined, Fails(NDB_CODE_INVALID_ARGUMENT, "'f'"));
    return;
  }
  EXPECT_EQ(Evaluate("host.apply(range, 2)"), "range(0, 2)");
  EXPECT_EQ(Evaluate("host.apply({}.pop, 2)"), "KeyError(2)");
}

TEST(Process, AFunctionCanBePassedAsAnArgument) {
  auto token = std::make_shared<int>(-1);
  const std::weak_ptr<int> alive = token;
  ndb::Object key =
      ndb::MakeFunction(
          "key", [token = std::move(token)](int x) { return *token * x; },
          {"x"})
          .value();
  const auto builtins = Here().Import("builtins").value();
  EXPECT_EQ(
      builtins.CallMethod("sorted", {ndb::List::Of(1, 3, 2)}, {{"key", key}})
          .value()
          .ToString()
          .value(),
      "[3, 2, 1]");
  key = {};
  EXPECT_TRUE(AfterCollections([&] { return alive.expired(); }));
}

}  // namespace
}  // namespace headers_test
