// The C++ types whose dtypes are made while the program runs: a struct with
// NDB_RECORD, the times of <chrono>, and arrays of characters. Both C++
// interfaces use this header, so it is C++17 and stands alone. It knows the
// standard library's types by their members, since their headers are slow to
// compile.

#ifndef NDBRIDGE_CORE_INTERNAL_DESCRIBED_TYPES_H_
#define NDBRIDGE_CORE_INTERNAL_DESCRIBED_TYPES_H_

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "ndbridge/c_api.h"

// Makes a struct an element type, whose arrays are NumPy's structured arrays:
//
//   struct Particle { double at[3]; float mass; int32_t id; };
//   NDB_RECORD(Particle, at, mass, id);
//
// Write it in the struct's namespace or the global one, before the first use.
// The struct must be trivially copyable. It may have up to 64 fields, each of
// which is of an element type or an enum, or an array of those. A member that
// you leave out counts as padding.
#define NDB_RECORD(Type, ...)                                           \
  template <class NdbMaker>                                             \
  int32_t NdbRecordDType(::ndbridge::internal::Tag<Type>, NdbMaker*,    \
                         ndb_field*) {                                  \
    using NdbRecord = Type;                                             \
    constexpr size_t kNdbCount =                                        \
        ::ndbridge::internal::CountNames(#__VA_ARGS__);                 \
    static_assert(kNdbCount <= 64, "NDB_RECORD takes up to 64 fields"); \
    const ndb_field ndb_fields[] = {NDBRIDGE_APPLY(                     \
        NDBRIDGE_RECORD_FIELDS,                                         \
        (__VA_ARGS__, NDBRIDGE_TIMES_8(NDBRIDGE_TIMES_8(                \
                          NDBRIDGE_FIRST((__VA_ARGS__, ~))))))};        \
    return NdbMaker::Record(ndb_fields, kNdbCount, sizeof(NdbRecord));  \
  }                                                                     \
  static_assert(::std::is_trivially_copyable_v<Type> &&                 \
                    ::std::is_standard_layout_v<Type>,                  \
                "a record must be trivially copyable, and of standard layout")

// The list is filled up with the first field, so that one macro serves every
// length. Arguments pass in parentheses for MSVC's older preprocessor.
#define NDBRIDGE_APPLY(macro, arguments) macro arguments
#define NDBRIDGE_FIRST(arguments) NDBRIDGE_HEAD arguments
#define NDBRIDGE_HEAD(first, ...) first
#define NDBRIDGE_TIMES_8(x) x, x, x, x, x, x, x, x
#define NDBRIDGE_RECORD_FIELD(member)                                   \
  ::ndbridge::internal::FieldOf<NdbMaker, decltype(NdbRecord::member)>( \
      #member, offsetof(NdbRecord, member))
#define NDBRIDGE_RECORD_FIELDS_8(a, b, c, d, e, f, g, h)  \
  NDBRIDGE_RECORD_FIELD(a), NDBRIDGE_RECORD_FIELD(b),     \
      NDBRIDGE_RECORD_FIELD(c), NDBRIDGE_RECORD_FIELD(d), \
      NDBRIDGE_RECORD_FIELD(e), NDBRIDGE_RECORD_FIELD(f), \
      NDBRIDGE_RECORD_FIELD(g), NDBRIDGE_RECORD_FIELD(h)
#define NDBRIDGE_RECORD_FIELDS(                                             \
    a0, a1, a2, a3, a4, a5, a6, a7, b0, b1, b2, b3, b4, b5, b6, b7, c0, c1, \
    c2, c3, c4, c5, c6, c7, d0, d1, d2, d3, d4, d5, d6, d7, e0, e1, e2, e3, \
    e4, e5, e6, e7, f0, f1, f2, f3, f4, f5, f6, f7, g0, g1, g2, g3, g4, g5, \
    g6, g7, h0, h1, h2, h3, h4, h5, h6, h7, ...)                            \
  NDBRIDGE_RECORD_FIELDS_8(a0, a1, a2, a3, a4, a5, a6, a7),                 \
      NDBRIDGE_RECORD_FIELDS_8(b0, b1, b2, b3, b4, b5, b6, b7),             \
      NDBRIDGE_RECORD_FIELDS_8(c0, c1, c2, c3, c4, c5, c6, c7),             \
      NDBRIDGE_RECORD_FIELDS_8(d0, d1, d2, d3, d4, d5, d6, d7),             \
      NDBRIDGE_RECORD_FIELDS_8(e0, e1, e2, e3, e4, e5, e6, e7),             \
      NDBRIDGE_RECORD_FIELDS_8(f0, f1, f2, f3, f4, f5, f6, f7),             \
      NDBRIDGE_RECORD_FIELDS_8(g0, g1, g2, g3, g4, g5, g6, g7),             \
      NDBRIDGE_RECORD_FIELDS_8(h0, h1, h2, h3, h4, h5, h6, h7)

namespace ndbridge {
inline namespace v1 {
namespace internal {

// Stands for such a type where a constant is needed. Every call refuses it.
inline constexpr int32_t kDescribedDType = -1;

template <class T>
struct Tag {};

constexpr size_t CountNames(const char* list) {
  size_t count = 1;
  for (; *list != '\0'; ++list) count += *list == ',' ? 1 : 0;
  return count;
}

// A name such as "datetime64[15m]". A `count` of 0 is left out.
struct BracketedName {
  constexpr BracketedName(const char* type, int64_t count, const char* unit) {
    Add(type);
    Add("[");
    if (count != 0) AddNumber(count);
    Add(unit);
    Add("]");
  }
  constexpr void Add(const char* more) {
    while (*more != '\0') letters[size++] = *more++;
  }
  constexpr void AddNumber(int64_t number) {
    if (number >= 10) AddNumber(number / 10);
    letters[size++] = static_cast<char>('0' + number % 10);
  }

  char letters[40] = {};
  size_t size = 0;
};

// The name of a time whose step is `Period` seconds, in the largest unit that
// divides the step. It is empty if NumPy has no such unit.
template <class Period>
constexpr BracketedName TimeName(const char* type) {
  constexpr int64_t kSeconds[] = {604800, 86400, 3600, 60, 1};
  constexpr const char* kUnits[] = {"W",  "D",  "h",  "m",  "s", "ms",
                                    "us", "ns", "ps", "fs", "as"};
  int64_t per_second = 1;
  for (size_t i = 0; i < 11; ++i) {
    const int64_t seconds = i < 5 ? kSeconds[i] : 1;
    if (i >= 5) per_second *= 1000;
    if (Period::num % seconds != 0 || per_second % Period::den != 0) continue;
    const int64_t factor = per_second / Period::den;
    if (Period::num / seconds > INT32_MAX / factor) break;
    const int64_t count = Period::num / seconds * factor;
    return {type, count == 1 ? 0 : count, kUnits[i]};
  }
  return {"", 0, ""};
}

// `Make<Maker>()` gives the dtype of a described `T`. A Maker has `Named` and
// `Record`, which call the runtime, and `Of<T>` for any element type.
template <class T, class = void>
struct Described : std::false_type {};

// The last argument lets the lookup find a function in the global namespace.
template <class T>
struct Described<
    T, std::void_t<decltype(NdbRecordDType(Tag<T>(), std::declval<Tag<T>*>(),
                                           std::declval<ndb_field*>()))>>
    : std::true_type {
  template <class Maker>
  static int32_t Make() {
    return NdbRecordDType(Tag<T>(), static_cast<Maker*>(nullptr),
                          static_cast<ndb_field*>(nullptr));
  }
};

template <class Duration, bool kIsDate>
struct DescribedTime : std::true_type {
  template <class Maker>
  static int32_t Make() {
    using Rep = typename Duration::rep;
    static_assert(std::is_integral_v<Rep> && std::is_signed_v<Rep> &&
                      sizeof(Rep) == sizeof(int64_t),
                  "NumPy counts a time in 64 bits; use a "
                  "std::chrono::duration<int64_t, Period>");
    constexpr BracketedName kName = TimeName<typename Duration::period>(
        kIsDate ? "datetime64" : "timedelta64");
    static_assert(kName.letters[0] != '[', "NumPy has no unit for this period");
    return Maker::Named(kName.letters);
  }
};

// std::chrono::duration. Clang would take a second std::void_t for the first.
template <class T>
struct Described<T, decltype(void(T::period::den + T::zero().count()))>
    : DescribedTime<T, false> {};

// A time_point of std::chrono::system_clock, which counts from NumPy's epoch.
template <class T>
struct Described<T, decltype(void(T::clock::from_time_t(0)),
                             void(T().time_since_epoch()))>
    : DescribedTime<typename T::duration, true> {};

// `Item` and `kLength` of a C array or a std::array. Other types have no
// length.
template <class T, class = void>
struct ArrayParts {
  using Item = T;
  static constexpr int64_t kLength = 0;
};
template <class T, size_t kSize>
struct ArrayParts<T[kSize]> {
  using Item = std::remove_cv_t<T>;
  static constexpr int64_t kLength = kSize;
};
template <template <class, size_t> class Array, class T, size_t kSize>
struct ArrayParts<
    Array<T, kSize>,
    std::enable_if_t<kSize != 0 && std::tuple_size<Array<T, kSize>>::value ==
                                       kSize>> : ArrayParts<T[kSize]> {};

template <class T>
struct Described<
    T,
    std::enable_if_t<ArrayParts<T>::kLength != 0 &&
                     (std::is_same_v<typename ArrayParts<T>::Item, char> ||
                      std::is_same_v<typename ArrayParts<T>::Item, char32_t>)>>
    : std::true_type {
  template <class Maker>
  static int32_t Make() {
    constexpr BracketedName kName(
        sizeof(typename ArrayParts<T>::Item) == 1 ? "char" : "char32",
        ArrayParts<T>::kLength, "");
    return Maker::Named(kName.letters);
  }
};

// A field of the type `T`, inside sub-arrays of `kLengths`.
template <class Maker, class T, int64_t... kLengths>
ndb_field FieldOf(const char* name, size_t offset) {
  using Plain = std::remove_cv_t<T>;
  using Parts = ArrayParts<Plain>;
  if constexpr (Parts::kLength != 0 && !Described<Plain>::value) {
    return FieldOf<Maker, typename Parts::Item, kLengths..., Parts::kLength>(
        name, offset);
  } else if constexpr (std::is_enum_v<Plain>) {
    return FieldOf<Maker, std::underlying_type_t<Plain>, kLengths...>(name,
                                                                      offset);
  } else {
    static constexpr int64_t kShape[] = {kLengths..., 0};
    return {name, static_cast<int64_t>(offset), Maker::template Of<Plain>(),
            sizeof...(kLengths), kShape};
  }
}

}  // namespace internal
}  // namespace v1
}  // namespace ndbridge

#endif  // NDBRIDGE_CORE_INTERNAL_DESCRIBED_TYPES_H_
