// The methods of Function, Object and Script, which go to their reps.

#include "ndbridge/worker/internal/reps.h"

#include <cstddef>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "ndbridge/core/internal/errors.h"

namespace ndbridge::inline v1 {
namespace {

using internal::AskObject;
using internal::ObjectOp;
using internal::ObjectReply;
using internal::OnlyObject;

// Only a worker that has gone wrong gives such a reply.
absl::Status WrongReply() {
  return absl::DataLossError("the reply is not of the kind that was asked for");
}

bool Answers(const ObjectReply& reply, ObjectOp op) {
  const size_t objects = reply.objects.size();
  switch (op) {
    case ObjectOp::kSetAttribute:
    case ObjectOp::kSetItem:
    case ObjectOp::kToValue:
      return objects == 0;
    case ObjectOp::kLength:
      return objects == 0 && std::holds_alternative<int64_t>(reply.value);
    case ObjectOp::kToBytes:
    case ObjectOp::kToString:
      return objects == 0 && std::holds_alternative<std::string>(reply.value);
    case ObjectOp::kEntries:
      return objects % 2 == 0;
    case ObjectOp::kNext:
      return objects <= 1 && reply.value.index() == 0;
    case ObjectOp::kToError:
      return false;
    default:
      return objects == 1;
  }
}

template <class T>
absl::StatusOr<T> ValueIn(absl::StatusOr<ObjectReply> reply) {
  if (!reply.ok()) return reply.status();
  return std::get<T>(std::move(reply->value));
}

template <class Step>
auto WithScript(const internal::ScriptRep* rep, Step step) -> decltype(step()) {
  if (rep == nullptr) return internal::ValueError("the Script was moved from");
  return internal::CatchNoMemory(step);
}

}  // namespace

absl::StatusOr<ObjectReply> internal::AskObject(const Object& self,
                                                const ObjectRequest& request,
                                                const CallOptions& options) {
  const ObjectRep* rep = RepAccess::RepOf(self);
  if (rep == nullptr) return ValueError("the Object is null");
  return CatchNoMemory([&] {
    absl::StatusOr<ObjectReply> reply = rep->Do(request, options);
    if (reply.ok() && !Answers(*reply, request.op)) reply = WrongReply();
    return reply;
  });
}

absl::StatusOr<Object> internal::OnlyObject(absl::StatusOr<ObjectReply> reply) {
  if (!reply.ok()) return reply.status();
  if (reply->objects.size() != 1) return WrongReply();
  return std::move(reply->objects[0]);
}

absl::StatusOr<Value> Function::Call(absl::Span<const Value> arguments) const {
  static constexpr CallOptions kUnlimited = {};
  return CallWith(arguments, kUnlimited);
}

absl::StatusOr<Value> Function::CallWith(absl::Span<const Value> arguments,
                                         const CallOptions& options) const {
  if (rep_ == nullptr)
    return internal::ValueError("the Function was moved from");
  return internal::CatchNoMemory(
      [&] { return rep_->Call(arguments, options); });
}

absl::Status Object::ToError() const {
  return AskObject(*this, {ObjectOp::kToError}).status();
}

bool Object::is_none() const { return *this && rep_->is_none(); }

_object* Object::get() const { return *this ? rep_->get() : nullptr; }

absl::StatusOr<Object> Object::Attribute(const std::string& name) const {
  return OnlyObject(AskObject(*this, {ObjectOp::kAttribute, &name}));
}

absl::Status Object::SetAttribute(const std::string& name,
                                  const ObjectLike& value) const {
  return AskObject(
             *this,
             {.op = ObjectOp::kSetAttribute, .name = &name, .value = &value})
      .status();
}

absl::StatusOr<Object> Object::Item(const ObjectLike& key) const {
  return OnlyObject(
      AskObject(*this, {.op = ObjectOp::kItem, .arguments = {&key, 1}}));
}

absl::Status Object::SetItem(const ObjectLike& key,
                             const ObjectLike& value) const {
  return AskObject(*this, {.op = ObjectOp::kSetItem,
                           .arguments = {&key, 1},
                           .value = &value})
      .status();
}

absl::StatusOr<int64_t> Object::Length() const {
  return ValueIn<int64_t>(AskObject(*this, {ObjectOp::kLength}));
}

absl::StatusOr<std::vector<std::pair<Object, Object>>> Object::Entries() const {
  using Pairs = std::vector<std::pair<Object, Object>>;
  return internal::CatchNoMemory([&]() -> absl::StatusOr<Pairs> {
    NDBRIDGE_ASSIGN_OR_RETURN(ObjectReply reply,
                              AskObject(*this, {ObjectOp::kEntries}));
    Pairs pairs(reply.objects.size() / 2);
    for (size_t i = 0; i < pairs.size(); ++i) {
      pairs[i] = {std::move(reply.objects[2 * i]),
                  std::move(reply.objects[2 * i + 1])};
    }
    return pairs;
  });
}

absl::StatusOr<Object> Object::Call(absl::Span<const ObjectLike> arguments,
                                    const Keywords& keywords,
                                    const CallOptions& options) const {
  return OnlyObject(AskObject(
      *this, {ObjectOp::kCall, nullptr, arguments, &keywords}, options));
}

absl::StatusOr<Object> Object::CallMethod(
    const std::string& name, absl::Span<const ObjectLike> arguments,
    const Keywords& keywords, const CallOptions& options) const {
  return OnlyObject(AskObject(
      *this, {ObjectOp::kCallMethod, &name, arguments, &keywords}, options));
}

absl::StatusOr<Object> Object::Iterator() const {
  return OnlyObject(AskObject(*this, {ObjectOp::kIterator}));
}

absl::StatusOr<std::optional<Object>> Object::Next(
    const CallOptions& options) const {
  NDBRIDGE_ASSIGN_OR_RETURN(ObjectReply reply,
                            AskObject(*this, {ObjectOp::kNext}, options));
  if (reply.objects.empty()) return std::optional<Object>();
  return std::optional(std::move(reply.objects[0]));
}

absl::Status Object::ForEach(
    absl::FunctionRef<absl::Status(const Object&)> visit,
    const CallOptions& options) const {
  NDBRIDGE_ASSIGN_OR_RETURN(
      const Object iterator,
      OnlyObject(AskObject(*this, {ObjectOp::kIterator}, options)));
  for (;;) {
    NDBRIDGE_ASSIGN_OR_RETURN(const std::optional<Object> item,
                              iterator.Next(options));
    if (!item.has_value()) return absl::OkStatus();
    NDBRIDGE_RETURN_IF_ERROR(visit(*item));
  }
}

absl::StatusOr<Object> Object::Await(const CallOptions& options) const {
  return OnlyObject(AskObject(*this, {ObjectOp::kAwait}, options));
}

absl::StatusOr<Object> Object::Schedule() const {
  return OnlyObject(AskObject(*this, {ObjectOp::kSchedule}));
}

absl::StatusOr<Value> Object::ToValue() const {
  NDBRIDGE_ASSIGN_OR_RETURN(ObjectReply reply,
                            AskObject(*this, {ObjectOp::kToValue}));
  return std::move(reply.value);
}

absl::StatusOr<std::string> Object::ToBytes() const {
  return ValueIn<std::string>(AskObject(*this, {ObjectOp::kToBytes}));
}

absl::StatusOr<std::string> Object::ToString() const {
  return ValueIn<std::string>(AskObject(*this, {ObjectOp::kToString}));
}

absl::Status Script::Reload(const CallOptions& options) const {
  return WithScript(rep_.get(), [&] { return rep_->Reload(options); });
}

absl::StatusOr<Object> Script::Module() const {
  return WithScript(rep_.get(), [&] { return rep_->Module(); });
}

absl::StatusOr<Function> Script::GetFunction(const std::string& name) const {
  return WithScript(rep_.get(), [&] { return rep_->GetFunction(name); });
}

}  // namespace ndbridge::inline v1
