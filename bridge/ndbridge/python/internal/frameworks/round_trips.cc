// Keeping a loop of round trips through JAX or Arrow from building a chain of
// owners, in which each import holds the export of the one before it.
//
// Neither says whose memory an array has, and an address proves nothing, since
// many owners may lend out one buffer. So only the arrays that ndbridge itself
// made are recognized.

#include <memory>
#include <utility>

#include "ndbridge/core/internal/allocation.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/python/internal/frameworks/frameworks.h"
#include "ndbridge/python/internal/frameworks/kept_beside.h"

namespace ndbridge::inline v1::internal {
namespace {

// Weak, so that an array which has copied the tensor does not keep it.
using GivenTensors = KeptBeside<std::weak_ptr<const LocalTensor>>;

// Whether the owner is a framework's export, as it is after one round.
bool MayBeInLoop(const Tensor& tensor) {
  TensorRep* rep = TensorAccess::Get(tensor);
  if (rep->ready != nullptr || rep->view.device != Device{}) return false;
  return RootOf(rep)->release == ReleaseThroughCache;
}

}  // namespace

absl::StatusOr<PyRef> GiveAndRemember(
    Tensor tensor, absl::FunctionRef<absl::StatusOr<PyRef>(Tensor)> give) {
  if (!MayBeInLoop(tensor)) return give(std::move(tensor));
  auto original = std::make_shared<const LocalTensor>(tensor);
  std::weak_ptr<const LocalTensor> remembered = original;
  Tensor lent = WrapPythonOwner(original, tensor.view());
  if (!lent) return NoMemory();
  absl::StatusOr<PyRef> array = give(std::move(lent));
  if (array.ok()) GivenTensors::Keep(array->get(), std::move(remembered));
  return array;
}

void HoldGivenInstead(PyObject* array, LocalTensor& imported) {
  const auto given = GivenTensors::Find(array).lock();
  const TensorView& view = imported.tensor.view();
  if (given == nullptr || view.device != Device{}) return;
  if (!ExtentOf(given->tensor.view()).Contains(ExtentOf(view))) return;
  if (absl::StatusOr<Tensor> alias = Alias(given->tensor, view); alias.ok())
    imported = LocalTensor(*std::move(alias));
}

}  // namespace ndbridge::inline v1::internal
