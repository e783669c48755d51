// The words of the casters, for any binding library and either C++ interface.
// Everything needs the GIL, unless it says otherwise.
//
// A caster is a library's shell around `Rules<T, Marshaller>`, which decide
// what a parameter gets and what a result becomes. A `Marshaller` decides
// nothing: it only converts one type `Plain` to and from an ndb::Tensor. It
// has the members of MarshallerBase in rules.h, and these:
//
//   Table()                   its runtime, or null with an exception set
//   Failed(error)             the interface's own result type, with an error
//   Raise(result)             raises the error in one of those
//   Import(value, load, lent) fills in an optional. It gets its tensor from
//                             `load(require, tensor, view)`.
//
// A tensor also has `TensorOf(value)`. A class has `Traits`, `Parent`,
// `kDescribes`, `DataOf(value)`, `ElementRangeOf(value)`, `Wrap(value)` and
// `Export(value)`, which moves from it. A handle has only `Import(object)` and
// `Export(value)`. A sparse matrix has only `Import(value, object, convert)`
// and `Export(value)`.

#ifndef NDBRIDGE_NDB_INTERNAL_CASTING_H_
#define NDBRIDGE_NDB_INTERNAL_CASTING_H_

#include <Python.h>  // Python must come before the standard headers.

#include <chrono>
#include <cstdint>
#include <exception>
#include <optional>
#include <thread>
#include <type_traits>

#include "ndbridge/ndb/internal/with_python.h"

NDBRIDGE_BEGIN_NAMESPACE

namespace internal {

enum class Form : uint8_t {
  kTensor,  // Any tensor.
  kTyped,   // Its type says what it needs, and whether it writes.
  kClass,   // A user's class, which may borrow the memory that it is given.
  kHandle,  // A block tensor or a callback.
  kSparse,  // A sparse matrix.
};

enum class Loaded : uint8_t {
  kNo,  // The overload cannot take the object.
  kYes,
  kFatal,  // The call must end, and an exception such as an interrupt is set.
};

// How long a value that is being loaded is in use.
enum class Lifetime : uint8_t {
  kAnyTime,  // There is no call.
  kTheCall,  // Until the current call ends.
  // The same for an element of a container, which may be a parameter, or one of
  // any number that the function converts and drops.
  kAtMostTheCall,
};

// A library's return value policy.
struct Policy {
  enum Kind : uint8_t { kAutomatic, kCopy, kReference, kReferenceInternal };

  Kind kind = kAutomatic;
  PyObject* self = nullptr;  // The object whose method was called, if any.
  // Whether the value goes to the caller of a bound function, and not, for
  // example, to a callback.
  bool is_result = false;
};

// What a caster gives a parameter of type `U`, keeping `const`. A parameter by
// value gets `ByValue`.
template <class U, class T, class ByValue,
          class Bare = std::remove_reference_t<U>>
using CastFor = std::conditional_t<
    std::is_pointer_v<Bare>,
    std::conditional_t<std::is_const_v<std::remove_pointer_t<Bare>>, const T*,
                       T*>,
    std::conditional_t<
        std::is_lvalue_reference_v<U>,
        std::conditional_t<std::is_const_v<Bare>, const T&, T&>,
        std::conditional_t<std::is_rvalue_reference_v<U>, T&&, ByValue>>>;

// For a `catch (...)` around a call into Python. Older CPythons end a thread
// that asks for the GIL during finalization by unwinding it. That is no C++
// exception, and both swallowing it and passing it on to a noexcept frame
// abort. So this parks the thread, as newer CPythons do.
inline void ParkIfCaughtEnding() {
  while (std::current_exception() == nullptr)
    std::this_thread::sleep_for(std::chrono::hours(1));
}

// Destroys `value`, without the GIL if its destructor may block.
template <bool kMayBlock, class T>
void Reset(std::optional<T>& value) {
  if constexpr (kMayBlock) {
    if (!value.has_value()) return;
    PyThreadState* thread = PyEval_SaveThread();
    value.reset();
    try {
      PyEval_RestoreThread(thread);
    } catch (...) {
      ParkIfCaughtEnding();
    }
  } else {
    value.reset();
  }
}

}  // namespace internal

NDBRIDGE_END_NAMESPACE

#endif  // NDBRIDGE_NDB_INTERNAL_CASTING_H_
