// The entry `wrap`, which makes a tensor over a caller's memory.

#include <functional>
#include <memory>
#include <utility>

#include "ndbridge/c/internal/entries.h"
#include "ndbridge/c/internal/handles.h"
#include "ndbridge/c/internal/structs.h"
#include "ndbridge/cuda/event.h"
#include "ndbridge/device/internal/guard.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/release/owners.h"
#include "ndbridge/python/release.h"

namespace ndbridge::inline v1::internal::c {
namespace {

// Calls the user's function when it is destroyed.
template <bool kMayBlock>
class Deleter {
 public:
  Deleter(void (*release)(void*), void* context)
      : release_(release), context_(context) {}
  Deleter(Deleter&& other) noexcept
      : release_(std::exchange(other.release_, nullptr)),
        context_(other.context_) {}
  ~Deleter() {
    if (release_ != nullptr) release_(context_);
  }

  // A tensor that takes this owner over.
  absl::StatusOr<Tensor> Wrap(const TensorSpec& spec) {
    if (kMayBlock || release_ != AsReleaseFunction(DelayedDecref) ||
        context_ == nullptr || shared_state == nullptr || !HoldsGil()) {
      return Tensor::Wrap(std::move(*this), spec);
    }
    // Held as a Python object, it is seen by imports and by the collector.
    auto* object = static_cast<PyObject*>(context_);
    NDBRIDGE_ASSIGN_OR_RETURN(Tensor tensor, WrapObject(object, spec));
    release_ = nullptr;
    Py_DECREF(object);
    return tensor;
  }

 private:
  void (*release_)(void*);
  void* context_;
};

}  // namespace
}  // namespace ndbridge::inline v1::internal::c

template <bool kMayBlock>
struct ndbridge::TensorTraits<ndbridge::internal::c::Deleter<kMayBlock>> {
  static constexpr bool kDestructorMayBlock = kMayBlock;
};

namespace ndbridge::inline v1::internal::c {
namespace {

// Every tensor that has this event also holds the owner of its context.
class UsersEvent final : public ReadyEvent {
 public:
  UsersEvent(const ndb_wrap_options& options, void* context)
      : wait_(options.wait),
        when_ready_(options.when_ready),
        context_(context),
        cuda_event_(options.cuda_event) {}

  absl::Status Wait() const override {
    const auto wait = [this] { return StatusOf(wait_(context_)); };
    return HoldsGil() ? WithoutGil(wait) : wait();
  }
  void* cuda_event() const override { return cuda_event_; }

  bool CallWhenReady(const std::function<void()>& ready) const override {
    using Ready = std::function<void()>;
    if (when_ready_ == nullptr) return false;
    when_ready_(
        context_,
        [](void* copy) {
          (*std::unique_ptr<Ready>(static_cast<Ready*>(copy)))();
        },
        new Ready(ready));
    return true;
  }

 private:
  ndb_error* (*wait_)(void*);
  decltype(ndb_wrap_options::when_ready) when_ready_;
  void* context_;
  void* cuda_event_;
};

absl::StatusOr<TensorSpec> ReadWrapped(const ndb_view* view,
                                       const ndb_wrap_options& options,
                                       void* context) {
  NDBRIDGE_RETURN_IF_ERROR(CheckFlags(
      options.flags, NDB_WRAP_RELEASE_MAY_BLOCK | NDB_WRAP_READY_ON_STREAM,
      "options"));
  NDBRIDGE_ASSIGN_OR_RETURN(
      TensorSpec spec, ReadView(view, "view", options.quantization != nullptr));
  if (options.copy_reason < 0 || options.copy_reason > NDB_REASON_SHARED)
    return ValueError("unknown copy reason ", options.copy_reason);
  if (options.quantization != nullptr) {
    NDBRIDGE_ASSIGN_OR_RETURN(Quantization scale,
                              ReadQuantization(options.quantization));
    spec.quantization = std::make_shared<Quantization>(std::move(scale));
  }
  const bool on_stream = (options.flags & NDB_WRAP_READY_ON_STREAM) != 0;
  if (options.wait != nullptr) {
    if (on_stream) {
      return ValueError(
          "`options` has both `wait` and NDB_WRAP_READY_ON_STREAM");
    }
    spec.ready = std::make_shared<UsersEvent>(options, context);
  } else if (options.cuda_event != nullptr) {
    return ValueError("`options` has a `cuda_event`, but no `wait`");
  } else if (options.when_ready != nullptr) {
    return ValueError("`options` has `when_ready`, but no `wait`");
  } else if (on_stream) {
    NDBRIDGE_ASSIGN_OR_RETURN(
        spec.ready, RecordCudaEvent(spec.device, ReadStream(options.stream)));
  }
  return spec;
}

template <bool kMayBlock>
ndb_error* WrapWith(Deleter<kMayBlock> owner, const ndb_view* view,
                    void* context, const ndb_wrap_options* given,
                    ndb_tensor** result) {
  ndb_error* error = TensorEntry(result, [&]() -> absl::StatusOr<Tensor> {
    NDBRIDGE_ASSIGN_OR_RETURN(const ndb_wrap_options options,
                              ReadStruct(given, "options"));
    NDBRIDGE_ASSIGN_OR_RETURN(const TensorSpec spec,
                              ReadWrapped(view, options, context));
    NDBRIDGE_ASSIGN_OR_RETURN(Tensor tensor, owner.Wrap(spec));
    TensorRep& rep = *TensorAccess::Get(tensor);
    rep.handle_offset = options.handle_offset;
    rep.copy_reason = static_cast<CopyReason>(options.copy_reason);
    return StreamOf(tensor).ordered ? Guarded(std::move(tensor)) : tensor;
  });
  // The caller may hold the GIL, so after a failure too, a release that blocks
  // goes to its thread.
  if (kMayBlock && error != nullptr) {
    // NOLINTNEXTLINE(bugprone-use-after-move): it is then empty.
    Tensor::Wrap(std::move(owner),
                 {static_cast<char*>(nullptr), DType::kUInt8, {0}})
        .IgnoreError();
  }
  return error;
}

ndb_error* WrapMemory(const ndb_view* view, void (*release)(void*),
                      void* context, const ndb_wrap_options* options,
                      ndb_tensor** result) {
  if (options != nullptr &&
      options->struct_size >= kFirstSize<ndb_wrap_options> &&
      (options->flags & NDB_WRAP_RELEASE_MAY_BLOCK) != 0) {
    return WrapWith(Deleter<true>(release, context), view, context, options,
                    result);
  }
  return WrapWith(Deleter<false>(release, context), view, context, options,
                  result);
}

}  // namespace

void AddWrapEntry(ndb_api& api) { api.wrap = WrapMemory; }

}  // namespace ndbridge::inline v1::internal::c
