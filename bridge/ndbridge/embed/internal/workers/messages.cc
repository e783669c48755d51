#include "ndbridge/embed/internal/workers/messages.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "absl/strings/cord.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/python_error.h"

namespace ndbridge::inline v1::internal {
namespace {

struct MessageHead {
  uint32_t mark;
  uint32_t length;
};

// All that an error says without pointing into its process.
constexpr const char* kErrorPayloads[] = {kPythonClassesKey, kExceptionKey,
                                          kCopyReasonKey};

// Nearly every message takes one read into this.
constexpr size_t kUsualBuffer = 32 << 10;

absl::Status ChannelClosed() {
  return absl::AbortedError("the channel was closed");
}

absl::StatusOr<Reply> ParseError(uint8_t code, WireReader& reader) {
  if (code > static_cast<int>(absl::StatusCode::kUnauthenticated))
    return absl::DataLossError("its status has no known code");
  NDBRIDGE_ASSIGN_OR_RETURN(const std::string_view text, reader.GetText());
  Reply reply = {absl::Status(static_cast<absl::StatusCode>(code),
                              {text.data(), text.size()})};
  for (const char* key : kErrorPayloads) {
    NDBRIDGE_ASSIGN_OR_RETURN(const std::string_view payload, reader.GetText());
    if (!payload.empty()) SetPayload(reply.error, key, std::string(payload));
  }
  NDBRIDGE_RETURN_IF_ERROR(reader.CheckEnd());
  return reply;
}

}  // namespace

absl::Status OtherReleaseError(const std::string& host,
                               const std::string& worker) {
  return RuntimeError("the host has ndbridge ", host,
                      ", but the worker's environment has ndbridge ", worker,
                      "; install ndbridge==", host, " there");
}

WireWriter NewMessage(WireWriter::Rules rules) {
  WireWriter message(rules);
  message.bytes().reserve(256);
  message.Put(MessageHead{kMessageMark, 0});
  return message;
}

absl::Status PutReply(const Reply& reply, WireWriter& message) {
  message.Put(static_cast<uint8_t>(reply.error.code()));
  if (!reply.error.ok()) {
    NDBRIDGE_RETURN_IF_ERROR(
        message.PutText(std::string(reply.error.message())));
    for (const char* key : kErrorPayloads) {
      NDBRIDGE_RETURN_IF_ERROR(message.PutText(
          std::string(reply.error.GetPayload(key).value_or(absl::Cord()))));
    }
    return absl::OkStatus();
  }
  NDBRIDGE_RETURN_IF_ERROR(message.PutValue(reply.value));
  message.Put(static_cast<uint32_t>(reply.things.size()));
  for (const KeptThing& thing : reply.things) {
    message.Put(thing.number);
    message.Put(thing.is_none);
  }
  return message.CheckRoom(0);
}

absl::StatusOr<Reply> ParseReply(std::string_view body) {
  WireReader reader(body);
  NDBRIDGE_ASSIGN_OR_RETURN(const auto code, reader.Get<uint8_t>());
  if (code != 0) return ParseError(code, reader);
  Reply reply;
  NDBRIDGE_ASSIGN_OR_RETURN(reply.value, reader.GetValue());
  NDBRIDGE_ASSIGN_OR_RETURN(const size_t count, reader.GetCount(9));
  for (size_t i = 0; i < count; ++i) {
    NDBRIDGE_ASSIGN_OR_RETURN(const auto number, reader.Get<uint64_t>());
    NDBRIDGE_ASSIGN_OR_RETURN(const auto is_none, reader.Get<uint8_t>());
    reply.things.push_back({number, is_none != 0});
  }
  NDBRIDGE_RETURN_IF_ERROR(reader.CheckEnd());
  return reply;
}

absl::Status SendMessage(Channel& channel, WireWriter& message,
                         Patience patience) {
  std::string& bytes = message.bytes();
  const auto length = static_cast<uint32_t>(bytes.size() - sizeof(MessageHead));
  std::memcpy(&bytes[offsetof(MessageHead, length)], &length, sizeof length);
  for (size_t sent = 0; sent < bytes.size();) {
    NDBRIDGE_ASSIGN_OR_RETURN(const auto wait, patience());
    const ptrdiff_t count =
        channel.Write(&bytes[sent], bytes.size() - sent, wait);
    if (count == Channel::kClosed) return ChannelClosed();
    sent += count;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string_view> ReceiveMessage(Channel& channel,
                                                std::string& buffer,
                                                Patience patience) {
  if (buffer.size() != kUsualBuffer) std::string(kUsualBuffer, 0).swap(buffer);
  size_t received = 0;
  size_t expected = sizeof(MessageHead);
  while (received < expected) {
    if (received == buffer.size())
      buffer.resize(std::min(2 * received, expected));
    NDBRIDGE_ASSIGN_OR_RETURN(const auto wait, patience());
    const ptrdiff_t count =
        channel.Read(&buffer[received], buffer.size() - received, wait);
    if (count == Channel::kClosed) return ChannelClosed();
    received += count;
    MessageHead head = {kMessageMark, 0};
    std::memcpy(&head, buffer.data(), std::min(received, sizeof head));
    if (head.mark != kMessageMark)
      return absl::DataLossError("it does not begin as a message does");
    if (received < sizeof head) continue;
    if (head.length > kMaxMessageBytes) {
      return absl::DataLossError(absl::StrCat("it is longer than the limit of ",
                                              kMaxMessageBytes, " bytes"));
    }
    expected = sizeof head + head.length;
  }
  if (received > expected)
    return absl::DataLossError("it goes on after its end");
  return std::string_view(buffer).substr(sizeof(MessageHead),
                                         expected - sizeof(MessageHead));
}

}  // namespace ndbridge::inline v1::internal
