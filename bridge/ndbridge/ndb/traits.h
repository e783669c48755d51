// A part of ndb.h: Traits, which teaches ndbridge to import and export your own
// tensor class.

#ifndef NDBRIDGE_NDB_TRAITS_H_
#define NDBRIDGE_NDB_TRAITS_H_

#include <type_traits>
#include <utility>

#include "ndbridge/ndb/internal/base.h"
#include "ndbridge/ndb/result.h"

NDBRIDGE_BEGIN_NAMESPACE

// The notification that Traits::WhenReady receives. Call it exactly once, on
// any thread.
class Ready {
 public:
  Ready(void (*function)(void*), void* argument)
      : function_(function), argument_(argument) {}

  void operator()() const { function_(argument_); }

 private:
  void (*function_)(void*);
  void* argument_;
};

// Specialize Traits to pass your own tensor class to ToNumpy and Tensor::Wrap,
// or to get it from FromPython. The class must be movable. Define only the
// members that you need. None of them may be overloaded or be a template.
//
//   template <>
//   struct ndb::Traits<MyTensor> {
//     // Needed for export. Describes the object's memory. ndbridge calls it
//     // after moving the object to its final address. It may instead return
//     // Result<Spec>, for example to refuse a buffer that has been deleted.
//     static Spec Describe(const MyTensor&);
//
//     // Whether the object keeps its elements valid for as long as it lives.
//     // If not, an export keeps their owner alive where it knows that, and
//     // otherwise makes a read-only copy. The default is described below.
//     static bool OwnsMemory(const MyTensor&);
//
//     // For exporting elements that are still being computed. Blocks until
//     // they are defined. Any thread may call it, without the GIL, and it
//     // must not throw.
//     static Error Wait(const MyTensor&);
//
//     // Optional with Wait. Without it, ndbridge needs a thread for each
//     // caller that asks to be notified. Call `ready` when Wait would no
//     // longer block. That may be at once, and must be no later than the
//     // object's destructor. It must not throw.
//     static void WhenReady(const MyTensor&, Ready ready);
//
//     // Needed for import. Makes your object from an imported Tensor. It may
//     // instead return Result<MyTensor>. Only a parameter of a bound function
//     // or a kernel may point to the elements without keeping the Tensor. A
//     // tensor with a scale is refused, unless Describe gives the object a
//     // scale or Constrain calls `accept_scale()`.
//     static MyTensor Adopt(Tensor);
//
//     // Adds what your class needs, such as C order, to the caller's own
//     // requirement before every import.
//     static void Constrain(Require&);
//
//     // Set this if the destructor may block, for example to wait for a
//     // worker. ndbridge then runs it on a thread that does not hold the GIL.
//     static constexpr bool kDestructorMayBlock = true;
//   };
//
// Without OwnsMemory, ndbridge goes by the object that is exported:
//
// - It is an owner if it has the elements inside it.
// - It owns nothing if it has no destructor. Nor does the result of a bound
//   function or a kernel if it has a plain pointer, and moving it takes away
//   only the std::vectors of its shape and strides.
// - Any other object is an owner. If such a result has a plain pointer beside
//   something else, such as a shared_ptr, it also keeps alive `self` and the
//   array argument that its elements lie in. ndbridge knows of no other
//   argument, so a view into any other bound object needs OwnsMemory.
//
// A binding library's `cast` refuses a class that owns nothing, as FromPython
// does, except inside a call under pybind11.
template <class T>
struct Traits {};

namespace internal {

template <class T, class = void>
inline constexpr bool kDescribes = false;
template <class T>
inline constexpr bool kDescribes<
    T, std::void_t<decltype(Traits<T>::Describe(std::declval<const T&>()))>> =
    true;

// These go by the member's name, so that a wrong signature does not compile.
template <class T, class = void>
inline constexpr bool kWaits = false;
template <class T>
inline constexpr bool kWaits<T, std::void_t<decltype(&Traits<T>::Wait)>> = true;

template <class T, class = void>
inline constexpr bool kNotifies = false;
template <class T>
inline constexpr bool
    kNotifies<T, std::void_t<decltype(&Traits<T>::WhenReady)>> = true;

template <class T, class = void>
inline constexpr bool kConstrains = false;
template <class T>
inline constexpr bool
    kConstrains<T, std::void_t<decltype(&Traits<T>::Constrain)>> = true;

template <class T, class = void>
inline constexpr bool kMayBlock = false;
template <class T>
inline constexpr bool
    kMayBlock<T, std::enable_if_t<Traits<T>::kDestructorMayBlock>> = true;

// For what a Traits function returns, which is a value or a Result.
template <class T>
Error ErrorOf(const T& /*value*/) {
  return {};
}
template <class T>
Error ErrorOf(const Result<T>& result) {
  return result.error();
}
template <class T>
const T& ValueOf(const T& value) {
  return value;  // NOLINT(bugprone-return-const-ref-from-parameter)
}
template <class T>
const T& ValueOf(const Result<T>& result) {
  return *result;
}

}  // namespace internal

NDBRIDGE_END_NAMESPACE

#endif  // NDBRIDGE_NDB_TRAITS_H_
