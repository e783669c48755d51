// A part of ndb/host.h: C++ functions that scripts can call.

#ifndef NDBRIDGE_NDB_HOST_HOST_FUNCTION_H_
#define NDBRIDGE_NDB_HOST_HOST_FUNCTION_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "ndbridge/ndb/array.h"
#include "ndbridge/ndb/host/object.h"
#include "ndbridge/ndb/host/value.h"
#include "ndbridge/ndb/internal/catching.h"
#include "ndbridge/ndb/internal/host_table.h"
#include "ndbridge/ndb/result.h"

NDBRIDGE_BEGIN_NAMESPACE

namespace internal {
template <class Callable, class Returned, class... Taken>
class HostFunctionOf;
}  // namespace internal

// The name of a host function's parameter, written as `"gain"`, or its name and
// its default, written as `{"gain", 2.0}`. It borrows the name and owns the
// default. Any thread may make one, and that cannot fail.
class Parameter {
 public:
  // NOLINTNEXTLINE(google-explicit-constructor)
  Parameter(const char* name) : name_(name) {}
  Parameter(const char* name, Value default_value)
      : name_(name), default_(std::move(default_value)), has_default_(true) {}

 private:
  template <class Callable, class Returned, class... Taken>
  friend class internal::HostFunctionOf;

  const char* name_;
  Value default_;
  bool has_default_ = false;
};

// What a definition borrows: a list in braces, or a container.
using Parameters = internal::Items<Parameter>;

namespace internal {

// What an argument is read as, for a parameter of type `T`.
template <class T>
using ReadAs = std::conditional_t<
    std::is_same_v<T, float>, double,
    std::conditional_t<std::is_same_v<T, std::string_view>, std::string, T>>;

// An argument that has been read, for a parameter that is declared as `Taken`.
template <class Taken, class T>
decltype(auto) Pass(T& argument) {
  if constexpr (std::is_same_v<std::decay_t<Taken>, T>) {
    return static_cast<Taken&&>(argument);
  } else {
    return static_cast<std::decay_t<Taken>>(argument);
  }
}

template <class T>
ndb_host_parameter DescribeParameter() {
  static_assert(KindOf<T>() != NDB_IS_INVALID,
                "a host function takes bool, numbers, std::string, "
                "std::string_view, Tensor, Array, Value, Tuple, List, Dict and "
                "Object");
  ndb_host_parameter parameter = {nullptr, KindOf<T>(), LimitOf<T>(), nullptr,
                                  nullptr};
  if constexpr (kIsArray<T>) parameter.require = &ArrayAccess::RequireOf<T>();
  return parameter;
}

inline Error StoreResult(Error error, Value& /*result*/) { return error; }
template <class T>
Error StoreResult(const T& value, Value& result) {
  result = value;
  return {};
}
template <class T>
Error StoreResult(const Result<T>& value, Value& result) {
  return value ? StoreResult(*value, result) : value.error();
}

template <class Callable, class Returned, class... Taken>
class HostFunctionOf {
 public:
  // Passes an ndb_host_function to `use`, which gives it to the table.
  template <class Use>
  static Error Describe(const ndb_host_api* host, Callable callable,
                        const char* name, Parameters names, const char* doc,
                        Use use) {
    static_assert(((!std::is_lvalue_reference_v<Taken> ||
                    std::is_const_v<std::remove_reference_t<Taken>> ||
                    kIsArray<std::decay_t<Taken>>) &&
                   ...),
                  "a script would not see a change to this parameter");
    if (host == nullptr) return NotImported();
    if (names.size() != sizeof...(Taken)) {
      return {NDB_VALUE_ERROR,
              "a host function needs one name for each of its parameters"};
    }
    ndb_host_parameter parameters[] = {DescribeParameter<Read<Taken>>()..., {}};
    ndb_host_parameter* next = parameters;
    for (const Parameter& given : names) {
      next->name = given.name_;
      next++->default_value =
          given.has_default_ ? &given.default_.get() : nullptr;
    }
    const ndb_host_function function = {
        sizeof function,
        name,
        doc,
        parameters,
        sizeof...(Taken),
        Run,
        new HostFunctionOf(host, std::move(callable)),
        [](void* self) { delete static_cast<HostFunctionOf*>(self); }};
    return {host->api, use(&function)};
  }

 private:
  template <class T>
  using Read = ReadAs<std::decay_t<T>>;

  HostFunctionOf(const ndb_host_api* host, Callable callable)
      : host_(host), callable_(std::move(callable)) {}

  static ndb_error* Run(void* context, const ndb_value* arguments,
                        ndb_value* result) {
    auto& self = *static_cast<HostFunctionOf*>(context);
    Value value;
    Error error = CatchAll([&] {
      return self.ReadAll(arguments, value,
                          std::index_sequence_for<Taken...>());
    });
    *result = std::exchange(ValueAccess::In(value), {});
    return ErrorAccess::ReleaseTo(self.host_->api, std::move(error));
  }

  template <size_t... kIndices>
  Error ReadAll([[maybe_unused]] const ndb_value* arguments, Value& result,
                std::index_sequence<kIndices...> /*indices*/) {
    return Call(result, Convert<Read<Taken>>(host_, arguments[kIndices])...);
  }

  Error Call(Value& result, Result<Read<Taken>>... arguments) {
    const Error* failure = nullptr;
    ((failure = arguments.ok() ? failure : &arguments.error()), ...);
    if (failure != nullptr) return *failure;
    if constexpr (std::is_void_v<Returned>) {
      callable_(Pass<Taken>(*arguments)...);
      return {};
    } else {
      return StoreResult(callable_(Pass<Taken>(*arguments)...), result);
    }
  }

  const ndb_host_api* host_;
  Callable callable_;
};

// Only for their types. They also match a function that is `noexcept`.
template <class F, class R, class... A>
HostFunctionOf<F, R, A...> Inspect(R (*)(A...));
template <class F, class R, class C, class... A>
HostFunctionOf<F, R, A...> Inspect(R (C::*)(A...));
template <class F, class R, class C, class... A>
HostFunctionOf<F, R, A...> Inspect(R (C::*)(A...) const);
template <class F, class C>
auto Inspect(const C&) -> decltype(Inspect<F>(&C::operator()));

template <class Callable>
using HostFunction = decltype(Inspect<Callable>(std::declval<Callable>()));

}  // namespace internal

// Makes a Python callable in this process, which you can pass as an argument.
// It owns `function`, and follows the rules of Python::Define. Any thread may
// call this. It fails unless an Interpreter is running.
template <class Callable>
Result<Object> MakeFunction(internal::CText name, Callable function,
                            Parameters parameters = {}, const char* doc = "") {
  const ndb_host_api* host = internal::Host();
  ndb_handle* made = nullptr;
  Error error = internal::HostFunction<Callable>::Describe(
      host, std::move(function), name.get(), parameters, doc,
      [&](const ndb_host_function* c) {
        return host->make_function(c, &made);
      });
  if (!error.ok()) return error;
  return Object(host, made);
}

NDBRIDGE_END_NAMESPACE

#endif  // NDBRIDGE_NDB_HOST_HOST_FUNCTION_H_
