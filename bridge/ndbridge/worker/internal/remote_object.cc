// An Object in a worker. It lives and dies with that process.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/limits.h"
#include "ndbridge/worker/internal/remote_code.h"
#include "ndbridge/worker/internal/reps.h"

namespace ndbridge::inline v1 {
namespace internal {
namespace {

class RemoteObject final : public ObjectRep {
 public:
  RemoteObject(const std::shared_ptr<ProcessPool>& pool,
               const ProcessPool::Turn& turn, SharedRemoteHandle handle)
      : slots_{pool, turn.slot()},
        retirement_(turn.retirement()),
        handle_(std::move(handle)) {}

  static ObjectReply ReplyFrom(const std::shared_ptr<ProcessPool>& pool,
                               const ProcessPool::Turn& turn, Outcome outcome) {
    ObjectReply reply = {std::move(outcome.value)};
    for (SharedRemoteHandle& handle : outcome.handles) {
      reply.objects.push_back(RepAccess::MakeObject(
          std::make_shared<RemoteObject>(pool, turn, std::move(handle))));
    }
    return reply;
  }

  absl::StatusOr<ObjectReply> Do(const ObjectRequest& request,
                                 const CallOptions& options) const override {
    if (handle_->process() == nullptr) return Lost();
    NDBRIDGE_ASSIGN_OR_RETURN(
        const ProcessPool::Turn turn,
        slots_.pool->TakeTurn(slots_.slot, options, Use::kObject));
    if (handle_->process().get() != &turn.process()) return Lost();
    absl::StatusOr<Outcome> outcome = turn.process().Ask(
        Command::kObject, handle_->number(),
        [&](WireWriter& out) { return PutRequest(request, out); }, options);
    NDBRIDGE_RETURN_IF_ERROR(AfterLimits(outcome.status(), options));
    return ReplyFrom(slots_.pool, turn, *std::move(outcome));
  }

  bool is_none() const override { return handle_->is_none(); }
  _object* get() const override { return nullptr; }

 private:
  absl::Status Lost() const {
    if (*retirement_ == Retirement::kReplaced) {
      return RuntimeError(
          "the Object was in a worker's process that has been replaced, at "
          "max_calls or max_memory; make it again");
    }
    if (*retirement_ == Retirement::kRemoved) {
      return RuntimeError(
          "the Object was in a worker that Resize has removed; make it again");
    }
    return RuntimeError(
        "the Object was in a worker's process that has ended, as after a crash "
        "or a late call that outlasted its grace period; make it again");
  }

  absl::Status PutArgument(const ObjectLike& argument, WireWriter& out) const {
    const Value* value = RepAccess::ValueOf(argument);
    out.Put(value == nullptr);
    if (value != nullptr) return out.PutValue(*value);
    const ObjectRep* rep = RepAccess::RepOf(argument);
    if (rep == nullptr) return ValueError("the Object is null");
    const auto* other =
        rep->get() == nullptr ? static_cast<const RemoteObject*>(rep) : nullptr;
    if (other == nullptr || other->slots_.pool != slots_.pool ||
        other->slots_.slot != slots_.slot) {
      return ValueError(
          "the Object is another process's; only data can cross, so pass its "
          "ToValue() instead, which a host function does not have");
    }
    if (other->handle_->process() == nullptr) return other->Lost();
    out.Put(other->handle_->number());
    return absl::OkStatus();
  }

  absl::Status PutRequest(const ObjectRequest& request, WireWriter& out) const {
    out.Put(request.op);
    NDBRIDGE_RETURN_IF_ERROR(
        out.PutText(request.name != nullptr ? *request.name : ""));
    out.Put(static_cast<uint32_t>(request.arguments.size()));
    for (size_t i = 0; i < request.arguments.size(); ++i) {
      const absl::Status status = PutArgument(request.arguments[i], out);
      if (!status.ok())
        return WithContext(status, absl::StrCat("argument ", i));
    }
    const Keywords none;
    const Keywords& keywords =
        request.keywords != nullptr ? *request.keywords : none;
    out.Put(static_cast<uint32_t>(keywords.size()));
    for (const auto& [name, value] : keywords) {
      NDBRIDGE_RETURN_IF_ERROR(out.PutText(name));
      const absl::Status status = PutArgument(value, out);
      if (!status.ok())
        return WithContext(status, absl::StrCat("keyword '", name, "'"));
    }
    return request.value != nullptr ? PutArgument(*request.value, out)
                                    : PutArgument({}, out);
  }

  Slots slots_;
  SharedRetirement retirement_;
  SharedRemoteHandle handle_;
};

// The object that `command` gives for `text`.
absl::StatusOr<Object> MakeRemoteObject(const Slots& worker, Command command,
                                        std::string_view text) {
  return WithSlots(worker, [&](const Slots& slots) -> absl::StatusOr<Object> {
    const Value value = text;
    NDBRIDGE_ASSIGN_OR_RETURN(
        const ProcessPool::Turn turn,
        slots.pool->TakeTurn(slots.slot, {}, Use::kObject));
    return RemoteObjectOf(slots.pool, turn,
                          turn.process().Ask(command, 0, {&value, 1}, {}));
  });
}

}  // namespace

absl::StatusOr<Object> RemoteObjectOf(const std::shared_ptr<ProcessPool>& pool,
                                      const ProcessPool::Turn& turn,
                                      absl::StatusOr<Outcome> outcome) {
  if (!outcome.ok()) return outcome.status();
  return OnlyObject(RemoteObject::ReplyFrom(pool, turn, *std::move(outcome)));
}

}  // namespace internal

absl::StatusOr<Object> Worker::Import(const std::string& module) const {
  return internal::MakeRemoteObject({pool_, slot_}, internal::Command::kImport,
                                    module);
}

absl::StatusOr<Object> Worker::ObjectFromBytes(std::string_view bytes) const {
  NDBRIDGE_RETURN_IF_ERROR(internal::CheckMessageLength(bytes.size()));
  return internal::MakeRemoteObject({pool_, slot_},
                                    internal::Command::kFromBytes, bytes);
}

}  // namespace ndbridge::inline v1
