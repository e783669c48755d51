// The Marshaller, as casting.h describes it, of each type of ndb.h.

#ifndef NDBRIDGE_NDB_INTERNAL_MARSHALLERS_H_
#define NDBRIDGE_NDB_INTERNAL_MARSHALLERS_H_

#include <cstdint>
#include <optional>
#include <type_traits>
#include <utility>

#include "ndbridge/ndb.h"
#include "ndbridge/ndb/internal/rules.h"

NDBRIDGE_BEGIN_NAMESPACE

namespace internal {

template <class T>
struct WithoutResult {
  using Type = T;
};
template <class T>
struct WithoutResult<Result<T>> {
  using Type = T;
};

// ndb/sparse.h has the rest of these.
template <class T>
struct SparseKind {};
template <class T>
struct SparseMarshaller;
template <class T, class = void>
inline constexpr bool kIsSparse = false;
template <class T>
inline constexpr bool
    kIsSparse<T, std::void_t<decltype(SparseKind<T>::kFormat)>> = true;

// The types that get a caster: these, alone or in a Result.
template <class T, class Plain = typename WithoutResult<T>::Type>
inline constexpr bool kHasCaster =
    std::is_same_v<Plain, Tensor> || std::is_same_v<Plain, BlockTensor> ||
    std::is_same_v<Plain, Callback> || kIsArray<Plain> || kAdopts<Plain> ||
    kDescribes<Plain> || kIsSparse<Plain>;

template <class T, Form kItsForm>
struct MarshallerOf : MarshallerBase<T, kItsForm> {
  static const ndb_api* Table() {
    return ndb::Import() ? imported_table : nullptr;
  }
  static Result<T> Failed(Error error) { return error; }
  static PyObject* Raise(const Result<T>& result) {
    return result.error().Raise();
  }

 protected:
  // Makes an empty `T` in its final place, where the table fills it in.
  static T& Place(std::optional<T>& value) { return value.emplace(); }
  static T& Place(std::optional<Result<T>>& value) {
    return *value.emplace(T());
  }
};

// A class with Traits.
template <class T>
struct Marshaller : MarshallerOf<T, Form::kClass>, Described<T> {
  using Parent = PythonRef;
  static constexpr bool kMayBlock = internal::kMayBlock<T>;
  static constexpr bool kKeepsItsTensor = internal::kKeepsItsTensor<T>;
  static constexpr bool kHasOwnCopy = internal::kHasOwnCopy<T>;
  static constexpr bool kDescribes = internal::kDescribes<T>;

  template <class Value, class Load>
  static Error Import(Value& value, Load load, bool lent) {
    Require constraints;
    if constexpr (kConstrains<T>) ndb::Traits<T>::Constrain(constraints);
    const ndb_require require = constraints.get();
    Tensor tensor;
    View view;
    if (Error error = load(&require, tensor, &view); !error.ok()) return error;
    Result<T> adopted = AdoptClass<T>(std::move(tensor), &require, lent);
    if (!adopted) return adopted.error();
    value.emplace(*std::move(adopted));
    return {};
  }

  template <class Owner>
  static PyObject* Export(Owner& object) {
    return ExportClass(object, NDB_EXPORT_KEEP_ALL);
  }
};

template <>
struct Marshaller<Tensor> : MarshallerOf<Tensor, Form::kTensor> {
  template <class Value, class Load>
  static Error Import(Value& value, Load load, bool /*lent*/) {
    return load(nullptr, Place(value), nullptr);
  }
  static const Tensor& TensorOf(const Tensor& tensor) {
    return tensor;  // NOLINT(bugprone-return-const-ref-from-parameter)
  }
};

template <class T, class Lengths, ndb_order kOrder>
struct Marshaller<Array<T, Lengths, kOrder>>
    : MarshallerOf<Array<T, Lengths, kOrder>, Form::kTyped> {
  using Plain = Array<T, Lengths, kOrder>;
  static constexpr bool kReadOnly = std::is_const_v<T>;
  // NOLINTBEGIN(google-readability-casting): it mistakes kOrder for a cast.
  static constexpr Annotation kAnnotation = {DTypeOfElement<T>(), !kReadOnly,
                                             static_cast<int32_t>(kOrder),
                                             Lengths::kRank, Lengths::kLengths};
  // NOLINTEND(google-readability-casting)

  template <class Value, class Load>
  static Error Import(Value& value, Load load, bool /*lent*/) {
    Plain& array = Marshaller::Place(value);
    return load(&ArrayAccess::RequireOf<Plain>(), ArrayAccess::TensorIn(array),
                ArrayAccess::ViewIn(array));
  }
  static const Tensor& TensorOf(const Plain& array) { return array.tensor(); }
};

template <>
struct Marshaller<BlockTensor> : MarshallerOf<BlockTensor, Form::kHandle> {
  static constexpr Annotation kAnnotation = AnnotationOfHandle(false);

  static Result<BlockTensor> Import(PyObject* object) {
    return BlocksFromPython(object);
  }
  static PyObject* Export(const BlockTensor& blocks) {
    return BlocksToPython(blocks);
  }
};

template <>
struct Marshaller<Callback> : MarshallerOf<Callback, Form::kHandle> {
  static constexpr Annotation kAnnotation = AnnotationOfHandle(true);

  static Result<Callback> Import(PyObject* object) {
    return Callback::FromPython(object);
  }
  static PyObject* Export(const Callback& callback) {
    return callback.api()->callback_to_python(callback.get());
  }
};

template <class T, class Plain = typename WithoutResult<T>::Type>
using RulesOf =
    Rules<T, std::conditional_t<kIsSparse<Plain>, SparseMarshaller<Plain>,
                                Marshaller<Plain>>>;

}  // namespace internal

NDBRIDGE_END_NAMESPACE

#endif  // NDBRIDGE_NDB_INTERNAL_MARSHALLERS_H_
