// Converts each type of ndbridge.h to and from those of ndb.h, on the table of
// the runtime in this binary, so that ndb's casters can serve it.
// ndb/internal/casting.h describes a Marshaller.

#ifndef NDBRIDGE_ADAPTERS_INTERNAL_MARSHALLERS_H_
#define NDBRIDGE_ADAPTERS_INTERNAL_MARSHALLERS_H_

#include <Python.h>

#include <cstdint>
#include <optional>
#include <type_traits>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "ndbridge/adapters/typed_tensor.h"
#include "ndbridge/c/internal/handles.h"
#include "ndbridge/c/tensors.h"
#include "ndbridge/core/internal/borrowing.h"
#include "ndbridge/core/internal/c_structs.h"
#include "ndbridge/core/tensor.h"
#include "ndbridge/ndb/internal/rules.h"
#include "ndbridge/python/blocks.h"
#include "ndbridge/python/callback.h"
#include "ndbridge/python/errors.h"
#include "ndbridge/python/exchange.h"
#include "ndbridge/python/from_python.h"
#include "ndbridge/python/py_ref.h"
#include "ndbridge/python/release.h"
#include "ndbridge/python/sparse.h"
#include "ndbridge/python/to_numpy.h"

namespace ndbridge::inline v1 {

template <class T>
struct TensorTraits<ndb::internal::Kept<T, PyRef>> {
  static constexpr bool kDestructorMayBlock = internal::DestructorMayBlock<T>;

  static absl::StatusOr<TensorSpec> Describe(
      const ndb::internal::Kept<T, PyRef>& a) {
    absl::StatusOr<TensorSpec> spec = TensorTraits<T>::Describe(a.get());
    if (spec.ok() && a.read_only) spec->writable = false;
    return spec;
  }
};

namespace internal {

template <class T>
concept Adoptable =
    requires(Tensor tensor) { TensorTraits<T>::Adopt(std::move(tensor)); };

// The types that get a caster, alone and in a StatusOr.
template <class T>
concept TensorLike =
    std::is_same_v<T, Tensor> || std::is_same_v<T, BlockTensor> ||
    std::is_same_v<T, SparseMatrix> || std::is_same_v<T, Callback> ||
    Adoptable<T> || Describable<T>;

inline ndb::Error ToNdb(const absl::Status& status) {
  return {ndb_linked_api(), c::NewError(status)};
}

template <class T>
ndb::Result<T> ToNdbResult(absl::StatusOr<T> result) {
  if (!result.ok()) return ToNdb(result.status());
  return *std::move(result);
}

// For a tensor of this binary's runtime.
inline Tensor TakeFromNdb(ndb::Tensor& tensor) {
  return TensorAccess::Adopt(c::RepOf(tensor.release()));
}

constexpr uintptr_t ToNdb(Stream stream) {
  return stream.ordered ? stream.handle : stream.handle | NDB_AND_ANY_STREAM;
}

// The result points into `require`.
inline ndb_require ToNdb(const Require& require) {
  const auto flag = [](bool wanted, uint32_t bit) { return wanted ? bit : 0; };
  ndb_require to = {};
  to.struct_size = sizeof to;
  if (require.dtype.has_value()) to.dtype = NumberOf(*require.dtype);
  to.order = static_cast<int32_t>(require.order);
  to.writable = require.writable ? 1 : 0;
  to.copy = require.copy == Copy::kNever    ? NDB_COPY_NEVER
            : require.copy == Copy::kAlways ? NDB_COPY_ALWAYS
                                            : NDB_COPY_IF_NEEDED;
  if (require.device.has_value()) {
    to.device = {static_cast<int32_t>(require.device->type),
                 require.device->index};
  }
  if (require.shape.has_value() && !require.shape->span().empty()) {
    to.shape = require.shape->span().data();
    to.rank = static_cast<int32_t>(require.shape->span().size());
  } else if (require.shape.has_value() || require.max_rank == 0) {
    to.rank = NDB_SCALAR;
  }
  to.flags = flag(require.packed == true, NDB_REQUIRE_PACKED) |
             flag(require.packed == false, NDB_REQUIRE_PADDED) |
             flag(require.any_pitch, NDB_REQUIRE_ANY_PITCH) |
             flag(require.shared, NDB_REQUIRE_SHARED) |
             flag(require.non_blocking, NDB_REQUIRE_NON_BLOCKING) |
             flag(require.accept_scale, NDB_REQUIRE_ACCEPT_SCALE);
  to.alignment = require.alignment;
  to.stream = ToNdb(require.stream);
  // The table counts dtypes from 1.
  to.dtypes = DTypeSetAccess::Bits(require.dtypes) << 1;
  to.min_rank = require.min_rank;
  if (require.max_rank < NDB_MAX_RANK) to.max_rank = require.max_rank;
  return to;
}

template <class T, ndb::internal::Form kItsForm>
struct MarshallerOf : ndb::internal::MarshallerBase<T, kItsForm> {
  static const ndb_api* Table() { return ndb_linked_api(); }
  static absl::StatusOr<T> Failed(ndb::Error error) {
    return c::StatusOf(
        ndb::internal::ErrorAccess::ReleaseTo(Table(), std::move(error)));
  }
  static PyObject* Raise(const absl::StatusOr<T>& result) {
    return ndbridge::Raise(result.status());
  }
};

// A class with TensorTraits.
template <class T>
struct Marshaller : MarshallerOf<T, ndb::internal::Form::kClass> {
  using Traits = TensorTraits<T>;
  using Parent = PyRef;
  static constexpr bool kMayBlock = DestructorMayBlock<T>;
  static constexpr bool kKeepsItsTensor = false;
  static constexpr bool kDescribes = Describable<T>;

  template <class Value, class Load>
  static ndb::Error Import(Value& value, Load load, bool lent) {
    static_assert(Adoptable<T>, "a parameter's TensorTraits need Adopt");
    Require require;
    if constexpr (Constrained<T>) Traits::Constrain(require);
    const ndb_require converted = ToNdb(require);
    ndb::Tensor tensor;
    ndb::View view;
    if (ndb::Error error = load(&converted, tensor, &view); !error.ok())
      return error;
    absl::StatusOr<T> adopted =
        AdoptClass<T>(TakeFromNdb(tensor), require.accept_scale, lent);
    if (!adopted.ok()) return ToNdb(adopted.status());
    value.emplace(*std::move(adopted));
    return {};
  }

  static const void* DataOf(const T& object) {
    return internal::DataOf(object);
  }

  static ElementRange ElementRangeOf(const T& object) {
    const absl::StatusOr<TensorSpec> spec = Traits::Describe(object);
    if (!spec.ok()) return {};
    const bool is_known = IsKnown(spec->dtype);
    return internal::ElementRangeOf(
        *spec, spec->shape.span(), spec->byte_strides.span(),
        is_known ? Info(spec->dtype).itemsize() : 0);
  }

  template <class Owner>
  static ndb::Result<ndb::Tensor> Wrap(Owner owner) {
    absl::StatusOr<Tensor> tensor = Tensor::Wrap(std::move(owner));
    if (!tensor.ok()) return ToNdb(tensor.status());
    return ndbridge::ToNdb(*std::move(tensor));
  }

  template <class Owner>
  static PyObject* Export(Owner& object) {
    // An ndarray needs no Tensor on the way.
    if (IsAnArray(TensorTraits<Owner>::Describe(object))) [[likely]]
      return ReturnOrRaise(ToNumpy(std::move(object)));
    const ndb::Result<ndb::Tensor> tensor = Wrap(std::move(object));
    return tensor ? ndb::internal::CastTensor(*tensor, false, {})
                  : tensor.error().Raise();
  }

 private:
  static bool IsAnArray(const TensorSpec& spec) {
    return FitsInArray(
        {.device = spec.device, .scaled = spec.quantization != nullptr});
  }
  static bool IsAnArray(const absl::StatusOr<TensorSpec>& spec) {
    return spec.ok() && IsAnArray(*spec);
  }
};

template <>
struct Marshaller<Tensor> : MarshallerOf<Tensor, ndb::internal::Form::kTensor> {
  template <class Value, class Load>
  static ndb::Error Import(Value& value, Load load, bool /*lent*/) {
    static constexpr ndb_require kDefault = [] {
      ndb_require require = {};
      require.struct_size = sizeof require;
      require.stream = ToNdb(Stream());
      return require;
    }();
    ndb::Tensor tensor;
    ndb::Error error = load(&kDefault, tensor, nullptr);
    if (error.ok()) value.emplace(TakeFromNdb(tensor));
    return error;
  }
  static ndb::Tensor TensorOf(Tensor tensor) {
    return ndbridge::ToNdb(std::move(tensor));
  }
};

template <class T, class Lengths, Order kOrder>
struct Marshaller<TypedTensor<T, Lengths, kOrder>>
    : MarshallerOf<TypedTensor<T, Lengths, kOrder>,
                   ndb::internal::Form::kTyped> {
  using Plain = TypedTensor<T, Lengths, kOrder>;
  static constexpr bool kReadOnly = std::is_const_v<T>;
  static constexpr auto kLengths = LengthsOf(Lengths());
  static constexpr std::optional<DType> kDType = DTypeOfElement<T>();
  // NOLINTBEGIN(google-readability-casting): it mistakes kOrder for a cast.
  static constexpr ndb::internal::Annotation kAnnotation = {
      !kDType.has_value()  ? NDB_ANY_DTYPE
      : IsInTable(*kDType) ? NumberOf(*kDType)
                           : kDescribedDType,
      !kReadOnly, static_cast<int32_t>(kOrder),
      std::is_same_v<Lengths, AnyShape> ? -1 : int32_t{kLengths.size()},
      kLengths.data()};
  // NOLINTEND(google-readability-casting)

  template <class Value, class Load>
  static ndb::Error Import(Value& value, Load load, bool /*lent*/) {
    static const auto* const kRequire = new Required();
    ndb::Tensor tensor;
    if (ndb::Error error = load(&kRequire->converted, tensor, nullptr);
        !error.ok()) {
      return error;
    }
    absl::StatusOr<Plain> typed =
        TensorTraits<Plain>::Adopt(TakeFromNdb(tensor));
    if (!typed.ok()) return ToNdb(typed.status());
    value.emplace(*std::move(typed));
    return {};
  }
  static ndb::Tensor TensorOf(const Plain& typed) {
    return ndbridge::ToNdb(typed.tensor());
  }

 private:
  struct Required {
    Required() {
      TensorTraits<Plain>::Constrain(require);
      converted = ToNdb(require);
    }

    Require require;
    ndb_require converted;
  };
};

template <>
struct Marshaller<BlockTensor>
    : MarshallerOf<BlockTensor, ndb::internal::Form::kHandle> {
  static constexpr auto kAnnotation = ndb::internal::AnnotationOfHandle(false);

  static ndb::Result<BlockTensor> Import(PyObject* object) {
    return ToNdbResult(BlocksFromPython(object));
  }
  static PyObject* Export(const BlockTensor& blocks) {
    return ReturnOrRaise(BlocksToPython(blocks));
  }
};

template <>
struct Marshaller<SparseMatrix>
    : MarshallerOf<SparseMatrix, ndb::internal::Form::kSparse> {
  static constexpr ndb::internal::Annotation kAnnotation = {
      .other = "scipy.sparse.sparray"};

  template <class Value>
  static ndb::Error Import(Value& value, PyObject* object, bool convert) {
    absl::StatusOr<SparseMatrix> matrix = SparseFromPython(
        object, {.copy = convert ? Copy::kIfNeeded : Copy::kNever});
    if (!matrix.ok()) return ToNdb(matrix.status());
    value.emplace(*std::move(matrix));
    return {};
  }
  static PyObject* Export(SparseMatrix matrix) {
    return ReturnOrRaise(SparseToPython(std::move(matrix)));
  }
};

template <>
struct Marshaller<Callback>
    : MarshallerOf<Callback, ndb::internal::Form::kHandle> {
  static constexpr auto kAnnotation = ndb::internal::AnnotationOfHandle(true);

  static ndb::Result<Callback> Import(PyObject* object) {
    return ToNdbResult(Callback::FromPython(object));
  }
  static PyObject* Export(const Callback& callback) {
    return Py_NewRef(callback.get());
  }
};

}  // namespace internal
}  // namespace ndbridge::inline v1

#endif  // NDBRIDGE_ADAPTERS_INTERNAL_MARSHALLERS_H_
