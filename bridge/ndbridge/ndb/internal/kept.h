// Keeps alive what a returned object of a user's class may only borrow: one of
// the call's arguments, or the object whose method was called. casting.h
// describes a Marshaller.

#ifndef NDBRIDGE_NDB_INTERNAL_KEPT_H_
#define NDBRIDGE_NDB_INTERNAL_KEPT_H_

#include <cstddef>
#include <optional>
#include <utility>

#include "ndbridge/core/internal/ownership.h"
#include "ndbridge/ndb/internal/base.h"
#include "ndbridge/ndb/internal/dtypes.h"
#include "ndbridge/ndb/internal/owners.h"
#include "ndbridge/ndb/result.h"
#include "ndbridge/ndb/tensor.h"
#include "ndbridge/ndb/traits.h"

NDBRIDGE_BEGIN_NAMESPACE

namespace internal {

// A user's object, or a reference to one, whose memory `parent` or `lender`
// keeps valid. `Parent` owns a Python reference, and may be dropped on any
// thread.
template <class T, class Parent>
struct Kept {
  const T& get() const { return held.has_value() ? *held : *referent; }

  void Lend(Tensor tensor) {
    lender = std::move(tensor);
    if (lender && lender.view().writable == 0) read_only = true;
  }

  Parent parent;
  Tensor lender = {};
  std::optional<T> held = {};
  const T* referent = nullptr;  // Used if nothing is held.
  bool read_only = false;
};

using ::ndbridge::internal::ElementRange;
using ::ndbridge::internal::Ownership;

// Whether all the elements at `range` lie in `tensor`, which may be null.
inline bool Covers(const ndb_api* api, const ndb_tensor* tensor,
                   const ElementRange& range) {
  return api->contains(tensor, range.first) != 0 &&
         api->contains(tensor, range.last) != 0;
}

// For a class whose ownership is known.
template <class Marshaller, class T>
bool Borrows(const T& value) {
  return ::ndbridge::internal::Borrows<typename Marshaller::Traits>(
      value, [&] { return Marshaller::DataOf(value); });
}

// Moves `value` into `kept`, with the argument that `find(range)` gives for
// its elements, unless it is known to own them.
template <class Marshaller, class T, class Parent, class Find>
Result<Ownership> KeepWithLender(T& value, Kept<T, Parent>& kept, Find find) {
  namespace runtime = ::ndbridge::internal;
  using Own = typename Marshaller::Traits;
  Ownership ownership = Ownership::kBorrows;
  ElementRange range;
  if constexpr (runtime::kIsOwnershipKnown<Own, T>) {
    const T& held = kept.held.emplace(std::move(value));
    if (!Borrows<Marshaller>(held)) return Ownership::kOwns;
    range = Marshaller::ElementRangeOf(held);
  } else {
    const runtime::MoveWatch<T> watch(value);
    const T& held = kept.held.emplace(std::move(value));
    range = Marshaller::ElementRangeOf(held);
    ownership = watch.Infer(held, range);
  }
  Result<Tensor> lender = find(range);
  if (!lender) return lender.error();
  kept.Lend(*std::move(lender));
  return ownership;
}

// The tensor for an object that has no parent. One that owns nothing becomes a
// view of its lender, or a read-only copy if it has none.
template <class Marshaller, class Held>
Result<Tensor> WrapLent(Held& kept, Ownership ownership) {
  const Tensor lender = kept.lender;
  Result<Tensor> tensor = Marshaller::Wrap(std::move(kept));
  if (!tensor || ownership != Ownership::kBorrows ||
      (lender && lender.api() != tensor->api())) {
    return tensor;
  }
  return MakeBy<Tensor>(tensor->api(), &ndb_api::replace_borrowed,
                        tensor->get(), lender.get());
}

// What KeepWithLender and WrapLent need of a class with Traits.
template <class T>
struct Described {
  using Traits = ndb::Traits<T>;
  // The address of the elements, or null if Describe fails.
  static const void* DataOf(const T& object) {
    const auto spec = Traits::Describe(object);
    return ErrorOf(spec).ok() ? ValueOf(spec).data : nullptr;
  }
  static ElementRange ElementRangeOf(const T& object) {
    const auto described = Traits::Describe(object);
    if (!ErrorOf(described).ok()) return {};
    const Spec& spec = ValueOf(described);
    return ::ndbridge::internal::ElementRangeOf(
        spec, spec.shape, spec.byte_strides,
        static_cast<size_t>(ItemSize(spec.dtype)));
  }
  template <class Owner>
  static Result<Tensor> Wrap(Owner owner) {
    return Tensor::Wrap(std::move(owner));
  }
};

// Tensor::Wrap for what a kernel returns, which may point into one of its
// `count` operands. Any thread.
template <class T>
Result<Tensor> WrapResult(T value, const ndb_operand* operands, size_t count) {
  const ndb_api* api = Api();
  Kept<T, PythonRef> kept = {PythonRef::NewRef(nullptr)};
  const Result<Ownership> ownership =
      KeepWithLender<Described<T>>(value, kept, [&](const ElementRange& range) {
        for (size_t i = 0; i < count; ++i) {
          if (Covers(api, operands[i].tensor, range))
            return Tensor(api, api->retain(operands[i].tensor));
        }
        return Tensor();
      });
  if (!ownership) return ownership.error();
  if (kept.lender || *ownership == Ownership::kBorrows)
    return WrapLent<Described<T>>(kept, *ownership);
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access)
  return Tensor::Wrap(*std::move(kept.held));
}

// Gives the Traits of a Kept a Wait, if those of `T` have one.
template <class T, bool = kWaits<T>>
struct KeptWait {};
template <class T>
struct KeptWait<T, true> {
  static Error Wait(const Kept<T, PythonRef>& held) {
    return Traits<T>::Wait(held.get());
  }
};

// The same for WhenReady.
template <class T, bool = kNotifies<T>>
struct KeptNotice {};
template <class T>
struct KeptNotice<T, true> {
  static void WhenReady(const Kept<T, PythonRef>& held, Ready ready) {
    Traits<T>::WhenReady(held.get(), ready);
  }
};

}  // namespace internal

template <class T>
struct Traits<internal::Kept<T, internal::PythonRef>>
    : internal::KeptWait<T>, internal::KeptNotice<T> {
  using Held = internal::Kept<T, internal::PythonRef>;
  static constexpr bool kDestructorMayBlock = internal::kMayBlock<T>;

  static Result<Spec> Describe(const Held& held) {
    Result<Spec> spec = Traits<T>::Describe(held.get());
    if (spec && held.read_only) spec->writable = false;
    return spec;
  }
};

NDBRIDGE_END_NAMESPACE

#endif  // NDBRIDGE_NDB_INTERNAL_KEPT_H_
