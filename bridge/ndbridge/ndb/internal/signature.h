// How a tensor type is spelled in a generated signature, in the manner of each
// library's own array types. The casters of both C++ interfaces use it.

#ifndef NDBRIDGE_NDB_INTERNAL_SIGNATURE_H_
#define NDBRIDGE_NDB_INTERNAL_SIGNATURE_H_

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>

#include "ndbridge/ndb/internal/base.h"
#include "ndbridge/ndb/internal/dtypes.h"

NDBRIDGE_BEGIN_NAMESPACE

namespace internal {

// What a type requires. The default is any tensor.
struct Annotation {
  int32_t dtype = NDB_ANY_DTYPE;
  bool writable = false;
  int32_t order = NDB_ANY_ORDER;
  int32_t rank = -1;
  const int64_t* lengths = nullptr;
  std::string_view other = {};  // The name of a type that is no array.
};

// GCC 16 crashes on an `Annotation{}` in a class template.
inline constexpr Annotation kAnyTensor = {};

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

  constexpr void AddLengths(const Annotation& type, const char* any) {
    for (int32_t axis = 0; axis < type.rank; ++axis) {
      Add(axis == 0 ? "" : ", ");
      type.lengths[axis] < 0 ? Add(any) : AddNumber(type.lengths[axis]);
    }
  }

  char letters[1024] = {};
  size_t size = 0;
};

// Both libraries read "@argument@result@" as a type with two annotations.
inline constexpr char kAnyTensorText[] =
    "@numpy.typing.ArrayLike@numpy.typing.NDArray[typing.Any]@";

constexpr SignatureText SpellForPybind11(const Annotation& type) {
  SignatureText text;
  if (type.dtype == NDB_ANY_DTYPE) {
    text.Add(type.other.empty() ? kAnyTensorText : type.other);
    return text;
  }
  const DTypeFacts dtype = FactsOf(type.dtype);
  text.Add("typing.Annotated[");
  if (!type.writable) text.Add("@numpy.typing.ArrayLike, ", dtype.numpy, "@");
  text.Add("numpy.typing.NDArray[", dtype.numpy, "]", type.writable ? "" : "@",
           ", \"[");
  type.rank < 0 ? text.Add("...") : text.AddLengths(type, "?");
  text.Add("]\"", type.writable ? ", \"flags.writeable\"" : "",
           type.order == NDB_C_ORDER   ? ", \"flags.c_contiguous\""
           : type.order == NDB_F_ORDER ? ", \"flags.f_contiguous\""
                                       : "",
           "]");
  return text;
}

constexpr SignatureText SpellForNanobind(const Annotation& type) {
  if (type.dtype == NDB_ANY_DTYPE) return SpellForPybind11(type);
  const DTypeFacts dtype = FactsOf(type.dtype);
  // The stub generator looks a bare name up in NumPy, and keeps a quoted one.
  const std::string_view scalar = dtype.numpy;
  const bool bare = scalar.substr(0, 6) == "numpy." &&
                    (scalar.substr(6) == dtype.name ||
                     scalar.find("longdouble") != std::string_view::npos);
  const char* quote = bare ? "" : "'";
  SignatureText text;
  text.Add("@ndarray@numpy.ndarray@[dtype=", quote,
           bare ? dtype.numpy + 6 : dtype.name, quote);
  if (type.rank >= 0) {
    text.Add(", shape=(");
    text.AddLengths(type, "*");
    text.Add(type.rank == 1 ? ",)" : ")");
  }
  text.Add(type.order == NDB_C_ORDER   ? ", order='C'"
           : type.order == NDB_F_ORDER ? ", order='F'"
                                       : "",
           ", device='cpu', writable=", type.writable ? "True" : "False", "]");
  return text;
}

// The text for `Rules::kAnnotation` as `Descr`, a library's own compile-time
// string.
template <template <size_t, class...> class Descr, class Rules,
          SignatureText (*kSpell)(const Annotation&)>
class Signature {
 public:
  static constexpr auto Get() {
    return Build(std::make_index_sequence<kText.size>());
  }

 private:
  static constexpr SignatureText kText = kSpell(Rules::kAnnotation);

  template <size_t... kIndices>
  static constexpr auto Build(std::index_sequence<kIndices...> /*indices*/) {
    return Descr<sizeof...(kIndices)>(kText.letters[kIndices]...);
  }
};

}  // namespace internal

NDBRIDGE_END_NAMESPACE

#endif  // NDBRIDGE_NDB_INTERNAL_SIGNATURE_H_
