// An Object in a worker. It lives and dies with that process.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/limits.h"
#include "ndbridge/worker/internal/remotes.h"
#include "ndbridge/worker/internal/reps.h"

namespace ndbridge::inline v1::internal {
namespace {

class RemoteObject final : public ObjectRep {
 public:
  RemoteObject(Seats seats, Outcome::Thing kept)
      : seats_(std::move(seats)), kept_(std::move(kept)) {}

  static ObjectReply ReplyFrom(const Seats& seats, Outcome outcome) {
    ObjectReply reply = {std::move(outcome.value)};
    for (Outcome::Thing& kept : outcome.things) {
      reply.objects.push_back(RepAccess::MakeObject(
          std::make_shared<RemoteObject>(seats, std::move(kept))));
    }
    return reply;
  }

  absl::StatusOr<ObjectReply> Do(const ObjectRequest& request,
                                 const CallOptions& options) const override {
    if (kept_.thing->process() == nullptr) return Lost();
    NDBRIDGE_ASSIGN_OR_RETURN(const Crew::Turn turn,
                              seats_.crew->TakeTurn(seats_.seat, options));
    if (kept_.thing->process().get() != &turn.process()) return Lost();
    absl::StatusOr<Outcome> outcome = turn.process().Ask(
        Command::kObject, kept_.thing->number(),
        [&](WireWriter& out) { return PutRequest(request, out); }, options);
    NDBRIDGE_RETURN_IF_ERROR(AfterLimits(outcome.status(), options));
    return ReplyFrom(seats_, *std::move(outcome));
  }

  bool is_none() const override { return kept_.is_none; }
  _object* get() const override { return nullptr; }

 private:
  static absl::Status Lost() {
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
    if (other == nullptr || other->seats_.crew != seats_.crew ||
        other->seats_.seat != seats_.seat) {
      return ValueError(
          "the Object is another process's; only data can cross, so pass its "
          "ToValue() instead, which a host function does not have");
    }
    if (other->kept_.thing->process() == nullptr) return Lost();
    out.Put(other->kept_.thing->number());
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

  Seats seats_;
  Outcome::Thing kept_;
};

}  // namespace

absl::StatusOr<Object> RemoteObjectOf(const std::shared_ptr<Crew>& crew,
                                      const Crew::Turn& turn,
                                      absl::StatusOr<Outcome> outcome) {
  if (!outcome.ok()) return outcome.status();
  return OnlyObject(
      RemoteObject::ReplyFrom({crew, turn.seat()}, *std::move(outcome)));
}

absl::StatusOr<Object> MakeRemoteObject(const Seats& seats, Command command,
                                        const Value& value) {
  NDBRIDGE_ASSIGN_OR_RETURN(const Crew::Turn turn,
                            seats.crew->TakeTurn(seats.seat, {}));
  return RemoteObjectOf(seats.crew, turn,
                        turn.process().Ask(command, 0, {&value, 1}, {}));
}

}  // namespace ndbridge::inline v1::internal
