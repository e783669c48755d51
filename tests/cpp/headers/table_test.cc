// What only a caller of the C table can do, or get wrong.

#include <cstdint>
#include <string>
#include <vector>

#include "tests/cpp/headers/support.h"

namespace headers_test {
namespace {

const ndb_host_api& Table() { return *Here().host(); }

ndb::Error Took(ndb_error* error) { return {Table().api, error}; }

auto Refused(const char* text) {
  return Fails(NDB_CODE_INVALID_ARGUMENT, text);
}

ndb_value OfKind(int64_t kind, size_t size = 0, const void* pointer = nullptr) {
  ndb_value value = {};
  value.kind = kind;
  value.size = size;
  value.text = static_cast<const char*>(pointer);
  return value;
}

TEST(Table, RefusesMalformedValues) {
  const auto echo = Here().FunctionFromScript(HEADERS_SCRIPT, "echo").value();
  const auto call = [&](const ndb_value& value) {
    ndb_value result = OfKind(NDB_IS_INTEGER);
    ndb::Error error =
        Took(Table().call(echo.get(), &value, 1, nullptr, &result));
    EXPECT_EQ(result.kind, NDB_IS_INTEGER);
    return error;
  };
  EXPECT_THAT(call(OfKind(NDB_IS_NONE, 1, "a")), Refused("has contents"));
  EXPECT_THAT(call(OfKind(99)), Refused("kind 99"));
  EXPECT_THAT(call(OfKind(NDB_IS_ANY)), Refused("kind 10"));
  EXPECT_THAT(call(OfKind(NDB_IS_TEXT, 1)), Refused("`text` is NULL"));
  EXPECT_THAT(call(OfKind(NDB_IS_TEXT, SIZE_MAX, "")), Refused("bytes"));
  EXPECT_THAT(call(OfKind(NDB_IS_TEXT, 1, "\xff")),
              Refused("UnicodeDecodeError"));
  EXPECT_THAT(call(OfKind(NDB_IS_TENSOR)), Refused("`tensor` is NULL"));
  EXPECT_THAT(call(OfKind(NDB_IS_LIST, 1)), Refused("`items` is NULL"));
  EXPECT_THAT(call(OfKind(NDB_IS_OBJECT, 0, echo.get())),
              Refused("`object` cannot be the handle of a function"));
  ndb_value loop = OfKind(NDB_IS_LIST, 1);
  loop.items = &loop;
  EXPECT_THAT(call(loop), Refused("nesting"));
  EXPECT_THAT(call(OfKind(NDB_IS_TUPLE, SIZE_MAX, &loop)), Refused("limit"));
  EXPECT_THAT(call(OfKind(NDB_IS_DICT, 1, &loop)), Refused("`name.data`"));
  ndb_value keyword = {};
  keyword.name = {"k", 1};
  EXPECT_THAT(call(keyword), Refused("keyword 'k': a function takes no"));
  EXPECT_THAT(Took(Table().call(echo.get(), nullptr, 1, nullptr, nullptr)),
              Refused("`arguments` is NULL"));
  EXPECT_THAT(Took(Table().call(echo.get(), nullptr, 0, nullptr, nullptr)),
              Succeeds());
}

TEST(Table, RefusesWrongHandlesAndOperations) {
  const ndb::Object list = Here().ObjectFrom(ndb::List::Of(1)).value();
  ndb_handle* made = nullptr;
  EXPECT_THAT(Took(Table().reload(list.get(), nullptr)),
              Refused("`script` cannot be the handle of an object"));
  EXPECT_THAT(Took(Table().import_module(nullptr, "os", &made)),
              Refused("`python` is NULL"));
  EXPECT_THAT(Took(Table().import_module(Here().get(), "os", nullptr)),
              Refused("`result` is NULL"));
  EXPECT_THAT(Took(Table().resize(Here().get(), 2, nullptr)), Refused("pool"));
  EXPECT_EQ(made, nullptr);
  const auto on_list = [&](int32_t op, const char* name,
                           const std::vector<ndb_value>& given) {
    const ndb_call_options limits = {sizeof limits, 600'000'000'000};
    return Took(Table().object_do(list.get(), op, name, given.data(),
                                  given.size(), &limits, nullptr));
  };
  const ndb_value zero = OfKind(NDB_IS_INTEGER);
  ndb_value keyword = zero;
  keyword.name = {"k", 1};
  EXPECT_THAT(on_list(16, nullptr, {}), Refused("no operation 16"));
  EXPECT_THAT(on_list(NDB_OP_ATTRIBUTE, nullptr, {}),
              Refused("`name` is NULL"));
  EXPECT_THAT(on_list(NDB_OP_CALL, "pop", {}), Refused("takes no name"));
  EXPECT_THAT(on_list(NDB_OP_ITEM, nullptr, {}), Refused("takes 1 arg"));
  EXPECT_THAT(on_list(NDB_OP_ITEM, nullptr, {keyword}), Refused("only a call"));
  EXPECT_THAT(on_list(NDB_OP_CALL_METHOD, "pop", {keyword, zero}),
              Refused("after a keyword"));
  EXPECT_THAT(on_list(NDB_OP_SET_ITEM, nullptr, {zero, zero}), Succeeds());
  EXPECT_EQ(list.ToString().value(), "[0]");
}

TEST(Table, AFunctionMayReturnItsArgumentOrACopy) {
  const ndb_host_parameter parameters[] = {{"x", NDB_IS_ANY},
                                           {"copy", NDB_IS_BOOL}};
  ndb_host_function function = {sizeof function, "same", nullptr, parameters,
                                2};
  function.run = [](void*, const ndb_value* given, ndb_value* result) {
    if (given[1].integer != 0) return Table().value_copy(given, result);
    *result = given[0];
    return static_cast<ndb_error*>(nullptr);
  };
  ndb_handle* made = nullptr;
  ASSERT_THAT(Took(Table().make_function(&function, &made)), Succeeds());
  const ndb::Object same(&Table(), made);
  for (const bool copy : {false, true}) {
    EXPECT_EQ(same(ndb::Dict{{"a", "b"}}, copy).value().ToString().value(),
              "{'a': 'b'}");
  }
}

TEST(Table, AResultWithoutItsKindIsNotTakenForNone) {
  ndb_host_function function = {sizeof function, "forgets"};
  function.run = [](void*, const ndb_value*, ndb_value* result) -> ndb_error* {
    result->real = 2.5;
    return nullptr;
  };
  ndb_handle* made = nullptr;
  ASSERT_THAT(Took(Table().make_function(&function, &made)), Succeeds());
  EXPECT_THAT(ndb::Object(&Table(), made)().error(), Refused("has contents"));
}

TEST(Table, AFailedDefinitionReleasesItsContextOnce) {
  int releases = 0;
  const auto define = [&](const ndb_host_parameter& parameter,
                          const char* module = "broken") {
    ndb_host_function function = {sizeof function, "f", nullptr, &parameter, 1};
    function.run = [](void*, const ndb_value*, ndb_value*) -> ndb_error* {
      return nullptr;
    };
    function.context = &releases;
    function.release = [](void* count) { ++*static_cast<int*>(count); };
    return Took(Table().define(Here().get(), module, &function));
  };
  const ndb_require require = {sizeof require, 999};
  EXPECT_THAT(define({nullptr, NDB_IS_ANY}), Refused("parameter 0: `name`"));
  EXPECT_THAT(define({"x", NDB_IS_NONE}), Refused("`kind` is not set"));
  EXPECT_THAT(define({"x", NDB_IS_TENSOR, NDB_FLOAT32}), Refused("`require`"));
  EXPECT_THAT(define({"x", NDB_IS_INTEGER, NDB_FLOAT32}), Refused("`dtype`"));
  EXPECT_THAT(define({"x", NDB_IS_REAL, 0, &require}),
              Refused("only a tensor"));
  EXPECT_THAT(define({"x", NDB_IS_TENSOR, 0, &require}), Refused("999"));
  EXPECT_THAT(define({"x", NDB_IS_ANY}, nullptr), Refused("`module`"));
  EXPECT_EQ(releases, 7);
}

TEST(Table, AResultCanBeGivenAName) {
  const auto text = Here().FunctionFromModule("builtins", "str").value();
  ndb_value value = OfKind(NDB_IS_INTEGER);
  ASSERT_THAT(Took(Table().call(text.get(), &value, 1, nullptr, &value)),
              Succeeds());
  EXPECT_STREQ(value.text, "0");
  value.name = {"literal", 7};
  ndb_value_free(&value);
  EXPECT_EQ(value.kind, NDB_IS_NONE);
  ndb_value_free(&value);
}

}  // namespace
}  // namespace headers_test
