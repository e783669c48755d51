// Objects.

#include <string>
#include <vector>

#include "tests/cpp/headers/support.h"

namespace headers_test {
namespace {

ndb::Object NewCounter(const ndb::Python& python) {
  const ndb::Object module =
      python.LoadScript(HEADERS_SCRIPT).value().Module().value();
  return module.CallMethod("Counter", {10}, {{"step", 5}}).value();
}

TEST_P(Anywhere, AnObjectHasAttributesAndMethods) {
  const ndb::Object counter = NewCounter(python());
  EXPECT_THAT(counter.SetAttribute("value", 20), Succeeds());
  EXPECT_EQ(counter.Attribute("step.real").value().As<int>().value(), 5);
  std::vector<int> seen;
  const auto note = [&](const ndb::Object& item) {
    seen.push_back(item.As<int>().value());
    return ndb::Error();
  };
  EXPECT_THAT(counter.ForEach(note), Succeeds());
  EXPECT_THAT(seen, ::testing::ElementsAre(25, 30, 35));
  const auto later = counter.Attribute("later").value();
  EXPECT_EQ(later().value().Await().value().As<int>().value(), 35);
  const auto future = later.Call().value().Schedule().value();
  EXPECT_EQ(future.Await().value().As<int>().value(), 35);
  EXPECT_TRUE(ndb::IsPythonError(counter.Length().error(), "TypeError"));
}

TEST_P(Anywhere, AnObjectHasItems) {
  const ndb::Object dict = python().ObjectFrom(ndb::Dict{{"a", 1}}).value();
  const ndb::Object bytes = python().ObjectFromBytes({"\0\xff", 2}).value();
  EXPECT_THAT(dict.SetItem(bytes, nullptr), Succeeds());
  EXPECT_EQ(dict.Length().value(), 2);
  EXPECT_TRUE(dict.Item(bytes).value().is_none());
  EXPECT_EQ(dict.ToString().value(), "{'a': 1, b'\\x00\\xff': None}");
  const auto entries = dict.Entries().value();
  ASSERT_EQ(entries.size(), 2);
  EXPECT_EQ(entries[1].first.ToBytes().value(), std::string("\0\xff", 2));
  EXPECT_EQ(entries[0].second.ToValue().value().kind(), NDB_IS_INTEGER);
  EXPECT_EQ(dict.python_object() == nullptr, InWorker());
}

TEST_P(Anywhere, AnItemThatIsNoneDoesNotEndALoop) {
  const ndb::Object items =
      python().ObjectFrom(ndb::List::Of(nullptr)).value().Iterator().value();
  EXPECT_TRUE(items.Next().value().has_value());
  EXPECT_FALSE(items.Next().value().has_value());
}

TEST_P(Anywhere, ALoopStopsAtItsDeadlineOrAnError) {
  const auto endless =
      python().Import("itertools").value().CallMethod("count").value();
  EXPECT_THAT(endless.ForEach([](auto&) { return ndb::Error(); }, Soon(30)),
              Fails(NDB_CODE_DEADLINE_EXCEEDED, ""));
  const auto refuse = [](auto&) { return ndb::Error(NDB_VALUE_ERROR, "no"); };
  EXPECT_THAT(endless.ForEach(refuse), Fails(NDB_CODE_INVALID_ARGUMENT, "no"));
}

TEST(Process, AContainerCanHoldObjects) {
  const ndb::Object math = Here().Import("math").value();
  const ndb::Value nested =
      ndb::Dict{{"m", ndb::List::Of(1, ndb::Tuple::Of(math))}};
  const auto inner =
      Here().ObjectFrom(nested).value().Item("m").value().Item(1).value();
  EXPECT_EQ(inner.Item(0).value().python_object(), math.python_object());
}

TEST(Process, AnErrorGivesItsException) {
  const ndb::Object dict = Here().ObjectFrom(ndb::Dict()).value();
  const auto exception = ndb::Object::FromError(dict.Item(7).error()).value();
  EXPECT_EQ(exception.Attribute("args").value().ToString().value(), "(7,)");
  EXPECT_TRUE(ndb::IsPythonError(exception.ToError(), "KeyError"));
  EXPECT_THAT(ndb::Object::FromError({}), Fails(NDB_CODE_INVALID_ARGUMENT, ""));
}

TEST(Process, WithGilRunsStepsAndReturnsTheirError) {
  const ndb::Object math = Here().Import("math").value();
  const auto steps = [&] {
    const auto same = ndb::Object::FromPython(math.python_object()).value();
    return same.CallMethod("sqrt", {-1}).error();
  };
  EXPECT_TRUE(ndb::IsPythonError(ndb::WithGil(steps), "ValueError"));
  EXPECT_THAT(ndb::WithGil([] { return Here().Shutdown(); }),
              Fails(NDB_CODE_FAILED_PRECONDITION, "inside a call"));
}

}  // namespace
}  // namespace headers_test
