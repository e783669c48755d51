#include "ndbridge/python/internal/frameworks/torch/refusals.h"

#include <string>

#include "ndbridge/convert/internal/plan.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/python/internal/cpython/objects.h"

namespace ndbridge::inline v1::internal {

absl::Status Unshareable(int answer, const char* what, const char* cure) {
  if (answer < 0) return StatusFromPythonError();
  return BufferError("cannot share a torch tensor that ", what, "; call .",
                     cure, "() first");
}

absl::Status NoMemoryOfItsOwn(PyObject* object) {
  return BufferError("cannot share a torch ", TypeName(object),
                     " that has no memory of its own; if it wraps other "
                     "tensors, pass those, or its dense values");
}

absl::Status CannotHold(const Require& require) {
  return RefuseCopy(CopyReason::kSequence,
                    "ndbridge does not know how this version of torch owns its "
                    "memory, so it cannot share that safely",
                    require);
}

absl::StatusOr<std::string> TorchAttributeText(PyObject* object,
                                               const char* name) {
  absl::StatusOr<PyRef> value = Attribute(object, name);
  if (value.ok()) value = Checked(PyObject_Str(value->get()));
  if (IsOrdinaryError(value.status())) return std::string();
  if (!value.ok()) return value.status();
  return Str(value->get());
}

absl::Status ExplainRefusal(PyObject* object, const absl::Status& refusal) {
  if (!IsOrdinaryError(refusal)) return refusal;
  NDBRIDGE_ASSIGN_OR_RETURN(std::string said,
                            TorchAttributeText(object, "is_meta"));
  if (said == "True")
    return BufferError("a torch tensor on the meta device has no memory");
  NDBRIDGE_ASSIGN_OR_RETURN(said, TorchAttributeText(object, "is_quantized"));
  if (said == "True")
    return Unshareable(1, "is quantized", "dequantize() or .int_repr");
  NDBRIDGE_ASSIGN_OR_RETURN(said, TorchAttributeText(object, "is_nested"));
  if (said == "True") return Unshareable(1, "is nested", "unbind");
  NDBRIDGE_ASSIGN_OR_RETURN(said, TorchAttributeText(object, "layout"));
  if (!said.empty() && said != "torch.strided")
    return Unshareable(1, ("has the layout " + said).c_str(), "to_dense");
  const absl::string_view text = refusal.message();
  if (text.find("data pointer") != text.npos) return NoMemoryOfItsOwn(object);
  NDBRIDGE_ASSIGN_OR_RETURN(said, TorchAttributeText(object, "dtype"));
  return BufferError("cannot share a torch tensor of ", said, ": ",
                     text.substr(0, text.find('\n')));
}

}  // namespace ndbridge::inline v1::internal
