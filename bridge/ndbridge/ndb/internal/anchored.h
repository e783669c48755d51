// Keeps alive what a returned object of a user's class may only borrow: one of
// the call's arguments, or the object whose method was called. casting.h
// describes a Crossing.

#ifndef NDBRIDGE_NDB_INTERNAL_ANCHORED_H_
#define NDBRIDGE_NDB_INTERNAL_ANCHORED_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "ndbridge/core/internal/ownership.h"
#include "ndbridge/ndb/internal/base.h"
#include "ndbridge/ndb/internal/dtypes.h"
#include "ndbridge/ndb/internal/owners.h"
#include "ndbridge/ndb/result.h"
#include "ndbridge/ndb/tensor.h"
#include "ndbridge/ndb/traits.h"

NDB_BEGIN_NAMESPACE

namespace internal {

// A user's object, or a reference to one, whose memory `parent` or `lender`
// keeps valid. `Parent` owns a Python reference, and may be dropped on any
// thread.
template <class T, class Parent>
struct Anchored {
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

using ::ndbridge::internal::Needs;
using ::ndbridge::internal::Reach;

// Whether all the elements at `reach` lie in `tensor`, which may be null.
inline bool Covers(const ndb_api* api, const ndb_tensor* tensor,
                   const Reach& reach) {
  return api->contains(tensor, reach.first) != 0 &&
         api->contains(tensor, reach.last) != 0;
}

// Moves `value` into `anchored`, with the argument that `find(reach)` gives for
// its elements, unless it is known to own them.
template <class Crossing, class T, class Parent, class Find>
Result<Needs> Anchor(T& value, Anchored<T, Parent>& anchored, Find find) {
  namespace runtime = ::ndbridge::internal;
  using Own = typename Crossing::Traits;
  Needs needs = Needs::kAKeeper;
  Reach reach;
  if constexpr (runtime::kIsOwnershipKnown<Own, T>) {
    const T& held = anchored.held.emplace(std::move(value));
    if (!runtime::Borrows<Own>(held, [&] { return Crossing::DataOf(held); }))
      return Needs::kNothing;
    reach = Crossing::ReachOf(held);
  } else {
    const runtime::MoveWatch<T> watch(value);
    const T& held = anchored.held.emplace(std::move(value));
    reach = Crossing::ReachOf(held);
    needs = watch.Judge(held, reach);
  }
  Result<Tensor> lender = find(reach);
  if (!lender) return lender.error();
  anchored.Lend(*std::move(lender));
  return needs;
}

// The tensor for an object that has no parent. One that owns nothing becomes a
// view of its lender, or a read-only copy if it has none.
template <class Crossing, class Held>
Result<Tensor> WrapLent(Held& anchored, Needs needs) {
  const Tensor lender = anchored.lender;
  Result<Tensor> tensor = Crossing::Wrap(std::move(anchored));
  if (!tensor || needs != Needs::kAKeeper ||
      (lender && lender.api() != tensor->api())) {
    return tensor;
  }
  return MakeBy<Tensor>(tensor->api(), &ndb_api::replace_borrowed,
                        tensor->get(), lender.get());
}

// What these two need of a class with Traits.
template <class T>
struct Described {
  using Traits = ndb::Traits<T>;
  static const void* DataOf(const T& object) {
    return internal::DataOf(object);
  }
  static Reach ReachOf(const T& object) {
    const auto described = Traits::Describe(object);
    if (!ErrorOf(described).ok()) return {};
    const Spec& spec = ValueOf(described);
    const auto dtype = static_cast<size_t>(spec.dtype);
    const bool is_known = dtype < sizeof kDTypeFacts / sizeof *kDTypeFacts;
    return ::ndbridge::internal::ReachOf(
        spec, spec.shape, spec.byte_strides,
        is_known ? kDTypeFacts[dtype].itemsize : 0);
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
  Anchored<T, PythonRef> anchored = {PythonRef::NewRef(nullptr)};
  const Result<Needs> needs =
      Anchor<Described<T>>(value, anchored, [&](const Reach& reach) {
        for (size_t i = 0; i < count; ++i) {
          if (Covers(api, operands[i].tensor, reach))
            return Tensor(api, api->retain(operands[i].tensor));
        }
        return Tensor();
      });
  if (!needs) return needs.error();
  if (anchored.lender || *needs == Needs::kAKeeper)
    return WrapLent<Described<T>>(anchored, *needs);
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access)
  return Tensor::Wrap(*std::move(anchored.held));
}

// Gives the Traits of an Anchored a Wait, if those of `T` have one.
template <class T, bool = kWaits<T>>
struct AnchoredWait {};
template <class T>
struct AnchoredWait<T, true> {
  static Error Wait(const Anchored<T, PythonRef>& held) {
    return Traits<T>::Wait(held.get());
  }
};

// The same for WhenReady.
template <class T, bool = kNotifies<T>>
struct AnchoredNotice {};
template <class T>
struct AnchoredNotice<T, true> {
  static void WhenReady(const Anchored<T, PythonRef>& held, Ready ready) {
    Traits<T>::WhenReady(held.get(), ready);
  }
};

}  // namespace internal

template <class T>
struct Traits<internal::Anchored<T, internal::PythonRef>>
    : internal::AnchoredWait<T>, internal::AnchoredNotice<T> {
  using Held = internal::Anchored<T, internal::PythonRef>;
  static constexpr bool kDestructorMayBlock = internal::kMayBlock<T>;

  static Result<Spec> Describe(const Held& held) {
    Result<Spec> spec = Traits<T>::Describe(held.get());
    if (spec && held.read_only) spec->writable = false;
    return spec;
  }
};

NDB_END_NAMESPACE

#endif  // NDBRIDGE_NDB_INTERNAL_ANCHORED_H_
