// A part of ndb/host.h: the arguments and results of Python's functions.

#ifndef NDBRIDGE_NDB_HOST_VALUE_H_
#define NDBRIDGE_NDB_HOST_VALUE_H_

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "ndbridge/ndb/array.h"
#include "ndbridge/ndb/internal/host_table.h"
#include "ndbridge/ndb/result.h"
#include "ndbridge/ndb/tensor.h"

NDBRIDGE_BEGIN_NAMESPACE

class Dict;
class List;
class Loan;
class Object;
class Tuple;
class Value;

namespace internal {

struct ValueAccess;

template <class T>
inline constexpr bool kIsNumber =
    // NOLINTNEXTLINE(google-runtime-float): it is refused.
    std::is_arithmetic_v<T> && !std::is_same_v<T, long double>;

template <class T>
inline constexpr bool kMakesValue =
    std::is_null_pointer_v<T> || kIsNumber<T> || kIsArray<T> ||
    std::is_convertible_v<const T&, std::string_view> ||
    std::is_same_v<T, Tensor> || std::is_same_v<T, Object> ||
    std::is_same_v<T, Loan>;

// The ndb_value_kind of a `T` that is read from Python.
template <class T>
constexpr int32_t KindOf() {
  if (std::is_same_v<T, bool>) return NDB_IS_BOOL;
  if (std::is_integral_v<T>) return NDB_IS_INTEGER;
  if (std::is_floating_point_v<T>) return NDB_IS_REAL;
  if (std::is_same_v<T, std::string>) return NDB_IS_TEXT;
  if (std::is_same_v<T, Tensor> || kIsArray<T>) return NDB_IS_TENSOR;
  if (std::is_same_v<T, Tuple>) return NDB_IS_TUPLE;
  if (std::is_same_v<T, List>) return NDB_IS_LIST;
  if (std::is_same_v<T, Dict>) return NDB_IS_DICT;
  if (std::is_same_v<T, Object>) return NDB_IS_OBJECT;
  return std::is_same_v<T, Value> ? NDB_IS_ANY : NDB_IS_INVALID;
}

// The dtype that limits its values, or 0.
template <class T>
constexpr int32_t LimitOf() {
  if (KindOf<T>() != NDB_IS_INTEGER) return 0;
  const int32_t first = std::is_signed_v<T> ? NDB_INT8 : NDB_UINT8;
  return first + (sizeof(T) == 8 ? 3 : static_cast<int32_t>(sizeof(T) / 2));
}

inline ndb_value Invalid(const char* reason) {
  ndb_value value = {};
  value.kind = NDB_IS_INVALID;
  value.text = reason;
  return value;
}

// `given` as a value that borrows from it.
template <class T>
ndb_value Borrow(const T& given);

}  // namespace internal

// None, a bool, a number, UTF-8 text, a tensor, an Object, or a Tuple, List or
// Dict of Values. A Value owns its contents, and its copies share only tensors
// and Objects. It never needs the GIL, and several threads may read one.
//
// Making a Value cannot fail. If there is something wrong with it, such as a
// null Tensor, then the call that it is given to fails. All but None and the
// numbers need ndbridge to be loaded, so start Python first.
class Value {
 public:
  Value() = default;  // None.
  // From nullptr, a bool, a number, a string, a Tensor, an Array, a Loan or an
  // Object.
  template <class T, std::enable_if_t<internal::kMakesValue<T>, int> = 0>
  Value(const T& given)  // NOLINT(google-explicit-constructor)
      : c_(Own(internal::Borrow(given))) {}

  Value(const Value& other) : c_(Own(other.c_)) {}
  Value(Value&& other) noexcept : c_(std::exchange(other.c_, {})) {}
  Value& operator=(Value other) noexcept {
    std::swap(c_, other.c_);
    return *this;
  }
  ~Value() { ndb_value_free(&c_); }

  // The ndb_value_kind that it holds.
  int32_t kind() const { return static_cast<int32_t>(c_.kind); }
  bool is_none() const { return c_.kind == NDB_IS_NONE; }

  // Returns the value as `T`, which is bool, an integer type, double,
  // std::string, Tensor, an Array, Tuple, List, Dict or Object. It fails unless
  // nothing is lost: numbers and tensors of rank 0 convert to each other if the
  // value stays exact. An Array converts as in Array::From.
  template <class T>
  Result<T> As() const;

  // For calling the C table directly. It is valid until this Value changes.
  const ndb_value& get() const { return c_; }

 private:
  friend struct internal::ValueAccess;

  static ndb_value Own(const ndb_value& given) {
    ndb_value owned = given;
    owned.name = {};
    if (given.kind < NDB_IS_TEXT || given.kind == NDB_IS_INVALID) return owned;
    const ndb_host_api* host = internal::Host();
    if (host == nullptr)
      return internal::Invalid("the Value was made before Python was started");
    const Error error(host->api, host->value_copy(&given, &owned));
    if (error.ok()) return owned;
    if (const char* reason = InvalidIn(given)) return internal::Invalid(reason);
    return internal::Invalid(
        error.kind() == NDB_MEMORY_ERROR
            ? "memory ran out as the Value was made"
            : "the Value is too deep, or has too many items");
  }

  // A container among the items has been through Own already.
  static const char* InvalidIn(const ndb_value& given) {
    if (given.kind < NDB_IS_TUPLE || given.kind > NDB_IS_DICT) return nullptr;
    for (size_t i = 0; i < given.size; ++i) {
      if (given.items[i].kind == NDB_IS_INVALID) return given.items[i].text;
    }
    return nullptr;
  }

  ndb_value c_ = {};
};

// An item of a Dict, or a keyword argument, written as `{"gain", 2.0}`.
struct Entry {
  std::string key;
  Value value;
};

// What a call borrows: a list in braces, or a container such as std::vector.
using Arguments = internal::Items<Value>;
using Keywords = internal::Items<Entry>;

namespace internal {

struct ValueAccess {
  static ndb_value& In(Value& value) { return value.c_; }
  static ndb_value Own(const ndb_value& given) { return Value::Own(given); }

  static const Value& Of(const ndb_value& value) {
    static_assert(sizeof(Value) == sizeof value);
    return reinterpret_cast<const Value&>(value);
  }

  // They are all in order, and those from `keywords` have names.
  static Buffer<ndb_value> Join(Arguments arguments, Keywords keywords) {
    Buffer<ndb_value> all;
    ndb_value* next = all.Allocate(arguments.size() + keywords.size());
    for (const Value& argument : arguments) *next++ = Borrow(argument);
    for (const Entry& keyword : keywords) {
      *next = keyword.value.c_;
      next++->name = {keyword.key.data(), keyword.key.size()};
    }
    return all;
  }
};

// What Tuple, List and Dict have in common.
template <int32_t kKind>
class Container : public Value {
 public:
  // The number of items, and the items in order. They are valid until the
  // container is destroyed or assigned to. `index` is not checked.
  size_t size() const { return kind() == kKind ? get().size : 0; }
  const Value* begin() const {
    return size() != 0 ? &ValueAccess::Of(*get().items) : nullptr;
  }
  const Value* end() const { return begin() + size(); }
  const Value& operator[](size_t index) const { return begin()[index]; }

 protected:
  Container() { ValueAccess::In(*this).kind = kKind; }
  Container(Arguments items, Keywords entries) {
    const auto all = ValueAccess::Join(items, entries);
    Fill(all.data(), all.size());
  }

  template <class Made, class... Given>
  static Made Make(const Given&... given) {
    const ndb_value all[] = {Borrow(given)..., {}};
    Made made;
    made.Fill(all, sizeof...(Given));
    return made;
  }

 private:
  void Fill(const ndb_value* items, size_t count) {
    ndb_value borrowed = {};
    borrowed.kind = kKind;
    borrowed.items = items;
    borrowed.size = count;
    ValueAccess::In(*this) = ValueAccess::Own(borrowed);
  }
};

}  // namespace internal

// These three are Values that become their Python namesakes, as in
// `List::Of(1, 2.5, "three")` and `Dict{{"gain", 2.0}}`. They cannot be
// changed. The first two take no braces, since compilers disagree on whether
// `List{list}` is a copy or a list in a list.
class Tuple : public internal::Container<NDB_IS_TUPLE> {
 public:
  template <class... Items>
  static Tuple Of(const Items&... items) {
    return Make<Tuple>(items...);
  }

  Tuple() = default;
  explicit Tuple(const std::vector<Value>& items) : Container(items, {}) {}
};

class List : public internal::Container<NDB_IS_LIST> {
 public:
  template <class... Items>
  static List Of(const Items&... items) {
    return Make<List>(items...);
  }

  List() = default;
  explicit List(const std::vector<Value>& items) : Container(items, {}) {}
};

class Dict : public internal::Container<NDB_IS_DICT> {
 public:
  Dict() = default;
  Dict(std::initializer_list<Entry> entries) : Container({}, entries) {}
  explicit Dict(const std::vector<Entry>& entries) : Container({}, entries) {}

  // The key of the item at `index`, which is valid as long as that item.
  std::string_view key(size_t index) const {
    const ndb_string name = (*this)[index].get().name;
    return {name.data, name.size};
  }

  // Returns the value for `name`, or null if there is none. The search is
  // linear.
  const Value* Find(std::string_view name) const {
    for (size_t i = 0; i < size(); ++i) {
      if (key(i) == name) return begin() + i;
    }
    return nullptr;
  }

  // Returns the value for `name`, converted by Value::As. The error names it.
  template <class T>
  Result<T> Get(std::string_view name) const {
    const Value* value = Find(name);
    const auto failure = [&](int32_t kind, const char* why) {
      return Error(kind, ("key '" + std::string(name) + "': " + why).c_str());
    };
    if (value == nullptr) return failure(NDB_INDEX_ERROR, "the dict lacks it");
    Result<T> result = value->As<T>();
    if (result.ok()) return result;
    return failure(NDB_TYPE_ERROR, result.error().message());
  }
};

// Implementation details follow.

namespace internal {

template <class T>
ndb_value Borrow(const T& given) {
  ndb_value value = {};
  if constexpr (std::is_base_of_v<Value, T>) {
    value = given.get();
    value.name = {};
  } else if constexpr (kIsArray<T>) {
    return Borrow(given.tensor());
  } else if constexpr (std::is_floating_point_v<T> && kIsNumber<T>) {
    value.kind = NDB_IS_REAL;
    value.real = given;
  } else if constexpr (std::is_integral_v<T>) {
    value.kind = KindOf<T>();
    value.integer = static_cast<int64_t>(given);
    if (std::is_unsigned_v<T> && value.integer < 0)
      return Invalid("the integer does not fit in int64");
  } else if constexpr (std::is_same_v<T, Tensor>) {
    if (!given) return Invalid("the Tensor is null");
    if (Host() != nullptr && given.api() != Host()->api)
      return Invalid("the Tensor belongs to another runtime");
    value.kind = NDB_IS_TENSOR;
    value.tensor = given.get();
  } else if constexpr (std::is_same_v<T, Loan>) {
    if (given.get() == nullptr) return Invalid("the Loan has ended");
    value.kind = NDB_IS_TENSOR;
    value.tensor = given.get();
  } else if constexpr (std::is_same_v<T, Object>) {
    if (!given) return Invalid("the Object is null");
    value.kind = NDB_IS_OBJECT;
    value.object = given.get();
  } else if constexpr (!std::is_null_pointer_v<T>) {
    static_assert(kMakesValue<T>, "this type cannot be made an ndb::Value");
    if constexpr (std::is_pointer_v<T>) {
      if (given == nullptr) return Invalid("the text is null");
    }
    const std::string_view text = given;
    value.kind = NDB_IS_TEXT;
    value.text = text.data();
    value.size = text.size();
  }
  return value;
}

// Value::As, for a value that may only borrow.
template <class T>
Result<T> Convert(const ndb_host_api* host, const ndb_value& given) {
  constexpr int32_t kKind = KindOf<T>();
  static_assert(kKind != NDB_IS_INVALID &&
                    (kKind != NDB_IS_REAL || std::is_same_v<T, double>),
                "a Value is read as bool, an integer type, double, "
                "std::string, Tensor, an Array, Tuple, List, Dict or Object");
  Value converted;
  const ndb_value* value = &given;
  bool as_it_is = given.kind == kKind && !std::is_base_of_v<Value, T>;
  if constexpr (kKind == NDB_IS_INTEGER) {
    as_it_is =
        as_it_is && (std::is_signed_v<T> || given.integer >= 0) &&
        static_cast<int64_t>(static_cast<T>(given.integer)) == given.integer;
  }
  if (!as_it_is) {
    ndb_value* out = &ValueAccess::In(converted);
    Error error = CallHost(host, &ndb_host_api::value_as, &given, kKind,
                           LimitOf<T>(), out);
    if (!error.ok()) return error;
    value = out;
  }
  if constexpr (std::is_base_of_v<Value, T>) {
    T result;
    static_cast<Value&>(result) = std::move(converted);
    return result;
  } else if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(value->integer);
  } else if constexpr (kKind == NDB_IS_REAL) {
    return value->real;
  } else if constexpr (kKind == NDB_IS_TEXT) {
    return std::string(value->text, value->size);
  } else {
    if (host == nullptr) return NotImported();
    if constexpr (kKind == NDB_IS_OBJECT) {
      return T(host, host->retain(value->object));
    } else if constexpr (kIsArray<T>) {
      return T::From(Tensor(host->api, host->api->retain(value->tensor)));
    } else {
      return T(host->api, host->api->retain(value->tensor));
    }
  }
}

// Calls an entry whose last argument receives a value.
template <class Entry, class... Given>
Result<Value> ValueByHost(const ndb_host_api* host, Entry ndb_host_api::* entry,
                          Given... given) {
  return {InPlace(), [] { return Value(); },
          [&](Value& result) {
            return CallHost(host, entry, given..., &ValueAccess::In(result));
          }};
}

}  // namespace internal

template <class T>
Result<T> Value::As() const {
  return internal::Convert<T>(internal::Host(), c_);
}

NDBRIDGE_END_NAMESPACE

#endif  // NDBRIDGE_NDB_HOST_VALUE_H_
