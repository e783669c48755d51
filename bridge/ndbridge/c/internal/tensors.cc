// The entries that allocate tensors, and that read them.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "ndbridge/c/internal/entries.h"
#include "ndbridge/c/internal/handles.h"
#include "ndbridge/c/internal/structs.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/core/internal/validate.h"
#include "ndbridge/cuda/allocate.h"
#include "ndbridge/cuda/event.h"
#include "ndbridge/platform/internal/arithmetic.h"
#include "ndbridge/python/exchange.h"

namespace ndbridge::inline v1::internal::c {
namespace {

// The entry `allocate_like`, or without a `like`, `allocate`.
ndb_error* AllocateTensor(std::optional<PyObject*> like, int32_t number,
                          int32_t rank, const int64_t* lengths,
                          const ndb_allocate_options* given,
                          ndb_tensor** result) {
  return TensorEntry(result, [&]() -> absl::StatusOr<Tensor> {
    NDBRIDGE_ASSIGN_OR_RETURN(const DType dtype, ReadDType(number));
    NDBRIDGE_ASSIGN_OR_RETURN(const Dims shape, ReadShape(rank, lengths));
    NDBRIDGE_ASSIGN_OR_RETURN(const ndb_allocate_options c,
                              ReadStruct(given, "options"));
    NDBRIDGE_ASSIGN_OR_RETURN(const Order order, ReadOrder(c.order));
    NDBRIDGE_RETURN_IF_ERROR(
        CheckFlags(c.flags, NDB_ALLOCATE_SHARED, "options"));
    const AllocateOptions options = {order, c.alignment, c.packed != 0,
                                     (c.flags & NDB_ALLOCATE_SHARED) != 0};
    if (!like.has_value()) {
      NDBRIDGE_ASSIGN_OR_RETURN(const Device device, ReadDevice(c.device));
      return AllocateOn(device, dtype, shape, options, ReadStream(c.stream));
    }
    if (c.device.type != 0 || c.device.index != 0 || c.stream != 0) {
      return ValueError(
          "`like` gives the device and the stream, so `options` cannot");
    }
    return AllocateLike(*like, dtype, shape, options);
  });
}

template <absl::Status (*kNote)(const Tensor&, Stream)>
ndb_error* NoteStream(const ndb_tensor* tensor, uintptr_t stream) {
  return Entry([&]() -> absl::Status {
    NDBRIDGE_RETURN_IF_ERROR(NotNull(tensor, "tensor"));
    return kNote(TensorOf(tensor), ReadStream(stream));
  });
}

ndb_error* MakeStrings(const ndb_string* strings, size_t count, int32_t rank,
                       const int64_t* lengths, ndb_tensor** result) {
  return TensorEntry(result, [&]() -> absl::StatusOr<Tensor> {
    NDBRIDGE_ASSIGN_OR_RETURN(const Dims shape, ReadShape(rank, lengths));
    NDBRIDGE_RETURN_IF_ERROR(CheckShape(DType::kString, shape.span()));
    if (std::cmp_not_equal(TensorView{.shape = shape.span()}.size(), count)) {
      return ValueError(count, " strings do not fill shape ",
                        FormatDims(shape.span()));
    }
    if (count != 0) NDBRIDGE_RETURN_IF_ERROR(NotNull(strings, "strings"));
    std::vector<std::string_view> values(count);
    size_t bytes = 0;
    for (size_t i = 0; i < count; ++i) {
      if (strings[i].size == 0) continue;
      if (strings[i].data == nullptr)
        return ValueError("the data of string ", i, " is NULL");
      if (AddOverflows(bytes, strings[i].size, &bytes))
        return ValueError("the size of string ", i, " overflows");
      values[i] = {strings[i].data, strings[i].size};
    }
    return Tensor::FromStrings(values, shape);
  });
}

ndb_error* ReadStrings(const ndb_tensor* handle, ndb_string* strings,
                       size_t count) {
  return Entry([&]() -> absl::Status {
    NDBRIDGE_RETURN_IF_ERROR(NotNull(handle, "tensor"));
    const TensorView& view = RepOf(handle)->view;
    if (view.dtype != DType::kString || !view.device.host_readable()) {
      return TypeError("expected strings on the host, got ", Summary(view));
    }
    if (std::cmp_not_equal(view.size(), count))
      return ValueError("cannot read ", count, " strings from ", Summary(view));
    if (count != 0) NDBRIDGE_RETURN_IF_ERROR(NotNull(strings, "strings"));
    NDBRIDGE_RETURN_IF_ERROR(TensorOf(handle).Wait());
    for (int64_t i = 0; i < view.size(); ++i) {
      const char* cell = static_cast<const char*>(view.data);
      int64_t rest = i;
      for (size_t axis = view.rank(); axis-- > 0; rest /= view.shape[axis]) {
        cell += rest % view.shape[axis] * view.byte_strides[axis];
      }
      std::string_view text;
      std::memcpy(&text, cell, sizeof(std::string_view));
      strings[i] = {text.data(), text.size()};
    }
    return absl::OkStatus();
  });
}

NDBRIDGE_NOINLINE ndb_error* CheckAndGetView(const ndb_tensor* tensor,
                                             ndb_view* view) {
  return Entry([&]() -> absl::Status {
    NDBRIDGE_RETURN_IF_ERROR(NotNull(tensor, "tensor"));
    NDBRIDGE_RETURN_IF_ERROR(CheckOutput(view, "view"));
    WriteView(view, RepOf(tensor)->view);
    return absl::OkStatus();
  });
}

ndb_error* GetView(const ndb_tensor* tensor, ndb_view* view) {
  if (tensor == nullptr || !HasKnownSize(view)) [[unlikely]] {
    return CheckAndGetView(tensor, view);
  }
  FillView(*view, RepOf(tensor)->view);
  return nullptr;
}

ndb_error* GetQuantization(const ndb_tensor* tensor,
                           ndb_quantization* quantization) {
  return Entry([&]() -> absl::Status {
    NDBRIDGE_RETURN_IF_ERROR(NotNull(tensor, "tensor"));
    NDBRIDGE_RETURN_IF_ERROR(CheckOutput(quantization, "quantization"));
    const ndb_quantization ours = CScaleOf(RepOf(tensor)->quantization.get());
    WriteStruct(quantization, &ours, sizeof ours);
    return absl::OkStatus();
  });
}

}  // namespace

void AddTensorEntries(ndb_api& api) {
  api.retain = [](ndb_tensor* tensor) { return HandleOf(TensorOf(tensor)); };
  api.release = [](ndb_tensor* tensor) { TensorAccess::Adopt(RepOf(tensor)); };
  api.view = GetView;
  api.copy_reason = [](const ndb_tensor* tensor) {
    return static_cast<int32_t>(tensor != nullptr ? RepOf(tensor)->copy_reason
                                                  : CopyReason::kNone);
  };
  api.quantization = GetQuantization;
  api.wait = [](const ndb_tensor* tensor) {
    return Entry([&]() -> absl::Status {
      NDBRIDGE_RETURN_IF_ERROR(NotNull(tensor, "tensor"));
      const ReadyEvent* ready = RepOf(tensor)->ready.get();
      return ready != nullptr ? ready->Wait() : absl::OkStatus();
    });
  };
  api.when_ready = [](const ndb_tensor* tensor, void (*ready)(void*),
                      void* argument) {
    return Entry([&]() -> absl::Status {
      NDBRIDGE_RETURN_IF_ERROR(NotNull(tensor, "tensor"));
      NDBRIDGE_RETURN_IF_ERROR(NotNull(ready, "ready"));
      return TensorOf(tensor).WhenReady([ready, argument] { ready(argument); });
    });
  };
  api.shared = [](const ndb_tensor* tensor) -> int32_t {
    return TensorOf(tensor).shared() ? 1 : 0;
  };
  api.stream = [](const ndb_tensor* tensor) {
    return StreamOf(TensorOf(tensor)).handle;
  };
  api.handle_offset = [](const ndb_tensor* tensor) {
    return tensor != nullptr ? RepOf(tensor)->handle_offset : 0;
  };
  api.record_use = NoteStream<RecordUse>;
  api.mark_written = NoteStream<MarkWritten>;
  api.pin = [](const ndb_tensor* tensor, ndb_tensor** result) {
    return TensorEntry(tensor, result, Pin);
  };
  api.allocate_like = [](PyObject* like, auto... rest) {
    return AllocateTensor(like, rest...);
  };
  api.allocate = [](auto... all) {
    return AllocateTensor(std::nullopt, all...);
  };
  api.from_strings = MakeStrings;
  api.read_strings = ReadStrings;
}

}  // namespace ndbridge::inline v1::internal::c
