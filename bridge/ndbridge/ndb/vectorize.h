// Vectorize, which makes a kernel of a function on single numbers.

#ifndef NDBRIDGE_NDB_VECTORIZE_H_
#define NDBRIDGE_NDB_VECTORIZE_H_

#include <Python.h>  // Python must come before the standard headers.

#include <cstddef>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>

#include "ndbridge/ndb/kernel.h"

NDBRIDGE_BEGIN_NAMESPACE

namespace internal {

// Whether a parameter gets the elements of an array, one by one.
template <class P>
inline constexpr bool kIsVectorized =
    !kByMutableReference<P> && kDTypeOf<std::decay_t<P>> != NDB_ANY_DTYPE;

template <class P>
using Vectorized = std::conditional_t<kIsVectorized<P>, In<std::decay_t<P>>, P>;

// The kernel's function.
template <class Function, class R, class... P>
struct OnEachElement {
  Error operator()(Vectorized<P>... given, Out<R> out) const {
    return Loop(std::index_sequence_for<P...>(), out, given...);
  }

  template <size_t... kIndices>
  Error Loop(std::index_sequence<kIndices...> /*indices*/, const Out<R>& out,
             Vectorized<P>&... given) const {
    const auto each = [&](R& result, const auto&... elements) {
      result = function(Pick<P, ArraysBefore<Vectorized<P>...>(kIndices)>(
          given, std::tie(elements...))...);
    };
    return std::apply(
        [&](const auto&... arrays) { return ForEach(each, out, arrays...); },
        std::tuple_cat(ArrayIn<P>(given)...));
  }

  template <class Own>
  static auto ArrayIn([[maybe_unused]] Vectorized<Own>& given) {
    if constexpr (kIsVectorized<Own>) {
      return std::tie(given);
    } else {
      return std::tuple<>();
    }
  }

  template <class Own, size_t kArray, class Elements>
  static auto& Pick([[maybe_unused]] Vectorized<Own>& given,
                    [[maybe_unused]] const Elements& elements) {
    if constexpr (kIsVectorized<Own>) {
      return std::get<kArray>(elements);
    } else {
      return given;
    }
  }

  Function function;
};

// Hides the kernel's output from its callers.
template <class Function, class Signature>
class VectorizedKernel;

template <class Function, class R, class... P>
class VectorizedKernel<Function, R(P...)> {
  static_assert(kIsVectorized<R> && (kIsVectorized<P> || ...),
                "the function must take a number, and return one");
  static_assert(((kIsVectorized<P> || !Parameter<P>::kIsOperand) && ...),
                "a function that takes whole arrays needs ndb::Kernel");

 public:
  explicit VectorizedKernel(Function function)
      : kernel_(Signature().c_str(), {std::move(function)}) {}

  Outputs operator()(typename Parameter<Vectorized<P>>::Given... given) const {
    return kernel_(std::forward<decltype(given)>(given)..., nullptr);
  }

 private:
  // The arrays are named after their places, as in "arg0[...]".
  static std::string Signature() {
    std::string text;
    int place = 0;
    for (const bool is_array : {kIsVectorized<P>...}) {
      if (is_array) {
        text += text.empty() ? "arg" : ", arg";
        text += std::to_string(place) + "[...]";
      }
      ++place;
    }
    return text + " -> out[...]";
  }

  BoundKernel<OnEachElement<Function, R, P...>, Error(Vectorized<P>..., Out<R>)>
      kernel_;
};

}  // namespace internal

// Wraps a function that takes and returns single numbers, so that it works on
// arrays of them, which it broadcasts together:
//
//   m.def("hypot", ndb::Vectorize([](double x, double y) { ... }));
//
// Parameters of other types, such as a string or a method's `self`, are passed
// through. The result is an array of the framework of the first array, and has
// rank 0 if all arguments are numbers. In all else it is like a Kernel: threads
// may share it, and a call fails for the same reasons.
template <class Function>
auto Vectorize(Function function) {
  return internal::VectorizedKernel<
      Function, typename internal::SignatureOf<Function>::Type>(
      std::move(function));
}

NDBRIDGE_END_NAMESPACE

#endif  // NDBRIDGE_NDB_VECTORIZE_H_
