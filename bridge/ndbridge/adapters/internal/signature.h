// How a tensor type is spelled in a generated signature, in the manner of each
// library's own array types.

#ifndef NDBRIDGE_ADAPTERS_INTERNAL_SIGNATURE_H_
#define NDBRIDGE_ADAPTERS_INTERNAL_SIGNATURE_H_

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>
#include <utility>

#include "absl/status/statusor.h"
#include "ndbridge/adapters/typed_tensor.h"

namespace ndbridge::inline v1::internal {

// A string that is built while compiling.
struct SignatureText {
  template <class... Pieces>
  constexpr void Add(Pieces... pieces) {
    for (const std::string_view piece : {std::string_view(pieces)...}) {
      for (const char letter : piece) letters[size++] = letter;
    }
  }

  constexpr void AddNumber(int64_t number) {
    if (number >= 10) AddNumber(number / 10);
    letters[size++] = static_cast<char>('0' + number % 10);
  }

  template <class Lengths>
  constexpr void AddLengths(const Lengths& lengths, const char* any) {
    const char* separator = "";
    for (const int64_t length : lengths) {
      Add(std::exchange(separator, ", "));
      length < 0 ? Add(any) : AddNumber(length);
    }
  }

  char letters[1024] = {};
  size_t size = 0;
};

// Both libraries read "@argument@result@" as a type with two spellings.
template <class T>
struct Signature {
  static constexpr SignatureText Pybind11() {
    SignatureText text;
    text.Add("@numpy.typing.ArrayLike@numpy.typing.NDArray[typing.Any]@");
    return text;
  }
  static constexpr SignatureText Nanobind() { return Pybind11(); }
};

template <class T>
struct Signature<absl::StatusOr<T>> : Signature<T> {};

template <class T, class Lengths, Order kOrder>
struct Signature<TypedTensor<T, Lengths, kOrder>> {
  static constexpr DTypeInfo kInfo = Info(kDTypeOf<std::remove_const_t<T>>);
  static constexpr auto kLengths = LengthsOf(Lengths());

  static constexpr SignatureText Pybind11() {
    SignatureText text;
    text.Add("typing.Annotated[");
    if (std::is_const_v<T>) {
      text.Add("@numpy.typing.ArrayLike, ", kInfo.numpy, "@");
    }
    text.Add("numpy.typing.NDArray[", kInfo.numpy, "]",
             std::is_const_v<T> ? "@" : "", ", \"[");
    text.AddLengths(kLengths, "?");
    text.Add("]\"", std::is_const_v<T> ? "" : ", \"flags.writeable\"",
             kOrder == Order::kC   ? ", \"flags.c_contiguous\""
             : kOrder == Order::kF ? ", \"flags.f_contiguous\""
                                   : "",
             "]");
    return text;
  }

  static constexpr SignatureText Nanobind() {
    // The stub generator looks a bare name up in NumPy, and keeps a quoted one.
    const bool numpys = std::string_view(kInfo.numpy).starts_with("numpy.") &&
                        std::string_view(kInfo.numpy).substr(6) == kInfo.name;
    const char* quote = numpys ? "" : "'";
    SignatureText text;
    text.Add("@ndarray@numpy.ndarray@[dtype=", quote, kInfo.name, quote,
             ", shape=(");
    text.AddLengths(kLengths, "*");
    text.Add(kLengths.size() == 1 ? ",)" : ")",
             kOrder == Order::kC   ? ", order='C'"
             : kOrder == Order::kF ? ", order='F'"
                                   : "",
             ", device='cpu', writable=", std::is_const_v<T> ? "False" : "True",
             "]");
    return text;
  }
};

// The text of `kSpell()` as `Descr`, a library's own compile-time string.
template <template <size_t, class...> class Descr, SignatureText (*kSpell)()>
constexpr auto ToDescr() {
  return []<size_t... kIndices>(std::index_sequence<kIndices...>) {
    constexpr SignatureText kText = kSpell();
    return Descr<sizeof...(kIndices)>(kText.letters[kIndices]...);
  }(std::make_index_sequence<kSpell().size>());
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_ADAPTERS_INTERNAL_SIGNATURE_H_
