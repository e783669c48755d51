// Giving a tensor to any library of the array API standard.

#include <utility>

#include "ndbridge/core/internal/status_macros.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/dlpack/capsules.h"
#include "ndbridge/python/internal/dlpack/consumers.h"
#include "ndbridge/python/internal/frameworks/frameworks.h"

namespace ndbridge::inline v1::internal {

absl::StatusOr<PyRef> GiveToNamespace(const Tensor& tensor, PyObject* module) {
  NDBRIDGE_ASSIGN_OR_RETURN(Tensor safe, SuitTo(kOtherNamespace, tensor));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef exporter, NewExporter(std::move(safe)));
  NDBRIDGE_ASSIGN_OR_RETURN(
      PyRef array, CallMethod(module, "from_dlpack", "O", exporter.get()));
  // A library that the table of consumers does not know may narrow as JAX does.
  const DTypeInfo& info = Info(tensor.view().dtype);
  if (info.bits < 64) return array;
  static constinit Name name("itemsize");
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef size,
                            OptionalAttribute(array.get(), name));
  if (int overflow = 0;
      size && PyLong_Check(size.get()) &&
      PyLong_AsLongAndOverflow(size.get(), &overflow) < info.itemsize()) {
    return NarrowingError(TypeName(array.get()), info.dtype);
  }
  return array;
}

}  // namespace ndbridge::inline v1::internal
