// DLPack's structs, for the parts of the library that read them.

#ifndef NDBRIDGE_CORE_INTERNAL_DLPACK_H_
#define NDBRIDGE_CORE_INTERNAL_DLPACK_H_

#include <dlpack/dlpack.h>

#include <cstdint>
#include <memory>
#include <type_traits>

#include "absl/status/status.h"
#include "ndbridge/core/dims.h"
#include "ndbridge/core/dlpack.h"
#include "ndbridge/core/tensor_view.h"

static_assert(DLPACK_MAJOR_VERSION == 1 && DLPACK_MINOR_VERSION >= 3,
              "ndbridge is built against DLPack 1.3 or later");

namespace ndbridge::inline v1::internal {

// The versions that ndbridge writes and reads, whichever header it was built
// against. It writes the newer one only for a dtype that the older one lacks.
inline constexpr DLPackVersion kDLPackVersion = {1, 3};
inline constexpr DLPackVersion kNewestDLPackVersion = {1, 4};

template <class Managed>
inline constexpr bool kIsLegacy = std::is_same_v<Managed, DLManagedTensor>;

struct CallDeleter {
  template <class Managed>
  void operator()(Managed* managed) const {
    if (managed->deleter != nullptr) managed->deleter(managed);
  }
};
template <class Managed>
using OwnedDLPack = std::unique_ptr<Managed, CallDeleter>;

// Of a struct that fails this, only the deleter may be touched.
absl::Status CheckDLPackVersion(const DLManagedTensorVersioned& managed);

// A foreign tensor's layout, checked. Not movable: `view` points into it.
class DLPackLayout {
 public:
  DLPackLayout() {}  // NOLINT(modernize-use-equals-default): not zeroed.
  DLPackLayout(const DLPackLayout&) = delete;

  absl::Status Read(const DLManagedTensorVersioned& managed);
  absl::Status Read(const DLManagedTensor& managed);
  absl::Status Read(const DLTensor& tensor, uint64_t flags);

  // Only the dtype, the shape and the device, with dense strides.
  absl::Status ReadPrototype(const DLTensor& tensor, bool padded);

  TensorView view;
  uint64_t handle_offset = 0;  // As in TensorRep.

 private:
  // The usual case, quickly. False leaves the decision to the full check.
  bool ReadPlain(const DLTensor& tensor, uint64_t flags);

  int64_t shape_[kMaxRank + 1];
  int64_t strides_[kMaxRank + 1];
};

// Why DLPack can take `view` only by a copy, or kNone.
CopyReason ExportObstacle(const TensorView& view, bool legacy);

// The error for a dtype that DLPack lacks, or OK.
absl::Status CheckExportable(const TensorView& view);

// If this binary made `managed`, the tensor that it holds. Otherwise null.
template <class Managed>
TensorRep* ExportedRep(const Managed* managed);

// If this binary made `managed`, ends it and returns the reference that it
// held. Otherwise null.
template <class Managed>
Tensor ReclaimExport(OwnedDLPack<Managed>& managed);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_CORE_INTERNAL_DLPACK_H_
