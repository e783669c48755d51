#include "ndbridge/worker/internal/messages.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/cord.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/python_error.h"
#include "ndbridge/worker/internal/late_calls.h"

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

absl::Status ChannelError(ptrdiff_t outcome) {
  return outcome == Channel::kClosed
             ? absl::AbortedError("the channel was closed")
             : absl::DataLossError("the channel's memory was overwritten");
}

// The length of the message that begins with `bytes`, as far as they tell.
absl::StatusOr<size_t> ExpectedLength(std::string_view bytes) {
  MessageHead head = {kMessageMark, 0};
  bytes.copy(reinterpret_cast<char*>(&head), sizeof head);
  if (head.mark != kMessageMark)
    return absl::DataLossError("it does not begin as a message does");
  if (bytes.size() < sizeof head) return sizeof head;
  if (head.length <= kMaxMessageBytes) return sizeof head + head.length;
  return absl::DataLossError(absl::StrCat("it is longer than the limit of ",
                                          kMaxMessageBytes, " bytes"));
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

absl::StatusOr<Reply> ParseBody(WireReader& reader) {
  NDBRIDGE_ASSIGN_OR_RETURN(const auto code, reader.Get<uint8_t>());
  if (code != 0) return ParseError(code, reader);
  Reply reply;
  NDBRIDGE_ASSIGN_OR_RETURN(reply.value, reader.GetValue());
  NDBRIDGE_ASSIGN_OR_RETURN(const size_t count, reader.GetCount(9));
  for (size_t i = 0; i < count; ++i) {
    NDBRIDGE_ASSIGN_OR_RETURN(const auto number, reader.Get<uint64_t>());
    NDBRIDGE_ASSIGN_OR_RETURN(const auto is_none, reader.Get<uint8_t>());
    reply.handles.push_back({number, is_none != 0});
  }
  NDBRIDGE_RETURN_IF_ERROR(reader.CheckEnd());
  return reply;
}

void PutNotice(const Notice& notice, WireWriter& message) {
  message.Put(notice.topic);
  message.Put(notice.lends);
  message.Put(notice.interrupted);
  message.Put(notice.number);
  message.Put(notice.coroutine);
  message.Put(notice.offer);
  message.Put(notice.function);
}

absl::StatusOr<Notice> ParseNotice(WireReader& reader) {
  Notice notice;
  NDBRIDGE_ASSIGN_OR_RETURN(notice.topic, reader.Get<Topic>());
  if (notice.topic > Topic::kTaken)
    return absl::DataLossError("it has no known topic");
  NDBRIDGE_ASSIGN_OR_RETURN(notice.lends, reader.Get<uint8_t>());
  NDBRIDGE_ASSIGN_OR_RETURN(notice.interrupted, reader.Get<uint8_t>());
  NDBRIDGE_ASSIGN_OR_RETURN(notice.number, reader.Get<uint64_t>());
  NDBRIDGE_ASSIGN_OR_RETURN(notice.coroutine, reader.Get<uint64_t>());
  NDBRIDGE_ASSIGN_OR_RETURN(notice.offer, reader.Get<uint32_t>());
  NDBRIDGE_ASSIGN_OR_RETURN(notice.function, reader.Get<uint32_t>());
  return notice;
}

}  // namespace

WireWriter NewMessage(WireWriter::Rules rules) {
  WireWriter message(rules);
  message.bytes().reserve(256);
  message.Put(MessageHead{kMessageMark, 0});
  return message;
}

void SealMessage(WireWriter& message) {
  std::string& bytes = message.bytes();
  const auto length = static_cast<uint32_t>(bytes.size() - sizeof(MessageHead));
  std::memcpy(&bytes[offsetof(MessageHead, length)], &length, sizeof length);
}

absl::Status PutReply(const Reply& reply, WireWriter& message) {
  if (reply.notice.topic != Topic::kReply) PutNotice(reply.notice, message);
  message.Put(static_cast<uint8_t>(reply.error.code()));
  if (!reply.error.ok()) {
    const absl::string_view text = reply.error.message();
    NDBRIDGE_RETURN_IF_ERROR(message.PutText({text.data(), text.size()}));
    for (const char* key : kErrorPayloads) {
      NDBRIDGE_RETURN_IF_ERROR(message.PutText(
          std::string(reply.error.GetPayload(key).value_or(absl::Cord()))));
    }
    return absl::OkStatus();
  }
  NDBRIDGE_RETURN_IF_ERROR(message.PutValue(reply.value));
  message.Put(static_cast<uint32_t>(reply.handles.size()));
  for (const WireHandle& handle : reply.handles) {
    message.Put(handle.number);
    message.Put(handle.is_none);
  }
  return message.CheckRoom(0);
}

absl::StatusOr<WireWriter> WriteReply(const Reply& reply,
                                      WireWriter::Rules rules) {
  WireWriter message = NewMessage(rules);
  NDBRIDGE_RETURN_IF_ERROR(message.PutMeasured(
      [&](WireWriter& out) { return PutReply(reply, out); }));
  if (reply.notice.topic != Topic::kReply && !message.lent().empty())
    message.bytes()[sizeof(MessageHead) + sizeof(Topic)] = 1;
  SealMessage(message);
  return message;
}

WireWriter MessageFor(const Reply& reply) {
  absl::StatusOr<WireWriter> message =
      CatchNoMemory([&] { return WriteReply(reply); });
  if (message.ok()) return *std::move(message);
  return MessageFor({.error = WithContext(message.status(), "the result"),
                     .notice = reply.notice});
}

absl::StatusOr<Reply> ParseReply(std::string_view body, Patience patience) {
  WireReader reader(body, patience);
  if (body.empty() || static_cast<Topic>(body[0]) < Topic::kPending)
    return ParseBody(reader);
  NDBRIDGE_ASSIGN_OR_RETURN(const Notice notice, ParseNotice(reader));
  absl::StatusOr<Reply> reply =
      CatchNoMemory([&] { return ParseBody(reader); });
  const absl::Status& status = reply.status();
  if (absl::IsDataLoss(status) || absl::IsNotFound(status) || IsLimit(status))
    return reply;
  if (!status.ok()) return Reply{.error = status, .notice = notice};
  reply->notice = notice;
  return reply;
}

absl::Status SendRest(Channel& channel, std::string_view bytes, size_t& done,
                      Patience patience) {
  while (done < bytes.size()) {
    NDBRIDGE_ASSIGN_OR_RETURN(const auto wait, patience());
    const ptrdiff_t count =
        channel.Write(&bytes[done], bytes.size() - done, wait);
    if (count < 0) return ChannelError(count);
    done += count;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string_view> ReceiveMessage(Channel& channel,
                                                std::string& buffer,
                                                size_t& done, Patience patience,
                                                bool* interrupted) {
  if (done == 0 && buffer.size() != kUsualBuffer)
    std::string(kUsualBuffer, 0).swap(buffer);
  for (;;) {
    if (interrupted != nullptr && done > 0 && buffer[0] == kInterrupt)
      std::memmove(buffer.data(), &buffer[1], --done);
    NDBRIDGE_ASSIGN_OR_RETURN(const size_t length,
                              ExpectedLength({buffer.data(), done}));
    if (done > length) {
      if (interrupted == nullptr || done > length + 1 ||
          buffer[length] != kInterrupt) {
        return absl::DataLossError("it goes on after its end");
      }
      *interrupted = true;
    }
    if (done >= length) {
      return std::string_view(buffer.data(), length)
          .substr(sizeof(MessageHead));
    }
    // The one byte more is for a kInterrupt.
    if (done == buffer.size()) buffer.resize(std::min(2 * done, length + 1));
    NDBRIDGE_ASSIGN_OR_RETURN(const auto wait, patience());
    const ptrdiff_t count =
        channel.Read(&buffer[done], buffer.size() - done, wait);
    if (count < 0) return ChannelError(count);
    done += count;
  }
}

// It reads no byte of the next message.
absl::StatusOr<Reply> ReceiveOutOfTurn(Channel& channel, Patience patience) {
  std::string bytes;
  for (size_t done = 0;;) {
    NDBRIDGE_ASSIGN_OR_RETURN(const size_t length,
                              ExpectedLength({bytes.data(), done}));
    if (done == length) break;
    if (done == bytes.size())
      bytes.resize(std::min(std::max(2 * done, kUsualBuffer), length));
    const ptrdiff_t count =
        channel.Read(&bytes[done], bytes.size() - done, Channel::kForever);
    if (count < 0) return ChannelError(count);
    done += count;
  }
  return ParseReply(std::string_view(bytes).substr(sizeof(MessageHead)),
                    patience);
}

absl::Status SendMessage(Channel& channel, WireWriter& message,
                         Patience patience) {
  SealMessage(message);
  size_t done = 0;
  return SendRest(channel, message.bytes(), done, patience);
}

}  // namespace ndbridge::inline v1::internal
