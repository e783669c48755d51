// What a bound function's result becomes under each return value policy, for
// any binding library and either C++ interface. casting.h describes a
// Marshaller. Everything needs the GIL. A result is a new reference, or null
// with an exception set.

#ifndef NDBRIDGE_NDB_INTERNAL_RULES_H_
#define NDBRIDGE_NDB_INTERNAL_RULES_H_

#include <Python.h>  // Python must come before the standard headers.

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

#include "ndbridge/ndb/internal/arguments.h"
#include "ndbridge/ndb/internal/casting.h"
#include "ndbridge/ndb/internal/kept.h"
#include "ndbridge/ndb/internal/open_arguments.h"
#include "ndbridge/ndb/internal/signature.h"
#include "ndbridge/ndb/internal/with_python.h"

NDBRIDGE_BEGIN_NAMESPACE

namespace internal {

// The runtime decides which kind of object Python receives.
inline PyObject* Deliver(const Tensor& tensor, Policy::Kind policy,
                         uint32_t flags = 0) {
  const ndb_export_options options = {
      sizeof options, flags | NDB_EXPORT_KEEP_ALL,
      policy == Policy::kCopy ? NDB_COPY_ALWAYS : NDB_COPY_IF_NEEDED, 0};
  return tensor.api()->to_numpy(tensor.get(), &options);
}

inline PyObject* CastTensor(const Tensor& tensor, bool read_only,
                            Policy policy) {
  if (!tensor) return Py_NewRef(Py_None);
  // An argument goes back as itself. Its caller could write to it all along.
  if (policy.kind != Policy::kCopy && (policy.is_result || !read_only)) {
    if (PyObject* argument =
            OpenArguments::Get().ObjectOf(tensor.get(), read_only)) {
      const int32_t same = tensor.api()->is_unchanged(tensor.get(), argument);
      if (same != 0) return same > 0 ? Py_NewRef(argument) : nullptr;
    }
  }
  const uint32_t flags = read_only ? uint32_t{NDB_EXPORT_READ_ONLY} : 0;
  if (policy.kind != Policy::kReferenceInternal)
    return Deliver(tensor, policy.kind, flags);
  const Result<Tensor> kept = MakeBy<Tensor>(tensor.api(), &ndb_api::keep_alive,
                                             tensor.get(), policy.self);
  return kept ? Deliver(*kept, policy.kind, flags) : kept.error().Raise();
}

// The results of a user's class.
template <class Marshaller>
class ClassResult {
  using T = typename Marshaller::Plain;
  using Parent = typename Marshaller::Parent;
  using Held = Kept<T, Parent>;

 public:
  // An object that was returned by value.
  static PyObject* OfValue(T& value, Policy policy) {
    if constexpr (::ndbridge::internal::kIsOwnershipKnown<
                      typename Marshaller::Traits, T>) {
      if (policy.kind == Policy::kAutomatic &&
          (OpenArguments::Get().empty() || !Borrows<Marshaller>(value)))
        return Marshaller::Export(value);
    }
    Held kept = {Parent::NewRef(nullptr)};
    const Result<Ownership> ownership =
        KeepWithLender<Marshaller>(value, kept, FindArgument);
    if (!ownership) return ownership.error().Raise();
    const bool keeps_self =
        policy.self != nullptr &&
        (policy.kind == Policy::kReferenceInternal ||
         (policy.kind == Policy::kAutomatic &&
          *ownership == Ownership::kUnknown && !kept.lender));
    const bool is_settled = keeps_self || policy.kind == Policy::kCopy ||
                            policy.kind == Policy::kReference;
    if (*ownership == Ownership::kBorrows && (kept.lender || !is_settled))
      return Finish(WrapLent<Marshaller>(kept, *ownership), policy);
    if (keeps_self) kept.parent = Parent::NewRef(policy.self);
    if (is_settled || kept.lender) return Finish(kept, policy);
    // NOLINTNEXTLINE(bugprone-unchecked-optional-access)
    return Marshaller::Export(*kept.held);
  }

  // An object that was returned by reference or by pointer.
  static PyObject* OfReference(const T& value, bool is_const, Policy policy) {
    if (policy.kind == Policy::kAutomatic) {
      if constexpr (std::is_copy_constructible_v<T>) {
        T copy = value;
        return OfValue(copy, policy);
      } else {
        return Refuse(
            "a tensor class that cannot be copied must be returned by value, "
            "or with the policy reference_internal");
      }
    }
    const bool keeps_self = policy.kind == Policy::kReferenceInternal;
    if (keeps_self && policy.self == nullptr) {
      return Refuse(
          "the policy reference_internal has no `self` to keep alive");
    }
    Held view = {Parent::NewRef(keeps_self ? policy.self : nullptr), Tensor(),
                 SharingCopy(value), std::addressof(value)};
    view.read_only = is_const && !view.held.has_value();
    Result<Tensor> lender = FindArgument(Marshaller::ElementRangeOf(value));
    if (!lender) return lender.error().Raise();
    view.Lend(*std::move(lender));
    return Finish(view, policy);
  }

 private:
  static Result<Tensor> FindArgument(const ElementRange& range) {
    return OpenArguments::Get().Find(Marshaller::Table(), range);
  }

  static PyObject* Finish(Held& kept, Policy policy) {
    if (policy.kind != Policy::kCopy) return Marshaller::Export(kept);
    return Finish(Marshaller::Wrap(std::move(kept)), policy);
  }
  static PyObject* Finish(const Result<Tensor>& tensor, Policy policy) {
    return tensor ? Deliver(*tensor, policy.kind) : tensor.error().Raise();
  }

  static PyObject* Refuse(const char* message) {
    PyErr_SetString(PyExc_TypeError, message);
    return nullptr;
  }

  // A copy of `value` if that has the same memory, as a handle's copy does. It
  // keeps the memory valid even after the parent has replaced `value`. Only
  // trying can tell a handle from a matrix, so a class that failed once is not
  // asked again.
  NDBRIDGE_HIDDEN static std::optional<T> SharingCopy(const T& value) {
    std::optional<T> copy;
    static std::atomic<bool> copies_elements = false;
    if constexpr (std::is_copy_constructible_v<T>) {
      if (copies_elements) return copy;
      copy.emplace(value);
      if (Marshaller::DataOf(*copy) == Marshaller::DataOf(value)) return copy;
      copies_elements = true;
      Reset<Marshaller::kMayBlock>(copy);
    }
    return copy;
  }
};

// The base of every Marshaller. The constants are those of a plain tensor.
template <class T, Form kItsForm>
struct MarshallerBase {
  using Plain = T;
  static constexpr Form kForm = kItsForm;
  static constexpr Annotation kAnnotation = kAnyTensor;
  static constexpr bool kReadOnly = false;
  static constexpr bool kMayBlock = false;
  static constexpr bool kKeepsItsTensor = true;
  static constexpr bool kHasOwnCopy = false;
};

// What a library's caster needs for `T`, which is the Marshaller's type or a
// result that holds one.
template <class T, class Marshaller>
struct Rules {
  using Plain = typename Marshaller::Plain;
  using Argument = internal::Argument<T, Marshaller>;
  static constexpr Annotation kAnnotation = Marshaller::kAnnotation;
  static constexpr bool kIsClass = Marshaller::kForm == Form::kClass;
  // Whether it has a null value, which stands for None.
  static constexpr bool kNullable =
      Marshaller::kForm == Form::kTensor && std::is_same_v<T, Plain>;

  template <class U>
  static PyObject* Cast(U&& value, [[maybe_unused]] Policy policy) {
    if (Marshaller::Table() == nullptr) return nullptr;
    if constexpr (!std::is_same_v<T, Plain>) {
      if (!value.ok()) return Marshaller::Raise(value);
      return Rules<Plain, Marshaller>::Cast(*std::forward<U>(value), policy);
    } else if constexpr (Marshaller::kForm == Form::kHandle) {
      return value ? Marshaller::Export(value) : Py_NewRef(Py_None);
    } else if constexpr (Marshaller::kForm == Form::kSparse) {
      return Marshaller::Export(std::forward<U>(value));
    } else if constexpr (Marshaller::kForm != Form::kClass) {
      return CastTensor(Marshaller::TensorOf(std::forward<U>(value)),
                        Marshaller::kReadOnly, policy);
    } else if constexpr (std::is_lvalue_reference_v<U>) {
      return ClassResult<Marshaller>::OfReference(
          value, std::is_const_v<std::remove_reference_t<U>>, policy);
    } else if constexpr (std::is_const_v<U>) {
      T copy = value;
      return ClassResult<Marshaller>::OfValue(copy, policy);
    } else {
      return ClassResult<Marshaller>::OfValue(value, policy);
    }
  }
};

// The Annotation of a handle.
constexpr Annotation AnnotationOfHandle(bool is_callback) {
  Annotation annotation;
  annotation.other = is_callback ? "collections.abc.Callable[..., typing.Any]"
                                 : "ndbridge.BlockTensor";
  return annotation;
}

}  // namespace internal

NDBRIDGE_END_NAMESPACE

#endif  // NDBRIDGE_NDB_INTERNAL_RULES_H_
